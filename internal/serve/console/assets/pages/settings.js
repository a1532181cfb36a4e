// A topic's settings.

import { rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { duration, plural, size } from "../format.js";
import { live } from "../live.js";
import { table } from "../table.js";
import { badge, button, card, field, input, muted, rowButton } from "../ui.js";

/** @typedef {{name: string, value?: string, meaning?: string, own?: boolean, noEffect?: boolean}} Setting */

const noLimit = "9223372036854775807";

/** @param {Setting} s @returns {import("../dom.js").Child} */
export function settingValue({ name, value }) {
  if (!value) return muted("empty");
  if (value === noLimit) return muted("no limit");
  const spell = name.endsWith(".ms") ? duration : name.endsWith(".bytes") ? size : undefined;
  return [h("code", {}, value), spell && Number(value) >= 1000 && muted(spell(value))];
}

/**
 * Says when a change of a setting shows in a topic's records.
 * @param {string} name
 * @param {Setting[]} settings
 * @returns {string}
 */
function timing(name, settings) {
  const of = Object.fromEntries(settings.map((s) => [s.name, s.value]));
  if (/^cleanup\.|compaction|cleanable|^delete\.retention/.test(name)) {
    const deadline = of["max.compaction.lag.ms"];
    return `Compaction is not immediate. It leaves a segment alone until that is sealed, at ${size(of["segment.bytes"])} or by a write after ${duration(of["segment.ms"])}, ` +
      `and waits until ${Number((100 * Number(of["min.cleanable.dirty.ratio"])).toFixed(2))}% of the sealed data is new. ` +
      (deadline === noLimit ? "Set max.compaction.lag.ms to give it a deadline." : `Its deadline is ${duration(deadline)} after a record's write.`);
  }
  if (/^retention\.(ms|bytes)/.test(name)) return "It applies at retention's next check, to whole segments.";
  if (/^(retention|backlog)\./.test(name)) return "It applies at retention's next check.";
  return /^(segment|message|max|compression)\./.test(name) ? "It applies to what is written from now on." : "It applies at once.";
}

/** @param {import("../ui.js").Page} page @param {import("./topic.js").Topic} topic @returns {void} */
export function settingsTab(page, topic) {
  /** @type {Setting[]} */
  let settings = [];
  /** @param {Setting} s @returns {import("../dom.js").Child} */
  const meaning = (s) => (s.meaning ?? "").split("`").map((text, i) => (i % 2 ? h("code", {}, text) : text));
  /** @param {Setting} s @param {{set?: Record<string, string>, unset?: string[]}} change @param {string} outcome @returns {Promise<import("../dialog.js").Step | void>} */
  async function alter(s, change, outcome) {
    const wanted = { name: topic.name, topicId: topic.id, ...change };
    const apply = async () => {
      await rpc("TopicService/AlterTopic", wanted);
      notify(outcome);
      refresh();
    };
    /** @type {{losses?: string[]}} */
    const { losses = [] } = await rpc("SettingsService/PreviewChange", { topic: wanted });
    if (losses.length === 0) return apply();
    const after = settings.map((other) => ({ ...other, value: change.set?.[other.name] ?? other.value }));
    // Only the server can read a value such as 2h, or knows the default.
    const known = s.name === "cleanup.policy" || /^[\d.]+$/.test(change.set?.[s.name] ?? "");
    return () => confirm("This change deletes data", `${losses.join(" ")} This cannot be undone. ${known ? timing(s.name, after) : ""}`, "Change and delete", apply);
  }
  /** @param {Setting} s @returns {string} */
  const warning = (s) => `${timing(s.name, settings)} If the change would delete records or IDs, you are asked first.`;
  /** @param {Setting} s @returns {void} */
  const edit = (s) => ask({ title: `Change ${s.name}`, action: "Change" },
    [h("p", {}, meaning(s)), field("Value", input("value", { value: s.value ?? "" }), warning(s))],
    ({ value }) => alter(s, { set: { [s.name]: value } }, `Changed ${s.name}.`));
  /** @param {Setting} s @returns {void} */
  const reset = (s) => confirm(`Reset ${s.name} to the server's default?`, warning(s), "Reset", () => alter(s, { unset: [s.name] }, `Reset ${s.name}.`));
  /** @param {Setting} s @returns {import("../dom.js").Child} */
  const buttons = (s) => topic.may("alter-configs") &&
    [s.own && button("Reset", () => reset(s), "quiet"), rowButton("Change", s.name, () => edit(s))];
  /** @param {Setting[]} some @returns {HTMLElement} */
  const list = (some) => table([
    ["Setting", (s) => [h("code", {}, s.name), s.noEffect && badge("no effect")], "setting"],
    ["Value", settingValue, "value", (s) => s.value ?? ""],
    ["Meaning", meaning, "prose"],
    ["", buttons, "number buttons"],
  ], some);
  const refresh = live(page, async () => {
    ({ settings } = await rpc("ConsoleService/ExplainSettings", { topic: topic.name }, page.signal));
    const [own, inherited] = [settings.filter((s) => s.own), settings.filter((s) => !s.own && !s.noEffect)];
    const compacts = settings.some((s) => s.name === "cleanup.policy" && s.value?.includes("compact"));
    return [compacts && h("p", { class: "hint" }, timing("cleanup.policy", settings)),
      own.length > 0 && card(`${plural(own.length, "setting")} made on this topic`, list(own)), card("Server defaults", list(inherited))];
  });
}
