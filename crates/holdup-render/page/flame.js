// A flame graph that hangs from its root. A click or Enter zooms in, and a search lights frames up.

import { Surface, colour } from "./canvas.js";
import { button, duration, el, legendKey, percent, searchBox, section } from "./dom.js";
import { recall, recallNumbers, remember } from "./fragment.js";

const FRAME_HEIGHT = 18;
/** A match that would be narrower than this share of the width is zoomed to. */
const LEAST_MATCH_WIDTH = 1 / 200;
const FLAME_HINT =
  "Click a frame to zoom to it. Keys: arrows select, Enter zooms, Escape resets. In the search box, Enter goes to the next match.";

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

/**
 * @param {FlameData} data
 * @param {FlameNode[]} nodes
 */
function flameLegend(data, nodes) {
  const hasWakers = nodes.some((node) => node.ofWaker);
  const keys = [
    legendKey("thread", "thread"),
    legendKey("function", hasWakers ? "where it waited" : "function"),
    ...(hasWakers ? [legendKey("waker", "what woke it, innermost first")] : []),
    legendKey("mark", "cause or mark"),
    legendKey("path", "match"),
  ];
  const total = data.is_time ? duration(nodes[0].value) : nodes[0].value.toLocaleString("en");
  return el("div", "bar legend", el("span", "faint", `${data.title} is the width: ${total} in all`), ...keys);
}

/**
 * @param {FlameNode} node
 * @param {FlameNode} ancestor
 * @returns {boolean}
 */
function isUnder(node, ancestor) {
  return node === ancestor || (node.parent !== null && isUnder(node.parent, ancestor));
}

/** @param {FlameData} data */
export function flameSection(data) {
  const nodes = flameNodes(data);
  const root = nodes[0];
  const amount = (/** @type {number} */ value) =>
    `${data.is_time ? duration(value) : value.toLocaleString("en")}, ${percent(value / root.value)}`;
  const found = el("output", "faint");
  let [focus, wanted] = [root, ""];
  /** @type {FlameNode | null} */
  let selected = null;
  /**
   * The outermost matches, widest first.
   * @type {FlameNode[]}
   */
  let matched = [];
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

  function fitHeight() {
    const deepest = drawn.reduce((most, box) => Math.max(most, box.node.depth), selected?.depth ?? 0);
    const height = FRAME_HEIGHT * (1 + deepest);
    if (surface.picture.offsetHeight !== height) surface.resize(height);
  }

  function draw() {
    layOut();
    fitHeight();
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
    const box = drawn.find(({ node }) => node === selected);
    if (box) surface.outline(box.x + 1, box.node.depth * FRAME_HEIGHT - view.scrollTop + 1, box.width - 3, FRAME_HEIGHT - 3);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  function nodeAt(x, y) {
    const depth = Math.floor((y + surface.view.scrollTop) / FRAME_HEIGHT);
    return drawn.find((box) => box.node.depth === depth && box.x <= x && x < box.x + box.width)?.node;
  }

  /** @param {FlameNode | null | undefined} node */
  function zoom(node) {
    focus = node ?? focus;
    surface.canvas.ariaLabel = `Flame graph of ${focus.name}`;
    remember("flame.zoom", focus === root ? [] : [nodes.indexOf(focus)]);
    surface.redraw();
  }

  /**
   * Selects a frame, and zooms and scrolls as far as it takes to show it.
   * @param {FlameNode | null | undefined} node
   */
  function select(node) {
    if (!node) return;
    selected = node;
    const isShown = isUnder(node, focus) && node.value >= focus.value * LEAST_MATCH_WIDTH;
    if (!isShown && !isUnder(focus, node)) {
      let widest = node;
      while (widest.parent && node.value >= widest.parent.value * LEAST_MATCH_WIDTH) widest = widest.parent;
      zoom(widest);
    }
    fitHeight();
    surface.scrollToBand((node.depth - 1) * FRAME_HEIGHT, (node.depth + 2) * FRAME_HEIGHT);
    surface.say(`${node.name}: ${amount(node.value)}`);
  }

  function reset() {
    selected = null;
    surface.say("");
    surface.view.scrollTop = 0;
    zoom(root);
  }

  /**
   * The next frame to the left or the right at the same depth, whoever its caller is.
   * @param {FlameNode} node
   * @param {number} step
   */
  function beside(node, step) {
    const row = drawn.filter((box) => box.node.depth === node.depth).sort((a, b) => a.x - b.x);
    const siblings = node.parent?.children ?? [];
    return siblings[siblings.indexOf(node) + step] ?? row[row.findIndex((box) => box.node === node) + step]?.node;
  }

  /** @param {string} text */
  function search(text) {
    wanted = text.toLowerCase();
    remember("flame.search", text);
    // A frame under a match is counted there.
    const counted = new Set();
    matched = [];
    for (const node of nodes.slice(1)) {
      if (!counted.has(node.parent) && !matches(node)) continue;
      if (!counted.has(node.parent)) matched.push(node);
      counted.add(node);
    }
    matched.sort((a, b) => b.value - a.value);
    const sum = matched.reduce((sum, node) => sum + node.value, 0);
    found.value = !wanted ? "" : matched.length > 0 ? `Matches: ${amount(sum)}` : "No match";
    surface.redraw();
  }

  const surface = new Surface(draw, (x, y) => {
    const node = nodeAt(x, y);
    return node ? [node.name, amount(node.value)] : [];
  });
  surface.canvas.addEventListener("click", (event) => {
    const node = nodeAt(event.offsetX, event.offsetY);
    zoom(node);
    select(node);
  });
  const move = (/** @type {(from: FlameNode) => FlameNode | null | undefined} */ next) => () =>
    select(selected ? next(selected) : focus);
  surface.onKeys({
    ArrowUp: move((node) => node.parent),
    ArrowDown: move((node) => node.children[0]),
    ArrowLeft: move((node) => beside(node, -1)),
    ArrowRight: move((node) => beside(node, 1)),
    Enter: () => zoom(selected),
    Escape: reset,
  });
  surface.view.ariaLabel = `Flame graph. ${FLAME_HINT}`;

  const firstMatch = () => matched.find((node) => isUnder(node, focus));
  const box = searchBox("Search functions", recall("flame.search"), (text) => {
    search(text);
    select(firstMatch() ?? matched[0]);
  });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter") select(matched[(matched.findIndex((node) => node === selected) + 1) % matched.length]);
  });
  zoom(nodes[recallNumbers("flame.zoom")[0]] ?? root);
  search(box.value);
  // The view cannot scroll until it is in the page.
  requestAnimationFrame(() => select(firstMatch() ?? (focus === root ? null : focus)));

  const below = [surface.status, el("p", "faint hint", FLAME_HINT)];
  const tools = [found, box, button("Reset", reset)];
  return section("flame", "Flame graph", tools, flameLegend(data, nodes), surface.view, ...below);
}
