// A selector engine for Playwright, which runs in an isolated world, where a page's script cannot replace the functions that it calls.
// Each action finds its element by checksum and acts in the same task, so nothing can change in between.
(() => {
  const ROLES = [
    "button", "link", "checkbox", "radio", "switch", "tab", "menuitem", "menuitemcheckbox", "menuitemradio", "option",
    "treeitem", "combobox", "textbox", "searchbox", "slider", "spinbutton",
  ];
  const WITH_ROLE = `a[href], button, input, select, textarea, ${ROLES.map((role) => `[role=${role}]`)}`;
  const CONTROLS = `${WITH_ROLE}, summary, [onclick], [contenteditable]:not([contenteditable=false])`;
  const BUTTONS = ["submit", "button", "reset", "image"];
  const TOGGLES = ["checkbox", "radio"];
  const MAX_CONTROLS = 20000, MAX_NEARBY = 500;
  const DOCUMENT = String(crypto.getRandomValues(new Uint32Array(2)));
  let pressed = null, lastRead = new Map(), changes = 0;
  let everything = [], composed = new Set(), texts = new Map();  // as `survey` left them
  new MutationObserver(() => changes++).observe(document, { subtree: true, childList: true, characterData: true });

  const tidy = (text, limit) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, limit);
  // A field named "action" hides form.action, so a form is read through the prototype.
  const attribute = (element, name) => Element.prototype.getAttribute.call(element, name);

  const parent = (node) => node.assignedSlot ?? node.parentElement ?? node.parentNode?.host ?? null;
  function* upwards(node) {
    for (; node; node = parent(node)) yield node;
  }
  const nearest = (node, test) => [...upwards(node)].find(test);
  const isVisible = (element) => element.checkVisibility({ visibilityProperty: true });

  // Lists every element, those in open shadow roots too, and notes which have shadow content that innerText would miss.
  function survey() {
    everything = [], composed = new Set(), texts = new Map();
    const visit = (root) => {
      for (const element of root.querySelectorAll("*")) {
        everything.push(element);
        if (element.shadowRoot || element.localName === "slot") for (const each of upwards(element)) composed.add(each);
        if (element.shadowRoot instanceof ShadowRoot) visit(element.shadowRoot);
      }
    };
    visit(document);
  }

  function textOf(element) {
    if (!texts.has(element)) texts.set(element, composed.has(element) ? composedText(element) : element.innerText ?? "");
    return texts.get(element);
  }

  function composedText(element) {
    const children = element.localName === "slot" && element.getRootNode() !== document
      ? element.assignedNodes({ flatten: true }) : (element.shadowRoot ?? element).childNodes;
    const shows = (child) => child instanceof Element && getComputedStyle(child).display !== "none";
    return [...children].map((child) => child instanceof Text ? child.data : shows(child) ? textOf(child) : "").join(" ");
  }

  function checksum(text) {  // FNV-1a, 64 bits, of which the top 40 are kept
    let high = 0xcbf29ce4, low = 0x84222325;
    for (let at = 0; at < text.length; at++) {
      low = (low ^ text.charCodeAt(at)) >>> 0;
      const product = low * 0x1b3;
      high = (Math.imul(high, 0x1b3) + (low << 8) + Math.floor(product / 2 ** 32)) >>> 0;
      low = product >>> 0;
    }
    return high.toString(16).padStart(8, "0") + low.toString(16).padStart(8, "0").slice(0, 2);
  }

  function kind(element) {
    if (element.localName === "input") return BUTTONS.includes(element.type) ? "button" : element.type;
    if (element.isContentEditable && attribute(element, "contenteditable") !== null) return "text";
    return { a: "link", select: "select", textarea: "text" }[element.localName] ?? "button";
  }

  function caption(element) {  // a label may be wrapped round its select, whose options are no part of the name
    const text = element.labels?.[0]?.innerText ?? "";
    return (element.localName === "select" ? text.replace(element.innerText, "") : text).trim();
  }

  function label(element) {
    const own = kind(element) === "link" || kind(element) === "button" ? textOf(element) || element.value : "";
    const naming = (attribute(element, "aria-labelledby") ?? "").split(/\s+/)
      .map((id) => element.getRootNode().getElementById?.(id)?.textContent ?? "").join(" ").trim();
    return naming || attribute(element, "aria-label") || own || caption(element) || element.placeholder
      || element.title || element.alt || element.querySelector("img")?.alt || element.name;
  }

  function target(element) {
    if (element.localName === "a") return { method: "GET", url: String(element.href) };
    if (!element.form || !["submit", "image"].includes(element.type)) return null;
    const chosen = (name) => attribute(element, "form" + name) ?? attribute(element.form, name);
    const url = URL.parse(chosen("action") || location.href, document.baseURI)?.href.split("#")[0];
    return { method: chosen("method")?.toUpperCase() === "POST" ? "POST" : "GET", url };
  }

  // What a button does is written around it: the item and the price are in its form, its row or the nearest short text.
  function surroundings(element) {
    if (kind(element) !== "button") return "";
    let around = element.form ?? nearest(element, (each) => each.matches("li, tr, article"));
    if (around) return textOf(around);
    const own = tidy(textOf(element));
    around = nearest(parent(element), (each) => tidy(textOf(each), own.length + 1) !== own);
    const text = around ? tidy(textOf(around), MAX_NEARBY + 1) : "";
    return text.length <= MAX_NEARBY ? text : "";
  }

  function description(element, around = surroundings) {
    const fixedValue = kind(element) === "button" || TOGGLES.includes(element.type) ? element.value : "";
    return JSON.stringify([
      location.href.split("#")[0], element.localName, element.type, element.name, fixedValue, label(element),
      target(element), attribute(element, "onclick"), around(element),
    ]);
  }

  // A script's own button often shows only by its cursor, which the elements inside it inherit.
  const hasPointer = (element) => Boolean(element) && getComputedStyle(element).cursor === "pointer";
  const isControl = (element) => element.matches(CONTROLS)
    || (!element.control && hasPointer(element) && !hasPointer(parent(element)));
  // A styled box is often a hidden one with a label that shows.
  const isUsable = (element) => element.type !== "file" && !element.matches(":disabled")
    && (isVisible(element) || (TOGGLES.includes(element.type) && [...element.labels ?? []].some(isVisible)));

  // Each control's checksum. Twins are told apart by their place, and all their checksums change when one comes or goes.
  function pinned(salt) {
    survey();
    const sums = new Map(), twins = new Map();
    const around = (element) => {
      const text = String(surroundings(element));
      return sums.get(text) ?? sums.set(text, checksum(text)).get(text);
    };
    const keyed = everything.filter((each) => isControl(each) && isUsable(each)).slice(0, MAX_CONTROLS).map((element) => {
      const key = description(element, around), place = twins.get(key) ?? 0;
      twins.set(key, place + 1);
      return [element, key, place];
    });
    return new Map(keyed.map(([element, key, place]) => [element, checksum(`${salt}${place}/${twins.get(key)}${key}`)]));
  }

  const names = (options) => tidy([...options].map((option) => option.text).join(", "), 200);

  function value(element) {
    if (TOGGLES.includes(element.type)) return element.checked;
    return element.localName === "select" ? names(element.selectedOptions) : tidy(element.value ?? element.innerText, 200);
  }

  function firstValue(element) {
    if (TOGGLES.includes(element.type)) return element.defaultChecked;
    if (element.localName !== "select") return tidy(element.defaultValue, 200);
    const options = [...element.options], chosen = options.filter((option) => option.defaultSelected);
    return names(chosen.length || element.multiple ? chosen : options.slice(0, 1));
  }

  const isField = (element) => !["link", "button"].includes(kind(element));

  function listed([element, id]) {
    const entry = { element: id, kind: kind(element), label: tidy(label(element), 200) }, goes = target(element);
    if (goes) entry[goes.method === "POST" ? "submits_to" : "url"] = tidy(goes.url, 2000);
    if (isField(element)) entry.value = value(element);
    else if (attribute(element, "aria-checked")) entry.value = attribute(element, "aria-checked") === "true";
    if (element.localName === "select") entry.options = [...element.options].slice(0, 50).map((o) => tidy(o.text, 100));
    entry.isLoose = !isVisible(element) || !(element.matches(WITH_ROLE) || hasPointer(element));
    return entry;
  }

  const hasOverflow = (element) => element.scrollHeight > element.clientHeight + 1
    && (element === document.scrollingElement || /auto|scroll/.test(getComputedStyle(element).overflowY));

  // The pane round an element or, without one, the page, or else its largest pane that scrolls.
  function scroller(element) {
    const page = document.scrollingElement ?? document.documentElement, area = (it) => it.clientWidth * it.clientHeight;
    if (element) return nearest(element, hasOverflow) ?? page;
    return hasOverflow(page) ? page : everything.filter(hasOverflow).sort((a, b) => area(b) - area(a))[0] ?? page;
  }

  function scroll(element, way) {
    const pane = scroller(element), step = pane.clientHeight * 0.9;
    const top = { up: -step, down: step, top: -pane.scrollHeight, bottom: pane.scrollHeight }[way];
    pane.scrollBy({ top, behavior: "instant" });
  }

  function read(salt) {
    lastRead = pinned(salt);
    const pane = scroller(), below = pane.scrollHeight - pane.clientHeight - pane.scrollTop;
    return {
      url: location.href.slice(0, 2000), title: tidy(document.title, 200), controls: [...lastRead].map(listed),
      isCut: lastRead.size === MAX_CONTROLS, scrolls: [pane.scrollTop > 0 && "up", below > 1 && "down"].filter(Boolean),
      preformatted: everything.filter((each) => each.localName === "pre").map(textOf),
    };
  }

  function withId(salt, id) {
    const found = [...pinned(salt)].filter(([, pin]) => pin === id);
    return found.length === 1 ? found[0][0] : null;
  }

  function find(salt, id) {
    const element = withId(salt, id), goes = element && target(element);
    return element ? { document: DOCUMENT, postsTo: goes?.method === "POST" ? goes.url ?? "" : "" } : {};
  }

  const withElement = (act) => (salt, named, id, ...rest) => {
    const element = named === DOCUMENT && withId(salt, id);
    return element ? act(element, ...rest) : { gone: true };
  };

  function namesAFrame(name) {
    try {
      return ["_self", "_parent", "_top"].includes(name) || Boolean(top[name]?.postMessage);
    } catch {
      return false;
    }
  }

  // Many widgets answer to the pointer going down. If that changes the element, it is not clicked as well.
  function click(element) {
    const before = description(element);
    element.scrollIntoView({ block: "nearest", behavior: "instant" });
    const box = element.getBoundingClientRect();
    const send = (name) => element.dispatchEvent(new (name.startsWith("mouse") ? MouseEvent : PointerEvent)(name, {
      bubbles: true, cancelable: true, composed: true, view: window, detail: 1, pointerType: "mouse", isPrimary: true,
      buttons: Number(name.endsWith("down")), clientX: box.x + box.width / 2, clientY: box.y + box.height / 2,
    }));
    for (const name of ["pointerover", "mouseover"]) send(name);
    if (send("pointerdown") && send("mousedown")) element.focus({ preventScroll: true });
    for (const name of ["pointerup", "mouseup"]) send(name);
    survey();
    if (!element.isConnected || description(element) !== before) return;
    // There is one tab, so what would open another opens in this one.
    if (element.localName === "a" && element.target && !namesAFrame(element.target)) element.target = "_self";
    const opens = element.form && (element.formTarget || attribute(element.form, "target"));
    if (opens && !namesAFrame(opens)) element.formTarget = "_self";
    send("click");
  }

  function fill(element, text, isPassword) {
    if (!isField(element) || TOGGLES.includes(element.type) || element.readOnly)
      return { error: "That element takes no text." };
    if ((element.type === "password") !== Boolean(isPassword))
      return { error: "A password field takes only [secret NAME], and no other field takes that." };
    if (element.localName === "select") {
      const option = [...element.options].find((o) => !o.disabled && (tidy(o.text, 100) === text || o.value === text));
      if (!option) return { error: "That is not one of the element's options." };
      option.selected = !(element.multiple && option.selected);
    } else if (element.value === undefined) {  // an editor keeps a model of its own, which follows editing commands
      element.focus();
      getSelection().selectAllChildren(element);
      document.execCommand(text ? "insertText" : "delete", false, text);
      return { typed: true };
    } else {
      const before = element.value;
      element.focus();
      element.value = text;
      if (text.trim() && !element.value) {  // the browser drops what it cannot parse
        element.value = before;
        return { error: `A ${element.type} field does not take that. Write 2030-05-12, 14:30 or 12.5, as it needs.` };
      }
    }
    const spreading = { bubbles: true, composed: true };
    element.dispatchEvent(new InputEvent("input", { ...spreading, inputType: "insertText", data: text }));
    element.dispatchEvent(new KeyboardEvent("keyup", spreading));
    element.dispatchEvent(new Event("change", spreading));
    return { typed: element.localName !== "select" };
  }

  function focused() {
    let element = document.activeElement;
    while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
    return element;
  }

  function focus(element) {
    element.focus();
    if (focused() !== element) return { error: "That element takes no keys." };
  }

  // A submit. In a field that takes text, it is the caller who then presses Enter.
  function press(element) {
    const fields = everything.filter((each) => each.matches(CONTROLS) && isUsable(each) && isField(each) && each.form === element.form);
    const invalid = element.form && !element.form.noValidate && !element.formNoValidate
      && fields.find((each) => each.willValidate && !each.validity.valid);
    if (invalid) return { error: `${tidy(label(invalid), 200)}: ${tidy(invalid.validationMessage, 200)}` };
    const edits = fields.filter((each) => value(each) !== firstValue(each))
      .map((each) => ({ field: tidy(label(each), 200), from: firstValue(each), to: value(each) }));
    const said = { url: location.href, button: tidy(label(element), 200), text: tidy(surroundings(element), 2000), edits };
    const needsEnter = isField(element) && element.localName !== "select" && !TOGGLES.includes(element.type);
    pressed = element;
    return (needsEnter ? focus(element) : click(element)) ?? { said, needsEnter };
  }

  const functions = {
    read, find, click: withElement(click), fill: withElement(fill), press: withElement(press), focus: withElement(focus),
    scroll: withElement(scroll),
    formBody: withElement((element) => ({ body: String(new URLSearchParams(new FormData(element.form, element))) })),
    scrollPage: (way) => { survey(); scroll(null, way); },
    inPassword: () => ({ is: focused()?.type === "password" }),
    pressed: () => { survey(); return { now: pressed ? checksum(pressed.isConnected + description(pressed)) : "" }; },
    ready: () => ({ ready: document.readyState === "complete", changes: `${DOCUMENT} ${changes}` }),
  };

  // An engine can only give elements, so each reply is carried by one that is in no document.
  const carrier = (text) => Object.assign(document.createElementNS("http://www.w3.org/1999/xhtml", "output"), { textContent: text });
  let lastRequest, lastReply;

  function query(root, request) {
    if (request === "id") return carrier(lastRead.get(root) ?? lastRead.get(root.control) ?? "");
    if (request !== lastRequest) {
      const [, name, ...args] = JSON.parse(decodeURIComponent(request));
      let reply;
      try {
        reply = functions[name](...args) ?? {};
      } catch {
        reply = { error: "The page cannot be read." };
      }
      lastRequest = request, lastReply = carrier("");
      lastReply.dataset.reply = JSON.stringify(reply);
    }
    return lastReply;
  }

  return { query, queryAll: (root, request) => [query(root, request)] };
})()
