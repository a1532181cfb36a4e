// One record: a line that opens to show JSON indented, text as it is, and other bytes in hex.

import { fromBase64 } from "./api.js";
import { h } from "./dom.js";
import { moment, size } from "./format.js";
import { badge, muted } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{key?: string | null, key_base64?: string, value?: string | null, value_base64?: string}} Pair */
/** @typedef {Pair & {partition: number, offset: number, time: string, id?: string | null, id_base64?: string, headers?: Pair[]}} LogRecord */

const [previewMax, textMax, dumpMax, indentMax] = [240, 100_000, 4096, 32];

/** @param {Uint8Array} bytes @returns {string} */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** Control characters, which mark valid UTF-8 as binary all the same. */
const control = /[\0-\x08\x0b\x0c\x0e-\x1f]/; // eslint-disable-line no-control-regex -- finding them is its purpose

/** @param {string | null | undefined} text @param {string | undefined} base64 @returns {string | Uint8Array | null} */
function content(text, base64) {
  if (base64 !== undefined) return fromBase64(base64);
  return text && control.test(text) ? new TextEncoder().encode(text) : (text ?? null);
}

/** @param {string | Uint8Array | null} data @param {Child} absent @returns {Child} */
function preview(data, absent) {
  if (data === null) return absent;
  if (typeof data === "string") return data === "" ? muted("empty") : data.slice(0, previewMax);
  return [badge("binary"), ` ${hex(data.subarray(0, previewMax / 3))}`];
}

/** @param {Uint8Array} bytes @returns {string} */
function dump(bytes) {
  const rows = [];
  for (let at = 0; at < Math.min(bytes.length, dumpMax); at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    rows.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return rows.join("\n");
}

/**
 * Indents JSON from its own text, since parsing would round long numbers and drop repeated names.
 * @param {string} text
 * @returns {DocumentFragment | null} null unless text is a JSON object or array
 */
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  const out = new DocumentFragment();
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, indentMax))}`;
  for (const [token, string, colon] of text.matchAll(/("(?:[^"\\]|\\.)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g)) {
    if (string) out.append(h("span", { class: colon ? "json-name" : "json-string" }, string), colon ? ": " : "");
    else if (token === "{" || token === "[") out.append(token, (depth++, newline()));
    else if (token === "}" || token === "]") out.append((depth--, newline()), token);
    else if (token === ",") out.append(token, newline());
    else out.append(h("span", { class: "json-literal" }, token));
  }
  return out;
}

/** @param {string | Uint8Array | null} data @returns {Child} */
function whole(data) {
  if (data === null) return muted("A tombstone: compaction deletes its key.");
  const text = typeof data === "string";
  const body = text ? (data.length <= textMax && indented(data)) || data.slice(0, textMax) : dump(data);
  return [h("pre", { class: text ? "" : "dump" }, body),
    data.length > (text ? textMax : dumpMax) && muted("Only the start is shown. oncelog consume prints all of it.")];
}

/** @param {LogRecord} r @returns {HTMLElement} */
function details(r) {
  const value = content(r.value, r.value_base64);
  /** @param {Child} name @param {Child} text @returns {HTMLElement} */
  const row = (name, text) => h("div", {}, h("dt", {}, name), h("dd", {}, text));
  /** @param {string | Uint8Array | null} data @returns {Child} */
  const inline = (data) => (typeof data === "string" ? data.slice(0, dumpMax) : preview(data, muted("none")));
  return h("div", { class: "opened" }, h("div", {}, whole(value)), h("dl", {},
    row("Time", r.time), row("Key", inline(content(r.key, r.key_base64))), row("ID", inline(content(r.id, r.id_base64))),
    row("Size", size(typeof value === "string" ? new Blob([value]).size : value?.length)),
    (r.headers ?? []).slice(0, 100).map((header) =>
      row(["Header ", h("code", {}, inline(content(header.key, header.key_base64)))], inline(content(header.value, header.value_base64))))));
}

/** @param {LogRecord} r @returns {HTMLElement} */
export function recordRow(r) {
  /** @type {HTMLElement} */
  const row = h("details", { class: "record", ontoggle: () => row.childElementCount === 1 && row.append(details(r)) },
    h("summary", {},
      h("span", {}, muted(`${r.partition}:`), r.offset),
      h("time", { datetime: r.time }, moment(r.time)),
      h("span", {}, preview(content(r.key, r.key_base64), muted("–"))),
      h("span", {}, preview(content(r.value, r.value_base64), badge("tombstone", "warn")))));
  return row;
}
