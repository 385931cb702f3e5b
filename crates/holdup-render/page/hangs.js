// Deadlocks, and the threads that are still blocked with those who hold them up.

import { disclosure, duration, el, frameList, section } from "./dom.js";

const GROUPS_AT_MOST = 50;
const NAMED_AT_MOST = 20;

/** @param {{ comm: string, tid: number }} thread */
const threadName = (thread) => `${thread.comm} (tid ${thread.tid})`;

/**
 * A line that opens to a thread's command and stack.
 * @param {Waiter} thread
 * @param {string} sentence
 */
function waiterLine(thread, sentence) {
  const body = () => el("div", "", el("div", "frames faint", thread.command ?? ""), frameList(thread.stack));
  const remarks = (thread.remarks ?? []).map((remark) => el("p", "note", remark));
  return el("div", "", disclosure("link", [sentence], body), ...remarks);
}

/** @param {Holder[][]} cycles */
export function deadlocksSection(cycles) {
  const rows = cycles.map((members) => {
    const lines = members.map((member) => waiterLine(member, `${threadName(member)} ${member.summary}`));
    lines.forEach((line) => line.querySelector("details")?.setAttribute("open", ""));
    return el("div", "cause", ...lines);
  });
  return section("deadlocks", cycles.length === 1 ? "Deadlock" : "Deadlocks", [], ...rows);
}

/**
 * @param {Blocked[]} group Threads that wait alike.
 * @param {Map<number, Holder>} holding
 */
function blockedGroup(group, holding) {
  const [first] = group;
  const others = group.length > 1 ? ` and ${group.length - 1} more` : "";
  const object = first.on ? `, on ${first.on.kind} ${first.on.name}` : "";
  const length = `${first.throughout ? "over " : ""}${duration(first.ns)}`;
  const steps = (first.holder_chain ?? []).flatMap((step) => {
    const holder = holding.get(step.tid);
    return holder ? [waiterLine(holder, `→ ${step.summary}`)] : [];
  });
  const names = group.slice(1, NAMED_AT_MOST).map(threadName).join(", ");
  const more = names ? [el("div", "frames faint", `Also ${names}${group.length > NAMED_AT_MOST ? ", ..." : ""}`)] : [];
  return el("div", "cause", waiterLine(first, `${threadName(first)}${others}, for ${length}${object}`), ...more, el("div", "frames", ...steps));
}

/**
 * @param {Blocked[]} threads
 * @param {Map<number, Holder>} holding
 */
function blockedGroups(threads, holding) {
  const likeness = (/** @type {Blocked} */ thread) =>
    JSON.stringify([thread.holders?.[0]?.tid, thread.on?.kind === "lock" ? [thread.pid, thread.on.name] : thread.stack]);
  /** @type {Map<string, Blocked[]>} */
  const groups = new Map();
  for (const thread of threads) {
    const key = likeness(thread);
    if (!groups.get(key)?.push(thread)) groups.set(key, [thread]);
  }
  const shown = [...groups.values()].slice(0, GROUPS_AT_MOST);
  const hidden = threads.length - shown.flat().length;
  const rest = hidden > 0 ? [el("p", "faint", `${hidden} more threads are in the JSON.`)] : [];
  return el("div", "", ...shown.map((group) => blockedGroup(group, holding)), ...rest);
}

/** @param {WhyReport} report */
export function blockedSection(report) {
  const holding = new Map((report.holding ?? []).map((holder) => [holder.tid, holder]));
  const threads = report.still_blocked.filter((thread) => thread.deadlock !== "member");
  const isAside = (/** @type {Blocked} */ thread) => thread.tid !== report.subject && (thread.idle || thread.unrelated);
  const aside = threads.filter(isAside);
  const folded = aside.length > 0 ? [disclosure("link", [`${aside.length} idle or unrelated`], () => blockedGroups(aside, holding))] : [];
  const suspect = blockedGroups(threads.filter((thread) => !isAside(thread)), holding);
  return threads.length > 0 ? [section("still_blocked", "Still blocked at the end", [], suspect, ...folded)] : [];
}
