//! The passes, a file each. [`pipeline`](crate::pipeline) gives their order.

mod dead_code;
mod emit;
mod fold;
mod fuse_elementwise;
mod fuse_products;
mod fuse_swish;
mod identities;
mod infer;
mod lower;
mod materialise;
pub mod memory;
mod name_outputs;
mod pack;
mod recall;
mod repeats;
mod rows;
mod specialise;
mod stage;

pub use dead_code::remove_dead_code;
pub use emit::{Emitted, emit};
pub use fold::{fold_constants, shape_deciders};
pub use fuse_elementwise::fuse_elementwise;
pub use fuse_products::fuse_products;
pub use fuse_swish::fuse_swish;
pub use identities::remove_identities;
pub use infer::infer_types;
pub use lower::lower;
pub use materialise::materialise_constants;
pub use memory::plan_memory;
pub use name_outputs::name_outputs;
pub use pack::pack_weights;
pub use recall::recall_folds;
pub use repeats::merge_repeats;
pub use rows::prove_rows;
pub use specialise::specialise;
pub use stage::stage;
