//! Running the passes for a signature, and for a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nervure_exec::Plan;
use nervure_graph::{Graph, TensorType};
use nervure_tensor::Result;

use crate::pipeline::{self, PLAN, ROWS, SIGNATURE};
use crate::{Job, Pattern, Tile};

/// What all compilations of one model share.
#[derive(Clone)]
pub(crate) struct Compiler {
    pub job: Job,
    pub plans_compiled: Arc<AtomicUsize>,
    pub is_frozen: Arc<AtomicBool>,
}

impl Compiler {
    pub fn new(job: Job) -> Self {
        Self { job, plans_compiled: Arc::default(), is_frozen: Arc::default() }
    }

    /// A copy of `source`, folded for a signature. With no `rows`, their number is left open.
    pub fn specialised(
        &self,
        source: &Graph,
        inputs: &[Pattern],
        rows: Option<usize>,
    ) -> Result<Graph> {
        let ty = |input: &Pattern| match rows {
            Some(rows) => Ok(TensorType::new(input.dtype(), input.shape(rows)?.iter().copied())),
            None => Ok(input.to_type()),
        };
        self.with_types(source, inputs, inputs.iter().map(ty).collect::<Result<_>>()?)
    }

    /// The same for inputs of these types.
    pub fn with_types(
        &self,
        source: &Graph,
        inputs: &[Pattern],
        types: Vec<TensorType>,
    ) -> Result<Graph> {
        let signature =
            types.into_iter().zip(inputs.iter().map(|input| input.value.clone())).collect();
        let mut graph = source.untyped_copy();
        pipeline::run(
            &mut graph,
            SIGNATURE,
            Some(Job { signature: Some(signature), ..self.job.clone() }),
        )?;
        Ok(graph)
    }

    /// A copy of `source` in which the rows that `inputs` mark are proved independent, or why they
    /// may not be.
    pub fn with_rows(&self, source: &Graph, inputs: &[Pattern]) -> Result<Graph> {
        let mut graph = self.specialised(source, inputs, None)?;
        pipeline::run(&mut graph, ROWS, None).map(|()| graph)
    }

    pub fn plan(&self, graph: &mut Graph, tile: Option<Tile>) -> Result<Plan> {
        pipeline::run(graph, PLAN, Some(Job { tile, ..Job::of(graph).clone() }))?;
        self.plans_compiled.fetch_add(1, Relaxed);
        Ok(pipeline::take_plan(graph).expect("the last pass emits it"))
    }
}
