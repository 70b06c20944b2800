//! One run for each of many agents, with no effect on each other.

use std::cell::Cell;
use std::sync::Arc;

use nervure_dispatch::{Dispatcher, InputView, Specialisation};
use nervure_exec::{Advanced, Control, Parallel, PortLayout, Price, Randomness, Stream};
use nervure_tensor::{AlignedBytes, DType, Shape, ensure};

use super::{RunContext, Workspace};
use crate::{Error, Result, Tensor};

/// Agents' inputs and results, each agent's bytes side by side, and how far their runs have got.
///
/// Agents run in windows: all together if that works, and in halves to single out one that fails.
pub(crate) struct Batch {
    workspace: Workspace,
    /// What runs many agents at once, if anything can.
    together: Option<Arc<Specialisation>>,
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
    /// The size for one agent.
    pub width: usize,
    bytes: AlignedBytes,
}

/// The agents that are running together.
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
        let together = dispatcher.for_agents(one)?;
        let layouts =
            together.as_ref().and_then(|own| own.plans()).map(|plans| plans.program().inputs());
        let port = |(port, given): (usize, &InputView<'_>)| {
            let blocks = match layouts.map(|own| own[port]) {
                Some(PortLayout::Rows { blocks, .. }) => blocks,
                _ => 1,
            };
            Ok(WindowPort {
                dtype: given.dtype,
                shape: Shape::new(given.shape)?,
                blocks,
                reordered: AlignedBytes::default(),
            })
        };
        let window = Window {
            first: 0,
            len: 0,
            is_started: false,
            ports: one.iter().enumerate().map(port).collect::<Result<_>>()?,
            outputs: vec![Tensor::default(); dispatcher.ports()[1]],
            randomness: Randomness { seed, ..Randomness::default() },
            trips: 0,
            price: Price::default(),
        };
        let threads = parallel.as_ref().map_or(1, |parallel| parallel.threads().max(1));
        Ok(Self {
            workspace: Workspace::new(Arc::new(dispatcher), threads),
            inputs: one.iter().map(|given| Column::new(given.bytes.len())).collect(),
            results: Vec::new(),
            streams: Vec::new(),
            errors: Vec::new(),
            capacity: 0,
            together,
            parallel,
            window,
        })
    }

    /// Sets the size that each output is to have for one agent.
    pub fn expect_results(&mut self, widths: &[usize]) -> Result<()> {
        self.results = widths.iter().copied().map(Column::new).collect();
        self.reserve(1)
    }

    /// What an agent that is alone in it has been charged so far. That only grows, and where it ends
    /// depends neither on earlier runs nor on pauses.
    pub fn price(&self) -> Price {
        self.window.price
    }

    /// Its plans' outputs for one agent, unless agents run one by one.
    pub fn output_types(&self) -> Option<impl Iterator<Item = Result<(DType, Shape)>>> {
        let outputs = self.together.as_ref()?.plans()?.outputs();
        Some(outputs.iter().map(|output| Ok((output.dtype(), output.shape(1)?))))
    }

    /// The work for one agent, unless agents run one by one.
    pub fn work(&self) -> Option<u64> {
        Some(self.together.as_ref()?.plans()?.program().plan(1)?.price().work.max(1))
    }

    /// Whether it spreads agents over threads.
    pub fn has_threads(&self) -> bool {
        self.parallel.as_ref().is_some_and(|parallel| parallel.threads() > 1)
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
        if let Some(together) = &self.together {
            self.workspace.reserve(together, agents)?;
            for (output, column) in self.window.outputs.iter_mut().zip(&self.results) {
                output.reserve(agents * column.width)?;
            }
            for (port, column) in
                self.window.ports.iter_mut().zip(&self.inputs).filter(|own| own.0.blocks > 1)
            {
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

    /// Frees its room for all agents but one. No run may be under way.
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
            work = work.saturating_add(advanced.as_ref().map_or(0, |own| own.work).max(1));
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
        let Window {
            first,
            len,
            ref ports,
            ref mut outputs,
            ref randomness,
            ref mut trips,
            ref mut price,
            ..
        } = self.window;
        let input = |port: usize| {
            let (WindowPort { dtype, shape, blocks, reordered }, rows) =
                (&ports[port], self.inputs[port].rows(first, len));
            InputView {
                dtype: *dtype,
                shape,
                bytes: if *blocks > 1 && len > 1 { &reordered[..rows.len()] } else { rows },
            }
        };
        if is_new {
            self.workspace.start(input)?;
        }
        let around = RunContext {
            randomness,
            parallel: self.parallel.as_deref(),
            control,
            trips: Cell::from_mut(trips),
            price: Some(Cell::from_mut(price)),
            rehearsed_branch: None,
        };
        let advanced = self.workspace.advance(input, outputs, around)?;
        if advanced.finished {
            self.keep_results()?;
        }
        Ok(advanced)
    }

    fn open_window(&mut self) -> Result<()> {
        let window = &mut self.window;
        let most = if self.together.is_some() { self.streams.len() - window.first } else { 1 };
        (window.len, window.trips) = (window.len.min(most), 0);
        window.randomness.streams.clear();
        window.randomness.streams.extend_from_slice(&self.streams[window.first..][..window.len]);
        let patterns = self.together.iter().flat_map(|together| &together.inputs);
        for ((port, pattern), column) in window.ports.iter_mut().zip(patterns).zip(&self.inputs) {
            port.shape = pattern.shape(window.len)?;
            if port.blocks > 1 && window.len > 1 {
                transpose(
                    [window.len, port.blocks],
                    column.rows(window.first, window.len),
                    &mut port.reordered,
                );
            }
        }
        Ok(())
    }

    fn keep_results(&mut self) -> Result<()> {
        let Window { first, len, ref outputs, .. } = self.window;
        let layouts = self
            .together
            .as_ref()
            .and_then(|own| own.plans())
            .map(|plans| plans.program().outputs());
        for (port, (output, Column { width, bytes })) in
            outputs.iter().zip(&mut self.results).enumerate()
        {
            let (source, target) =
                (output.as_bytes(), &mut bytes[first * *width..][..len * *width]);
            match layouts.map(|own| own[port]) {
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
