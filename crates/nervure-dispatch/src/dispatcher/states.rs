//! Dispatchers for sessions whose states stay in place.

use std::sync::Arc;

use nervure_exec::KeptState;
use nervure_graph::{OpId, TensorType};
use nervure_ops::{Concat, Slice};
use nervure_tensor::Result;

use super::{Dispatcher, lock};
use crate::planning::compiler::Compiler;
use nervure_compile::Job;

/// A batch of shorter windows is faster in tiles of rows, which copy them.
const SHORTEST_BATCHED_WINDOW: usize = 32;

impl Dispatcher {
    /// The operator that joins new items to the input at `port`, and the axis along which it does.
    pub fn joiner(&self, port: usize) -> Option<(OpId, usize)> {
        let (graph, input) = (self.graph(), self.graph().main().inputs().get(port)?.tensor);
        let rank =
            graph.get::<TensorType>(input).filter(|_| self.batched_inputs.is_none())?.rank() as i64;
        graph.uses(input).readers().find_map(|(op, position)| {
            match (graph.get(op), graph.operator(op).name()) {
                (Some(&Concat { axis }), _) => Some((op, axis.checked_rem_euclid(rank)? as usize)),
                (_, "Attention" | "MultiHeadAttention") if position > 3 && rank == 4 => {
                    Some((op, 2))
                }
                _ => None,
            }
        })
    }

    /// How an output that is fed back to an input can stay in place, if it seems to be a tail of the
    /// input with new items joined to it.
    pub fn kept_state(&self, input: usize, output: usize) -> Option<KeptState> {
        let (graph, (joiner, axis)) = (self.graph(), self.joiner(input)?);
        let (old, new) =
            (graph.main().inputs()[input].tensor, graph.main().outputs()[output].tensor);
        let mut source = graph.uses(new).producer()?;
        if graph.get::<Slice>(source).is_some() {
            source = graph.uses(graph.inputs(source)[0]?).producer()?;
        }
        let dims = &graph.get::<TensorType>(old)?.dims;
        let pays = dims[axis].known().is_none_or(|len| {
            len >= SHORTEST_BATCHED_WINDOW || dims.iter().all(|dim| dim.known().is_some())
        });
        let is_first =
            graph.get::<Concat>(joiner).is_none() || graph.inputs(joiner)[0] == Some(old);
        (source == joiner && is_first && pays).then_some(KeptState { input, output, axis })
    }

    /// The same model with these states in place, unless its rows draw or it depends on data.
    pub fn with_states(&self, states: &[KeptState]) -> Result<Option<Arc<Self>>> {
        let is_scripted = self.specialisations().iter().any(|kept| kept.plans().is_none());
        if states.is_empty() || is_scripted || super::choice::draws(self.graph()) {
            return Ok(None);
        }
        let mut keeping = lock(&self.keeping);
        if keeping.iter().all(|kept| *kept.compiler.job.states != *states) {
            let job = Job { states: states.into(), ..self.compiler.job.clone() };
            let planning =
                Self::planning(self.blueprint.clone(), &Compiler { job, ..self.compiler.clone() })?;
            keeping.push(Arc::new(Self { is_inner: false, ..planning }));
        }
        Ok(keeping.iter().find(|kept| *kept.compiler.job.states == *states).cloned())
    }

    /// Those that [`Self::with_states`] has made.
    pub fn keeping(&self) -> Vec<Arc<Self>> {
        lock(&self.keeping).clone()
    }
}
