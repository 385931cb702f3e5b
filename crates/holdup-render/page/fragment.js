// The view is kept in the URL's fragment, so that a link or a reload shows the same.

const fragment = new URLSearchParams(location.hash.slice(1));
/** Browsers limit how often a page may change its URL, and a drag would do it for every frame. */
const SAVE_DELAY_MS = 100;
let pendingSave = 0;

/** @param {string} key */
export function recall(key) {
  return fragment.get(key) ?? "";
}

/**
 * The numbers under a key. A link may have been edited, so there are none unless all are numbers.
 * @param {string} key
 */
export function recallNumbers(key) {
  const numbers = recall(key).split("_").filter(Boolean).map(Number);
  return numbers.every(Number.isFinite) ? numbers : [];
}

/**
 * @param {string} key Its first word is the id of its section.
 * @param {string | number[]} value An empty one stands for the view as the page opens.
 */
export function remember(key, value) {
  const text = typeof value === "string" ? value : value.join("_");
  if (text === recall(key)) return;
  fragment.delete(key);
  if (text) fragment.append(key, text);
  clearTimeout(pendingSave);
  pendingSave = setTimeout(() => {
    history.replaceState(null, "", location.href.split("#")[0] + (fragment.size > 0 ? `#${fragment}` : ""));
  }, SAVE_DELAY_MS);
}

/** Scrolls to the section that was changed last, and follows a link that is pasted later. */
export function followFragment() {
  const sections = [...fragment.keys()].map((key) => document.getElementById(key.split(".")[0]));
  sections.findLast(Boolean)?.scrollIntoView({ block: "nearest" });
  addEventListener("hashchange", () => location.reload());
}
