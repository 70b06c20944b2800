//! Choosing among tiles, margins and one exact plan.

use std::cell::LazyCell;

use nervure_graph::Graph;
use nervure_tensor::{DType, Result};

use super::Dispatcher;
use crate::margins::{Proven, varying_axes};
use crate::pipeline::Phase;
use crate::row_candidates::Candidate;
use crate::{Given, Margins, Pattern, Specialisation};

impl Dispatcher {
    /// Tiles are best if they serve every size that depends on data, and margins next.
    pub(super) fn specialise(
        &self,
        inputs: &[Given<'_>],
        allows_margins: bool,
    ) -> Result<Specialisation> {
        if self.batched_inputs.is_some() {
            return self.specialise_any_batch(inputs);
        }
        let (mut obstacle, exact) = (None, self.patterns(inputs, |_| None)?);
        let graph = &*self.blueprint.graph()?;
        let mut varying = varying_axes(graph, inputs);
        varying.iter_mut().for_each(|axes| axes.retain(|&(port, _)| !self.decides_shape[port]));
        // A user's pass might replace an operator with one that knows nothing of margins.
        let is_rewritten =
            self.compiler.job.added_passes.iter().any(|pass| pass.phase != Phase::Simplify);
        let axes = varying.concat();
        if allows_margins && !is_rewritten && !axes.is_empty() {
            let mut proven = LazyCell::new(|| self.prove(graph, inputs, &exact, &varying));
            let suits = |candidate: &Candidate| {
                // Tiles would take counts that are equal by chance to be always so.
                let may_part =
                    |own: &Proven| own.margins.covers(&axes) && !own.margins.ties(candidate);
                axes.iter().all(|&(port, axis)| candidate[port] == Some(axis))
                    && !(candidate.iter().flatten().count() > 1
                        && proven.as_ref().is_some_and(may_part))
            };
            if let Some(tiled) = self.tiled(graph, inputs, suits, &mut obstacle)? {
                return Ok(tiled);
            }
            if let Some(padded) =
                proven.take().and_then(|own| Specialisation::with_margins(&self.compiler, own))
            {
                return Ok(padded);
            }
        }
        if let Some(tiled) = self.tiled(graph, inputs, |_| true, &mut obstacle)? {
            return Ok(tiled);
        }
        let obstacle = obstacle.unwrap_or_else(|| "no input has an axis of open size".to_owned());
        Specialisation::whole(&self.compiler, graph, exact, obstacle)
    }

    /// A proof of margins that serves these inputs.
    fn prove(
        &self,
        graph: &Graph,
        inputs: &[Given<'_>],
        exact: &[Pattern],
        [longer, ones]: &[Vec<(usize, usize)>; 2],
    ) -> Option<Proven> {
        let attempt = |patterns, axes| {
            let proven = Margins::prove(&self.compiler, graph, patterns, axes)?;
            proven.margins.admits(&proven.inputs, |port| inputs[port]).then_some(proven)
        };
        // A size of 1 broadcasts, which no other does. So those are proved as 2s, all or none.
        let with_ones = || {
            let (mut patterns, axes) = (exact.to_vec(), [&longer[..], ones].concat());
            ones.iter().for_each(|&(port, axis)| patterns[port].set_size(axis, 2));
            attempt(patterns, axes.clone()).filter(|own| own.margins.covers(&axes))
        };
        (!ones.is_empty())
            .then(with_ones)
            .flatten()
            .or_else(|| attempt(exact.to_vec(), longer.clone()))
    }

    pub(super) fn patterns(
        &self,
        inputs: &[Given<'_>],
        row_axis: impl Fn(usize) -> Option<usize>,
    ) -> Result<Vec<Pattern>> {
        let pattern =
            |(port, &given)| Pattern::of_input(given, row_axis(port), self.decides_shape[port]);
        inputs.iter().enumerate().map(pattern).collect()
    }

    /// The first of the wanted ways to read some inputs as rows that keeps those independent.
    fn tiled(
        &self,
        graph: &Graph,
        inputs: &[Given<'_>],
        is_wanted: impl Fn(&Candidate) -> bool,
        obstacle: &mut Option<String>,
    ) -> Result<Option<Specialisation>> {
        // Streams belong to the model's rows, and a segment's rows may be something else.
        let draws = || graph.main().operators().any(|op| graph.operator(op).is_random());
        let candidates = if self.is_inner && draws() { &[] } else { &self.row_candidates[..] };
        for candidate in candidates.iter().filter(|candidate| is_wanted(candidate)) {
            let has_axis = |port: usize, axis| {
                axis < inputs[port].shape.len()
                    && !matches!(inputs[port].dtype, DType::Sequence | DType::Absent)
            };
            let axis = |port: usize| candidate[port].filter(|&axis| has_axis(port, axis));
            let mut counts =
                (0..inputs.len()).filter_map(|port| Some(inputs[port].shape[axis(port)?]));
            let Some(rows) = counts.next().filter(|&first| counts.all(|count| count == first))
            else {
                obstacle.get_or_insert_with(|| "the inputs have no row count in common".to_owned());
                continue;
            };
            match Specialisation::tiled(
                &self.compiler,
                (&self.blueprint, graph),
                self.patterns(inputs, axis)?,
            ) {
                Ok(tiled) => {
                    let plans = tiled.plans().expect("tiles are planned");
                    plans.compile_tiles(plans.program().tiles(rows).sizes())?;
                    if self.blueprint.segment.is_some() {
                        // A later run with fewer rows must be warm too, and one with more is rare.
                        plans.compile_tiles(plans.tile_sizes(rows))?;
                        plans.drop_proof();
                    }
                    return Ok(Some(tiled));
                }
                Err(reason) => _ = obstacle.get_or_insert_with(|| reason.to_string()),
            }
        }
        Ok(None)
    }
}
