// Numbers, sizes and times for people, and back.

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

/** @param {number} bytes @returns {string} it without rounding, as readSize takes it */
export function exactSize(bytes) {
  const power = [4, 3, 2, 1].find((p) => bytes % 1024 ** p === 0);
  return power ? `${bytes / 1024 ** power}${"KMGT"[power - 1]}iB` : String(bytes);
}

/** @param {string} text such as 4096, 2MB or 1.5 MiB/s @returns {number} bytes */
export function readSize(text) {
  const [, n, unit, binary] = text.toLowerCase().match(/^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?)b|b)?(?:\/s)?$/) ?? [];
  if (!n) throw new Error(`${text} is not a size such as 4096, 512KiB or 2MB.`);
  return Math.round(Number(n) * (binary ? 1024 : 1000) ** (unit ? 1 + "kmgt".indexOf(unit) : 0));
}

/** @param {string} known @param {Int} n its value @param {unknown} incomplete some of it could not be counted @returns {string} */
export const atLeast = (known, n, incomplete) => (!incomplete ? known : num(n) > 0 ? `at least ${known}` : "unknown");

const [second, minute, hour, day] = [1000, 60_000, 3_600_000, 86_400_000];

/** @param {Int} ms @returns {string} it exactly, such as "60 h" or "1 min 30 s" */
export function duration(ms) {
  let left = num(ms);
  const inDays = left % day === 0 || left >= 4 * day;
  /** @type {[number, string][]} */
  const units = [[inDays ? day : Infinity, "day"], [hour, "h"], [minute, "min"], [second, "s"], [1, "ms"]];
  return units.flatMap(([length, unit]) => {
    const n = Math.floor(left / length);
    left %= length;
    return n <= 0 ? [] : [unit === "day" ? plural(n, unit) : `${n} ${unit}`];
  }).join(" ") || "0 s";
}

/** @param {Int} ms @returns {string} a time that has passed, cut to its two largest units */
export function age(ms) {
  const n = num(ms);
  const step = n >= 4 * day ? hour : n >= hour ? minute : n >= second ? second : 1;
  return duration(n - (n % step));
}

let skewMs = 0;

/** @param {string} time the server's, in RFC 3339 @returns {void} */
export function setClock(time) {
  skewMs = Date.parse(time) - Date.now();
}

/** @returns {number} the server's time, which made the times that pages show. The browser's may be wrong. */
export const now = () => Date.now() + skewMs;

/** @param {number} ms since 1970 @returns {string} */
export const clock = (ms) => `${new Date(ms).toISOString().slice(0, 19).replace("T", " ")} UTC`;

/** @param {string | undefined} time in RFC 3339 @returns {string} */
export function ago(time) {
  if (!time) return "–";
  const ms = now() - Date.parse(time);
  if (Math.abs(ms) < 2000) return "just now";
  return ms > 0 ? `${age(ms)} ago` : `in ${age(-ms)}`;
}

/** @param {string | undefined} time in RFC 3339, in UTC @returns {string} it to the millisecond */
export function moment(time) {
  const [whole, fraction = ""] = (time ?? "").replace("T", " ").replace("Z", "").split(".");
  return whole && `${whole}.${fraction.padEnd(3, "0").slice(0, 3)}`;
}

/**
 * Turns a position as pages show it into one that the server takes: 1,200, partition:offset, or a time with no zone, which is in UTC.
 * @param {string} text
 * @param {number} [partition] the one that is already chosen
 * @returns {{at: string, partition?: number}}
 */
export function readPosition(text, partition) {
  const at = text.trim();
  const [, named, offset] = at.match(/^(?:(0|[1-9]\d*):\s*)?(0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)$/) ?? [];
  if (named && partition !== undefined && Number(named) !== partition) throw new Error(`${at} is an offset in partition ${named}, and partition ${partition} is chosen.`);
  if (offset) return { at: offset.replaceAll(",", ""), partition: named ? Number(named) : partition };
  const [, date, minutes = "00:00", seconds = ":00", zone = "Z"] = at.match(/^(\d{4}-\d\d-\d\d)(?:[T\s]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)?)?\s*(?:Z|UTC|([+-]\d\d:\d\d))?$/) ?? [];
  return { at: date ? `${date}T${minutes}${seconds}${zone}` : at, partition };
}
