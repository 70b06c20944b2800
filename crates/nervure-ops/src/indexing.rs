//! Operators that choose, place or order elements by position.
//!
//! Most work in two steps. The first turns indices into checked offsets in a flat table. The second,
//! which they share, gathers from those offsets or scatters to them.

mod diagonal;
mod elements;
mod gather;
mod offsets;
mod one_hot;
mod range;
mod sequences;
mod top_k;
mod tuples;

pub use diagonal::Trilu;
pub use elements::ScatterElements;
pub use gather::Gather;
pub use tuples::ScatterNd;

pub(crate) use elements::gather_along;
pub(crate) use offsets::{look_up, out_of_range};

use self::diagonal::EyeLike;
use self::elements::GatherElements;
use self::one_hot::OneHot;
use self::range::Range;
use self::sequences::{ReverseSequence, TensorScatter};
use self::top_k::TopK;
use self::tuples::GatherNd;
use crate::catalogue::{ONE, THREE, TWO, catalogue};

catalogue! {
    "EyeLike": ONE, EyeLike::new;
    "Gather": TWO, Gather::new;
    "GatherElements": TWO, GatherElements::new;
    "GatherND": TWO, GatherNd::new;
    "OneHot": THREE, OneHot::new;
    "Range": THREE, Range::new;
    "ReverseSequence": TWO, ReverseSequence::new;
    "ScatterElements": THREE, ScatterElements::new;
    "ScatterND": THREE, ScatterNd::new;
    "TensorScatter": TWO.optional(1), TensorScatter::new;
    "TopK": TWO.outputs(2), TopK::new;
    "Trilu": ONE.optional(1), Trilu::new;
}
