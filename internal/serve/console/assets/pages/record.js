// One record, at an address of its own.

import { Failure, rpc } from "../api.js";
import { h, update } from "../dom.js";
import { clock, now } from "../format.js";
import { persist } from "../live.js";
import { recordRow } from "../record.js";
import { empty, href, problem } from "../ui.js";

/** @typedef {{partition?: number, offset?: import("../api.js").Int}} Place */

/** @param {{name: string, id: string}} topic @param {Place} place @returns {string} an address that never leads into a later topic of the name */
export const recordAddress = (topic, { partition = 0, offset = 0 }) =>
  `${href("topics", topic.name, "records", String(partition), String(offset))}?${new URLSearchParams({ topic: topic.id })}`;

/** @param {import("../ui.js").Page} page @param {import("./topic.js").Topic} topic @returns {Promise<void>} */
export async function recordView(page, topic) {
  const [, , partition, offset = ""] = page.path;
  const view = h("div", { class: "stack" });
  page.main.append(view);
  const onwards = h("a", { href: `${href("topics", topic.name, "records")}?${new URLSearchParams({ partition, from: offset })}` }, "Show the records from there on");
  try {
    if (!/^\d{1,9}:\d{1,18}$/.test(`${partition}:${offset}`)) throw new Failure("A record's address ends with its partition and its offset, such as /0/120.", 404);
    const search = { topic: topic.name, topicId: page.query.get("topic") ?? topic.id, partition, from: offset, ends: { [partition]: String(BigInt(offset) + 1n) }, limit: 1 };
    /** @type {{records?: string[]}} */
    const { records: [line] = [] } = await persist(page.signal, view, () => rpc("ConsoleService/ReadPage", search, page.signal));
    const row = line && recordRow(line, (place) => recordAddress(topic, place));
    if (row) row.open = true;
    view.append(h("section", { class: "card records single" },
      row || empty(`No committed record is at ${partition}:${offset}`, "It may have been compacted or erased, be in an open or aborted transaction, or never have been written."),
      h("div", {}, h("p", { class: "note" }, `As of ${clock(now())}. `, onwards))));
  } catch (error) {
    if (!page.signal.aborted) update(view, problem(error));
  }
}
