import { rpc } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { count, size } from "../format.js";
import { badge, button, card, empty, field, heading, href, input, link, live, nameFilter, select, table } from "../ui.js";
import { topicPage } from "./topic.js";

/** @typedef {import("../api.js").Int} Int */
/**
 * @typedef {{name: string, partitions: number, offsets?: Int, bytes?: Int, recordsIn?: Int, bytesIn?: Int, duplicates?: Int,
 *   traits?: string[], problem?: string}} Activity
 */

/** @returns {HTMLElement} */
export const noTopics = () => empty("No topics yet", "Create one here, or write to one from a shell:", "echo hello | oncelog produce greetings");

/** @param {import("../ui.js").Page} page @returns {void} */
export function topicsPage(page) {
  if (page.path[0]) return topicPage(page);
  page.main.append(heading("Topics", "Each is a set of partitions, and each partition a log.", button("Create topic", createTopic, "primary")));
  const filter = nameFilter(page, "topics", () => refresh());
  const refresh = live(page, async () => {
    /** @type {{topics?: Activity[]}} */
    const { topics = [] } = await rpc("ConsoleService/GetOverview", {}, page.signal);
    const shown = topics.filter((t) => t.name.toLowerCase().includes(filter()));
    if (shown.length === 0) return card("", topics.length === 0 ? noTopics() : empty("No topic matches", "Try a shorter filter."));
    return card("", table([
      ["Topic", (t) => link("topics", t.name)],
      ["Behaviour", (t) => [t.problem && badge(t.problem, "bad"), (t.traits ?? []).map((trait) => badge(trait))]],
      ["Partitions", (t) => count(t.partitions), "number"],
      ["Offsets", (t) => count(t.offsets), "number"],
      ["Size", (t) => size(t.bytes), "number"],
    ], shown));
  });
}

/** @returns {void} */
export function createTopic() {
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
