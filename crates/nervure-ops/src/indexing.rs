//! Operators that choose, place or order elements by position.
//!
//! Most work in two steps: one turns indices into checked *places* in a flat table, and another,
//! which they share, gathers from those places or scatters to them.

mod cumulative;
mod diagonal;
mod elements;
mod one_hot;
pub(crate) mod places;
mod range;
mod sequences;
mod tile;
mod top_k;
mod tuples;

pub use cumulative::{Cumulative, LogCumSumExp};
pub use diagonal::{EyeLike, Trilu};
pub use elements::{GatherElements, ScatterElements};
pub use one_hot::OneHot;
pub use range::Range;
pub use sequences::{ReverseSequence, TensorScatter};
pub use tile::Tile;
pub use top_k::TopK;
pub use tuples::{GatherNd, ScatterNd};

pub(crate) use elements::gather_along;
pub(crate) use places::{look_up, out_of_range};

use nervure_kernels::pointwise::Binary;

use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "CumProd": TWO, |attributes| Cumulative::new(Binary::Mul, attributes);
    "CumSum": TWO, |attributes| Cumulative::new(Binary::Add, attributes);
    "EyeLike": ONE, EyeLike::new;
    "GatherElements": TWO, GatherElements::new;
    "GatherND": TWO, GatherNd::new;
    "LogCumSumExp": ONE, LogCumSumExp::new;
    "OneHot": THREE, OneHot::new;
    "Range": THREE, Range::new;
    "ReverseSequence": TWO, ReverseSequence::new;
    "ScatterElements": THREE, ScatterElements::new;
    "ScatterND": THREE, ScatterNd::new;
    "TensorScatter": TWO.optional(1), TensorScatter::new;
    "Tile": TWO, plain(Tile);
    "TopK": TWO.outputs(2), TopK::new;
    "Trilu": ONE.optional(1), Trilu::new;
}
