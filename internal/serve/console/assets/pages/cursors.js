import { rpc } from "../api.js";
import { confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { age, ago, atLeast, count, num, plural, size, sum } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, noneVisible, rightsOn } from "../rights.js";
import { figure, rowsMax, table } from "../table.js";
import { withheld } from "../timeline.js";
import { badge, button, card, empty, facts, heading, href, link, muted, nameFilter, offer } from "../ui.js";
import { seek } from "./seek.js";
import { openMs, openTxns } from "./transactions.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../ui.js").Page} Page */
/**
 * @typedef {{topic: string, partition?: number, position?: Int, start?: Int, stable?: Int, end?: Int, lag?: Int, lagBytes?: Int, missed?: Int,
 *   holes?: Int, holdsData?: boolean, slowest?: boolean, pending?: boolean, updated?: string, error?: string}} Position
 */
/** @typedef {{id: string, instanceId?: string, clientId?: string, host?: string, partitions?: string[]}} Member */
/**
 * @typedef {{name?: string, kind: string, state: string, protocol?: string, members?: Member[], positions?: Position[], lag?: Int,
 *   unknownPartitions?: number, unreadPartitions?: number}} Cursor
 */

/** @typedef {{cursors?: Cursor[], count?: Int, lag?: Int, lagIncomplete?: boolean}} CursorList */

/** @param {Page} page @param {{topic?: string, nameContains?: string, limit?: number}} query @returns {Promise<CursorList>} */
export const listCursors = (page, query) => rpc("CursorService/ListCursors", { limit: rowsMax, allPartitions: true, ...query }, page.signal);

/** @param {Pick<Cursor, "positions" | "unreadPartitions">} cursor @returns {import("../dom.js").Child} */
export function cursorNotes({ positions = [], unreadPartitions }) {
  const [missed, holes, waiting] = [sum(positions, (p) => p.missed), sum(positions, (p) => p.holes), sum(positions, withheld)];
  const error = positions.find((p) => p.error)?.error;
  return [
    error && badge(error, "bad"),
    missed > 0 && badge(`missed ${plural(missed, "deleted record")}`, "bad"),
    positions.some((p) => p.slowest) ? badge("holds data back", "warn") : positions.some((p) => p.holdsData) && badge("retention waits for it"),
    waiting > 0 && badge(`${plural(waiting, "offset")} behind an open transaction`, "info"),
    !!unreadPartitions && badge(`no position in ${plural(unreadPartitions, "partition")}`, "warn"),
    holes > 0 && badge(plural(holes, "hole")),
    positions.some((p) => p.pending) && badge("in a transaction", "info"),
  ];
}

/** @param {Cursor} c @returns {string} */
function lagOf(c) {
  const waiting = sum(c.positions ?? [], withheld);
  return atLeast(count(c.lag), c.lag, c.unknownPartitions) + (waiting > 0 ? ` + ${count(waiting)} waiting` : "");
}

/** @type {import("../table.js").Column<Cursor>} */
export const lagColumn = figure("Lag", (c) => c.lag, (_, c) => lagOf(c));

/** @param {Cursor} c @returns {HTMLElement} */
function standing(c) {
  if (c.kind === "cursor") return badge("cursor");
  if (c.state === "Empty") return badge("group, no members");
  return c.state === "Stable" ? badge(`group of ${c.members?.length}`, "good") : badge("group, rebalancing", "info");
}

/** @param {Cursor} c @returns {string[]} */
const topicsOf = (c) => [...new Set(c.positions?.map((p) => p.topic))];

/** @param {Page} page @returns {void} */
export function cursorsPage(page) {
  if (page.path[0]) return cursorPage(page, page.path[0]);
  page.main.append(heading("Cursors", "Readers with a position: cursors and Kafka consumer groups alike."));
  const filter = nameFilter(page, "cursors", () => refresh());
  const refresh = live(page, async () => {
    const nameContains = filter();
    const { cursors = [], count: total } = await listCursors(page, { nameContains });
    const none = nameContains ? empty("No cursor matches", "Try a shorter filter.")
      : noneVisible("cursors", "group", empty("No cursors or groups yet", "Start a Kafka consumer in a group, or read through a cursor:", "oncelog consume TOPIC --cursor NAME"));
    return [hiddenNote("cursors and positions", "group", "topic"), card("", cursors.length === 0 ? none : table([
      ["Name", (c) => link("cursors", c.name ?? "")],
      ["Kind", standing],
      ["Topics", (c) => h("span", { class: "list" }, topicsOf(c).slice(0, 5).map((topic) => link("topics", topic)), topicsOf(c).length > 5 && "…")],
      ["Notes", cursorNotes, "notes"],
      lagColumn,
    ], cursors), num(total) > cursors.length && h("p", { class: "note" }, `The ${cursors.length} furthest behind of ${count(total)} are shown.`))];
  });
}

/**
 * Names the transactions that are open where a reader has to wait.
 * @param {Page} page
 * @param {Position[]} positions
 * @returns {Promise<HTMLElement | false>}
 */
async function causeOfWait(page, positions) {
  const blocked = new Set(positions.filter((p) => withheld(p) > 0).map((p) => `${p.topic}-${num(p.partition)}`));
  if (blocked.size === 0) return false;
  const txns = (await openTxns(page).catch(() => [])).filter((t) => t.partitions?.some((p) => blocked.has(p))).sort((a, b) => openMs(b) - openMs(a));
  return h("p", { class: "hint" }, "A reader of committed records cannot pass an open transaction. ",
    txns.slice(0, 3).map((t) => `${t.id} has had one open for ${age(openMs(t))}. `), h("a", { href: href("transactions") }, "See the transactions"));
}

/** @param {string} topic @param {Position[]} positions @param {(label: string, partition?: number) => import("../dom.js").Child} seekButton @returns {HTMLElement} */
function positionsCard(topic, positions, seekButton) {
  /** @param {(n: number) => string} format @returns {(n: number, p: Position) => import("../dom.js").Child} */
  const ifKnown = (format) => (n, p) => (p.error ? muted("unknown") : format(n));
  return card("", h("header", {}, h("h2", {}, "Positions in ", link("topics", topic)), positions.length > 1 && seekButton("Seek all")), table([
    ["Partition", (p) => num(p.partition)],
    figure("Position", (p) => p.position, (at, p) => (at < 0 ? badge("none yet", "warn")
      : h("a", { href: `${href("topics", topic, "records")}?partition=${num(p.partition)}&from=${Math.max(at, num(p.start))}` }, count(at)))),
    figure("End", (p) => p.end, ifKnown(count)),
    figure("Lag", (p) => p.lag, ifKnown(count)),
    figure("Size", (p) => p.lagBytes, ifKnown(size)),
    ["Moved", (p) => muted(ago(p.updated)), "", (p) => Date.parse(p.updated ?? "") || 0],
    ["Notes", (p) => cursorNotes({ positions: [p] }), "notes"],
    ["", (p) => seekButton("Seek", num(p.partition)), "number"],
  ], positions.toSorted((a, b) => num(a.partition) - num(b.partition))));
}

/** @param {Page} page @param {string} name @returns {void} */
function cursorPage(page, name) {
  const remove = () => confirm(`Delete ${name}?`, "Its positions are forgotten, and retention may delete whatever it was holding back.", "Delete cursor", async () => {
    await rpc("CursorService/DeleteCursor", { name });
    notify(`Deleted ${name}.`);
    location.hash = href("cursors");
  });
  page.main.append(heading(name, [h("a", { href: href("cursors") }, "Cursors"), ` / ${name}`]));
  const refresh = live(page, async () => {
    /** @type {{cursor: Cursor}} */
    const { cursor } = await rpc("CursorService/DescribeCursor", { name, allPartitions: true }, page.signal).catch((error) => {
      offer(page);
      throw error;
    });
    const { positions = [], members = [] } = cursor;
    const [onGroup, onTopic, cause] = await Promise.all([rightsOn(page, "group", [name]), rightsOn(page, "topic", topicsOf(cursor)), causeOfWait(page, positions)]);
    offer(page, members.length === 0 && onGroup("delete", name) && button("Delete", remove, "danger"));
    const bytes = sum(positions, (p) => p.lagBytes);
    return [
      facts([["Kind", standing(cursor)], ["Lag", lagOf(cursor)], ["Unacknowledged", atLeast(size(bytes), bytes, cursor.unknownPartitions)], ["Partitions", positions.length]]),
      hiddenNote("topics", "topic"),
      cause,
      !!cursor.unreadPartitions && h("p", { class: "hint" }, `It has no position in ${plural(cursor.unreadPartitions, "partition")}, where every record counts as lag.`),
      positions.length === 0 && card("", noneVisible("positions", "topic", empty("No positions yet", "They appear with the group's first commit."))),
      topicsOf(cursor).map((topic) => positionsCard(topic, positions.filter((p) => p.topic === topic), (label, partition) =>
        members.length === 0 && onGroup("read", name) && onTopic("read", topic) && button(label, () => seek(name, topic, partition, refresh), "quiet"))),
      members.length > 0 && card("Members", table([
        ["Client", (m) => [m.clientId, m.instanceId && badge(`static: ${m.instanceId}`)]],
        ["Host", (m) => m.host],
        ["Member ID", (m) => h("code", {}, m.id)],
        ["Partitions", (m) => m.partitions?.join(", ") ?? muted("none"), "prose"],
      ], members), h("p", { class: "note" }, "A group can be moved or deleted once its members have stopped.")),
    ];
  });
}
