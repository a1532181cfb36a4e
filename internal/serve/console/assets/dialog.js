// Forms that open over the page, and brief notices.

import { Failure } from "./api.js";
import { h, update } from "./dom.js";
import { button, problem, valuesOf } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} action
 * @property {boolean} [danger]
 * @property {boolean} [reads] submit changes nothing
 * @property {string} [unsure] what to say when a change may or may not have been made
 */

/** @typedef {() => void} Step what follows once a form has closed, such as the next form */

/**
 * Opens a form. It closes once submit succeeds, and shows the reason if it fails.
 * A change that has been sent cannot be cancelled, so its outcome is told even if the form is closed first.
 * @param {Question} question
 * @param {Child[]} content
 * @param {(values: Record<string, string>) => Promise<Step | void>} submit
 * @returns {void}
 */
export function ask({ title, action, danger, reads, unsure = "It may have been done all the same. Check before you try again." }, content, submit) {
  const status = h("div", {});
  const go = h("button", { class: danger ? "danger solid" : "primary" }, action);
  const cancel = button("Cancel", () => dialog.close());
  const form = h("form", { onsubmit: send }, h("h2", {}, title), ...content, status, h("footer", {}, cancel, go));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  /** @param {Event} event @returns {Promise<void>} */
  async function send(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    update(status, h("p", { role: "status" }, reads ? "Asking the server…" : "This has been sent, and closing does not take it back."));
    if (!reads) cancel.textContent = "Close";
    try {
      const next = await submit(valuesOf(form));
      const wanted = dialog.open;
      dialog.close();
      if (wanted) next?.();
      else if (next && !reads) notify(`${action}: nothing was changed.`, true);
    } catch (error) {
      const doubt = !reads && error instanceof Failure && error.unsure && unsure;
      if (dialog.open) update(status, problem(error, doubt));
      else if (!reads) notify(`${action}: ${error instanceof Error ? error.message : error} ${doubt || ""}`, true);
      if (!doubt) cancel.textContent = "Cancel";
    }
    go.ariaDisabled = null;
  }
  document.body.append(dialog);
  dialog.showModal();
  if (!form.querySelector("input:not([type=checkbox]), textarea, select")) cancel.focus(); // So that a second Enter does no harm.
}

/**
 * Asks before something that cannot be undone.
 * @param {string} title
 * @param {string} consequence
 * @param {string} action
 * @param {() => Promise<Step | void>} proceed
 * @returns {void}
 */
export function confirm(title, consequence, action, proceed) {
  ask({ title, action, danger: true }, [h("p", {}, consequence)], proceed);
}

/** @param {string} text @param {boolean} [lasting] it stays until it is dismissed @returns {void} */
export function notify(text, lasting) {
  /** @type {HTMLElement} */
  const notice = h("div", { class: "notice" }, text, lasting && button("Dismiss", () => notice.remove()));
  document.querySelector("#notices")?.append(notice);
  if (!lasting) setTimeout(() => notice.remove(), 5000);
}
