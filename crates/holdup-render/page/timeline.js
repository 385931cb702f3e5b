// Tracks over time, with wakeups as arrows and the critical path underlined.
//
// Drawing goes pixel by pixel and finds slices by binary search, so its cost does not grow with the trace.

import { Surface, colour } from "./canvas.js";
import { button, duration, el, legendKey, section } from "./dom.js";
import { recallNumbers, remember } from "./fragment.js";
import { firstAfter, unpackSpans } from "./spans.js";

const [NAMES_WIDTH, AXIS_HEIGHT, TRACK_HEIGHT, SLICE_HEIGHT] = [170, 22, 26, 17];
/** More arrows than this would hide the slices. */
const MOST_ARROWS = 400;
const MOST_MARKED_THREADS = 16;
const SHORTEST_VIEW_NS = 200;
const TIMELINE_HINT =
  "Drag to move, Ctrl+wheel to zoom, double-click a slice to fill the view. " +
  "Keys: arrows select, Enter zooms to the slice, + and - zoom, Shift+arrows move, Escape resets.";

export class Timeline {
  /** @type {Surface} */
  surface = new Surface(() => this.draw(), (x, y) => this.describe(x, y));
  shown = el("output", "faint");
  from = 0;
  length = 1;
  /**
   * The stall that is marked, and its threads.
   * @type {{ from: number, length: number, tids: number[] } | null}
   */
  marked = null;
  /**
   * What the keys have selected. `time` is the place that moving between tracks keeps.
   * @type {{ row: number, index: number, time: number } | null}
   */
  selected = null;

  /**
   * @param {TimelineData} data
   * @param {boolean} countsFromStart Whether times are told from the start, and not on the trace's clock.
   */
  constructor(data, countsFromStart) {
    this.data = data;
    this.countsFromStart = countsFromStart;
    this.tracks = data.tracks.map((track, row) => ({
      name: track.tid === null ? track.name : `${track.name} ${track.tid}`,
      tid: track.tid ?? -1,
      row,
      slices: unpackSpans(track.slices),
      path: unpackSpans(track.path),
    }));
    /** The tracks from top to bottom. */
    this.rows = this.tracks;
    this.arrowTimes = new Float64Array(data.arrows.length / 3);
    for (let index = 0, time = 0; index < this.arrowTimes.length; index++) {
      this.arrowTimes[index] = time += data.arrows[3 * index];
    }
    this.surface.resize(AXIS_HEIGHT + TRACK_HEIGHT * this.tracks.length + 2);
    this.listenToPointer();
    this.listenToKeys();
    const [from = 0, length = Infinity] = recallNumbers("timeline.view");
    const [start, span, ...tids] = recallNumbers("timeline.mark");
    this.show(from, length);
    this.mark(span === undefined ? null : { from: start, length: span, tids });
  }

  section() {
    const hasPath = this.tracks.some((track) => track.path.ends.length > 0);
    const hasAlert = this.data.labels.some((label) => label.tone === "alert");
    const keys = [
      ...(hasPath ? ["running", "runnable", "blocked"].map((tone) => legendKey(tone)) : []),
      ...(hasAlert ? [legendKey("alert", hasPath ? "events lost" : "longest gap")] : []),
      ...(hasPath ? [legendKey("path", "critical path")] : []),
    ];
    const zoom = (/** @type {string} */ sign, /** @type {string} */ ariaLabel, /** @type {number} */ factor) =>
      Object.assign(button(sign, () => this.zoom(factor, this.middle)), { ariaLabel });
    const tools = [zoom("+", "Zoom in", 0.4), zoom("−", "Zoom out", 2.5), button("Reset", () => this.reset())];
    const cut = "The trace is too long for one page: this is its start. Choose a part with --from and --to.";
    const notes = this.data.is_cut ? [el("p", "note", cut)] : [];
    const { view, status } = this.surface;
    view.ariaLabel = `Timeline. ${TIMELINE_HINT}`;
    const below = [status, el("p", "faint hint", TIMELINE_HINT), ...notes];
    return section("timeline", "Timeline", [...keys, this.shown, ...tools], view, ...below);
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  show(from, length) {
    this.length = Math.max(Math.min(length, this.data.length), SHORTEST_VIEW_NS);
    this.from = Math.max(Math.min(from, this.data.length - this.length), 0);
    this.shown.value = `Showing ${duration(this.length)}`;
    remember("timeline.view", this.length < this.data.length ? [this.from, this.length].map(Math.round) : []);
    this.surface.redraw();
  }

  reset() {
    this.mark(null);
    this.show(0, Infinity);
  }

  /**
   * Fills the view with a span, but for a margin.
   * @param {number} from
   * @param {number} length
   */
  fill(from, length) {
    this.show(from - length / 10, length * 1.2);
  }

  /**
   * Brings a span of the trace's own clock into view and marks it, with those of these threads
   * that lived then at the top.
   * @param {number} start
   * @param {number} length
   * @param {number[]} tids
   */
  reveal(start, length, tids) {
    const from = start - this.data.origin;
    const present = this.tracks.filter(({ slices }) => slices.starts[firstAfter(slices.ends, from)] < from + length);
    const presentTids = new Set(present.map((track) => track.tid));
    this.fill(from, length);
    this.mark({ from, length, tids: tids.filter((tid) => presentTids.has(tid)).slice(0, MOST_MARKED_THREADS) });
    this.surface.view.closest("section")?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Timeline["marked"]} marked */
  mark(marked) {
    [this.marked, this.selected] = [marked, null];
    const rank = (/** @type {number} */ tid) => (marked?.tids.includes(tid) ? marked.tids.indexOf(tid) : 1e9);
    this.rows = this.tracks.toSorted((a, b) => rank(a.tid) - rank(b.tid));
    this.rows.forEach((track, row) => (track.row = row));
    remember("timeline.mark", marked ? [marked.from, marked.length, ...marked.tids] : []);
    const names = this.rows.filter((track) => marked?.tids.includes(track.tid)).map((track) => track.name);
    this.surface.say(marked ? `Marked: ${duration(marked.length)} at ${this.when(marked.from)}, with ${names.join(", ")}` : "");
    this.surface.scrollToBand(0, 0);
  }

  /** @param {number} time */
  when(time) {
    return this.countsFromStart ? duration(time) : `${((this.data.origin + time) / 1e9).toFixed(6)} s`;
  }

  /** What the buttons and keys zoom around. */
  get middle() {
    const time = this.selected?.time ?? -1;
    return this.from <= time && time <= this.from + this.length ? time : this.from + this.length / 2;
  }

  /**
   * @param {number} factor
   * @param {number} fixed The time that stays where it is.
   */
  zoom(factor, fixed) {
    const kept = Math.max(factor, SHORTEST_VIEW_NS / this.length);
    this.show(fixed - (fixed - this.from) * kept, this.length * kept);
  }

  get nsPerPixel() {
    return this.length / Math.max(this.surface.width - NAMES_WIDTH, 1);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + (x - NAMES_WIDTH) * this.nsPerPixel;
  }

  /** @param {number} time */
  xOf(time) {
    return Math.min(Math.max(NAMES_WIDTH + (time - this.from) / this.nsPerPixel, NAMES_WIDTH), this.surface.width);
  }

  /** @param {number} row */
  yOf(row) {
    return AXIS_HEIGHT + 3 + row * TRACK_HEIGHT - this.surface.view.scrollTop;
  }

  listenToPointer() {
    const { canvas } = this.surface;
    // The plain wheel is left to scroll the tracks, and then the page. A pinch counts as Ctrl+wheel.
    const onWheel = (/** @type {WheelEvent} */ event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY) ? event.deltaX : 0;
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(event.deltaY / 300), this.timeAt(event.offsetX));
      else if (sideways || event.shiftKey) this.pan((sideways || event.deltaY) * this.nsPerPixel);
      else return;
      event.preventDefault();
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => event.buttons && this.pan(-event.movementX * this.nsPerPixel));
    canvas.addEventListener("click", (event) => {
      const place = this.placeAt(event.offsetX, event.offsetY);
      if (place) this.select(place.row, place.index, this.timeAt(event.offsetX));
    });
    canvas.addEventListener("dblclick", () => this.fillWithSelected());
  }

  listenToKeys() {
    const step = (/** @type {number} */ rows, /** @type {number} */ slices) => () => {
      const { row, index, time } = this.selected ?? { row: 0, index: 0, time: this.from };
      if (this.selected && slices !== 0) return this.select(row, index + slices);
      const next = this.selected ? row + rows : row;
      const ends = this.rows[next]?.slices.ends;
      if (ends) this.select(next, Math.min(firstAfter(ends, time), ends.length - 1), time);
    };
    const zoomIn = () => this.zoom(0.4, this.middle);
    this.surface.onKeys({
      ArrowLeft: step(0, -1),
      ArrowRight: step(0, 1),
      ArrowUp: step(-1, 0),
      ArrowDown: step(1, 0),
      "Shift+ArrowLeft": () => this.pan(-this.length / 4),
      "Shift+ArrowRight": () => this.pan(this.length / 4),
      "+": zoomIn,
      "=": zoomIn,
      "-": () => this.zoom(2.5, this.middle),
      Enter: () => this.fillWithSelected(),
      Escape: () => this.reset(),
    });
  }

  /** @param {number} time */
  pan(time) {
    this.show(this.from + time, this.length);
  }

  /**
   * Selects a slice, and moves the view if the slice is outside it. A track may have none.
   * @param {number} row
   * @param {number} index
   * @param {number} [time]
   */
  select(row, index, time) {
    const { name, slices } = this.rows[row];
    const [start, end] = [slices.starts[index], slices.ends[index]];
    if (start === undefined && time === undefined) return;
    this.selected = { row, index, time: time ?? (start + end) / 2 };
    if (end <= this.from || start >= this.from + this.length) this.show((start + end - this.length) / 2, this.length);
    this.surface.scrollToBand(row * TRACK_HEIGHT, AXIS_HEIGHT + (row + 1) * TRACK_HEIGHT + 2);
    if (start === undefined) return this.surface.say(name);
    const { what, when, stack } = this.aboutSlice(row, index);
    this.surface.say(`${what}, ${when}${stack.length > 0 ? `, ${stack[0]} ${stack.slice(1).join(" < ")}` : ""}`);
  }

  fillWithSelected() {
    if (!this.selected) return;
    const { row, index } = this.selected;
    const { starts, ends } = this.rows[row].slices;
    if (index >= 0) this.fill(starts[index], ends[index] - starts[index]);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  placeAt(x, y) {
    const row = Math.floor((y - this.yOf(0)) / TRACK_HEIGHT);
    if (!this.rows[row] || x < NAMES_WIDTH || y < AXIS_HEIGHT) return null;
    const { starts, ends } = this.rows[row].slices;
    const index = firstAfter(ends, this.timeAt(x));
    return starts[index] <= this.timeAt(x + 1) ? { row, index } : null;
  }

  /**
   * @param {number} row
   * @param {number} index
   */
  aboutSlice(row, index) {
    const { name, slices } = this.rows[row];
    const [start, end, label] = [slices.starts[index], slices.ends[index], this.data.labels[slices.labels[index]]];
    // A running slice has many stacks, and this is the commonest of its samples.
    const stack = label.frames.length > 0 ? [label.tone === "running" ? "mostly in" : "in", ...label.frames] : [];
    return { what: `${name}: ${label.name}`, when: `${duration(end - start)} at ${this.when(start)}`, stack };
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  describe(x, y) {
    const place = this.placeAt(x, y);
    if (!place) return [];
    const { what, when, stack } = this.aboutSlice(place.row, place.index);
    return [what, stack.length > 0 ? `${when}, ${stack[0]}` : when, ...stack.slice(1).map((frame) => `  ${frame}`)];
  }

  /**
   * Calls `paint` for each span that shows, but for at most one in each pixel.
   * @param {ReturnType<typeof unpackSpans>} spans
   * @param {(x: number, width: number, label: number) => void} paint
   */
  eachVisible({ starts, ends, labels }, paint) {
    for (let x = NAMES_WIDTH; x < this.surface.width; ) {
      const index = firstAfter(ends, this.timeAt(x));
      if (index === ends.length) return;
      const left = Math.max(x, this.xOf(starts[index]));
      x = Math.max(this.xOf(ends[index]), left + 1);
      paint(left, x - left, labels[index]);
    }
  }

  draw() {
    const { surface } = this;
    const { pen } = surface;
    const names = ["running", "runnable", "blocked", "alert", "plain", "path", "ink", "faint"];
    const colours = Object.fromEntries(names.map((name) => [name, colour(name)]));
    this.rows.forEach((track, row) => {
      const y = this.yOf(row);
      if (y < 0 || y > surface.height) return;
      pen.fillStyle = this.marked?.tids.includes(track.tid) === false ? colours.faint : colours.ink;
      surface.write(track.name, 8, y + SLICE_HEIGHT / 2, NAMES_WIDTH - 12);
      this.eachVisible(track.slices, (x, width, label) => {
        const { tone, name } = this.data.labels[label];
        pen.fillStyle = colours[tone];
        pen.fillRect(x, y, width > 4 ? width - 0.5 : width, SLICE_HEIGHT);
        if (width < 40) return;
        pen.fillStyle = tone.startsWith("run") ? "#15181d" : colours.ink;
        surface.write(name, x + 6, y + SLICE_HEIGHT / 2 + 1, width - 10);
      });
      pen.fillStyle = colours.path;
      this.eachVisible(track.path, (x, width) => pen.fillRect(x, y + SLICE_HEIGHT + 1, width, 4));
    });
    pen.strokeStyle = pen.fillStyle = colours.ink;
    this.drawArrows();
    this.drawMark();
    this.drawSelection();
    this.drawAxis();
  }

  /** Fades all that lies outside the marked span. */
  drawMark() {
    if (!this.marked) return;
    const { pen, width, height } = this.surface;
    const [left, right] = [this.xOf(this.marked.from), this.xOf(this.marked.from + this.marked.length)];
    Object.assign(pen, { globalAlpha: 0.6, fillStyle: colour("paper") });
    pen.fillRect(NAMES_WIDTH, 0, left - NAMES_WIDTH, height);
    pen.fillRect(right, 0, width - right, height);
    Object.assign(pen, { globalAlpha: 1, fillStyle: colour("path") });
    for (const x of [left, right]) if (NAMES_WIDTH < x && x < width) pen.fillRect(x - 1, 0, 2, height);
  }

  drawSelection() {
    if (!this.selected) return;
    const { row, index } = this.selected;
    const { starts, ends } = this.rows[row].slices;
    const [left, right] = index < 0 ? [2, NAMES_WIDTH - 2] : [this.xOf(starts[index]), this.xOf(ends[index])];
    if (left < right) this.surface.outline(left, this.yOf(row), Math.max(right - left, 2), SLICE_HEIGHT);
  }

  drawArrows() {
    const { pen } = this.surface;
    const [first, last] = [this.from, this.from + this.length].map((time) => firstAfter(this.arrowTimes, time));
    if (last - first > MOST_ARROWS) return;
    pen.globalAlpha = 0.45;
    for (let index = first; index < last; index++) {
      const x = this.xOf(this.arrowTimes[index]);
      const [from, to] = [1, 2].map((end) => this.yOf(this.tracks[this.data.arrows[3 * index + end]].row) + SLICE_HEIGHT / 2);
      const back = to > from ? -6 : 6;
      pen.fillRect(x - 0.5, from, 1, to + back - from);
      pen.fill(new Path2D(`M${x} ${to}l-3 ${back}h6z`));
    }
    pen.globalAlpha = 1;
  }

  drawAxis() {
    const { pen, width } = this.surface;
    pen.fillStyle = colour("panel");
    pen.fillRect(0, 0, width, AXIS_HEIGHT);
    pen.fillStyle = colour("faint");
    const least = 130 * this.nsPerPixel;
    const power = Math.max(10 ** Math.floor(Math.log10(least)), 1);
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const origin = this.countsFromStart ? 0 : this.data.origin;
    const start = origin + this.from;
    const digits = this.countsFromStart ? Math.min(Math.floor(Math.log10(start + this.length) / 3), 3) * 3 : 9;
    const unit = ["ns", "us", "ms", "s"][digits / 3];
    const decimals = Math.max(digits - Math.floor(Math.log10(step) + 1e-9), 0);
    for (let tick = Math.ceil(start / step); tick * step < start + this.length; tick++) {
      const x = this.xOf(tick * step - origin);
      pen.fillRect(x, 4, 1, AXIS_HEIGHT - 4);
      pen.fillText(`${((tick * step) / 10 ** digits).toFixed(decimals)} ${unit}`, x + 4, AXIS_HEIGHT / 2);
    }
  }
}
