//! The passes, in order.

use std::fmt;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_graph::Graph;
use nervure_tensor::Result;
use nervure_tensor::in_default_float_mode;

use crate::Job;
use crate::nested::detach_bodies;
use crate::passes::*;
use crate::schedule;

/// The named sets that passes belong to.
// All are in the order that they run. Those that are hidden promise a user's pass nothing.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    #[doc(hidden)]
    Infer,
    /// Once for a model, with types as far as they are known.
    Simplify,
    #[doc(hidden)]
    NameOutputs,
    #[doc(hidden)]
    Materialise,
    #[doc(hidden)]
    Specialise,
    #[doc(hidden)]
    Fold,
    #[doc(hidden)]
    ProveRows,
    /// For each plan, with every shape known. A pass mustn't change any. With one here, each size of
    /// an input is compiled by itself.
    Fuse,
    #[doc(hidden)]
    Pack,
    #[doc(hidden)]
    Lower,
}

/// One system of the compiler.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The name of its function.
    pub name: &'static str,
    /// Its set.
    pub phase: Phase,
    /// Whether a model runs without it, only more slowly.
    pub is_optional: bool,
    /// The pass. It reads the world's [`Job`].
    pub run: fn(&mut Graph) -> Result<()>,
}

/// A pass of the user's. It runs at the start of its phase.
#[derive(Clone)]
pub struct AddedPass {
    /// Its set.
    pub phase: Phase,
    /// The pass.
    pub run: Arc<RunPass>,
}

type RunPass = dyn Fn(&mut Graph) -> Result<()> + Send + Sync;

impl fmt::Debug for AddedPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddedPass({:?})", self.phase)
    }
}

macro_rules! passes {
    (@optional) => { false };
    (@optional optional) => { true };
    ($($phase:ident: $run:ident $($optional:ident)?,)+) => {
        &[$(Pass { name: stringify!($run), phase: Phase::$phase, is_optional: passes!(@optional $($optional)?), run: $run }),+]
    };
}

/// What is done to a model that is only to be looked at. It needs no [`Job`].
pub const INSPECTION: &[Pass] = passes![Infer: hint_types,];

/// The simplifications that leave a graph that can be saved.
pub const PORTABLE: &[Pass] = passes![
    Infer: hint_types,
    Simplify: remove_identities,
    Simplify: fold_constants,
    Simplify: merge_repeats,
    Simplify: remove_dead_code,
];

/// What is done once for a model.
pub const MODEL: &[Pass] = passes![
    Infer: expand_layers,
    Infer: infer_types,
    Simplify: fuse_log_softmax,
    Simplify: fuse_gelu,
    Simplify: use_integers,
    Simplify: widen_halves,
    Simplify: remove_identities optional,
    Simplify: cancel_transposes optional,
    Simplify: share_weights optional,
    Simplify: recall_folds optional,
    Simplify: remove_dead_code,
    Simplify: fold_constants optional,
    Simplify: merge_repeats optional,
    Simplify: spell_out_reshapes optional,
    Simplify: remove_dead_code,
    Simplify: fuse_remaps optional,
    Simplify: fuse_swish optional,
    Simplify: fuse_products optional,
    Simplify: fuse_layer_norms optional,
    Simplify: fuse_integers optional,
    Simplify: detach_bodies,
    Simplify: remove_dead_code,
    NameOutputs: name_outputs,
    Materialise: compact,
    Materialise: materialise_constants,
    Materialise: halve_weights,
    Materialise: lay_out_tables,
];

/// What is done to a model again once it has lost some inputs and outputs.
pub const NARROWED: &[Pass] = passes![Simplify: remove_dead_code, Simplify: fold_constants optional, Simplify: remove_dead_code,];

/// What is done for a signature, ahead of [`ROWS`] or [`PLAN`].
pub const SIGNATURE: &[Pass] = passes![
    Specialise: specialise,
    Fold: widen_other_halves,
    Fold: fold_constants,
    Fold: widen_other_halves,
    Fold: remove_dead_code,
];

/// What is done to find out whether a signature's rows are independent. It fails if they may not be.
pub const ROWS: &[Pass] = passes![ProveRows: prove_rows,];

/// What is done for each plan. It leaves that in the graph's world, unless a size gets pinned.
pub const PLAN: &[Pass] = passes![
    Fuse: fuse_products optional,
    Fuse: fuse_convolutions optional,
    Fuse: fuse_integers optional,
    Fuse: fuse_elementwise optional,
    Fuse: keep_bytes optional,
    Fuse: fuse_attention optional,
    Pack: pack_weights optional,
    Lower: lower,

];

/// Runs passes over a graph, as the systems of one schedule.
pub fn run(graph: &mut Graph, passes: &[Pass], job: Option<Job>) -> Result<()> {
    let optimize = job.as_ref().is_some_and(|job| job.settings.optimize);
    let added = job.as_ref().map(|job| job.added_passes.clone()).unwrap_or_default();
    job.into_iter().for_each(|job| job.attach(graph));
    in_default_float_mode(|| schedule::run(graph, passes, optimize, &added))
}
