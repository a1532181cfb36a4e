// Moving a cursor: the server plans the moves, the user sees them, and the server makes all of them or none.

import { Failure, rpc } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { count, num, plural, readPosition } from "../format.js";
import { figure, table } from "../table.js";
import { field, input, muted } from "../ui.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {{partition?: number, from?: Int, to?: Int}} Move */
/** @typedef {{name: string, topic: string, moves: Move[]}} Plan */

/** @param {Move} move @returns {string} */
function effect(move) {
  const [from, to] = [num(move.from), num(move.to)];
  if (from < 0) return "starts here";
  return to > from ? `skips ${plural(to - from, "offset")}` : to < from ? `repeats ${plural(from - to, "offset")}` : "stays";
}

/**
 * @param {string} name
 * @param {string} topic
 * @param {number | undefined} partition or all
 * @param {() => unknown} moved
 * @returns {void}
 */
export function seek(name, topic, partition, moved) {
  ask({ title: `Seek ${name} in ${topic}${partition === undefined ? "" : `-${partition}`}`, action: "Preview", reads: true }, [
    field("To", input("to", { required: true }), "earliest, latest, an offset, an age such as -2h, or a time in UTC such as 2026-01-31 09:00."),
  ], async ({ to }) => {
    const target = readPosition(to, partition);
    /** @type {{plan: Plan}} */
    const { plan } = await rpc("CursorService/PlanSeek", { name, topic, partition: target.partition, to: target.at });
    return () => review(plan, false, moved);
  });
}

/** @param {Plan} plan @param {boolean} again the cursor has moved since an earlier review @param {() => unknown} moved @returns {void} */
function review(plan, again, moved) {
  const { name } = plan;
  ask({ title: `Move ${name}?`, action: "Move cursor", danger: true, unsure: "Either every partition has moved or none has. The page shows which once the server answers." }, [
    again && h("p", { class: "hint", role: "alert" }, `${name} has moved since the preview, so nothing was done. This is what the seek would do now.`),
    table([
      ["Partition", (m) => num(m.partition)],
      figure("From", (m) => m.from, (from) => (from < 0 ? muted("none") : count(from))),
      figure("To", (m) => m.to),
      ["Effect", effect, "", (m) => num(m.to) - num(m.from)],
    ], plan.moves),
    h("p", {}, "Skipped records count as acknowledged, so retention may delete them. Single acknowledgements are forgotten, and a reader must open the cursor again."),
    again && h("label", { class: "choice" }, input("anywhere", { type: "checkbox" }), "Go to these offsets even if its reader moves on again"),
  ], async ({ anywhere }) => {
    try {
      await rpc("CursorService/ApplySeek", { plan, fromAnywhere: !!anywhere });
    } catch (error) {
      if (!(error instanceof Failure && error.code === "offset_conflict")) throw error;
      const next = await fromNow(plan).catch(() => Promise.reject(error));
      return () => review(next, true, moved);
    }
    notify(`Moved ${name}.`);
    moved();
  });
}

/** @param {Plan} plan @returns {Promise<Plan>} the same targets, from where the cursor stands now */
async function fromNow(plan) {
  /** @type {{cursor: import("./cursors.js").Cursor}} */
  const { cursor } = await rpc("CursorService/DescribeCursor", { name: plan.name });
  const at = new Map(cursor.positions?.filter((p) => p.topic === plan.topic).map((p) => [p.partition, p.position ?? 0]));
  return { ...plan, moves: plan.moves.map((m) => ({ ...m, from: at.get(m.partition) ?? -1 })) };
}
