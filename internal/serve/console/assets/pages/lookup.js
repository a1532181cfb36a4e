// Looking IDs up, with a total for each answer.

import { h, update } from "../dom.js";
import { clock, count, now, plural } from "../format.js";
import { persist } from "../live.js";
import { table } from "../table.js";
import { badge, card, field, problem, visible } from "../ui.js";

/** @typedef {{word: string, tone?: import("../ui.js").Tone, detail: string}} Verdict */

/** @param {string} id @returns {string} it without what cannot be seen at its ends */
const bare = (id) => id.replace(/^[\s\p{Cf}]+|(?<![\s\p{Cf}])[\s\p{Cf}]+$/gu, "");

/**
 * @param {import("../ui.js").Page} page
 * @param {(ids: string[], signal: AbortSignal) => Promise<Verdict[]>} check
 * @returns {HTMLElement}
 */
export function lookupCard(page, check) {
  const [box, results] = [h("textarea", { name: "ids", rows: 3, required: true, spellcheck: "false" }), h("div", { "aria-live": "polite" })];
  let asking = new AbortController();
  /** @param {Event} event @returns {Promise<void>} */
  async function lookUp(event) {
    event.preventDefault();
    asking.abort();
    const signal = AbortSignal.any([page.signal, (asking = new AbortController()).signal]);
    update(results);
    const ids = box.value.split("\n").filter((id) => id !== "");
    const padded = ids.filter((id) => bare(id) !== id);
    const trimmed = padded.map(bare).filter((id) => id !== "");
    /** @param {string[]} some @returns {Promise<Verdict[]>} */
    const ask = async (some) => (some.length === 0 ? [] : persist(signal, results, () => check(some, signal)));
    try {
      const [verdicts, others] = [await ask(ids), await ask(trimmed)];
      const without = new Map(trimmed.map((id, i) => [id, others[i]]));
      /** @param {string} id @returns {string | false} */
      const hint = (id) => bare(id) !== id && without.has(bare(id)) && ` Without the space it is ${without.get(bare(id))?.word}.`;
      update(results,
        h("p", { class: "totals" }, `${plural(ids.length, "ID")} at ${clock(now())}: `, [...Map.groupBy(verdicts, (v) => v.word)].map(([word, same]) => badge(`${count(same.length)} ${word}`, same[0].tone))),
        padded.length > 0 && h("p", { class: "hint" }, `White space at either end is part of an ID, and ${count(padded.length)} of these ${padded.length === 1 ? "has" : "have"} some. They are listed first.`),
        table([["ID", (i) => h("code", {}, visible(ids[i]))], ["Status", (i) => [badge(verdicts[i].word, verdicts[i].tone), verdicts[i].detail, hint(ids[i])]]],
          [...ids.keys()].sort((a, b) => Number(bare(ids[b]) !== ids[b]) - Number(bare(ids[a]) !== ids[a]))));
    } catch (error) {
      if (!signal.aborted) update(results, problem(error));
    }
  }
  return card("Look up", h("form", { class: "padded", onsubmit: lookUp },
    field("IDs, one a line", box, "Only fingerprints are stored, so IDs can be looked up but not listed. Looking changes nothing."),
    h("button", { class: "primary" }, "Look up")), results);
}
