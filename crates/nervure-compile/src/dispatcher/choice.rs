//! Choosing among tiles, margins and one exact plan.

use nervure_graph::Graph;
use nervure_tensor::{DType, Result};

use super::Dispatcher;
use crate::margins::varying_axes;
use crate::pipeline::Phase;
use crate::row_candidates::Candidate;
use crate::{Given, Pattern, Specialisation};

impl Dispatcher {
    /// Tiles are best if they serve every size that depends on data, and margins next.
    pub(super) fn specialise(
        &self,
        inputs: &[Given<'_>],
        allows_margins: bool,
    ) -> Result<Specialisation> {
        let (mut obstacle, exact) = (None, self.patterns(inputs, |_| None)?);
        let graph = &*self.blueprint.graph()?;
        let mut axes = varying_axes(graph, inputs);
        axes.retain(|&(port, _)| !self.decides_shape[port]);
        // A user's pass might replace an operator with one that knows nothing of margins.
        let is_rewritten =
            self.compiler.job.added_passes.iter().any(|pass| pass.phase != Phase::Simplify);
        if allows_margins && !axes.is_empty() && !is_rewritten {
            let covers = |candidate: &Candidate| {
                axes.iter().all(|&(port, axis)| candidate[port] == Some(axis))
            };
            if let Some(tiled) = self.tiled(graph, inputs, covers, &mut obstacle)? {
                return Ok(tiled);
            }
            let padded = Specialisation::with_margins(&self.compiler, graph, exact.clone(), axes);
            if let Some(padded) = padded.filter(|own| own.rows_of(|port| inputs[port]).is_some()) {
                return Ok(padded);
            }
        }
        if let Some(tiled) = self.tiled(graph, inputs, |_| true, &mut obstacle)? {
            return Ok(tiled);
        }
        let obstacle = obstacle.unwrap_or_else(|| "no input has an axis of open size".to_owned());
        Specialisation::whole(&self.compiler, graph, exact, obstacle)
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
