import { rpc } from "../api.js";
import { ask, confirm, notify } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { live } from "../live.js";
import { may, userName } from "../rights.js";
import { table } from "../table.js";
import { badge, button, card, empty, field, href, input, muted, nameFilter, offer, rowButton, select, visible } from "../ui.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {import("../ui.js").Page} Page */
/** @typedef {{user: string, host?: string, operation: string, deny?: boolean, resourceType: string, resource: string, prefixed?: boolean}} ACL */

const operations = ["read", "write", "create", "delete", "alter", "describe", "describe-configs", "alter-configs", "all"];

/** @type {[string, string][]} */
const types = [["topic", "Topic"], ["group", "Group, cursor or queue"], ["transactional-id", "Transactional ID"], ["id-set", "ID set"], ["cluster", "The cluster"]];

/** @param {Page} page @returns {Promise<{users: import("./users.js").User[], acls: ACL[]}>} */
export async function listAccess(page) {
  const [{ users = [] }, { acls = [] }] = await Promise.all([rpc("AccessService/ListUsers", {}, page.signal), rpc("AccessService/ListACLs", {}, page.signal)]);
  return { users, acls };
}

/** @returns {HTMLElement | false} */
export const notEnforced = () => !userName() && h("p", { class: "hint" }, "This server runs without --auth, so anyone who reaches it may do anything. Users and ACLs are stored, and not enforced.");

/** @param {ACL} acl @returns {[kind: string, name: string]} */
function target({ resourceType: type, resource, prefixed }) {
  if (type === "cluster") return ["the cluster", ""];
  return prefixed ? [`each ${type} that starts with `, resource] : resource === "*" ? [`every ${type}`, ""] : [`${type} `, resource];
}

/** @param {ACL} acl @returns {string} */
export const describeACL = (acl) =>
  `${acl.deny ? "Deny" : "Allow"} ${acl.user === "*" ? "every user" : acl.user} ${acl.operation} on ${target(acl).join("")}${acl.host === "*" ? "" : ` from ${acl.host}`}`;

/** @param {string} user to begin with @param {() => unknown} changed @returns {void} */
function add(user, changed) {
  ask({ title: "Add ACLs", action: "Add" }, [
    h("div", { class: "fields" },
      field("User", input("user", { required: true, value: user }), "* is every user."),
      field("Effect", select("effect", [["allow", "Allow"], ["deny", "Deny"]]), "A denial wins."),
      field("On", select("resourceType", types)),
      field("Name", input("name"), "* is all, and orders* is a prefix. Leave it empty for the cluster.")),
    h("fieldset", {}, h("legend", {}, "Operations"), operations.map((name) => h("label", { class: "choice" }, input(name, { type: "checkbox" }), name))),
    field("Only from the IP address", input("host", { placeholder: "Any" })),
    h("p", {}, "Whoever may alter the cluster is as strong as an admin."),
  ], async (values) => {
    const name = values.name.trim();
    const prefixed = name !== "*" && name.endsWith("*");
    const acls = operations.filter((operation) => values[operation]).map((operation) => ({
      user: values.user.trim().replace(/^User:/, ""), host: values.host.trim(), operation, deny: values.effect === "deny",
      resourceType: values.resourceType, resource: prefixed ? name.slice(0, -1) : name, prefixed,
    }));
    if (acls.length === 0) throw new Error("Choose at least one operation.");
    await rpc("AccessService/AddACLs", { acls });
    notify(`Added ${plural(acls.length, "ACL")}.`);
    changed();
  });
}

/** @param {ACL} acl @param {() => unknown} changed @returns {void} */
function remove(acl, changed) {
  const effect = acl.deny ? "Without this denial, other ACLs may allow it at once." : "Unless another ACL allows it, clients that need this right are refused at once.";
  confirm("Remove this ACL?", `${describeACL(acl)}. ${effect}`, "Remove ACL", async () => {
    const { removed } = await rpc("AccessService/RemoveACLs", { acls: [acl] });
    notify(removed ? "Removed the ACL." : "That ACL had been removed already.");
    changed();
  });
}

/** @param {Page} page @returns {void} */
export function aclsTab(page) {
  const [allowed, only] = [may("alter", "cluster"), page.query.get("user") ?? ""];
  offer(page, allowed && button("Add ACLs", () => add(only, refresh), "primary"));
  const filter = nameFilter(page, "ACLs", () => refresh());
  const refresh = live(page, async () => {
    const { users, acls } = await listAccess(page);
    const byName = new Map(users.map((u) => [u.name, u]));
    /** @param {ACL} acl @returns {Child} */
    const who = ({ user }) => (user === "*" ? muted("every user") : [h("span", { class: "name" }, visible(user)), " ",
      !byName.has(user) ? badge("has no password here") : byName.get(user)?.admin && badge("no effect on an admin", "warn")]);
    const shown = acls.filter((acl) => (!only || acl.user === only || acl.user === "*") && describeACL(acl).toLowerCase().includes(filter()));
    const none = acls.length > 0 ? empty("No ACL matches", "What no ACL allows is denied.") : empty("No ACLs yet", "Under --auth, only admins may do anything until one allows it.");
    return [
      notEnforced(),
      only && h("p", { class: "muted" }, `Those that apply to ${only}. `, h("a", { href: href("access", "acls") }, "Show all")),
      card("", shown.length === 0 ? none : table([
        ["User", who, "notes"],
        ["Effect", (acl) => (acl.deny ? badge("deny", "bad") : badge("allow", "good"))],
        ["Operation", (acl) => acl.operation],
        ["On", (acl) => [muted(target(acl)[0]), h("span", { class: "name" }, visible(target(acl)[1]))], "notes"],
        ["From", (acl) => (acl.host === "*" ? muted("anywhere") : acl.host)],
        ["", (acl) => allowed && rowButton("Remove", describeACL(acl), () => remove(acl, refresh)), "number"],
      ], shown)),
    ];
  });
}
