// Elements from data, and updates in place. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const FIELDS = ["INPUT", "SELECT", "TEXTAREA"];

/** `h("a.button", {href}, "Go")`. The attributes may be left out; children may nest or be false. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const { value, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  element.handlers = {};
  for (const [name, given] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = given;
    else if (isShown(given)) element.setAttribute(name, given === true ? "" : given);
  }
  element.append(...rest.flat(Infinity).filter(isShown));
  if (value !== undefined) element.value = value;
  return element;
}

const isShown = (given) => given !== null && given !== undefined && given !== false;
const keyOf = (node) => node.getAttribute?.("data-key") ?? "";
const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;

/** Give `parent` these children, touching only what differs, so focus and selection survive. */
export function update(parent, children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const wanted = [children].flat(Infinity).filter(isShown).map((fresh) => {
    const old = spare.get(kindOf(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  arrange(parent, wanted);
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
  }
  for (const name in { ...old.handlers, ...fresh.handlers }) old[name] = fresh.handlers[name];
  old.handlers = fresh.handlers;
  const { value } = fresh;
  update(old, [...fresh.childNodes]);
  // This also empties a field for files, so that the same file can be chosen again.
  if (FIELDS.includes(old.tagName) && old.value !== value) old.value = value;
  return old;
}

/** A node that is moved loses focus and selection, so the others move around that one. */
function arrange(parent, wanted) {
  if (wanted.every((node, index) => parent.childNodes[index] === node)) return;
  const held = [document.activeElement, getSelection().anchorNode];
  const pivot = held.map((at) => wanted.find((node) => node.contains(at))).find(Boolean);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === pivot) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
