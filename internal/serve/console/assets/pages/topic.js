import { recordsPath, request, rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { count, duration, num, plural, size } from "../format.js";
import { timeline } from "../timeline.js";
import { badge, button, card, field, heading, href, input, live, muted, table } from "../ui.js";
import { listCursors } from "./cursors.js";
import { recordsTab } from "./records.js";

/** @typedef {import("../ui.js").Page} Page */
/** @typedef {{name: string, value?: string, meaning?: string, own?: boolean, noEffect?: boolean}} Setting */

/** @type {[id: string, label: string, show: (page: Page, topic: string) => void][]} */
const tabs = [["", "Partitions", partitionsTab], ["records", "Records", recordsTab], ["settings", "Settings", settingsTab]];

/** @param {Page} page @returns {void} */
export function topicPage(page) {
  const [topic, chosen = ""] = page.path;
  const tab = tabs.find(([id]) => id === chosen) ?? tabs[0];
  const remove = () => confirm(`Delete ${topic}?`, "All of its records go for good, and so does every cursor's position in it.", "Delete topic", async () => {
    await rpc("TopicService/DeleteTopic", { name: topic });
    notify(`Deleted ${topic}.`);
    location.hash = href("topics");
  });
  page.main.append(
    heading(topic, [h("a", { href: href("topics") }, "Topics"), ` / ${topic}`],
      button("Delete", remove, "danger"), button("Send a record", () => sendRecord(topic), "primary")),
    h("nav", { class: "tabs", "aria-label": "Views of the topic" },
      tabs.map(([id, label]) => h("a", { href: href("topics", topic, id), "aria-current": id === tab[0] && "page" }, label))));
  tab[2](page, topic);
}

/** @param {string} topic @returns {void} */
function sendRecord(topic) {
  const value = h("textarea", { rows: 6, spellcheck: "false", placeholder: '{"hello": "world"}' });
  ask({ title: `Send a record to ${topic}`, action: "Send" }, [
    field("Value", value),
    h("div", { class: "fields" },
      field("Key", input("key"), "Optional. It chooses the partition."),
      field("ID", input("id"), "Optional. For a topic that deduplicates.")),
  ], async ({ key, id }) => {
    const response = await request(recordsPath(topic), { body: [{ value: value.value, key: key || undefined, id: id || undefined }] });
    /** @type {{partition: number, offset: number, duplicate: boolean}[]} */
    const [result] = await response.json();
    notify(result.duplicate ? "That ID is a duplicate, so the record was not stored again."
      : `Stored in partition ${result.partition} at offset ${result.offset}.`);
    dispatchEvent(new Event("record-sent"));
  });
}

/** @param {Page} page @param {string} topic @returns {void} */
function partitionsTab(page, topic) {
  const pageSize = 16;
  const first = Number(page.query.get("first")) || 0;
  live(page, async () => {
    /** @type {[{partitionCount: number, partitions: import("../timeline.js").Timeline[]}, import("./cursors.js").CursorList]} */
    const [{ partitionCount, partitions }, { cursors = [] }] = await Promise.all([
      rpc("ConsoleService/GetTimeline", { topic, first }, page.signal), listCursors(page, { topic }).catch(() => ({}))]);
    const readers = cursors.flatMap((c) => (c.positions ?? []).map((p) => ({ ...p, name: c.name ?? "" })));
    /** @param {string} label @param {number} to @returns {HTMLElement} */
    const turn = (label, to) => h("a", { href: `${href("topics", topic)}?first=${to}` }, label);
    return [
      partitions.map((p) => timeline(p, readers.filter((r) => num(r.partition) === num(p.partition)))),
      h("p", { class: "legend" },
        h("span", { class: "segment" }, "segment"), h("span", { class: "held" }, "held back by a cursor"), h("span", { class: "unstable" }, "behind an open transaction"),
        partitionCount > pageSize && [muted(`${first} to ${first + partitions.length - 1} of ${count(partitionCount)}`),
          first > 0 && turn("Previous", Math.max(0, first - pageSize)), first + pageSize < partitionCount && turn("Next", first + pageSize)]),
    ];
  });
}

/** @param {Setting} s @returns {import("../dom.js").Child} */
function settingValue({ name, value }) {
  if (!value) return muted("empty");
  if (value === "9223372036854775807") return muted("no limit");
  const spell = name.endsWith(".ms") ? duration : name.endsWith(".bytes") ? size : undefined;
  return [h("code", {}, value), spell && Number(value) > 1024 && muted(spell(value))];
}

/** @param {Page} page @param {string} topic @returns {void} */
function settingsTab(page, topic) {
  /** @param {Setting} s @returns {import("../dom.js").Child} */
  const meaning = (s) => (s.meaning ?? "").split("`").map((text, i) => (i % 2 ? h("code", {}, text) : text));
  /** @param {object} change @param {string} outcome @returns {Promise<void>} */
  async function alter(change, outcome) {
    const wanted = { name: topic, ...change };
    const apply = async () => {
      await rpc("TopicService/AlterTopic", wanted);
      notify(outcome);
      await refresh();
    };
    /** @type {{losses?: string[]}} */
    const { losses = [] } = await rpc("SettingsService/PreviewChange", { topic: wanted });
    if (losses.length === 0) return apply();
    confirm("This change deletes data", `${losses.join(" ")} This cannot be undone.`, "Change and delete", apply);
  }
  const warning = "It applies at once. If it would delete records or IDs now, you are asked first.";
  /** @param {Setting} s @returns {void} */
  const edit = (s) => ask({ title: `Change ${s.name}`, action: "Change" },
    [h("p", {}, meaning(s)), field("Value", input("value", { value: s.value ?? "" }), warning)],
    ({ value }) => alter({ set: { [s.name]: value } }, `Changed ${s.name}.`));
  /** @param {Setting} s @returns {void} */
  const reset = (s) => confirm(`Reset ${s.name} to the server's default?`, warning, "Reset", () => alter({ unset: [s.name] }, `Reset ${s.name}.`));
  /** @param {Setting[]} settings @returns {HTMLElement} */
  const list = (settings) => table([
    ["Setting", (s) => [h("code", {}, s.name), s.noEffect && badge("no effect")], "setting"],
    ["Value", settingValue, "value"],
    ["Meaning", meaning, "prose"],
    ["", (s) => [s.own && button("Reset", () => reset(s), "quiet"), button("Change", () => edit(s), "quiet")], "number buttons"],
  ], settings);
  const refresh = live(page, async () => {
    /** @type {{settings: Setting[]}} */
    const { settings } = await rpc("ConsoleService/ExplainSettings", { topic }, page.signal);
    const [own, inherited] = [settings.filter((s) => s.own), settings.filter((s) => !s.own && !s.noEffect)];
    return [own.length > 0 && card(`${plural(own.length, "setting")} made on this topic`, list(own)), card("Server defaults", list(inherited))];
  }, 0);
}
