// The parts that pages are made of.

import { Failure } from "./api.js";
import { h, svg, update } from "./dom.js";
import { count } from "./format.js";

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
export const link = (section, name) => h("a", { href: href(section, name), class: "name" }, name);

/** @param {Child} text @param {"" | "good" | "warn" | "bad" | "info"} [tone] @returns {HTMLElement} */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child} text @returns {HTMLElement} */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @param {Child} label @param {() => unknown} onclick @param {string} [kind] @returns {HTMLButtonElement} */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

/** @param {string} outline a path in a square of 24 @returns {SVGElement} */
export const icon = (outline) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: outline }));

/** @param {string} title @param {Child} detail @param {...Child} actions @returns {HTMLElement} */
export function heading(title, detail, ...actions) {
  document.title = `${title} · oncelog`;
  return h("header", { class: "heading" }, h("div", {}, h("h1", {}, title), h("p", {}, detail)), h("div", { class: "actions" }, ...actions));
}

/** @param {string} title @param {...Child} content @returns {HTMLElement} */
export const card = (title, ...content) => h("section", { class: "card" }, title && h("h2", {}, title), ...content);

/** @param {string} title @param {Child} advice @param {string} [command] @returns {HTMLElement} */
export const empty = (title, advice, command) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), command && h("code", {}, command));

/** @param {[string, Child][]} pairs @returns {HTMLElement} */
export const facts = (pairs) => h("dl", { class: "facts" }, pairs.map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value))));

/** @param {unknown} error @returns {HTMLElement} */
export function problem(error) {
  const status = error instanceof Failure ? error.status : -1;
  const title = status === 403 ? "Not allowed" : status === 404 ? "Not found" : status === 0 ? "Disconnected" : "That did not work";
  return h("div", { class: "problem", role: "alert" }, h("strong", {}, title), " ", error instanceof Error ? error.message : String(error));
}

/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => Child, kind?: string]} Column
 */

export const rowsMax = 500;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @returns {HTMLElement}
 */
export function table(columns, rows) {
  return h("div", { class: "scroll", tabindex: 0 },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
      h("tbody", {}, rows.slice(0, rowsMax).map((row) => h("tr", {}, columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(row))))))),
    rows.length > rowsMax && h("p", { class: "note" }, `The first ${rowsMax} of ${count(rows.length)} are shown.`));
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

const [restFactor, restMaxMs] = [10, 10_000];

/**
 * Draws a region now and then again at an interval, while the page is open and can be seen.
 * The interval grows with the time that a drawing takes, so an open page is never much of a server's load.
 * After a failure the last picture stays, dimmed, under the reason.
 * @param {Page} page
 * @param {() => Promise<Child>} draw
 * @param {number} [everyMs] zero draws only on demand
 * @returns {() => Promise<void>} draws it again at once
 */
export function live(page, draw, everyMs = 2000) {
  const [status, body] = [h("div", {}), h("div", { class: "stack" }, h("p", { class: "note" }, "Loading…"))];
  page.main.append(status, body);
  let [timer, turn, drawn] = [0, 0, false];
  /** @returns {Promise<void>} */
  async function refresh() {
    const [mine, began] = [++turn, performance.now()];
    clearTimeout(timer);
    const outcome = await draw().then((content) => ({ content }), (error) => ({ error }));
    if (mine !== turn || page.signal.aborted) return;
    const failed = "error" in outcome;
    // The first drawing shares the browser with the page's loading, so its time says little.
    const restMs = drawn ? Math.min(restFactor * (performance.now() - began), restMaxMs) : 0;
    if (!failed || !drawn) update(body, !failed && outcome.content);
    drawn ||= !failed;
    update(status, failed && problem(outcome.error));
    body.classList.toggle("stale", failed);
    if (everyMs > 0 || failed) timer = setTimeout(whenVisible, Math.max(everyMs || 2000, restMs));
  }
  /** @returns {void} */
  function whenVisible() {
    if (page.signal.aborted) return;
    if (document.hidden) timer = setTimeout(whenVisible, 500);
    else refresh();
  }
  refresh();
  return refresh;
}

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
