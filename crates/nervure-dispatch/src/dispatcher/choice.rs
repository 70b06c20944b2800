//! Choosing between tiles of rows and one whole plan, and finding which sizes must be pinned.

use nervure_tensor::NodeLabel;

use nervure_graph::Graph;
use nervure_tensor::{DType, Result, ensure};

use super::{Dispatcher, lock};
use crate::signature::symbols::Symbols;
use crate::{InputView, PortSignature, Specialisation};
use crate::{Part, Pinned, Site};
use nervure_compile::Phase;

/// What one try at compiling gives.
enum Outcome {
    Compiled(Specialisation),
    /// It must be tried again with these sizes fixed.
    Pinned(Vec<Pinned>),
    /// Rows may not be independent, for this reason.
    Obstacle(String),
}

impl Dispatcher {
    /// Compiles with as many sizes open as can be.
    pub(super) fn specialise(&self, inputs: &[InputView<'_>]) -> Result<Specialisation> {
        if self.batched_inputs.is_some() {
            return self.specialise_any_batch(inputs);
        }
        let graph = &*self.blueprint.graph()?;
        let sites = Site::all(graph, inputs, &self.decides_shape);
        let pin_all = |node: NodeLabel| {
            Vec::from_iter(sites.iter().map(|&site| Pinned { site, node: node.clone() }))
        };
        let pinned = match self.has_fusing_pass() {
            true => pin_all(NodeLabel::text("a pass that was added")),
            false => lock(&self.pinned)
                .iter()
                .filter(|pinned| sites.contains(&pinned.site))
                .cloned()
                .collect(),
        };
        match self.specialise_with(graph, inputs, &sites, pinned) {
            Ok(compiled) => {
                lock(&self.pinned).clone_from(&compiled.pinned);
                Ok(compiled)
            }
            // With fixed sizes, the message has numbers. Rules may also take some that they refuse open.
            Err(error) if !sites.is_empty() => {
                self.specialise_with(graph, inputs, &sites, pin_all(NodeLabel::text(error)))
            }
            Err(error) => Err(error),
        }
    }

    /// Compiles with no size open but the rows.
    pub(super) fn specialise_fixed(&self, inputs: &[InputView<'_>]) -> Result<Specialisation> {
        self.specialise_with(&*self.blueprint.graph()?, inputs, &[], Vec::new())
    }

    /// Such a pass is promised that every shape is known.
    fn has_fusing_pass(&self) -> bool {
        self.compiler.job.added_passes.iter().any(|pass| pass.phase > Phase::Materialise)
    }

    fn specialise_with(
        &self,
        graph: &Graph,
        inputs: &[InputView<'_>],
        sites: &[Site],
        mut pinned: Vec<Pinned>,
    ) -> Result<Specialisation> {
        let (exact, mut is_checked) = (self.patterns(inputs, |_| None)?, false);
        // An operator that pins a size is lowered with the example's, which inference must have accepted.
        let mut check_example = || {
            if std::mem::replace(&mut is_checked, true) {
                Ok(())
            } else {
                self.compiler.fixed(graph, &exact, 1).map(drop)
            }
        };
        let (mut candidates, mut obstacle) =
            (self.candidates(graph, inputs).into_iter().peekable(), None);
        loop {
            let patterns = match candidates.peek() {
                Some(Ok(axes)) => self.patterns(inputs, |port| axes[port])?,
                _ => exact.clone(),
            };
            let is_rows =
                |site: &Site| patterns[site.port].row_axis().map(Part::Axis) == Some(site.part);
            let open =
                Vec::from_iter(sites.iter().copied().filter(|site| {
                    !is_rows(site) && pinned.iter().all(|pinned| pinned.site != *site)
                }));
            if !open.is_empty() {
                check_example()?;
            }
            let symbols = Symbols::new(graph, &patterns, open);
            let outcome = match candidates.peek() {
                Some(Ok(_)) => self.try_tiles(graph, &patterns, &symbols)?,
                Some(Err(reason)) => Outcome::Obstacle((*reason).into()),
                None => {
                    let obstacle = obstacle
                        .clone()
                        .unwrap_or_else(|| "no input has an axis of open size".to_owned());
                    let compiled = Specialisation::whole(
                        &self.compiler,
                        graph,
                        &patterns,
                        &symbols,
                        obstacle,
                    )?;
                    compiled.map_or_else(|| Outcome::Pinned(symbols.pinned().0), Outcome::Compiled)
                }
            };
            match outcome {
                Outcome::Compiled(mut compiled) => {
                    compiled
                        .pinned
                        .extend(pinned.into_iter().filter(|pinned| !is_rows(&pinned.site)));
                    return Ok(compiled);
                }
                Outcome::Pinned(more) => {
                    ensure!(
                        !more.is_empty(),
                        Unsupported,
                        "an operator needs a size that isn't known before the run"
                    );
                    pinned.extend(more);
                }
                Outcome::Obstacle(reason) => {
                    _ = (obstacle.get_or_insert(reason), candidates.next())
                }
            }
        }
    }

    pub(super) fn patterns(
        &self,
        inputs: &[InputView<'_>],
        row_axis: impl Fn(usize) -> Option<usize>,
    ) -> Result<Vec<PortSignature>> {
        let pattern = |(port, &given)| {
            PortSignature::of_input(given, row_axis(port), self.decides_shape[port])
        };
        inputs.iter().enumerate().map(pattern).collect()
    }

    /// Each way to read some inputs as rows, or why it won't do.
    fn candidates(
        &self,
        graph: &Graph,
        inputs: &[InputView<'_>],
    ) -> Vec<Result<Vec<Option<usize>>, &'static str>> {
        // Streams belong to the model's rows, and a segment's rows may be something else.
        if self.is_inner && draws(graph) {
            return Vec::new();
        }
        if !self.compiler.job.states.is_empty() {
            return vec![Err("a state stays in place")];
        }
        let axes = |candidate: &Vec<Option<usize>>| {
            let has_axis = |given: &InputView<'_>, axis| {
                axis < given.shape.len() && !matches!(given.dtype, DType::Sequence | DType::Absent)
            };
            let axes = Vec::from_iter(
                candidate
                    .iter()
                    .zip(inputs)
                    .map(|(axis, given)| axis.filter(|&axis| has_axis(given, axis))),
            );
            let mut counts =
                axes.iter().zip(inputs).filter_map(|(axis, given)| Some(given.shape[(*axis)?]));
            let is_common = counts.next().is_some_and(|first| counts.all(|count| count == first));
            is_common.then_some(axes).ok_or("the inputs have no row count in common")
        };
        self.row_candidates.iter().map(axes).collect()
    }

    fn try_tiles(
        &self,
        model: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
    ) -> Result<Outcome> {
        let compiler = &self.compiler;
        let pin_others = |node: NodeLabel| {
            Outcome::Pinned(
                symbols.sites.iter().map(|&site| Pinned { site, node: node.clone() }).collect(),
            )
        };
        let graph = match compiler.with_rows(model, inputs, symbols) {
            Ok(graph) => graph,
            Err(reason) => {
                if let (others @ [_, ..], None) = (&symbols.pinned().0[..], symbols.pinned().1) {
                    return Ok(Outcome::Pinned(others.into()));
                }
                // A row's draws mustn't depend on whether another size is open.
                let is_provable = || {
                    compiler
                        .with_rows(model, inputs, &Symbols::new(model, inputs, Vec::new()))
                        .is_ok()
                };
                let must_pin = !symbols.sites.is_empty() && draws(model) && is_provable();
                return Ok(if must_pin {
                    pin_others(NodeLabel::text(reason))
                } else {
                    Outcome::Obstacle(reason.to_string())
                });
            }
        };
        let compiled = if self.has_fusing_pass() {
            None
        } else {
            Specialisation::tiled(compiler, graph, inputs, symbols)?
        };
        Ok(match (compiled, symbols.pinned()) {
            (Some(compiled), _) => Outcome::Compiled(compiled),
            (None, (others, None)) if !others.is_empty() => Outcome::Pinned(others),
            (None, (_, Some(node))) if !symbols.sites.is_empty() => pin_others(node),
            (None, _) => {
                let graph =
                    compiler.with_rows(model, inputs, &Symbols::new(model, inputs, Vec::new()))?;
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

pub(super) fn draws(graph: &Graph) -> bool {
    graph.main().operators().any(|op| graph.operator(op).is_random())
}
