//! Plans with room to spare, for segments whose inputs have sizes that depend on data.

use bevy_ecs::prelude::*;
use nervure_graph::{Extents, Graph, Terminal};
use nervure_tensor::{Result, Shape};

use crate::compiler::Compiler;
use crate::lengths::Lengths;
use crate::passes::follow_lengths;
use crate::{Given, Pattern};

/// Up to this many axes are ruled out one at a time, each by a proof that fails.
const MOST_ROUNDS: usize = 24;

/// Marks an input that has a size which depends on data.
#[derive(Component, Clone, Copy, PartialEq)]
pub(crate) enum Ragged {
    /// What can't be planned for that size has been cut away.
    IntoSegment,
    IntoSubgraph,
}

/// Which axes of a plan's ports have margins, and how their lengths follow from each other.
pub struct Margins {
    lengths: Lengths,
    inputs: Vec<Extents>,
    outputs: Vec<Extents>,
}

/// The axes of some inputs that may be shorter in a later run, each after its port.
pub(crate) fn varying_axes(graph: &Graph, inputs: &[Given<'_>]) -> Vec<(usize, usize)> {
    let mut axes = Vec::new();
    for (port, Terminal { tensor, declared, .. }) in graph.main().inputs().iter().enumerate() {
        let dims = declared.dims.as_deref().unwrap_or_default();
        for (axis, &size) in inputs[port].shape.iter().enumerate() {
            let is_open = dims.get(axis).is_none_or(|dim| dim.known().is_none());
            // A size of 1 broadcasts, which no other does.
            if graph.get::<Ragged>(*tensor).is_some() && is_open && size > 1 {
                axes.push((port, axis));
            }
        }
    }
    axes
}

impl Margins {
    /// Gives a margin to as many of some axes as can have one, by growing `inputs`. The graph is
    /// marked for that, with those sizes still open.
    pub(crate) fn prove(
        compiler: &Compiler,
        model: &Graph,
        inputs: &mut [Pattern],
        mut axes: Vec<(usize, usize)>,
    ) -> Option<(Self, Graph)> {
        while !axes.is_empty() {
            let apart = || Lengths::of_inputs(&axes, |port, axis| inputs[port].size(axis));
            // Shapes that are computed from several sizes may need equal ones to be tied from the start.
            let mut together = apart();
            let has_equals =
                (0..axes.len()).filter(|&a| (0..a).any(|b| together.tie(a, b))).count() > 0;
            let mut obstacles = Vec::<Vec<usize>>::new();
            for mut lengths in [apart()].into_iter().chain(has_equals.then_some(together)) {
                let mut types = Vec::from_iter(inputs.iter().map(Pattern::to_type));
                for (length, &(port, axis)) in axes.iter().enumerate() {
                    types[port].dims[axis] = lengths.dim(length);
                }
                let mut graph = compiler.with_types(model, inputs, types).ok()?;
                match follow_lengths(&mut graph, &mut lengths).and_then(|()| lengths.capacities()) {
                    Ok(room) => {
                        axes.iter()
                            .zip(room)
                            .for_each(|(own, room)| inputs[own.0].set_size(own.1, room));
                        return Some((Self::new(&graph, lengths), graph));
                    }
                    Err(length) => {
                        let is_tied = |&own: &usize| lengths.name(own) == lengths.name(length);
                        obstacles.push((0..axes.len()).filter(is_tied).collect());
                    }
                }
            }
            // The last obstacle is a real one. An earlier one within it is the part that is at fault.
            let last = obstacles.last()?;
            let lost = obstacles.iter().find(|own| last.contains(&own[0]))?;
            // Many inputs of one shape, such as each layer's cache, would each take a round.
            let are_many = axes.len() > MOST_ROUNDS;
            let kind = |&(port, axis): &(usize, usize)| {
                (inputs[port].to_type(), axis, (!are_many).then_some(port))
            };
            let lost = Vec::from_iter(lost.iter().map(|&length| kind(&axes[length])));
            axes.retain(|own| !lost.contains(&kind(own)));
        }
        None
    }

    fn new(graph: &Graph, lengths: Lengths) -> Self {
        let extents = |ports: &[Terminal]| {
            ports.iter().map(|port| graph.get(port.tensor).cloned().unwrap_or_default()).collect()
        };
        Self {
            lengths,
            inputs: extents(graph.main().inputs()),
            outputs: extents(graph.main().outputs()),
        }
    }

    /// Whether some inputs fit within the plan's.
    pub(crate) fn admits<'a>(
        &self,
        patterns: &[Pattern],
        input: impl Fn(usize) -> Given<'a>,
    ) -> bool {
        let fits = |(port, (pattern, extents)): (usize, (&Pattern, &Extents))| {
            pattern.admits_with(input(port), |axis, size, capacity| match extents.of(axis) {
                None => size == capacity,
                // The margin is never empty, so that a result has the same bits in any plan.
                Some(_) => size < capacity,
            })
        };
        patterns.iter().zip(&self.inputs).enumerate().all(fits)
            && self.lengths.admit(&|port, axis| input(port).shape[axis])
    }

    /// Works out a run's lengths from inputs that it admits.
    pub fn measure<'a>(&self, input: impl Fn(usize) -> Given<'a>, lengths: &mut Vec<usize>) {
        self.lengths.measure(|port, axis| input(port).shape[axis], lengths);
    }

    /// The shape of an output without its margins.
    pub fn output_shape(&self, port: usize, planned: &[usize], lengths: &[usize]) -> Result<Shape> {
        let size =
            |(axis, &size)| Ok(self.outputs[port].of(axis).map_or(size, |length| lengths[length]));
        Shape::collect(planned.iter().enumerate().map(size))
    }
}
