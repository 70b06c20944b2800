//! A wiring, checked against a model and compiled.

use std::collections::BTreeSet;
use std::sync::Arc;

use nervure_compile::InputView;
use nervure_tensor::{Shape, bail, ensure, error, join};

use super::Wiring;
use super::fingerprint::Fingerprint;
use super::home::{Format, Home, Slot, Span};
use super::link::Link;
use super::wiring::Name;
use crate::engine::Batch;
use crate::port::Ports;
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
        let model = &as_wired(model, wiring)?;
        ensure!(!wiring.outputs.is_empty(), InvalidInput, "no output is wired");
        let inputs = Inputs::of(model, wiring)?;
        let fingerprint = inputs.fingerprint(model)?;
        let Inputs { sources, examples, constants, slots } = inputs;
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
        let one = Vec::from_iter(read.iter().map(|&port| InputView::from(&examples[port])));
        let outputs = Vec::from_iter(wiring.outputs.iter().map(|own| own.1.clone()));
        // In the background it must leave the frame's threads alone.
        let parallel = model.0.parallel.clone().filter(|_| wiring.background.is_none());
        let mut batch = Batch::new(dispatcher, &one, parallel, wiring.seed)?;

        let planned = batch.output_types().map(Result::<Vec<_>>::from_iter).transpose()?;
        let lens = stated_lens(&model.0.outputs, &wiring.output_lens)?;
        let mut widths = Vec::new();
        for (number, &position) in ports.iter().enumerate() {
            let port = &model.0.outputs.all[position];
            let inferred = || {
                let sizes = port.shape()?.iter().map(Dim::known).collect::<Option<Vec<_>>>()?;
                Some((port.dtype()?, Shape::new(&sizes).ok()?))
            };
            let known = planned.as_ref().map(|types| types[number]).or_else(inferred);
            widths.push(match outputs.get(number) {
                Some(link) => output_width(port, known, link, lens[position])?,
                None => state_width(port, known, &slots[number - outputs.len()])?,
            });
        }
        batch.expect_results(&widths)?;

        let is_component = |&&port: &&usize| matches!(sources[port], Some(Source::Component(_)));
        let shares = read.iter().filter(is_component).map(|&port| &examples[port]);
        let format = Format {
            fingerprint,
            states: slots.iter().map(|slot| Span::new(slot.dtype, slot.bytes.len())).collect(),
            inputs: shares.map(|share| Span::new(share.dtype(), share.as_bytes().len())).collect(),
        };
        let sources = read.iter().filter_map(|&port| sources[port].clone()).collect();
        Ok((Self { sources, outputs, home: Arc::new(Home::new(slots, format)) }, batch))
    }

    /// The positions of the batch's inputs that components feed.
    pub fn component_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len())
            .filter(|&column| matches!(self.sources[column], Source::Component(_)))
    }
}

/// The model for one agent, in which each optional input that is wired is a plain one.
fn as_wired(model: &Model, wiring: &Wiring) -> Result<Model> {
    let exported = |model: Model| model.0.exported.clone().unwrap_or(model);
    let names = (wiring.inputs.iter().map(|(name, _)| name))
        .chain(wiring.states.iter().map(|(_, name)| name))
        .chain(wiring.constants.iter().map(|(name, _)| name));
    let ports = &model.0.inputs;
    let positions = names.filter_map(|name| ports.position(name.address()).ok());
    let optional = BTreeSet::from_iter(positions.filter(|&position| position >= ports.all.len()));
    exported(model.clone()).overriding(&Vec::from_iter(optional)).map(exported)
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
        let lens = stated_lens(&model.0.inputs, &wiring.input_lens)?;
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
            examples[port.position()] = example(port, Some(link), lens[port.position()])?;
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
            let zeros = example(port, None, lens[port.position()])?;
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

    /// It takes the components' inputs in the model's order, and then the states in theirs.
    fn fingerprint(&self, model: &Model) -> Result<Fingerprint> {
        let mut wired =
            Vec::from_iter((0..self.sources.len()).filter(|&port| self.sources[port].is_some()));
        wired.sort_by_key(|&port| match self.sources[port] {
            Some(Source::State(slot)) => Some(slot),
            _ => None,
        });
        let shares = wired.iter().map(|&port| (&model.0.inputs.all[port], &self.examples[port]));
        Fingerprint::new(model, shares)
    }
}

/// For each port, how many elements the wiring says that an agent has of it.
fn stated_lens(ports: &Ports, stated: &[(Name, usize)]) -> Result<Vec<Option<usize>>> {
    let mut lens = vec![None; ports.all.len() + ports.optional.len()];
    for (name, len) in stated {
        lens[ports.position(name.address())?] = Some(*len);
    }
    Ok(lens)
}

/// The last open axis other than the batch, which is the first axis that could be.
fn open_axis(dims: &[Dim]) -> Option<usize> {
    let batch = dims.iter().position(|dim| dim.known().is_none_or(|size| size == 1));
    dims.iter().rposition(|dim| dim.known().is_none()).filter(|&open| Some(open) != batch)
}

/// One agent's input. Its open sizes are 1, but for the one that a component or `len` settles.
fn example(port: &Port, link: Option<&Link>, len: Option<usize>) -> Result<Tensor> {
    let ty = port.dtype().zip(port.shape());
    let (dtype, dims) = ty.ok_or_else(|| {
        error!(InvalidInput, "{port} has no declared shape, so it can't be wired")
    })?;
    ensure_type(port, dtype, link)?;
    let mut shape = Vec::from_iter(dims.iter().map(Dim::least));
    if let Some(open) = open_axis(dims) {
        match len.or_else(|| Some(link?.layout.bytes? / dtype.size())) {
            Some(len) => shape[open] *= (len / Shape::new(&shape)?.elements().max(1)).max(1),
            None => ensure!(
                link.is_none(),
                InvalidInput,
                "{port} has an open size, so give its length with `Wiring::input_len`"
            ),
        }
    }
    ensure_size(port, dtype, Shape::new(&shape)?.elements(), link, len)?;
    Tensor::zeros(dtype, &shape)
}

/// The bytes that an agent gets of an output. Unless they are `known` ahead, each run checks them.
fn output_width(
    port: &Port,
    known: Option<(DType, Shape)>,
    link: &Link,
    len: Option<usize>,
) -> Result<usize> {
    let Some(dtype) = known.map(|(dtype, _)| dtype).or(port.dtype()) else {
        return link.layout.bytes.filter(|_| link.layout.dtype.is_none()).ok_or_else(|| {
            error!(InvalidInput, "only a run tells the type of {port}, so wire it as bytes")
        });
    };
    ensure_type(port, dtype, Some(link))?;
    let batched = port.shape().filter(|dims| open_axis(dims).is_none());
    let elements = (known.map(|(_, shape)| shape.elements()))
        .or(len)
        .or(link.layout.bytes.map(|bytes| bytes / dtype.size()))
        .or(batched.map(|dims| dims.iter().map(Dim::least).fold(1, usize::saturating_mul)))
        .ok_or_else(|| {
            error!(
                InvalidInput,
                "{port} has an open size, so give its length with `Wiring::output_len`"
            )
        })?;
    ensure_size(port, dtype, elements, Some(link), len)?;
    Ok(Shape::new(&[elements])?.elements() * dtype.size())
}

fn state_width(port: &Port, known: Option<(DType, Shape)>, slot: &Slot) -> Result<usize> {
    let Slot { input, dtype: needed, bytes, .. } = slot;
    if let Some((dtype, shape)) = known {
        ensure!(
            (dtype, shape.elements() * dtype.size()) == (*needed, bytes.len()),
            InvalidInput,
            "{port} gives an agent {} of {dtype}, but {input} needs {} of {needed}",
            shape.elements(),
            bytes.len() / needed.size()
        );
    }
    Ok(bytes.len())
}

fn ensure_type(port: &Port, dtype: DType, link: Option<&Link>) -> Result<()> {
    if matches!(dtype, DType::Text | DType::Sequence | DType::Absent) {
        bail!(InvalidInput, "{port} holds {dtype}, which can't be wired");
    }
    if let Some(Link { name, layout, .. }) = link
        && let Some(wired) = layout.dtype.filter(|&wired| wired != dtype)
    {
        bail!(InvalidInput, "{port} holds {dtype}, but `{name}` is wired to it as {wired}");
    }
    Ok(())
}

fn ensure_size(
    port: &Port,
    dtype: DType,
    elements: usize,
    link: Option<&Link>,
    len: Option<usize>,
) -> Result<()> {
    let (has, bytes) = (
        format!("{port} has {elements} of {dtype} for an agent"),
        elements.saturating_mul(dtype.size()),
    );
    if let Some(len) = len.filter(|&len| len != elements) {
        bail!(InvalidInput, "{has}, but the wiring says {len}");
    }
    if let Some(Link { name, layout, .. }) = link
        && let Some(size) = layout.bytes.filter(|&size| size != bytes)
    {
        match layout.dtype {
            Some(_) => bail!(InvalidInput, "{has}, but `{name}` has {}", size / dtype.size()),
            None => bail!(InvalidInput, "{has}, which is {bytes} bytes, but `{name}` is {size}"),
        }
    }
    Ok(())
}
