import { rpc, toBase64 } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, num, size } from "../format.js";
import { badge, card, empty, facts, field, heading, href, link, live, problem, table } from "../ui.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../ui.js").Page} Page */
/** @typedef {{name: string, windowMs?: Int, lockTimeoutMs?: Int, shards?: number}} IDSet */
/** @typedef {{ids?: Int, locks?: Int, oldestAgeMs?: Int, diskBytes?: Int, committed?: Int, duplicates?: Int, retaken?: Int, unlocked?: Int}} Stats */

/** @param {Page} page @returns {void} */
export function idsPage(page) {
  if (page.path[0]) return setPage(page, page.path[0]);
  page.main.append(heading("ID sets", "Each remembers which IDs are done, so that work outside the log is not repeated."));
  live(page, async () => {
    /** @type {{sets?: IDSet[]}} */
    const { sets = [] } = await rpc("IDService/ListIDSets", {}, page.signal);
    return card("", sets.length === 0 ? empty("No ID sets yet", "Create one from a shell:", "oncelog ids create emails --window 30d") : table([
      ["Set", (s) => link("ids", s.name)],
      ["Remembers for", (s) => duration(s.windowMs), "number"],
      ["Lock timeout", (s) => duration(s.lockTimeoutMs), "number"],
      ["Shards", (s) => count(s.shards), "number"],
    ], sets));
  });
}

/** @param {number} status @returns {import("../dom.js").Child} */
function verdict(status) {
  if (status === 4) return [badge("committed", "good"), "It is done, and a lock would say so."];
  if (status === 2 || status === 3) return [badge("locked", "warn"), "A worker has it now."];
  return status === 1 ? [badge("open"), "It is new, forgotten or expired."] : [badge("unknown", "bad"), "Its shard did not answer. Try again."];
}

/** @param {Page} page @param {string} name @returns {void} */
function setPage(page, name) {
  page.main.append(heading(name, [h("a", { href: href("ids") }, "ID sets"), ` / ${name}`]));
  live(page, async () => {
    /** @type {{set: IDSet, stats?: Stats}} */
    const { set, stats = {} } = await rpc("IDService/DescribeIDSet", { name }, page.signal);
    return facts([
      ["Remembered", count(stats.ids)], ["Locked now", count(stats.locks)], ["Duplicates caught", count(stats.duplicates)],
      ["Retaken after a timeout", count(stats.retaken)], ["Window", duration(set.windowMs)], ["Lock timeout", duration(set.lockTimeoutMs)],
      ["Oldest", num(stats.ids) > 0 ? duration(stats.oldestAgeMs) : "–"], ["Disk", size(stats.diskBytes)],
    ]);
  });
  const [box, results] = [h("textarea", { name: "ids", rows: 3, required: true, spellcheck: "false" }), h("div", { "aria-live": "polite" })];
  /** @param {Event} event @returns {Promise<void>} */
  async function lookUp(event) {
    event.preventDefault();
    const ids = box.value.split("\n").filter((id) => id !== "");
    try {
      /** @type {{status: number[]}} */
      const { status } = await rpc("IDService/CheckIDs", { set: name, ids: ids.map(toBase64) }, page.signal);
      update(results, table([["ID", (i) => h("code", {}, ids[i])], ["Status", (i) => verdict(status[i])]], [...ids.keys()]));
    } catch (error) {
      update(results, problem(error));
    }
  }
  page.main.append(card("Look up", h("form", { class: "padded", onsubmit: lookUp },
    field("IDs, one a line", box, "Only fingerprints are stored, so IDs can be looked up but not listed. Looking changes nothing."),
    h("button", { class: "primary" }, "Look up")), results));
}
