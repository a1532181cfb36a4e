// One record: a line that opens to show JSON indented, text as it is, and other bytes in hex.

import { fromBase64 } from "./api.js";
import { h } from "./dom.js";
import { count, moment, plural, size } from "./format.js";
import { badge, button, muted, visible } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{key?: string | null, key_base64?: string, value?: string | null, value_base64?: string}} Pair */
/** @typedef {Pair & {partition: number, offset: number, time: string, id?: string | null, id_base64?: string, headers?: Pair[]}} LogRecord */

const [previewMax, textMax, dumpMax, indentMax, headersMax] = [240, 100_000, 4096, 32, 1000];

/** @typedef {string | Uint8Array<ArrayBuffer> | null} Data */

/** @param {Uint8Array} bytes @returns {string} */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** Control characters, which mark valid UTF-8 as binary all the same. */
const control = /[\0-\x08\x0b\x0c\x0e-\x1f]/; // eslint-disable-line no-control-regex -- finding them is its purpose

/** @param {string | null | undefined} text @param {string | undefined} base64 @returns {Data} */
function content(text, base64) {
  if (base64 !== undefined) return fromBase64(base64);
  return text && control.test(text) ? new TextEncoder().encode(text) : (text ?? null);
}

/** @param {Data} data @param {Child} absent @param {(text: string) => Child} [spell] @returns {Child} */
function preview(data, absent, spell = String) {
  if (data === null) return absent;
  if (typeof data === "string") return data === "" ? muted("empty") : spell(data.length > previewMax ? `${data.slice(0, previewMax)}…` : data);
  return [badge("binary"), ` ${hex(data.subarray(0, previewMax / 3))}`, data.length > previewMax / 3 && "…"];
}

/** @param {string | undefined} base64 a value in protobuf's JSON @returns {Child} its start */
export function briefly(base64) {
  if (base64 === undefined) return badge("tombstone", "warn");
  const start = base64.slice(0, 8 * previewMax);
  try {
    // A stream may end in the middle of a character.
    return preview(content(new TextDecoder("utf-8", { fatal: true }).decode(fromBase64(start), { stream: start !== base64 }), undefined), "");
  } catch {
    return preview(fromBase64(start), "");
  }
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

/** @param {string} label @param {string} file @param {NonNullable<Data>} data @returns {HTMLElement} */
function download(label, file, data) {
  return button(label, () => {
    const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
    h("a", { href, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }, "quiet");
}

/**
 * Shows all of some data, or its start with a mark and a way to get the rest.
 * @param {Data} data
 * @param {string} file the name to save it under
 * @param {(text: string) => Child} spell
 * @returns {Child}
 */
function whole(data, file, spell) {
  if (data === null || data === "") return muted(data === null ? "none" : "empty");
  const text = typeof data === "string";
  const limit = text ? textMax : dumpMax;
  return [h("pre", { class: text ? "" : "dump" }, !text ? dump(data) : data.length <= limit ? spell(data) : data.slice(0, limit)),
    data.length > limit && h("p", { class: "cut" }, badge("cut", "warn"), `The first ${count(limit)} of ${plural(data.length, text ? "character" : "byte")} are shown.`, download("Download all", file, data))];
}

/** @param {LogRecord} r @param {string} line its JSON @param {string} address @returns {HTMLElement} */
function details(r, line, address) {
  const [value, headers, file] = [content(r.value, r.value_base64), r.headers ?? [], `${r.partition}-${r.offset}`];
  /** @param {Child} name @param {Child} text @returns {HTMLElement} */
  const row = (name, text) => h("div", {}, h("dt", {}, name), h("dd", {}, text));
  /** @param {Data} data @param {string} part @returns {Child} */
  const part = (data, part) => whole(data, `${file}.${part}`, visible);
  return h("div", { class: "opened" },
    h("div", { class: "value" }, value === null ? muted("A tombstone: compaction deletes its key.") : whole(value, `${file}.value`, (text) => indented(text) ?? text)),
    h("dl", {},
      row("Time", r.time), row("Key", part(content(r.key, r.key_base64), "key")), row("ID", part(content(r.id, r.id_base64), "id")),
      row("Size", size(typeof value === "string" ? new Blob([value]).size : value?.length)),
      row("Link", h("a", { href: address }, `Record ${r.partition}:${r.offset}`)),
      row("Download", [value !== null && download("Value", `${file}.value`, value), download("Whole record", `${file}.json`, `${line}\n`)])),
    headers.length > 0 && h("div", { class: "headers" }, h("h2", {}, plural(headers.length, "header")),
      h("dl", {}, headers.slice(0, headersMax).map((header, i) =>
        row(part(content(header.key, header.key_base64), `header-${i}-name`), part(content(header.value, header.value_base64), `header-${i}`)))),
      headers.length > headersMax && h("p", { class: "cut" }, badge("cut", "warn"), `The first ${count(headersMax)} are shown.`, download("Download all", `${file}.json`, `${line}\n`))));
}

/** @param {string} line a record's JSON @param {(r: LogRecord) => string} addressOf @returns {HTMLDetailsElement} */
export function recordRow(line, addressOf) {
  /** @type {LogRecord} */
  const r = JSON.parse(line);
  /** @type {HTMLDetailsElement} */
  const row = h("details", { class: "record", ontoggle: () => row.childElementCount === 1 && row.append(details(r, line, addressOf(r))) },
    h("summary", {},
      h("span", {}, muted(`${r.partition}:`), r.offset),
      h("time", { datetime: r.time }, moment(r.time)),
      h("span", {}, preview(content(r.key, r.key_base64), muted("–"), visible)),
      h("span", {}, preview(content(r.value, r.value_base64), badge("tombstone", "warn")))));
  return row;
}
