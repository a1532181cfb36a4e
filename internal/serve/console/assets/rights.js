// What the user may do. A page offers only that, and says when its list may be incomplete.

import { rpc } from "./api.js";
import { h } from "./dom.js";
import { empty } from "./ui.js";

/** @typedef {"topic" | "group" | "transactional-id" | "id-set" | "cluster"} Kind */
/** @typedef {"read" | "write" | "create" | "delete" | "alter" | "describe" | "describe-configs" | "alter-configs"} Operation */
/** @typedef {{allowed?: Operation[]}} Operations */
/** @typedef {{user?: string, node?: number, limited?: boolean, onSome?: Record<string, Operations>, onAll?: Record<string, Operations>}} Viewer */

const namesMax = 10_000;

/** @type {Viewer} */
let viewer = { limited: true };

/** @param {Viewer} next @returns {void} */
export function setViewer(next) {
  viewer = next;
}

/** @returns {string} who has logged in, or nothing on a server without --auth */
export const userName = () => viewer.user ?? "";

/** @param {Operations | undefined} operations @param {Operation} operation @returns {boolean} */
const allows = (operations, operation) => !viewer.limited || !!operations?.allowed?.includes(operation);

/** @param {Operation} operation @param {Kind} kind @returns {boolean} whether it is allowed on the cluster, or on some name of another kind */
export const may = (operation, kind) => allows(viewer.onSome?.[kind], operation);

/** @param {Kind} kind @returns {boolean} whether lists of that kind may leave some out */
export const hides = (kind) => !allows(viewer.onAll?.[kind], "describe");

/**
 * Asks what may be done to some resources.
 * @param {import("./ui.js").Page} page
 * @param {Kind} kind
 * @param {string[]} all their names
 * @returns {Promise<(operation: Operation, name: string) => boolean>}
 */
export async function rightsOn(page, kind, all) {
  /** @type {Map<string, Operations>} */
  const byName = new Map();
  for (let at = 0; viewer.limited && at < all.length; at += namesMax) {
    const names = all.slice(at, at + namesMax);
    const { rights } = await rpc("ConsoleService/GetRights", { type: kind, names }, page.signal);
    names.forEach((name, i) => byName.set(name, rights[i]));
  }
  return (operation, name) => allows(byName.get(name), operation);
}

/** @param {string} what @returns {string} */
const hidden = (what) => `Some ${what} may be hidden: ${viewer.user} sees only those that ACLs allow.`;

/** @param {string} what is listed @param {...Kind} kinds @returns {HTMLElement | false} a note for a page whose list may be incomplete */
export const hiddenNote = (what, ...kinds) => kinds.some(hides) && h("p", { class: "hint" }, hidden(what));

/**
 * Stands in for an empty list. It says that there are none only to a user who would see them.
 * @param {string} what is listed
 * @param {Kind} kind
 * @param {HTMLElement} none
 * @returns {HTMLElement}
 */
export const noneVisible = (what, kind, none) => (hides(kind) ? empty(`No ${what} that you may see`, "An admin can give you rights with oncelog acl add.") : none);
