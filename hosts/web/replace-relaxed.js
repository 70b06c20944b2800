// Finishes a module that has the feature `fused-wasm`, in place: node replace-relaxed.js MODULE.wasm
//
// Once any function enables relaxed SIMD, LLVM uses the relaxed minimum and maximum all over the module,
// where it means those that pass over a NaN. No host does that, and hosts differ. So each becomes a call of
// a function that does. Any other relaxed instruction but the multiply-add is an error.

import { readFileSync, writeFileSync } from "node:fs";

const [TYPES, IMPORTS, FUNCTIONS, CODE] = [1, 2, 3, 10];
const [END, CALL, LOCAL_GET, V128, BULK, SIMD, ATOMIC] = [0x0b, 0x10, 0x20, 0x7b, 0xfc, 0xfd, 0xfe];
const [BITSELECT, FIRST_RELAXED, RELAXED_MADD] = [0x52, 0x100, 0x105];
// The minimum and the maximum of f32x4 and of f64x2, each with the opcodes of its `pmin` or `pmax`, and `ne`.
const EXTREMES = [
  { relaxed: 0x10d, pseudo: 0xea, differs: 0x42 },
  { relaxed: 0x10e, pseudo: 0xeb, differs: 0x42 },
  { relaxed: 0x10f, pseudo: 0xf6, differs: 0x48 },
  { relaxed: 0x110, pseudo: 0xf7, differs: 0x48 },
];

const encode = (number) => (number < 128 ? [number] : [(number & 127) | 128, ...encode(number >>> 7)]);
const join = (parts) => Buffer.concat(parts.map((part) => (Array.isArray(part) ? Buffer.from(part) : part)));
const sized = (bytes) => join([encode(bytes.length), bytes]);
const within = (opcode, first, last) => first <= opcode && opcode <= last;

class Reader {
  at = 0;

  constructor(bytes) {
    this.bytes = bytes;
  }

  get isDone() {
    return this.at >= this.bytes.length;
  }

  byte() {
    if (this.isDone) throw new Error("the module is cut short");
    return this.bytes[this.at++];
  }

  /** Reads a number in LEB128. */
  number() {
    const byte = this.byte();
    return byte < 128 ? byte : byte - 128 + 128 * this.number();
  }

  skip(numbers, bytes = 0) {
    for (let i = 0; i < numbers; i++) this.number();
    this.at += bytes;
  }

  sized() {
    const length = this.number();
    return this.bytes.subarray(this.at, (this.at += length));
  }

  /** Passes over an instruction, and gives its opcode if it is one of SIMD. */
  instruction() {
    const first = this.byte();
    const opcode = first >= BULK ? this.number() : first;
    if (first === SIMD) {
      const hasAddress = opcode <= 0x0b || within(opcode, 0x54, 0x5d);
      const hasLane = within(opcode, 0x15, 0x22) || within(opcode, 0x54, 0x5b);
      this.skip(hasAddress ? 2 : 0, within(opcode, 0x0c, 0x0d) ? 16 : Number(hasLane));
      return opcode;
    }
    if (first === BULK) this.skip([8, 10, 12, 14].includes(opcode) ? 2 : Number(within(opcode, 9, 17)));
    else if (first === ATOMIC) this.skip(opcode === 0x03 ? 1 : 2);
    else if (opcode === 0x0e) this.skip(this.number() + 1);
    else if (opcode === 0x1c) this.skip(this.number());
    else if (within(opcode, 0x43, 0x44)) this.skip(0, opcode === 0x43 ? 4 : 8);
    else if ([0x11, 0x13].includes(opcode) || within(opcode, 0x28, 0x3e)) this.skip(2);
    else if ([0x02, 0x03, 0x04, 0x0c, 0x0d, CALL, 0x12, 0xd0, 0xd2].includes(opcode)) this.skip(1);
    else if (within(opcode, 0x20, 0x26) || within(opcode, 0x3f, 0x42)) this.skip(1);
    else if (!within(opcode, 0x45, 0xc4) && ![0x00, 0x01, 0x05, END, 0x0f, 0x1a, 0x1b, 0xd1].includes(opcode)) {
      throw new Error(`the instruction 0x${opcode.toString(16)} is unknown`);
    }
  }
}

function countImportedFunctions(reader) {
  let functions = 0;
  for (let left = reader.number(); left > 0; left--) {
    reader.sized(); // The names of its module and of itself.
    reader.sized();
    const kind = ["function", "table", "memory"][reader.byte()];
    if (kind === "table") reader.byte();
    if (kind === "function") functions++;
    // A table and a memory have one limit or two.
    reader.skip(kind === "function" ? 1 : kind ? 1 + (reader.byte() & 1) : 2);
  }
  return functions;
}

function rewrite(body, firstExtreme) {
  const [reader, parts] = [new Reader(body), []];
  reader.skip(2 * reader.number()); // The locals.
  let copied = 0;
  while (!reader.isDone) {
    const [start, opcode] = [reader.at, reader.instruction()];
    if (!(opcode >= FIRST_RELAXED) || opcode === RELAXED_MADD) continue;
    const extreme = EXTREMES.findIndex(({ relaxed }) => relaxed === opcode);
    if (extreme < 0) throw new Error(`the relaxed instruction 0x${opcode.toString(16)} may differ between hosts`);
    parts.push(body.subarray(copied, start), [CALL, ...encode(firstExtreme + extreme)]);
    copied = reader.at;
  }
  return join([...parts, body.subarray(copied)]);
}

/** The code of `a != a ? b : pseudo(a, b)`. The pseudo-minimum gives `a` if `b` is NaN. */
function extremeBody({ pseudo, differs }) {
  const [a, b, simd] = [[LOCAL_GET, 0], [LOCAL_GET, 1], (opcode) => [SIMD, ...encode(opcode)]];
  return join([[0], b, a, b, simd(pseudo), a, a, simd(differs), simd(BITSELECT), [END]]);
}

function replaceRelaxed(bytes) {
  if (bytes.toString("latin1", 0, 4) !== "\0asm") throw new Error("it isn't a WebAssembly module");
  const [reader, sections] = [new Reader(bytes.subarray(8)), []];
  while (!reader.isDone) sections.push({ id: reader.byte(), contents: reader.sized() });
  const find = (id) => sections.find((section) => section.id === id);
  /** Adds to a section's list, and gives the position of the first new item. */
  const append = (id, items) => {
    const list = new Reader(find(id).contents);
    const count = list.number();
    find(id).contents = join([encode(count + items.length), list.bytes.subarray(list.at), ...items]);
    return count;
  };
  const type = append(TYPES, [[0x60, 2, V128, V128, 1, V128]]);
  const imported = find(IMPORTS) ? countImportedFunctions(new Reader(find(IMPORTS).contents)) : 0;
  const firstExtreme = imported + append(FUNCTIONS, EXTREMES.map(() => encode(type)));
  const code = new Reader(find(CODE).contents);
  const bodies = Array.from({ length: code.number() }, () => rewrite(code.sized(), firstExtreme));
  bodies.push(...EXTREMES.map(extremeBody));
  find(CODE).contents = join([encode(bodies.length), ...bodies.map(sized)]);
  return join([bytes.subarray(0, 8), ...sections.flatMap(({ id, contents }) => [[id], sized(contents)])]);
}

const path = process.argv[2];
try {
  if (!path) throw new Error("name a .wasm file");
  writeFileSync(path, replaceRelaxed(readFileSync(path)));
} catch ({ message }) {
  console.error(`error: ${message}`);
  process.exitCode = 1;
}
