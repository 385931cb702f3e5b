// A canvas that scrolls over a taller picture, and draws only what shows.

import { el, visible } from "./dom.js";

const tip = Object.assign(el("div"), { id: "tip", hidden: true });
document.body.append(tip);

/**
 * The theme's present value for a variable of the style sheet.
 * @param {string} name
 */
export function colour(name) {
  tip.style.caretColor = `var(--${name})`;
  return getComputedStyle(tip).caretColor;
}

export class Surface {
  canvas = el("canvas");
  pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  picture = el("div", "", this.canvas);
  view = el("div", "view", this.picture);
  width = 0;
  height = 0;
  pending = false;
  /** Says what the keys have selected, to screen readers too. */
  status = el("output", "status");

  /**
   * @param {() => void} draw
   * @param {(x: number, y: number) => string[]} describe The lines of the tip at a point.
   */
  constructor(draw, describe) {
    this.draw = draw;
    const redraw = () => this.redraw();
    new ResizeObserver(redraw).observe(this.view);
    new MutationObserver(redraw).observe(document.documentElement, { attributes: true });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
    Object.assign(this.view, { tabIndex: 0, role: "application" });
    this.view.addEventListener("scroll", redraw);
    addEventListener("scroll", () => (tip.hidden = true));
    this.canvas.addEventListener("pointerleave", () => (tip.hidden = true));
    this.canvas.addEventListener("pointermove", (event) => {
      const lines = event.buttons ? [] : describe(event.offsetX, event.offsetY);
      tip.textContent = lines.map(visible).join("\n");
      tip.hidden = lines.length === 0;
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
      tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4))}px`;
    });
  }

  /** @param {Record<string, () => void>} actions By the key's name, as in `+` or `Shift+ArrowLeft`. */
  onKeys(actions) {
    this.view.addEventListener("keydown", (event) => {
      const action = (event.shiftKey && actions[`Shift+${event.key}`]) || actions[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      tip.hidden = true;
      action();
    });
  }

  /** @param {string} text */
  say(text) {
    this.status.value = visible(text);
  }

  /**
   * Scrolls as little as brings a band of the picture into view.
   * @param {number} top
   * @param {number} bottom
   */
  scrollToBand(top, bottom) {
    const { view } = this;
    view.scrollTop = Math.min(Math.max(view.scrollTop, bottom - view.clientHeight), top);
    this.redraw();
  }

  /**
   * Outlines what is selected.
   * @param {[x: number, y: number, width: number, height: number]} box
   */
  outline(...box) {
    Object.assign(this.pen, { globalAlpha: 1, lineWidth: 2, strokeStyle: colour("ink") });
    this.pen.strokeRect(...box);
  }

  /** @param {number} height Of the whole picture. */
  resize(height) {
    this.picture.style.height = `${height}px`;
    this.redraw();
  }

  /** At most once a frame. */
  redraw() {
    if (this.pending) return;
    this.pending = true;
    requestAnimationFrame(() => {
      this.pending = false;
      [this.width, this.height] = [this.view.clientWidth, this.view.clientHeight];
      this.canvas.style.height = `${this.height}px`;
      this.canvas.width = this.width * devicePixelRatio;
      this.canvas.height = this.height * devicePixelRatio;
      this.pen.scale(devicePixelRatio, devicePixelRatio);
      this.pen.font = "12px system-ui, sans-serif";
      this.pen.textBaseline = "middle";
      this.draw();
    });
  }

  /**
   * As much of the text as fits.
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {number} room
   */
  write(text, x, y, room) {
    const fits = Math.floor(room / 6.6);
    if (fits >= 4) this.pen.fillText(text.length > fits ? `${text.slice(0, fits - 1)}…` : text, x, y, room);
  }
}
