//! Operators that run nested subgraphs.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Node, Operator, Types};
use nervure_tensor::{Result, ensure, error};

/// Runs its nested subgraphs. The executor does the work, so this holds only the attributes.
#[derive(Component, Clone, Debug, PartialEq)]
pub enum Control {
    /// Runs `then_branch` or `else_branch`.
    If,
    /// Runs `body` up to a count of times, while a condition holds.
    Loop,
    /// Runs `body` on each slice of its last inputs.
    Scan(ScanAxes),
    /// Runs `body` on each item of its sequences.
    Map,
}

/// Which way a scan reads its inputs and writes its outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanAxes {
    /// How many of the last inputs are scanned.
    pub scanned: usize,
    inputs: [Vec<i64>; 2],
    outputs: [Vec<i64>; 2],
}

impl Control {
    pub(super) fn scan(attributes: &mut Attributes) -> Result<Self> {
        let scanned = usize::try_from(attributes.require::<i64>("num_scan_inputs")?).unwrap_or(0);
        ensure!(scanned > 0, InvalidModel, "it must scan an input");
        let mut list = |name| attributes.take_or(name, Vec::new());
        let inputs = [list("scan_input_axes")?, list("scan_input_directions")?];
        let outputs = [list("scan_output_axes")?, list("scan_output_directions")?];
        Ok(Self::Scan(ScanAxes { scanned, inputs, outputs }))
    }

    /// The attributes that hold its subgraphs.
    pub fn body_names(&self) -> &'static [&'static str] {
        if *self == Self::If { &["then_branch", "else_branch"] } else { &["body"] }
    }
}

impl ScanAxes {
    /// A scanned input's axis, among `rank`, and whether it is read backward.
    pub fn input(&self, number: usize, rank: usize) -> Result<(usize, bool)> {
        resolve(&self.inputs, number, rank)
    }

    /// A scanned output's axis, among `rank`, and whether it is written backward.
    pub fn output(&self, number: usize, rank: usize) -> Result<(usize, bool)> {
        resolve(&self.outputs, number, rank)
    }
}

fn resolve(
    [axes, directions]: &[Vec<i64>; 2],
    number: usize,
    rank: usize,
) -> Result<(usize, bool)> {
    let entry = |list: &[i64]| match list.get(number) {
        None if !list.is_empty() => {
            Err(error!(InvalidModel, "it lists too few axes or directions"))
        }
        entry => Ok(entry.copied().unwrap_or(0)),
    };
    Ok((crate::rules::axis(entry(axes)?, rank)?, entry(directions)? != 0))
}

impl Operator for Control {
    fn name(&self) -> &str {
        match self {
            Self::If => "If",
            Self::Loop => "Loop",
            Self::Scan(_) => "Scan",
            Self::Map => "SequenceMap",
        }
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(Types::default())
    }

    // A subgraph may draw random numbers, and this component doesn't hold it. So the operator must
    // never be folded or merged.
    fn is_random(&self) -> bool {
        true
    }

    super::evaluated!();
}
