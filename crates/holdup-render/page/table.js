// A sortable table for any list of JSON objects.

import { cellParts, cellText, isRows, isStack } from "./cell.js";
import { button, disclosure, el, frameList, moreButton, searchBox, section, visible } from "./dom.js";
import { recall, remember } from "./fragment.js";

const ROWS_AT_A_TIME = 100;
const HEADINGS = new Map([["comm", "Thread"], ["tid", "TID"], ["pid", "PID"], ["cpu", "CPU"]]);

/** @param {string} key */
export function heading(key) {
  const words = key.replace(/^[nu]s$/, "time").replace(/_[nu]s$/, "").replaceAll("_", " ");
  return HEADINGS.get(key) ?? words.charAt(0).toUpperCase() + words.slice(1);
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {Node | string}
 */
function cellContent(key, value) {
  const text = cellText(key, value);
  if (isStack(key, value)) return disclosure("", [text], () => frameList(value));
  if (isRows(value)) return disclosure("", [text], () => table(value, null).element);
  if (value === null || typeof value !== "object" || Array.isArray(value)) return text;
  return el("div", "", ...cellParts(value).map(([label, inner, part]) => el("div", "", label, cellContent(inner, part))));
}

/**
 * Rows in the order of a column, with its empty cells last either way.
 * @param {Row[]} rows
 * @param {string} key
 * @param {boolean} isDescending
 */
function sortedBy(rows, key, isDescending) {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const cells = rows.map((row) => ({ row, value: row[key], text: cellText(key, row[key]) }));
  cells.sort((a, b) => {
    const order = typeof a.value === "number" && typeof b.value === "number" ? a.value - b.value : compare(a.text, b.text);
    return Number(a.text === "") - Number(b.text === "") || (isDescending ? -order : order);
  });
  return cells.map((cell) => cell.row);
}

/**
 * @param {Row[]} all
 * @param {string | null} id Under which its order is kept in the URL.
 */
function table(all, id) {
  const keys = [...new Set(all.flatMap(Object.keys))].filter((key) => all.some((row) => cellText(key, row[key])));
  const isNumber = keys.map((key) => all.some((row) => typeof row[key] === "number"));
  const align = (/** @type {number} */ column) => (isNumber[column] ? "number" : "");
  const [body, found] = [el("tbody"), el("output", "faint")];
  let [sorted, shown, wanted] = [all, ROWS_AT_A_TIME, ""];
  const more = moreButton(() => {
    const before = shown;
    shown *= 4;
    fill();
    return body.rows[before];
  });
  /** @type {Map<Row, string>} */
  const texts = new Map();

  /** @param {Row} row */
  function matches(row) {
    if (!texts.has(row)) texts.set(row, keys.map((key) => visible(cellText(key, row[key]))).join("\n").toLowerCase());
    return texts.get(row)?.includes(wanted);
  }

  function fill() {
    const rows = wanted ? sorted.filter(matches) : sorted;
    const line = (/** @type {Row} */ row) =>
      el("tr", "", ...keys.map((key, column) => el("td", align(column), cellContent(key, row[key]))));
    body.replaceChildren(...rows.slice(0, shown).map(line));
    more.hidden = rows.length <= shown;
    more.textContent = `Show more of ${rows.length.toLocaleString("en")} rows`;
    found.value = wanted ? `${rows.length.toLocaleString("en")} of ${all.length.toLocaleString("en")} rows` : "";
  }

  /**
   * @param {number} column
   * @param {boolean} isDescending
   */
  function sort(column, isDescending) {
    heads.forEach((head) => (head.ariaSort = null));
    heads[column].ariaSort = isDescending ? "descending" : "ascending";
    sorted = sortedBy(all, keys[column], isDescending);
    if (id) remember(`${id}.sort`, `${isDescending ? "-" : ""}${keys[column]}`);
  }

  const heads = keys.map((key, column) => {
    const turn = () => {
      const { ariaSort } = heads[column];
      sort(column, ariaSort ? ariaSort === "ascending" : isNumber[column]);
      fill();
    };
    return el("th", align(column), button(heading(key), turn));
  });
  const order = id ? recall(`${id}.sort`) : "";
  const column = keys.indexOf(order.replace(/^-/, ""));
  if (column >= 0) sort(column, order.startsWith("-"));
  fill();
  return {
    element: el("div", "scroll", el("table", "", el("thead", "", el("tr", "", ...heads)), body), more),
    found,
    filter(/** @type {string} */ text) {
      wanted = text.toLowerCase();
      if (id) remember(`${id}.filter`, text);
      fill();
    },
  };
}

/**
 * @param {string} key
 * @param {Row[]} rows
 */
export function tableSection(key, rows) {
  const { element, found, filter } = table(rows, key);
  if (rows.length <= 10) return section(key, heading(key), [], element);
  const box = searchBox("Filter rows", recall(`${key}.filter`), filter);
  if (box.value) filter(box.value);
  return section(key, heading(key), [found, box], element);
}
