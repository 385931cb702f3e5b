// Elements and the text in them. Strings only ever become text nodes.

/**
 * Shows the characters that would hide or reorder text as escapes.
 * @param {string} text
 */
export function visible(text) {
  const escape = (/** @type {string} */ c) => {
    const hex = c.charCodeAt(0).toString(16).padStart(2, "0");
    return c <= "\x7f" ? `\\x${hex}` : `\\u{${hex}}`;
  };
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, escape);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function el(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return element;
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Node[]} tools What stands beside the title.
 * @param {Node[]} body
 */
export function section(id, title, tools, ...body) {
  const element = el("section", "", el("div", "bar", el("h2", "", title), ...tools), ...body);
  element.id = id;
  return element;
}

/**
 * @param {string} label
 * @param {() => void} action
 */
export function button(label, action) {
  const element = el("button", "", label);
  element.addEventListener("click", action);
  return element;
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => void} action
 */
export function searchBox(label, value, action) {
  const box = el("input");
  Object.assign(box, { type: "search", placeholder: label, ariaLabel: label, value });
  box.addEventListener("input", () => action(box.value));
  return box;
}

/**
 * A button that adds rows. The focus goes to the first of them, since the button may go away.
 * @param {() => HTMLElement | null | undefined} extend Returns the first new row.
 */
export function moreButton(extend) {
  const more = button("", () => {
    const first = extend();
    if (first && first.tabIndex < 0) first.tabIndex = -1;
    first?.focus();
  });
  more.className = "more";
  return more;
}

/**
 * An entry of a legend.
 * @param {string} tone
 * @param {string} label
 */
export function legendKey(tone, label = tone) {
  return el("span", `key faint ${tone}`, label);
}

/**
 * A disclosure whose body is made when it is first opened.
 * @param {string} className
 * @param {(Node | string)[]} summary
 * @param {() => Node} body
 */
export function disclosure(className, summary, body) {
  const element = el("details", className, el("summary", "", ...summary));
  element.addEventListener("toggle", () => element.append(body()), { once: true });
  return element;
}

/**
 * @param {string} tone
 * @param {number} fraction
 */
export function meter(tone, fraction) {
  const filled = el("div");
  filled.style.width = `${100 * fraction}%`;
  return el("div", `meter ${tone}`, filled);
}

/** @param {Frame} frame */
export function frameName(frame) {
  return frame.guessed ? `${frame.function} [guessed]` : frame.function;
}

/**
 * A stack, innermost first.
 * @param {Frame[]} stack
 */
export function frameList(stack) {
  const item = (/** @type {Frame} */ frame) => {
    const source = frame.file ? `  ${frame.file}:${frame.line ?? "?"}` : "";
    return el("li", frame.kernel ? "kernel" : "", frameName(frame), el("span", "faint", source));
  };
  return el("ol", "frames", ...stack.map(item).reverse());
}

/**
 * Three digits and a unit, as in the text reports.
 * @param {number} ns
 */
export function duration(ns) {
  const size = Math.abs(ns);
  if (size < 1e3) return `${Math.round(ns)} ns`;
  const [scale, unit] = size < 999.5e3 ? [1e3, "us"] : size < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  const scaled = size / scale;
  return `${(ns / scale).toFixed(Number(scaled < 99.95) + Number(scaled < 9.995))} ${unit}`;
}

/** @param {number} fraction */
export function percent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}
