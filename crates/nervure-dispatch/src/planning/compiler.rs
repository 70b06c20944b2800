//! Running the passes for a signature, and for a plan.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use nervure_compile::pipeline::{self, PLAN, ROWS, SIGNATURE};
use nervure_compile::{EmittedPlan, Job, Tile};
use nervure_graph::{Graph, TensorType};
use nervure_kernels::{InstructionSet, Isa};
use nervure_tensor::{DType, Result};

use crate::PortSignature;
use crate::signature::symbols::Symbols;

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

    /// A copy of `source` with a signature applied and folded. With no `rows`, the row count is
    /// open.
    pub fn specialised(
        &self,
        source: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
        rows: Option<usize>,
    ) -> Result<Graph> {
        let signature = Some(symbols.signature(inputs, rows));
        let scope = Some(symbols.scope.clone());
        let mut graph = source.untyped_copy();
        pipeline::run(&mut graph, SIGNATURE, Some(Job { signature, scope, ..self.job.clone() }))?;
        Ok(graph)
    }

    /// A copy of `source` with a signature applied in which every size is fixed.
    pub fn fixed(&self, source: &Graph, inputs: &[PortSignature], rows: usize) -> Result<Graph> {
        self.specialised(source, inputs, &Symbols::new(source, inputs, Vec::new()), Some(rows))
    }

    /// A specialised copy of `source` whose rows have been proved independent. The error says why
    /// they may not be.
    pub fn with_rows(
        &self,
        source: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
    ) -> Result<Graph> {
        let mut graph = self.specialised(source, inputs, symbols, None)?;
        pipeline::run(&mut graph, ROWS, None).map(|()| graph)
    }

    /// The plan for a graph that has been specialised, unless an operator has pinned a size.
    pub fn plan(&self, graph: &mut Graph, tile: Option<Tile>) -> Result<Option<EmittedPlan>> {
        let job = Job { tile, ..Job::of(graph).clone() };
        // Only int8 layers are lowered to different steps on different instruction sets.
        let is_int8 = |ty: &TensorType| matches!(ty.dtype, DType::I8 | DType::U8);
        let mut reference = None;
        if self.is_for_crowd
            && graph.main().tensors().filter_map(|tensor| graph.get(tensor)).any(is_int8)
        {
            let mut job = job.clone();
            job.settings.isa = Isa::new(InstructionSet::Scalar)?;
            reference = emit(&mut graph.clone(), job)?.map(|emitted| emitted.plan.into());
        }
        let Some(mut emitted) = emit(graph, job)? else { return Ok(None) };
        emitted.plan.reference = reference;
        self.plans_compiled.fetch_add(1, Relaxed);
        Ok(Some(emitted))
    }
}

fn emit(graph: &mut Graph, job: Job) -> Result<Option<EmittedPlan>> {
    pipeline::run(graph, PLAN, Some(job))?;
    Ok(graph.world_mut().remove_resource())
}
