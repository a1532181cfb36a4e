import { rpc } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { live } from "../live.js";
import { hiddenNote } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, card, heading, link, muted } from "../ui.js";

/** @typedef {{id: number, alive?: boolean, readOnly?: boolean, draining?: boolean, rack?: string, peer?: string, replicas?: number, leads?: number}} ClusterNode */
/** @typedef {{kind: string, name?: string, index?: number, leader?: number, replicas?: number[], inSync?: number[], target?: number[]}} Shard */

/** @param {Shard} s @returns {HTMLElement} */
function health({ leader, replicas = [], inSync = [], target }) {
  const behind = replicas.filter((node) => !inSync.includes(node));
  if (!leader) return badge("no leader", "bad");
  if (behind.length > 0) return badge(`behind on node ${behind.join(", ")}`, "warn");
  return target ? badge(`moving to ${target.join(", ")}`, "info") : badge("in sync", "good");
}

/** @param {import("../ui.js").Page} page @returns {void} */
export function nodesPage(page) {
  page.main.append(heading("Nodes", "The cluster's members, and where each shard's replicas are."));
  live(page, async () => {
    /** @type {{clusterId: string, nodes?: ClusterNode[], shards?: Shard[], shardCount: number}} */
    const { clusterId, nodes = [], shards = [], shardCount } = await rpc("ConsoleService/GetTopology", {}, page.signal);
    return [
      card("", h("header", {}, h("h2", {}, "Members"), muted(["cluster ", h("code", {}, clusterId)])), table([
        ["Node", (n) => h("b", {}, n.id)],
        ["State", (n) => [n.alive ? badge("up", "good") : badge("down", "bad"), n.readOnly && badge("read-only"), n.draining && badge("draining", "info")]],
        ["Peer address", (n) => (n.peer ? h("code", {}, n.peer) : muted("none: a single node"))],
        ["Rack", (n) => n.rack ?? muted("–")],
        figure("Replicas", (n) => n.replicas),
        figure("Leads", (n) => n.leads),
      ], nodes)),
      hiddenNote("shards", "topic", "id-set"),
      card("Replicas", table([
        ["Shard", (s) => (s.name ? [link(s.kind === "partition" ? "topics" : "ids", s.name), muted(` ${s.index ?? 0}`)]
          : [s.kind, s.kind !== "metadata" && muted(` ${s.index ?? 0}`)])],
        ["Kind", (s) => muted(s.name ? s.kind : "internal")],
        ["Leader", (s) => s.leader ?? "–"],
        ["Nodes", (s) => s.replicas?.join(", ")],
        ["State", health],
      ], shards), shards.length < shardCount && h("p", { class: "note" }, `${count(shards.length)} of ${count(shardCount)} are shown, those with a problem first.`)),
    ];
  });
}
