// How long the sections of a latency report were.

import { duration, el, meter, section } from "./dom.js";

/**
 * One histogram for each kind of section. The bars are logarithmic, since the rare ones matter.
 * @param {Bucket[]} buckets
 */
export function histogramSections(buckets) {
  const most = Math.log1p(Math.max(...buckets.map((bucket) => bucket.count)));
  const row = (/** @type {Bucket} */ { from_us, to_us, count }) => {
    const range = el("span", "number", `${duration(from_us * 1e3)} to ${duration(to_us * 1e3)}`);
    const bar = count > 0 ? meter("plain", Math.log1p(count) / most) : el("span");
    return el("div", "bucket", range, el("b", "number", count.toLocaleString("en")), bar);
  };
  return [...new Set(buckets.map((bucket) => bucket.section))].map((kind, index) => {
    const rows = buckets.filter((bucket) => bucket.section === kind).map(row);
    return section(`histogram-${index}`, `Histogram: ${kind}`, [el("span", "faint", "Logarithmic bars")], ...rows);
  });
}
