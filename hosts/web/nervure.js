// Nervure in a web page or in Node.js: the C API, compiled to WebAssembly. nervure.d.ts documents it.

// Each type's number in the C API, and the array that holds it. 16-bit floats are held as bits.
const TYPES = {
  f32: [1, Float32Array],
  u8: [2, Uint8Array],
  i8: [3, Int8Array],
  u16: [4, Uint16Array],
  i16: [5, Int16Array],
  i32: [6, Int32Array],
  i64: [7, BigInt64Array],
  text: [8, Uint8Array],
  bool: [9, Uint8Array],
  f16: [10, Uint16Array],
  f64: [11, Float64Array],
  u32: [12, Uint32Array],
  u64: [13, BigUint64Array],
  bf16: [16, Uint16Array],
};
const OPTIONS = { halfWeights: 3, entryPoint: 4, memoryLimit: 5, loopLimit: 8, anyBatch: 10, int8Weights: 11 };
const [INPUTS, OUTPUTS] = [0, 1];
const [UNLIMITED, NANOSECONDS, MULTIPLY_ADDS] = [0, 1, 2];
// The 32-bit words in a NervureTensor, a NervurePort and a NervureReport.
const [TENSOR_WORDS, PORT_WORDS, REPORT_WORDS] = [6, 8, 8];
// A string is padded with zeros to this size, and its last byte is its length.
const TEXT_BYTES = 256;
const SNAPSHOT_VERSION = 1;

// A module whose one function, `f`, gives the first lane of f32x4.relaxed_madd of three numbers.
const PROBE = Uint8Array.of(
  ...[0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  ...[1, 8, 1, 0x60, 3, 0x7d, 0x7d, 0x7d, 1, 0x7d], // The type: three f32s to one.
  ...[3, 2, 1, 0, 7, 5, 1, 1, 0x66, 0, 0], // The function, and its export.
  ...[10, 22, 1, 20, 0, ...[0, 1, 2].flatMap((local) => [0x20, local, 0xfd, 0x13])], // Splat each.
  ...[0xfd, 0x85, 0x02, 0xfd, 0x1f, 0, 0x0b], // Multiply and add, and take a lane.
);

export function hasFusedMultiplyAdd() {
  if (!WebAssembly.validate(PROBE)) return false;
  // The product is 1 - 2 ** -46, which would round to 1.
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(PROBE)).exports;
  return f(1 + 2 ** -23, 1 - 2 ** -23, -1) === -(2 ** -46);
}

export function arrayType(dtype) {
  if (!Object.hasOwn(TYPES, dtype)) throw new TypeError(`no array holds elements of type ${dtype}`);
  return TYPES[dtype][1];
}

const typeName = (number) => Object.keys(TYPES).find((name) => TYPES[name][0] === number);

/** The two words of a uint64_t. */
const wide = (number) => [...new Uint32Array(BigUint64Array.of(BigInt(number)).buffer)];

function count(what, number, most = 2 ** 32 - 1) {
  if (Number.isInteger(number) && number >= 0 && number <= most) return number;
  throw new RangeError(`${what} must be a whole number from 0 to ${most}, not ${number}`);
}

function bytesOf(what, source) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  throw new TypeError(`${what} must be an ArrayBuffer or a view of one`);
}

function find(side, ports, name) {
  const port = ports.find((port) => port.name === name);
  if (!port) throw new Error(`there is no ${side} \`${name}\` among ${ports.map((port) => port.name)}`);
  return port;
}

function encodeTexts(strings) {
  const bytes = new Uint8Array(TEXT_BYTES * strings.length);
  strings.forEach((string, position) => {
    const text = new TextEncoder().encode(string);
    bytes[TEXT_BYTES * (position + 1) - 1] = count("a string's size in bytes", text.length, TEXT_BYTES - 1);
    bytes.set(text, TEXT_BYTES * position);
  });
  return bytes;
}

function decodeTexts(bytes) {
  return Array.from({ length: bytes.length / TEXT_BYTES }, (_, position) => {
    const padded = bytes.subarray(TEXT_BYTES * position, TEXT_BYTES * (position + 1));
    return new TextDecoder().decode(padded.subarray(0, padded.at(-1)));
  });
}

/** The memory for the arguments of one call. The module's buffer is replaced whenever it grows. */
class Call {
  #blocks = [];

  constructor(api) {
    this.api = api;
  }

  static make(api, work) {
    const call = new Call(api);
    try {
      return work(call);
    } finally {
      for (const block of call.#blocks) api.nervure_free(...block);
    }
  }

  static allocate(api, bytes) {
    const address = bytes < 2 ** 31 && api.nervure_allocate(bytes) >>> 0;
    if (!address) throw new RangeError(`there is no memory for ${bytes} bytes`);
    return address;
  }

  room(bytes) {
    const address = Call.allocate(this.api, bytes);
    this.#blocks.push([address, bytes]);
    return address;
  }

  put(source) {
    const bytes = bytesOf("data", source);
    const address = this.room(bytes.length);
    new Uint8Array(this.api.memory.buffer, address).set(bytes);
    return address;
  }

  putWords(words) {
    return this.put(Uint32Array.from(words));
  }

  /** The address and the length of an array of structs, each given as its words. */
  putList(items) {
    return [this.putWords(items.flat()), items.length];
  }

  putText(text) {
    return this.put(new TextEncoder().encode(`${text}\0`));
  }

  putBudget({ milliseconds, multiplyAdds, ...others } = {}) {
    if (Object.keys(others).length || (milliseconds !== undefined && multiplyAdds !== undefined)) {
      throw new TypeError("a budget has either `milliseconds` or `multiplyAdds`");
    }
    const amount = multiplyAdds ?? (milliseconds ?? Infinity) * 1e6;
    if (!(amount >= 0)) throw new RangeError(`a budget can't be ${multiplyAdds ?? milliseconds}`);
    if (amount > Number.MAX_SAFE_INTEGER) return this.putWords([UNLIMITED, 0, 0, 0]);
    return this.putWords([multiplyAdds === undefined ? NANOSECONDS : MULTIPLY_ADDS, 0, ...wide(Math.round(amount))]);
  }

  /** The words of a NervureTensor. */
  tensor(name, dtype, { shape, data }) {
    const Type = arrayType(dtype);
    if (dtype === "text" && Array.isArray(data)) data = encodeTexts(data);
    if (!(data instanceof Type)) throw new TypeError(`input \`${name}\` needs a ${Type.name}`);
    if (!shape) throw new TypeError(`input \`${name}\` needs a shape`);
    const sizes = this.putWords(shape.map((size) => count(`a size of \`${name}\``, size)));
    return [this.putText(name), TYPES[dtype][0], shape.length, sizes, this.put(data), data.byteLength];
  }

  get(Type, address, length) {
    return new Type(this.api.memory.buffer, length && address, length).slice();
  }

  getText(address) {
    const bytes = new Uint8Array(this.api.memory.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  getTensor(address) {
    const [, number, rank, sizes, start, bytes] = this.get(Uint32Array, address, TENSOR_WORDS);
    const dtype = typeName(number);
    if (!dtype) return undefined;
    const Type = arrayType(dtype);
    const tensor = { dtype, shape: [...this.get(Uint32Array, sizes, rank)] };
    tensor.data = this.get(Type, start, bytes / Type.BYTES_PER_ELEMENT);
    return dtype === "text" ? { ...tensor, strings: decodeTexts(tensor.data) } : tensor;
  }

  /** Calls a function of the C API, and throws if it fails. */
  run(name, ...values) {
    const status = this.api[`nervure_${name}`](...values);
    if (status) throw Object.assign(new Error(this.getText(this.api.nervure_error_message())), { status });
  }

  /** Calls a function whose last argument is where it writes that many of a type. */
  result(Type, length, name, ...values) {
    const address = this.room(length * Type.BYTES_PER_ELEMENT);
    this.run(name, ...values, address);
    return this.get(Type, address, length);
  }

  ports(model, side) {
    const [length] = this.result(Uint32Array, 1, "model_port_count", model, side);
    return Array.from({ length }, (_, position) => {
      const [name, dtype, rank, sizes] = this.result(Uint32Array, PORT_WORDS, "model_port", model, side, position);
      const shape = (rank | 0) < 0 ? null : Array.from(this.get(BigInt64Array, sizes, rank), Number);
      return { name: this.getText(name), dtype: typeName(dtype), shape };
    });
  }
}

async function instantiate(source, imports) {
  if (typeof source === "string" || source instanceof URL) {
    const isLocal = source.protocol === "file:" || (typeof source === "string" && !globalThis.location && !/^https?:/.test(source));
    const files = isLocal && globalThis.process?.getBuiltinModule?.("node:fs/promises");
    source = await (files ? files.readFile(source) : fetch(source));
  }
  if (source instanceof Response) {
    if (!source.ok) throw new Error(`can't fetch ${source.url}: status ${source.status}`);
    const isStreamable = source.headers.get("Content-Type") === "application/wasm";
    if (isStreamable) return (await WebAssembly.instantiateStreaming(source, imports)).instance;
    source = await source.arrayBuffer();
  }
  const result = await WebAssembly.instantiate(source, imports);
  return result.instance ?? result;
}

export class Nervure {
  #api;

  constructor(instance) {
    this.#api = instance.exports;
  }

  static async start(source) {
    // Bundlers find the files only if each is named in this way.
    source ??= hasFusedMultiplyAdd()
      ? new URL("./nervure-fused.wasm", import.meta.url)
      : new URL("./nervure.wasm", import.meta.url);
    return new Nervure(await instantiate(await source, { nervure: { now: () => performance.now() } }));
  }

  loadModel(bytes, { files = {}, ...options } = {}) {
    return Call.make(this.#api, (call) => {
      const sized = (what, data) => [call.put(bytesOf(what, data)), data.byteLength];
      const weights = Object.entries(files).map(([name, data]) => [call.putText(name), ...sized(name, data)]);
      const given = Object.entries(options).filter(([, value]) => value !== undefined);
      const choices = given.map(([name, value]) => {
        if (!Object.hasOwn(OPTIONS, name)) throw new TypeError(`there is no option \`${name}\` among ${Object.keys(OPTIONS)}`);
        const isText = name === "entryPoint";
        const number = isText ? 0 : count(name, Number(value), Number.MAX_SAFE_INTEGER);
        return [OPTIONS[name], 0, ...wide(number), isText ? call.putText(value) : 0, 0];
      });
      const values = [...sized("a model", bytes), ...call.putList(weights), ...call.putList(choices)];
      return new Model(this.#api, ...call.result(BigUint64Array, 1, "model_load_bytes", ...values));
    });
  }

  load(bytes, files = {}) {
    const model = this.loadModel(bytes, { files });
    try {
      return model.session();
    } finally {
      model.destroy();
    }
  }
}

/** The engine and the handle of a model, for its sessions and crowds. */
let partsOf;

class Model {
  #api;
  #handle;

  static {
    partsOf = (model) => [model.#api, model.#handle];
  }

  constructor(api, handle) {
    [this.#api, this.#handle] = [api, handle];
    [this.inputs, this.outputs] = Call.make(api, (call) => [INPUTS, OUTPUTS].map((side) => call.ports(handle, side)));
  }

  session() {
    return new Session(this);
  }

  crowd(wiring) {
    return new Crowd(this, wiring);
  }

  destroy() {
    new Call(this.#api).run("model_destroy", this.#handle);
  }
}

class Session {
  #api;
  #handle;

  constructor(model) {
    const [api, handle] = partsOf(model);
    this.#api = api;
    [this.#handle] = Call.make(api, (call) => call.result(BigUint64Array, 1, "session_create", handle));
    Object.assign(this, { inputs: model.inputs, outputs: model.outputs });
  }

  #call(name, values = () => []) {
    Call.make(this.#api, (call) => call.run(`session_${name}`, this.#handle, ...values(call)));
  }

  /** Optional inputs and variables aren't listed, so they have the `dtype` that the tensor says. */
  #tensor(call, name, tensor) {
    const isListed = this.inputs.some((input) => input.name === name) || !tensor.dtype;
    return call.tensor(name, isListed ? find("input", this.inputs, name).dtype : tensor.dtype, tensor);
  }

  #putInputs(call, inputs) {
    return call.putList(Object.entries(inputs).map(([name, tensor]) => this.#tensor(call, name, tensor)));
  }

  #getOutputs(call, address) {
    const entry = ({ name }, position) => [name || position, call.getTensor(address + 4 * TENSOR_WORDS * position)];
    return Object.fromEntries(this.outputs.map(entry));
  }

  run(inputs) {
    return Call.make(this.#api, (call) => {
      const wanted = call.room(4 * TENSOR_WORDS * this.outputs.length);
      call.run("session_run", this.#handle, ...this.#putInputs(call, inputs), wanted, this.outputs.length);
      return this.#getOutputs(call, wanted);
    });
  }

  submit(inputs) {
    this.#call("submit", (call) => this.#putInputs(call, inputs));
  }

  advance(budget) {
    return Call.make(this.#api, (call) => {
      const wanted = call.room(4 * TENSOR_WORDS * this.outputs.length);
      const values = [this.#handle, call.putBudget(budget), wanted, this.outputs.length];
      const [isFinished] = call.result(Uint8Array, 1, "session_advance", ...values);
      return isFinished ? this.#getOutputs(call, wanted) : undefined;
    });
  }

  reserve(maxRows) {
    this.#call("reserve", () => [count("the number of rows", maxRows)]);
  }

  feedBack(output, input) {
    this.#call("feed_back", (call) => [call.putText(output), call.putText(input)]);
  }

  state(input) {
    return Call.make(this.#api, (call) => {
      const address = call.putWords([call.putText(input), ...Array(TENSOR_WORDS - 1).fill(0)]);
      call.run("session_state", this.#handle, address);
      return call.getTensor(address);
    });
  }

  setState(input, tensor) {
    this.#call("set_state", (call) => [call.putWords(this.#tensor(call, input, tensor))]);
  }

  resetState() {
    this.#call("reset_state");
  }

  get step() {
    return Call.make(this.#api, (call) => Number(call.result(BigUint64Array, 1, "session_step", this.#handle)[0]));
  }

  setSeed(seed, step = 0) {
    this.#call("set_seed", () => [BigInt(seed), BigInt(step)]);
  }

  destroy() {
    this.#call("destroy");
  }
}

/** How many elements an agent has of a port. As in the engine, the batch is the first axis that is open or 1. */
function rowLength({ name, shape }) {
  const batch = shape?.findIndex((size) => size < 0 || size === 1);
  const sizes = shape?.filter((_, axis) => axis !== batch);
  if (!sizes?.every((size) => size >= 0)) throw new Error(`\`${name}\` has an open size, so give it in \`lengths\``);
  return sizes.reduce((length, size) => length * size, 1);
}

/** Each agent has a row, and a record in the module's memory with a field for each input and output. */
class Crowd {
  #api;
  #handle;
  #inputs;
  #outputs;
  #recordBytes = 0;
  #records = { address: 0, bytes: 0 };
  /** The words of each row's NervureAgent, or null if the row is free. */
  #rows = [];
  /** The free rows, with the lowest last. */
  #freeRows = [];
  #nextId = 0n;
  /** The inputs that have never been set. */
  #unset;

  constructor(model, { states = {}, constants = {}, lengths = {}, seed = 0, inputs, outputs } = {}) {
    const [api, handle] = partsOf(model);
    const others = (ports, taken) => ports.map(({ name }) => name).filter((name) => !taken.includes(name));
    inputs ??= others(model.inputs, [...Object.values(states), ...Object.keys(constants)]);
    outputs ??= others(model.outputs, Object.keys(states));
    const field = (port) => {
      const [name, Type, offset] = [port.name, arrayType(port.dtype), this.#recordBytes];
      const length = count(`the length of \`${name}\``, Object.hasOwn(lengths, name) ? lengths[name] : rowLength(port), 2 ** 27);
      // Each field is aligned for any type.
      this.#recordBytes += 8 * Math.ceil((length * Type.BYTES_PER_ELEMENT) / 8);
      return { name, dtype: port.dtype, Type, offset, length };
    };
    this.#api = api;
    this.#inputs = inputs.map((name) => field(find("input", model.inputs, name)));
    this.#outputs = outputs.map((name) => field(find("output", model.outputs, name)));
    this.#unset = new Set(inputs);
    [this.#handle] = Call.make(api, (call) => {
      const words = ({ name, Type, offset, length }) => [call.putText(name), offset, length * Type.BYTES_PER_ELEMENT];
      const constant = ([name, tensor]) => call.tensor(name, find("input", model.inputs, name).dtype, tensor);
      const wiring = call.putWords([
        count("the size of an agent's record", this.#recordBytes),
        ...call.putList(this.#inputs.map(words)),
        ...call.putList(this.#outputs.map(words)),
        ...call.putList(Object.entries(states).map((names) => names.map((name) => call.putText(name)))),
        ...call.putList(Object.entries(constants).map(constant)),
        0,
        ...wide(seed),
      ]);
      return call.result(BigUint64Array, 1, "crowd_create", handle, wiring);
    });
  }

  get rowCount() {
    return this.#rows.length;
  }

  get agentCount() {
    return this.#rows.length - this.#freeRows.length;
  }

  /** A view of all the records, which lasts until the engine is next called. */
  #view(Type = Uint8Array) {
    const length = (this.#rows.length * this.#recordBytes) / Type.BYTES_PER_ELEMENT;
    return new Type(this.#api.memory.buffer, this.#records.address, length);
  }

  #reserve(rows) {
    const [old, needed] = [this.#records, rows * this.#recordBytes];
    if (needed <= old.bytes) return;
    const bytes = Math.max(needed, Math.min(2 * old.bytes, 2 ** 30));
    this.#records = { address: Call.allocate(this.#api, bytes), bytes };
    new Uint8Array(this.#api.memory.buffer).copyWithin(this.#records.address, old.address, old.address + old.bytes);
    this.#api.nervure_free(old.address, old.bytes);
  }

  #clear(row) {
    this.#view().fill(0, row * this.#recordBytes, (row + 1) * this.#recordBytes);
  }

  #agent(row) {
    if (!this.hasAgent(row)) throw new RangeError(`there is no agent in row ${row}`);
    return this.#rows[row];
  }

  #callAgent(row, name, ...values) {
    Call.make(this.#api, (call) => call.run(`agent_${name}`, call.putWords(this.#agent(row)), ...values));
  }

  hasAgent(row) {
    return Number.isInteger(row) && Boolean(this.#rows[row]);
  }

  addAgent(id = this.#nextId) {
    const [stream, row] = [BigInt(id), this.#freeRows.at(-1) ?? this.#rows.length];
    this.#reserve(row + 1);
    this.#rows[row] = Call.make(this.#api, (call) => call.result(Uint32Array, 4, "agent_create", this.#handle, stream, row));
    this.#freeRows.pop();
    this.#clear(row);
    if (stream >= this.#nextId) this.#nextId = stream + 1n;
    return row;
  }

  removeAgent(row) {
    this.#callAgent(row, "destroy");
    this.#clear(row);
    this.#rows[row] = null;
    this.#freeRows.splice(this.#freeRows.findLastIndex((free) => free > row) + 1, 0, row);
  }

  /** The place of a field in some rows, in units of its elements. */
  #place({ Type, offset, length }, row) {
    if (row !== undefined) this.#agent(row);
    const stride = this.#recordBytes / Type.BYTES_PER_ELEMENT;
    const start = offset / Type.BYTES_PER_ELEMENT + (row ?? 0) * stride;
    return { view: this.#view(Type), start, stride, total: length * (row === undefined ? this.#rows.length : 1) };
  }

  #write(name, data, row) {
    const field = find("input", this.#inputs, name);
    const [{ view, start, stride, total }, { Type, length }] = [this.#place(field, row), field];
    if (!(data instanceof Type)) throw new TypeError(`input \`${name}\` needs a ${Type.name}`);
    if (data.length !== total) throw new RangeError(`input \`${name}\` got ${data.length} elements, but needs ${total}`);
    for (let from = 0, to = start; from < total; from += length, to += stride) {
      for (let i = 0; i < length; i++) view[to + i] = data[from + i];
    }
    this.#unset.delete(name);
  }

  #read(name, row) {
    const field = find("output", this.#outputs, name);
    const [{ view, start, stride, total }, { Type, length }] = [this.#place(field, row), field];
    const data = new Type(total);
    for (let to = 0, from = start; to < total; to += length, from += stride) {
      for (let i = 0; i < length; i++) data[to + i] = view[from + i];
    }
    return data;
  }

  setInput(name, data) {
    this.#write(name, data);
  }

  setAgentInput(row, name, data) {
    this.#write(name, data, row ?? null);
  }

  output(name) {
    return this.#read(name);
  }

  agentOutput(row, name) {
    return this.#read(name, row ?? null);
  }

  step(budget) {
    if (this.#unset.size && this.agentCount) throw new Error(`input \`${[...this.#unset][0]}\` has never been set`);
    return Call.make(this.#api, (call) => {
      const values = [this.#handle, this.#records.address, this.#rows.length, call.putBudget(budget)];
      const [served, failed, , , , , longestWait] = call.result(Uint32Array, REPORT_WORDS, "crowd_run", ...values);
      return { served, failed, longestWait };
    });
  }

  setCadence(row, steps, { staggered = true } = {}) {
    this.#callAgent(row, steps && staggered ? "set_staggered" : "set_cadence", count("a cadence", steps));
  }

  setPriority(row, steps) {
    this.#callAgent(row, "set_priority", count("a priority", steps, 2 ** 16 - 1));
  }

  request(row) {
    this.#callAgent(row, "request");
  }

  resetState(row) {
    this.#callAgent(row, "set_state", 0, 0);
  }

  decisionCount(row) {
    const stream = (call) => call.result(BigUint64Array, 2, "agent_stream", call.putWords(this.#agent(row)));
    return Number(Call.make(this.#api, stream)[1]);
  }

  agentError(row) {
    this.#agent(row);
    try {
      this.#callAgent(row, "check");
    } catch (error) {
      return error;
    }
  }

  setModel(model) {
    const [api, handle] = partsOf(model);
    if (api !== this.#api) throw new Error("the model belongs to another engine");
    // The engine checks only the size of a field.
    for (const [side, fields, ports] of [["input", this.#inputs, model.inputs], ["output", this.#outputs, model.outputs]]) {
      const changed = fields.find(({ name, dtype }) => find(side, ports, name).dtype !== dtype);
      if (changed) throw new TypeError(`${side} \`${changed.name}\` no longer holds ${changed.dtype}`);
    }
    new Call(api).run("crowd_set_model", this.#handle, handle);
  }

  #describeFields() {
    return JSON.stringify([this.#inputs, this.#outputs].map((side) => side.map((field) => [field.name, field.dtype, field.length])));
  }

  snapshot() {
    const save = (call, agent) => {
      const handle = call.putWords(agent);
      const [bytes] = call.result(Uint32Array, 1, "agent_save", handle, 0, 0);
      const address = call.room(bytes);
      call.result(Uint32Array, 1, "agent_save", handle, address, bytes);
      return call.get(Uint8Array, address, bytes);
    };
    return {
      version: SNAPSHOT_VERSION,
      fields: this.#describeFields(),
      frame: Call.make(this.#api, (call) => call.result(BigUint64Array, 1, "crowd_frame", this.#handle)[0]),
      nextId: this.#nextId,
      unset: [...this.#unset],
      records: this.#view().slice(),
      agents: this.#rows.map((agent) => agent && Call.make(this.#api, (call) => save(call, agent))),
    };
  }

  restore({ version, fields, frame, nextId, unset, records, agents }) {
    if (version !== SNAPSHOT_VERSION) throw new Error(`the snapshot has version ${version}, not ${SNAPSHOT_VERSION}`);
    if (fields !== this.#describeFields()) throw new Error("the snapshot is of a crowd with other inputs or outputs");
    const isWhole = records instanceof Uint8Array && records.length === agents.length * this.#recordBytes;
    if (!isWhole || typeof frame !== "bigint" || typeof nextId !== "bigint" || !Array.isArray(unset)) {
      throw new Error("the snapshot is damaged");
    }
    this.#reserve(agents.length);
    const destroy = (agent) => agent && Call.make(this.#api, (call) => call.run("agent_destroy", call.putWords(agent)));
    // The old agents stay until all the new ones have loaded, so that a refusal changes nothing.
    const rows = Array(agents.length).fill(null);
    const load = (call, bytes, row) => {
      rows[row] = call.result(Uint32Array, 4, "agent_create", this.#handle, 0n, row);
      call.run("agent_load", call.putWords(rows[row]), call.put(bytes), bytes.byteLength);
    };
    try {
      agents.forEach((bytes, row) => bytes && Call.make(this.#api, (call) => load(call, bytes, row)));
    } catch (error) {
      rows.forEach(destroy);
      throw error;
    }
    this.#rows.forEach(destroy);
    [this.#rows, this.#nextId, this.#unset] = [rows, nextId, new Set(unset)];
    this.#freeRows = [...rows.keys()].filter((row) => !rows[row]).reverse();
    this.#view().set(records);
    new Call(this.#api).run("crowd_set_frame", this.#handle, frame);
  }

  destroy() {
    new Call(this.#api).run("crowd_destroy", this.#handle);
    this.#api.nervure_free(this.#records.address, this.#records.bytes);
    [this.#records, this.#rows, this.#freeRows] = [{ address: 0, bytes: 0 }, [], []];
  }
}
