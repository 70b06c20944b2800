// Runs a case and gives its checksum, as tests/checksums/main.rs does. It works in a page and in Node.js.

import { Nervure, arrayType } from "../nervure.js";

/** Reads a .npy file, of C order. */
function readArray(bytes) {
  const [view, isShort] = [new DataView(bytes.buffer), bytes[6] === 1];
  const start = isShort ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = new TextDecoder().decode(bytes.subarray(10, start));
  if (!header.includes("'fortran_order': False")) throw new Error(`can't read ${header}`);
  const [, kind, size] = header.match(/'descr': '[<|](\w)(\d+)'/);
  const shape = header.match(/'shape': \((.*)\)/)[1].match(/\d+/g)?.map(Number) ?? [];
  // fflate reads past the end of a ZIP64 entry, so the header says where the array ends.
  const length = shape.reduce((a, b) => a * b, size * (kind === "U" ? 4 : 1));
  const { buffer } = bytes.slice(start, start + length);
  if (kind === "U") {
    const points = new Uint32Array(buffer);
    const text = (_, at) => String.fromCodePoint(...points.subarray(at * size, (at + 1) * size)).replace(/\0+$/, "");
    return { dtype: "text", shape, data: Array.from({ length: points.length / size }, text) };
  }
  const dtype = kind === "b" ? "bool" : `${kind}${8 * size}`;
  return { dtype, shape, data: new (arrayType(dtype))(buffer) };
}

function widenHalf(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
}

const FLOATS = {
  f32: (data) => data,
  f64: (data) => data,
  f16: (data) => Float64Array.from(data, widenHalf),
  bf16: (data) => new Float32Array(Uint32Array.from(data, (bits) => bits << 16).buffer),
};

/** FNV-1a of each output's shape and bits, with floats as f64s and one NaN for all. */
function checksum(tensors) {
  // The sum is kept as two halves, since BigInt is slow. The prime is 2 ** 40 + 0x1b3.
  let [high, low] = [0xcbf29ce4, 0x84222325];
  const add = ({ buffer }) => {
    for (const byte of new Uint8Array(buffer)) {
      low = (low ^ byte) >>> 0;
      const product = low * 0x1b3;
      high = (Math.imul(high, 0x1b3) + (low << 8) + Math.floor(product / 2 ** 32)) >>> 0;
      low = product >>> 0;
    }
  };
  for (const { dtype, shape, data } of tensors) {
    add(BigUint64Array.from(shape, BigInt));
    const numbers = FLOATS[dtype] && Float64Array.from(FLOATS[dtype](data));
    const words = numbers && new Int32Array(numbers.buffer);
    numbers?.forEach((number, at) => Number.isNaN(number) && words.fill(-1, 2 * at, 2 * at + 2));
    add(numbers ?? data);
  }
  return [high, low].map((half) => half.toString(16).padStart(8, "0")).join("");
}

const modules = new Map();

/** `read` gives the bytes of each file that the case names. */
export async function checksumOfCase({ module, model, weights, arrays, int8Weights }, read) {
  const readAll = async (files, parse) =>
    Object.fromEntries(await Promise.all(files.map(async ([name, file]) => [name, parse(await read(file))])));
  if (!modules.has(module)) modules.set(module, await WebAssembly.compile(await read(module)));
  const nervure = await Nervure.start(modules.get(module));
  const loaded = nervure.loadModel(await read(model), { files: await readAll(weights, (bytes) => bytes), int8Weights });
  const outputs = loaded.session().run(await readAll(arrays, readArray));
  return checksum(loaded.outputs.map(({ name }, position) => outputs[name || position]));
}
