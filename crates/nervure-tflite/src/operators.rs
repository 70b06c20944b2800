//! The translation of each TFLite operator, by family.

mod arithmetic;
pub mod complex;
mod control;
mod detection;
mod fixed_point;
mod indexing;
mod integer_lstm;
mod layers;
mod lstm;
mod random;
mod recurrent;
mod reductions;
mod resampling;
mod resizing;
mod resources;
mod shaping;
mod slicing;
mod spatial;
mod suppression;

use nervure_graph::{ListedOperator, TensorId};
use nervure_tensor::Result;

use crate::translator::{Call, Translator};

/// An operator's results.
type Results = Result<Vec<TensorId>>;

type Translation = for<'a> fn(&mut Translator<'a>, &Call<'a>) -> Results;

type Family = &'static [(&'static str, Translation)];

const BUILT_IN: [Family; 15] = [
    arithmetic::ALL,
    complex::ALL,
    control::ALL,
    indexing::ALL,
    layers::ALL,
    random::ALL,
    recurrent::ALL,
    reductions::ALL,
    resampling::ALL,
    resizing::ALL,
    resources::ALL,
    shaping::ALL,
    slicing::ALL,
    spatial::ALL,
    suppression::ALL,
];

const CUSTOM: [Family; 2] = [detection::CUSTOM, spatial::CUSTOM];

pub fn find(operator: &ListedOperator) -> Option<Translation> {
    let families = if operator.is_custom { &CUSTOM[..] } else { &BUILT_IN };
    let mut entries = families.iter().copied().flatten();
    entries.find(|(name, _)| **name == *operator.type_name).map(|&(_, translation)| translation)
}

/// The names of the operators that can be read.
pub fn imported_operators() -> impl Iterator<Item = &'static str> {
    BUILT_IN.into_iter().chain(CUSTOM).flatten().map(|&(name, _)| name)
}
