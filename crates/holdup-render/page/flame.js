// A flame graph that hangs from its root. A click zooms in, and a search lights frames up.

import { Surface, colour } from "./canvas.js";
import { button, duration, el, percent, searchBox, section } from "./dom.js";

const FRAME_HEIGHT = 18;

/**
 * @typedef {object} FlameNode
 * @property {string} name
 * @property {number} value
 * @property {boolean} ofWaker
 * @property {number} depth
 * @property {FlameNode | null} parent
 * @property {FlameNode[]} children
 */

/**
 * The root comes first.
 * @param {FlameData} data
 */
function flameNodes(data) {
  /** @type {FlameNode[]} */
  const nodes = [{ name: "all", value: 0, ofWaker: false, depth: 0, parent: null, children: [] }];
  for (const [above, name, ofWaker, value] of data.nodes) {
    const parent = nodes[above + 1];
    const depth = parent.depth + 1;
    const node = { name: data.names[name], value, ofWaker: ofWaker > 0, depth, parent, children: [] };
    if (above < 0) parent.value += value;
    parent.children.push(node);
    nodes.push(node);
  }
  nodes.forEach((node) => node.children.sort((a, b) => b.value - a.value));
  return nodes;
}

/**
 * Threads and causes stand out from the functions between them.
 * @param {FlameNode} node
 */
function frameColour(node) {
  if (node.depth < 2 || node.name.startsWith("-> ")) return "#9dbbea";
  if (/^(\[|--?$)/.test(node.name)) return "#c9ced8";
  let hash = 0;
  for (let at = 0; at < node.name.length; at++) hash = (hash * 31 + node.name.charCodeAt(at)) % 997;
  return `hsl(${(node.ofWaker ? 125 : 18) + (hash % 30)} ${node.ofWaker ? 45 : 85}% ${70 + (hash % 9)}%)`;
}

/** @param {FlameData} data */
export function flameSection(data) {
  const nodes = flameNodes(data);
  const root = nodes[0];
  const amount = (/** @type {number} */ value) =>
    `${data.is_time ? duration(value) : value.toLocaleString("en")}, ${percent(value / root.value)}`;
  const found = el("output", "faint");
  let [focus, wanted] = [root, ""];
  /** @type {{ node: FlameNode, x: number, width: number }[]} */
  let drawn = [];

  const matches = (/** @type {FlameNode} */ node) => wanted !== "" && node.name.toLowerCase().includes(wanted);

  function layOut() {
    drawn = [];
    for (let node = focus.parent; node; node = node.parent) drawn.push({ node, x: 0, width: surface.width });
    for (const todo = [{ node: focus, x: 0, width: surface.width }]; todo.length > 0; ) {
      const box = /** @type {(typeof drawn)[0]} */ (todo.pop());
      drawn.push(box);
      let x = box.x;
      for (const node of box.node.children) {
        const width = (surface.width * node.value) / focus.value;
        if (width < 0.5) break;
        todo.push({ node, x, width });
        x += width;
      }
    }
  }

  function draw() {
    layOut();
    const height = FRAME_HEIGHT * (1 + drawn.reduce((most, box) => Math.max(most, box.node.depth), 0));
    if (surface.picture.offsetHeight !== height) surface.resize(height);
    const { pen, view } = surface;
    const lit = colour("path");
    for (const { node, x, width } of drawn) {
      const y = node.depth * FRAME_HEIGHT - view.scrollTop;
      if (y < -FRAME_HEIGHT || y > surface.height) continue;
      pen.globalAlpha = node.depth < focus.depth ? 0.55 : 1;
      pen.fillStyle = matches(node) ? lit : frameColour(node);
      pen.fillRect(x, y, Math.max(width - 1, 0.5), FRAME_HEIGHT - 1);
      pen.fillStyle = "#15181d";
      surface.write(node.name, x + 4, y + FRAME_HEIGHT / 2, width - 8);
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  function nodeAt(x, y) {
    const depth = Math.floor((y + surface.view.scrollTop) / FRAME_HEIGHT);
    return drawn.find((box) => box.node.depth === depth && box.x <= x && x < box.x + box.width)?.node;
  }

  /** @param {FlameNode | undefined} node */
  function zoom(node) {
    focus = node ?? focus;
    surface.canvas.ariaLabel = `Flame graph of ${focus.name}`;
    surface.redraw();
  }

  /** @param {string} text */
  function search(text) {
    wanted = text;
    // A frame under a match is counted there.
    const counted = new Set();
    let sum = 0;
    for (const node of nodes.slice(1)) {
      if (!counted.has(node.parent) && !matches(node)) continue;
      if (!counted.has(node.parent)) sum += node.value;
      counted.add(node);
    }
    found.value = wanted ? `Matches: ${amount(sum)}` : "";
    surface.redraw();
  }

  const surface = new Surface(draw, (x, y) => {
    const node = nodeAt(x, y);
    return node ? [node.name, amount(node.value)] : [];
  });
  surface.canvas.addEventListener("click", (event) => zoom(nodeAt(event.offsetX, event.offsetY)));
  zoom(root);
  const tools = [found, searchBox("Search functions", search), button("Reset", () => zoom(root))];
  return section("flame", `Flame graph: ${data.title.toLowerCase()}`, tools, surface.view);
}
