#!/usr/bin/env bash
# Runs the kernel tests and the checksums on other CPUs, from x86-64 Linux, and checks that the crates
# build for other systems: check_targets.sh [x86|arm|wasm|fast-wasm|windows|systems]...
#
# It needs qemu-user, gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and Node.js, and either the targets
# from rustup, or the standard library's source and wasi-libc. `windows` runs the test suites,
# the C examples and the command under Wine, and needs wine, wine64 and g++-mingw-w64-x86-64-posix.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/builds/cross.sh
source tests/builds/windows.sh

suites=(-p nervure-tests --test checksums --test kernels --test quantised --test spatial)

x86() {
    # Haswell has AVX2 but no AVX-512, and Nehalem has no AVX at all. The large layers of `cells`
    # are too slow to emulate, and the host runs the same code for them.
    for cpu in Haswell-v4,check=off Nehalem; do
        CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="qemu-x86_64 -cpu $cpu" \
            cargo test "${suites[@]}" -- --skip cells::
    done
}

arm() {
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    # The first has the dot product, and the second hasn't.
    for cpu in neoverse-n1 cortex-a72; do
        CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu $cpu -L /usr/aarch64-linux-gnu" \
            cross aarch64-unknown-linux-gnu test "${suites[@]}"
    done
}

test_on_wasm() {
    local flags=-Ctarget-feature=+simd128 libc=/usr/lib/wasm32-wasi skipped=()
    # Debian's wasi-libc has no `realpath`, which external weights need. check_web.sh covers those.
    is_installed wasm32-wasip1 || { flags+=" -L $libc" && skipped=(--skip external-data); }
    # Node's fast calls into WASI crash if they meet a garbage collection.
    CARGO_TARGET_WASM32_WASIP1_RUSTFLAGS=$flags RUST_TEST_THREADS=1 \
        CARGO_TARGET_WASM32_WASIP1_RUNNER="node --no-warnings --no-turbo-fast-api-calls $PWD/tests/builds/run_wasi.mjs" \
        cross wasm32-wasip1 test "$@" "${skipped[@]}"
}

wasm() {
    test_on_wasm "${suites[@]}" --
}

fast-wasm() {
    local fast=(-p nervure-tests --features fast-wasm)
    test_on_wasm "${fast[@]}" --test fast_wasm -- --nocapture
    test_on_wasm "${fast[@]}" --test corpus -- is_right::
}

systems() {
    for target in x86_64-pc-windows-msvc aarch64-apple-darwin; do
        # Otherwise blake3, which Bevy's assets use, needs that system's C compiler.
        CARGO_FEATURE_PURE=1 cross $target check -p nervure -p nervure-c -p nervure-cli -p bevy_nervure
    done
}

(($#)) || set -- x86 arm wasm fast-wasm windows systems
for part; do
    case $part in
    x86 | arm | wasm | fast-wasm | windows | systems) $part ;;
    *) echo "error: \`$part\` isn't one of x86, arm, wasm, fast-wasm, windows, systems" >&2 && exit 2 ;;
    esac
done
