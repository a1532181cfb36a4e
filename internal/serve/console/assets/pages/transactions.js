import { rpc } from "../api.js";
import { confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { age, duration, moment, now } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, noneVisible, rightsOn } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, button, card, empty, heading, muted } from "../ui.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {{id: string, number?: Int, producerId?: Int, epoch?: number, state: string, timeoutMs?: Int, began?: string, partitions?: string[], offsets?: boolean}} Txn */

/** @type {Record<string, string>} */
const states = { Ongoing: "open", PrepareCommit: "committing", PrepareAbort: "aborting" };

/** @param {import("../ui.js").Page} page @returns {Promise<Txn[]>} */
export const openTxns = async (page) => (await rpc("TxnService/ListTxns", {}, page.signal)).txns ?? [];

/** @param {Txn} t @returns {number} */
export const openMs = (t) => Math.max(0, now() - Date.parse(t.began ?? ""));

/** @param {import("../ui.js").Page} page @returns {void} */
export function transactionsPage(page) {
  page.main.append(heading("Transactions", "While one is open, readers of committed records wait at its first write."));
  /** @param {Txn} t @returns {void} */
  const abort = (t) => confirm(`Abort ${t.id}?`,
    `The transaction that began at ${moment(t.began)} UTC is discarded, and its producer is fenced. If it has ended by now, nothing is done.`, "Abort transaction", async () => {
      await rpc("TxnService/AbortTxn", { id: t.id, number: t.number });
      notify(`Aborted ${t.id}.`);
      refresh();
    });
  const refresh = live(page, async () => {
    const txns = await openTxns(page);
    const allowed = await rightsOn(page, "transactional-id", txns.map((t) => t.id));
    const none = empty("No transaction is open", "Most end within milliseconds. One that lingers appears here, and can be aborted.");
    return [hiddenNote("transactions", "transactional-id"), card("", txns.length === 0 ? noneVisible("open transactions", "transactional-id", none) : table([
      ["Transactional ID", (t) => h("span", { class: "name" }, t.id)],
      ["State", (t) => badge(states[t.state] ?? t.state, "info")],
      ["Touches", (t) => [...(t.partitions ?? []), ...(t.offsets ? ["offsets"] : [])].join(", "), "prose"],
      ["Producer", (t) => [t.producerId ?? 0, muted(`, epoch ${t.epoch ?? 0}`)]],
      figure("Open for", openMs, age),
      figure("Timeout", (t) => t.timeoutMs, duration),
      ["", (t) => t.state === "Ongoing" && allowed("write", t.id) && button("Abort", () => abort(t), "quiet"), "number"],
    ], txns))];
  });
}
