// Waiting for a canvas, and seeing what it shows.

import assert from "node:assert/strict";

export const drawn = (page) => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
export const pixels = (page, id) => page.locator(`#${id} canvas`).evaluate((canvas) => canvas.toDataURL());

export async function changesPicture(page, id, action) {
  const before = await pixels(page, id);
  await action();
  await drawn(page);
  assert.ok((await pixels(page, id)) !== before, `the ${id} stayed as it was`);
}
