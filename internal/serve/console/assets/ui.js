// The parts that pages are made of.

import { Failure } from "./api.js";
import { h, svg, update } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * What the router gives a page.
 * @typedef {object} Page
 * @property {HTMLElement} main where it draws
 * @property {string[]} path the parts of its address after the section
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal ends when the user leaves
 */

/** @param {...string} parts @returns {string} the address of a page */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string} section @param {string} name @returns {HTMLElement} */
export const link = (section, name) => h("a", { href: href(section, name), class: "name" }, visible(name));

/** @typedef {"" | "good" | "warn" | "bad" | "info"} Tone */

/** @param {Child} text @param {Tone} [tone] @returns {HTMLElement} */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child} text @returns {HTMLElement} */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @param {Child} label @param {(event: Event) => unknown} onclick @param {string} [kind] @returns {HTMLButtonElement} */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

/** @param {string} label @param {string} row what it acts on, for those who cannot see the row @param {() => unknown} onclick @returns {HTMLButtonElement} */
export const rowButton = (label, row, onclick) => h("button", { type: "button", class: "quiet", "aria-label": `${label} ${row}`, onclick }, label);

/** @param {string} outline a path in a square of 24 @returns {SVGElement} */
export const icon = (outline) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: outline }));

/** @param {string} title @param {Child} detail @param {...Child} actions @returns {HTMLElement} */
export function heading(title, detail, ...actions) {
  document.title = `${title} · oncelog`;
  return h("header", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, detail)), h("div", { class: "actions" }, h("div", { class: "offers" }, ...actions)));
}

/** Replaces the actions in a page's heading, once it is known which are allowed. @param {Page} page @param {...Child} actions @returns {void} */
export function offer(page, ...actions) {
  const offers = page.main.querySelector(".offers");
  if (offers && !page.signal.aborted) update(offers, ...actions);
}

/**
 * Shows a name or an ID with a mark for each space at its ends, and for each character that cannot be seen.
 * @param {string} text
 * @returns {Child}
 */
export function visible(text) {
  /** @param {string} c @returns {string} */
  const mark = (c) => ({ " ": "␣", "\t": "\\t", "\n": "\\n", "\r": "\\r" })[c] ?? `U+${c.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(/(^ +| {2,}| $|[^\S ]|[\p{Cc}\p{Cf}])/u).map((part, i) => (i % 2 ? h("mark", {}, Array.from(part, mark).join("")) : part));
}

/** @param {string} title @param {...Child} content @returns {HTMLElement} */
export const card = (title, ...content) => h("section", { class: "card" }, title && h("h2", {}, title), ...content);

/** @param {string} title @param {Child} advice @param {string} [command] @returns {HTMLElement} */
export const empty = (title, advice, command) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), command && h("code", {}, command));

/** @param {[string, Child][]} pairs @returns {HTMLElement} */
export const facts = (pairs) => h("dl", { class: "facts" }, pairs.map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value))));

/** @param {unknown} error @param {Child} [advice] @returns {HTMLElement} */
export function problem(error, advice) {
  const { status = -1, code = "" } = error instanceof Failure ? error : {};
  const title = code === "silence" ? "No answer yet" : ({ 0: "Disconnected", 403: "Not allowed", 404: "Not found" })[status] ?? "That did not work";
  return h("div", { class: "problem", role: "alert" }, h("strong", {}, title), " ", error instanceof Error ? error.message : String(error), advice && h("p", {}, advice));
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] @returns {HTMLElement} */
export const field = (label, control, hint) => h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));

/** @param {string} name @param {import("./dom.js").Attributes} [attributes] @returns {HTMLInputElement} */
export const input = (name, attributes = {}) => h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @param {string} name @param {[value: string, label: string][]} options @param {string} [chosen] @returns {HTMLSelectElement} */
export const select = (name, options, chosen) =>
  h("select", { name }, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

/** @param {HTMLFormElement} form @returns {Record<string, string>} */
export const valuesOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/**
 * Adds a box that narrows a list by name.
 * @param {Page} page
 * @param {string} what is listed
 * @param {() => unknown} changed
 * @returns {() => string} what the box holds, in lower case
 */
export function nameFilter(page, what, changed) {
  const box = input("filter", { type: "search", class: "filter", placeholder: `Filter ${what}`, "aria-label": `Filter ${what}`, oninput: changed });
  page.main.querySelector(".actions")?.prepend(box);
  return () => box.value.trim().toLowerCase();
}
