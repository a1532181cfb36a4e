// The record browser.

import { Failure, lines, recordsPath, request } from "../api.js";
import { h, update } from "../dom.js";
import { plural } from "../format.js";
import { recordRow } from "../record.js";
import { button, empty, field, input, problem, valuesOf } from "../ui.js";

const [pageRecords, rowsMax, lineCharsMax, retryMs] = [50, 500, 32 << 20, 2000];

/** @param {string} line @returns {HTMLElement} */
function rowOf(line) {
  const parsed = JSON.parse(line);
  if (parsed.error) throw new Failure(parsed.error, 500);
  const row = recordRow(parsed);
  row.dataset.chars = String(line.length);
  return row;
}

/** @param {import("../ui.js").Page} page @param {string} topic @returns {void} */
export function recordsTab(page, topic) {
  let tailing = false;
  let reading = new AbortController();
  const [status, rows, footer] = [h("div", {}), h("div", { class: "rows" }), h("div", {})];
  const tail = button([h("span", { class: "pulse" }), "Tail live"], () => (tailing ? stopTailing() : show(true)));
  /** @param {string} name @param {import("../dom.js").Attributes} attributes @returns {HTMLElement} */
  const box = (name, attributes) => input(name, { value: page.query.get(name) ?? "", ...attributes });
  const form = h("form", { class: "toolbar", onsubmit: (event) => (event.preventDefault(), show(false)) },
    field("From", box("from", { placeholder: "earliest, 120, -15m or 2026-01-31T09:00:00Z" })),
    field("Partition", box("partition", { type: "number", min: 0, placeholder: "All" })),
    field("Key", box("key", { placeholder: "Any" })),
    h("button", {}, "Show"), tail);
  page.main.append(form, status, h("section", { class: "card records" },
    h("div", { class: "columns", "aria-hidden": "true" }, ["Offset", "Time (UTC)", "Key", "Value"].map((title) => h("span", {}, title))), rows, footer));
  page.signal.addEventListener("abort", () => reading.abort());
  addEventListener("record-sent", () => tailing || show(false), { signal: page.signal });
  show(false);

  /** @param {...import("../dom.js").Child} content @returns {void} */
  function say(...content) {
    update(footer, h("p", { class: "note" }, ...content));
  }

  /** @returns {void} */
  function stopTailing() {
    reading.abort();
    tail.ariaPressed = String((tailing = false));
    say("Paused.");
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

  /** @param {boolean} follow @returns {Promise<void>} */
  async function show(follow) {
    reading.abort();
    const { signal } = (reading = new AbortController());
    tail.ariaPressed = String((tailing = follow));
    const { from, ...filters } = valuesOf(form);
    const query = new URLSearchParams(Object.entries({ ...filters, from: follow ? "" : from.trim() }).filter(([, value]) => value !== ""));
    history.replaceState(null, "", `${location.hash.split("?")[0]}${query.size > 0 ? "?" : ""}${query}`);
    const forwards = query.has("from");
    const filtered = query.size > 0;
    if (!forwards) query.set("last", String(pageRecords));
    if (follow) query.set("follow", "true");
    say("Reading…");
    try {
      const batches = lines(await request(`${recordsPath(topic)}?${query}`, { signal }));
      update(status);
      rows.replaceChildren();
      if (follow) say("Waiting for records. New ones appear at the top.");
      await (forwards ? pageThrough(batches, signal) : newestFirst(batches, signal));
      if (signal.aborted) return;
      if (follow) throw new Failure("The server ended the stream.", 0);
      if (rows.childElementCount > 0) say(forwards ? "That is the end." : `The newest ${plural(rows.childElementCount, "record")}. Fill in From to read older ones.`);
      else if (filtered) update(footer, empty("No record matches", "Try an earlier position, or fewer filters."));
      else update(footer, empty("This topic has no records", "Send one from here, or from a shell:", `echo hello | oncelog produce ${topic}`));
    } catch (error) {
      if (signal.aborted) return;
      update(status, problem(error));
      if (follow && !(error instanceof Failure && error.status >= 400 && error.status < 500)) {
        say("Reconnecting…");
        setTimeout(() => signal.aborted || show(true), retryMs);
      } else {
        stopTailing();
        update(footer);
      }
    }
  }

  /** @param {AsyncGenerator<string[], void>} batches @param {AbortSignal} signal @returns {Promise<void>} */
  async function newestFirst(batches, signal) {
    for await (const batch of batches) {
      if (signal.aborted) return;
      rows.prepend(...batch.slice(-rowsMax).map(rowOf).reverse());
      prune("lastElementChild");
    }
  }

  /**
   * Shows a page of records, then leaves the stream unread until more are asked for.
   * @param {AsyncGenerator<string[], void>} batches
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async function pageThrough(batches, signal) {
    let shown = 0;
    for await (const batch of batches) {
      for (const line of batch) {
        if (shown > 0 && shown % pageRecords === 0) {
          await new Promise((resume) => say(button(`Show ${pageRecords} more`, () => resume(undefined))));
        }
        if (signal.aborted) return;
        rows.append(rowOf(line));
        prune("firstElementChild");
        shown++;
      }
    }
  }
}
