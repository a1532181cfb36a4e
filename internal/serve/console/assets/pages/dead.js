// A queue's dead records, a page of one topic at a time.

import { Failure, rpc } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { ago, count, moment, num, plural } from "../format.js";
import { briefly } from "../record.js";
import { rightsOn } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, button, card, empty, href, muted, problem, rowButton } from "../ui.js";
import { recordAddress } from "./record.js";

/** @typedef {import("../api.js").Int} Int */
/** @typedef {import("../dom.js").Child} Child */
/** @typedef {{record: {partition?: number, offset?: Int, key?: string, value?: string}, copied?: boolean, attempts?: number, cause: string, reason?: string, died?: string}} DeadJob */
/** @typedef {{name: string, topic: string, topicId: string, changed: () => unknown}} Scope */
/** @typedef {{verb: string, past: string, method: string, result: string, danger?: boolean, effect: string}} Action */

const pageJobs = 50;

/** @type {Action} */
const retry = { verb: "Retry", past: "Retried", method: "RetryDeadJobs", result: "retried", effect: "Each is given to a worker again, with all its attempts." };
/** @type {Action} */
const discard = {
  verb: "Discard", past: "Discarded", method: "DiscardDeadJobs", result: "discarded", danger: true,
  effect: "The queue forgets each as if it had been accepted, and can no longer retry it. It stays in the topic until retention deletes it.",
};

/** @param {DeadJob} job @returns {string} */
const place = ({ record }) => `${num(record.partition)}:${num(record.offset)}`;

/** @param {Scope} scope @returns {Promise<void>} fails if the topic is not the one that was shown, in which the offsets would mean other records */
const checkTopic = ({ topic, topicId }) => rpc("TopicService/DescribeTopic", { name: topic, topicId });

/** Names each record to the server, so that one which dies meanwhile is left alone. @param {Scope} scope @param {Action} action @param {DeadJob[]} jobs @returns {void} */
function settle(scope, action, jobs) {
  const { name, topic } = scope;
  ask({ title: `${action.verb} ${plural(jobs.length, "dead record")}?`, action: action.verb, danger: action.danger }, [
    h("p", {}, `In ${topic}, by partition and offset: ${jobs.map(place).join(", ")}.`), h("p", {}, action.effect),
  ], async () => {
    let done = 0;
    try {
      await checkTopic(scope);
      for (const [partition, some] of Map.groupBy(jobs, (job) => num(job.record.partition))) {
        const reply = await rpc(`QueueService/${action.method}`, { queue: { name, topic, partition }, offsets: some.map((job) => job.record.offset ?? 0) });
        done += num(reply[action.result]);
      }
    } catch (error) {
      if (done > 0 && error instanceof Failure) error.message = `${action.past} ${count(done)} of ${count(jobs.length)}, and then: ${error.message}`;
      throw error;
    } finally {
      scope.changed();
    }
    const rest = jobs.length - done;
    notify(`${action.past} ${plural(done, "record")}.${rest > 0 ? ` ${count(rest)} ${rest === 1 ? "was" : "were"} no longer dead.` : ""}`, rest > 0);
  });
}

/** @param {Scope} scope @param {Int} total @returns {void} */
function retryAll(scope, total) {
  const { name, topic } = scope;
  ask({ title: `Retry every dead record in ${topic}?`, action: "Retry all" }, [
    h("p", {}, `That is the ${count(total)} that are dead now, on every page, and any that die before you confirm. ${retry.effect}`),
  ], async () => {
    await checkTopic(scope);
    const { retried } = await rpc("QueueService/RetryDeadJobs", { queue: { name, topic } });
    notify(`Retried ${plural(retried, "record")}.`);
    scope.changed();
  });
}

/** @param {Scope} scope @param {DeadJob[]} jobs @returns {HTMLElement} */
function jobsTable(scope, jobs) {
  /** @param {Action} action @param {DeadJob} job @returns {HTMLElement} */
  const one = (action, job) => rowButton(action.verb, place(job), () => settle(scope, action, [job]));
  return table([
    ["Record", (job) => h("a", { href: recordAddress({ name: scope.topic, id: scope.topicId }, job.record) }, place(job))],
    ["Value", (job) => h("code", {}, briefly(job.record.value)), "excerpt"],
    ["Cause", (job) => [badge(job.cause.replace("_", " "), "bad"), job.copied && badge("has a dead letter"), " ", job.reason], "notes reason"],
    figure("Attempts", (job) => job.attempts),
    ["Died", (job) => h("time", { class: "muted", datetime: job.died, title: `${moment(job.died)} UTC` }, ago(job.died)), "", (job) => Date.parse(job.died ?? "") || 0],
    ["", (job) => [one(retry, job), one(discard, job)], "number"],
  ], jobs);
}

/**
 * @param {import("../ui.js").Page} page whose query may choose the topic and where the list starts
 * @param {import("./queues.js").Queue} queue
 * @param {() => unknown} changed
 * @returns {Promise<HTMLElement>}
 */
export async function deadCard(page, { name, topics = [] }, changed) {
  const having = topics.filter((t) => num(t.counts?.dead) > 0);
  if (having.length === 0) {
    const silent = topics.some((t) => t.partitions?.some((p) => p.error));
    return card("Dead records", h("p", { class: "note" }, silent ? "Unknown: a partition does not answer, and the others have none." : `None in ${topics.length === 1 ? topics[0].topic : "the topics below"}.`));
  }
  const chosen = having.find((t) => t.topic === page.query.get("topic"));
  const { topic, counts } = chosen ?? having[0];
  const after = (chosen && page.query.get("after")) ?? "";
  /** @param {Child} label @param {Record<string, string>} query @returns {HTMLElement} */
  const turn = (label, query) => h("a", { href: `${href("queues", name)}?${new URLSearchParams(query)}` }, label);
  /** @param {Child} actions @param {...Child} content @returns {HTMLElement} */
  const frame = (actions, ...content) => card("", h("header", {}, h("h2", {}, `Dead records in ${topic}`), h("div", {}, actions)),
    having.length > 1 && h("p", { class: "totals list" }, muted("Also in"), having.filter((t) => t.topic !== topic).map((t) => turn(`${t.topic} (${count(t.counts?.dead)})`, { topic: t.topic }))),
    ...content);

  const [onQueue, onTopic] = await Promise.all([rightsOn(page, "group", [name]), rightsOn(page, "topic", [topic])]);
  if (!onQueue("read", name) || !onTopic("read", topic)) return frame(null, empty("They are hidden", "Seeing, retrying and discarding them needs the right to read both the queue and the topic."));
  try {
    const topicId = (await rpc("TopicService/DescribeTopic", { name: topic }, page.signal)).topic.id;
    /** @type {{jobs?: DeadJob[], next?: string}} */
    const { jobs = [], next } = await rpc("QueueService/ListDeadJobs", { queue: { name, topic }, after, limit: pageJobs }, page.signal);
    const [scope, paged] = [{ name, topic, topicId, changed }, !!(after || next)];
    return frame(
      [jobs.length > 1 && [retry, discard].map((action) => button(`${action.verb} these ${jobs.length}`, () => settle(scope, action, jobs), "quiet")),
        paged && button(`Retry all ${count(counts?.dead)}`, () => retryAll(scope, counts?.dead), "quiet")],
      jobs.length > 0 && jobsTable(scope, jobs),
      (paged || jobs.length === 0) && h("p", { class: "note" }, h("span", { class: "list" }, `${count(jobs.length)} of ${count(counts?.dead)} are on this page.`,
        after && turn("First page", { topic }), next && turn("Next page", { topic, after: next }))));
  } catch (error) {
    if (!(error instanceof Failure) || error.status === 0) throw error;
    return frame(null, problem(error)); // The counts around it still hold.
  }
}
