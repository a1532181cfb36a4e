import { rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { exactSize, readSize, size } from "../format.js";
import { live } from "../live.js";
import { may, userName } from "../rights.js";
import { figure, table } from "../table.js";
import { button, card, empty, field, input, muted, offer, rowButton, visible } from "../ui.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {{user?: string, defaultUser?: boolean, clientId?: string, defaultClientId?: boolean}} Entity */
/** @typedef {{entity: Entity, values: Record<string, number>}} Quota */
/** @typedef {{key: string, title: string, hint: string, show: (n: number) => string, write: (n: number) => string, read: (text: string) => number}} Rate */

/** @param {string} text @returns {number} */
function readPercentage(text) {
  if (!/^\d+(\.\d+)? ?%?$/.test(text)) throw new Error(`${text} is not a percentage such as 50.`);
  return parseFloat(text);
}

/** @type {Omit<Rate, "key" | "title">} */
const bytes = { hint: "Bytes a second, such as 10MiB.", show: (n) => `${size(n)}/s`, write: exactSize, read: readSize };

/** @type {Rate[]} */
const rates = [
  { key: "producer_byte_rate", title: "Writes", ...bytes },
  { key: "consumer_byte_rate", title: "Reads", ...bytes },
  { key: "request_percentage", title: "Request time", hint: "In percent. 200 is two requests at a time.", show: (n) => `${n}%`, write: String, read: readPercentage },
];

/** @param {Entity} e @returns {string} */
const nameOf = (e) => [e.defaultUser ? "each user" : e.user && `user ${e.user}`, e.defaultClientId ? "each client ID" : e.clientId && `client ID ${e.clientId}`].filter(Boolean).join(", ");

/** @param {Entity} e @returns {string} */
const identity = (e) => JSON.stringify([e.user ?? "", !!e.defaultUser, e.clientId ?? "", !!e.defaultClientId]);

/** @param {AbortSignal} [signal] @returns {Promise<Quota[]>} */
const list = async (signal) => (await rpc("QuotaService/ListQuotas", {}, signal)).quotas ?? [];

/** @param {Quota["values"]} values @returns {Record<string, string>} */
const written = (values) => Object.fromEntries(rates.map(({ key, write }) => [key, key in values ? write(values[key]) : ""]));

/** @param {Record<string, string>} texts @returns {HTMLElement} */
const rateFields = (texts) => h("div", { class: "fields" }, rates.map(({ key, title, hint }) => field(title, input(key, { value: texts[key], placeholder: "Not set" }), hint)));

/**
 * Sends the rates that a form has changed, unless the quota is no longer what the form began with.
 * @param {Quota} shown
 * @param {Record<string, string>} texts
 * @param {string} done
 * @param {() => unknown} changed
 * @returns {Promise<void>}
 */
async function alter({ entity, values }, texts, done, changed) {
  const before = written(values);
  const edited = rates.map((rate) => ({ ...rate, text: texts[rate.key].trim() })).filter(({ key, text }) => text !== before[key]);
  if (edited.length === 0) throw new Error("No rate has been given or changed.");
  const set = Object.fromEntries(edited.filter(({ text }) => text).map(({ key, text, read }) => [key, read(text)]));
  const stored = (await list()).find((q) => identity(q.entity) === identity(entity))?.values ?? {};
  if (rates.some(({ key }) => stored[key] !== values[key])) {
    changed();
    throw new Error(`The quota of ${nameOf(entity)} ${Object.keys(values).length === 0 ? "exists already" : "has changed meanwhile"}, so nothing was done. Close this to see it.`);
  }
  const { notEnforced } = await rpc("QuotaService/AlterQuota", { entity, set, remove: edited.filter(({ text }) => !text).map(({ key }) => key) });
  const idle = notEnforced && Object.keys(set).length > 0;
  notify(`${done} the quota of ${nameOf(entity)}.${idle ? " It has no effect without --auth." : ""}`, idle);
  changed();
}

/** @param {() => unknown} changed @returns {void} */
const add = (changed) => ask({ title: "Add a quota", action: "Add" }, [
  h("div", { class: "fields" }, field("User", input("user"), "* is the default for each user."), field("Client ID", input("client"), "* is the default for each ID.")),
  rateFields({}),
], async (texts) => {
  const [user, client] = [texts.user.trim(), texts.client.trim()];
  if (!user && !client) throw new Error("Give a user, a client ID or both.");
  const entity = { ...(user === "*" ? { defaultUser: true } : { user }), ...(client === "*" ? { defaultClientId: true } : { clientId: client }) };
  await alter({ entity, values: {} }, texts, "Added", changed);
});

/** @param {string | undefined} name @param {boolean | undefined} isDefault @param {string} noun @returns {Child} */
const party = (name, isDefault, noun) => (name ? h("span", { class: "name" }, visible(name)) : muted(isDefault ? `each ${noun}` : `all ${noun}s together`));

/** @param {import("../ui.js").Page} page @returns {void} */
export function quotasTab(page) {
  const allowed = may("alter-configs", "cluster");
  offer(page, allowed && button("Add quota", () => add(refresh), "primary"));
  /** @param {Quota} q @returns {void} */
  const change = (q) => ask({ title: `Change the quota of ${nameOf(q.entity)}`, action: "Change" },
    [rateFields(written(q.values)), h("p", {}, "It applies at once, also to clients that are connected.")], (texts) => alter(q, texts, "Changed", refresh));
  /** @param {Quota} q @returns {void} */
  const remove = (q) => confirm(`Remove the quota of ${nameOf(q.entity)}?`, "Its clients are then held to the next quota that applies to them, if one does.", "Remove quota",
    () => alter(q, written({}), "Removed", refresh));
  const refresh = live(page, async () => {
    const quotas = await list(page.signal);
    return [
      !userName() && h("p", { class: "hint" }, "This server runs without --auth, so every client is the user ANONYMOUS."),
      card("", quotas.length === 0 ? empty("No quotas", "A quota makes a user or a client ID wait once it passes a rate.") : [table([
        ["User", (q) => party(q.entity.user, q.entity.defaultUser, "user")],
        ["Client ID", (q) => party(q.entity.clientId, q.entity.defaultClientId, "ID")],
        ...rates.map(({ key, title, show }) => figure(title, (/** @type {Quota} */ q) => q.values[key], (n) => (n > 0 ? show(n) : muted("–")))),
        ["", (q) => allowed && [rowButton("Change", nameOf(q.entity), () => change(q)), rowButton("Remove", nameOf(q.entity), () => remove(q))], "number"],
      ], quotas), h("p", { class: "note" }, "Each node counts by itself, so a client of three nodes gets three times the rate.")]),
    ];
  });
}
