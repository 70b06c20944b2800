//! Dispatchers for sessions whose states stay in place.

use std::sync::Arc;

use nervure_compile::Job;
use nervure_exec::InPlaceState;
use nervure_graph::{OpId, TensorType};
use nervure_ops::{Concat, Slice};
use nervure_tensor::Result;

use super::{Dispatcher, lock};
use crate::planning::compiler::Compiler;

/// A batch of sliding windows shorter than this is faster if it is copied and run in row tiles.
const SHORTEST_BATCHED_WINDOW: usize = 32;

impl Dispatcher {
    /// The operator that appends new items to the input at `port`, and the axis that it appends
    /// along.
    pub fn appender_of(&self, port: usize) -> Option<(OpId, usize)> {
        let (graph, input) = (self.graph(), self.graph().main().inputs().get(port)?.tensor);
        let dims = &graph.get::<TensorType>(input).filter(|_| self.batched_inputs.is_none())?.dims;
        let rank = dims.len() as i64;
        graph.uses(input).readers().find_map(|(op, position)| {
            match (graph.get(op), graph.operator(op).name()) {
                (Some(&Concat { axis }), _) => Some((op, axis.checked_rem_euclid(rank)? as usize)),
                (_, "Attention" | "MultiHeadAttention") if position > 3 && rank >= 4 => {
                    Some((op, rank as usize - 2))
                }
                // A cache of a fixed length is written over, and doesn't grow.
                (_, "GroupQueryAttention")
                    if matches!(position, 3 | 4) && dims.get(2)?.known().is_none() =>
                {
                    Some((op, 2))
                }
                _ => None,
            }
        })
    }

    /// Describes an in-place state, if the output seems to be a tail of the input with items
    /// appended.
    pub fn in_place_state(&self, input: usize, output: usize) -> Option<InPlaceState> {
        let (graph, (appender, axis)) = (self.graph(), self.appender_of(input)?);
        let old = graph.main().inputs()[input].tensor;
        let new = graph.main().outputs()[output].tensor;
        let mut source = graph.uses(new).producer()?;
        if graph.get::<Slice>(source).is_some() {
            source = graph.uses(graph.inputs(source)[0]?).producer()?;
        }
        let dims = &graph.get::<TensorType>(old)?.dims;
        let pays = dims[axis].known().is_none_or(|len| {
            len >= SHORTEST_BATCHED_WINDOW || dims.iter().all(|dim| dim.known().is_some())
        });
        let is_first =
            graph.get::<Concat>(appender).is_none() || graph.inputs(appender)[0] == Some(old);
        (source == appender && is_first && pays).then_some(InPlaceState { input, output, axis })
    }

    /// A dispatcher that updates these states in place, unless the model is data-dependent.
    pub fn with_states(&self, states: &[InPlaceState]) -> Result<Option<Arc<Self>>> {
        let is_scripted = self.specialisations().iter().any(|cached| cached.plans().is_none());
        if states.is_empty() || is_scripted {
            return Ok(None);
        }
        let mut variants = lock(&self.in_place_variants);
        if let Some(found) = variants.iter().find(|other| *other.compiler.job.states == *states) {
            return Ok(Some(found.clone()));
        }
        let job = Job { states: states.into(), ..self.compiler.job.clone() };
        let variant =
            Self::for_unit(self.unit.clone(), &Compiler { job, ..self.compiler.clone() })?;
        variants.push(Arc::new(Self { is_inner: false, ..variant }));
        Ok(variants.last().cloned())
    }

    /// The dispatchers that [`Self::with_states`] has made.
    pub fn in_place_variants(&self) -> Vec<Arc<Self>> {
        lock(&self.in_place_variants).clone()
    }
}
