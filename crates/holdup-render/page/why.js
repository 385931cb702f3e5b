// The causes and the worst stalls of a `why` report.

import { button, disclosure, duration, el, frameList, meter, percent, section } from "./dom.js";

const CAUSES_AT_FIRST = 6;

/** @param {Cause} cause */
function chainOf(cause) {
  const links = cause.chain.map((link, index) => {
    const name = el("b", "", `${index > 0 ? "→ " : ""}${link.comm}`);
    const about = [link.tid && `tid ${link.tid}`, link.command].filter(Boolean).join(": ");
    const body = () => el("div", "", el("div", "frames faint", about), frameList(link.stack));
    return disclosure("link", [name, el("code", "", link.summary)], body);
  });
  return el("div", "chain", ...links);
}

/**
 * The largest few, and a button for more.
 * @param {Cause[]} causes
 * @param {number} total
 */
function causeList(causes, total) {
  const row = (/** @type {Cause} */ cause) => {
    const summary = [
      el("b", "number", percent(cause.ns / total)),
      el("span", "number", duration(cause.ns)),
      meter(cause.kind, cause.ns / total),
      el("span", "", cause.summary),
      el("span", "faint", cause.via.length > 1 ? cause.via.slice(0, 8).join(" → ") : ""),
    ];
    return disclosure("cause", summary, () => chainOf(cause));
  };
  const list = el("div");
  const more = button("", () => extend(50));
  const extend = (/** @type {number} */ count) => {
    list.append(...causes.slice(list.childElementCount, list.childElementCount + count).map(row));
    const rest = causes.slice(list.childElementCount);
    more.hidden = rest.length === 0;
    more.textContent = `${rest.length} smaller: ${duration(rest.reduce((sum, cause) => sum + cause.ns, 0))}`;
  };
  extend(Math.min(causes.filter((cause) => cause.ns >= total / 200).length, CAUSES_AT_FIRST) || 1);
  list.querySelector("details")?.setAttribute("open", "");
  more.style.marginTop = "6px";
  return el("div", "", list, more);
}

/** @param {WhyReport} report */
export function causesSection(report) {
  return section("causes", "Causes", [], causeList(report.causes.toSorted((a, b) => Number(a.idle ?? false) - Number(b.idle ?? false)), report.total_ns));
}

/**
 * @param {Stall[]} stalls
 * @param {(stall: Stall) => void} reveal
 */
export function stallsSection(stalls, reveal) {
  const row = (/** @type {Stall} */ stall) => {
    const [cause] = stall.causes;
    const summary = [
      el("span"),
      el("b", "number", duration(stall.ns)),
      meter(cause.kind, stall.ns / stalls[0].ns),
      el("span", "", cause.summary, ...stall.irqs_off.slice(0, 2).map((off) => el("p", "note", off.summary))),
      el("span", "faint", `${stall.comm} at ${(stall.start_ns / 1e9).toFixed(3)} s`),
    ];
    const element = disclosure("cause", summary, () => el("div", "chain", causeList(stall.causes, stall.ns)));
    element.addEventListener("toggle", () => element.open && reveal(stall));
    return element;
  };
  const hint = el("span", "faint", "Open one to see it in the timeline");
  return section("stalls", "Worst stalls", [hint], ...stalls.slice(0, 10).map(row));
}
