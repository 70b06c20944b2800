//! Choosing between tiles of rows and one whole plan, and finding which sizes must be pinned.

use nervure_compile::Phase;
use nervure_graph::{Graph, Size};
use nervure_tensor::{DType, NodeLabel, Result, bail, ensure};

use super::{Dispatcher, lock};
use crate::signature::symbols::Symbols;
use crate::{InputPart, InputView, Pinned, PortSignature, SizeSource, Specialisation};

/// What one try at compiling gives.
enum Outcome {
    Compiled(Specialisation),
    /// Compiling must be tried again with these sizes fixed.
    Pinned(Vec<Pinned>),
    /// Rows may not be independent, for this reason.
    NotTiled(String),
}

impl Dispatcher {
    /// Compiles with as many sizes open as can be.
    pub(super) fn specialise(&self, inputs: &[InputView<'_>]) -> Result<Specialisation> {
        if self.batched_inputs.is_some() {
            return self.specialise_any_batch(inputs);
        }
        let graph = &*self.unit.graph()?;
        let sources = SizeSource::all(graph, inputs, &self.decides_shape);
        let pin_all = |node: NodeLabel| Pinned::all(&sources, &node);
        let mut pinned = match self.has_fusing_pass() {
            true => pin_all(NodeLabel::text("a pass that was added")),
            false => lock(&self.pinned).clone(),
        };
        pinned.retain(|pinned| sources.contains(&pinned.source));
        match self.specialise_with(graph, inputs, &sources, pinned) {
            Ok(compiled) => {
                lock(&self.pinned).clone_from(&compiled.pinned);
                Ok(compiled)
            }
            // Some operators accept only fixed sizes, and an error then has numbers in it.
            Err(error) if !sources.is_empty() => {
                self.specialise_with(graph, inputs, &sources, pin_all(NodeLabel::text(error)))
            }
            Err(error) => Err(error),
        }
    }

    /// Compiles with no size open but the rows.
    pub(super) fn specialise_fixed(&self, inputs: &[InputView<'_>]) -> Result<Specialisation> {
        self.specialise_with(&*self.unit.graph()?, inputs, &[], Vec::new())
    }

    /// Whether the user has added a pass that runs for each plan, which must see fixed shapes.
    fn has_fusing_pass(&self) -> bool {
        self.compiler.job.added_passes.iter().any(|pass| pass.phase > Phase::Materialise)
    }

    /// Tries each candidate for the row axis and then no rows, pinning sizes until one compiles.
    fn specialise_with(
        &self,
        graph: &Graph,
        inputs: &[InputView<'_>],
        sources: &[SizeSource],
        mut pinned: Vec<Pinned>,
    ) -> Result<Specialisation> {
        let (exact, mut is_checked) = (self.signatures(inputs, |_| None)?, false);
        let mut candidates = self.candidates(graph, inputs).into_iter().peekable();
        let mut row_obstacle = None::<String>;
        loop {
            let signatures = match candidates.peek() {
                Some(Ok(axes)) => self.signatures(inputs, |port| axes[port])?,
                _ => exact.clone(),
            };
            let is_rows = |source: &SizeSource| {
                signatures[source.port].row_axis().map(InputPart::Axis) == Some(source.part)
            };
            let is_pinned =
                |source: &SizeSource| pinned.iter().any(|pinned| pinned.source == *source);
            let mut open = sources.to_vec();
            open.retain(|source| !is_rows(source) && !is_pinned(source));
            // A pinned size is lowered with its example value, so inference must accept that first.
            if !open.is_empty() && !std::mem::replace(&mut is_checked, true) {
                self.compiler.fixed(graph, &exact, 1)?;
            }
            let symbols = Symbols::new(graph, &signatures, open);
            let outcome = match candidates.peek() {
                Some(Ok(_)) => self.try_tiles(graph, &signatures, &symbols)?,
                Some(Err(reason)) => Outcome::NotTiled((*reason).into()),
                None => {
                    self.ensure_same_draws(graph, inputs, &symbols)?;
                    let reason =
                        row_obstacle.as_deref().unwrap_or("no input has an axis of open size");
                    Specialisation::whole(&self.compiler, graph, &signatures, &symbols, reason)?
                        .map_or_else(|| Outcome::Pinned(symbols.pinned()), Outcome::Compiled)
                }
            };
            match outcome {
                Outcome::Compiled(mut compiled) => {
                    pinned.retain(|pinned| !is_rows(&pinned.source));
                    compiled.pinned.extend(pinned);
                    return Ok(compiled);
                }
                Outcome::Pinned(more) if more.is_empty() => {
                    bail!(Unsupported, "an operator needs a size that isn't known before the run")
                }
                Outcome::Pinned(more) => pinned.extend(more),
                Outcome::NotTiled(reason) => {
                    row_obstacle.get_or_insert(reason);
                    candidates.next();
                }
            }
        }
    }

    pub(super) fn signatures(
        &self,
        inputs: &[InputView<'_>],
        row_axis: impl Fn(usize) -> Option<usize>,
    ) -> Result<Vec<PortSignature>> {
        let signature = |(port, &input)| {
            PortSignature::of_input(input, row_axis(port), self.decides_shape[port])
        };
        inputs.iter().enumerate().map(signature).collect()
    }

    /// For each candidate, the row axis of each input, or why these inputs can't be cut that way.
    fn candidates(
        &self,
        graph: &Graph,
        inputs: &[InputView<'_>],
    ) -> Vec<Result<Vec<Option<usize>>, &'static str>> {
        // Random streams belong to the model's rows, and a segment's rows may be something else.
        if self.is_inner && has_random_operator(graph) {
            return Vec::new();
        }
        if !self.compiler.job.states.is_empty() {
            return vec![Err("a state stays in place")];
        }
        self.row_axes(inputs)
    }

    /// A plan whose states stay in place has no tiles, so its rows would share one random stream. This keeps
    /// it to runs of one row, if the model is random and its rows are independent.
    fn ensure_same_draws(
        &self,
        graph: &Graph,
        inputs: &[InputView<'_>],
        symbols: &Symbols,
    ) -> Result<()> {
        if self.compiler.job.states.is_empty() || !has_random_operator(graph) {
            return Ok(());
        }
        for axes in self.row_axes(inputs).into_iter().flatten() {
            let tiled = self.signatures(inputs, |port| axes[port])?;
            if self
                .compiler
                .with_rows(graph, &tiled, &Symbols::new(graph, &tiled, Vec::new()))
                .is_ok()
            {
                let source = axes
                    .iter()
                    .enumerate()
                    .find_map(|(port, axis)| Some(SizeSource::axis(port, (*axis)?)));
                let source = source.expect("a candidate has an axis");
                let rows = symbols
                    .size_of(source)
                    .unwrap_or_else(|| source.read(inputs[source.port]).into());
                let is_one = Size::ONE.reaches(rows).decide() == Some(true);
                ensure!(is_one, Unplanned, "the state of several random rows can't stay in place");
                break;
            }
        }
        Ok(())
    }

    fn row_axes(&self, inputs: &[InputView<'_>]) -> Vec<Result<Vec<Option<usize>>, &'static str>> {
        let axes = |candidate: &Vec<Option<usize>>| {
            let has_axis = |input: &InputView<'_>, axis| {
                axis < input.shape.len() && !matches!(input.dtype, DType::Sequence | DType::Absent)
            };
            let axes = candidate.iter().zip(inputs);
            let axes = Vec::from_iter(
                axes.map(|(axis, input)| axis.filter(|&axis| has_axis(input, axis))),
            );
            let mut counts =
                axes.iter().zip(inputs).filter_map(|(axis, input)| Some(input.shape[(*axis)?]));
            let is_common = counts.next().is_some_and(|first| counts.all(|count| count == first));
            is_common.then_some(axes).ok_or("the inputs have no row count in common")
        };
        self.row_candidates.iter().map(axes).collect()
    }

    /// Compiles for tiles of the rows that `inputs` mark, if those can be proved independent.
    fn try_tiles(
        &self,
        model: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
    ) -> Result<Outcome> {
        let compiler = &self.compiler;
        let pin_others = |node: NodeLabel| Outcome::Pinned(Pinned::all(&symbols.sources, &node));
        let with_only_rows_open =
            || compiler.with_rows(model, inputs, &Symbols::new(model, inputs, Vec::new()));
        let mut proved = compiler.with_rows(model, inputs, symbols);
        if let Ok(graph) = &mut proved
            && !self.has_fusing_pass()
            && let Some(compiled) = Specialisation::tiled(compiler, graph, inputs, symbols)?
        {
            return Ok(Outcome::Compiled(compiled));
        }
        let (pinned, has_others) = (symbols.pinned(), !symbols.sources.is_empty());
        Ok(match (proved, symbols.node_pinning_rows()) {
            (_, None) if !pinned.is_empty() => Outcome::Pinned(pinned),
            // A row's random numbers mustn't depend on whether another size is open.
            (Err(reason), _)
                if has_others && has_random_operator(model) && with_only_rows_open().is_ok() =>
            {
                pin_others(NodeLabel::text(reason))
            }
            (Err(reason), _) => Outcome::NotTiled(reason.to_string()),
            (Ok(_), Some(node)) if has_others => pin_others(node),
            (Ok(_), _) => {
                let graph = with_only_rows_open()?;
                Outcome::Compiled(Specialisation::for_each_tile(
                    compiler,
                    graph,
                    inputs.into(),
                    false,
                )?)
            }
        })
    }
}

fn has_random_operator(graph: &Graph) -> bool {
    graph.main().operators().any(|op| graph.operator(op).is_random())
}
