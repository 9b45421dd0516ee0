// Building elements. Users' text only ever becomes a text node or an attribute's value, never markup.

const CONTROL_CODES = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** The text with its control codes spelled out, so that none hides or reorders anything. */
export function escapeControlCodes(text) {
  return text.replace(/\r(?=\n|$)/g, "").replace(CONTROL_CODES, (code) => {
    const hex = code.charCodeAt(0).toString(16);
    return hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`;
  });
}

/** `createElement("p.note", {title}, ...children)`. Keys that start with `on` are listeners. */
export function createElement(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return populateElement(document.createElement(tag), classes, attributes, children);
}

export function createSvgElement(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

function populateElement(node, classes, attributes, children) {
  if (classes.length) node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") for (const each in value) node.style.setProperty(each, value[each]);
    else if (value !== false && value != null) node.setAttribute(key, value);
  }
  return setChildren(node, ...children);
}

/** Replace a node's children. Lists are flattened, and `false` and null are left out. */
export function setChildren(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child !== false && child != null);
  node.replaceChildren();
  for (const child of kept) node.append(typeof child === "string" ? escapeControlCodes(child) : child);
  return node;
}

export function formatCount(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** The index that an arrow key, Home or End leads to. It is undefined for any other key. */
export function getStepIndex(event, index, length) {
  const forward = event.target.matches(":dir(rtl)") ? -1 : 1;
  const steps = { ArrowRight: forward, ArrowLeft: -forward, ArrowDown: 1, ArrowUp: -1, Home: -length, End: length };
  if (!(event.key in steps) || event.altKey || event.ctrlKey || event.metaKey) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(length - 1, index + steps[event.key]));
}
