#!/usr/bin/env bash
# Builds hosts/web/nervure.wasm. Arguments go to Cargo, such as --features fast-wasm.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/builds/cross.sh

export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS="-Ctarget-feature=+simd128 -Cstrip=symbols"
cross wasm32-unknown-unknown rustc --release -p nervure-c --crate-type cdylib \
    --no-default-features --features onnx,tflite "$@"
cp "${CARGO_TARGET_DIR:-target}/wasm32-unknown-unknown/release/nervure_c.wasm" hosts/web/nervure.wasm
