// Opens each page given, offline, and takes the steps that its file name stands for.

import assert from "node:assert/strict";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { changesPicture, drawn } from "./looks.js";
import { planted, svg } from "./planted.js";

const HOSTILE = "</script><img>";

async function zoomsTimeline(page) {
  const shown = page.locator("#timeline .bar output");
  const whole = await shown.textContent();
  await page.locator("#timeline canvas").hover({ position: { x: 700, y: 32 } });
  assert.match(await page.locator("#tip").textContent(), / at \d/);
  await changesPicture(page, "timeline", async () => {
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -600);
    await page.keyboard.up("Control");
    await shown.filter({ hasNotText: whole }).waitFor();
  });
  await page.locator("#timeline button").getByText("Reset").click();
  assert.equal(await shown.textContent(), whole);
}

async function searchesFlame(page, name) {
  await changesPicture(page, "flame", () => page.getByLabel("Search functions").fill(name));
  assert.match(await page.locator("#flame .bar output").textContent(), /^Matches: [1-9]/);
  const canvas = page.locator("#flame canvas");
  await canvas.click({ position: { x: 20, y: 26 } });
  assert.notEqual(await canvas.getAttribute("aria-label"), "Flame graph of all");
}

const steps = {
  ...planted,

  async command(page) {
    await page.locator("#causes .chain").getByText("$ sleep 0.2").waitFor();
    await page.locator("#stalls summary").first().getByText("sh -> sleep: sleep 0.2").waitFor();
  },

  async why(page) {
    assert.ok((await page.locator("#causes summary").first().textContent()).includes(`${HOSTILE}\\x1b slept`));
    await page.locator("#causes .link summary").nth(2).click();
    await page.locator("#causes .frames li", { hasText: /^nap .*stalls\.c:\d+/ }).waitFor();
    await zoomsTimeline(page);
    await changesPicture(page, "timeline", async () => {
      await page.locator("#stalls summary").first().click();
      await page.locator("#stalls .link").first().waitFor();
    });
    await searchesFlame(page, HOSTILE);
  },

  async deadlock(page) {
    assert.equal(await page.locator("section").first().getAttribute("id"), "deadlocks");
    assert.match(await page.locator("#deadlocks summary").first().textContent(), /^alpha .* on lock second, which beta .* holds$/);
    await page.locator("#deadlocks .frames li", { hasText: /^take .*hangs\.c:\d+/ }).first().waitFor();
    await page.locator("#still_blocked summary", { hasText: "→ alpha" }).waitFor();
    await page.getByText("20 idle or unrelated").click();
    await page.locator("#still_blocked summary", { hasText: /^idle .* and 19 more/ }).waitFor();
  },

  async requests(page) {
    assert.match(await page.locator("h1").textContent(), /^41 requests in/);
    assert.match(await page.locator("#causes summary").first().textContent(), /ms-served slept on a timer in rare_cost/);
    await changesPicture(page, "timeline", async () => {
      await page.locator("#lengths .lengths > summary").last().click();
      await page.locator("#lengths").getByText(/^The longest of these took 4\d\d ms, at .* from 127\.0\.0\.1:/).waitFor();
    });
    await changesPicture(page, "timeline", () => page.locator("#worst summary", { hasText: "for another request" }).first().click());
    await searchesFlame(page, "rare_cost");
  },

  async stacks(page) {
    await page.locator("#stacks td", { hasText: HOSTILE }).first().waitFor();
    await searchesFlame(page, "nap");
  },

  // Work is counted and not timed: a frame of a million events must take no more than a small one's.
  async million(page) {
    await zoomsTimeline(page);
    await page.evaluate(() => {
      const { fillRect } = CanvasRenderingContext2D.prototype;
      globalThis.rectangles = 0;
      CanvasRenderingContext2D.prototype.fillRect = function (...box) {
        globalThis.rectangles++;
        fillRect.apply(this, box);
      };
    });
    const zoomIn = page.getByLabel("Zoom in");
    await changesPicture(page, "timeline", () => zoomIn.click());
    assert.ok((await page.evaluate(() => globalThis.rectangles)) < 20_000);
    assert.ok((await page.locator("*").count()) < 2_000);
    for (let step = 0; step < 9; step++) await zoomIn.click();
  },

  async latency(page) {
    await zoomsTimeline(page);
    assert.ok((await page.locator("#histogram-0 .meter").count()) > 0);
    assert.match(await page.locator("#gaps tbody tr").first().textContent(), /860 us.*wait_for_bit/);
    assert.equal(await page.locator("h1").textContent(), "Interrupts were off for 900 us on CPU 0, in poller (pid 7).");
    assert.match(await page.locator("#histogram-0 h2").textContent(), /^Interrupts off: 1 section/);
    assert.match(await page.locator("#tip").textContent(), /^CPU 0: poller.*\n900 us at 0 ns/);
    await page.evaluate(() => {
      globalThis.written = [];
      CanvasRenderingContext2D.prototype.fillText = (text) => globalThis.written.push(text);
    });
    await page.locator("#timeline button").getByText("Reset").click();
    await drawn(page);
    assert.ok((await page.evaluate(() => globalThis.written)).includes("400 us"));
    await page.reload();
  },

  async functions(page) {
    const first = page.locator("#functions tbody td").first();
    assert.equal(await first.textContent(), "slow");
    await page.locator("#functions th", { hasText: "Hits" }).click();
    assert.equal(await first.textContent(), "<b>often");
    await page.locator("#functions th", { hasText: "Hits" }).click();
    assert.equal(await first.textContent(), "slow");
  },
};

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
try {
  for (const file of process.argv.slice(2)) {
    const [name, url, problems] = [basename(file).split(".")[0], pathToFileURL(file).href, []];
    const page = await browser.newPage({ offline: true, viewport: { width: 1200, height: 900 } });
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("console", (message) => problems.push(message.text()));
    page.on("request", (request) => request.url().split(/[#?]/)[0] !== url && problems.push(request.url()));
    await page.goto(url);
    await drawn(page);
    assert.deepEqual(problems, []);
    if (file.endsWith(".svg")) {
      await svg(page);
      assert.deepEqual(problems, []);
      continue;
    }
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-light.png`, fullPage: true });
    await steps[name](page);

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.getByText("Light / dark").click();
    await drawn(page);
    assert.notEqual(await background(), light);
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-dark.png`, fullPage: true });
    assert.deepEqual([problems, await page.locator("img").count(), await page.locator("script").count()], [[], 0, 2]);
    await page.close();
  }
} finally {
  await browser.close();
}
