// Copying rows. Their cells are laid out in a grid, which a browser would copy as a line each.

import { button, visible } from "./dom.js";

/**
 * Gives a row the line that stands for it in the text report.
 * @template {HTMLElement} Row
 * @param {Row} row
 * @param {string} line
 */
export function copiedAs(row, line) {
  row.dataset.line = visible(line);
  return row;
}

/**
 * @param {Element} parent
 * @param {(row: HTMLElement) => boolean} isWanted
 */
function copiedLines(parent, isWanted) {
  const rows = /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("[data-line]")]);
  return rows.filter((row) => row.checkVisibility() && isWanted(row)).map((row) => `${row.dataset.line}\n`);
}

/** A button that copies the cause that it stands in, for those who cannot drag over it. */
export function copyButton() {
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(copiedLines(copy.closest(".cause") ?? copy, () => true).join(""));
    copy.textContent = "Copied";
  });
  copy.addEventListener("blur", () => (copy.textContent = "Copy"));
  return Object.assign(copy, { className: "copy", hidden: !navigator.clipboard });
}

document.addEventListener("copy", (event) => {
  const selection = getSelection();
  if (!selection?.rangeCount) return;
  // A part of one cell, or more than one section, is copied as it is.
  const range = selection.getRangeAt(0);
  const shared = range.commonAncestorContainer;
  const section = shared instanceof Element && shared.closest("section");
  const lines = section ? copiedLines(section, (row) => range.intersectsNode(row)) : [];
  if (lines.length === 0) return;
  event.clipboardData?.setData("text/plain", lines.join(""));
  event.preventDefault();
});
