// Building and updating elements. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

const handlers = /** @type {const} */ (["onclick", "onsubmit", "onchange", "ontoggle"]);

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children.flat(2).flatMap((child) => {
    if (child instanceof Node) return [child];
    return child === false || child === null || child === undefined || child === "" ? [] : [new Text(String(child))];
  });
}

/**
 * Makes an HTML element.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * Makes an SVG element.
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes parent's children look like the given ones. It keeps the nodes that it can,
 * so a refresh disturbs neither the keyboard's focus nor a selection.
 * @param {Element} parent
 * @param {...Child} children
 * @returns {void}
 */
export function update(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, i) => {
    const current = parent.childNodes[i];
    if (!current) parent.append(next);
    else if (current.nodeName !== next.nodeName) current.replaceWith(next);
    else if (current instanceof Element && next instanceof Element) morph(current, next);
    else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} current @param {Element} next @returns {void} */
function morph(current, next) {
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  for (const name of handlers) Reflect.set(current, name, Reflect.get(next, name));
  update(current, [...next.childNodes]);
}
