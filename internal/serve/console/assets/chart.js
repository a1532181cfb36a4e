// A figure and its last minute.

import { h, svg } from "./dom.js";

export const windowMs = 60_000;

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.tone a class that gives the colour
 * @param {[at: number, value: number][]} chart.points oldest first
 * @param {boolean} [chart.unknown] the figure could not be had this time
 * @param {(value: number) => string} chart.format
 * @param {string} chart.unit
 * @param {string} chart.detail
 * @returns {HTMLElement}
 */
export function chart({ title, tone, points, unknown, format, unit, detail }) {
  const [now, latest] = points.at(-1) ?? [0, undefined];
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const line = points.map(([at, value]) => [100 - (100 * (now - at)) / windowMs, 39 - (35 * value) / (peak || 1)].map((n) => n.toFixed(2)));
  const summary = `peak ${format(peak)}`;
  return h("section", { class: `card chart ${tone}` },
    h("h2", {}, title),
    h("p", { class: "figure" }, unknown ? "unknown" : [latest === undefined ? "–" : format(latest), h("small", {}, unit)]),
    h("p", { class: "muted" }, detail),
    svg("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": `${title} over the last minute, ${summary}` },
      svg("path", { class: "grid", d: "M0 4H100M0 21.5H100M0 39H100" }),
      svg("path", { class: "area", d: line.length > 1 ? `M${line[0][0]},40L${line.join("L")}V40Z` : "" }),
      svg("path", { class: "line", d: line.length > 1 ? `M${line.join("L")}` : "" })),
    h("footer", {}, h("span", {}, "last minute"), h("span", {}, summary)));
}
