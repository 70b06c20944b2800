#!/usr/bin/env bash
# Times a model in Chromium with `fast-wasm`, and with the same bits: measure_fast_wasm.sh MODEL [ROWS]
set -euo pipefail
model=$(realpath "${1:?name a model}")
cd "$(dirname "$0")/.."

built=${CARGO_TARGET_DIR:-target}
hosts/web/build.sh --quiet --features fast-wasm
cp hosts/web/nervure.wasm "$built/fast.wasm"
# The default comes last, so that the page is left with it.
hosts/web/build.sh --quiet
node hosts/web/bench.js "$model" "${2:-1}" "$built/fast.wasm" hosts/web/nervure-fused.wasm hosts/web/nervure.wasm
