import { rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { ago, count, num, plural, size, sum } from "../format.js";
import { badge, button, card, empty, facts, field, heading, href, input, link, live, muted, nameFilter, rowsMax, table } from "../ui.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../ui.js").Page} Page */
/**
 * @typedef {{topic: string, partition?: number, position?: Int, start?: Int, end?: Int, lag?: Int, lagBytes?: Int, missed?: Int,
 *   holes?: Int, holdsData?: boolean, slowest?: boolean, pending?: boolean, updated?: string, error?: string}} Position
 */
/** @typedef {{id: string, instanceId?: string, clientId?: string, host?: string, partitions?: string[]}} Member */
/** @typedef {{name?: string, kind: string, state: string, protocol?: string, members?: Member[], positions?: Position[], lag?: Int}} Cursor */

/** @typedef {{cursors?: Cursor[], count?: Int, lag?: Int}} CursorList */

/** @param {Page} page @param {{topic?: string, nameContains?: string, limit?: number}} query @returns {Promise<CursorList>} */
export const listCursors = (page, query) => rpc("CursorService/ListCursors", { limit: rowsMax, ...query }, page.signal);

/** @param {Position[]} positions @returns {import("../dom.js").Child} */
export function cursorNotes(positions) {
  const [missed, holes] = [sum(positions, (p) => p.missed), sum(positions, (p) => p.holes)];
  const error = positions.find((p) => p.error)?.error;
  return [
    error && badge(error, "bad"),
    missed > 0 && badge(`missed ${plural(missed, "deleted record")}`, "bad"),
    positions.some((p) => p.slowest) ? badge("holds data back", "warn") : positions.some((p) => p.holdsData) && badge("retention waits for it"),
    holes > 0 && badge(plural(holes, "hole")),
    positions.some((p) => p.pending) && badge("in a transaction", "info"),
  ];
}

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
    if (cursors.length === 0 && !nameContains) {
      return card("", empty("No cursors or groups yet", "Start a Kafka consumer in a group, or read through a cursor:", "oncelog consume TOPIC --cursor NAME"));
    }
    return card("", cursors.length === 0 ? empty("No cursor matches", "Try a shorter filter.") : table([
      ["Name", (c) => link("cursors", c.name ?? "")],
      ["Kind", standing],
      ["Topics", (c) => h("span", { class: "list" }, topicsOf(c).slice(0, 5).map((topic) => link("topics", topic)), topicsOf(c).length > 5 && "…")],
      ["Notes", (c) => cursorNotes(c.positions ?? [])],
      ["Lag", (c) => count(c.lag), "number"],
    ], cursors), num(total) > cursors.length && h("p", { class: "note" }, `The ${cursors.length} furthest behind of ${count(total)} are shown.`));
  });
}

/** @param {Page} page @param {string} name @returns {void} */
function cursorPage(page, name) {
  const remove = () => confirm(`Delete ${name}?`, "Its positions are forgotten, and retention may delete whatever it was holding back.", "Delete cursor", async () => {
    await rpc("CursorService/DeleteCursor", { name });
    notify(`Deleted ${name}.`);
    location.hash = href("cursors");
  });
  page.main.append(heading(name, [h("a", { href: href("cursors") }, "Cursors"), ` / ${name}`], button("Delete", remove, "danger")));
  const refresh = live(page, async () => {
    /** @type {{cursor: Cursor}} */
    const { cursor } = await rpc("CursorService/DescribeCursor", { name }, page.signal);
    const { positions = [], members = [] } = cursor;
    /** @param {string} label @param {Position[]} some @returns {import("../dom.js").Child} */
    const seekButton = (label, some) => members.length === 0 && button(label, () => seek(name, some, refresh), "quiet");
    return [
      facts([["Kind", standing(cursor)], ["Lag", plural(cursor.lag, "record")], ["Unacknowledged", size(sum(positions, (p) => p.lagBytes))], ["Partitions", positions.length]]),
      positions.length === 0 && card("", empty("No positions yet", "They appear with the group's first commit.")),
      topicsOf(cursor).map((topic) => {
        const own = positions.filter((p) => p.topic === topic);
        return card("", h("header", {}, h("h2", {}, "Positions in ", link("topics", topic)), own.length > 1 && seekButton("Seek all", own)), table([
          ["Partition", (p) => num(p.partition)],
          ["Position", (p) => (num(p.position) < 0 ? "–" : h("a", { href: `${href("topics", topic, "records")}?partition=${num(p.partition)}&from=${Math.max(num(p.position), num(p.start))}` }, count(p.position))), "number"],
          ["End", (p) => count(p.end), "number"],
          ["Lag", (p) => count(p.lag), "number"],
          ["Size", (p) => size(p.lagBytes), "number"],
          ["Moved", (p) => muted(ago(p.updated))],
          ["Notes", (p) => cursorNotes([p])],
          ["", (p) => seekButton("Seek", [p]), "number"],
        ], own));
      }),
      members.length > 0 && card("Members", table([
        ["Client", (m) => [m.clientId, m.instanceId && badge(`static: ${m.instanceId}`)]],
        ["Host", (m) => m.host],
        ["Member ID", (m) => h("code", {}, m.id)],
        ["Partitions", (m) => m.partitions?.join(", ") ?? muted("none"), "prose"],
      ], members), h("p", { class: "note" }, "A group can be moved or deleted once its members have stopped.")),
    ];
  });
}

/**
 * Asks where to go, then shows what that would do and asks again.
 * @param {string} name
 * @param {Position[]} positions all in one topic
 * @param {() => Promise<void>} refresh
 * @returns {void}
 */
function seek(name, positions, refresh) {
  const where = positions.length === 1 ? `${positions[0].topic}-${num(positions[0].partition)}` : positions[0].topic;
  ask({ title: `Seek ${name} in ${where}`, action: "Preview" }, [
    field("To", input("to", { required: true }), "earliest, latest, an offset, an age such as -2h, or a time such as 2026-01-31T09:00:00Z."),
  ], async ({ to }) => {
    /** @param {Position} p @param {object} options @returns {Promise<{position?: Int}>} */
    const move = ({ topic, partition }, options) => rpc("CursorService/SeekCursor", { cursor: { name, topic, partition }, ...options });
    /** @type {(Position & {target: number})[]} */
    const moves = [];
    for (const p of positions) moves.push({ ...p, target: num((await move(p, { to: to.trim(), dryRun: true })).position) });
    // After this form has closed and given the focus back.
    setTimeout(() => ask({ title: `Move ${name}?`, action: "Move cursor", danger: true }, [
      table([
        ["Partition", (m) => num(m.partition)],
        ["From", (m) => count(m.position), "number"],
        ["To", (m) => count(m.target), "number"],
        ["Effect", ({ target, position }) => (target > num(position) ? `skips ${plural(target - num(position), "offset")}`
          : target < num(position) ? `repeats ${plural(num(position) - target, "offset")}` : "stays")],
      ], moves),
      h("p", {}, "Skipped records count as acknowledged, so retention may delete them. A reader that has the cursor open must open it again."),
    ], async () => {
      for (const m of moves) await move(m, { to: to.trim() === "earliest" ? "earliest" : String(m.target) });
      notify(`Moved ${name}.`);
      await refresh();
    }));
  });
}
