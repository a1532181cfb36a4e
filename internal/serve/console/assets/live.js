// Keeping a page up to date, and saying so when it is not.

import { Failure } from "./api.js";
import { h, update } from "./dom.js";
import { clock, now } from "./format.js";
import { problem } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

const [restFactor, restMaxMs, silenceMs] = [10, 10_000, 4000];
export const retryMs = 2000;

/** What poll reports while an answer is overdue. */
export const silence = new Failure("The server is slow to answer.", 0, "silence");

/** It lists what is wrong with the page, each reason once. */
export const banner = h("div", { class: "banner" });

/** @type {Map<object, {error: unknown, since?: number}>} */
const troubles = new Map();

/**
 * Puts a reason in the banner, or takes it out.
 * @param {object} source whose reason it is
 * @param {unknown} [error]
 * @param {number} [since] when what the source still shows was true
 * @returns {void}
 */
export function report(source, error, since) {
  if (error) troubles.set(source, { error, since });
  else troubles.delete(source);
  const all = [...troubles.values()];
  const told = all.some((t) => t.error !== silence) ? all.filter((t) => t.error !== silence) : all;
  const reasons = [...new Map(told.map((t) => [String(t.error), t.error])).values()];
  const oldest = Math.min(...all.map((t) => t.since ?? Infinity));
  update(banner, reasons.map((reason, i) => problem(reason, i === 0 && oldest < Infinity && `What is dimmed dates from ${clock(oldest)}. Trying again.`)));
}

/**
 * Loads something now and then again at an interval, while the page is open and can be seen.
 * The interval grows with the time that a load takes, so an open page is never much of a server's load.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(result: T) => void} loaded
 * @param {(error: unknown) => void} failed is also given silence, while the load goes on
 * @param {number} everyMs
 * @returns {() => Promise<void>} loads it again at once
 */
export function poll(signal, load, loaded, failed, everyMs) {
  let [timer, turn, failing] = [0, 0, false];
  /** @returns {Promise<void>} */
  async function refresh() {
    const [mine, began] = [++turn, performance.now()];
    clearTimeout(timer);
    timer = setTimeout(() => failing || signal.aborted || failed(silence), silenceMs);
    const outcome = await load().then((result) => ({ result }), (error) => ({ error }));
    if (mine !== turn || signal.aborted) return;
    clearTimeout(timer);
    failing = "error" in outcome;
    // The first load shares the browser with the page's own, so its time says little.
    const restMs = failing || mine === 1 ? 0 : Math.min(restFactor * (performance.now() - began), restMaxMs);
    timer = setTimeout(() => document.hidden || signal.aborted || refresh(), Math.max(everyMs, restMs));
    if ("error" in outcome) failed(outcome.error);
    else loaded(outcome.result);
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return refresh;
}

/**
 * Adds a region to a page, and keeps it drawn. After a failure the banner has the reason, and the
 * last picture stays, dimmed. It is cleared instead if what it showed is gone or forbidden.
 * @param {import("./ui.js").Page} page
 * @param {() => Promise<Child>} draw
 * @param {number} [everyMs]
 * @returns {() => Promise<void>} draws it again at once
 */
export function live(page, draw, everyMs = retryMs) {
  const body = h("div", { class: "stack" }, h("p", { class: "note" }, "Loading…"));
  page.main.append(body);
  /** @type {number | undefined} */
  let drawnAt;
  page.signal.addEventListener("abort", () => report(body));
  return poll(page.signal, draw, (content) => {
    update(body, content);
    drawnAt = now();
    body.classList.remove("stale");
    report(body);
  }, (error) => {
    if (error instanceof Failure && error.gone) drawnAt = undefined;
    if (drawnAt === undefined && error !== silence) update(body);
    body.classList.add("stale");
    report(body, error, drawnAt);
  }, everyMs);
}

/**
 * Waits for some time, and then until the page can be seen.
 * @param {number} ms
 * @param {AbortSignal} signal makes it throw
 * @returns {Promise<void>}
 */
export async function rest(ms, signal) {
  do {
    await new Promise((resume) => setTimeout(resume, ms));
    signal.throwIfAborted();
  } while (document.hidden);
}

/**
 * Makes one read, and repeats it for as long as the reason for its failure may pass. Meanwhile the banner has that reason.
 * @template T
 * @param {AbortSignal} signal
 * @param {Element} region is dimmed meanwhile
 * @param {() => Promise<T>} read
 * @returns {Promise<T>}
 */
export async function persist(signal, region, read) {
  const [source, since] = [{}, region.hasChildNodes() ? now() : undefined];
  /** @param {unknown} [error] @returns {void} */
  const show = (error) => (region.classList.toggle("stale", !!error), report(source, error, since));
  const timer = setTimeout(() => show(silence), silenceMs);
  try {
    for (;;) {
      try {
        return await read();
      } catch (error) {
        if (!(error instanceof Failure && error.passing)) throw error;
        clearTimeout(timer);
        show(error);
      }
      await rest(retryMs, signal);
    }
  } finally {
    clearTimeout(timer);
    show();
  }
}
