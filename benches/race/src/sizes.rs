//! Inputs whose size changes from run to run.

use anyhow::{Context, Result};
use nervure_tensor::Tensor;

use crate::workload::Workload;

/// The most sizes that are timed.
const MAX_RUNS: usize = 24;

/// How a workload's inputs change size.
struct Sweep {
    name: &'static str,
    /// For each input in turn, the axis that changes, if any does.
    axes: &'static [Option<usize>],
    /// The smallest size, the largest, and the step.
    sizes: [usize; 3],
}

const SWEEPS: [Sweep; 7] = [
    Sweep { name: "sized/amp-lstm-16", axes: &[Some(1)], sizes: [1, 512, 1] },
    Sweep { name: "sized/amp-wavenet", axes: &[Some(2)], sizes: [1, 512, 1] },
    Sweep { name: "sized/contact-graph", axes: &[None, Some(0), Some(1)], sizes: [0, 1500, 1] },
    Sweep { name: "models/silero-vad", axes: &[Some(0), Some(1)], sizes: [1, 16, 1] },
    Sweep { name: "models/openlipsync", axes: &[Some(1)], sizes: [1, 50, 1] },
    Sweep { name: "models/yunet-dynamic", axes: &[Some(3)], sizes: [32, 640, 32] },
    Sweep { name: "large/minilm", axes: &[Some(1); 3], sizes: [8, 128, 1] },
];

pub const NAMES: [&str; SWEEPS.len()] = {
    let (mut names, mut at) = ([""; SWEEPS.len()], 0);
    while at < names.len() {
        (names[at], at) = (SWEEPS[at].name, at + 1);
    }
    names
};

/// A workload's inputs at the largest size, and then at smaller ones in a random order.
pub fn inputs(workload: &Workload) -> Result<Vec<Vec<Tensor>>> {
    let Sweep { axes, sizes: [least, most, step], .. } =
        SWEEPS.into_iter().find(|sweep| sweep.name == workload.name).context("it has no sizes")?;
    let mut sizes = Vec::from_iter((least..most).step_by(step));
    fastrand::Rng::with_seed(0).shuffle(&mut sizes);
    let sized = |size: usize| {
        let input = |(position, (_, tensor)): (usize, &(String, Tensor))| match axes.get(position) {
            Some(&Some(axis)) => cycled(tensor, axis, size),
            _ => Ok(tensor.clone()),
        };
        workload.inputs.iter().enumerate().map(input).collect()
    };
    [most].into_iter().chain(sizes.into_iter().take(MAX_RUNS)).map(sized).collect()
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
