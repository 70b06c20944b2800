#!/usr/bin/env bash
# Times a model under Node.js with the same bits and with `fast-wasm`: measure_fast_wasm.sh MODEL [ROWS]
set -euo pipefail
model=$(realpath "${1:?name a model}")
cd "$(dirname "$0")/.."

built=${CARGO_TARGET_DIR:-target}
hosts/web/build.sh --quiet --features fast-wasm
cp hosts/web/nervure.wasm "$built/fast.wasm"
# The default comes last, so that the page is left with it.
hosts/web/build.sh --quiet
cp hosts/web/nervure.wasm "$built/same-bits.wasm"
node hosts/web/bench.js "$model" "${2:-1}" "$built/same-bits.wasm" "$built/fast.wasm"
