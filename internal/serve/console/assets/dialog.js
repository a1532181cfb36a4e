// Forms that open over the page, and brief notices.

import { h, update } from "./dom.js";
import { button, problem, valuesOf } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * Opens a form. It closes once submit succeeds, and shows the reason if it fails.
 * @param {{title: string, action: string, danger?: boolean}} labels
 * @param {Child[]} content
 * @param {(values: Record<string, string>) => Promise<unknown>} submit
 * @returns {void}
 */
export function ask({ title, action, danger }, content, submit) {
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
    try {
      await submit(valuesOf(form));
      dialog.close();
    } catch (error) {
      update(status, problem(error));
    }
    go.ariaDisabled = null;
  }
  document.body.append(dialog);
  dialog.showModal();
  if (!form.querySelector("input, textarea, select")) cancel.focus(); // So that a second Enter does no harm.
}

/**
 * Asks before something that cannot be undone.
 * @param {string} title
 * @param {string} consequence
 * @param {string} action
 * @param {() => Promise<unknown>} proceed
 * @returns {void}
 */
export function confirm(title, consequence, action, proceed) {
  ask({ title, action, danger: true }, [h("p", {}, consequence)], proceed);
}

/** @param {string} text @returns {void} */
export function notify(text) {
  const notice = h("div", { class: "notice" }, text);
  document.querySelector("#notices")?.append(notice);
  setTimeout(() => notice.remove(), 5000);
}
