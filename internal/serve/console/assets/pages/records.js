// The record browser. It reads a page at a time, and holds no connection in between: a browser has only six to a server.

import { Failure, rpc, toBase64 } from "../api.js";
import { h, update } from "../dom.js";
import { clock, count, moment, now, num, plural, readPosition } from "../format.js";
import { persist, rest } from "../live.js";
import { recordRow } from "../record.js";
import { button, empty, field, input, problem, valuesOf } from "../ui.js";
import { recordAddress } from "./record.js";

/** @typedef {Record<string, string>} Offsets by partition */
/** @typedef {{partition?: number, from?: string, key?: string, value?: string, unidentified?: string, limit?: number, newest?: boolean, resume?: Offsets, ends?: Offsets}} Search */
/** @typedef {{records?: string[], from?: string, next?: Offsets, ends?: Offsets, remaining?: string, passed?: string, skipped?: boolean, tooFar?: boolean}} Found */

const [pageRecords, rowsMax, lineCharsMax, tailMs] = [50, 500, 32 << 20, 500];

/** @param {import("../ui.js").Page} page @param {import("./topic.js").Topic} topic @returns {void} */
export function recordsTab(page, topic) {
  let tailing = false;
  let reading = new AbortController();
  const [status, rows, footer] = [h("div", {}), h("div", { class: "rows" }), h("div", {})];
  const tail = button([h("span", { class: "pulse" }), "Tail live"], () => (tailing ? stop("Paused.") : show(true)));
  /** @param {string} name @param {import("../dom.js").Attributes} attributes @returns {HTMLElement} */
  const box = (name, attributes) => input(name, { value: page.query.get(name) ?? "", ...attributes });
  const form = h("form", { class: "toolbar", onsubmit: (event) => (event.preventDefault(), show(false)) },
    field("From", box("from", { placeholder: "earliest, 120, -15m or 2026-01-31 09:00" })),
    field("Partition", box("partition", { type: "number", min: 0, placeholder: "All" })),
    field("Key", box("key", { placeholder: "Any" })),
    field("Value contains", box("value", { placeholder: "Any text, in its exact case" })),
    h("label", { class: "choice" }, input("unidentified", { type: "checkbox", checked: page.query.has("unidentified") }), "No ID"),
    h("button", {}, "Show"), tail);
  page.main.append(form, status, h("section", { class: "card records" },
    h("div", { class: "columns", "aria-hidden": "true" }, ["Offset", "Time (UTC)", "Key", "Value"].map((title) => h("span", {}, title))), rows, footer));
  page.signal.addEventListener("abort", () => reading.abort());
  addEventListener("record-sent", () => tailing || show(false), { signal: page.signal });
  show(false);

  /** @param {string} line @returns {HTMLElement} */
  function rowOf(line) {
    const row = recordRow(line, (place) => recordAddress(topic, place));
    row.dataset.chars = String(line.length);
    return row;
  }

  /** @param {...import("../dom.js").Child} content @returns {void} */
  function say(...content) {
    update(footer, h("p", { class: "note" }, ...content));
  }

  /** @param {string} note @returns {HTMLElement} */
  function stopButton(note) {
    return button("Stop", () => stop(note), "quiet");
  }

  /** @param {string} note @returns {void} */
  function stop(note) {
    reading.abort();
    tail.ariaPressed = String((tailing = false));
    say(note);
  }

  /**
   * Drops rows from one end until both their number and their size are within bounds.
   * @param {"firstElementChild" | "lastElementChild"} end
   * @returns {void}
   */
  function prune(end) {
    /** @param {Element | null} row @returns {number} */
    const chars = (row) => Number(row?.getAttribute("data-chars"));
    let total = [...rows.children].reduce((n, row) => n + chars(row), 0);
    while (rows.childElementCount > rowsMax || (total > lineCharsMax && rows.childElementCount > 1)) {
      total -= chars(rows[end]);
      rows[end]?.remove();
    }
  }

  /** @param {Search} search @param {AbortSignal} signal @returns {Promise<Found>} */
  async function read({ key, value, unidentified, ...search }, signal) {
    const body = { topic: topic.name, topicId: topic.id, limit: pageRecords, key: key && toBase64(key), valueContains: value && toBase64(value), withoutId: !!unidentified, ...search };
    const found = await persist(signal, rows, () => rpc("ConsoleService/ReadPage", body, signal));
    signal.throwIfAborted();
    return found;
  }

  /** Puts a search in the address, so that it can be shared. @param {Search} search @returns {void} */
  function remember({ from, partition, key, value, unidentified }) {
    const query = new URLSearchParams(Object.entries({ from, partition, key, value, unidentified }).flatMap(([name, given]) => (given === undefined ? [] : [[name, String(given)]])));
    history.replaceState(null, "", `${location.hash.split("?")[0]}${query.size > 0 ? "?" : ""}${query}`);
  }

  /** @param {boolean} follow @returns {Promise<void>} */
  async function show(follow) {
    reading.abort();
    const { signal } = (reading = new AbortController());
    tail.ariaPressed = String((tailing = follow));
    rows.replaceChildren();
    update(status);
    say("Reading… ", stopButton("Stopped before the end."));
    try {
      const values = valuesOf(form);
      const { at, partition } = readPosition(follow ? "" : values.from, values.partition === "" ? undefined : Number(values.partition));
      const search = { from: at || undefined, partition, key: values.key || undefined, value: values.value || undefined, unidentified: values.unidentified };
      remember(search);
      await (follow ? keepUp(search, signal) : search.from ? forwards(search, signal) : newest(search, signal));
      if (rows.childElementCount > 0) return;
      if (Object.values(search).some((value) => value !== undefined)) update(footer, empty("No record matches", "Try an earlier position, or fewer filters."));
      else update(footer, empty("This topic has no records", "None is committed. Write one from a shell:", `echo hello | oncelog produce ${topic.name}`));
    } catch (error) {
      if (signal.aborted) return;
      stop("");
      rows.replaceChildren();
      update(footer);
      update(status, problem(error));
    }
  }

  /** @param {Found} found @returns {void} */
  function prepend({ records = [] }) {
    rows.prepend(...records.map(rowOf).reverse());
    prune("lastElementChild");
  }

  /** @param {Search} search @param {AbortSignal} signal @returns {Promise<void>} */
  async function newest(search, signal) {
    let found = await read({ ...search, newest: true }, signal);
    if (found.tooFar) {
      update(status, h("p", { class: "hint" }, "Few recent records match, so the search goes forwards from the earliest."));
      return forwards({ ...search, from: "earliest" }, signal);
    }
    for (prepend(found); num(found.remaining) > 0; prepend(found)) found = await read({ ...search, resume: found.next, ends: found.ends }, signal);
    say(`The newest ${plural(rows.childElementCount, "record")} at ${clock(now())}. Fill in From to read older ones.`);
  }

  /** @param {Search} search @param {AbortSignal} signal @returns {Promise<void>} */
  async function forwards(search, signal) {
    for (let [next, wanted, began, passed] = [search, pageRecords, clock(now()), 0]; ;) {
      const found = await read({ ...next, limit: wanted }, signal);
      if (!next.resume) remember({ ...search, from: found.from }); // An age would mean other records to whoever opens it later.
      next = { ...search, from: found.from, resume: found.next, ends: found.ends };
      const records = found.records ?? [];
      rows.append(...records.map(rowOf));
      prune("firstElementChild");
      const start = found.from?.includes("T") && `From ${moment(found.from)} UTC. `;
      if (num(found.remaining) === 0) return say(start, `That is the end, as of ${began}.`);
      if ((wanted -= records.length) === 0) {
        await new Promise((resume) => say(start, button(`Show ${pageRecords} more`, () => resume(undefined))));
        wanted = pageRecords;
      }
      const total = (passed += num(found.passed)) + num(found.remaining);
      const sofar = `${count(passed)} of ${plural(total, "offset")}`;
      say(h("progress", { value: passed, max: total, "aria-label": "Search" }), ` Searched ${sofar}. `, stopButton(`Stopped after ${sofar}.`));
    }
  }

  /** @param {Search} search @param {AbortSignal} signal @returns {Promise<void>} */
  async function keepUp(search, signal) {
    const gap = () => rows.prepend(h("p", { class: "note" }, "Some records are left out here."));
    for (let /** @type {Search} */ next = { newest: true }; ;) {
      /** @type {Found | undefined} */
      const found = await read({ ...search, ...next }, signal).catch((error) => {
        if (!(next.resume && error instanceof Failure && error.code === "offset_out_of_range")) throw error;
        return undefined; // Retention has overtaken the tail.
      });
      if (!found) {
        gap();
        next = { newest: true };
      } else if (found.tooFar) {
        next = next.resume ? { ...next, newest: false } : { from: "latest" };
      } else {
        if (found.skipped) gap();
        prepend(found);
        say("Waiting for records. New ones appear at the top.");
        next = { resume: found.next, newest: true, limit: rowsMax };
      }
      await rest(tailMs, signal);
    }
  }
}
