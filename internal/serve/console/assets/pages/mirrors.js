import { rpc } from "../api.js";
import { h } from "../dom.js";
import { age, ago, atLeast, count, now, num, size } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, may } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, button, card, empty, facts, heading, href, link, muted, offer, rowButton } from "../ui.js";
import { pause, promotable, promote } from "./promote.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../ui.js").Page} Page */
/** @typedef {{lag?: Int, bytes?: Int, bytesPerSecond?: Int, timeLeft?: string, caughtUp?: string}} Progress */
/** @typedef {{partition?: number, next?: Int, sourceEnd?: Int, contact?: string, cause?: string}} Part */
/** @typedef {{name: string, state: string, cause?: string, progress?: Progress}} Copy a mirror, or one of its topics */
/** @typedef {Copy & {partitions?: Part[]}} MirroredTopic */
/**
 * @typedef {Copy & {brokers?: string[], pattern?: string, throttleBytes?: Int, created?: string, contact?: string, topics?: MirroredTopic[],
 *   notCopied?: {kind: string, name: string, reason: string}[]}} Mirror
 */
/** @typedef {Copy & {unsure: boolean}} Judged with whether the source may have more than its lag says */

/** @type {Record<string, import("../ui.js").Tone>} */
const tones = { caught_up: "good", copying: "info", retrying: "warn", paused: "warn", stopped: "bad", conflict: "bad", deleted: "bad" };

/** @param {Judged} copy @returns {HTMLElement} */
const standing = ({ state, unsure }) => (state === "caught_up" && unsure ? badge("out of touch", "warn") : badge(state.replace("_", " "), tones[state]));

const silenceMs = 15_000;

/** A lag is as of the source's last answer, so it holds only while the source keeps answering. @param {Mirror} m @returns {boolean} */
const cutOff = (m) => !!m.cause || !m.contact || now() - Date.parse(m.contact) > silenceMs;

/** @param {MirroredTopic} t @param {Mirror} m @returns {MirroredTopic & Judged} */
function judgeTopic(t, m) {
  const heard = t.state === "caught_up" || (t.state === "copying" && num(t.progress?.lag) > 0 && !t.partitions?.some((p) => num(p.sourceEnd) < 0));
  return { ...t, unsure: t.state !== "promoted" && (!heard || cutOff(m)) };
}

/** @param {Mirror} m @returns {Mirror & Judged} */
function judge(m) {
  const { topics = [], progress } = m;
  const heard = m.state === "caught_up" || (m.state === "copying" && num(progress?.lag) > 0);
  const begun = topics.every((t) => t.state === "promoted" || t.progress?.caughtUp);
  return { ...m, progress: { ...progress, caughtUp: begun ? progress?.caughtUp : undefined }, unsure: !heard || cutOff(m) || topics.some((t) => judgeTopic(t, m).unsure) };
}

/** @param {Judged} c @returns {string} */
const lagOf = (c) => (c.state === "promoted" ? "–" : atLeast(count(c.progress?.lag), c.progress?.lag, c.unsure));

/** @param {Copy} c @returns {number} */
const leftMs = (c) => 1000 * parseFloat(c.progress?.timeLeft ?? "Infinity");

/** @param {Judged} c @returns {string} */
function timeLeft(c) {
  if (c.state === "promoted" || (!c.unsure && c.state === "caught_up")) return "–";
  return c.unsure ? "unknown" : leftMs(c) < Infinity ? `about ${age(leftMs(c))}` : "not gaining";
}

/** @param {Copy} c @returns {number} since the copy last had all that the source had committed */
const behindMs = (c) => (c.progress?.caughtUp ? Math.max(0, now() - Date.parse(c.progress.caughtUp)) : Infinity);

/** @param {Judged} c @returns {string} */
const behind = (c) => (c.state === "promoted" || (!c.unsure && c.state === "caught_up") ? "–" : behindMs(c) < Infinity ? age(behindMs(c)) : "unknown");

/** @type {import("../table.js").Column<Judged>[]} */
const progressColumns = [
  figure("Lag", (c) => c.progress?.lag, (_, c) => lagOf(c)),
  figure("Time left", (c) => leftMs(c), (_, c) => timeLeft(c)),
  figure("Behind", (c) => behindMs(c), (_, c) => behind(c)),
];

/** @returns {HTMLElement | false} */
const hiddenTopics = () => !may("alter", "cluster") && hiddenNote("topics", "topic");

/** @param {Page} page @returns {void} */
export function mirrorsPage(page) {
  if (page.path[0]) return mirrorPage(page, page.path[0]);
  page.main.append(heading("Mirrors", "Each copies a Kafka or oncelog cluster into this one, with its offsets."));
  /** @param {Mirror} m @returns {string | undefined} */
  function cause(m) {
    const troubled = m.topics?.find((t) => t.cause && t.state === m.state);
    return troubled && !m.cause ? `${troubled.name}: ${troubled.cause}` : m.cause;
  }
  live(page, async () => {
    /** @type {{mirrors?: Mirror[]}} */
    const { mirrors = [] } = await rpc("MirrorService/ListMirrors", {}, page.signal);
    return [hiddenTopics(), card("", mirrors.length === 0 ? empty("No mirrors", "See what one would copy:", "oncelog mirror create NAME --from HOST:9092 --dry-run") : table([
      ["Mirror", (m) => link("mirrors", m.name)],
      ["State", (m) => [standing(m), " ", cause(m)], "notes reason"],
      ["Source", ({ brokers = [] }) => [brokers[0] ?? "–", brokers.length > 1 && muted(` and ${brokers.length - 1} more`)]],
      figure("Topics", (m) => m.topics?.length),
      ...progressColumns,
    ], mirrors.map(judge)))];
  });
}

/** @param {Mirror} m @returns {HTMLElement | false} the partitions that are behind or failing */
function laggardsCard({ topics = [] }) {
  const rows = topics.flatMap((t) => (t.partitions ?? []).map((p) => ({ ...p, name: `${t.name}-${num(p.partition)}`, lag: num(p.sourceEnd) - num(p.next) })))
    .filter((p) => p.cause || p.lag !== 0).sort((a, b) => b.lag - a.lag);
  return rows.length > 0 && card("Partitions that are behind or failing", table([
    ["Partition", (p) => h("span", { class: "name" }, p.name)],
    ["Cause", (p) => p.cause, "notes"],
    figure("Next offset", (p) => p.next),
    figure("Source's end", (p) => p.sourceEnd, (end) => (end < 0 ? muted("unknown") : count(end))),
    ["Source answered", (p) => muted(ago(p.contact)), "", (p) => Date.parse(p.contact ?? "") || 0],
  ], rows));
}

/** @param {Page} page @param {string} name @returns {void} */
function mirrorPage(page, name) {
  page.main.append(heading(name, [h("a", { href: href("mirrors") }, "Mirrors"), ` / ${name}`]));
  const refresh = live(page, async () => {
    /** @type {{mirror: Mirror}} */
    const { mirror } = await rpc("MirrorService/DescribeMirror", { name }, page.signal).catch((error) => {
      offer(page);
      throw error;
    });
    const m = judge(mirror);
    const topics = (m.topics ?? []).map((t) => judgeTopic(t, m));
    const [allowed, ended] = [may("alter", "cluster"), m.state === "promoted" || m.state === "deleted"];
    offer(page, allowed && [
      !ended && button(m.state === "paused" ? "Resume" : "Pause", () => pause(m, m.state !== "paused", refresh)),
      m.state !== "promoted" && button("Promote all", () => promote(m, undefined, refresh), "danger")]);
    return [
      facts([
        ["State", standing(m)], ["Lag", lagOf(m)], ["Time left", timeLeft(m)], ["Behind", behind(m)],
        ["Source answered", ago(m.contact)], ["Copied", ended ? "–" : size(m.progress?.bytes)], ["Copying", `${size(m.progress?.bytesPerSecond)}/s`],
        ["Throttle, each node", num(m.throttleBytes) > 0 ? `${size(m.throttleBytes)}/s` : "none"],
      ]),
      h("div", { class: "stack" }, hiddenTopics(), m.cause && h("p", { class: "problem" }, h("strong", {}, "The source cannot be followed"), " ", m.cause)),
      card(m.brokers ? `Topics from ${m.brokers.join(", ")}${m.pattern ? ` that match ${m.pattern}` : ""}` : "Topics", topics.length === 0 ? h("p", { class: "note" }, "None is listed.") : table([
        ["Topic", (t) => (t.partitions || t.state === "promoted" ? link("topics", t.name) : h("span", { class: "name" }, t.name))],
        ["State", (t) => [standing(t), " ", t.cause], "notes reason"],
        ...progressColumns,
        ["", (t) => allowed && promotable(t) && rowButton("Promote", t.name, () => promote(m, t.name, refresh)), "number"],
      ], topics)),
      laggardsCard(m),
      !allowed && h("p", { class: "note" }, "What is not copied is hidden: seeing it needs the right to alter the cluster."),
      m.notCopied && card("Not copied", table([["Name", (n) => h("span", { class: "name" }, n.name)], ["Kind", (n) => badge(n.kind)], ["Reason", (n) => n.reason, "prose"]], m.notCopied)),
    ];
  });
}
