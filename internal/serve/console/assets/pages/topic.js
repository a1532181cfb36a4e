// A topic's page, which holds one of its tabs for as long as the topic exists.

import { call, Failure, recordsPath, rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h, update } from "../dom.js";
import { count, num } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, rightsOn } from "../rights.js";
import { timeline } from "../timeline.js";
import { button, field, heading, href, input, muted, offer, problem } from "../ui.js";
import { listCursors } from "./cursors.js";
import { intakeTab } from "./intake.js";
import { recordView } from "./record.js";
import { recordsTab } from "./records.js";
import { settingsTab } from "./settings.js";

/** @typedef {import("../ui.js").Page} Page */
/** @typedef {import("../rights.js").Operation} Operation */

/**
 * What a tab is given. Every change names the ID, so that it cannot reach or make another topic of the name.
 * @typedef {{name: string, id: string, may: (operation: Operation) => boolean}} Topic
 */

/** @type {{id: string, label: string, needs: Operation, show: (page: Page, topic: Topic) => void}[]} */
const tabs = [
  { id: "", label: "Partitions", needs: "describe", show: partitionsTab },
  { id: "records", label: "Records", needs: "read", show: (page, topic) => (page.path[2] ? recordView : recordsTab)(page, topic) },
  { id: "ids", label: "IDs and refusals", needs: "describe", show: intakeTab },
  { id: "settings", label: "Settings", needs: "describe-configs", show: settingsTab },
];

/** @param {Page} page @returns {void} */
export function topicPage(page) {
  const [name, chosen = ""] = page.path;
  const tab = tabs.find(({ id }) => id === chosen) ?? tabs[0];
  const main = h("div", { class: "stack" });
  let [shown, leave] = ["", new AbortController()];
  page.signal.addEventListener("abort", () => leave.abort());
  /** Shows the tab afresh if the topic, or the right to the tab, is not what it was. @param {Topic} [topic] @returns {void} */
  function mount(topic) {
    const wanted = topic ? `${topic.id} ${topic.may(tab.needs)}` : "";
    if (wanted === shown || page.signal.aborted) return;
    leave.abort();
    [shown, leave] = [wanted, new AbortController()];
    update(main);
    const query = new URLSearchParams(location.hash.split("?")[1]);
    if (topic?.may(tab.needs)) tab.show({ ...page, main, query, signal: leave.signal }, topic);
    else if (topic) main.append(problem(new Failure(`This tab needs the right to ${tab.needs} on the topic.`, 403)));
  }
  /** @type {(operation: Operation, name: string) => boolean} */
  let allowed;
  page.main.append(heading(name, [h("a", { href: href("topics") }, "Topics"), ` / ${name}`]));
  live(page, async () => {
    const [described, rights] = await Promise.all([rpc("TopicService/DescribeTopic", { name }, page.signal), rightsOn(page, "topic", [name])]).catch((error) => {
      if (error instanceof Failure && error.gone) {
        mount();
        offer(page);
      }
      throw error;
    });
    allowed = rights;
    /** @type {Topic} */
    const topic = { name, id: described.topic.id, may: (operation) => allowed(operation, name) };
    offer(page, topic.may("delete") && button("Delete", () => remove(topic), "danger"), topic.may("write") && button("Send a record", () => sendRecord(topic), "primary"));
    mount(topic);
    return h("nav", { class: "tabs", "aria-label": "Views of the topic" },
      tabs.filter((t) => topic.may(t.needs)).map((t) => h("a", { href: href("topics", name, t.id), "aria-current": t === tab && "page" }, t.label)));
  });
  page.main.append(main);
}

/** @param {Topic} topic @returns {void} */
function remove({ name, id }) {
  confirm(`Delete ${name}?`, "All of its records go for good, and so does every cursor's position in it.", "Delete topic", async () => {
    await rpc("TopicService/DeleteTopic", { name, topicId: id });
    notify(`Deleted ${name}.`);
    location.hash = href("topics");
  });
}

/** @param {Topic} topic @returns {void} */
function sendRecord(topic) {
  const value = h("textarea", { rows: 6, spellcheck: "false", placeholder: '{"hello": "world"}' });
  ask({ title: `Send a record to ${topic.name}`, action: "Send" }, [
    field("Value", value),
    h("div", { class: "fields" },
      field("Key", input("key"), "Optional. It chooses the partition."),
      field("ID", input("id"), "Optional. For a topic that deduplicates.")),
  ], async ({ key, id }) => {
    /** @type {{partition: number, offset: number, duplicate: boolean}[]} */
    const [result] = await call(`${recordsPath(topic.name)}?topic_id=${encodeURIComponent(topic.id)}`, [{ value: value.value, key: key || undefined, id: id || undefined }]);
    notify(result.duplicate ? "That ID is a duplicate, so the record was not stored again."
      : `Stored in partition ${result.partition} at offset ${result.offset}.`);
    dispatchEvent(new Event("record-sent"));
  });
}

/** @param {Page} page @param {Topic} topic @returns {void} */
function partitionsTab(page, { name: topic }) {
  const pageSize = 16;
  const first = Number(page.query.get("first")) || 0;
  live(page, async () => {
    /** @type {[{partitionCount: number, partitions: import("../timeline.js").Timeline[]}, import("./cursors.js").CursorList | Error]} */
    const [{ partitionCount, partitions }, listed] = await Promise.all([
      rpc("ConsoleService/GetTimeline", { topic, first }, page.signal), listCursors(page, { topic }).catch((error) => error)]);
    const { cursors = [] } = listed instanceof Error ? {} : listed;
    const readers = cursors.flatMap((c) => (c.positions ?? []).map((p) => ({ ...p, name: c.name ?? "" })));
    /** @param {string} label @param {number} to @returns {HTMLElement} */
    const turn = (label, to) => h("a", { href: `${href("topics", topic)}?first=${to}` }, label);
    return [
      listed instanceof Error ? problem(listed, "So no cursors are shown.") : hiddenNote("cursors", "group"),
      partitions.map((p) => timeline(p, readers.filter((r) => num(r.partition) === num(p.partition)))),
      h("p", { class: "legend" },
        h("span", { class: "segment" }, "segment"), h("span", { class: "held" }, "held back by a cursor"), h("span", { class: "unstable" }, "behind an open transaction"),
        partitionCount > pageSize && [muted(`${first} to ${first + partitions.length - 1} of ${count(partitionCount)}`),
          first > 0 && turn("Previous", Math.max(0, first - pageSize)), first + pageSize < partitionCount && turn("Next", first + pageSize)]),
    ];
  });
}
