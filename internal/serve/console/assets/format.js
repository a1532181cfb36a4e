// Numbers, sizes and times for people.

/** @typedef {import("./api.js").Int} Int */

/** @param {Int} n @returns {number} */
export const num = (n) => Number(n ?? 0);

/** @template T @param {T[]} items @param {(item: T) => Int} of @returns {number} */
export const sum = (items, of) => items.reduce((total, item) => total + num(of(item)), 0);

const exact = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {Int} n @returns {string} */
export const count = (n) => exact.format(num(n));

/** @param {number} n @returns {string} */
export const roughly = (n) => (n < 10 || n >= 10_000 ? compact.format(n) : exact.format(Math.round(n)));

/** @param {Int} n @param {string} noun @returns {string} */
export const plural = (n, noun) => `${count(n)} ${noun}${num(n) === 1 ? "" : "s"}`;

/** @param {Int} bytes @returns {string} */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let [n, unit] = [num(bytes), 0];
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${n.toFixed(unit === 0 || n >= 100 ? 0 : 1)} ${units[unit]}`;
}

/** @param {Int} ms @returns {string} */
export function duration(ms) {
  const n = num(ms);
  const [hour, day] = [3_600_000, 86_400_000];
  if (n === day || n >= 2 * day) return plural(Math.round(n / day), "day");
  if (n === hour || n >= 2 * hour) return plural(Math.round(n / hour), "hour");
  if (n >= 2 * 60_000) return `${Math.round(n / 60_000)} min`;
  return n >= 1000 ? `${Math.round(n / 1000)} s` : `${n} ms`;
}

/** @param {string | undefined} time in RFC 3339 @returns {string} */
export function ago(time) {
  if (!time) return "–";
  const ms = Date.now() - Date.parse(time);
  if (Math.abs(ms) < 2000) return "just now";
  return ms > 0 ? `${duration(ms)} ago` : `in ${duration(-ms)}`;
}

/** @param {string | undefined} time in RFC 3339, in UTC @returns {string} it to the millisecond */
export function moment(time) {
  const [whole, fraction = ""] = (time ?? "").replace("T", " ").replace("Z", "").split(".");
  return whole && `${whole}.${fraction.padEnd(3, "0").slice(0, 3)}`;
}
