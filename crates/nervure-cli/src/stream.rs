//! `nervure run --stream`: one run for each step along the inputs' first axis.

use nervure::{Port, Result, Session, Tensor};

use crate::{invalid, progress};

/// Runs each step in turn, and gives each output with its steps along a new first axis. Of those
/// among `states` that grow, it gives only the last.
pub fn run(
    session: &mut Session,
    inputs: &[(Port, Tensor)],
    states: &[usize],
) -> Result<Vec<Tensor>> {
    let count = |(_, tensor): &(Port, Tensor)| tensor.shape().first().copied();
    let steps = inputs.first().and_then(count).filter(|&steps| steps > 0);
    let steps = steps.filter(|&steps| inputs.iter().all(|own| count(own) == Some(steps)));
    let steps = steps.ok_or_else(|| {
        invalid(
            "with --stream, each input needs the same number of steps along an extra first axis",
        )
    })?;

    let (mut stacks, mut grown) = (Vec::new(), Vec::new());
    for step in progress::bar("running", steps as u64).wrap_iter(0..steps) {
        let slice = |(port, all): &(Port, Tensor)| {
            let (mut own, len) = (Tensor::default(), all.as_bytes().len() / steps);
            own.resize(all.dtype(), &all.shape()[1..])?
                .copy_from_slice(&all.as_bytes()[step * len..][..len]);
            Ok((port.clone(), own))
        };
        let outputs = session.run(inputs.iter().map(slice).collect::<Result<Vec<_>>>()?);
        let outputs = outputs.map_err(|error| error.context(format_args!("in step {step}")))?;
        for (position, port) in outputs.keys().enumerate() {
            if grown.contains(&position) && step + 1 < steps {
                continue;
            }
            let own = &outputs[position];
            let (shape, len) = ([&[steps], own.shape()].concat(), own.as_bytes().len());
            if step == 0 {
                stacks.push(Tensor::zeros(own.dtype(), &shape)?);
            }
            if grown.contains(&position)
                || (stacks[position].shape() != shape && states.contains(&position))
            {
                stacks[position] = own.clone();
                grown.push(position);
                continue;
            }
            if stacks[position].shape() != shape {
                return Err(invalid(format!("{port} changes its shape in step {step}")));
            }
            stacks[position].resize(own.dtype(), &shape)?[step * len..][..len]
                .copy_from_slice(own.as_bytes());
        }
    }
    Ok(stacks)
}
