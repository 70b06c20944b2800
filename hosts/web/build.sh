#!/usr/bin/env bash
# Builds nervure.wasm and nervure-fused.wasm in hosts/web: build.sh [--operators Gemm,Tanh,...] [ARGUMENT...]
#
# --operators links only those, and only the ONNX reader unless you add --features tflite.
# Other arguments go to Cargo. With --features fast-wasm there is one module, under both names.
# It needs the target wasm32-unknown-unknown, and Node.js.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/builds/cross.sh

built=${CARGO_TARGET_DIR:-target}
mkdir -p "$built"
built=$(cd "$built" && pwd)
features=onnx,operators,tflite arguments=()
while (($#)); do
    case $1 in
    --operators)
        [[ ${2:-} =~ ^[A-Za-z0-9_.:,]+$ ]] || { echo "error: --operators needs a list, such as Gemm,Tanh" >&2 && exit 2; }
        features=onnx
        export NERVURE_REGISTRY=$built/web-registry.rs
        echo "nervure::graph::registry![\"${2//,/\", \"}\"]" >"$NERVURE_REGISTRY"
        shift
        ;;
    *) arguments+=("$1") ;;
    esac
    shift
done

# build FILE [FEATURE]
build() {
    CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS=-Ctarget-feature=+simd128 \
        cross wasm32-unknown-unknown rustc --profile web -p nervure-c --crate-type cdylib \
        --no-default-features --features "$features,${2:-}" ${arguments[@]+"${arguments[@]}"}
    cp "$built/wasm32-unknown-unknown/web/nervure_c.wasm" "hosts/web/$1"
}

if [[ ${arguments[*]:-} == *fast-wasm* ]]; then
    build nervure.wasm
    cp hosts/web/nervure.wasm hosts/web/nervure-fused.wasm
else
    build nervure-fused.wasm fused-wasm
    node hosts/web/replace-relaxed.js hosts/web/nervure-fused.wasm
    build nervure.wasm
fi
cp LICENSE-* hosts/web
