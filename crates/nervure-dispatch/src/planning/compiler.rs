//! Running the passes for a signature, and for a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nervure_graph::{Graph, TensorType};
use nervure_kernels::{InstructionSet, Isa};
use nervure_tensor::{DType, Result};

use crate::PortSignature;
use crate::signature::symbols::Symbols;
use nervure_compile::Emitted;
use nervure_compile::pipeline::{self, PLAN, ROWS, SIGNATURE};
use nervure_compile::{Job, Tile};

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
        inputs: &[PortSignature],
        symbols: &Symbols,
        rows: Option<usize>,
    ) -> Result<Graph> {
        let (signature, scope) =
            (Some(symbols.signature(inputs, rows)), Some(symbols.scope.clone()));
        let mut graph = source.untyped_copy();
        pipeline::run(&mut graph, SIGNATURE, Some(Job { signature, scope, ..self.job.clone() }))?;
        Ok(graph)
    }

    /// The same with every size fixed.
    pub fn fixed(&self, source: &Graph, inputs: &[PortSignature], rows: usize) -> Result<Graph> {
        self.specialised(source, inputs, &Symbols::new(source, inputs, Vec::new()), Some(rows))
    }

    /// A copy of `source` in which the rows that `inputs` mark are proved independent, or why they
    /// may not be.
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
    pub fn plan(&self, graph: &mut Graph, tile: Option<Tile>) -> Result<Option<Emitted>> {
        let job = Job { tile, ..Job::of(graph).clone() };
        // Only layers on bytes take other steps on other instruction sets.
        let is_bytes = |ty: &TensorType| matches!(ty.dtype, DType::I8 | DType::U8);
        let mut reference = None;
        if self.is_for_crowd
            && graph.main().tensors().filter_map(|tensor| graph.get(tensor)).any(is_bytes)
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

fn emit(graph: &mut Graph, job: Job) -> Result<Option<Emitted>> {
    pipeline::run(graph, PLAN, Some(job))?;
    Ok(graph.world_mut().remove_resource())
}
