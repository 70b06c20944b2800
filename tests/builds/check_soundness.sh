#!/usr/bin/env bash
# Runs the kernel and executor suites under AddressSanitizer, on Linux. Then it repeats the tests that
# use threads while every core is busy: check_soundness.sh [ROUNDS]
set -euo pipefail
cd "$(dirname "$0")/../.."

rounds=${1:-20}
host=$(rustc --print host-tuple)
# Stable Rust ships the sanitizer, but hides its flag. The cfg gives buffers their exact size.
export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address --cfg nervure_asan"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/asan

# Naming the target keeps the sanitizer out of macros and build scripts.
sanitized() {
    cargo test --target "$host" --no-fail-fast -p nervure-tests -p nervure-tensor -p nervure-exec -p nervure-c "$@"
}

sanitized --lib --test api --test checksums --test crowd --test decoding --test graphs --test kernels --test quantised --test spatial

# Each is a suite and a test of it. Under load, threads lose their cores at any point.
concurrent=(
    "--test=threads pool::"
    "--lib threads_never_see_each_others_objects"
    "--test=api sixteen_threads_compile_once"
    "--test=crowd each_decision_has_the_bits_of_that_agent_run_alone"
    "--test=crowd one_schedule_on_any_threads"
    "--test=spatial cells::"
)
load=()
trap 'kill "${load[@]}"' EXIT
for _ in $(seq "$(nproc)"); do
    yes >/dev/null &
    load+=($!)
done
for round in $(seq "$rounds"); do
    for test in "${concurrent[@]}"; do
        read -ra words <<<"$test"
        # A name that matches nothing would pass too.
        if ! report=$(sanitized "${words[@]}" 2>&1) || [[ $report != *"ok. "[1-9]* ]]; then
            echo "$report"$'\n'"error: \`$test\` didn't pass in round $round" >&2 && exit 1
        fi
    done
    echo "Round $round of $rounds passed under load."
done
