//! `--size`: the sizes that made-up inputs have along open axes.

use std::str::FromStr;

use nervure::{Dim, Escaped, Model, Port, Result};

use crate::text::join;

/// The most sets of sizes that are timed in turn.
const MAX_SETS: usize = 64;

/// An open axis, and the smallest and the largest size to give it.
#[derive(Clone)]
pub struct Size {
    name: String,
    ends: [usize; 2],
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once('=').and_then(|(name, range)| {
            let (least, most) = range.split_once("..").unwrap_or((range, range));
            Some(Self { name: name.into(), ends: [least.parse().ok()?, most.parse().ok()?] })
        });
        parts
            .filter(|size| size.ends.is_sorted())
            .ok_or("it must be NAME=N, or NAME=A..B with A no more than B")
    }
}

/// What an input's open axis is called: by the model, or else by the input and its position.
pub fn axis_name(input: &str, axis: usize, dim: &Dim) -> String {
    match dim {
        Dim::Named { name, factor: 1, .. } => name.to_string(),
        _ => format!("{input}:{axis}"),
    }
}

impl Size {
    pub fn is_of(&self, port: &Port, axis: usize) -> bool {
        let input = port.name().unwrap_or_default();
        let dim = port.shape().and_then(|dims| dims.get(axis)).filter(|dim| dim.known().is_none());
        dim.is_some_and(|dim| {
            [dim, &Dim::Unknown].iter().any(|dim| self.name == axis_name(input, axis, dim))
        })
    }
}

/// The sets of sizes to time, each with a size for every `--size`. The first set has the largest
/// sizes, the second the smallest, and the rest are random. Options with the same range get the
/// same size, since a file may have several names for one axis.
pub fn sets(model: &Model, sizes: &[Size], seed: u64) -> Result<Vec<Vec<usize>>> {
    let axes = model.inputs().iter().flat_map(|port| {
        port.shape().into_iter().flatten().enumerate().map(move |(axis, dim)| (port, axis, dim))
    });
    if let Some(unknown) =
        sizes.iter().find(|size| !axes.clone().any(|(port, axis, _)| size.is_of(port, axis)))
    {
        let open = axes.filter(|(.., dim)| dim.known().is_none());
        let names = std::collections::BTreeSet::from_iter(
            open.map(|(port, axis, dim)| axis_name(port.name().unwrap_or_default(), axis, dim)),
        );
        let names = if names.is_empty() { "none".into() } else { join(names) };
        let (unknown, names) = (Escaped(&unknown.name), Escaped(&names));
        refuse!("no input has an open axis `{unknown}`: the model has {names}");
    }
    let mut sets = Vec::new();
    for number in 0..MAX_SETS as u64 {
        let size = |&Size { ends: [least, most], .. }: &Size| match number {
            0 => most,
            1 => least,
            _ => fastrand::Rng::with_seed(seed.wrapping_add(number << 32) ^ most as u64)
                .usize(least..=most),
        };
        let set = Vec::from_iter(sizes.iter().map(size));
        sets.extend(Some(set).filter(|set| !sets.contains(set)));
    }
    Ok(sets)
}
