import { rpc } from "../api.js";
import { h } from "../dom.js";
import { age, atLeast, count, num, plural } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, noneVisible } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, card, empty, facts, heading, href, link, muted, nameFilter } from "../ui.js";
import { deadCard } from "./dead.js";
import { settingValue } from "./settings.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../ui.js").Page} Page */
/**
 * @typedef {{waiting?: Int, inFlight?: Int, retrying?: Int, dead?: Int, oldestMs?: Int, paused?: string, deadLettersDue?: Int,
 *   deadLetterError?: string, missed?: Int}} Counts
 */
/** @typedef {{partition?: number, start?: Int, end?: Int, counts?: Counts, error?: string}} Part */
/** @typedef {{topic: string, counts?: Counts, partitions?: Part[]}} QueueTopic */
/** @typedef {{name: string, members?: number, counts?: Counts, topics?: QueueTopic[]}} Queue */
/** @typedef {{counts?: Counts, error?: string}} Counted a partition, or a sum with the reason why it leaves one out */

/** @type {[title: string, name: "waiting" | "inFlight" | "retrying" | "dead"][]} */
const stages = [["Waiting", "waiting"], ["In flight", "inFlight"], ["Retrying", "retrying"], ["Dead", "dead"]];

/** @param {Queue} q @returns {Queue & Counted} */
const counted = (q) => ({ ...q, error: q.topics?.flatMap((t) => t.partitions ?? []).find((p) => p.error)?.error });

/** @param {Int} n @param {Counted} row @returns {string} */
const known = (n, row) => atLeast(count(n), n, row.error);

/** @param {Int} ms @param {Counted} row @returns {string} */
const oldest = (ms, row) => atLeast(num(ms) > 0 ? age(ms) : "–", ms, row.error);

/** @type {import("../table.js").Column<Counted>[]} */
const countColumns = [
  ...stages.map(([title, name]) => figure(title, (/** @type {Counted} */ row) => row.counts?.[name], known)),
  figure("Oldest", (row) => row.counts?.oldestMs, oldest),
];

/** @param {Counted} row @returns {Child} */
const notes = ({ counts = {}, error }) => [
  error && badge(error, "bad"),
  counts.paused && badge("paused", "warn"),
  num(counts.missed) > 0 && badge(`missed up to ${plural(counts.missed, "deleted record")}`, "bad"),
  num(counts.deadLettersDue) > 0 && badge(`${plural(counts.deadLettersDue, "dead letter")} due`, counts.deadLetterError ? "bad" : "info"),
];

/** @param {Page} page @returns {void} */
export function queuesPage(page) {
  if (page.path[0]) return queuePage(page, page.path[0]);
  page.main.append(heading("Queues", "Each shares a topic's records among workers. Kafka's share groups are here too."));
  const filter = nameFilter(page, "queues", () => refresh());
  const refresh = live(page, async () => {
    /** @type {{queues?: Queue[]}} */
    const { queues = [] } = await rpc("QueueService/ListQueues", {}, page.signal);
    const shown = queues.filter((q) => q.name.toLowerCase().includes(filter())).map(counted);
    const none = queues.length > 0 ? empty("No queue matches", "Try a shorter filter.")
      : noneVisible("queues", "group", empty("No queues yet", "The first worker creates one:", "oncelog consume TOPIC --queue NAME --follow --exec ./work"));
    return [hiddenNote("queues and their topics", "group", "topic"), card("", shown.length === 0 ? none : table([
      ["Queue", (q) => link("queues", q.name)],
      ["Topics", ({ topics = [] }) => h("span", { class: "list" }, topics.slice(0, 3).map((t) => link("topics", t.topic)), topics.length > 3 && "…")],
      ["Notes", notes, "notes"],
      ...countColumns,
    ], shown))];
  });
}

/** @param {QueueTopic} topic @returns {HTMLElement} */
function partitionsCard({ topic, partitions = [] }) {
  /** @param {number} offset @param {Part} p @returns {Child} */
  const ifKnown = (offset, p) => (p.error ? muted("unknown") : count(offset));
  return card("", h("h2", {}, "Partitions of ", link("topics", topic)), table([
    ["Partition", (p) => num(p.partition)],
    ["Notes", notes, "notes"],
    figure("Settled below", (p) => p.start, ifKnown),
    figure("End", (p) => p.end, ifKnown),
    ...countColumns,
  ], partitions));
}

/** @param {Record<string, string>} effective @param {Record<string, string>} own @returns {HTMLElement} */
function settingsCard(effective, own) {
  const settings = Object.keys(effective).sort().map((name) => ({ name, value: effective[name] }));
  return card("Settings", settings.length === 0 ? h("p", { class: "note" }, "They are hidden: seeing them needs the right to describe-configs on the queue.") : table([
    ["Setting", (s) => [h("code", {}, s.name), s.name in own && badge("set here", "info")]],
    ["Value", settingValue, "value", (s) => s.value],
  ], settings));
}

/** @param {Page} page @param {string} name @returns {void} */
function queuePage(page, name) {
  page.main.append(heading(name, [h("a", { href: href("queues") }, "Queues"), ` / ${name}`]));
  /** @type {() => Promise<void>} */
  const refresh = live(page, async () => {
    /** @type {{queue: Queue, settings?: Record<string, string>, effectiveSettings?: Record<string, string>}} */
    const { queue, settings = {}, effectiveSettings = {} } = await rpc("QueueService/DescribeQueue", { name }, page.signal);
    const total = counted(queue);
    const { counts = {}, topics = [] } = queue;
    return [
      facts([
        ...stages.map(([title, stage]) => /** @type {[string, Child]} */ ([title, known(counts[stage], total)])),
        ["Oldest job", oldest(counts.oldestMs, total)], ["Kafka members", count(queue.members)],
      ]),
      // One element holds what comes and goes, so that the controls below it keep the focus.
      h("div", { class: "stack" },
        hiddenNote("topics", "topic"),
        counts.paused && h("p", { class: "hint" }, `A partition gives out no new records, since ${counts.paused}.`),
        counts.deadLetterError && h("p", { class: "hint" }, `${plural(counts.deadLettersDue, "dead letter")} cannot be stored: ${counts.deadLetterError}`),
        num(counts.missed) > 0 && h("p", { class: "hint" }, `It missed up to ${plural(counts.missed, "record")}, deleted from the topic before being settled.`)),
      await deadCard(page, queue, () => refresh()),
      topics.map(partitionsCard),
      settingsCard(effectiveSettings, settings),
    ];
  });
}
