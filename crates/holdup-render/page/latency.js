// How long the sections of a latency report were.

import { duration, el, meter, section } from "./dom.js";

/**
 * One histogram for each kind of section. The bars are logarithmic, since the rare ones matter.
 * @param {Bucket[]} buckets
 */
export function histogramSections(buckets) {
  const most = Math.log1p(Math.max(...buckets.map((bucket) => bucket.count)));
  const row = (/** @type {Bucket} */ { from_ns, to_ns, count }) => {
    const range = el("span", "number", `${duration(from_ns)} to ${duration(to_ns)}`);
    const bar = count > 0 ? meter("plain", Math.log1p(count) / most) : el("span");
    return el("div", "bucket", range, el("b", "number", count.toLocaleString("en")), bar);
  };
  return [...new Set(buckets.map((bucket) => bucket.section))].map((kind, index) => {
    const own = buckets.filter((bucket) => bucket.section === kind);
    const count = own.reduce((sum, bucket) => sum + bucket.count, 0);
    const sections = `${count.toLocaleString("en")} section${count === 1 ? "" : "s"}`;
    return section(`histogram-${index}`, `${own[0].title}: ${sections}`, [el("span", "faint", "Logarithmic bars")], ...own.map(row));
  });
}
