//! One run for each of many agents, with no effect on each other.

use std::cell::Cell;
use std::sync::Arc;

use nervure_dispatch::{Dispatcher, InputView, Specialisation};
use nervure_exec::{Advanced, Control, Parallel, PortLayout, Price, Randomness, Stream};
use nervure_tensor::{AlignedBytes, DType, Shape, ensure};

use super::{RunContext, Workspace, thread_count};
use crate::{Error, Result, Tensor};

/// Agents' inputs and results, each agent's bytes side by side, and how far their runs have got.
///
/// Agents run in windows. The first has all of them, and one that fails is halved until the agent
/// at fault is alone.
pub(crate) struct Batch {
    workspace: Workspace,
    /// The plans that run many agents at once, unless they must run one by one.
    batched: Option<Arc<Specialisation>>,
    parallel: Option<Arc<dyn Parallel>>,
    pub inputs: Vec<Column>,
    pub results: Vec<Column>,
    pub streams: Vec<Stream>,
    /// The agents that failed, in order.
    pub errors: Vec<(usize, Error)>,
    window: Window,
    capacity: usize,
}

/// One port's bytes for every agent.
pub(crate) struct Column {
    /// The number of bytes for one agent.
    pub width: usize,
    bytes: AlignedBytes,
}

/// The agents that are running together.
#[derive(Default)]
struct Window {
    first: usize,
    len: usize,
    is_started: bool,
    ports: Vec<WindowPort>,
    outputs: Vec<Tensor>,
    randomness: Randomness,
    trips: u64,
    price: Price,
}

struct WindowPort {
    dtype: DType,
    shape: Shape,
    /// The product of the axes before the agents'. With more than one, the bytes are reordered here.
    blocks: usize,
    reordered: AlignedBytes,
}

impl Column {
    fn new(width: usize) -> Self {
        Self { width, bytes: AlignedBytes::default() }
    }

    #[inline]
    pub fn row(&self, agent: usize) -> &[u8] {
        self.rows(agent, 1)
    }

    #[inline]
    pub fn row_mut(&mut self, agent: usize) -> &mut [u8] {
        &mut self.bytes[agent * self.width..][..self.width]
    }

    #[inline]
    fn rows(&self, first: usize, len: usize) -> &[u8] {
        &self.bytes[first * self.width..][..len * self.width]
    }
}

impl Batch {
    /// Compiles for agents with inputs like `one`. [`Self::expect_results`] must follow.
    pub fn new(
        dispatcher: Dispatcher,
        one: &[InputView<'_>],
        parallel: Option<Arc<dyn Parallel>>,
        seed: u64,
    ) -> Result<Self> {
        let batched = dispatcher.for_agents(one)?;
        let plans = batched.as_deref().and_then(Specialisation::plans);
        let port = |(port, input): (usize, &InputView<'_>)| {
            let blocks = match plans.map(|plans| plans.program().inputs()[port]) {
                Some(PortLayout::Rows { blocks, .. }) => blocks,
                _ => 1,
            };
            let (dtype, shape) = (input.dtype, Shape::new(input.shape)?);
            Ok(WindowPort { dtype, shape, blocks, reordered: AlignedBytes::default() })
        };
        let window = Window {
            ports: one.iter().enumerate().map(port).collect::<Result<_>>()?,
            outputs: vec![Tensor::default(); dispatcher.ports()[1]],
            randomness: Randomness { seed, ..Randomness::default() },
            ..Window::default()
        };
        Ok(Self {
            workspace: Workspace::new(Arc::new(dispatcher), thread_count(parallel.as_deref())),
            inputs: one.iter().map(|input| Column::new(input.bytes.len())).collect(),
            results: Vec::new(),
            streams: Vec::new(),
            errors: Vec::new(),
            capacity: 0,
            batched,
            parallel,
            window,
        })
    }

    /// Sets the size that each output is to have for one agent.
    pub fn expect_results(&mut self, widths: &[usize]) -> Result<()> {
        self.results = widths.iter().copied().map(Column::new).collect();
        self.reserve(1)
    }

    /// What the run of a batch of one agent has been charged so far. It only grows, and its final
    /// value depends neither on earlier runs nor on pauses.
    pub fn price(&self) -> Price {
        self.window.price
    }

    /// The type and shape of each output for one agent, unless agents run one by one.
    pub fn output_types(&self) -> Option<impl Iterator<Item = Result<(DType, Shape)>>> {
        let outputs = self.batched.as_ref()?.plans()?.outputs();
        Some(outputs.iter().map(|output| Ok((output.dtype(), output.shape(1)?))))
    }

    /// The work for one agent, unless agents run one by one.
    pub fn work(&self) -> Option<u64> {
        Some(self.batched.as_ref()?.plans()?.program().plan(1)?.price().work.max(1))
    }

    /// Whether it spreads agents over threads.
    pub fn has_threads(&self) -> bool {
        thread_count(self.parallel.as_deref()) > 1
    }

    /// The most agents that it has room for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes room for that many agents. No run may be under way.
    pub fn reserve(&mut self, agents: usize) -> Result<()> {
        if agents <= self.capacity {
            return Ok(());
        }
        for column in self.inputs.iter_mut().chain(&mut self.results) {
            column.bytes.resize(agents * column.width)?;
        }
        if let Some(batched) = &self.batched {
            self.workspace.reserve(batched, agents)?;
            for (output, column) in self.window.outputs.iter_mut().zip(&self.results) {
                output.reserve(agents * column.width)?;
            }
            let ports = self.window.ports.iter_mut().zip(&self.inputs);
            for (port, column) in ports.filter(|(port, _)| port.blocks > 1) {
                port.reordered.resize(agents * column.width)?;
            }
        }
        for streams in [&mut self.streams, &mut self.window.randomness.streams] {
            streams.clear();
            streams.reserve(agents);
        }
        self.capacity = agents;
        Ok(())
    }

    /// Frees the memory for all agents but one. No run may be under way.
    pub fn shrink(&mut self) {
        let columns = self.inputs.iter_mut().chain(&mut self.results);
        for Column { width, bytes } in columns {
            let mut one = AlignedBytes::default();
            if one.resize(*width).is_ok() {
                *bytes = one;
            }
        }
        self.window.ports.iter_mut().for_each(|port| port.reordered = AlignedBytes::default());
        self.window.outputs.fill_with(Tensor::default);
        self.workspace.forget_outputs();
        (self.streams, self.window.randomness.streams) = Default::default();
        self.capacity = 1;
    }

    /// Begins a run for each of its streams, whose inputs have been filled in.
    pub fn start(&mut self) {
        self.errors.clear();
        self.window.price = Price::default();
        (self.window.first, self.window.len, self.window.is_started) = (0, usize::MAX, false);
    }

    pub fn is_finished(&self) -> bool {
        self.window.first >= self.streams.len()
    }

    /// Goes on until every agent has a result or an error, or it is time to pause.
    pub fn advance(&mut self, control: Control<'_>) -> Advanced {
        let mut work = 0u64;
        while !self.is_finished() && control.keeps_going(work) {
            let advanced = self.advance_window(control.after(work));
            work = work.saturating_add(advanced.as_ref().map_or(0, |done| done.work).max(1));
            let Window { first, len, is_started, .. } = &mut self.window;
            (*first, *len) = match advanced {
                Ok(Advanced { finished: false, .. }) => break,
                Ok(_) => (*first + *len, 2 * *len),
                Err(_) if *len > 1 => (*first, *len / 2),
                Err(error) => {
                    self.errors.push((*first, error));
                    (*first + 1, 1)
                }
            };
            *is_started = false;
        }
        Advanced { finished: self.is_finished(), work }
    }

    fn advance_window(&mut self, control: Control<'_>) -> Result<Advanced> {
        let is_new = !std::mem::replace(&mut self.window.is_started, true);
        if is_new {
            self.open_window()?;
        }
        let Window { first, len, ports, outputs, randomness, trips, price, .. } = &mut self.window;
        let input = |port: usize| {
            let WindowPort { dtype, shape, blocks, reordered } = &ports[port];
            let rows = self.inputs[port].rows(*first, *len);
            let bytes = if *blocks > 1 && *len > 1 { &reordered[..rows.len()] } else { rows };
            InputView { dtype: *dtype, shape, bytes }
        };
        if is_new {
            self.workspace.start(input)?;
        }
        let mut context = RunContext::new(randomness, self.parallel.as_deref(), control, trips);
        context.price = Some(Cell::from_mut(price));
        let advanced = self.workspace.advance(input, outputs, context)?;
        if advanced.finished {
            self.store_results()?;
        }
        Ok(advanced)
    }

    fn open_window(&mut self) -> Result<()> {
        let window = &mut self.window;
        let most = if self.batched.is_some() { self.streams.len() - window.first } else { 1 };
        (window.len, window.trips) = (window.len.min(most), 0);
        window.randomness.streams.clear();
        window.randomness.streams.extend_from_slice(&self.streams[window.first..][..window.len]);
        let signatures = self.batched.iter().flat_map(|batched| &batched.inputs);
        for ((port, signature), column) in window.ports.iter_mut().zip(signatures).zip(&self.inputs)
        {
            port.shape = signature.shape(window.len)?;
            if port.blocks > 1 && window.len > 1 {
                let rows = column.rows(window.first, window.len);
                transpose([window.len, port.blocks], rows, &mut port.reordered);
            }
        }
        Ok(())
    }

    fn store_results(&mut self) -> Result<()> {
        let Window { first, len, ref outputs, .. } = self.window;
        let plans = self.batched.as_deref().and_then(Specialisation::plans);
        for (port, Column { width, bytes }) in
            self.results.iter_mut().enumerate().take(outputs.len())
        {
            let (output, source) = (&outputs[port], outputs[port].as_bytes());
            let target = &mut bytes[first * *width..][..len * *width];
            match plans.map(|plans| plans.program().outputs()[port]) {
                Some(PortLayout::Rows { blocks, .. }) => transpose([blocks, len], source, target),
                _ => {
                    ensure!(
                        source.len() == *width,
                        InvalidInput,
                        "an output is {}{:?}, but it is wired to {width} bytes",
                        output.dtype(),
                        output.shape()
                    );
                    target.chunks_mut((*width).max(1)).for_each(|row| row.copy_from_slice(source));
                }
            }
        }
        Ok(())
    }
}

/// Transposes a matrix whose elements are runs of bytes.
pub(crate) fn transpose([height, width]: [usize; 2], source: &[u8], target: &mut [u8]) {
    if height == 1 || width == 1 || source.is_empty() {
        return target[..source.len()].copy_from_slice(source);
    }
    let size = source.len() / (height * width);
    for (number, run) in source.chunks_exact(size).enumerate() {
        target[(number % width * height + number / width) * size..][..size].copy_from_slice(run);
    }
}
