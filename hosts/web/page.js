// Runs a model that the user picks, on inputs that they type.

import { Nervure, arrayType } from "./nervure.js";

const SHOWN = 8;
const find = (id) => document.getElementById(id);
const engine = Nervure.start().catch(({ message }) => {
  throw new Error(`${message}. hosts/web/build.sh builds the engine.`);
});
let session;

const reporting = (work) => async (event) => {
  event.preventDefault();
  find("error").textContent = find("timing").textContent = "";
  find("outputs").replaceChildren();
  await work(event).catch((error) => (find("error").textContent = error.message));
};

/** Names come from the file, so they are only ever appended as text. */
function addRow(table, cells) {
  const row = find(table).insertRow();
  for (const cell of cells) row.insertCell().append(cell);
}

const field = (ariaLabel, value) => Object.assign(document.createElement("input"), { ariaLabel, value });

async function load() {
  find("form").hidden = true;
  session?.destroy();
  session = undefined;
  const files = [...find("files").files];
  const model = files.find(({ name }) => /\.(onnx|tflite)$/i.test(name)) ?? files[0];
  if (!model) return;
  const read = async (file) => [file.name, new Uint8Array(await file.arrayBuffer())];
  const { [model.name]: bytes, ...weights } = Object.fromEntries(await Promise.all(files.map(read)));
  session = (await engine).load(bytes, weights);
  find("inputs").replaceChildren();
  for (const { name, dtype, shape } of session.inputs) {
    const sizes = (shape ?? [1]).map(Math.abs).join(", ");
    addRow("inputs", [name, dtype ?? "other", field(`Shape of ${name}`, sizes), field(`Values of ${name}`, "0")]);
  }
  find("form").hidden = false;
}

function numbers({ value, ariaLabel }, isValid) {
  return value.split(/[\s,;[\]]+/).filter(Boolean).map((word) => {
    if (!isValid(Number(word))) throw new Error(`${ariaLabel}: "${word}" doesn't fit`);
    return Number(word);
  });
}

function typedInput({ name, dtype }, position) {
  const [sizes, typed] = find("inputs").rows[position].querySelectorAll("input");
  const [Type, element] = [arrayType(dtype), dtype.endsWith("64") && dtype !== "f64" ? BigInt : Number];
  const isWhole = (value) => Number.isSafeInteger(value) && Type.of(element(value))[0] === element(value);
  const shape = numbers(sizes, (size) => Number.isInteger(size) && size >= 0);
  const values = numbers(typed, ["f32", "f64"].includes(dtype) ? (value) => !Number.isNaN(value) : isWhole);
  const data = new Type(shape.reduce((count, size) => count * size, 1));
  if (data.length % values.length !== 0) {
    throw new Error(`${values.length} values don't repeat to fill the ${data.length} of ${name}`);
  }
  return [name, { shape, data: data.map((_, at) => element(values[at % values.length])) }];
}

async function run({ submitter }) {
  const inputs = Object.fromEntries(session.inputs.map(typedInput));
  for (const [name, { dtype, shape, data }] of Object.entries(session.run(inputs))) {
    const first = [...data.slice(0, SHOWN)].map((value) => (typeof value === "number" ? +value.toPrecision(6) : value));
    addRow("outputs", [name, dtype, shape.join(", "), first.join(", ") + (data.length > SHOWN ? ", …" : "")]);
  }
  if (submitter !== find("time")) return;
  let runs = 0;
  const started = performance.now();
  for (; runs === 0 || performance.now() - started < 500; runs++) session.run(inputs);
  find("timing").textContent = `${((performance.now() - started) / runs).toPrecision(3)} ms a run`;
}

find("files").addEventListener("change", reporting(load));
find("form").addEventListener("submit", reporting(run));
