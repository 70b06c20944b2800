// The modules that `build.sh --operators ArgMax,Gemm,Softmax,Tanh --features lean` makes.
// tests/builds/check_web.sh runs this.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { brotliCompressSync, gzipSync } from "node:zlib";

import { local, openBrowser } from "./browser.js";

const browser = await openBrowser();
after(() => browser.close());

async function runInPage({ module, model }) {
  const { Nervure } = await import("./nervure.js");
  const session = (await Nervure.start(module)).load(await (await fetch(model)).arrayBuffer());
  return session.run({ observation: { shape: [1, 4], data: Float32Array.of(0, 0, 0.1, 0.5) } }).action.data[0];
}

for (const module of ["nervure-fused.wasm", "nervure.wasm"]) {
  test(`${module} is at most 0.7 MB with Brotli, and 1 MB with gzip`, (context) => {
    const bytes = readFileSync(local(module));
    const [brotli, gzip] = [brotliCompressSync(bytes).length, gzipSync(bytes, { level: 9 }).length];
    context.diagnostic(`${brotli} and ${gzip} bytes`);
    assert.ok(brotli <= 700_000 && gzip <= 1_000_000);
  });

  test(`${module} runs a policy, and names an operator that it lacks`, async () => {
    const page = await browser.newPage();
    const run = (name) => page.evaluate(runInPage, { module, model: browser.share(local(`../../assets/${name}.onnx`)) });
    assert.equal(await run("cartpole"), 1n);
    await assert.rejects(run("seeker"), /GRU/);
  });
}
