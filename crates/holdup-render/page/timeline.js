// Tracks over time, with wakeups as arrows and the critical path underlined.
//
// Drawing goes pixel by pixel and finds slices by binary search, so its cost does not grow with the trace.

import { Surface, colour } from "./canvas.js";
import { button, duration, el, section } from "./dom.js";

const [NAMES_WIDTH, AXIS_HEIGHT, TRACK_HEIGHT, SLICE_HEIGHT] = [170, 22, 26, 17];
/** More arrows than this would hide the slices. */
const MOST_ARROWS = 400;
const SHORTEST_VIEW_NS = 200;

/**
 * The first index whose time is later than `time`.
 * @param {Float64Array} times
 * @param {number} time
 */
function firstAfter(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {number[]} steps Threes of gap, length and label. */
function unpackSpans(steps) {
  const count = steps.length / 3;
  const [starts, ends, labels] = [new Float64Array(count), new Float64Array(count), new Uint32Array(count)];
  for (let index = 0, time = 0; index < count; index++) {
    starts[index] = time += steps[3 * index];
    ends[index] = time += steps[3 * index + 1];
    labels[index] = steps[3 * index + 2];
  }
  return { starts, ends, labels };
}

export class Timeline {
  /** @type {Surface} */
  surface = new Surface(() => this.draw(), (x, y) => this.describe(x, y));
  shown = el("output", "faint");
  from = 0;
  length = 1;

  /** @param {TimelineData} data */
  constructor(data) {
    this.data = data;
    this.tracks = data.tracks.map((track) => ({
      name: track.tid === null ? track.name : `${track.name} ${track.tid}`,
      slices: unpackSpans(track.slices),
      path: unpackSpans(track.path),
    }));
    this.arrowTimes = new Float64Array(data.arrows.length / 3);
    for (let index = 0, time = 0; index < this.arrowTimes.length; index++) {
      this.arrowTimes[index] = time += data.arrows[3 * index];
    }
    this.surface.resize(AXIS_HEIGHT + TRACK_HEIGHT * this.tracks.length + 2);
    this.listen();
    this.show(0, data.length);
  }

  section() {
    const key = (/** @type {string} */ tone, label = tone) => el("span", `key faint ${tone}`, label);
    const hasPath = this.tracks.some((track) => track.path.ends.length > 0);
    const keys = hasPath ? [key("running"), key("runnable"), key("blocked"), key("path", "critical path")] : [];
    const zoom = (/** @type {number} */ factor) => () => this.zoom(factor, this.from + this.length / 2);
    const tools = [button("+", zoom(0.4)), button("−", zoom(2.5)), button("Reset", () => this.show(0, Infinity))];
    const cut = "The trace is too long for one page: this is its start. Choose a part with --from and --to.";
    const notes = this.data.is_cut ? [el("p", "note", cut)] : [];
    this.surface.view.ariaLabel = "Timeline: drag to move, wheel to zoom";
    return section("timeline", "Timeline", [...keys, this.shown, ...tools], this.surface.view, ...notes);
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  show(from, length) {
    this.length = Math.max(Math.min(length, this.data.length), SHORTEST_VIEW_NS);
    this.from = Math.max(Math.min(from, this.data.length - this.length), 0);
    this.shown.value = `Showing ${duration(this.length)}`;
    this.surface.redraw();
  }

  /**
   * Brings a span of the trace's own clock into view, with a margin.
   * @param {number} start
   * @param {number} length
   */
  reveal(start, length) {
    this.show(start - this.data.origin - length / 10, length * 1.2);
    this.surface.view.scrollIntoView({ block: "nearest" });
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

  /** @param {number} track */
  yOf(track) {
    return AXIS_HEIGHT + 3 + track * TRACK_HEIGHT - this.surface.view.scrollTop;
  }

  listen() {
    const { canvas } = this.surface;
    const onWheel = (/** @type {WheelEvent} */ event) => {
      // Over the names, the wheel scrolls through the tracks.
      if (event.offsetX < NAMES_WIDTH) return;
      event.preventDefault();
      this.show(this.from + event.deltaX * this.nsPerPixel, this.length);
      this.zoom(Math.exp(event.deltaY / 300), this.timeAt(event.offsetX));
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons) this.show(this.from - event.movementX * this.nsPerPixel, this.length);
    });
    canvas.addEventListener("dblclick", (event) => {
      const slice = this.sliceAt(event.offsetX, event.offsetY);
      if (slice) this.reveal(this.data.origin + slice.start, slice.length);
    });
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  sliceAt(x, y) {
    const track = this.tracks[Math.floor((y - this.yOf(0)) / TRACK_HEIGHT)];
    if (!track || x < NAMES_WIDTH || y < AXIS_HEIGHT) return null;
    const { starts, ends, labels } = track.slices;
    const index = firstAfter(ends, this.timeAt(x));
    if (!(starts[index] <= this.timeAt(x + 1))) return null;
    return { track, start: starts[index], length: ends[index] - starts[index], label: this.data.labels[labels[index]] };
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  describe(x, y) {
    const slice = this.sliceAt(x, y);
    if (!slice) return [];
    const at = `at ${((this.data.origin + slice.start) / 1e9).toFixed(6)} s`;
    const frames = slice.label.frames.map((frame) => `  ${frame}`);
    return [`${slice.track.name}: ${slice.label.name}`, `${duration(slice.length)} ${at}`, ...frames];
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
    const names = ["running", "runnable", "blocked", "alert", "plain", "path", "ink"];
    const colours = Object.fromEntries(names.map((name) => [name, colour(name)]));
    this.tracks.forEach((track, index) => {
      const y = this.yOf(index);
      if (y < 0 || y > surface.height) return;
      pen.fillStyle = colours.ink;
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
    this.drawAxis();
  }

  drawArrows() {
    const { pen } = this.surface;
    const [first, last] = [this.from, this.from + this.length].map((time) => firstAfter(this.arrowTimes, time));
    if (last - first > MOST_ARROWS) return;
    pen.globalAlpha = 0.45;
    for (let index = first; index < last; index++) {
      const x = this.xOf(this.arrowTimes[index]);
      const [from, to] = [1, 2].map((end) => this.yOf(this.data.arrows[3 * index + end]) + SLICE_HEIGHT / 2);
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
    const decimals = Math.max(9 - Math.floor(Math.log10(step) + 1e-9), 0);
    const start = this.data.origin + this.from;
    for (let tick = Math.ceil(start / step); tick * step < start + this.length; tick++) {
      const x = this.xOf(tick * step - this.data.origin);
      pen.fillRect(x, 4, 1, AXIS_HEIGHT - 4);
      pen.fillText(`${((tick * step) / 1e9).toFixed(decimals)} s`, x + 4, AXIS_HEIGHT / 2);
    }
  }
}
