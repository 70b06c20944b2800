//! A corpus case, sized for a suite.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nervure_tensor::{Tensor, npz};
use serde_json::Value;

use crate::suites::{Measure, Suite};
use crate::tables::Table;

/// A model, its inputs and the outputs that it should give.
pub struct Workload {
    pub name: &'static str,
    pub model: PathBuf,
    pub inputs: Vec<(String, Tensor)>,
    pub expected: Vec<Expected>,
    pub threads: usize,
    pub measure: Measure,
    /// What the model holds, if it only looks ids up.
    pub table: Option<Table>,
}

/// One output, as the reference engine gave it.
pub struct Expected {
    pub name: String,
    pub tensor: Tensor,
    /// A random output has none.
    pub tolerance: Option<f64>,
}

impl Workload {
    pub fn load(group: &Path, suite: &Suite, name: &'static str) -> Result<Self> {
        let folder = group.join(name.trim_start_matches("large/"));
        let mut inputs = npz::read(folder.join("inputs.npz"))?;
        let mut outputs = npz::read(folder.join("expected.npz"))?;
        if let Some(rows) = suite.rows {
            set_rows(&mut inputs, &mut outputs, rows)
                .with_context(|| format!("can't give `{name}` {rows} rows"))?;
        }
        let notes = folder.join("case.json");
        let expected = with_tolerances(outputs, &notes)
            .with_context(|| format!("can't read `{}`", notes.display()))?;
        let Suite { threads, measure, .. } = *suite;
        let model = Some(folder.join("model.tflite")).filter(|path| path.exists());
        Ok(Self {
            name,
            model: model.unwrap_or_else(|| folder.join("model.onnx")),
            inputs,
            expected,
            threads,
            measure,
            table: None,
        })
    }

    pub fn input(&self, name: &str) -> Result<&Tensor> {
        let found = self.inputs.iter().find(|(key, _)| key == name);
        let (_, tensor) = found.with_context(|| format!("the case has no input `{name}`"))?;
        Ok(tensor)
    }
}

fn with_tolerances(outputs: Vec<(String, Tensor)>, notes: &Path) -> Result<Vec<Expected>> {
    let notes: Value = serde_json::from_slice(&std::fs::read(notes)?)?;
    let expect = |(name, tensor): (String, Tensor)| match notes["tolerance"].get(&name) {
        Some(bound @ (Value::Number(_) | Value::Null)) => {
            Ok(Expected { name, tensor, tolerance: bound.as_f64() })
        }
        _ => bail!("it has no tolerance for `{name}`"),
    };
    outputs.into_iter().map(expect).collect()
}

/// Resizes each tensor that has as many rows as the first input. The rest are taken as constants.
fn set_rows(
    inputs: &mut [(String, Tensor)],
    outputs: &mut [(String, Tensor)],
    rows: usize,
) -> Result<()> {
    let row_count = |tensor: &Tensor| tensor.shape().first().copied();
    let recorded = inputs.first().and_then(|(_, tensor)| row_count(tensor)).unwrap_or(0);
    ensure!(recorded > 1 || recorded == rows, "it needs two rows, to tell rows from constants");
    for (_, tensor) in inputs.iter_mut().chain(outputs) {
        if row_count(tensor) == Some(recorded) {
            *tensor = crate::sizes::cycled(tensor, 0, rows)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(shape: &[usize], elements: &[i32]) -> (String, Tensor) {
        (String::new(), Tensor::from_slice(shape, elements).unwrap())
    }

    #[test]
    fn rows_are_cut_or_repeated_and_constants_are_kept() {
        for (rows, elements) in [(1, &[1, 2][..]), (3, &[1, 2, 3, 4, 1, 2])] {
            let (mut inputs, mut outputs) = ([named(&[2, 2], &[1, 2, 3, 4])], [named(&[1], &[9])]);
            set_rows(&mut inputs, &mut outputs, rows).unwrap();
            assert_eq!((inputs, outputs), ([named(&[rows, 2], elements)], [named(&[1], &[9])]));
        }
    }
}
