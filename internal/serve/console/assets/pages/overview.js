import { rpc } from "../api.js";
import { chart, windowMs } from "../chart.js";
import { h } from "../dom.js";
import { count, num, plural, roughly, size, sum } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, noneVisible } from "../rights.js";
import { figure, table } from "../table.js";
import { card, empty, heading, link, problem } from "../ui.js";
import { cursorNotes, lagColumn, listCursors } from "./cursors.js";
import { createButton, noTopics, sumColumn } from "./topics.js";

/** @typedef {import("./topics.js").Activity} Activity */
/** @typedef {{at: number, records?: number, bytes?: number, duplicates?: number, lag?: number, disk?: number}} Sample */

const listedMax = 8;

/** @param {import("../ui.js").Page} page @returns {void} */
export function overviewPage(page) {
  /** @type {Sample[]} */
  let samples = [];
  /** @type {Map<string, Activity>} */
  let before = new Map();
  page.main.append(heading("Overview", "What is arriving, what is dropped as a duplicate, and who is behind.", createButton()));
  live(page, async () => {
    /** @type {[{topics?: Activity[]}, import("./cursors.js").CursorList | Error]} */
    const [{ topics = [] }, listed] = await Promise.all([
      rpc("ConsoleService/GetOverview", {}, page.signal), listCursors(page, { limit: listedMax }).catch((error) => error)]);
    const { cursors = [], count: cursorCount = 0, lag = 0, lagIncomplete } = listed instanceof Error ? { lagIncomplete: true } : listed;
    const diskIncomplete = topics.some((t) => t.unknownPartitions);
    const at = performance.now();
    const seconds = (at - (samples.at(-1)?.at ?? NaN)) / 1000;
    /** @param {Activity} t @returns {Activity} its last sample, if that summed as many partitions */
    const earlier = (t) => [before.get(t.name)].find((b) => b?.unknownPartitions === t.unknownPartitions) ?? t;
    /** @param {Activity[]} some @param {"recordsIn" | "bytesIn" | "duplicates"} counter @returns {number | undefined} */
    const rate = (some, counter) => // A counter starts again when its node does.
      seconds > 0 ? sum(some, (t) => Math.max(0, num(t[counter]) - num(earlier(t)[counter]))) / seconds : undefined;
    /** @type {Sample} */
    const now = {
      at, records: rate(topics, "recordsIn"), bytes: rate(topics, "bytesIn"), duplicates: rate(topics, "duplicates"),
      lag: lagIncomplete ? undefined : num(lag), disk: diskIncomplete ? undefined : sum(topics, (t) => t.bytes),
    };
    const rates = new Map(topics.map((t) => [t, rate([t], "recordsIn") ?? 0]));
    samples = [...samples.filter((s) => at - s.at <= windowMs), now];
    before = new Map(topics.map((t) => [t.name, t]));
    /** @param {keyof Sample} name @returns {[number, number][]} */
    const series = (name) => samples.flatMap((s) => (s[name] === undefined ? [] : [[s.at, s[name]]]));

    const largest = topics.toSorted((a, b) => num(b.bytes) - num(a.bytes)).slice(0, listedMax);
    const slowest = cursors.toSorted((a, b) => num(b.lag) - num(a.lag));
    return [
      hiddenNote("topics and cursors", "topic", "group"),
      topics.filter((t) => t.problem).slice(0, 3).map((t) => h("div", { class: "problem" }, link("topics", t.name), ` ${t.problem}`)),
      h("div", { class: "charts" },
        chart({ title: "Throughput", tone: "teal", points: series("records"), format: roughly, unit: "records/s", detail: `${size(now.bytes)}/s stored` }),
        chart({ title: "Duplicates dropped", tone: "violet", points: series("duplicates"), format: roughly, unit: "records/s",
          detail: `${count(sum(topics, (t) => t.duplicates))} since the server started` }),
        chart({ title: "Lag", tone: "amber", points: series("lag"), unknown: lagIncomplete, format: roughly, unit: "records",
          detail: listed instanceof Error ? "" : `${lagIncomplete ? `at least ${count(lag)} ` : ""}over ${plural(cursorCount, "cursor")}` }),
        chart({ title: "Disk", tone: "blue", points: series("disk"), unknown: diskIncomplete, format: size, unit: "", detail: `one copy of ${plural(topics.length, "topic")}` })),
      h("div", { class: "pair" },
        card("Largest topics", topics.length === 0 ? noTopics() : table([
          ["Topic", (t) => link("topics", t.name)],
          figure("Records/s", (t) => rates.get(t), roughly),
          sumColumn("Duplicates", "duplicates"),
          sumColumn("Size", "bytes"),
        ], largest)),
        card("Cursors furthest behind", listed instanceof Error ? problem(listed)
          : cursors.length === 0 ? noneVisible("cursors", "group", empty("Nothing is reading yet", "Cursors and Kafka consumer groups appear here.")) : table([
            ["Cursor", (c) => link("cursors", c.name ?? "")],
            ["Notes", cursorNotes, "notes"],
            lagColumn,
          ], slowest))),
    ];
  }, 1000);
}
