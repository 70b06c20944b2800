// Sessions and crowds, in Node.js.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Nervure } from "../nervure.js";

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url));
const nervure = await Nervure.start();
const [cartpole, seeker] = ["cartpole", "seeker"].map((name) => nervure.loadModel(read(`../../assets/${name}.onnx`)));

const waves = (length) => Float32Array.from({ length }, (_, i) => Math.sin(i));
const rows = (count) => ({ shape: [count, 4], data: waves(4 * count) });
const times = (length, work) => Array.from({ length }, (_, i) => work(i));

function seekers(count) {
  const crowd = seeker.crowd({ states: { next_memory: "memory" } });
  times(count, () => crowd.addAgent());
  crowd.setInput("senses", waves(4 * count));
  return crowd;
}

const play = (crowd, steps, budget) => times(steps, () => [crowd.step(budget), crowd.output("move")]);

test("it starts from a module's bytes, and loads a model for one session", async () => {
  const session = (await Nervure.start(read("nervure.wasm"))).load(read("../../assets/cartpole.onnx"));
  const { action } = session.run({ observation: { shape: [1, 4], data: Float32Array.of(0, 0, 0.1, 0.5) } });
  assert.deepEqual(action, { dtype: "i64", shape: [1], data: BigInt64Array.of(1n) });
});

test("a session's state and random numbers can be saved and set", () => {
  const session = seeker.session();
  session.feedBack("next_memory", "memory");
  assert.equal(session.state("memory"), undefined);
  const first = session.run({ senses: rows(2) });
  const [state, step] = [session.state("memory"), session.step];
  const second = session.run({ senses: rows(2) });
  assert.notDeepEqual(second.next_memory, first.next_memory);
  session.setState("memory", state);
  session.setSeed(0, step);
  assert.deepEqual(session.run({ senses: rows(2) }), second);
  session.resetState();
  session.setSeed(1);
  const reseeded = session.run({ senses: rows(2) });
  assert.deepEqual(reseeded.next_memory, first.next_memory);
  assert.notDeepEqual(reseeded.move, first.move);
});

test("a run spreads over frames", () => {
  const session = cartpole.session();
  session.reserve(50_000);
  const whole = session.run({ observation: rows(50_000) });
  for (const budget of [{ milliseconds: 0.5 }, { multiplyAdds: 1e6 }]) {
    session.submit({ observation: rows(50_000) });
    let [frames, outputs] = [0, undefined];
    for (; !outputs; frames++) outputs = session.advance(budget);
    assert.ok(frames > 2, `${frames} frames`);
    assert.deepEqual(outputs, whole);
  }
});

test("a budget of time is read from the host's clock", (context) => {
  const crowd = seekers(3000);
  // With a clock that stands still, nothing runs out.
  context.mock.method(performance, "now", () => 5);
  assert.equal(play(crowd, 3, { milliseconds: 0.1 }).at(-1)[0].served, 3000);
  context.mock.restoreAll();
  let time = 5;
  context.mock.method(performance, "now", () => (time += 0.05));
  const reports = play(crowd, 40, { milliseconds: 0.1 }).map(([report]) => report).slice(20);
  assert.ok(reports.every(({ served }) => served < 3000));
  assert.ok(reports.some(({ served, longestWait }) => served > 0 && longestWait > 0));
});

test("a crowd decides as a session does", () => {
  const [crowd, session] = [seekers(70), seeker.session()];
  session.feedBack("next_memory", "memory");
  for (const [report, moves] of play(crowd, 3)) {
    assert.deepEqual(report, { served: 70, failed: 0, longestWait: 0 });
    assert.deepEqual(moves, session.run({ senses: rows(70) }).move.data);
  }
  assert.deepEqual(crowd.agentOutput(69, "move"), crowd.output("move").slice(-2));
  assert.equal(crowd.agentError(69), undefined);
});

test("agents keep their rows, their inputs and their cadences", () => {
  const [crowd, straight] = [seekers(6), play(seekers(6), 2)[1][1]];
  [3, 1].forEach((row) => crowd.removeAgent(row));
  crowd.step();
  assert.deepEqual(times(40, () => crowd.addAgent()).slice(0, 3), [1, 3, 6]);
  crowd.setModel(seeker);
  crowd.step();
  assert.deepEqual(crowd.agentOutput(4, "move"), straight.slice(8, 10));

  times(crowd.rowCount, (row) => crowd.setCadence(row, 0));
  crowd.step();
  const before = crowd.decisionCount(5);
  crowd.request(5);
  assert.deepEqual([crowd.step().served, crowd.decisionCount(5)], [1, before + 1]);
  times(crowd.rowCount, (row) => crowd.setCadence(row, 4));
  // The ids are those below 46, except 1 and 3.
  assert.deepEqual(play(crowd, 5).slice(1).map(([{ served }]) => served).sort(), [10, 11, 11, 12]);
});

test("a reset agent decides as one with a constant state of zeros does", () => {
  const constants = { memory: { shape: [1, 1, 32], data: new Float32Array(32) } };
  const [crowd, forgetful] = [seekers(1), seeker.crowd({ constants, outputs: ["move"] })];
  forgetful.setAgentInput(forgetful.addAgent(), "senses", waves(4));
  crowd.step();
  crowd.resetState(0);
  assert.deepEqual(play(crowd, 1)[0], play(forgetful, 2)[1]);
});

test("a snapshot rolls a crowd back, and loads in another", () => {
  const [crowd, late, budget] = [seekers(50), seekers(0), { multiplyAdds: 30_000 }];
  crowd.removeAgent(7);
  crowd.setPriority(9, 3);
  assert.ok(play(crowd, 9, budget).at(-1)[0].served < 49);
  const snapshot = structuredClone(crowd.snapshot());
  const future = play(crowd, 20, budget);
  crowd.addAgent();
  for (const restored of [crowd, late]) {
    restored.restore(snapshot);
    assert.deepEqual(play(restored, 20, budget), future);
  }

  const before = late.snapshot();
  assert.throws(() => late.restore({ ...snapshot, agents: snapshot.agents.with(20, new Uint8Array(9)) }), /agent/);
  assert.throws(() => late.restore({ ...snapshot, records: snapshot.records.slice(1) }), /damaged/);
  assert.throws(() => late.restore({ ...snapshot, version: 2 }), /version 2/);
  assert.throws(() => cartpole.crowd().restore(snapshot), /other inputs/);
  assert.deepEqual(late.snapshot(), before);
  late.setModel(nervure.loadModel(read("../../assets/seeker.onnx"), { halfWeights: true }));
  assert.throws(() => late.restore(snapshot), /another model/);
});

test("errors name their causes", () => {
  const [session, crowd, unfed] = [cartpole.session(), seekers(2), cartpole.crowd()];
  unfed.addAgent();
  for (const [work, message] of [
    [() => nervure.loadModel("model.onnx"), /must be an ArrayBuffer/],
    [() => nervure.loadModel(new Uint8Array(3), { threads: 2 }), /no option `threads`/],
    [() => nervure.loadModel(read("../../assets/seeker.onnx"), { entryPoint: "encode" }), /no signature `encode`/],
    [() => session.run({ obs: rows(1) }), /no input `obs` among observation/],
    [() => session.run({ observation: { shape: [1, 4], data: [0, 0, 0, 0] } }), /needs a Float32Array/],
    [() => session.run({ observation: { shape: [-1, 4], data: waves(4) } }), /whole number/],
    [() => session.advance({ ms: 1 }), /either `milliseconds` or `multiplyAdds`/],
    [() => crowd.step({ milliseconds: NaN }), /can't be NaN/],
    [() => crowd.setInput("senses", waves(4)), /got 4 elements, but needs 8/],
    [() => crowd.agentOutput(2, "move"), /no agent in row 2/],
    [() => crowd.setModel(cartpole), /no input `senses`/],
    [() => seeker.crowd(), /`memory` has an open size/],
    [() => unfed.step(), /`observation` has never been set/],
    [() => (session.destroy(), session.run({ observation: rows(1) })), /destroyed/],
    [() => (crowd.destroy(), crowd.step()), /destroyed/],
  ]) {
    assert.throws(work, message);
  }
});
