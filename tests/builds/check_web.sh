#!/usr/bin/env bash
# Builds the modules for the web, with chosen operators and with all, and runs the tests of hosts/web.
#
# It needs the target wasm32-unknown-unknown, Node.js with npm, wabt, and Chromium, on PATH or in CHROMIUM.
# With NERVURE_CORPUS set, the checksums include the corpus.
set -euo pipefail
cd "$(dirname "$0")/../.."

SAVE_CHECKSUM_CASES=$(mktemp -d)
export SAVE_CHECKSUM_CASES
trap 'rm -rf "$SAVE_CHECKSUM_CASES"' EXIT
npm --prefix hosts/web install --silent
cargo test -p nervure-tests --test checksums -- --quiet built::

hosts/web/build.sh --operators ArgMax,Gemm,Softmax,Tanh --features lean
node --test hosts/web/tests/chosen-operators.js
hosts/web/build.sh
npm --prefix hosts/web test
