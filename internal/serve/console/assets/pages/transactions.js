import { rpc } from "../api.js";
import { confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { badge, button, card, empty, heading, live, muted, table } from "../ui.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {{id: string, producerId?: Int, epoch?: number, state: string, timeoutMs?: Int, began?: string, partitions?: string[], offsets?: boolean}} Txn */

/** @type {Record<string, string>} */
const states = { Ongoing: "open", PrepareCommit: "committing", PrepareAbort: "aborting" };

/** @param {import("../ui.js").Page} page @returns {void} */
export function transactionsPage(page) {
  page.main.append(heading("Transactions", "While one is open, readers of committed records wait at its first write."));
  /** @param {Txn} t @returns {void} */
  const abort = (t) => confirm(`Abort ${t.id}?`, "Whatever transaction this ID has open is discarded, and its producer is fenced.", "Abort transaction", async () => {
    await rpc("TxnService/AbortTxn", { id: t.id });
    notify(`Aborted ${t.id}.`);
    await refresh();
  });
  const refresh = live(page, async () => {
    /** @type {{txns?: Txn[]}} */
    const { txns = [] } = await rpc("TxnService/ListTxns", {}, page.signal);
    return card("", txns.length === 0 ? empty("No transaction is open", "Most end within milliseconds. One that lingers appears here, and can be aborted.") : table([
      ["Transactional ID", (t) => h("span", { class: "name" }, t.id)],
      ["State", (t) => badge(states[t.state] ?? t.state, "info")],
      ["Touches", (t) => [...(t.partitions ?? []), ...(t.offsets ? ["offsets"] : [])].join(", "), "prose"],
      ["Producer", (t) => [t.producerId ?? 0, muted(`, epoch ${t.epoch ?? 0}`)]],
      ["Open for", (t) => duration(Math.max(0, Date.now() - Date.parse(t.began ?? ""))), "number"],
      ["Timeout", (t) => duration(t.timeoutMs), "number"],
      ["", (t) => t.state === "Ongoing" && button("Abort", () => abort(t), "quiet"), "number"],
    ], txns));
  });
}
