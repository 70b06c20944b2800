#!/usr/bin/env bash
# Builds the C example on the static library and the C++ ones on the shared, and runs them under
# valgrind: check_c_examples.sh [FOLDER OF THE LIBRARIES]
set -euo pipefail
cd "$(dirname "$0")/../.."

libraries=$(realpath "${1:-target/release}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
strict=(-Wall -Wextra -Wpedantic -Werror -I crates/nervure-c/include)

cc -std=c99 "${strict[@]}" crates/nervure-c/examples/balance.c -o "$work/balance" \
    "$libraries/libnervure_c.a" -Wl,--gc-sections,--strip-debug -lm -lpthread -ldl
for example in crowd jobs; do
    c++ -std=c++17 "${strict[@]}" crates/nervure-c/examples/$example.cpp -o "$work/$example" \
        -pthread -L "$libraries" -Wl,-rpath,"$libraries" -lnervure_c
done

# Caches that last as long as the process are hash tables, which valgrind calls possibly lost.
for example in balance crowd jobs; do
    valgrind --quiet --error-exitcode=1 --read-inline-info=no --leak-check=full \
        --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect "$work/$example"
done
