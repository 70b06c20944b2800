//! A wiring, checked against a model and compiled.

use std::collections::BTreeSet;
use std::sync::Arc;

use nervure_dispatch::InputView;
use nervure_tensor::{Shape, bail, ensure, error, join};

use super::Wiring;
use super::fingerprint::Fingerprint;
use super::link::Link;
use super::state_layout::{Format, Slot, Span, StateLayout};
use super::wiring::Name;
use crate::engine::Batch;
use crate::port::Ports;
use crate::{DType, Dim, Model, Port, Result, Tensor};

/// Connects a batch's columns to an agent. The result columns are the wired outputs, then the states.
pub(super) struct Policy {
    /// Where each of the batch's inputs comes from.
    pub sources: Vec<Source>,
    pub outputs: Vec<Link>,
    pub layout: Arc<StateLayout>,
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
        let names = wiring.outputs.iter().map(|(name, _)| name);
        let ports = names
            .chain(wiring.states.iter().map(|state| &state.output))
            .map(|name| model.0.outputs.position(name.address()))
            .chain(model.0.feedbacks.iter().map(|feedback| Ok(feedback.output)))
            .collect::<Result<Vec<_>>>()?;
        let (dispatcher, read) = model.0.dispatcher.narrowed(&constants, &ports)?;

        let unwired = read.iter().filter(|&&port| sources[port].is_none());
        let unwired = Vec::from_iter(unwired.map(|&port| &model.0.inputs.all[port]));
        ensure!(unwired.is_empty(), InvalidInput, "nothing is wired to {}", join(&unwired));
        let one = Vec::from_iter(read.iter().map(|&port| InputView::from(&examples[port])));
        let outputs = Vec::from_iter(wiring.outputs.iter().map(|(_, link)| link.clone()));
        // A background job mustn't take threads from the frame.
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
        let rows = read.iter().filter(is_component).map(|&port| &examples[port]);
        let format = Format {
            fingerprint,
            states: slots.iter().map(|slot| Span::new(slot.dtype, slot.bytes.len())).collect(),
            inputs: rows.map(|row| Span::new(row.dtype(), row.as_bytes().len())).collect(),
        };
        let sources = read.iter().filter_map(|&port| sources[port].clone()).collect();
        Ok((Self { sources, outputs, layout: Arc::new(StateLayout::new(slots, format)) }, batch))
    }

    /// The positions of the batch's inputs that components feed.
    pub fn component_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len())
            .filter(|&column| matches!(self.sources[column], Source::Component(_)))
    }
}

/// The model as exported, for a batch of 1, with each wired optional input made a required one.
fn as_wired(model: &Model, wiring: &Wiring) -> Result<Model> {
    let exported = |model: Model| model.0.exported.clone().unwrap_or(model);
    let names = (wiring.inputs.iter().map(|(name, _)| name))
        .chain(wiring.states.iter().map(|state| &state.input))
        .chain(wiring.constants.iter().map(|(name, _)| name));
    let ports = &model.0.inputs;
    let positions = names.filter_map(|name| ports.position(name.address()).ok());
    let optional = BTreeSet::from_iter(positions.filter(|&position| position >= ports.all.len()));
    exported(model.clone()).overriding(&Vec::from_iter(optional)).map(exported)
}

/// What a wiring says of each of a model's inputs.
struct Inputs {
    sources: Vec<Option<Source>>,
    /// One agent's row of each input, filled with zeros.
    examples: Vec<Tensor>,
    constants: Vec<(usize, Tensor)>,
    slots: Vec<Slot>,
}

impl Inputs {
    fn of(model: &Model, wiring: &Wiring) -> Result<Self> {
        let (ports, feedbacks) = (&model.0.inputs, &model.0.feedbacks);
        let count = ports.all.len();
        let (mut sources, mut examples) = (vec![None; count], vec![Tensor::default(); count]);
        let (mut constants, mut slots, mut is_wired) =
            (Vec::new(), Vec::<Slot>::new(), vec![false; count]);
        let lens = stated_lens(ports, &wiring.input_lens)?;
        let mut claim = |name: &Name| {
            let port = &ports.all[ports.position(name.address())?];
            let is_input = port.position() < model.inputs().len();
            ensure!(is_input, InvalidInput, "{port} is each agent's own, and can't be wired");
            let was_wired = std::mem::replace(&mut is_wired[port.position()], true);
            ensure!(!was_wired, InvalidInput, "{port} is wired twice");
            Ok(port)
        };
        for (name, link) in &wiring.inputs {
            let port = claim(name)?;
            examples[port.position()] = example(port, Some(link), lens[port.position()])?;
            sources[port.position()] = Some(Source::Component(link.clone()));
        }
        let wired = wiring.states.iter().map(|state| Ok((claim(&state.input)?, None)));
        let variables = feedbacks.iter().map(|fed| Ok((&ports.all[fed.input], Some(&fed.initial))));
        for state in wired.chain(variables) {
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

    /// Hashes the components' inputs in the model's order, and then the states in the order of
    /// their slots.
    fn fingerprint(&self, model: &Model) -> Result<Fingerprint> {
        let mut wired =
            Vec::from_iter((0..self.sources.len()).filter(|&port| self.sources[port].is_some()));
        wired.sort_by_key(|&port| match self.sources[port] {
            Some(Source::State(slot)) => Some(slot),
            _ => None,
        });
        let rows = wired.iter().map(|&port| (&model.0.inputs.all[port], &self.examples[port]));
        Fingerprint::new(model, rows)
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

/// The last open axis, unless it is the batch axis. That is the first axis that is open or of size 1.
fn open_axis(dims: &[Dim]) -> Option<usize> {
    let batch = dims.iter().position(|dim| dim.known().is_none_or(|size| size == 1));
    dims.iter().rposition(|dim| dim.known().is_none()).filter(|&open| Some(open) != batch)
}

/// One agent's input, as zeros. Open axes have size 1, except the one that a component's size or
/// `len` determines.
fn example(port: &Port, link: Option<&Link>, len: Option<usize>) -> Result<Tensor> {
    let ty = port.dtype().zip(port.shape());
    let (dtype, dims) = ty.ok_or_else(|| {
        error!(InvalidInput, "{port} has no declared shape, so it can't be wired")
    })?;
    ensure_type(port, dtype, link)?;
    let mut shape = Vec::from_iter(dims.iter().map(Dim::least));
    if let Some(open) = open_axis(dims) {
        match len.or_else(|| Some(link?.row_type.bytes? / dtype.size())) {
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

/// The size in bytes of an agent's row of an output. If the type isn't `known` yet, each run checks it.
fn output_width(
    port: &Port,
    known: Option<(DType, Shape)>,
    link: &Link,
    len: Option<usize>,
) -> Result<usize> {
    let Some(dtype) = known.map(|(dtype, _)| dtype).or(port.dtype()) else {
        return link.row_type.bytes.filter(|_| link.row_type.dtype.is_none()).ok_or_else(|| {
            error!(InvalidInput, "only a run tells the type of {port}, so wire it as bytes")
        });
    };
    ensure_type(port, dtype, Some(link))?;
    let batched = port.shape().filter(|dims| open_axis(dims).is_none());
    let elements = (known.map(|(_, shape)| shape.elements()))
        .or(len)
        .or(link.row_type.bytes.map(|bytes| bytes / dtype.size()))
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
    if let Some(Link { name, row_type, .. }) = link
        && let Some(wired) = row_type.dtype.filter(|&wired| wired != dtype)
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
    let has = format!("{port} has {elements} of {dtype} for an agent");
    let bytes = elements.saturating_mul(dtype.size());
    if let Some(len) = len.filter(|&len| len != elements) {
        bail!(InvalidInput, "{has}, but the wiring says {len}");
    }
    if let Some(Link { name, row_type, .. }) = link
        && let Some(size) = row_type.bytes.filter(|&size| size != bytes)
    {
        match row_type.dtype {
            Some(_) => bail!(InvalidInput, "{has}, but `{name}` has {}", size / dtype.size()),
            None => bail!(InvalidInput, "{has}, which is {bytes} bytes, but `{name}` is {size}"),
        }
    }
    Ok(())
}
