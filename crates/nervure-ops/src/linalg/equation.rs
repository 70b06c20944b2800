//! Einstein's notation.

use std::collections::BTreeMap;

use nervure_graph::{Dim, Node};
use nervure_tensor::{Result, error, join};

/// What an axis is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// One of those that `...` stands for, counted from the last.
    Unnamed(usize),
    Letter(u8),
}

/// An equation, applied to operands of known ranks.
pub struct Equation {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    pub sizes: BTreeMap<Label, Dim>,
}

impl Equation {
    pub fn new(text: &str, node: &Node<'_>) -> Result<Self> {
        let text = text.replace(' ', "");
        let mismatch = || error!(InvalidModel, "{text:?} doesn't fit {}", join(node.inputs()));
        let (left, right) =
            text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        if left.split(',').count() != node.input_count() {
            return Err(mismatch());
        }
        let (mut inputs, mut sizes) = (Vec::new(), BTreeMap::<Label, Dim>::new());
        for (term, ty) in left.split(',').zip(node.inputs()) {
            let unnamed =
                ty.rank().saturating_sub(term.bytes().filter(u8::is_ascii_alphabetic).count());
            let labels = labels(term, unnamed)
                .filter(|labels| labels.len() == ty.rank())
                .ok_or_else(mismatch)?;
            for (label, dim) in labels.iter().zip(&ty.dims) {
                // A diagonal doesn't broadcast.
                let mut same = labels.iter().zip(&ty.dims).filter(|(other, _)| *other == label);
                let dim = same
                    .try_fold(dim.clone(), |dim, (_, other)| dim.merge(other))
                    .ok_or_else(mismatch)?;
                let size = sizes.entry(*label).or_insert(Dim::Known(1));
                *size = size.broadcast(&dim).ok_or_else(mismatch)?;
            }
            inputs.push(labels);
        }

        let unnamed = sizes.keys().filter(|label| matches!(label, Label::Unnamed(_))).count();
        let output = match right {
            Some(term) => labels(term, unnamed).ok_or_else(mismatch)?,
            None => {
                let is_single = |label: &Label| {
                    matches!(label, Label::Letter(_))
                        && inputs.iter().flatten().filter(|other| *other == label).count() == 1
                };
                let singles = sizes.keys().copied().filter(is_single);
                (0..unnamed).rev().map(Label::Unnamed).chain(singles).collect()
            }
        };
        let is_new = |(axis, label)| sizes.contains_key(label) && !output[..axis].contains(label);
        if !output.iter().enumerate().all(is_new) {
            return Err(mismatch());
        }
        Ok(Self { inputs, output, sizes })
    }
}

/// The labels of a term in which an ellipsis stands for `unnamed` axes, if it is well formed.
fn labels(term: &str, unnamed: usize) -> Option<Vec<Label>> {
    let (before, after, unnamed) =
        term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, unnamed));
    let letter = |byte: u8| byte.is_ascii_alphabetic().then_some(Label::Letter(byte));
    let middle = (0..unnamed).rev().map(|axis| Some(Label::Unnamed(axis)));
    before.bytes().map(letter).chain(middle).chain(after.bytes().map(letter)).collect()
}
