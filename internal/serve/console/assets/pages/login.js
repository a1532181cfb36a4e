import { call } from "../api.js";
import { h, update } from "../dom.js";
import { field, input, problem, valuesOf } from "../ui.js";

/** @param {import("../ui.js").Page} page @param {() => unknown} loggedIn @returns {void} */
export function loginPage(page, loggedIn) {
  document.title = "Log in · oncelog";
  const status = h("div", {});
  const user = input("user", { required: true, autocomplete: "username" });
  /** @param {Event} event @returns {void} */
  function submit(event) {
    event.preventDefault();
    call("v1/login", valuesOf(form)).then(loggedIn, (error) => update(status, problem(error)));
  }
  const form = h("form", { class: "card login", onsubmit: submit },
    h("img", { src: "console/logo.svg", alt: "" }),
    h("h1", {}, "Log in to oncelog"),
    field("User", user),
    field("Password", input("password", { type: "password", required: true, autocomplete: "current-password" })),
    status,
    h("button", { class: "primary" }, "Log in"));
  page.main.append(form);
  user.focus();
}
