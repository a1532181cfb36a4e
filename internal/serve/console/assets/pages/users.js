import { rpc, toBase64 } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { live } from "../live.js";
import { may, userName } from "../rights.js";
import { figure, table } from "../table.js";
import { badge, button, card, empty, field, href, input, muted, nameFilter, offer, rowButton } from "../ui.js";
import { describeACL, listAccess, notEnforced } from "./acls.js";

/** @typedef {import("./acls.js").ACL} ACL */
/** @typedef {{name: string, admin?: boolean, mechanisms?: string[]}} User */

/** @returns {HTMLElement} */
const passwordFields = () => h("div", { class: "fields" },
  field("Password", input("password", { type: "password", required: true, autocomplete: "new-password" })),
  field("Repeat it", input("repeated", { type: "password", required: true, autocomplete: "new-password" })));

/**
 * The server has one call both to add a user and to replace a password, so this checks which it would do.
 * @param {string} name
 * @param {boolean} exists
 * @param {Record<string, string>} values
 * @returns {Promise<void>}
 */
async function put(name, exists, { password, repeated, admin }) {
  if (password !== repeated) throw new Error("The two passwords differ.");
  /** @type {{users?: User[]}} */
  const { users = [] } = await rpc("AccessService/ListUsers");
  if (users.some((u) => u.name === name) !== exists) throw new Error(exists ? `${name} has been deleted.` : `There is a user ${name} already, whose password was left as it is.`);
  await rpc("AccessService/PutUser", { name, password: toBase64(password), admin: exists ? undefined : !!admin });
}

/** @param {string} name @returns {string | false} */
const own = (name) => name === userName() && " That is you, so you will be logged out.";

/** @param {() => unknown} changed @returns {void} */
const add = (changed) => ask({ title: "Add a user", action: "Add" }, [
  field("Name", input("name", { required: true }), "Letters, digits and . _ - @ +"), passwordFields(),
  h("label", { class: "choice" }, input("admin", { type: "checkbox" }), "Admin: may do everything, whatever the ACLs say"),
], async (values) => {
  await put(values.name.trim(), false, values);
  notify(`Added ${values.name.trim()}.`);
  changed();
});

/** @param {string} name @returns {void} */
const newPassword = (name) => ask({ title: `New password for ${name}`, action: "Set password", danger: true }, [
  h("p", {}, "The user's connections and sessions end, and the old password no longer works.", own(name)), passwordFields(),
], async (values) => {
  await put(name, true, values);
  notify(`${name} has a new password.`);
});

/** @param {string} name @param {ACL[]} acls those that go with it @param {() => unknown} changed @param {boolean} [again] they have changed since an earlier review @returns {void} */
function remove(name, acls, changed, again) {
  ask({ title: `Delete ${name}?`, action: "Delete user", danger: true }, [
    again && h("p", { class: "hint", role: "alert" }, "The user's ACLs have changed since you were asked, so nothing was done."),
    h("p", {}, `The user's connections and sessions end, and ${plural(acls.length, "ACL")} will be deleted too. Its quotas stay.`, own(name)),
    acls.length > 0 && h("ul", { class: "scroll", tabindex: 0 }, acls.map((acl) => h("li", {}, describeACL(acl)))),
  ], async () => {
    /** @type {{removed?: ACL[]}} */
    const { removed = [] } = await rpc("AccessService/DeleteUser", { name, dryRun: true });
    if (JSON.stringify(removed) !== JSON.stringify(acls)) return () => remove(name, removed, changed, true);
    await rpc("AccessService/DeleteUser", { name });
    notify(`Deleted ${name}.`);
    changed();
  });
}

/** @param {import("../ui.js").Page} page @returns {void} */
export function usersTab(page) {
  const allowed = may("alter", "cluster");
  offer(page, allowed && button("Add user", () => add(refresh), "primary"));
  const filter = nameFilter(page, "users", () => refresh());
  const refresh = live(page, async () => {
    const { users, acls } = await listAccess(page);
    const byUser = Map.groupBy(acls, (acl) => acl.user);
    const [shown, admins] = [users.filter((u) => u.name.toLowerCase().includes(filter())), users.filter((u) => u.admin).length];
    const none = users.length > 0 ? empty("No user matches", "Try a shorter filter.") : empty("No users yet", "Only those with a password are listed here.");
    return [notEnforced(), card("", shown.length === 0 ? none : table([
      ["User", (u) => [h("span", { class: "name" }, u.name), u.name === userName() && muted(" (you)")]],
      ["Role", (u) => (u.admin ? badge(admins === 1 ? "the only admin" : "admin", "warn") : badge("user"))],
      ["Passwords", (u) => u.mechanisms?.join(", ")],
      figure("Own ACLs", (u) => byUser.get(u.name)?.length, (n, u) => h("a", { href: `${href("access", "acls")}?${new URLSearchParams({ user: u.name })}` }, n)),
      ["", (u) => allowed && [rowButton("New password", `for ${u.name}`, () => newPassword(u.name)),
        !(u.admin && admins === 1) && rowButton("Delete", u.name, () => remove(u.name, byUser.get(u.name) ?? [], refresh))], "number"],
    ], shown))];
  });
}
