// What `npm pack` makes, as a TypeScript project would use it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { local } from "./browser.js";

const project = mkdtempSync(join(tmpdir(), "nervure-"));
after(() => rmSync(project, { recursive: true }));
const run = (program, ...values) => execFileSync(program, values, { cwd: project, encoding: "utf8" });

const PROGRAM = `
import { Nervure, type Report } from "nervure";

export async function play(bytes: Uint8Array): Promise<[bigint, Report]> {
  const model = (await Nervure.start()).loadModel(bytes, { halfWeights: true });
  const data = Float32Array.of(0, 0, 0.1, 0.5);
  const { action } = model.session().run({ observation: { shape: [1, 4], data } });
  const crowd = model.crowd({ outputs: ["action"] });
  crowd.setAgentInput(crowd.addAgent(), "observation", data);
  // @ts-expect-error
  () => crowd.step({ seconds: 1 });
  return [action.dtype === "i64" ? action.data[0] : -1n, crowd.step({ multiplyAdds: 1e6 })];
}`;

test("the package installs, has types, and runs", () => {
  run("npm", "pack", "--silent", "--ignore-scripts", local(""));
  const [archive] = readdirSync(project);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  run("npm", "install", "--offline", "--silent", `./${archive}`);
  assert.ok(readdirSync(join(project, "node_modules/nervure")).includes("LICENSE-MIT"));
  writeFileSync(join(project, "game.ts"), PROGRAM);
  run("node", local("node_modules/typescript/bin/tsc"), "--strict", "--target", "es2022", "--module", "nodenext", "game.ts");
  const main = 'import("./game.js").then(({ play }) => play(fs.readFileSync(process.argv[1]))).then(console.log)';
  assert.equal(run("node", "-e", main, local("../../assets/cartpole.onnx")), "[ 1n, { served: 1, failed: 0, longestWait: 0 } ]\n");
});
