// A sortable table for any list of JSON objects.

import { button, disclosure, duration, el, frameList, searchBox, section } from "./dom.js";

const ROWS_AT_A_TIME = 100;
/** Numbers that name something, and so take no thousands separators. */
const IDS = new Set(["tid", "pid", "cpu"]);

/** @param {string} key */
export function heading(key) {
  const words = key.replace(/^[nu]s$/, "time").replace(/_[nu]s$/, "").replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/**
 * @param {unknown} value
 * @returns {value is Row[]}
 */
export function isRows(value) {
  return Array.isArray(value) && value.length > 0 && typeof value[0] === "object";
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {Node | string}
 */
function cellContent(key, value) {
  if (typeof value === "number") {
    if (/(^|_)ns$/.test(key)) return duration(value);
    if (/(^|_)us$/.test(key)) return duration(value * 1e3);
    return IDS.has(key) ? String(value) : value.toLocaleString("en");
  }
  if (isRows(value) && key.endsWith("stack")) {
    const stack = /** @type {Frame[]} */ (/** @type {unknown} */ (value));
    const innermost = stack.findLast((frame) => !frame.kernel) ?? stack[stack.length - 1];
    return disclosure("", [innermost.function], () => frameList(stack));
  }
  if (isRows(value)) return disclosure("", [String(value.length)], () => table(value).element);
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value === "boolean") return value ? "yes" : "";
  if (value !== null && typeof value === "object") {
    const parts = Object.entries(value).map(([inner, part]) => el("div", "", cellContent(inner, part)));
    return el("div", "", ...parts);
  }
  return String(value ?? "");
}

/**
 * Numbers largest first, text from A on, and empty cells last.
 * @param {unknown} a
 * @param {unknown} b
 */
function compare(a, b) {
  if (typeof a === "number" && typeof b === "number") return b - a;
  return Number(a == null) - Number(b == null) || String(a).localeCompare(String(b));
}

/** @param {Row[]} all */
function table(all) {
  const keys = [...new Set(all.flatMap(Object.keys))].filter((key) => all.some((row) => row[key] !== null));
  const isNumber = keys.map((key) => all.some((row) => typeof row[key] === "number"));
  const align = (/** @type {number} */ column) => (isNumber[column] ? "number" : "");
  const sorted = [...all];
  const body = el("tbody");
  let [shown, wanted] = [ROWS_AT_A_TIME, ""];
  const more = button("", () => {
    shown *= 4;
    fill();
  });

  function fill() {
    const matches = (/** @type {Row} */ row) => JSON.stringify(Object.values(row)).toLowerCase().includes(wanted);
    const rows = wanted ? sorted.filter(matches) : sorted;
    const line = (/** @type {Row} */ row) =>
      el("tr", "", ...keys.map((key, column) => el("td", align(column), cellContent(key, row[key]))));
    body.replaceChildren(...rows.slice(0, shown).map(line));
    more.hidden = rows.length <= shown;
    more.textContent = `Show more of ${rows.length.toLocaleString("en")} rows`;
  }

  const heads = keys.map((key, column) => {
    const head = el("th", align(column), heading(key));
    Object.assign(head, { ariaSort: "none", tabIndex: 0 });
    const sort = () => {
      const [first, second] = isNumber[column] ? ["descending", "ascending"] : ["ascending", "descending"];
      const sign = head.ariaSort === first ? -1 : 1;
      heads.forEach((other) => (other.ariaSort = "none"));
      head.ariaSort = sign > 0 ? first : second;
      sorted.sort((a, b) => sign * compare(a[key], b[key]));
      fill();
    };
    head.addEventListener("click", sort);
    head.addEventListener("keydown", (event) => event.key === "Enter" && sort());
    return head;
  });
  fill();
  return {
    element: el("div", "scroll", el("table", "", el("thead", "", el("tr", "", ...heads)), body), more),
    filter(/** @type {string} */ text) {
      wanted = text;
      fill();
    },
  };
}

/**
 * @param {string} key
 * @param {Row[]} rows
 */
export function tableSection(key, rows) {
  const { element, filter } = table(rows);
  return section(key, heading(key), rows.length > 10 ? [searchBox("Filter rows", filter)] : [], element);
}
