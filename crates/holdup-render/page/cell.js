// What a table shows for a JSON value. Sorting and filtering go by the same text.

import { duration, frameName } from "./dom.js";

/** Numbers that name something, and so take no thousands separators. */
const IDS = new Set(["tid", "pid", "cpu"]);
/** A closed stack shows this many of its innermost frames. */
const FRAMES_SHOWN = 3;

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
 * @returns {value is Frame[]}
 */
export function isStack(key, value) {
  return key.endsWith("stack") && isRows(value);
}

/** @param {Frame[]} stack */
function stackSummary(stack) {
  // Where there are user frames, the kernel's say little more than the system call's name.
  const user = stack.filter((frame) => !frame.kernel);
  const frames = (user.length > 0 ? user : stack).slice(-FRAMES_SHOWN).reverse();
  return frames.map(frameName).join(" < ");
}

/**
 * An object's entries, with a name in front of each number that has no unit to explain it.
 * @param {object} object
 * @returns {[label: string, key: string, value: unknown][]}
 */
export function cellParts(object) {
  const label = (/** @type {string} */ key, /** @type {unknown} */ value) =>
    typeof value === "number" && !/(^|_)[nu]s$/.test(key) ? `${key}${IDS.has(key) ? "" : ":"} ` : "";
  return Object.entries(object).map(([key, value]) => [label(key, value), key, value]);
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {string}
 */
export function cellText(key, value) {
  if (typeof value === "number") {
    if (/(^|_)ns$/.test(key)) return duration(value);
    if (/(^|_)us$/.test(key)) return duration(value * 1e3);
    return IDS.has(key) ? String(value) : value.toLocaleString("en");
  }
  if (isStack(key, value)) return stackSummary(value);
  if (isRows(value)) return String(value.length);
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value === "boolean") return value ? "yes" : "";
  if (value === null || typeof value !== "object") return String(value ?? "");
  return cellParts(value).map(([label, inner, part]) => label + cellText(inner, part)).join(" ");
}
