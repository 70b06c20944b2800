//! `nervure run --stream`: one run for each step along the inputs' first axis.

use nervure::{Port, Result, Session, Tensor};

use crate::command::progress;

/// Runs each step in turn, and stacks each output's steps along a new first axis. For an output
/// among `states` that grows, it returns only the last value.
pub fn run(
    session: &mut Session,
    inputs: &[(&Port, &Tensor)],
    states: &[usize],
) -> Result<Vec<Tensor>> {
    let count = |(_, tensor): &(&Port, &Tensor)| tensor.shape().first().copied();
    let steps = inputs.first().and_then(count).filter(|&steps| steps > 0);
    let steps = steps.filter(|&steps| inputs.iter().all(|input| count(input) == Some(steps)));
    let Some(steps) = steps else {
        refuse!(
            "with --stream, each input needs the same number of steps along an extra first axis"
        );
    };

    let (mut stacks, mut grown) = (Vec::new(), Vec::new());
    for step in progress::bar("running", steps as u64).wrap_iter(0..steps) {
        let slice = |(port, all): &(&Port, &Tensor)| {
            let (mut part, len) = (Tensor::default(), all.as_bytes().len() / steps);
            part.resize(all.dtype(), &all.shape()[1..])?
                .copy_from_slice(&all.as_bytes()[step * len..][..len]);
            Ok(((*port).clone(), part))
        };
        let outputs = session.run(inputs.iter().map(slice).collect::<Result<Vec<_>>>()?);
        let outputs = outputs.map_err(|error| error.context(format_args!("in step {step}")))?;
        for (position, port) in outputs.keys().enumerate() {
            if grown.contains(&position) && step + 1 < steps {
                continue;
            }
            let output = &outputs[position];
            let (shape, len) = ([&[steps], output.shape()].concat(), output.as_bytes().len());
            if step == 0 {
                stacks.push(Tensor::zeros(output.dtype(), &shape)?);
            }
            if grown.contains(&position)
                || (stacks[position].shape() != shape && states.contains(&position))
            {
                stacks[position] = output.clone();
                grown.push(position);
                continue;
            }
            if stacks[position].shape() != shape {
                refuse!("{port} changes its shape in step {step}");
            }
            stacks[position].resize(output.dtype(), &shape)?[step * len..][..len]
                .copy_from_slice(output.as_bytes());
        }
    }
    Ok(stacks)
}
