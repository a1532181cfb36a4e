import { rpc, toBase64 } from "../api.js";
import { h } from "../dom.js";
import { age, count, duration, num, size } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, noneVisible, rightsOn } from "../rights.js";
import { figure, table } from "../table.js";
import { card, empty, facts, heading, href, link } from "../ui.js";
import { lookupCard } from "./lookup.js";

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
    const none = empty("No ID sets yet", "Create one from a shell:", "oncelog ids create emails --window 30d");
    return [hiddenNote("ID sets", "id-set"), card("", sets.length === 0 ? noneVisible("ID sets", "id-set", none) : table([
      ["Set", (s) => link("ids", s.name)],
      figure("Remembers for", (s) => s.windowMs, duration),
      figure("Lock timeout", (s) => s.lockTimeoutMs, duration),
      figure("Shards", (s) => s.shards),
    ], sets))];
  });
}

/** @param {number} status @returns {import("./lookup.js").Verdict} */
function verdict(status) {
  if (status === 4) return { word: "committed", tone: "good", detail: "It is done, and a lock would say so." };
  if (status === 2 || status === 3) return { word: "locked", tone: "warn", detail: "A worker has it now." };
  return status === 1 ? { word: "open", detail: "It is new, forgotten or expired." } : { word: "unknown", tone: "bad", detail: "Its shard did not answer. Try again." };
}

/** @param {Page} page @param {string} name @returns {void} */
function setPage(page, name) {
  const lookup = lookupCard(page, async (ids, signal) => (await rpc("IDService/CheckIDs", { set: name, ids: ids.map(toBase64) }, signal)).status.map(verdict));
  lookup.hidden = true;
  page.main.append(heading(name, [h("a", { href: href("ids") }, "ID sets"), ` / ${name}`]));
  live(page, async () => {
    /** @type {{set: IDSet, stats?: Stats}} */
    const { set, stats = {} } = await rpc("IDService/DescribeIDSet", { name }, page.signal).catch((error) => {
      lookup.hidden ||= !!error.gone;
      throw error;
    });
    lookup.hidden = !(await rightsOn(page, "id-set", [name]))("read", name);
    return facts([
      ["Remembered", count(stats.ids)], ["Locked now", count(stats.locks)], ["Duplicates caught", count(stats.duplicates)],
      ["Retaken after a timeout", count(stats.retaken)], ["Window", duration(set.windowMs)], ["Lock timeout", duration(set.lockTimeoutMs)],
      ["Oldest", num(stats.ids) > 0 ? age(stats.oldestAgeMs) : "–"], ["Disk", size(stats.diskBytes)],
    ]);
  });
  page.main.append(lookup);
}
