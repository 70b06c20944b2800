//! The passes, in order.
//!
//! Each pipeline runs on the world of the graph that it compiles. Bevy ties a system to the first world that
//! it meets, and building a `Schedule` takes longer than compiling a small policy. So a pipeline is a
//! constant list, whose systems are each made and run once.

use nervure_graph::Graph;
use nervure_ops::remap::{Remap, RemapGather};
use nervure_tensor::{Result, in_default_float_mode};

use crate::passes::dead_code::remove_dead_code;
use crate::passes::simplify::fold::fold_constants;
use crate::passes::{fuse, infer, lower, materialise, name_outputs, simplify, specialise};
use crate::{Job, Phase};

/// One pass of the compiler.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The path of its function.
    pub name: &'static str,
    /// The phase that it is part of.
    pub phase: Phase,
    /// Whether a model runs without it, only more slowly.
    pub is_optional: bool,
    /// The pass. It reads the world's [`Job`].
    pub run: fn(&mut Graph) -> Result<()>,
}

/// Lists passes. A `system` is an ordinary one, and with `where` it is made only if an operator has
/// one of those components. A `required` or an `optional` one is a rewrite. An `extra` is an optional
/// one that plain policies don't need, which the feature `lean` doesn't link.
macro_rules! passes {
    (@run system $run:path) => { |graph| graph.run_system($run) };
    (@run system $run:path, $any:ty) => {
        |graph| if graph.candidates::<$any>()?.is_empty() { Ok(()) } else { graph.run_system($run) }
    };
    (@run extra $run:path) => { if cfg!(feature = "lean") { |_| Ok(()) } else { $run } };
    (@run $kind:ident $run:path) => { $run };
    (@optional optional) => { true };
    (@optional extra) => { true };
    (@optional $kind:ident) => { false };
    ($($phase:ident: $kind:ident $run:path $(where $any:ty)?,)+) => {
        &[$(Pass {
            name: stringify!($run),
            phase: Phase::$phase,
            is_optional: passes!(@optional $kind),
            run: passes!(@run $kind $run $(, $any)?),
        }),+]
    };
}

/// The passes for a model that is only to be inspected. They need no [`Job`].
pub const INSPECTION: &[Pass] = passes![Infer: required infer::hints::hint_types,];

/// The simplifications that leave a graph that can be saved.
pub const PORTABLE: &[Pass] = passes![
    Infer: required infer::hints::hint_types,
    Simplify: required simplify::identities::remove_identities,
    Simplify: required fold_constants,
    Simplify: required simplify::common_subexpressions::merge_duplicates,
    Simplify: required remove_dead_code,
];

/// The passes that run once for a model.
pub const MODEL: &[Pass] = passes![
    Infer: required infer::expand_layers::expand_layers,
    Infer: system infer::types::infer_types,
    Simplify: required simplify::log_softmax::fuse_log_softmax,
    Simplify: required simplify::exponents::narrow_exponents,
    Simplify: required simplify::gelu::fuse_gelu,
    Simplify: required simplify::qdq::fold_qdq,
    Simplify: required simplify::widen_halves::widen_halves,
    Simplify: required simplify::first_convolutions::mark_first_convolutions,
    Simplify: optional simplify::identities::remove_identities,
    Simplify: extra simplify::cancel_transposes::cancel_transposes,
    Simplify: optional simplify::common_subexpressions::share_weights,
    Simplify: optional simplify::reuse_folds::reuse_folds,
    Simplify: required remove_dead_code,
    Simplify: optional fold_constants,
    Simplify: optional simplify::common_subexpressions::merge_duplicates,
    Simplify: optional simplify::reshapes::simplify_reshapes,
    Simplify: required remove_dead_code,
    Simplify: extra simplify::remaps::fuse_remaps,
    Simplify: optional simplify::swish::fuse_swish,
    Simplify: optional fuse::matmuls::fuse_matmuls,
    Simplify: extra simplify::layer_norms::fuse_layer_norms,
    Simplify: extra fuse::quantised::fuse_quantised,
    Simplify: required simplify_bodies,
    Simplify: required remove_dead_code,
    Simplify: required simplify::compact::compact,
    NameOutputs: system name_outputs::name_outputs,
    Materialise: system materialise::constants::materialise_constants,
    Materialise: required materialise::int8_weights::quantise_weights,
    Materialise: required materialise::halve_weights::halve_weights,
    Materialise: system materialise::tables::lay_out_tables where (Remap, RemapGather),
];

/// The passes that run again once some of a model's inputs and outputs have been removed.
pub const NARROWED: &[Pass] = passes![
    Simplify: required remove_dead_code,
    Simplify: optional fold_constants,
    Simplify: required remove_dead_code,
];

/// The passes that apply a signature, ahead of [`ROWS`] or [`PLAN`].
pub const SIGNATURE: &[Pass] = passes![
    Specialise: required specialise::bind_inputs::bind_inputs,
    Specialise: required simplify::widen_halves::widen_other_halves,
    Specialise: required fold_constants,
    Specialise: required simplify::widen_halves::widen_other_halves,
    Specialise: required remove_dead_code,
];

/// The pass that proves a signature's rows independent. It fails if they may not be.
pub const ROWS: &[Pass] = passes![Specialise: required specialise::rows::prove_rows,];

/// The passes that make a plan. They leave it in the graph's world, unless a size gets pinned.
pub const PLAN: &[Pass] = passes![
    Fuse: optional fuse::matmuls::fuse_matmuls,
    Fuse: extra fuse::convolutions::fuse_convolutions,
    Fuse: extra fuse::quantised::fuse_quantised,
    Fuse: optional fuse::elementwise::fuse_elementwise,
    Fuse: extra fuse::keep_quantised::keep_quantised,
    Fuse: extra fuse::attention::fuse_attention,
    Lower: optional lower::pack::pack_weights,
    Lower: required lower::plan::lower,
];

/// Takes each nested subgraph out, and compiles it as a model of its own.
fn simplify_bodies(graph: &mut Graph) -> Result<()> {
    simplify::detach_bodies::detach_bodies(graph, |body, job| run(body, MODEL, Some(job)))
}

/// Runs a pipeline over a graph, with the job's added passes at the start of their phases.
pub fn run(graph: &mut Graph, passes: &[Pass], job: Option<Job>) -> Result<()> {
    let optimize = job.as_ref().is_some_and(|job| job.settings.optimize);
    let added = job.as_ref().map(|job| job.added_passes.clone()).unwrap_or_default();
    job.into_iter().for_each(|job| job.attach(graph));
    in_default_float_mode(|| {
        for phase in passes.chunk_by(|a, b| a.phase == b.phase) {
            for pass in added.iter().filter(|pass| pass.phase == phase[0].phase) {
                (pass.run)(graph).and_then(|()| verify(graph, "an added pass"))?;
            }
            for pass in phase.iter().filter(|pass| optimize || !pass.is_optional) {
                (pass.run)(graph).and_then(|()| verify(graph, pass.name))?;
            }
        }
        Ok(())
    })
}

fn verify(graph: &Graph, pass: &str) -> Result<()> {
    let verified = if cfg!(debug_assertions) { graph.verify() } else { Ok(()) };
    verified.map_err(|error| error.context(format_args!("after {pass}")))
}
