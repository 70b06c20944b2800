#!/usr/bin/env bash
# Measures what Nervure adds to a stripped program that runs one policy, and how long that takes to
# build from nothing. It fails at 3 MB. Arguments go to Cargo, such as --config profile.release.opt-level=3.
set -euo pipefail
cd "$(dirname "$0")/.."

limit=3000000
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$work/target
mkdir -p "$work/src/bin"
cp Cargo.lock "$work"
cd "$work"

cat >Cargo.toml <<END
[package]
name = "size"
edition = "2024"

[dependencies]
nervure = { path = "$checkout/crates/nervure", default-features = false, features = ["onnx"] }

[profile.release]
lto = true
codegen-units = 1
strip = true
panic = "abort"
opt-level = "z"
package.nervure-kernels.opt-level = 3
END
cat >src/bin/policy.rs <<'END'
use nervure::graph::{Target, registry};
use nervure::{Options, TensorView};

fn main() -> nervure::Result<()> {
    let target = Target::new(|| registry!["ArgMax", "Gemm", "Softmax", "Tanh"]);
    let mut session = Options::new().target(target).load(std::env::args().nth(1).unwrap())?.session();
    let outputs = session.run(TensorView::new(&[1, 4], &[0.0f32, 0.0, 0.1, 0.5])?)?;
    println!("{:?}", outputs["action"].as_slice::<i64>()?);
    Ok(())
}
END
echo 'fn main() { println!("{:?}", std::env::args().nth(1)); }' >src/bin/empty.rs

cargo fetch --quiet
TIMEFORMAT="A clean build takes %0R s, and %0U s of user CPU time."
time cargo build --quiet --release --bin policy "$@"
cargo build --quiet --release --bin empty "$@"

action=$(target/release/policy "$checkout/assets/cartpole.onnx")
[[ $action == "[1]" ]] || { echo "error: the policy chose $action, not [1]" >&2 && exit 1; }
policy=$(wc -c <target/release/policy) empty=$(wc -c <target/release/empty)
echo "Nervure adds $((policy - empty)) bytes to a program of $((empty))."
((policy - empty < limit)) || { echo "error: that isn't under $limit" >&2 && exit 1; }
