#!/usr/bin/env bash
# Builds the add-on into a Godot project: build.sh [PROJECT [TARGET]]
#
# It writes PROJECT/addons/nervure. The default project is the demo, and the default target is this
# machine's. Run it again with another of Rust's targets to add that system's library.
set -euo pipefail
crate=$(cd "$(dirname "$0")" && pwd)
project=${1:-$crate/demo} target=${2:-}
[[ -f $project/project.godot ]] || { echo "error: \`$project\` has no project.godot" >&2 && exit 2; }

triple=${target:-$(rustc --print host-tuple)}
case $triple in
*-android) system=android library=libnervure_godot.so ;;
*-linux-*) system=linux library=libnervure_godot.so ;;
*-windows-*) system=windows library=nervure_godot.dll ;;
*-darwin) system=macos library=libnervure_godot.dylib ;;
*) system=unknown ;;
esac
processor=${triple%%-*}
folder=bin/$system.${processor/aarch64/arm64}
grep -qF "\"$folder/" "$crate/addon/nervure.gdextension" ||
    { echo "error: the add-on has no library for \`$triple\`" >&2 && exit 2; }

cargo build --release --manifest-path "$crate/Cargo.toml" ${target:+--target "$target"}

addon=$project/addons/nervure
mkdir -p "$addon/$folder"
cp -R "$crate/addon/." "$crate"/../../LICENSE-* "$addon"
# An open editor has the old library mapped, so it mustn't be overwritten in place.
rm -f "$addon/$folder/$library"
cp "${CARGO_TARGET_DIR:-$crate/target}/$target/release/$library" "$addon/$folder"
[[ -n ${1:-} ]] || cp "$crate/../../assets/seeker.onnx" "$project"
echo "The add-on is in $addon."
