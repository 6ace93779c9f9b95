// Runs in an isolated world, where a page's script cannot replace the functions that it calls.
// Each action finds its element by checksum and acts in the same task, so nothing can change in between.
(() => {
  const ROLES = ["button", "link", "checkbox", "radio", "switch", "tab", "menuitem", "option"];
  const CONTROLS = `a[href], button, input, select, textarea, summary, [onclick], ${ROLES.map((role) => `[role=${role}]`)}`;
  const BUTTONS = ["submit", "button", "reset", "image"];
  const TOGGLES = ["checkbox", "radio"];
  const MAX_ELEMENTS = 200, MAX_TEXT = 20000, MAX_NEARBY = 500;
  let pressed = null;

  const tidy = (text, limit) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, limit);
  // A field named "action" hides form.action, so a form is read through the prototype.
  const attribute = (element, name) => Element.prototype.getAttribute.call(element, name);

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
    return { a: "link", select: "select", textarea: "text" }[element.localName] ?? "button";
  }

  function caption(element) {  // a label may be wrapped round its select, whose options are no part of the name
    const text = element.labels?.[0]?.innerText ?? "";
    return (element.localName === "select" ? text.replace(element.innerText, "") : text).trim();
  }

  function label(element) {
    const own = kind(element) === "link" || kind(element) === "button" ? element.innerText || element.value : "";
    return attribute(element, "aria-label") || own || caption(element) || element.placeholder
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
    let around = element.form ?? element.closest("li, tr, article");
    if (around) return around.innerText;
    const own = tidy(element.innerText);
    for (around = element.parentElement; around && tidy(around.innerText) === own; ) around = around.parentElement;
    const text = tidy(around?.innerText);
    return text.length <= MAX_NEARBY ? text : "";
  }

  function description(element, around = surroundings) {
    const fixedValue = kind(element) === "button" || TOGGLES.includes(element.type) ? element.value : "";
    return JSON.stringify([
      location.href.split("#")[0], element.localName, element.type, element.name, fixedValue, label(element),
      target(element), attribute(element, "onclick"), around(element),
    ]);
  }

  const isVisible = (element) => element.checkVisibility({ visibilityProperty: true });
  // A styled box is often a hidden one with a label that shows.
  const isUsable = (element) => element.type !== "file" && !element.matches(":disabled")
    && (isVisible(element) || (TOGGLES.includes(element.type) && [...element.labels].some(isVisible)));

  // Twins are told apart by their place, and all their checksums change when one comes or goes.
  function pinned() {
    const sums = new Map(), twins = new Map(), pins = new Map();
    const around = (element) => {
      const text = String(surroundings(element));
      return sums.get(text) ?? sums.set(text, checksum(text)).get(text);
    };
    const elements = [...document.querySelectorAll(CONTROLS)].filter(isUsable).slice(0, MAX_ELEMENTS + 1);
    for (const element of elements) {
      const key = description(element, around);
      twins.set(key, [...(twins.get(key) ?? []), element]);
      pins.set(element, key);
    }
    return [...pins].map(([element, key]) =>
      [checksum(`${twins.get(key).indexOf(element)}/${twins.get(key).length}${key}`), element]);
  }

  const names = (options) => tidy([...options].map((option) => option.text).join(", "), 200);

  function value(element) {
    if (TOGGLES.includes(element.type)) return element.checked;
    return element.localName === "select" ? names(element.selectedOptions) : tidy(element.value, 200);
  }

  function firstValue(element) {
    if (TOGGLES.includes(element.type)) return element.defaultChecked;
    if (element.localName !== "select") return tidy(element.defaultValue, 200);
    const options = [...element.options], chosen = options.filter((option) => option.defaultSelected);
    return names(chosen.length || element.multiple ? chosen : options.slice(0, 1));
  }

  const isField = (element) => !["link", "button"].includes(kind(element));

  function listed([id, element]) {
    const entry = { element: id, kind: kind(element), label: tidy(label(element), 200) }, goes = target(element);
    if (goes) entry[goes.method === "POST" ? "submits_to" : "url"] = tidy(goes.url, 2000);
    if (isField(element)) entry.value = value(element);
    else if (attribute(element, "aria-checked")) entry.value = attribute(element, "aria-checked") === "true";
    if (element.localName === "select") entry.options = [...element.options].slice(0, 50).map((o) => tidy(o.text, 100));
    return entry;
  }

  function read() {
    const text = String(document.body?.innerText ?? "").replace(/\n\s*\n/g, "\n").trim(), all = pinned();
    return {
      url: location.href.slice(0, 2000), title: tidy(document.title, 200), untrusted_text: text.slice(0, MAX_TEXT),
      elements: all.slice(0, MAX_ELEMENTS).map(listed), truncated: text.length > MAX_TEXT || all.length > MAX_ELEMENTS,
    };
  }

  const withElement = (act) => (id, ...rest) => {
    const found = pinned().filter(([pin]) => pin === id);
    if (found.length === 1) return act(found[0][1], ...rest) ?? {};
    return { error: "That element has changed or is gone, so nothing was done. Read the page again." };
  };

  function clickHere(element) {  // there is one tab, so what would open another opens in this one
    if (element.localName === "a" && element.target) element.target = "_self";
    if (element.form && (element.formTarget || attribute(element.form, "target"))) element.formTarget = "_self";
    element.click();
  }

  function click(element) {
    if (target(element)?.method === "POST") return { error: "That button changes something. Use submit." };
    clickHere(element);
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
    } else {
      const before = element.value;
      element.focus();
      element.value = text;
      if (text.trim() && !element.value) {  // the browser drops what it cannot parse
        element.value = before;
        return { error: `A ${element.type} field does not take that. Write 2030-05-12, 14:30 or 12.5, as it needs.` };
      }
    }
    for (const name of ["input", "change"]) element.dispatchEvent(new Event(name, { bubbles: true }));
  }

  function press(element) {
    const fields = pinned().map(([, each]) => each).filter((each) => isField(each) && each.form === element.form);
    const invalid = element.form && !element.form.noValidate && !element.formNoValidate
      && fields.find((each) => each.willValidate && !each.validity.valid);
    if (invalid) return { error: `${tidy(label(invalid), 200)}: ${tidy(invalid.validationMessage, 200)}` };
    const edits = fields.filter((each) => value(each) !== firstValue(each))
      .map((each) => ({ field: tidy(label(each), 200), from: firstValue(each), to: value(each) }));
    const said = { url: location.href, button: tidy(label(element), 200), text: tidy(surroundings(element), 2000), edits };
    pressed = element;
    clickHere(element);
    return said;
  }

  return {
    read, click: withElement(click), fill: withElement(fill), press: withElement(press), has: withElement(() => null),
    pressed: () => ({ now: pressed ? checksum(pressed.isConnected + description(pressed)) : "" }),
    ready: () => ({ ready: document.readyState === "complete" }),
  };
})();
