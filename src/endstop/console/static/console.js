// Pages are drawn by the server. This sends their forms to the API, and keeps what is marked `data-live` up to date.
//
// A field's `data-path` is its place in the request's body, and `data-kind` says how its text becomes JSON.
// A form that has an id outlives every redrawing, with all that was typed in it.
"use strict";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const NO_ANSWER = "The server did not answer, so this may or may not have gone through. It is safe to press again.";

let version = "";

// Forms

const fieldsOf = (form) => [...form.querySelectorAll("[data-path]")];
const pathOf = (field) => JSON.parse(field.dataset.path);
const isEdit = (field) => "edit" in field.dataset;
const isFolded = (field) => field.closest("details:not([open])");

function isChanged(field) {
  if (field.options) return [...field.options].some((option) => option.selected !== option.defaultSelected);
  return field.value !== field.defaultValue;
}

// Numbers and JSON are sent as they were typed, since parsing them here would round them.
function jsonOf(field) {
  const { kind } = field.dataset, name = field.dataset.label ?? pathOf(field).at(-1), text = field.value.trim();
  // A space that a keyboard or a paste leaves around a name would make it another name. An argument is sent exactly.
  if (!kind || kind === "text") return JSON.stringify(field.type === "text" && !isEdit(field) ? text : field.value);
  if (kind === "number" && !NUMBER.test(text)) throw new Error(`${name} must be a number, in digits only, such as 250 or 19.99.`);
  try {
    JSON.parse(text);
  } catch {
    throw new Error(`${name} must be JSON, such as ["a", "b"] or "text".`);
  }
  return text;
}

function bodyOf(form, button) {
  const body = new Map(button.name ? [[button.name, JSON.stringify(button.value)]] : []);
  for (const field of fieldsOf(form)) {
    if (isFolded(field) || (field.dataset.with && field.dataset.with !== button.value)) continue;
    if (field.dataset.needed && !field.value.trim()) throw new Error(field.dataset.needed);
    if (isEdit(field) ? !isChanged(field) : !field.value.trim()) continue;
    const path = pathOf(field), last = path.pop();
    path.reduce((part, name) => part.get(name) ?? part.set(name, new Map()).get(name), body).set(last, jsonOf(field));
  }
  const written = (part) =>
    part instanceof Map ? `{${[...part].map(([name, each]) => `${JSON.stringify(name)}:${written(each)}`).join(",")}}` : part;
  return written(body);
}

function tell(form, text) {
  const notice = form.querySelector("[role=status]");
  notice.textContent = text;
  notice.className = "notice text bad";
  notice.hidden = !text;
}

async function post(form, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const response = await fetch(form.dataset.api, request).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok) return;
  if (!answer?.detail) throw new Error(NO_ANSWER);
  if (response.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
  // An earlier press, whose answer was lost, has made the thing that this form names.
  if (response.status === 409 && form.dataset.then && (await fetch(`/api${form.dataset.then}`).catch(() => null))?.ok) return;
  if (response.status === 409) acceptFresh(form, "[data-pinned]");
  throw new Error(answer.detail);
}

async function submit(form, button) {
  const buttons = form.querySelectorAll("button");
  try {
    const body = bodyOf(form, button);
    buttons.forEach((each) => (each.disabled = true));
    await post(form, body);
    if (form.dataset.then) return location.assign(form.dataset.then);
    tell(form, "");
    form.reset();
    acceptFresh(form, "[data-pinned]");
    version = "";
  } catch (error) {
    tell(form, error.message);
  }
  await refresh().catch(() => {});
  buttons.forEach((each) => (each.disabled = false));
}

// The button says what it would approve, and each changed field what it was.
function showEdits(form) {
  const edits = fieldsOf(form).filter(isEdit), changed = edits.filter((field) => isChanged(field) && !isFolded(field));
  for (const field of edits) field.closest("label").classList.toggle("changed", changed.includes(field));
  const approve = form.querySelector("[value=approve]"), count = changed.length;
  if (approve) approve.textContent = count ? `Approve with ${count} change${count > 1 ? "s" : ""}` : "Approve";
}

function dropEdits(form) {
  for (const field of fieldsOf(form).filter(isEdit)) {
    if (field.options) for (const option of field.options) option.selected = option.defaultSelected;
    else field.value = field.defaultValue;
  }
  showEdits(form);
}

// Live regions

const drawn = new WeakMap(); // each part's markup, as the server last sent it

function acceptFresh(form, selector) {
  for (const field of form.querySelectorAll(`${selector}[data-fresh]`)) field.value = field.dataset.fresh;
}

// A hidden field says what its form was drawn for. It follows the page, unless the person must notice the change first.
function keepForm(form, fresh) {
  const isTyped = fieldsOf(form).some((field) => field.type !== "hidden" && isChanged(field));
  const warning = form.querySelector("[data-warning]");
  if (form.dataset.subject !== fresh.dataset.subject) warning.hidden = false;
  if (fresh.dataset.subject) form.dataset.subject = fresh.dataset.subject;
  const news = fresh.querySelectorAll("[type=hidden]");
  form.querySelectorAll("[type=hidden]").forEach((field, at) => {
    field.dataset.fresh = news[at].value;
    if (warning ? warning.hidden : !(isTyped && "pinned" in field.dataset)) field.value = news[at].value;
  });
  fresh.replaceWith(form);
}

function redraw(old, fresh) {
  const markup = fresh.outerHTML, focused = document.activeElement;
  if (drawn.get(old) === markup) return;
  drawn.set(fresh, markup);
  const folds = (part) => [...part.querySelectorAll("details:not(form *)")];
  const nameOf = (fold, at) => fold.querySelector("form")?.id ?? at;
  const opened = new Set(folds(old).map((fold, at) => fold.open && nameOf(fold, at)));
  folds(fresh).forEach((fold, at) => (fold.open ||= opened.has(nameOf(fold, at))));
  // A card keeps its height, so that no other card's button slides under the pointer.
  if (old.matches(".ask") && old.nextElementSibling) fresh.style.minHeight = `${old.offsetHeight}px`;
  const forms = [...fresh.querySelectorAll("form[id]")].map((form) => [old.querySelector(`#${CSS.escape(form.id)}`), form]);
  old.replaceWith(fresh);
  for (const [form, freshForm] of forms) if (form) keepForm(form, freshForm);
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
  showRoots(fresh);
}

// Gives whether a card has left the page, so that the server must be asked what became of it.
function mergeList(region, fresh, asked) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  let hasLeft = false;
  for (const child of [...region.children].filter((child) => !wanted.has(child.id))) {
    if (!child.matches(".ask") || asked.includes(child)) child.remove();
    else if (child.dataset.place) hasLeft = kept.add(child.id);
  }
  for (const child of [...fresh.children]) {
    const old = document.getElementById(child.id);
    if (old) redraw(old, child);
    else if (child.matches(".ask") || !region.querySelector(".ask")) region.append(remember(child));
  }
  return Boolean(hasLeft);
}

function remember(part) {
  drawn.set(part, part.outerHTML);
  return part;
}

// A graph that is wider than the screen opens at its first node.
function showRoots(region) {
  for (const graph of region.querySelectorAll(".graph")) {
    const root = graph.querySelector("g")?.getBoundingClientRect();
    if (root) graph.scrollLeft += root.x + root.width / 2 - graph.getBoundingClientRect().x - graph.clientWidth / 2;
  }
}

const kept = new Set(); // the ids of cards that have left the page. One with no `data-place` will not change again.
let refreshing = Promise.resolve();

// One at a time, so that an older page never replaces a newer.
function refresh() {
  return (refreshing = refreshing.catch(() => {}).then(fetchAgain));
}

async function fetchAgain() {
  const address = new URL(location.href);
  const asked = [...kept].map((id) => document.getElementById(id)).filter((card) => card?.dataset.place);
  for (const card of asked) address.searchParams.append("keep", card.dataset.place);
  const response = await fetch(address, { headers: { "If-None-Match": version } });
  if (response.status === 401) return location.reload();
  if (response.status === 304) return;
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const end = () => document.querySelector("[data-follow]")?.getBoundingClientRect().bottom;
  const endWas = end(), isFollowing = endWas > 0 && endWas <= innerHeight + 1;
  version = page.body.dataset.version;
  document.title = page.title;
  let hasLeft = false;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && region.dataset.live === "whole") redraw(region, fresh);
    else if (fresh) hasLeft = mergeList(region, fresh, asked) || hasLeft;
  }
  // Whoever can see the end of a timeline goes on seeing it, unless a card waits for them above.
  if (isFollowing && end() > innerHeight && !document.querySelector(".ask form")) scrollBy(0, end() - innerHeight + 24);
  if (hasLeft) {
    version = "";
    await fetchAgain();
  }
}

async function watch() {
  const offline = document.getElementById("offline");
  try {
    if (!document.hidden) await refresh();
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(watch, 1000);
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  submit(event.target, event.submitter ?? event.target.querySelector("button"));
});

// Enter in a card's field would press its first button, which approves.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".ask :is(input, select)")) event.preventDefault();
});

document.addEventListener("input", ({ target }) => isEdit(target) && showEdits(target.form));
document.addEventListener("toggle", ({ target }) => target.matches(".editor:not([open])") && dropEdits(target.closest("form")), true);
document.addEventListener("change", ({ target }) => target.matches(".filters select") && target.form.requestSubmit());

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-warning] button")) return;
  target.parentElement.hidden = true;
  tell(target.form, "");
  acceptFresh(target.form, "[type=hidden]");
});

// On Back, a browser may bring back an old page, or put what was typed into the fields of other cards.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// The script runs before the page is drawn, so that no control can be used without its listeners.
document.addEventListener("DOMContentLoaded", () => {
  // A search looks at only so many runs for each page.
  const onward = document.querySelector("[data-onward]");
  if (onward) location.replace(onward.href);

  document.querySelectorAll("[data-live=whole], [data-live=list] > *").forEach(remember);
  showRoots(document);
  version = document.body.dataset.version;
  if (version) setTimeout(watch, 500);
});
