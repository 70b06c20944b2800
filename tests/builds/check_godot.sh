#!/usr/bin/env bash
# Checks the Godot add-on in headless Godot, on x86-64 Linux: check_godot.sh [game|editor|export|demo|speed]...
#
# GODOT names the editor, version 4.4 or later, and GODOT_TEMPLATE its release template for Linux. Both
# are at godotengine.org/download, and in Debian's packages godot and godot-template-release. It also needs
# NERVURE_CORPUS, and a PYTHON with tests/requirements.txt. NERVURE may name a command that is built already.
set -euo pipefail
cd "$(dirname "$0")/../.."
: "${NERVURE_CORPUS:?must name the corpus}"
crate=crates/nervure-godot godot=${GODOT:-godot}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
project=$scratch/project

# Keeps Godot away from the user's settings, and shows its log if it fails.
quietly() {
    XDG_CONFIG_HOME=$scratch XDG_DATA_HOME=$scratch XDG_CACHE_HOME=$scratch timeout 900 "$@" >"$scratch/log" 2>&1 &&
        ! grep -qE 'SCRIPT ERROR|\[panic|leaked' "$scratch/log" || { cat "$scratch/log" && return 1; }
}

passes() {
    quietly "$@"
    grep 'checks passed' "$scratch/log" || { cat "$scratch/log" && return 1; }
}

# Headless Godot crashes as it quits if it has only just found an extension, so it is told beforehand.
import() {
    mkdir "$1/.godot"
    echo res://addons/nervure/nervure.gdextension >"$1/.godot/extension_list.cfg"
    quietly "$godot" --headless --path "$1" --import
}

game() {
    passes "$godot" --headless --path "$project"
}

editor() {
    passes "$godot" --headless --path "$project" --editor -- check-editor
}

# GAME_RUNNER is for a template that needs another loader, and is given the game's path.
export_() {
    sed -i "s|TEMPLATE|${GODOT_TEMPLATE:?must name the release template}|" "$project/export_presets.cfg"
    mkdir "$scratch/game"
    quietly "$godot" --headless --path "$project" --export-release Linux "$scratch/game/checks.x86_64"
    (cd "$scratch/game" && passes ${GAME_RUNNER:-} "$PWD/checks.x86_64" --headless)
}

demo() {
    mkdir "$scratch/demo"
    cp $crate/demo/{project.godot,seekers.*} assets/seeker.onnx tests/godot/demo.gd "$scratch/demo"
    $crate/build.sh "$scratch/demo"
    import "$scratch/demo"
    passes "$godot" --headless --path "$scratch/demo" --fixed-fps 60 --script demo.gd
}

speed() {
    local rust script
    rust=$(cargo run --quiet --release --manifest-path $crate/Cargo.toml --example rust_crowd \
        "$project/models/godot-ball-chase.onnx" 4096)
    quietly "$godot" --headless --path "$project" --script bench.gd
    script=$(tail -1 "$scratch/log")
    echo "A frame of 4,096 agents takes $script µs from GDScript, and $rust µs in Rust."
    ((2 * script <= 3 * rust))
}

(($#)) || set -- game editor export demo speed
for part; do
    [[ $part =~ ^(game|editor|export|demo|speed)$ ]] ||
        { echo "error: \`$part\` isn't one of game, editor, export, demo, speed" >&2 && exit 2; }
done

if [[ -z ${NERVURE:-} ]]; then
    cargo build --bin nervure
    export NERVURE=${CARGO_TARGET_DIR:-target}/debug/nervure
fi
cp -R tests/godot/project "$project"
$crate/build.sh "$project"
cp "$project/addons/nervure/godot_rl_agents/ONNX_wrapper.gd" "$project"
"${PYTHON:-python3}" tests/godot/prepare.py "$project"
cp assets/cartpole.onnx "$project/models/reloaded.onnx"
import "$project"

for part; do
    ${part/export/export_}
done
