// The frame around users, ACLs and quotas.

import { h } from "../dom.js";
import { may } from "../rights.js";
import { heading, href } from "../ui.js";
import { aclsTab } from "./acls.js";
import { quotasTab } from "./quotas.js";
import { usersTab } from "./users.js";

/** @type {{id: string, label: string, needs: import("../rights.js").Operation, show: (page: import("../ui.js").Page) => void}[]} */
const tabs = [
  { id: "users", label: "Users", needs: "describe", show: usersTab },
  { id: "acls", label: "ACLs", needs: "describe", show: aclsTab },
  { id: "quotas", label: "Quotas", needs: "describe-configs", show: quotasTab },
];

/** @returns {typeof tabs} */
export const accessTabs = () => tabs.filter((t) => may(t.needs, "cluster"));

/** @param {import("../ui.js").Page} page @returns {void} */
export function accessPage(page) {
  const tab = tabs.find(({ id }) => id === page.path[0]) ?? accessTabs()[0] ?? tabs[0];
  page.main.append(heading("Access", "Who may log in, what they may do, and how fast."),
    h("nav", { class: "tabs", "aria-label": "Kinds of access" }, accessTabs().map((t) => h("a", { href: href("access", t.id), "aria-current": t === tab && "page" }, t.label))));
  tab.show(page);
}
