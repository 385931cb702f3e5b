// Steps on pages whose every number was planted, by tests/e2e/outputs/planted.rs.

import assert from "node:assert/strict";
import { changesPicture, drawn, pixels } from "./looks.js";

const textOf = (page, selector) => page.locator(selector).first().textContent();
const scrollOf = (page, id) => page.locator(`#${id} .view`).evaluate((view) => view.scrollTop);
const focused = (page) => page.evaluate(() => `${document.activeElement.tagName} ${document.activeElement.textContent}`);
const column = (page, id, nth) => page.locator(`#${id} tbody td:nth-child(${nth})`).allTextContents();

async function press(page, ...keys) {
  for (const key of keys) {
    await page.keyboard.press(key);
    await drawn(page);
  }
}

/** Goes by Tab alone, so that the element is shown to be within reach. */
async function tabTo(page, selector) {
  const isThere = () => page.locator(selector).first().evaluate((element) => element === document.activeElement);
  for (let tabs = 0; !(await isThere()); tabs++) {
    assert.ok(tabs < 200, `Tab does not reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

/** Opens the page's URL afresh, once its fragment has all of these parts. */
async function share(page, ...parts) {
  await page.waitForURL((url) => parts.every((part) => url.hash.includes(part)));
  const url = page.url();
  await page.goto("about:blank");
  await page.goto(url);
  await drawn(page);
  await drawn(page);
}

async function copiesAsText(page) {
  await page.locator("#causes .link").first().waitFor();
  const copied = await page.evaluate(() => {
    getSelection().selectAllChildren(document.querySelector("#causes .cause"));
    const clipboardData = new DataTransfer();
    document.dispatchEvent(new ClipboardEvent("copy", { clipboardData }));
    getSelection().empty();
    return clipboardData.getData("text/plain");
  });
  assert.match(copied, /-> worker 11 +runs in .*\n +100% of that is in memcpy\n$/);
  assert.ok((await textOf(page, "#text pre")).includes(copied), copied);
}

async function timelineByKeys(page) {
  const [status, shown] = ["#timeline .status", "#timeline .bar output"].map((id) => () => textOf(page, id));
  const whole = await shown();
  await tabTo(page, "#timeline .view");
  await changesPicture(page, "timeline", () => press(page, "ArrowRight"));
  assert.match(await status(), /^app 10: waits for worker, 6.00 ms at 1.000000 s, in read < main/);
  await press(page, "ArrowRight");
  assert.match(await status(), /^app 10: runnable, 4.00 ms at 1.006000 s/);
  await press(page, "ArrowLeft", "ArrowDown");
  assert.match(await status(), /^worker 11: running, 6.00 ms at 1.000000 s, mostly in memcpy < crunch < main/);
  await press(page, "Enter");
  assert.equal(await shown(), "Showing 7.20 ms");
  await press(page, "+");
  assert.equal(await shown(), "Showing 2.88 ms");
  await changesPicture(page, "timeline", () => press(page, "Shift+ArrowRight"));
  await press(page, "-");
  assert.equal(await shown(), "Showing 7.20 ms");
  await press(page, "Escape");
  assert.equal(await shown(), whole);
}

async function wheelGoesOnToThePage(page) {
  const whole = await textOf(page, "#timeline .bar output");
  await page.locator("#timeline canvas").hover({ position: { x: 600, y: 100 } });
  const top = await page.evaluate(() => scrollY);
  for (let turns = 0; (await page.evaluate(() => scrollY)) === top; turns++) {
    assert.ok(turns < 200, "the timeline keeps the wheel");
    // A browser goes on scrolling one thing until the pointer moves.
    await page.mouse.move(600 + 20 * (turns % 2), 500);
    await page.mouse.wheel(0, 400);
    await drawn(page);
  }
  assert.equal(await textOf(page, "#timeline .bar output"), whole);
}

export const planted = {
  async stalls(page) {
    assert.equal(await textOf(page, "#stalls h2"), "Worst stalls (12 of 1.00 ms or more)");
    assert.match(await textOf(page, "#stalls summary"), /^10.0 ms60% \(6.00 ms\): worker ran/);
    await copiesAsText(page);
    await timelineByKeys(page);
    await wheelGoesOnToThePage(page);

    await page.locator("#timeline .view").evaluate((view) => (view.scrollTop = 500));
    await tabTo(page, "#stalls summary");
    await press(page, "Enter");
    await page.locator("#stalls .link").first().waitFor();
    assert.match(await textOf(page, "#timeline .status"), /^Marked: 10.0 ms .* with app 10, worker 11, hog 12$/);
    assert.equal(await scrollOf(page, "timeline"), 0);
    assert.match(await focused(page), /^SUMMARY 10.0 ms/);
    await drawn(page);
    const picture = await pixels(page, "timeline");
    await share(page, "timeline.view", "timeline.mark", "stalls.open");
    assert.ok((await pixels(page, "timeline")) === picture, "the link shows another view");
    assert.equal(await page.locator("#stalls > div > div > details[open]").count(), 1);

    await tabTo(page, "#stalls > div > .more");
    await press(page, "Enter");
    assert.match(await focused(page), /^SUMMARY 10.0 ms/);
  },

  async deep(page) {
    assert.equal(await textOf(page, "h1"), "Blocked time: 21.3 ms in all");
    assert.match(await textOf(page, "#flame .legend"), /21.3 ms in all.*what woke it/);
    assert.match(await textOf(page, "#stacks tr"), /^Time/);
    assert.match(await textOf(page, "#stacks td"), /^10.0 ms$/);

    const status = () => textOf(page, "#flame .status");
    await tabTo(page, "#flame .view");
    await press(page, "ArrowDown", "ArrowDown", "ArrowDown");
    assert.match(await status(), /^level0: 10.0 ms/);
    await press(page, "ArrowRight");
    assert.match(await status(), /^flat150: 150 us/);
    await changesPicture(page, "flame", () => press(page, "Enter"));
    await share(page, "flame.zoom");
    assert.equal(await page.locator("#flame canvas").getAttribute("aria-label"), "Flame graph of flat150");

    await page.getByLabel("Search functions").fill("level79");
    await drawn(page);
    const [top, height] = [await scrollOf(page, "flame"), (await page.locator("#flame .view").boundingBox()).height];
    assert.ok(top <= 81 * 18 && 82 * 18 <= top + height, `the match is not within ${height} of ${top}`);
    await tabTo(page, "#flame .view");
    await press(page, "Escape");
    assert.equal(await scrollOf(page, "flame"), 0);

    await page.locator("#stacks .more").focus();
    await press(page, "Enter");
    assert.match(await focused(page), /^TR 51.0 us/);

    await page.locator("#stacks th", { hasText: "Stack" }).click();
    assert.deepEqual((await column(page, "stacks", 3)).slice(0, 2), ["flat1", "flat2"]);
    await page.locator("#stacks th", { hasText: "Waker" }).click();
    assert.match((await column(page, "stacks", 4))[0], /^early/);
    for (const [text, rows] of [["function", 0], ["10000", 0], ["10.0 ms", 1], ["FLAT15", 2]]) {
      await page.getByLabel("Filter rows").fill(text);
      assert.equal(await page.locator("#stacks tbody tr").count(), rows, text);
    }
    await share(page, "stacks.sort=waker", "stacks.filter=FLAT15");
    assert.equal(await page.locator("#stacks tbody tr").count(), 2);
  },

  async syscalls(page) {
    assert.deepEqual(await column(page, "syscalls", 10), ["", "ENOENT: 2", "EAGAIN: 1"]);
    await tabTo(page, "#syscalls th:last-child button");
    await press(page, "Space");
    assert.deepEqual(await column(page, "syscalls", 1), ["read", "open", "close"]);
    await press(page, "Enter");
    assert.deepEqual(await column(page, "syscalls", 1), ["open", "read", "close"]);
    assert.equal(await focused(page), "BUTTON Errnos");
  },
};

export async function svg(page) {
  await page.locator("#frames g", { hasText: "level0 " }).click();
  page.once("dialog", (dialog) => dialog.accept("level5"));
  await page.locator("#search").click();
  assert.equal(await textOf(page, "#matched"), "Matched: 100%");
  await page.locator("#unzoom").click();
  assert.equal(await textOf(page, "#matched"), "Matched: 46.9%");
}
