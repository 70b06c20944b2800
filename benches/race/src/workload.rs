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
    /// The outputs that each run feeds to the next, if the suite does that.
    pub states: Vec<State>,
}

/// An output that is fed back to an input.
pub struct State {
    pub output: String,
    pub input: String,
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
        let path = folder.join("case.json");
        let unreadable = || format!("can't read `{}`", path.display());
        let notes = std::fs::read(&path).with_context(unreadable)?;
        let notes: Value = serde_json::from_slice(&notes).with_context(unreadable)?;
        let mut expected = with_tolerances(outputs, &notes).with_context(unreadable)?;
        let mut states = Vec::new();
        if let Measure::Block(samples) = suite.measure {
            states = states_in(&notes).with_context(unreadable)?;
            cut_to_block(&mut inputs, &mut expected, &states, &notes, samples)
                .with_context(|| format!("can't give `{name}` {samples} samples"))?;
        }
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
            states,
        })
    }

    pub fn input(&self, name: &str) -> Result<&Tensor> {
        let found = self.inputs.iter().find(|(key, _)| key == name);
        let (_, tensor) = found.with_context(|| format!("the case has no input `{name}`"))?;
        Ok(tensor)
    }
}

fn with_tolerances(outputs: Vec<(String, Tensor)>, notes: &Value) -> Result<Vec<Expected>> {
    let expect = |(name, tensor): (String, Tensor)| match notes["tolerance"].get(&name) {
        Some(bound @ (Value::Number(_) | Value::Null)) => {
            Ok(Expected { name, tensor, tolerance: bound.as_f64() })
        }
        _ => bail!("it has no tolerance for `{name}`"),
    };
    outputs.into_iter().map(expect).collect()
}

fn states_in(notes: &Value) -> Result<Vec<State>> {
    let state = |entry: &Value| {
        let [output, input] = ["output", "input"].map(|key| entry[key].as_str());
        Some(State { output: output?.into(), input: input?.into() })
    };
    let states = notes["state"].as_array().and_then(|entries| entries.iter().map(state).collect());
    states.context("it doesn't list its states")
}

/// Cuts a causal model's signals to their first samples. The states that the case recorded come
/// after all of its samples, so only their shapes are checked.
fn cut_to_block(
    inputs: &mut [(String, Tensor)],
    expected: &mut [Expected],
    states: &[State],
    notes: &Value,
    samples: usize,
) -> Result<()> {
    let mut axes = inputs.iter_mut().filter_map(|(name, tensor)| {
        Some((tensor, notes["sizes"]["axes"][name.as_str()].as_u64()? as usize))
    });
    let (signal, axis) = axes.next().context("no input has an open size")?;
    ensure!(axes.next().is_none() && signal.shape()[axis] >= samples, "it needs one long signal");
    *signal = crate::sizes::cycled(signal, axis, samples)?;
    for Expected { name, tensor, tolerance } in expected {
        match states.iter().any(|state| state.output == *name) {
            true => *tolerance = None,
            false => *tensor = crate::sizes::cycled(tensor, axis, samples)?,
        }
    }
    Ok(())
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
