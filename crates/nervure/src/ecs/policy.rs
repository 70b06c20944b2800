//! A wiring, checked against a model and compiled.

use std::sync::Arc;

use nervure_compile::Given;
use nervure_tensor::{Shape, bail, ensure, error, join};

use super::Wiring;
use super::access::Link;
use super::memory::{Home, Slot};
use super::wiring::Name;
use crate::engine::Batch;
use crate::{DType, Dim, Model, Port, Result, Tensor};

/// What joins a batch's columns to an agent. Its results are the outputs', and then the states'.
pub(super) struct Policy {
    /// Where each of the batch's inputs comes from.
    pub sources: Vec<Source>,
    pub outputs: Vec<Link>,
    pub home: Arc<Home>,
}

#[derive(Clone)]
pub(super) enum Source {
    Component(Link),
    /// The slot at this position.
    State(usize),
}

impl Policy {
    pub fn compile(model: &Model, wiring: &Wiring) -> Result<(Self, Batch)> {
        let model = model.0.exported.as_ref().unwrap_or(model);
        ensure!(!wiring.outputs.is_empty(), InvalidInput, "no output is wired");
        let Inputs { sources, examples, constants, slots } = Inputs::of(model, wiring)?;
        let names =
            wiring.outputs.iter().map(|own| &own.0).chain(wiring.states.iter().map(|own| &own.0));
        let ports = names
            .map(|name| model.0.outputs.position(name.address()))
            .chain(model.0.feedbacks.iter().map(|own| Ok(own.output)))
            .collect::<Result<Vec<_>>>()?;
        let (dispatcher, read) = model.0.dispatcher.narrowed(&constants, &ports)?;

        let unwired = Vec::from_iter(
            read.iter()
                .filter(|&&port| sources[port].is_none())
                .map(|&port| &model.0.inputs.all[port]),
        );
        ensure!(unwired.is_empty(), InvalidInput, "nothing is wired to {}", join(&unwired));
        let one = Vec::from_iter(read.iter().map(|&port| Given::from(&examples[port])));
        let outputs = Vec::from_iter(wiring.outputs.iter().map(|own| own.1.clone()));
        let widths = Vec::from_iter(
            outputs.iter().map(|link| link.size).chain(slots.iter().map(|slot| slot.bytes.len())),
        );
        // In the background it must leave the frame's threads alone.
        let parallel = model.0.parallel.clone().filter(|_| wiring.background.is_none());
        let batch = Batch::new(dispatcher, (&one, &widths), parallel, wiring.seed)?;

        let planned = batch.output_types().map(Result::<Vec<_>>::from_iter).transpose()?;
        for (number, (&port, &width)) in ports.iter().zip(&widths).enumerate() {
            let (port, slot) = (
                &model.0.outputs.all[port],
                number.checked_sub(outputs.len()).map(|slot| &slots[slot]),
            );
            let inferred = || {
                Some((
                    port.dtype()?,
                    Shape::new(&port.shape()?.iter().map(Dim::known).collect::<Option<Vec<_>>>()?)
                        .ok()?,
                ))
            };
            let Some((dtype, shape)) = planned.as_ref().map(|own| own[number]).or_else(inferred)
            else {
                continue;
            };
            match slot {
                None => ensure_size(port, dtype, shape.elements(), &outputs[number])?,
                Some(Slot { input, dtype: own, .. }) => ensure!(
                    (dtype, shape.elements() * dtype.size()) == (*own, width),
                    InvalidInput,
                    "{port} gives an agent {} of {dtype}, but {input} needs {} of {own}",
                    shape.elements(),
                    width / own.size()
                ),
            }
        }
        let sources = read.iter().filter_map(|&port| sources[port].clone()).collect();
        Ok((Self { sources, outputs, home: Arc::new(Home::new(slots)) }, batch))
    }
}

/// What a wiring says of each of a model's inputs.
struct Inputs {
    sources: Vec<Option<Source>>,
    /// One agent's, as zeros.
    examples: Vec<Tensor>,
    constants: Vec<(usize, Tensor)>,
    slots: Vec<Slot>,
}

impl Inputs {
    fn of(model: &Model, wiring: &Wiring) -> Result<Self> {
        let count = model.0.inputs.all.len();
        let (mut sources, mut examples) = (vec![None; count], vec![Tensor::default(); count]);
        let (mut constants, mut slots, mut is_wired) =
            (Vec::new(), Vec::<Slot>::new(), vec![false; count]);
        let mut claim = |name: &Name| {
            let port = &model.0.inputs.all[model.0.inputs.position(name.address())?];
            let is_input = port.position() < model.inputs().len();
            ensure!(is_input, InvalidInput, "{port} is each agent's own, and can't be wired");
            ensure!(
                !std::mem::replace(&mut is_wired[port.position()], true),
                InvalidInput,
                "{port} is wired twice"
            );
            Ok(port)
        };
        for (name, link) in &wiring.inputs {
            let port = claim(name)?;
            examples[port.position()] = example(port, Some(link))?;
            sources[port.position()] = Some(Source::Component(link.clone()));
        }
        let wired = wiring.states.iter().map(|(_, name)| Ok((claim(name)?, None)));
        let own = model
            .0
            .feedbacks
            .iter()
            .map(|own| Ok((&model.0.inputs.all[own.input], Some(&own.initial))));
        for state in wired.chain(own) {
            let ((port, initial), start) = (state?, slots.last().map_or(0, |slot| slot.bytes.end));
            let zeros = example(port, None)?;
            sources[port.position()] = Some(Source::State(slots.len()));
            slots.push(Slot {
                input: port.to_string(),
                dtype: zeros.dtype(),
                bytes: start..start + zeros.as_bytes().len(),
                initial: initial.cloned(),
            });
            examples[port.position()] = zeros;
        }
        for (name, value) in &wiring.constants {
            let port = claim(name)?.position();
            model.0.dispatcher.check_input(port, value.into())?;
            constants.push((port, value.clone()));
        }
        Ok(Self { sources, examples, constants, slots })
    }
}

/// One agent's input. Its batch is the first axis that could be, and other open sizes are 1, but for
/// the last, which a component settles.
fn example(port: &Port, link: Option<&Link>) -> Result<Tensor> {
    let ty = port.dtype().zip(port.shape());
    let (dtype, dims) = ty.ok_or_else(|| {
        error!(InvalidInput, "{port} has no declared shape, so it can't be wired")
    })?;
    let mut shape = Vec::from_iter(dims.iter().map(Dim::least));
    if let Some(link) = link {
        let batch = dims.iter().position(|dim| dim.known().is_none_or(|size| size == 1));
        if let Some(open) =
            dims.iter().rposition(|dim| dim.known().is_none()).filter(|&open| Some(open) != batch)
        {
            shape[open] *=
                (link.size / dtype.size() / Shape::new(&shape)?.elements().max(1)).max(1);
        }
        ensure_size(port, dtype, Shape::new(&shape)?.elements(), link)?;
    }
    ensure_plain(port, dtype)?;
    Tensor::zeros(dtype, &shape)
}

fn ensure_size(
    port: &Port,
    dtype: DType,
    elements: usize,
    &Link { name, size, .. }: &Link,
) -> Result<()> {
    ensure_plain(port, dtype)?;
    let bytes = elements * dtype.size();
    ensure!(
        bytes == size,
        InvalidInput,
        "{port} has {elements} of {dtype} for an agent, which is {bytes} bytes, but `{name}` is {size}"
    );
    Ok(())
}

fn ensure_plain(port: &Port, dtype: DType) -> Result<()> {
    if matches!(dtype, DType::Text | DType::Sequence | DType::Absent) {
        bail!(InvalidInput, "{port} holds {dtype}, which can't be wired");
    }
    Ok(())
}
