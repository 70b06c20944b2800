/** The array that holds each type of element. 16-bit floats are held as their bits. */
export interface Arrays {
  f32: Float32Array;
  f64: Float64Array;
  f16: Uint16Array;
  bf16: Uint16Array;
  bool: Uint8Array;
  i8: Int8Array;
  i16: Int16Array;
  i32: Int32Array;
  i64: BigInt64Array;
  u8: Uint8Array;
  u16: Uint16Array;
  u32: Uint32Array;
  u64: BigUint64Array;
  text: Uint8Array;
}

export type DType = keyof Arrays;
export type Elements = Arrays[DType];
export type Bytes = ArrayBuffer | ArrayBufferView;

/** A value for an input, in row-major order. */
export interface Input {
  shape: readonly number[];
  data: Elements | readonly string[];
  /** Needed only for an optional input or a TFLite variable, which `inputs` doesn't list. */
  dtype?: DType;
}

/** A result, which is yours to keep. Testing `dtype` tells the type of `data`. */
export type Tensor = {
  [D in DType]: { dtype: D; shape: number[]; data: Arrays[D] } & (D extends "text" ? { strings: string[] } : unknown);
}[DType];

/** An input or an output. */
export interface Port {
  name: string;
  /** Undefined if only a run tells it, or if no array holds it. */
  dtype: DType | undefined;
  /** With -1 for a size that may change. Null if only a run tells the number of axes. */
  shape: number[] | null;
}

/**
 * How much one call may do. It always does a little, so runs finish. Multiply-adds run out at the same
 * point on every machine, as lockstep needs. Time is only as fine as `performance.now`.
 */
export type Budget = { milliseconds: number } | { multiplyAdds: number };

export interface ModelOptions {
  /** Any external weights, by the paths that the model gives them. */
  files?: Record<string, Bytes>;
  /** Rounds weights to 16 bits, which saves memory and is less exact. */
  halfWeights?: boolean;
  /** Computes large dense layers in 8-bit integers, which is less exact. */
  int8Weights?: boolean;
  /** Lets a session give any number of rows to a model that was exported for a batch of 1. */
  anyBatch?: boolean;
  /** The signature to enter a TFLite model by. */
  entryPoint?: string;
  /** The most bytes of weights, working memory or outputs. */
  memoryLimit?: number;
  /** The most iterations of all loops in one run. */
  loopLimit?: number;
}

/** The engine. Any method here throws an `Error` that names the cause if it fails. */
export class Nervure {
  private constructor();
  /**
   * Loads `nervure-fused.wasm` from beside this script if `hasFusedMultiplyAdd()`, and otherwise
   * `nervure.wasm`. Both give the same bits. To load one in your own way, pass it.
   */
  static start(module?: Bytes | WebAssembly.Module | Response | Promise<Response> | URL | string): Promise<Nervure>;
  /** Loads ONNX or TFLite. */
  loadModel(bytes: Bytes, options?: ModelOptions): Model;
  /** Loads a model for just one session. */
  load(bytes: Bytes, files?: Record<string, Bytes>): Session;
}

/** Weights and compiled plans, which its sessions and crowds share. */
export interface Model {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  session(): Session;
  crowd(wiring?: Wiring): Crowd;
  /** Lets go of it, which the garbage collector can't. Its sessions and crowds go on working. */
  destroy(): void;
}

/** The memory and the recurrent state of one run at a time. */
export interface Session {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** How many runs have finished. Random numbers depend on it. */
  readonly step: number;
  run(inputs: Record<string, Input>): Record<string, Tensor>;
  /** Copies the inputs for a run that `advance` spreads over frames. */
  submit(inputs: Record<string, Input>): void;
  /** Works on the submitted run, and gives its outputs once it has finished. */
  advance(budget?: Budget): Record<string, Tensor> | undefined;
  /** Compiles and allocates now for any batch up to this size. */
  reserve(maxRows: number): void;
  /** Has each run's `output` become the next run's `input`, starting from zeros. Runs then leave it out. */
  feedBack(output: string, input: string): void;
  /** What the next run will feed an input or a variable. There is none before the first run or after a reset. */
  state(input: string): Tensor | undefined;
  setState(input: string, tensor: Input): void;
  /** Has every state and variable start again. */
  resetState(): void;
  /** Chooses the random numbers that the model draws, and the step to go on from. Both start as 0. */
  setSeed(seed: number | bigint, step?: number | bigint): void;
  /** Frees its memory, which the garbage collector can't. */
  destroy(): void;
}

/** How a crowd's agents connect to a model. */
export interface Wiring {
  /** The recurrent states: each key is an output, and its value is the input that it feeds. */
  states?: Record<string, string>;
  /** Inputs that are the same for every agent, in the shape that one agent would give. */
  constants?: Record<string, Input>;
  /** The inputs that each agent has. By default they are all the others. */
  inputs?: readonly string[];
  /** The outputs to compute. By default they are all that aren't states. */
  outputs?: readonly string[];
  /** How many elements an agent has of an input or output that has an open size besides the batch. */
  lengths?: Record<string, number>;
  /** Chooses the random numbers that the model draws. */
  seed?: number | bigint;
}

/** What a crowd did in one step. */
export interface Report {
  /** The agents that got a decision. */
  served: number;
  /** The agents that got an error instead. `agentError` says why. */
  failed: number;
  /** The most steps by which a decision was late. */
  longestWait: number;
}

/** Plain data, which `structuredClone`, `postMessage` and IndexedDB take. Every later release restores it. */
export interface Snapshot {
  version: number;
  fields: string;
  frame: bigint;
  nextId: bigint;
  unset: string[];
  records: Uint8Array;
  /** For each row, the bytes of Rust's `Agent::to_bytes`, or null if it is free. */
  agents: (Uint8Array | null)[];
}

/** Many agents that share a model. Each has a row, which stays the same while it lives. */
export interface Crowd {
  /** How many rows the arrays have, including those of agents that were removed. */
  readonly rowCount: number;
  readonly agentCount: number;
  /** Adds an agent in the first free row, and returns that. The id chooses its random stream, and by default counts up. */
  addAgent(id?: number | bigint): number;
  removeAgent(row: number): void;
  hasAgent(row: number): boolean;
  /** Sets an input of all rows. It lasts until it is set again. */
  setInput(name: string, data: Elements): void;
  setAgentInput(row: number, name: string, data: Elements): void;
  /** Serves the agents that have waited longest, until the budget is spent. */
  step(budget?: Budget): Report;
  /** An output of all rows, each from its agent's last decision. */
  output(name: string): Elements;
  agentOutput(row: number, name: string): Elements;
  /** How many decisions an agent has had. */
  decisionCount(row: number): number;
  /** Why an agent's last turn gave no decision. */
  agentError(row: number): Error | undefined;
  /** Has an agent decide once in this many steps, or only on request if that is 0. Staggering, the default, spreads agents over the steps by their ids. */
  setCadence(row: number, steps: number, options?: { staggered?: boolean }): void;
  /** Gives an agent a head start of this many steps in the queue. */
  setPriority(row: number, steps: number): void;
  /** Asks for a decision as soon as the budget allows. */
  request(row: number): void;
  /** Has an agent's recurrent states start again. */
  resetState(row: number): void;
  /** Swaps in another model. Agents keep each state of the same name and size. */
  setModel(model: Model): void;
  snapshot(): Snapshot;
  /** Replaces all the agents. A snapshot of another model or wiring is refused, and nothing changes. */
  restore(snapshot: Snapshot): void;
  /** Frees its memory, which the garbage collector can't. */
  destroy(): void;
}

/** Whether this host has relaxed SIMD, and rounds its multiply-add only once. */
export function hasFusedMultiplyAdd(): boolean;

/** The class of array that holds a type. */
export function arrayType<D extends DType>(dtype: D): new (length: number) => Arrays[D];
