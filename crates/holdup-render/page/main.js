// Puts the page together from whatever shapes the report has.

import { isRows } from "./cell.js";
import { button, duration, el, section } from "./dom.js";
import { flameSection } from "./flame.js";
import { followFragment, recall, remember } from "./fragment.js";
import { blockedSection, deadlocksSection } from "./hangs.js";
import { histogramSections } from "./latency.js";
import { requestSections } from "./requests.js";
import { tableSection } from "./table.js";
import { Timeline } from "./timeline.js";
import { causesSection, stallsSection } from "./why.js";

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  remember("theme", dataset.theme);
}

/** @param {string} text */
function textSection(text) {
  return section("text", "Text report", [], Object.assign(el("pre"), { textContent: text.trimEnd(), tabIndex: 0 }));
}

/**
 * A `stacks` report's rows, largest first, with a key for the value that names its unit.
 * @param {Row} report
 */
function weighedStacks({ stacks, unit }) {
  const key = unit === "us" ? "us" : "weight";
  return isRows(stacks) ? stacks.map(({ value, ...rest }) => ({ [key]: value, ...rest })).reverse() : [];
}

/** @param {PageData} page */
function headline({ report, flame }) {
  const said = report.summary ?? report.headline;
  if (typeof said === "string") return said;
  if (report.kind === "latency") return "No section was found.";
  if (report.kind !== "stacks" || !flame) return document.title;
  const total = Number(report.total);
  return `${flame.title}: ${flame.is_time ? duration(total * 1e3) : total.toLocaleString("en")} in all`;
}

/** @param {PageData} page */
function sections({ report, text, flame, timeline: tracks }) {
  const timeline = tracks && new Timeline(tracks, report.kind === "latency");
  const flames = flame?.nodes.length ? [flameSection(flame)] : [];
  if (report.kind === "requests") {
    const requests = /** @type {RequestsReport} */ (/** @type {unknown} */ (report));
    return [...requestSections(requests, timeline), ...flames, textSection(text)];
  }
  const timelines = timeline ? [timeline.section()] : [];
  const tables = (/** @type {string[]} */ ...shownAlready) =>
    Object.entries(report).flatMap(([key, rows]) =>
      isRows(rows) && !shownAlready.includes(key) && !key.endsWith("stack") ? [tableSection(key, rows)] : [],
    );
  if (report.kind === "why") {
    const why = /** @type {WhyReport} */ (/** @type {unknown} */ (report));
    const stalls = why.stalls.length > 0 ? [stallsSection(why, timeline)] : [];
    const deadlocks = why.deadlocks ? [deadlocksSection(why.deadlocks)] : [];
    const rest = tables("causes", "stalls", "still_blocked", "deadlocks", "holding");
    return [...deadlocks, causesSection(why), ...blockedSection(why), ...timelines, ...stalls, ...flames, ...rest, textSection(text)];
  }
  if (report.kind === "latency") {
    const histograms = histogramSections(/** @type {Bucket[]} */ (report.histogram));
    return [...timelines, textSection(text), ...histograms, ...tables("histogram"), ...flames];
  }
  if (report.kind === "stacks") {
    const rows = weighedStacks(report);
    return [...flames, ...(rows.length > 0 ? [tableSection("stacks", rows)] : []), textSection(text)];
  }
  return [...timelines, ...tables(), ...flames, textSection(text)];
}

/** @type {PageData} */
const page = JSON.parse(document.getElementById("data")?.textContent ?? "");
const { kind, advice, notes, lost } = page.report;
document.title = `holdup: ${kind}`;
const title = el("h1", "", headline(page));
if (["light", "dark"].includes(recall("theme"))) document.documentElement.dataset.theme = recall("theme");
const warnings = lost > 0 ? [`${lost.toLocaleString("en")} events were lost.`, ...notes] : notes;
document.body.append(
  el("header", "", title, button("Light / dark", toggleTheme)),
  ...(typeof advice === "string" ? [el("p", "advice", advice)] : []),
  ...warnings.map((warning) => el("p", "note", warning)),
  ...sections(page),
  el("footer", "", page.footer.trimEnd().split("\n").at(-1) ?? ""),
);
followFragment();
