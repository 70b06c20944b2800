// Times a model on inputs of ones: node hosts/web/bench.js MODEL [ROWS] [nervure.wasm...]
// With several modules, it compares each with the first.

import { readFile } from "node:fs/promises";
import { basename } from "node:path";

import { Nervure, arrayType } from "./nervure.js";

const [path, rows = 1, ...modules] = process.argv.slice(2);
if (!modules.length) modules.push(new URL("nervure.wasm", import.meta.url));
const ones = ({ name, dtype, shape }) => {
  const sizes = shape.map((size, axis) => (size >= 0 ? size : axis === 0 ? Number(rows) : 1));
  return [name, { shape: sizes, data: new (arrayType(dtype))(sizes.reduce((a, b) => a * b, 1)).fill("1") }];
};

/** The median time of a run and its mean CPU time, in milliseconds. */
function measure(run, duration) {
  const [times, before] = [[], process.cpuUsage()];
  for (const end = performance.now() + duration; performance.now() < end; ) {
    const started = performance.now();
    run();
    times.push(performance.now() - started);
  }
  const { user, system } = process.cpuUsage(before);
  return { median: times.sort((a, b) => a - b)[times.length >> 1], cpu: (user + system) / 1000 / times.length };
}

let first;
for (const module of modules) {
  const session = (await Nervure.start(await readFile(module))).load(await readFile(path));
  const inputs = Object.fromEntries(session.inputs.map(ones));
  // Meanwhile the host optimises the module, on threads whose CPU time would count.
  measure(() => session.run(inputs), 2000);
  const timing = measure(() => session.run(inputs), 3000);
  const show = (key) => `${timing[key].toPrecision(3)} ms${first ? ` (${(first[key] / timing[key]).toFixed(1)}× faster)` : ""}`;
  console.log(`${basename(String(module))}: median ${show("median")}, CPU ${show("cpu")}`);
  first ??= timing;
}
