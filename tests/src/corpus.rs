//! Real models with expected outputs, in the folder that `NERVURE_CORPUS` names.

use std::path::PathBuf;

use libtest_mimic::Trial;
use nervure::{DType, Dim, Tensor, npz};
use serde_json::Value;

use crate::numbers;

/// The groups of models that run.
pub const GROUPS: [&str; 8] =
    ["policies", "models", "tflite", "sized", "exports", "pitfalls", "faults", "decoding"];

/// One model, with its inputs and what it should give.
#[derive(Clone)]
pub struct Case {
    /// `GROUP/NAME`.
    pub name: String,
    /// Where its files are.
    pub folder: PathBuf,
}

/// A test of each case of some groups. With no corpus, it is one test that shows as ignored.
pub fn trials(name: &str, groups: &[&str], test: fn(&Case)) -> Vec<Trial> {
    trials_with(name, groups, |name, case| {
        Trial::test(name, move || {
            test(&case);
            Ok(())
        })
    })
}

/// As [`trials`], where `trial` makes each test from its name and its case.
pub fn trials_with(
    name: &str,
    groups: &[&str],
    trial: impl Fn(String, Case) -> Trial,
) -> Vec<Trial> {
    let Some(corpus) = std::env::var_os("NERVURE_CORPUS").map(PathBuf::from) else {
        return vec![Trial::test(name, || Ok(())).with_ignored_flag(true)];
    };
    let mut cases = Vec::new();
    for group in groups {
        let folder = corpus.join(group);
        // A group may also be one case.
        if folder.join("case.json").exists() {
            cases.push(Case { name: (*group).into(), folder });
            continue;
        }
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            cases.push(Case {
                name: format!("{group}/{}", entry.file_name().display()),
                folder: entry.path(),
            });
        }
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    cases.into_iter().map(|case| trial(format!("{name}::{}", case.name), case)).collect()
}

impl Case {
    /// The model's file.
    pub fn model(&self) -> PathBuf {
        let others = ["model.tflite", "model.circle"].map(|name| self.folder.join(name));
        others.into_iter().find(|path| path.exists()).unwrap_or(self.folder.join("model.onnx"))
    }

    /// The inputs by name.
    pub fn inputs(&self) -> Vec<(String, Tensor)> {
        npz::read(self.folder.join("inputs.npz")).unwrap()
    }

    /// Each recurrent output, with the input that it feeds.
    pub fn state(&self) -> Vec<(String, String)> {
        let name = |pair: &Value, side| pair[side].as_str().unwrap().to_owned();
        let notes = self.notes();
        notes["state"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|pair| (name(pair, "output"), name(pair, "input")))
            .collect()
    }

    fn notes(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.folder.join("case.json")).unwrap()).unwrap()
    }

    /// Asserts that each output has the expected type and shape, and is within its tolerance.
    pub fn check<'a>(&self, output: impl Fn(&str) -> &'a Tensor) {
        let notes = self.notes();
        for (name, expected) in npz::read(self.folder.join("expected.npz")).unwrap() {
            let actual = output(&name);
            assert_eq!(
                (actual.dtype(), actual.shape()),
                (expected.dtype(), expected.shape()),
                "`{name}`"
            );
            // A random output has a tolerance of null.
            let Some(tolerance) = notes["tolerance"].get(&name).unwrap().as_f64() else { continue };
            if expected.dtype() == DType::Text || (tolerance < 1.0 && !expected.dtype().is_float())
            {
                assert_eq!(*actual, expected, "`{name}`");
                continue;
            }
            let (is_float, expected) = (expected.dtype().is_float(), numbers(expected.view()));
            let sizes = expected
                .iter()
                .map(|value| value.abs())
                .filter(|size| is_float && size.is_finite());
            let bound = tolerance * sizes.fold(1.0, f64::max);
            for (position, (a, b)) in numbers(actual.view()).into_iter().zip(expected).enumerate() {
                let is_close = a == b || (a - b).abs() <= bound || (a.is_nan() && b.is_nan());
                assert!(is_close, "element {position} of `{name}` is {a}, not {b} ± {bound}");
            }
        }
    }
}

/// The rows of a tensor that `picks` lists, along the open axis of `dims`. With none, all of it.
pub fn pick_rows(
    tensor: &Tensor,
    dims: &[Dim],
    picks: impl ExactSizeIterator<Item = usize> + Clone,
) -> Tensor {
    let Some(axis) = dims.iter().position(|dim| dim.known().is_none()) else {
        return tensor.clone();
    };
    let (mut shape, bytes) = (tensor.shape().to_vec(), tensor.as_bytes());
    let block = shape[axis..].iter().product::<usize>() * tensor.dtype().size();
    let (per_row, rows) = (dims[axis].least(), shape[axis] / dims[axis].least());
    shape[axis] = picks.len() * per_row;
    let picked = bytes.chunks(block).flat_map(|block| {
        let size = block.len() / rows;
        picks.clone().flat_map(move |row| &block[row % rows * size..][..size]).copied()
    });
    Tensor::from_bytes(tensor.dtype(), &shape, &picked.collect::<Vec<_>>()).unwrap()
}
