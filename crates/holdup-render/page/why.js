// The causes and the worst stalls of a `why` report.

import { copiedAs, copyButton } from "./copy.js";
import { disclosure, duration, el, frameList, meter, moreButton, percent, section, visible } from "./dom.js";
import { recall, recallNumbers, remember } from "./fragment.js";

const [CAUSES_AT_FIRST, STALLS_AT_FIRST, MORE_AT_A_TIME] = [6, 10, 50];
/** Where the text report starts a chain's lines. */
const CHAIN_INDENT = " ".repeat(8);

/**
 * A share as the text report has it.
 * @param {number} fraction
 */
export function textShare(fraction) {
  return fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
}

/**
 * A step's command line, unless the step before it has the same.
 * @param {Cause} cause
 * @param {number} index
 */
function ownCommand({ chain }, index) {
  return index > 0 && chain[index].command !== chain[index - 1].command ? chain[index].command : undefined;
}

/** @param {Cause} cause */
export function chainOf(cause) {
  const names = cause.chain.map(({ comm, tid }, index) => (index > 0 ? `-> ${comm}${tid ? ` ${tid}` : ""}` : comm));
  const width = Math.max(...names.map((name) => visible(name).length));
  const asText = (/** @type {string} */ name, /** @type {string} */ text) => `${CHAIN_INDENT}${visible(name).padEnd(width)}  ${text}`;
  const remark = (/** @type {string} */ text) => copiedAs(el("div", "remark", el("code", "faint", text)), asText("", text));
  const frames = (/** @type {Frame[]} */ stack) => {
    const list = frameList(stack);
    for (const item of list.querySelectorAll("li")) copiedAs(item, asText("", `  ${item.textContent}`));
    return list;
  };
  const rows = cause.chain.flatMap((link, index) => {
    const about = [link.tid && `tid ${link.tid}`, link.command].filter(Boolean).join(": ");
    const body = () => el("div", "", el("div", "frames faint", about), frames(link.stack));
    const step = disclosure("link", [el("b", "", names[index]), " ", el("code", "", link.summary)], body);
    copiedAs(/** @type {HTMLElement} */ (step.firstChild), asText(names[index], link.summary));
    const command = link.summary.startsWith("$ ") ? undefined : ownCommand(cause, index);
    return command ? [step, remark(`$ ${command}`)] : [step];
  });
  const blocker = (cause.by_stack ?? []).slice(-4).reverse().map((frame) => frame.function);
  if (blocker.length > 0) rows.push(remark(`has interrupts off in ${blocker.join(" < ")}`));
  for (const hot of cause.hottest ?? []) {
    const isInTitle = cause.summary.split(" ").includes(hot.function);
    if (!isInTitle && (hot === cause.hottest?.[0] || hot.ns >= cause.ns / 10)) {
      rows.push(remark(`${textShare(hot.ns / cause.ns)} of that is in ${hot.function}`));
    }
  }
  const chain = el("div", "chain", ...rows, copyButton());
  chain.style.setProperty("--names", `${width}ch`);
  return chain;
}

/**
 * The first rows of a list, and a button for more.
 * @template Item
 * @param {Item[]} items
 * @param {number} atFirst
 * @param {(item: Item, index: number) => HTMLElement} row
 * @param {(rest: Item[]) => string} describeRest
 */
export function growingList(items, atFirst, row, describeRest) {
  const list = el("div");
  const extend = (/** @type {number} */ count) => {
    const before = list.childElementCount;
    list.append(...items.slice(before, before + count).map((item, index) => row(item, before + index)));
    const rest = items.slice(list.childElementCount);
    Object.assign(more, { hidden: rest.length === 0, textContent: describeRest(rest) });
    return list.children[before]?.querySelector("summary");
  };
  const more = moreButton(() => extend(MORE_AT_A_TIME));
  extend(atFirst);
  return el("div", "", list, more);
}

/**
 * Keeps in the URL which rows of a list are open.
 * @param {string | null} key
 * @param {number[]} atFirst
 */
export function openRows(key, atFirst) {
  const open = new Set(key && recall(key) ? recallNumbers(key).filter((index) => index >= 0) : atFirst);
  return {
    /** How many rows it takes to show all that are open. */
    count: Math.max(-1, ...open) + 1,
    /**
     * @param {HTMLDetailsElement} row
     * @param {number} index
     * @param {() => void} [onOpen] Called when the user opens it, and not when the URL does.
     */
    watch(row, index, onOpen) {
      row.open = open.has(index);
      row.addEventListener("toggle", () => {
        if (row.open === open.has(index)) return;
        if (row.open) open.add(index);
        else open.delete(index);
        if (key) remember(key, `${[...open]}` === `${atFirst}` ? [] : open.size > 0 ? [...open] : [-1]);
        if (row.open) onOpen?.();
      });
      return row;
    },
  };
}

/**
 * As in the text, waiting for new work comes last and is left out of the shares.
 * @param {Cause[]} causes
 * @param {number} whole
 * @param {string | null} key
 */
export function causeList(causes, whole, key) {
  const sum = (/** @type {Cause[]} */ some) => some.reduce((sum, cause) => sum + cause.ns, 0);
  const [working, idle] = [causes.filter((cause) => !cause.idle), causes.filter((cause) => cause.idle)];
  const total = whole - sum(idle);
  const open = openRows(key, [0]);
  const row = (/** @type {Cause} */ cause, /** @type {number} */ index) => {
    const summary = [
      el("b", "number", cause.idle ? "idle" : percent(cause.ns / total)),
      el("span", "number", duration(cause.ns)),
      cause.idle ? el("span") : meter(cause.kind, cause.ns / total),
      el("span", "", cause.summary),
      el("span", "faint", routeOf(cause)),
    ];
    const element = disclosure("cause", summary, () => chainOf(cause));
    const share = cause.idle ? "idle" : textShare(cause.ns / total);
    const line = `${share.padStart(5)} ${duration(cause.ns).padStart(8)}  ${cause.summary}`;
    copiedAs(/** @type {HTMLElement} */ (element.firstChild), line);
    return open.watch(element, index);
  };
  const describeRest = (/** @type {Cause[]} */ rest) => {
    const [smaller, waits] = [rest.filter((cause) => !cause.idle), rest.filter((cause) => cause.idle)];
    const parts = [
      smaller.length > 0 && `${smaller.length} smaller: ${duration(sum(smaller))}`,
      waits.length > 0 && `waiting for new work, which is left out of the shares: ${duration(sum(waits))}`,
    ];
    return parts.filter(Boolean).join("; ");
  };
  const large = Math.min(working.filter((cause) => cause.ns >= total / 200).length, CAUSES_AT_FIRST);
  return growingList([...working, ...idle], Math.max(large, open.count, 1), row, describeRest);
}

/** @param {Cause} cause */
export function routeOf({ via }) {
  const names = via.length > 8 ? [...via.slice(0, 3), "...", ...via.slice(-4)] : via;
  return via.length > 1 ? names.join(" -> ") : "";
}

/** @param {WhyReport} report */
export function causesSection(report) {
  return section("causes", "Causes", [], causeList(report.causes, report.total_ns, "causes.open"));
}

/**
 * The subject, and the threads of the causes that have a fiftieth of the stall or more.
 * @param {Stall} stall
 * @param {WhyReport["threads"]} threads
 */
export function threadsOf(stall, threads) {
  // A cause that several threads share has only their name.
  const ids = (/** @type {string | undefined} */ comm, /** @type {number | undefined} */ tid) =>
    tid ?? threads.filter((thread) => thread.comm === comm).map((thread) => Number(thread.tid));
  const causes = stall.causes.filter((cause, index) => index === 0 || cause.ns >= stall.ns / 50);
  const tids = causes.flatMap((cause) => [...cause.chain.map((link) => ids(link.comm, link.tid)), ids(cause.by, cause.by_tid)]);
  return [...new Set([stall.tid, ...tids.flat()])];
}

/**
 * @param {WhyReport} report
 * @param {import("./timeline.js").Timeline | null} timeline
 */
export function stallsSection({ stalls, stall_count, stall_min_ns, threads }, timeline) {
  const open = openRows("stalls.open", []);
  const row = (/** @type {Stall} */ stall, /** @type {number} */ index) => {
    const [cause] = stall.causes;
    const at = `at ${(stall.start_ns / 1e9).toFixed(3)} s`;
    const share = textShare(cause.ns / stall.ns);
    const command = cause.chain.map((_, step) => ownCommand(cause, step)).find(Boolean);
    const detail = [routeOf(cause), command].filter(Boolean).join(": ");
    const bar = el("div", "meter parts");
    for (const part of stall.causes.slice(0, 20)) {
      bar.appendChild(el("div", part.kind)).style.width = `${(100 * part.ns) / stalls[0].ns}%`;
    }
    const what = copiedAs(
      el("div", "", `${share} (${duration(cause.ns)}): ${cause.summary}`),
      `${duration(stall.ns).padStart(14)}  ${at}, ${share}: ${cause.summary}`,
    );
    const below = (/** @type {string} */ className, /** @type {string} */ text) =>
      copiedAs(el("div", className, text), `${CHAIN_INDENT}${CHAIN_INDENT}${text}`);
    const notes = stall.irqs_off.slice(0, 2).map((off) => below("note", off.summary));
    const summary = [
      el("span"),
      el("b", "number", duration(stall.ns)),
      bar,
      el("div", "", what, ...(detail ? [below("faint clipped", detail)] : []), ...notes),
      el("span", "faint", `${stall.comm} ${at}`),
    ];
    const element = disclosure("cause", summary, () => el("div", "chain", causeList(stall.causes, stall.ns, null)));
    return open.watch(element, index, () => timeline?.reveal(stall.start_ns, stall.ns, threadsOf(stall, threads)));
  };
  const count = `${stall_count.toLocaleString("en")} of ${duration(stall_min_ns)} or more`;
  const hint = el("span", "faint", timeline ? "Open one to see it in the timeline" : "");
  const list = growingList(stalls, Math.max(STALLS_AT_FIRST, open.count), row, (rest) => `${rest.length} shorter`);
  return section("stalls", `Worst stalls (${count})`, [hint], list);
}
