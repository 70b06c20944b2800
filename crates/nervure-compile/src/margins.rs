//! Plans with room to spare, for segments whose inputs have sizes that depend on data.

use bevy_ecs::prelude::*;
use nervure_graph::{Extents, Graph, TensorType, Terminal};
use nervure_tensor::{Result, Shape};

use crate::compiler::Compiler;
use crate::passes::{Length, follow_lengths, length_dim};
use crate::{Given, Pattern};

/// Marks an input that has a size which depends on data.
#[derive(Component, Clone, Copy, PartialEq)]
pub(crate) enum Ragged {
    /// What can't be planned for that size has been cut away.
    IntoSegment,
    IntoSubgraph,
}

/// Which axes of a plan's ports have margins, and how their lengths follow from each other.
pub struct Margins {
    lengths: Vec<Length>,
    /// The port and the axis of each length that an input gives.
    given: Vec<(usize, usize)>,
    inputs: Vec<Extents>,
    outputs: Vec<Extents>,
}

/// The axes of some inputs that may be shorter in a later run, each with its port. Those of one size
/// are taken to go together.
pub(crate) fn varying_axes(graph: &Graph, inputs: &[Given<'_>]) -> Vec<Vec<(usize, usize)>> {
    let mut groups = Vec::<Vec<(usize, usize)>>::new();
    let size = |&(port, axis): &(usize, usize)| inputs[port].shape[axis];
    for (port, Terminal { tensor, declared, .. }) in graph.main().inputs().iter().enumerate() {
        let dims = declared.dims.as_deref().unwrap_or_default();
        for axis in (0..inputs[port].shape.len()).filter(|_| graph.get::<Ragged>(*tensor).is_some())
        {
            let own = (port, axis);
            // A size of 1 broadcasts, which no other does.
            if size(&own) > 1 && dims.get(axis).is_none_or(|dim| dim.known().is_none()) {
                match groups.iter_mut().find(|group| size(&group[0]) == size(&own)) {
                    Some(group) => group.push(own),
                    None => groups.push(vec![own]),
                }
            }
        }
    }
    groups
}

impl Margins {
    /// Gives a margin to as many groups of axes as can have one, by growing `inputs`. The graph is
    /// marked for that, with those sizes still open.
    pub(crate) fn prove(
        compiler: &Compiler,
        model: &Graph,
        inputs: &mut [Pattern],
        mut groups: Vec<Vec<(usize, usize)>>,
    ) -> Option<(Self, Graph)> {
        while !groups.is_empty() {
            let mut types: Vec<TensorType> = inputs.iter().map(Pattern::to_type).collect();
            for (length, group) in groups.iter().enumerate() {
                group.iter().for_each(|&(port, axis)| types[port].dims[axis] = length_dim(length));
            }
            let mut graph = compiler.with_types(model, inputs, types).ok()?;
            match follow_lengths(&mut graph, groups.len()) {
                Err(obstacle) => _ = groups.remove(obstacle),
                Ok(lengths) => {
                    groups.iter().flatten().for_each(|&(port, axis)| inputs[port].add_margin(axis));
                    let extents = |ports: &[Terminal]| {
                        ports
                            .iter()
                            .map(|port| graph.get(port.tensor).cloned().unwrap_or_default())
                            .collect()
                    };
                    let (inputs, outputs) =
                        (extents(graph.main().inputs()), extents(graph.main().outputs()));
                    let given = groups.iter().map(|group| group[0]).collect();
                    return Some((Self { lengths, given, inputs, outputs }, graph));
                }
            }
        }
        None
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
                Some(length) => {
                    let (port, axis) = self.given[length];
                    (self.lengths[length].least..capacity).contains(&size)
                        && input(port).shape.get(axis) == Some(&size)
                }
            })
        };
        patterns.iter().zip(&self.inputs).enumerate().all(fits)
    }

    /// Works out a run's lengths from inputs that it admits.
    pub fn measure<'a>(&self, input: impl Fn(usize) -> Given<'a>, lengths: &mut Vec<usize>) {
        lengths.clear();
        lengths.extend(self.given.iter().map(|&(port, axis)| input(port).shape[axis]));
        for (source, stretch) in self.lengths.iter().filter_map(|length| length.source) {
            lengths.push(stretch.apply(lengths[source]));
        }
    }

    /// The shape of an output without its margins.
    pub fn output_shape(&self, port: usize, planned: &[usize], lengths: &[usize]) -> Result<Shape> {
        let size =
            |(axis, &size)| Ok(self.outputs[port].of(axis).map_or(size, |length| lengths[length]));
        Shape::collect(planned.iter().enumerate().map(size))
    }
}
