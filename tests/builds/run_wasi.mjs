// Runs a WASI program, with this machine's files and environment: node run_wasi.mjs FILE [ARGUMENT...]

import { readFile } from "node:fs/promises";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, env: process.env, preopens: { "/": "/" } });
// The standard library names these, and an old wasi-libc lacks them. As in a new one, no thread starts.
const [succeeds, unsupported] = [() => 0, () => 58];
const threads = {
  pthread_attr_init: succeeds,
  pthread_attr_setstacksize: succeeds,
  pthread_attr_destroy: succeeds,
  pthread_create: unsupported,
  pthread_detach: unsupported,
  pthread_join: unsupported,
};
// It lacks a few that only saving calls, too.
const lacking = (name) => () => {
  throw new Error(`this wasi-libc has no ${name}`);
};
const env = new Proxy(threads, { get: (known, name) => known[name] ?? lacking(name) });
const { instance } = await WebAssembly.instantiate(await readFile(args[0]), { ...wasi.getImportObject(), env });
process.exitCode = wasi.start(instance);
