// Nervure in a web page or in Node.js: the C API, compiled to WebAssembly.

// Each type's number in the C API, and the array that holds it. 16-bit floats are held as bits.
const TYPES = {
  f32: [1, Float32Array],
  u8: [2, Uint8Array],
  i8: [3, Int8Array],
  u16: [4, Uint16Array],
  i16: [5, Int16Array],
  i32: [6, Int32Array],
  i64: [7, BigInt64Array],
  bool: [9, Uint8Array],
  f16: [10, Uint16Array],
  f64: [11, Float64Array],
  u32: [12, Uint32Array],
  u64: [13, BigUint64Array],
  bf16: [16, Uint16Array],
};
const [INPUTS, OUTPUTS] = [0, 1];
// The 32-bit words in a NervureTensor and in a NervurePort.
const [TENSOR_WORDS, PORT_WORDS] = [6, 8];

const typeName = (number) => Object.keys(TYPES).find((name) => TYPES[name][0] === number);

/** The class of array that holds a type such as "f32". */
export function arrayType(dtype) {
  if (!Object.hasOwn(TYPES, dtype)) throw new TypeError(`no array holds elements of type ${dtype}`);
  return TYPES[dtype][1];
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

  room(bytes) {
    const address = this.api.nervure_allocate(bytes) >>> 0;
    if (!address) throw new RangeError(`there is no memory for ${bytes} bytes`);
    this.#blocks.push([address, bytes]);
    return address;
  }

  put({ buffer, byteOffset, byteLength }) {
    const address = this.room(byteLength);
    new Uint8Array(this.api.memory.buffer, address).set(new Uint8Array(buffer, byteOffset, byteLength));
    return address;
  }

  putWords(words) {
    return this.put(Uint32Array.from(words));
  }

  putText(text) {
    return this.put(new TextEncoder().encode(`${text}\0`));
  }

  get(Type, address, count) {
    return new Type(this.api.memory.buffer, count && address, count).slice();
  }

  getText(address) {
    const bytes = new Uint8Array(this.api.memory.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  check(status) {
    if (status) throw Object.assign(new Error(this.getText(this.api.nervure_error_message())), { status });
  }

  /** Calls a function whose last argument is where it writes that many of a type. */
  result(Type, count, name, ...values) {
    const address = this.room(count * Type.BYTES_PER_ELEMENT);
    this.check(this.api[name](...values, address));
    return this.get(Type, address, count);
  }

  ports(model, side) {
    const [length] = this.result(Uint32Array, 1, "nervure_model_port_count", model, side);
    return Array.from({ length }, (_, position) => {
      const port = this.result(Uint32Array, PORT_WORDS, "nervure_model_port", model, side, position);
      const [name, dtype, rank, sizes] = port;
      const shape = (rank | 0) < 0 ? null : Array.from(this.get(BigInt64Array, sizes, rank), Number);
      return { name: this.getText(name), dtype: typeName(dtype), shape };
    });
  }
}

export class Nervure {
  #api;

  constructor(instance) {
    this.#api = instance.exports;
  }

  /** Starts the engine from the bytes of `nervure.wasm`. */
  static async start(bytes) {
    return new Nervure((await WebAssembly.instantiate(bytes)).instance);
  }

  /** Loads a Uint8Array of ONNX or TFLite. `files` has any external weights, by their paths. */
  load(bytes, files = {}) {
    return Call.make(this.#api, (call) => {
      const list = Object.entries(files).map(([name, data]) => [call.putText(name), call.put(data), data.byteLength]);
      const values = [call.put(bytes), bytes.byteLength, call.putWords(list.flat()), list.length, 0, 0];
      const [model] = call.result(BigUint64Array, 1, "nervure_model_load_bytes", ...values);
      try {
        const [session] = call.result(BigUint64Array, 1, "nervure_session_create", model);
        return new Session(this.#api, session, call.ports(model, INPUTS), call.ports(model, OUTPUTS));
      } finally {
        this.#api.nervure_model_destroy(model);
      }
    });
  }
}

/** A model with its state. `inputs` and `outputs` list { name, dtype, shape }, with -1 for an open size. */
class Session {
  #api;
  #handle;

  constructor(api, handle, inputs, outputs) {
    [this.#api, this.#handle] = [api, handle];
    Object.assign(this, { inputs, outputs });
  }

  /** Takes a { shape, data } for each input's name, and gives a { dtype, shape, data } for each output's. */
  run(inputs) {
    return Call.make(this.#api, (call) => {
      const given = Object.entries(inputs).map(([name, tensor]) => this.#put(call, name, tensor));
      const count = this.outputs.length;
      const wanted = call.room(4 * TENSOR_WORDS * count);
      call.check(this.#api.nervure_session_run(this.#handle, call.putWords(given.flat()), given.length, wanted, count));
      const results = this.outputs.map(({ name }, position) => {
        const tensor = call.get(Uint32Array, wanted + 4 * TENSOR_WORDS * position, TENSOR_WORDS);
        const [, number, rank, sizes, address, bytes] = tensor;
        const dtype = typeName(number) ?? "text";
        const Type = dtype === "text" ? Uint8Array : arrayType(dtype);
        const data = call.get(Type, address, bytes / Type.BYTES_PER_ELEMENT);
        return [name || position, { dtype, shape: [...call.get(Uint32Array, sizes, rank)], data }];
      });
      return Object.fromEntries(results);
    });
  }

  #put(call, name, { shape, data }) {
    const port = this.inputs.find((input) => input.name === name);
    if (!port) throw new Error(`there is no input \`${name}\` among ${this.inputs.map((input) => input.name)}`);
    const Type = arrayType(port.dtype);
    if (!(data instanceof Type)) throw new TypeError(`input \`${name}\` needs a ${Type.name}`);
    return [call.putText(name), TYPES[port.dtype][0], shape.length, call.putWords(shape), call.put(data), data.byteLength];
  }

  /** Has each run's `output` become the next run's `input`, starting from zeros. */
  feedBack(output, input) {
    Call.make(this.#api, (call) =>
      call.check(this.#api.nervure_session_feed_back(this.#handle, call.putText(output), call.putText(input))),
    );
  }

  /** Has every state and variable start again. */
  resetState() {
    new Call(this.#api).check(this.#api.nervure_session_reset_state(this.#handle));
  }

  /** Frees its memory, which the garbage collector can't. */
  destroy() {
    new Call(this.#api).check(this.#api.nervure_session_destroy(this.#handle));
  }
}
