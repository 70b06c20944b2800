//! One set of checksums, which every CPU and target must give.
//!
//! After a change that is meant to alter bits: `UPDATE_CHECKSUMS=1 cargo test --test checksums`.
//! If `SAVE_CHECKSUM_CASES` names a folder, the small layers are saved there for other hosts to run.

mod layers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use libtest_mimic::{Arguments, Trial};
use nervure::graph::{Builder, Graph, Saver};
use nervure::{DType, InstructionSet, Model, Options, Outputs, Tensor, npz};
use nervure_tests::corpus::{Case, GROUPS, trials};
use nervure_tests::{noise, numbers, run};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checksums/expected.txt");

static FOUND: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

fn main() {
    let built = layers::all().into_iter().map(|layer| {
        Trial::test(format!("built::{}", layer.name), move || {
            let (graph, input) = layer.build();
            save_case(&layer.name, &graph, &input)?;
            for set in InstructionSet::available() {
                let model = Options::new().simd(set).compile(graph.clone()).unwrap();
                check(&format!("built/{}", layer.name), set, &run(&model, &input));
            }
            Ok(())
        })
    });
    let all = built
        .chain([Trial::test("built::int8 weights", int8_weights)])
        .chain(trials("real", &GROUPS, real))
        .collect();
    let conclusion = libtest_mimic::run(&Arguments::from_args(), all);
    if is_updating() {
        let mut sums = expected();
        sums.append(&mut FOUND.lock().unwrap());
        let lines = sums.iter().map(|(name, sum)| format!("{sum} {name}\n"));
        std::fs::write(FILE, String::from_iter(lines)).unwrap();
    }
    conclusion.exit();
}

fn int8_weights() -> Result<(), libtest_mimic::Failed> {
    let mut g = Builder::new("int8 weights");
    let (x, weights) =
        (g.input("x", DType::F32, [7, 101])?, g.constant(None, noise(2, &[101, 83])));
    g.matmul(x, weights).and_then(|y| g.output("y", y))?;
    save_case("int8 weights", &g, &noise(1, &[7, 101]))?;
    for set in InstructionSet::available() {
        let model = Options::new().simd(set).int8_weights(true).compile(g.clone())?;
        check("built/int8 weights", set, &run(&model, noise(1, &[7, 101])));
    }
    Ok(())
}

/// Writes a layer as the corpus has its cases.
fn save_case(name: &str, graph: &Graph, input: &Tensor) -> Result<(), libtest_mimic::Failed> {
    if let Some(root) = std::env::var_os("SAVE_CHECKSUM_CASES") {
        let folder = PathBuf::from(root).join("built").join(name);
        std::fs::create_dir_all(&folder)?;
        Saver::new().save(graph, folder.join("model.onnx"))?;
        npz::write(folder.join("inputs.npz"), [("x", input.view())])?;
    }
    Ok(())
}

/// The corpus's own tests compare the other instruction sets with the fastest.
fn real(case: &Case) {
    let model = Model::load(case.model()).unwrap();
    check(&case.name, model.instruction_set(), &run(&model, case.inputs()));
}

fn is_updating() -> bool {
    std::env::var_os("UPDATE_CHECKSUMS").is_some()
}

fn expected() -> BTreeMap<String, String> {
    let lines = include_str!("expected.txt").lines().filter_map(|line| line.split_once(' '));
    lines.map(|(sum, name)| (name.into(), sum.into())).collect()
}

fn check(name: &str, set: InstructionSet, outputs: &Outputs) {
    let sum = format!("{:016x}", checksum(outputs));
    let first = FOUND.lock().unwrap().entry(name.into()).or_insert(sum.clone()).clone();
    let expected = if is_updating() { Some(first) } else { expected().remove(name) };
    assert_eq!(Some(sum), expected, "{name} on {set}");
}

/// FNV-1a of each output's shape and bits, with one NaN for all.
fn checksum(outputs: &Outputs) -> u64 {
    let mut bytes = Vec::new();
    for tensor in outputs.values() {
        bytes.extend(tensor.shape().iter().flat_map(|&size| (size as u64).to_le_bytes()));
        if tensor.dtype().is_float() {
            let bits = |value: f64| if value.is_nan() { u64::MAX } else { value.to_bits() };
            bytes.extend(numbers(tensor.view()).into_iter().flat_map(|x| bits(x).to_le_bytes()));
        } else {
            bytes.extend(tensor.as_bytes());
        }
    }
    let mix = |sum: u64, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, mix)
}
