//! The phases of compiling, and the passes that users add to them.

use std::fmt;
use std::sync::Arc;

use nervure_graph::Graph;
use nervure_tensor::Result;

/// A phase of compiling. They run in this order, and a pass or a system of your own runs as its phase starts.
///
/// Those up to [`Self::Materialise`] run once for a model, and once for each nested subgraph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Types are inferred. As it starts, the graph is as it was given.
    Infer,
    /// Constants are folded, and operators are merged. As it starts, types are there as far as they are known.
    Simplify,
    /// Outputs get the names that their tensors have gathered. As it starts, the graph is simplified.
    NameOutputs,
    /// Deferred constants are made, and lookup tables are laid out.
    Materialise,
    #[doc(hidden)]
    Specialise,
    /// Operators are fused, once for each plan. A pass here sees every shape as plain numbers, and
    /// mustn't change any. Adding one makes each size of an input need a plan of its own.
    Fuse,
    #[doc(hidden)]
    Lower,
}

/// A pass of the user's. It runs at the start of its phase.
#[derive(Clone)]
pub struct AddedPass {
    /// The phase at whose start it runs.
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
