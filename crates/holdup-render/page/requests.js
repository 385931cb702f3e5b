// The lengths of a server's requests, what the slow ones have more of, and the worst of them.

import { copiedAs } from "./copy.js";
import { disclosure, duration, el, meter, section } from "./dom.js";
import { causeList, chainOf, growingList, openRows, routeOf, textShare, threadsOf } from "./why.js";

const [COMPARED_AT_FIRST, WORST_AT_FIRST] = [5, 10];

/** @typedef {import("./timeline.js").Timeline | null} MaybeTimeline */

/** @param {ServedRequest} request */
function describeRequest({ start_ns, port, peer, first }) {
  return `at ${(start_ns / 1e9).toFixed(3)} s ${port ? "from" : "through"} ${peer}${first ? ", among its connection's first" : ""}`;
}

/**
 * @param {ServedRequest} request
 * @param {MaybeTimeline} timeline
 */
function revealRequest(request, timeline) {
  timeline?.reveal(request.start_ns, request.ns, threadsOf(request, []));
}

/**
 * The bars are logarithmic, since the rare ones matter.
 * @param {RequestsReport} report
 * @param {MaybeTimeline} timeline
 */
function lengthsSection({ histogram }, timeline) {
  const most = Math.log1p(Math.max(...histogram.map((bucket) => bucket.count)));
  const open = openRows("lengths.open", []);
  const rows = histogram.map(({ from_ns, to_ns, count, longest }, index) => {
    const cells = [
      el("span", "number", `${duration(from_ns)} to ${duration(to_ns)}`),
      el("b", "number", count.toLocaleString("en")),
      count > 0 ? meter("plain", Math.log1p(count) / most) : el("span"),
    ];
    if (!longest) return el("div", "bucket", ...cells);
    const title = el("p", "faint", `The longest of these took ${duration(longest.ns)}, ${describeRequest(longest)}.`);
    const row = disclosure("lengths", [el("div", "bucket", ...cells)], () => el("div", "chain", title, causeList(longest.causes, longest.ns, null)));
    return open.watch(row, index, () => revealRequest(longest, timeline));
  });
  return section("lengths", "Lengths", [el("span", "faint", "Logarithmic bars. Open one to see its longest request in the timeline")], ...rows);
}

/** @param {RequestsReport} report */
function comparedSection({ causes, slow, typical }) {
  const open = openRows("causes.open", [0]);
  const time = (/** @type {number} */ ns) => (ns > 0 ? duration(ns) : "-");
  const row = (/** @type {RequestsReport["causes"][0]} */ cause, /** @type {number} */ index) => {
    const summary = [
      el("b", "number", time(cause.slow_ns)),
      el("span", "number", time(cause.typical_ns)),
      meter(cause.kind, Math.max(0, cause.slow_ns - cause.typical_ns) / slow.mean_ns),
      el("span", "", cause.summary),
      el("span", "faint", routeOf(cause)),
    ];
    const element = disclosure("cause compared", summary, () => chainOf(cause));
    const line = `${time(cause.slow_ns).padStart(9)} ${time(cause.typical_ns).padStart(9)}  ${cause.summary}`;
    copiedAs(/** @type {HTMLElement} */ (element.firstChild), line);
    return open.watch(element, index);
  };
  const hint = `In bold, a slow request's mean, of ${duration(slow.mean_ns)}. Beside it, a typical one's, of ${time(typical.mean_ns)}.`;
  const list = growingList(causes, Math.max(COMPARED_AT_FIRST, open.count), row, (rest) => `${rest.length} more`);
  return section("causes", `What the ${slow.count.toLocaleString("en")} slow requests have more of`, [el("span", "faint", hint)], list);
}

/**
 * @param {RequestsReport} report
 * @param {MaybeTimeline} timeline
 */
function worstSection({ worst }, timeline) {
  const open = openRows("worst.open", []);
  const row = (/** @type {ServedRequest} */ request, /** @type {number} */ index) => {
    const [cause] = request.causes;
    const summary = [
      el("span"),
      el("b", "number", duration(request.ns)),
      meter(cause.kind, request.ns / worst[0].ns),
      el("span", "", `${textShare(cause.ns / request.ns)} (${duration(cause.ns)}): ${cause.summary}`),
      el("span", "faint", describeRequest(request)),
    ];
    const element = disclosure("cause", summary, () => el("div", "chain", causeList(request.causes, request.ns, null)));
    return open.watch(element, index, () => revealRequest(request, timeline));
  };
  const list = growingList(worst, Math.max(WORST_AT_FIRST, open.count), row, (rest) => `${rest.length} shorter`);
  return section("worst", "Worst requests", [el("span", "faint", "Open one to see it in the timeline")], list);
}

/**
 * @param {RequestsReport} report
 * @param {MaybeTimeline} timeline
 */
export function requestSections(report, timeline) {
  if (report.worst.length === 0) return [];
  const compared = report.slow.count > 0 ? [comparedSection(report)] : [];
  return [...compared, lengthsSection(report, timeline), ...(timeline ? [timeline.section()] : []), worstSection(report, timeline)];
}
