// Times a model on inputs of ones: node web/bench.js MODEL [ROWS] [nervure.wasm]

import { readFile } from "node:fs/promises";

import { Nervure, arrayType } from "./nervure.js";

const [path, rows = 1, module = new URL("nervure.wasm", import.meta.url)] = process.argv.slice(2);
const session = (await Nervure.start(await readFile(module))).load(await readFile(path));
const ones = ({ name, dtype, shape }) => {
  const sizes = shape.map((size, axis) => (size >= 0 ? size : axis === 0 ? Number(rows) : 1));
  return [name, { shape: sizes, data: new (arrayType(dtype))(sizes.reduce((a, b) => a * b, 1)).fill("1") }];
};
const inputs = Object.fromEntries(session.inputs.map(ones));

const times = [];
for (const end = performance.now() + 3000; performance.now() < end; ) {
  const started = performance.now();
  session.run(inputs);
  times.push(performance.now() - started);
}
console.log(`median ${times.sort((a, b) => a - b)[times.length >> 1].toPrecision(3)} ms`);
