//! Inputs whose size changes from run to run.

use anyhow::{Context, Result};
use nervure_tensor::Tensor;

use crate::workload::Workload;

/// The most sizes that are timed.
const MOST_RUNS: usize = 24;

/// For each input in turn the axis that changes, if any does, and then the least size, the most and the step.
type Sweep = (&'static [Option<usize>], [usize; 3]);

const SWEEPS: [(&str, Sweep); 7] = [
    ("sized/amp-lstm-16", (&[Some(1)], [1, 512, 1])),
    ("sized/amp-wavenet", (&[Some(2)], [1, 512, 1])),
    ("sized/contact-graph", (&[None, Some(0), Some(1)], [0, 1500, 1])),
    ("models/silero-vad", (&[Some(0), Some(1)], [1, 16, 1])),
    ("models/openlipsync", (&[Some(1)], [1, 50, 1])),
    ("models/yunet-dynamic", (&[Some(3)], [32, 640, 32])),
    ("large/minilm", (&[Some(1); 3], [8, 128, 1])),
];

pub const NAMES: [&str; SWEEPS.len()] = {
    let (mut names, mut at) = ([""; SWEEPS.len()], 0);
    while at < names.len() {
        (names[at], at) = (SWEEPS[at].0, at + 1);
    }
    names
};

/// A workload's inputs at the largest size, and then at smaller ones in a random order.
pub fn inputs(workload: &Workload) -> Result<Vec<Vec<Tensor>>> {
    let (_, (axes, [least, most, step])) =
        SWEEPS.into_iter().find(|own| own.0 == workload.name).context("it has no sizes")?;
    let mut sizes = Vec::from_iter((least..most).step_by(step));
    fastrand::Rng::with_seed(0).shuffle(&mut sizes);
    let sized = |size: usize| {
        let input = |(position, (_, tensor)): (usize, &(String, Tensor))| match axes.get(position) {
            Some(&Some(axis)) => cycled(tensor, axis, size),
            _ => Ok(tensor.clone()),
        };
        workload.inputs.iter().enumerate().map(input).collect()
    };
    [most].into_iter().chain(sizes.into_iter().take(MOST_RUNS)).map(sized).collect()
}

/// A tensor that is cut or repeated to a size along an axis.
pub fn cycled(source: &Tensor, axis: usize, size: usize) -> Result<Tensor> {
    let (mut shape, mut cycled) = (source.shape().to_vec(), Tensor::default());
    let item = shape[axis + 1..].iter().product::<usize>() * source.dtype().size();
    let old = std::mem::replace(&mut shape[axis], size);
    let blocks = cycled.resize(source.dtype(), &shape)?.chunks_mut((size * item).max(1));
    for (to, from) in blocks.zip(source.as_bytes().chunks(old * item)) {
        to.iter_mut().zip(from.iter().cycle()).for_each(|(to, from)| *to = *from);
    }
    Ok(cycled)
}
