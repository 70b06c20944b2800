// The modules must give the checksums of tests/checksums: the fused one in Chromium, and the other in Node.js.
//
// SAVE_CHECKSUM_CASES names where `cargo test --test checksums` saved the small layers, and
// NERVURE_CORPUS names the real models. Without one of those, its cases are skipped.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test } from "node:test";

import { unzipSync } from "fflate";

import { local, openBrowser } from "./browser.js";
import { checksumOfCase } from "./checksum.js";

const [browser, scratch] = [await openBrowser(), mkdtempSync(join(tmpdir(), "nervure-"))];
const page = await browser.newPage();
after(() => browser.close().then(() => rmSync(scratch, { recursive: true })));

test("Chromium fuses, and gets the fused module", async () => {
  const request = page.waitForRequest(/\.wasm$/);
  await page.reload();
  assert.match((await request).url(), /nervure-fused\.wasm$/);
});

test("the multiply-add is the only relaxed instruction", () => {
  const relaxedIn = (name) => {
    // The listing is too long to hold.
    const command = `set -o pipefail; wasm-objdump --disassemble "$0" | awk '/\\.relaxed_/ && !seen[$NF]++ { print $NF }'`;
    return execFileSync("bash", ["-c", command, local(name)], { encoding: "utf8" });
  };
  assert.deepEqual(["nervure-fused.wasm", "nervure.wasm"].map(relaxedIn), ["f32x4.relaxed_madd\n", ""]);
});

test("what replaces the relaxed minimum and maximum passes over a NaN", async () => {
  const path = join(scratch, "extremes.wasm");
  const names = ["f32x4.relaxed_min", "f32x4.relaxed_max", "f64x2.relaxed_min", "f64x2.relaxed_max"];
  const define = (name) => {
    const [shape, type] = [name.slice(0, 5), name.slice(0, 3)];
    const body = `(${name} (${shape}.splat (local.get 0)) (${shape}.splat (local.get 1)))`;
    return `(func (export "${name}") (param ${type} ${type}) (result ${type}) (${shape}.extract_lane 1 ${body}))`;
  };
  const replace = (functions) => {
    const input = `(module (import "a" "b" (global i32)) (import "a" "c" (func)) ${functions})`;
    execFileSync("wat2wasm", ["--enable-relaxed-simd", "-", "-o", path], { input });
    execFileSync("node", [local("replace-relaxed.js"), path], { stdio: "pipe" });
  };
  replace(names.map(define).join(""));
  const { instance } = await WebAssembly.instantiate(readFileSync(path), { a: { b: 0, c() {} } });
  for (const name of names) {
    const found = [[NaN, 2], [2, NaN], [2, 3], [3, 2]].map(([a, b]) => instance.exports[name](a, b));
    assert.deepEqual(found, name.endsWith("min") ? [2, 2, 2, 2] : [2, 2, 3, 3]);
  }
  const swizzle = "(func (param v128) (result v128) (i8x16.relaxed_swizzle (local.get 0) (local.get 0)))";
  assert.throws(() => replace(swizzle), /0x100 may differ/);
});

/** Describes a case, with what `place` makes of the path of each file. */
function describeCase(module, root, name, place) {
  const folder = join(root, name);
  const names = readdirSync(folder);
  const arrays = Object.entries(unzipSync(readFileSync(join(folder, "inputs.npz")))).map(([name, bytes], at) => {
    writeFileSync(join(scratch, `${at}.npy`), bytes);
    return [name.replace(/\.npy$/, ""), place(join(scratch, `${at}.npy`))];
  });
  const model = names.find((name) => /^model\.(onnx|tflite|circle)$/.test(name));
  const others = names.filter((name) => name !== model && !/\.(npz|json)$/.test(name));
  const weights = others.map((name) => [name, place(join(folder, name))]);
  return { module, model: place(join(folder, model)), weights, arrays, int8Weights: name === "built/int8 weights" };
}

const HOSTS = {
  "fused, in Chromium": (root, name) =>
    page.evaluate(async (task) => {
      const { checksumOfCase } = await import("./tests/checksum.js");
      return checksumOfCase(task, async (url) => new Uint8Array(await (await fetch(url)).arrayBuffer()));
    }, describeCase("nervure-fused.wasm", root, name, browser.share)),
  "emulated, in Node.js": (root, name) =>
    checksumOfCase(describeCase(local("nervure.wasm"), root, name, String), (path) => new Uint8Array(readFileSync(path))),
};

const lines = readFileSync(local("../../tests/checksums/expected.txt"), "utf8").trim().split("\n");
for (const [host, run] of Object.entries(HOSTS)) {
  describe(host, () => {
    for (const [, sum, name] of lines.map((line) => line.match(/(\w+) (.*)/))) {
      const root = name.startsWith("built/") ? process.env.SAVE_CHECKSUM_CASES : process.env.NERVURE_CORPUS;
      test(name, { skip: !root }, async (context) => {
        try {
          assert.equal(await run(root, name), sum);
        } catch (error) {
          if (!error.message.includes("which the C API lacks")) throw error;
          context.skip("JavaScript can't be given an output of its type");
        }
      });
    }
  });
}
