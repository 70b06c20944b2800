#!/usr/bin/env bash
# Builds the Python wheel, and installs it outside the checkout. Then it does the same from a git URL.
# Each takes a release build. Commit first: the URL is that of HEAD. The wheel is left in target/wheels.
#
# usage: check_wheel.sh [wheel] [git]
set -euo pipefail
cd "$(dirname "$0")/../.."

checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

# try NAME REQUIREMENT
try() (
    mkdir "$work/${1// /-}"
    cd "$work/${1// /-}"
    python3 -m venv env
    env/bin/pip install --quiet "$2"
    cp -r "$checkout/assets" .
    sed -n '/^```python/,/^```$/{/^```/!p}' "$checkout/README.md" >readme.py
    env/bin/python readme.py | grep -Fx '[1]'
    env/bin/nervure run assets/cartpole.onnx --input observation=assets/cartpole-observation.npy | grep '^action.*\[1\]$'
    ls env/lib/*/site-packages/nervure/{py.typed,_native.pyi,_native.abi3.so} >/dev/null
    echo "Installing from the $1 works."
)

(($#)) || set -- wheel git
for source in "$@"; do
    case $source in
    wheel)
        rm -f target/wheels/nervure-*.whl
        python3 -m pip wheel --quiet --no-deps --wheel-dir target/wheels crates/nervure-python
        try wheel "$checkout"/target/wheels/nervure-*-abi3-*.whl
        ;;
    git) try "git URL" "git+file://$checkout@$(git rev-parse HEAD)#subdirectory=crates/nervure-python" ;;
    *) echo "usage: $0 [wheel] [git]" >&2 && exit 2 ;;
    esac
done
