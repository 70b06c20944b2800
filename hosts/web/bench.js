// Times a model in headless Chromium: node hosts/web/bench.js MODEL [ROWS] [MODULE.wasm...]
// With several modules, it compares each with the first.

import { basename } from "node:path";

import { local, openBrowser } from "./tests/browser.js";

const [path, rows = 1, ...modules] = process.argv.slice(2);
if (!modules.length) modules.push(local("nervure-fused.wasm"), local("nervure.wasm"));

/** The median milliseconds of a run with each module. They take turns, so a busy machine slows all alike. */
async function measure({ model, rows, modules }) {
  const { Nervure, arrayType } = await import("./nervure.js");
  const input = ({ name, dtype, shape }) => {
    const sizes = shape.map((size, axis) => (size >= 0 ? size : axis === 0 ? rows : 1));
    const data = new (arrayType(dtype))(sizes.reduce((a, b) => a * b, 1));
    return [name, { shape: sizes, data: dtype === "f32" ? data.map((_, i) => Math.sin(i + 1)) : data.fill("1") }];
  };
  const bytes = await (await fetch(model)).arrayBuffer();
  const sessions = await Promise.all(modules.map(async (module) => (await Nervure.start(module)).load(bytes)));
  const inputs = Object.fromEntries(sessions[0].inputs.map(input));
  const times = sessions.map(() => []);
  // The first ten rounds don't count, since the browser is still optimising the modules.
  for (let round = -10; round < 21; round++) {
    sessions.forEach((session, at) => {
      let runs = 0;
      const started = performance.now();
      for (; performance.now() - started < 100; runs++) session.run(inputs);
      if (round >= 0) times[at].push((performance.now() - started) / runs);
    });
  }
  return times.map((rounds) => rounds.sort((a, b) => a - b)[rounds.length >> 1]);
}

const browser = await openBrowser();
try {
  const task = { model: browser.share(path), rows: Number(rows), modules: modules.map(browser.share) };
  const medians = await (await browser.newPage()).evaluate(measure, task);
  console.log(`Chromium ${browser.version}`);
  medians.forEach((median, at) => {
    console.log(`${basename(modules[at])}: ${median.toPrecision(3)} ms (${(median / medians[0]).toFixed(2)}× the first)`);
  });
} finally {
  await browser.close();
}
