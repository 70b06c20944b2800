// The page that runs a model of the user's.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";

import { local, openBrowser } from "./browser.js";

const browser = await openBrowser();
after(() => browser.close());

async function pick(file) {
  const page = await browser.newPage();
  await page.setInputFiles("#files", file);
  return page;
}

const cartpole = { name: "m.onnx", mimeType: "", buffer: await readFile(local("../../assets/cartpole.onnx")) };
const outputRow = (page, name) => page.locator("#outputs tr", { hasText: name }).innerText();

test("it runs and times a model on typed inputs", async () => {
  const page = await pick(cartpole);
  await page.getByLabel("Shape of observation").fill("2, 4");
  await page.getByLabel("Values of observation").fill("0 0 0.1 0.5, 0 0 -0.1 -0.5");
  await page.getByRole("button", { name: "Time it" }).click();
  assert.equal(await outputRow(page, "action"), "action\ti64\t2\t1, 0");
  assert.match(await page.locator("#timing").innerText(), /^[\d.]+ ms a run$/);
});

test("it says what is wrong with an input, and then goes on", async () => {
  const page = await pick(cartpole);
  await page.getByLabel("Shape of observation").fill("1, 5");
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByText("has shape [1, 5]").waitFor();
  await page.getByLabel("Shape of observation").fill("3, 4");
  await page.getByRole("button", { name: "Run" }).click();
  assert.match(await outputRow(page, "action"), /^action\ti64\t3\t/);
  assert.equal(await page.locator("#error").innerText(), "");
});

test("it refuses a damaged file", async () => {
  const page = await pick({ ...cartpole, buffer: cartpole.buffer.subarray(0, 1000) });
  await page.getByText("cut short or damaged").waitFor();
  assert.ok(await page.locator("#form").isHidden());
});

test("a name stays text", async () => {
  const renamed = cartpole.buffer.toString("latin1").replaceAll("observation", "<b>bold</b>");
  const page = await pick({ ...cartpole, buffer: Buffer.from(renamed, "latin1") });
  assert.equal(await page.locator("#inputs td").first().innerText(), "<b>bold</b>");
});
