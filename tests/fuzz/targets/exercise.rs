//! All that a tool or a game would do with an untrusted model. Any error is fine.

use nervure::graph::Saver;
use nervure::{Dim, Model, Options, Port, Tensor};

/// Small limits, so that a slow input is a fault rather than a large job.
const MEMORY: usize = 1 << 16;

pub fn exercise(bytes: &[u8]) {
    let options = Options::new().memory_limit(MEMORY).loop_limit(50).inlining_limit(500);
    let Ok(graph) = options.read_bytes(bytes) else { return };
    if let Ok(model) = options.compile(graph.clone()) {
        _ = Saver::new().to_bytes(&graph);
        run(&model, 3);
    }
}

fn run(model: &Model, open_size: usize) -> Option<()> {
    let input = |port: &Port| {
        let shape: Vec<_> =
            port.shape()?.iter().map(|dim: &Dim| dim.known().unwrap_or(open_size)).collect();
        let bytes =
            shape.iter().try_fold(port.dtype()?.size(), |bytes, &size| bytes.checked_mul(size))?;
        let mut tensor = (bytes <= MEMORY).then(|| Tensor::zeros(port.dtype()?, &shape).ok())??;
        if let Ok(floats) = tensor.as_mut_slice::<f32>() {
            floats
                .iter_mut()
                .zip([1.0, 2.0, -0.5].iter().cycle())
                .for_each(|(float, value)| *float = *value);
        } else if let Ok(integers) = tensor.as_mut_slice::<i64>() {
            integers.fill(1);
        } else if let Ok(truths) = tensor.as_mut_slice::<bool>() {
            truths.iter_mut().enumerate().for_each(|(place, truth)| *truth = place != 4);
        }
        Some(tensor)
    };
    let inputs: Vec<_> = model.inputs().iter().map(input).collect::<Option<_>>()?;
    let mut session = model.session();
    // A second run takes what the first left in the variables.
    (0..=model.variables().len().min(1)).try_for_each(|_| session.run(&inputs).ok().map(drop))
}
