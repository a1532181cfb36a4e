// Pausing and promoting a mirror.

import { Failure, rpc } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { ago, num, plural, sum } from "../format.js";
import { input } from "../ui.js";

/** @typedef {import("./mirrors.js").Mirror} Mirror */
/** @typedef {import("./mirrors.js").MirroredTopic} MirroredTopic */

const namedMax = 20;

/** @param {MirroredTopic} t @returns {boolean} whether it has a copy here that still refuses writes */
export const promotable = (t) => !!t.partitions;

/** @param {Mirror} shown @returns {Promise<Mirror>} it as it is now, unless another has taken its name */
async function current({ name, created }) {
  /** @type {{mirror: Mirror}} */
  const { mirror } = await rpc("MirrorService/DescribeMirror", { name });
  if (mirror.created !== created) throw new Failure(`The mirror ${name} that was shown has been deleted, so nothing was done.`, 404);
  return mirror;
}

/** @param {Mirror} m @param {boolean} paused @param {() => unknown} changed @returns {void} */
export function pause(m, paused, changed) {
  const verb = paused ? "Pause" : "Resume";
  ask({ title: `${verb} ${m.name}?`, action: `${verb} mirror` }, [
    h("p", {}, paused ? "Copying stops until you resume it. If the source deletes records meanwhile that have not been copied, their topic stops for good." : "Copying goes on from where it stopped."),
  ], async () => {
    await current(m);
    await rpc("MirrorService/AlterMirror", { name: m.name, paused });
    notify(`${verb}d ${m.name}.`);
    changed();
  });
}

/**
 * @param {Mirror} m
 * @param {string | undefined} only one topic, or all
 * @param {() => unknown} changed
 * @param {boolean} [again] its topics have changed since an earlier review
 * @returns {void}
 */
export function promote(m, only, changed, again) {
  /** @param {Mirror} of @returns {MirroredTopic[]} */
  const chosen = (of) => (of.topics ?? []).filter((t) => promotable(t) && (only === undefined || t.name === only));
  /** @param {MirroredTopic[]} some @returns {string[]} */
  const names = (some) => some.map((t) => t.name);
  const topics = chosen(m);
  const left = only === undefined ? (m.topics ?? []).filter((t) => !promotable(t) && t.state !== "promoted") : [];
  /** @param {MirroredTopic[]} some @returns {import("../dom.js").Child} */
  const listed = (some) => [h("b", {}, names(some.slice(0, namedMax)).join(", ")), some.length > namedMax && ` and ${some.length - namedMax} more`];
  const lag = sum(topics, (t) => t.progress?.lag);
  const stuck = m.state === "paused" || m.state === "deleted" ? `The mirror is ${m.state}` : topics.some((t) => t.state === "stopped") && "A topic has stopped";
  ask({
    title: `Promote ${only ?? `all of ${m.name}`}?`, action: "Promote", danger: true,
    unsure: "The topics open all at once or not at all, and the page shows which. It is safe to repeat, and is quicker once the lag is small and no transaction is open at the source.",
  }, [
    again && h("p", { class: "hint", role: "alert" }, "The mirror's topics have changed since you were asked, so nothing was done. This is what would be promoted now."),
    h("p", {}, `This opens ${plural(topics.length, "topic")} for writing${only === undefined ? ", and ends the mirror" : ""}. `, listed(topics)),
    left.length > 0 && h("p", {}, "Left behind, with no copy here: ", listed(left)),
    h("p", { class: "hint" }, "Stop the source's producers and consumers first. A promoted topic is never copied again, so what they do later stays behind. This cannot be undone."),
    h("p", {}, m.contact ? `The source last answered ${ago(m.contact)}. ` : "The source has not answered lately. ", num(lag) > 0 && `The copy lacks at least ${plural(lag, "offset")}. `,
      stuck ? `${stuck}, so the copy cannot catch up, and can only be forced.` : "Unless it is forced, promotion waits for the copy to catch up.",
      m.state === "stopped" && topics.some((t) => t.state !== "stopped") && " To let the others catch up, first promote each stopped topic by itself."),
    h("label", { class: "choice" }, input("force", { type: "checkbox", required: !!stuck }), "Force: do not ask the source, and give up whatever has not been copied"),
  ], async ({ force }) => {
    const latest = await current(m);
    if (names(chosen(latest)).join() !== names(topics).join()) return () => promote(latest, only, changed, true);
    /** @type {{topics?: string[], warnings?: string[]}} */
    const { warnings = [] } = await rpc("MirrorService/PromoteMirror", { name: m.name, topics: only && `\\Q${only}\\E`, force: !!force });
    notify([`Promoted ${only ?? m.name}.`, ...warnings.map((warning) => `Warning: ${warning}.`)].join("\n"), warnings.length > 0);
    changed();
  });
}
