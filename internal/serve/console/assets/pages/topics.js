import { rpc } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { atLeast, count, size } from "../format.js";
import { live } from "../live.js";
import { hiddenNote, may, noneVisible } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, button, card, empty, field, heading, href, input, link, nameFilter, select } from "../ui.js";
import { topicPage } from "./topic.js";

/** @typedef {import("../api.js").Int} Int */
/**
 * @typedef {{name: string, partitions: number, offsets?: Int, bytes?: Int, recordsIn?: Int, bytesIn?: Int, duplicates?: Int,
 *   traits?: string[], problem?: string, unknownPartitions?: number}} Activity
 */

/** @returns {HTMLElement} */
export const noTopics = () => noneVisible("topics", "topic", empty("No topics yet", "Create one, or write to one from a shell:", "echo hello | oncelog produce greetings"));

/** @returns {HTMLElement | false} */
export const createButton = () => (may("create", "cluster") || may("create", "topic")) && button("Create topic", createTopic, "primary");

/** @param {string} title @param {"offsets" | "bytes" | "duplicates"} name @returns {import("../table.js").Column<Activity>} a sum over a topic's partitions */
export const sumColumn = (title, name) => figure(title, (t) => t[name], (n, t) => atLeast(name === "bytes" ? size(n) : count(n), n, t.unknownPartitions));

/** @param {import("../ui.js").Page} page @returns {void} */
export function topicsPage(page) {
  if (page.path[0]) return topicPage(page);
  page.main.append(heading("Topics", "Each is a set of partitions, and each partition a log.", createButton()));
  const filter = nameFilter(page, "topics", () => refresh());
  const refresh = live(page, async () => {
    /** @type {{topics?: Activity[]}} */
    const { topics = [] } = await rpc("ConsoleService/GetOverview", {}, page.signal);
    const shown = topics.filter((t) => t.name.toLowerCase().includes(filter()));
    const none = topics.length === 0 ? noTopics() : empty("No topic matches", "Try a shorter filter.");
    return [hiddenNote("topics", "topic"), card("", shown.length === 0 ? none : table([
      ["Topic", (t) => link("topics", t.name)],
      ["Behaviour", (t) => [t.problem && badge(t.problem, "bad"), (t.traits ?? []).map((trait) => badge(trait))], "notes"],
      figure("Partitions", (t) => t.partitions),
      sumColumn("Offsets", "offsets"),
      sumColumn("Size", "bytes"),
    ], shown))];
  });
}

/** @returns {void} */
function createTopic() {
  const [hour, day] = [3_600_000, 86_400_000];
  /** @param {string} name @param {[number | string, string][]} options @returns {HTMLElement} */
  const setting = (name, options) => select(name, [["", "Server default"], ...options.map(([v, label]) => /** @type {[string, string]} */ ([String(v), label]))]);
  ask({ title: "Create a topic", action: "Create" }, [
    field("Name", input("name", { required: true }), "Letters, digits, dots, hyphens and underscores."),
    h("div", { class: "fields" },
      field("Partitions", input("partitions", { type: "number", min: 1, placeholder: "Server default" })),
      field("Drop a repeated ID within", setting("dedup.window.ms", [[0, "Never"], [hour, "An hour"], [day, "A day"], [30 * day, "30 days"]])),
      field("Keep records for", setting("retention.ms", [[-1, "Ever"], [day, "A day"], [7 * day, "A week"], [30 * day, "30 days"]])),
      field("Unacknowledged records", setting("retention.cursors", [["ignore", "Expire like any"], ["wait", "Are kept"], ["consume", "Are all that is kept"]]))),
  ], async ({ name, partitions, ...chosen }) => {
    const settings = Object.fromEntries(Object.entries(chosen).filter(([, value]) => value !== ""));
    await rpc("TopicService/CreateTopic", { name: name.trim(), partitions: Number(partitions), settings });
    notify(`Created ${name.trim()}.`);
    location.hash = href("topics", name.trim(), "records");
  });
}
