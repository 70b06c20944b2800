//! The passes, in a folder for each [`Phase`](crate::Phase). [`pipeline`](crate::pipeline) gives their order.

pub mod dead_code;
pub mod name_outputs;
mod rewriting;

/// Types and shapes.
pub mod infer {
    pub mod expand_layers;
    pub mod hints;
    pub mod types;

    pub use types::infer;
}

/// Rewrites that hold for any inputs.
pub mod simplify {
    pub mod cancel_transposes;
    pub mod common_subexpressions;
    pub mod compact;
    pub mod detach_bodies;
    pub mod evaluate;
    pub mod exponents;
    pub mod first_convolutions;
    pub mod fold;
    pub mod gelu;
    pub mod identities;
    pub mod inline_branch;
    pub mod layer_norms;
    pub mod log_softmax;
    pub mod qdq;
    pub mod remaps;
    pub mod reshapes;
    pub mod reuse_folds;
    pub mod swish;
    pub mod widen_halves;
}

/// Making the weights and the lookup tables that all plans share.
pub mod materialise {
    pub mod constants;
    pub mod halve_weights;
    pub mod int8_weights;
    pub mod tables;

    pub use constants::materialise;
}

/// Applying one signature.
pub mod specialise {
    pub mod bind_inputs;
    pub mod pin;
    pub mod rows;

    pub use pin::pin_operands;
}

/// Joining operators that one kernel can compute.
pub mod fuse {
    pub mod attention;
    pub mod convolutions;
    pub mod elementwise;
    pub mod keep_quantised;
    pub mod matmuls;
    pub mod quantised;
}

/// From operators to the steps of a plan.
pub mod lower {
    pub mod pack;
    pub mod plan;
}
