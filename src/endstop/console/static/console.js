// Pages are drawn by the server. This sends their forms to the API, and keeps what is marked `data-live` up to date.
"use strict";

let version = document.body.dataset.version;

// Text that is meant as JSON is sent as it was typed, since parsing it here would round its numbers.
function bodyOf(form, button) {
  const fields = button.name ? [`"${button.name}":${JSON.stringify(button.value)}`] : [];
  for (const field of form.querySelectorAll("input, select, textarea")) {
    const isEdited = field.value !== field.defaultValue || !("json" in field.dataset) || field.type === "hidden";
    const isFor = !field.dataset.with || field.dataset.with === button.value;
    if (!field.value.trim() || !isEdited || !isFor) continue;
    if ("json" in field.dataset) JSON.parse(field.value);
    const pair = `"${field.name}":${"json" in field.dataset ? field.value : JSON.stringify(field.value)}`;
    fields.push(field.dataset.in ? `"${field.dataset.in}":{${pair}}` : pair);
  }
  return `{${fields.join(",")}}`;
}

function tell(form, text, tone) {
  const notice = form.querySelector("[role=status]");
  notice.textContent = text;
  notice.className = `notice ${tone}`;
  notice.hidden = false;
}

async function submit(form, button) {
  const buttons = form.querySelectorAll("button");
  buttons.forEach((each) => (each.disabled = true));
  try {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: bodyOf(form, button) };
    const response = await fetch(form.dataset.api, request);
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    if (form.dataset.then) return location.assign(form.dataset.then + encodeURIComponent(answer.run_id));
    if (button.dataset.done) settle(form, button.dataset.done, "good");
    await refresh();
    if (button.dataset.done) return;
  } catch (error) {
    tell(form, error instanceof SyntaxError ? `That is not JSON: ${error.message}` : error.message, "bad");
  }
  buttons.forEach((each) => (each.disabled = false));
}

function settle(form, text, tone) {
  form.closest(".ask").classList.add("gone");
  for (const part of form.children) part.hidden = true;
  tell(form, text, tone);
}

// What has not changed is left alone, with whatever was typed or opened in it.
const drawn = new WeakMap();

function merge(region, fresh) {
  if (region.dataset.live === "whole") {
    if ((drawn.get(region) ?? region.innerHTML) === fresh.innerHTML) return;
    drawn.set(region, fresh.innerHTML);
    region.replaceChildren(...fresh.childNodes);
    return showRoots(region);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...region.children].filter((child) => !wanted.has(child.id))) {
    // A card keeps its place, so that no other card's button slides under the pointer.
    if (!child.matches(".ask") || !(wanted.size || region.dataset.live === "keep")) child.remove();
    else if (!child.matches(".gone")) settle(child.querySelector("form"), "This no longer waits here.", "");
    child.dataset.state = "gone";
  }
  for (const child of [...fresh.children]) {
    const old = document.getElementById(child.id);
    if (old && old.dataset.state !== child.dataset.state) old.replaceWith(child);
    else if (!old && (child.matches(".ask") || !region.querySelector(".ask"))) region.append(child);
  }
}

// A graph that is wider than the screen opens at its first node.
function showRoots(region) {
  for (const graph of region.querySelectorAll(".graph")) {
    const root = graph.querySelector("g")?.getBoundingClientRect();
    if (root) graph.scrollLeft += root.x + root.width / 2 - graph.getBoundingClientRect().x - graph.clientWidth / 2;
  }
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "If-None-Match": version } });
  if (response.status === 401) return location.reload();
  if (response.status === 304) return;
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  version = page.body.dataset.version;
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) merge(region, fresh);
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
  submit(event.target, event.submitter);
});

// Enter in a card's text field would press its first button, which approves.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".ask input")) event.preventDefault();
});

document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.requestSubmit();
});

// A search looks at only so many runs for each page.
const onward = document.querySelector("[data-onward]");
if (onward) location.replace(onward.href);

showRoots(document);
if (version) setTimeout(watch, 500);
