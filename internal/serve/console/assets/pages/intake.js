// What a topic has dropped, stored unchecked and refused, and which IDs it remembers.

import { rpc, toBase64 } from "../api.js";
import { h } from "../dom.js";
import { ago, atLeast, count, duration, moment, num, plural } from "../format.js";
import { live } from "../live.js";
import { may } from "../rights.js";
import { figure, table } from "../table.js";
import { card, facts, href, muted } from "../ui.js";
import { lookupCard } from "./lookup.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {{cause: string, count?: Int, last?: string, message?: string}} Refusal */
/**
 * @typedef {{deduplicates?: boolean, windowMs?: Int, idSource?: string, ids?: Int, duplicates?: Int, recordsWithoutId?: Int, unknownPartitions?: number,
 *   refusals?: Refusal[], refusalsError?: string}} Intake
 */

/** @param {{stored?: string, tombstoneStored?: string, inTransaction?: boolean}} memory @returns {import("./lookup.js").Verdict} */
function verdict({ stored, tombstoneStored, inTransaction }) {
  /** @param {string} what @param {string | undefined} time @returns {string} */
  const when = (what, time) => (time ? `${what} at ${moment(time)} UTC, ${ago(time)}. ` : "");
  const detail = when("Stored", stored) + when("A tombstone was stored", tombstoneStored) + (inTransaction ? "An open transaction has stored it, which counts once that commits." : "");
  if (stored) return { word: "seen", tone: "good", detail };
  if (inTransaction) return { word: "in a transaction", tone: "info", detail };
  return tombstoneStored ? { word: "seen as a tombstone", tone: "warn", detail } : { word: "not remembered", detail: "It is new, forgotten, or older than the window." };
}

/** @param {Intake} intake @returns {HTMLElement} */
function refusalsCard({ refusals = [], refusalsError }) {
  if (!may("describe", "cluster")) return card("Refused appends", h("p", { class: "note" }, "They are hidden: seeing them needs the right to describe the cluster."));
  return card("Refused appends",
    refusalsError && h("p", { class: "hint" }, `Some may be missing, since a node did not answer: ${refusalsError}`),
    refusals.length > 0 && table([
      ["Cause", (r) => h("code", {}, r.cause)],
      ["Latest message", (r) => r.message, "prose"],
      figure("Appends", (r) => r.count),
      ["Latest", (r) => muted(ago(r.last)), "", (r) => Date.parse(r.last ?? "") || 0],
    ], refusals),
    h("p", { class: "note" }, refusals.length > 0 ? "An append is refused whole, with all of its records. " : "None is counted. ", "Each live node counts from its own start."));
}

/** @param {import("../ui.js").Page} page @param {import("./topic.js").Topic} topic @returns {void} */
export function intakeTab(page, topic) {
  const named = { topic: topic.name, topicId: topic.id };
  const lookup = lookupCard(page, async (ids, signal) => (await rpc("IDService/CheckTopicIDs", { ...named, ids: ids.map(toBase64) }, signal)).ids.map(verdict));
  lookup.hidden = true;
  live(page, async () => {
    /** @type {Intake} */
    const intake = await rpc("ConsoleService/GetIntake", named, page.signal);
    const { deduplicates, idSource, recordsWithoutId: unchecked } = intake;
    lookup.hidden = !deduplicates || !topic.may("read");
    /** @param {Int} n @returns {string} */
    const known = (n) => atLeast(count(n), n, intake.unknownPartitions);
    return [
      deduplicates ? facts([
        ["Window", idSource ? duration(intake.windowMs) : muted("hidden")], ["IDs remembered", known(intake.ids)],
        ["Duplicates since start", known(intake.duplicates)], ["Stored without an ID", known(unchecked)],
      ]) : h("p", { class: "hint" }, "This topic does not deduplicate, so it remembers no IDs. Set dedup.window.ms to turn that on."),
      deduplicates && num(unchecked) > 0 && h("p", { class: "hint" },
        `${plural(unchecked, "record")} came with no ID${idSource ? ` in ${idSource}` : ""}, and could not be checked. Set dedup.missing=refuse to refuse such records. `,
        topic.may("read") && h("a", { href: `${href("topics", topic.name, "records")}?unidentified=on` }, "Find them")),
      refusalsCard(intake),
      deduplicates && !topic.may("read") && h("p", { class: "note" }, "Looking IDs up needs the right to read the topic."),
    ];
  });
  page.main.append(lookup);
}
