// Tables, which sort by any column that has a title.

import { h, update } from "./dom.js";
import { count, num } from "./format.js";
import { button } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Int} Int */

/**
 * A column sorts by its cells' text, unless it has a key. Its kind is its cells' class.
 * @template T
 * @typedef {[title: string, cell: (row: T) => Child, kind?: string, key?: (row: T) => number | string]} Column
 */

/**
 * Makes a column of numbers, sizes or durations, which sorts by their values.
 * @template T
 * @param {string} title
 * @param {(row: T) => Int} of
 * @param {(value: number, row: T) => Child} [format]
 * @returns {Column<T>}
 */
export const figure = (title, of, format = count) => [title, (row) => format(num(of(row)), row), "number", (row) => num(of(row))];

export const rowsMax = 500;

/** @typedef {{by?: number, descending?: boolean, shown: number}} View */

/** How the user has arranged each table, by its titles. It outlasts the table, which each refresh makes anew. @type {Map<string, View>} */
const views = new Map();
addEventListener("hashchange", () => views.forEach((view) => (view.shown = rowsMax)));

const collator = new Intl.Collator("en", { numeric: true });

/** @template T @param {T[]} rows @param {Column<T>} column @param {boolean} [descending] @returns {T[]} */
function sorted(rows, [, cell, , key], descending) {
  const keyed = rows.map((row) => ({ row, key: key ? key(row) : (h("td", {}, cell(row)).textContent ?? "") }));
  return keyed.sort((a, b) => (descending ? -1 : 1) *
    (typeof a.key === "number" && typeof b.key === "number" ? a.key - b.key : collator.compare(String(a.key), String(b.key)))).map(({ row }) => row);
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @returns {HTMLElement}
 */
export function table(columns, rows) {
  const name = columns.map(([title]) => title).join();
  const view = views.get(name) ?? { shown: rowsMax };
  /** @param {Partial<View>} change @returns {(event: Event) => void} */
  const arrange = (change) => ({ currentTarget }) => {
    views.set(name, { ...view, ...change });
    const shown = currentTarget instanceof Element && currentTarget.closest(".scroll");
    if (shown) update(shown, [...table(columns, rows).childNodes]);
  };
  /** @param {Column<T>} column @param {number} by @returns {HTMLElement} */
  const head = ([title, , kind], by) => h("th", { class: kind, scope: "col", "aria-sort": by === view.by && (view.descending ? "descending" : "ascending") },
    title && h("button", { type: "button", "aria-label": `Sort by ${title}`,
      onclick: arrange({ by, descending: by === view.by ? !view.descending : kind === "number" }) }, title));
  const ordered = view.by === undefined ? rows : sorted(rows, columns[view.by], view.descending);
  return h("div", { class: "scroll", tabindex: 0 },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map(head))),
      h("tbody", {}, ordered.slice(0, view.shown).map((row) => h("tr", {}, columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(row))))))),
    rows.length > view.shown && h("p", { class: "note" }, `${count(view.shown)} of ${count(rows.length)} are shown. `,
      button("Show more", arrange({ shown: 2 * view.shown }), "quiet")));
}
