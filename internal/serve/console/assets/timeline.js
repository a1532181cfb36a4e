// A partition from its log start to its end: its segments, and below them each cursor's lag.

import { h, svg } from "./dom.js";
import { ago, count, moment, num, plural, size } from "./format.js";
import { badge, link, muted } from "./ui.js";

/** @typedef {import("./api.js").Int} Int */
/** @typedef {{base?: Int, end?: Int, bytes?: Int, newest?: string}} Segment */
/**
 * @typedef {{partition?: number, start?: Int, stable?: Int, end?: Int, bytes?: Int, firstTime?: string, lastTime?: string,
 *   segments?: Segment[], segmentCount?: number, heldBy?: string, heldFrom?: Int, heldBytes?: Int,
 *   overQuota?: boolean, writer?: string, error?: string}} Timeline
 */
/** @typedef {{name: string} & import("./pages/cursors.js").Position} Reader */

const readersMax = 6;

/** @param {import("./pages/cursors.js").Position} p @returns {number} the offsets that an open transaction keeps from a reader of committed records */
export const withheld = (p) => (p.error || num(p.position) > num(p.stable) ? 0 : num(p.end) - num(p.stable));

/** @param {Reader} r @returns {import("./dom.js").Child} */
function progress(r) {
  if (r.error) return badge("unknown", "bad");
  if (num(r.missed) > 0) return badge(`missed ${count(r.missed)}`, "bad");
  return num(r.lag) > 0 ? `${count(r.lag)} behind` : withheld(r) > 0 ? badge("waiting", "info") : muted("caught up");
}

/** @param {Timeline} p @param {Reader[]} readers @returns {HTMLElement} */
export function timeline(p, readers) {
  const title = h("h2", {}, `Partition ${p.partition ?? 0}`);
  if (p.error) return h("section", { class: "card timeline" }, h("header", {}, title, badge(`unknown: ${p.error}`, "bad")));
  const [start, stable, end] = [num(p.start), num(p.stable), num(p.end)];
  /** @param {number} offset @returns {number} */
  const x = (offset) => Math.max(0, Math.min(100, (100 * (offset - start)) / (end - start || 1)));
  /** @param {string} kind @param {number} from @param {number} to @param {string} tip @returns {SVGElement} */
  const span = (kind, from, to, tip) =>
    svg("rect", { class: kind, x: `${x(from)}%`, width: `${Math.max(0, x(to) - x(from))}%`, height: "100%" }, svg("title", {}, tip));
  /** @param {import("./dom.js").Child} name @param {SVGElement} track @param {import("./dom.js").Child} figure @returns {HTMLElement} */
  const lane = (name, track, figure) => h("div", { class: "lane" }, h("div", {}, name), track, h("div", {}, figure));

  const segments = svg("svg", { class: "track", role: "img", "aria-label": `Offsets ${start} to ${end}` },
    (p.segments ?? []).map((s) => span("segment", num(s.base), num(s.end),
      `Segment from offset ${count(s.base)} to ${count(s.end)}: ${size(s.bytes)}, newest record ${moment(s.newest)} UTC`)),
    p.heldBy && span("held", num(p.heldFrom), end, ""),
    stable < end && span("unstable", stable, end, ""),
    (p.segments ?? []).slice(1).map((s) => svg("line", { class: "edge", x1: `${x(num(s.base))}%`, x2: `${x(num(s.base))}%`, y2: "100%" })));
  const slowest = readers.toSorted((a, b) => num(a.position) - num(b.position)).slice(0, readersMax).sort((a, b) => a.name.localeCompare(b.name));
  return h("section", { class: "card timeline" },
    h("header", {}, title,
      p.heldBy && badge(`${p.heldBy} holds back ${size(p.heldBytes)}`, "warn"),
      p.overQuota && badge("over its backlog quota: writes are refused", "bad"),
      stable < end && badge(`a transaction is open from offset ${count(stable)}`, "info"),
      p.writer && badge(`only ${p.writer} may write`, "info")),
    lane(muted(plural(p.segmentCount, "segment")), segments, size(p.bytes)),
    h("div", { class: "lane ends" }, h("p", {},
      h("span", {}, "log start ", h("b", {}, count(start)), p.firstTime && ` · ${ago(p.firstTime)}`),
      h("span", {}, "end ", h("b", {}, count(end)), p.lastTime && ` · ${ago(p.lastTime)}`))),
    slowest.map((r) => lane(link("cursors", r.name),
      svg("svg", { class: `reader ${r.name === p.heldBy ? "holding" : ""}`, role: "img", "aria-label": `At offset ${num(r.position)}` },
        span("rail", start, end, ""), span("lag", num(r.position), end, ""),
        svg("circle", { cx: `${end > start ? x(num(r.position)) : 100}%`, cy: "50%", r: 5 }, svg("title", {}, `At offset ${count(r.position)}`))),
      progress(r))),
    readers.length > readersMax && h("p", { class: "note" }, `The slowest ${readersMax} of ${count(readers.length)} cursors are shown.`));
}
