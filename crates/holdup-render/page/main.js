// Puts the page together from whatever shapes the report has.

import { button, el, section } from "./dom.js";
import { flameSection } from "./flame.js";
import { histogramSections } from "./latency.js";
import { isRows, tableSection } from "./table.js";
import { Timeline } from "./timeline.js";
import { causesSection, stallsSection } from "./why.js";

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

/** @param {string} text */
function textSection(text) {
  return section("text", "Text report", [], Object.assign(el("pre"), { textContent: text.trimEnd() }));
}

/** @param {PageData} page */
function sections({ report, text, flame, timeline: tracks }) {
  const timeline = tracks && new Timeline(tracks);
  const timelines = timeline ? [timeline.section()] : [];
  const flames = flame?.nodes.length ? [flameSection(flame)] : [];
  const tables = (/** @type {string[]} */ ...shownAlready) =>
    Object.entries(report).flatMap(([key, rows]) =>
      isRows(rows) && !shownAlready.includes(key) && !key.endsWith("stack") ? [tableSection(key, rows)] : [],
    );
  if (report.kind === "why") {
    const why = /** @type {WhyReport} */ (/** @type {unknown} */ (report));
    const reveal = (/** @type {Stall} */ stall) => timeline?.reveal(stall.start_ns, stall.ns);
    const stalls = why.stalls.length > 0 ? [stallsSection(why.stalls, reveal)] : [];
    return [causesSection(why), ...timelines, ...stalls, ...flames, ...tables("causes", "stalls")];
  }
  if (report.kind === "latency") {
    const histograms = histogramSections(/** @type {Bucket[]} */ (report.histogram));
    return [...timelines, textSection(text), ...histograms, ...tables("histogram"), ...flames];
  }
  const parts = report.kind === "stacks" ? [...flames, ...tables()] : [...tables(), ...flames];
  return [...timelines, ...parts, textSection(text)];
}

/** @type {PageData} */
const page = JSON.parse(document.getElementById("data")?.textContent ?? "");
const { kind, summary, notes, lost } = page.report;
document.title = `holdup: ${kind}`;
const title = el("h1", "", typeof summary === "string" ? summary : document.title);
const warnings = lost > 0 ? [`${lost.toLocaleString("en")} events were lost.`, ...notes] : notes;
document.body.append(
  el("header", "", title, button("Light / dark", toggleTheme)),
  ...warnings.map((warning) => el("p", "note", warning)),
  ...sections(page),
  el("footer", "", page.footer.trimEnd().split("\n").at(-1) ?? ""),
);
