#!/usr/bin/env bash
# Packages every published crate. Then, outside the checkout, it installs the command and builds the
# README's program, once from the packages and once from a git URL. Commit first: it checks HEAD.
set -euo pipefail
cd "$(dirname "$0")/../.."

checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A new folder each time, since Cargo takes a package that it has built before to be unchanged.
export CARGO_TARGET_DIR=$work/target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false

expect() {
    local wanted=$1 found
    shift
    found=$("$@")
    echo "$found"
    grep -qE "$wanted" <<<"$found" || { echo "error: \`$*\` didn't print $wanted" >&2 && exit 1; }
}

# try FOLDER DEPENDENCY [ARGUMENT OF cargo install...]
try() {
    local folder=$1 dependency=$2
    shift 2
    cargo new --quiet --vcs none "$folder"
    cd "$folder"
    cp -r "$checkout/assets" .
    echo "nervure = $dependency" >>Cargo.toml
    sed -n '/^```rust/,/^```$/{/^```/!p}' "$checkout/README.md" >src/main.rs
    expect '^push \[1\]$' cargo run

    # Without the workspace's optimisation, it can share what the program built.
    cargo install --debug --root . "$@" \
        --config profile.dev.opt-level=0 --config profile.dev.package.nervure-kernels.opt-level=0
    expect '^action.*\[1\]$' bin/nervure run assets/cartpole.onnx --input observation=assets/cartpole-observation.npy
}

# The Python package is published as a wheel, which check_wheel.sh checks, and Godot's as a folder.
mapfile -t crates < <(ls crates | grep -vx -e nervure-python -e nervure-godot)
cargo package --locked "${crates[@]/#/--package=}"
version=$(cargo pkgid nervure | sed 's/.*[#@]//')

# The unpacked packages stand in for the registry's.
mkdir -p "$work/packaged/.cargo"
cd "$work/packaged"
for crate in "${crates[@]}"; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate"
    echo "patch.crates-io.$crate.path = '$PWD/$crate-$version'" >>.cargo/config.toml
done
try "$work/packaged/game" "'$version'" --path "$PWD/nervure-cli-$version"

url=file://$checkout commit=$(git -C "$checkout" rev-parse HEAD)
try "$work/game" "{ git = '$url', rev = '$commit' }" --git "$url" --rev "$commit" nervure-cli
echo "The ${#crates[@]} packages and the git URL work."
