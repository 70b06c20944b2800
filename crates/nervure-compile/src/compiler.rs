//! Running the passes for a signature, and for a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nervure_exec::Plan;
use nervure_graph::{Graph, TensorType};
use nervure_kernels::{InstructionSet, Isa};
use nervure_tensor::{DType, Result};

use crate::pipeline::{self, PLAN, ROWS, SIGNATURE};
use crate::{Job, Pattern, Tile};

/// What all compilations of one model share.
#[derive(Clone)]
pub(crate) struct Compiler {
    pub job: Job,
    pub plans_compiled: Arc<AtomicUsize>,
    pub is_frozen: Arc<AtomicBool>,
    /// Whether its plans must have the same prices on every instruction set.
    pub is_for_crowd: bool,
}

impl Compiler {
    pub fn new(job: Job) -> Self {
        Self { job, plans_compiled: Arc::default(), is_frozen: Arc::default(), is_for_crowd: false }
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
        let job = Job { tile, ..Job::of(graph).clone() };
        // Only layers on bytes take other steps on other instruction sets.
        let is_bytes = |ty: &TensorType| matches!(ty.dtype, DType::I8 | DType::U8);
        let mut reference = None;
        if self.is_for_crowd
            && graph.main().tensors().filter_map(|tensor| graph.get(tensor)).any(is_bytes)
        {
            let mut job = job.clone();
            job.settings.isa = Isa::new(InstructionSet::Scalar)?;
            reference = Some(emit(&mut graph.clone(), job)?);
        }
        let mut plan = emit(graph, job)?;
        reference.inspect(|reference| plan.price_as(reference));
        self.plans_compiled.fetch_add(1, Relaxed);
        Ok(plan)
    }
}

fn emit(graph: &mut Graph, job: Job) -> Result<Plan> {
    pipeline::run(graph, PLAN, Some(job))?;
    Ok(pipeline::take_plan(graph).expect("the last pass emits it"))
}
