// The frame around the pages, and the routing between them.

import { call, Failure, rpc } from "./api.js";
import { notify } from "./dialog.js";
import { h, update } from "./dom.js";
import { now, setClock } from "./format.js";
import { banner, poll, report, retryMs } from "./live.js";
import { accessPage, accessTabs } from "./pages/access.js";
import { cursorsPage } from "./pages/cursors.js";
import { idsPage } from "./pages/ids.js";
import { loginPage } from "./pages/login.js";
import { mirrorsPage } from "./pages/mirrors.js";
import { nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { topicsPage } from "./pages/topics.js";
import { transactionsPage } from "./pages/transactions.js";
import { may, setViewer } from "./rights.js";
import { button, empty, heading, href, icon } from "./ui.js";

/** @type {{id: string, label: string, outline: string, offered?: () => boolean, show: (page: import("./ui.js").Page) => void}[]} */
const sections = [
  { id: "", label: "Overview", outline: "M3 13h4l3-8 4 14 3-6h4", show: overviewPage },
  { id: "topics", label: "Topics", outline: "M4 6h16M4 12h16M4 18h10", show: topicsPage },
  { id: "cursors", label: "Cursors", outline: "M6 21V4h12l-3 4.5 3 4.5H6", show: cursorsPage },
  { id: "queues", label: "Queues", outline: "M4 7v10M8.5 7v10M13 12h8M17.5 8.5 21 12l-3.5 3.5", show: queuesPage },
  { id: "ids", label: "ID sets", outline: "M10 4 8 20M16 4l-2 16M5 9h15M4 15h15", show: idsPage },
  { id: "transactions", label: "Transactions", outline: "M4 8h15l-4-4M20 16H5l4 4", show: transactionsPage },
  { id: "mirrors", label: "Mirrors", outline: "M9 9h11v11H9zM5 15H4V4h11v1", offered: () => may("describe", "cluster"), show: mirrorsPage },
  { id: "access", label: "Access", outline: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3", offered: () => accessTabs().length > 0, show: accessPage },
  { id: "nodes", label: "Nodes", outline: "M4 5h16v6H4zM4 13h16v6H4zM8 8h.01M8 16h.01", offered: () => may("describe", "cluster"), show: nodesPage },
];

const nav = h("nav", { "aria-label": "Sections" });
const viewer = h("div", { class: "viewer" });
const main = h("main", { tabindex: -1 }, banner);
let leave = new AbortController();
/** Who the pages are drawn for: nobody yet, null for one who must log in, or a user. @type {import("./rights.js").Viewer | null | undefined} */
let current;
/** @type {number | undefined} */
let heardAt;
/** The tabs of one server share a login, and tell each other when it changes. */
const otherTabs = new BroadcastChannel("oncelog-login");

/** @returns {void} */
function toggleTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.setItem("oncelog-theme", root.dataset.theme);
  } catch {
    // The choice then lasts until the page is closed.
  }
}

/** @param {string} part of an address @returns {string} */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {boolean} [keepForms] @returns {void} */
function route(keepForms) {
  if (current === undefined) return;
  leave.abort();
  leave = new AbortController();
  if (!keepForms) for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const [address, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [id, ...path] = address.split("/").map(decode);
  const page = { main, path, query: new URLSearchParams(query), signal: leave.signal };
  const section = sections.find((s) => s.id === id);
  update(nav, sections.filter((s) => s.offered?.() ?? true).map((s) => h("a", { href: href(s.id), "aria-current": s === section && "page" }, icon(s.outline), s.label)));
  document.body.classList.toggle("logged-out", !current);
  main.replaceChildren(banner);
  if (!current) loginPage(page, loginChanged);
  else if (section) section.show(page);
  else main.append(heading("No such page", ""), empty("There is nothing at this address", h("a", { href: href("") }, "Go to the overview")));
}

/** @returns {Promise<void>} */
function loginChanged() {
  otherTabs.postMessage(null);
  return checkViewer();
}

/** @returns {Promise<import("./rights.js").Viewer | null>} */
async function getViewer() {
  try {
    const { now: time, ...rest } = await rpc("ConsoleService/GetViewer");
    setClock(time);
    return rest;
  } catch (error) {
    if (error instanceof Failure && error.status === 401) return null;
    throw error;
  }
}

/** Starts the page again if its user or their rights have changed. @param {import("./rights.js").Viewer | null} next @returns {void} */
function showViewer(next) {
  heardAt = next ? now() : undefined;
  main.classList.remove("offline");
  report(viewer);
  const before = current;
  current = next;
  const logOut = () => call("v1/logout", {}).then(loginChanged, (error) => notify(error.message));
  update(viewer, h("span", { class: "muted" }, [next?.user, next?.node && `node ${next.node}`].filter(Boolean).join(" on ")), next?.user && button("Log out", logOut, "quiet"));
  // Behind a balancer, any node may answer.
  if (JSON.stringify(before && { ...before, node: 0 }) === JSON.stringify(next && { ...next, node: 0 })) return;
  if (before?.user && next?.user && before.user !== next.user) notify(`Another tab has logged in as ${next.user}, and so this one is ${next.user} too.`, true);
  setViewer(next ?? { limited: true });
  route(!!next && before?.user === next.user);
}

/** @param {unknown} error @returns {void} */
function showOffline(error) {
  main.classList.add("offline");
  report(viewer, error, heardAt);
}

document.body.append(
  button("Skip to the page", () => main.focus(), "skip"),
  h("aside", {},
    h("a", { class: "brand", href: href("") }, h("img", { src: "console/logo.svg", alt: "" }), "oncelog"),
    nav,
    h("footer", {}, viewer, h("button", { class: "quiet", "aria-label": "Switch between light and dark", title: "Light or dark", onclick: toggleTheme },
      icon("M20 14a8 8 0 1 1-10-10 7 7 0 0 0 10 10z")))),
  main,
  h("div", { id: "notices", role: "status" }));

addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
// This is also what tells every page, even one that asks nothing more itself, that the server has gone.
const checkViewer = poll(new AbortController().signal, getViewer, showViewer, showOffline, retryMs);
otherTabs.onmessage = checkViewer;
