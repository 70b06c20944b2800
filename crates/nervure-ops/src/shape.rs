//! Operators that read or change a tensor's shape, or cut, join or repeat tensors.
//!
//! Most of them only make a new view of their input, and add no step.

mod concat;
mod dimensions;
mod expand;
mod identity;
mod reshape;
mod slice;
mod split;
mod squeeze;
mod tile;
mod transpose;

pub use concat::Concat;
pub use dimensions::Shape;
pub use expand::Expand;
pub use reshape::{Flatten, Reshape};
pub use slice::Slice;
pub use squeeze::{Squeeze, Unsqueeze};
pub use transpose::Transpose;

use nervure_graph::Arity;

use self::dimensions::Size;
use self::expand::ConstantOfShape;
use self::identity::Identity;
use self::split::Split;
use self::tile::Tile;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "Concat": Arity::VARIADIC, Concat::new;
    "ConstantOfShape": ONE, ConstantOfShape::new;
    "Expand": TWO, plain(Expand);
    "Flatten": ONE, Flatten::new;
    "Identity": ONE, plain(Identity);
    "Reshape": TWO, Reshape::new;
    "Shape": ONE, Shape::new;
    "Size": ONE, plain(Size);
    "Slice": THREE.optional(2), plain(Slice);
    "Split": ONE.optional(1).outputs(usize::MAX), Split::new;
    "Squeeze": ONE.optional(1), plain(Squeeze);
    "Tile": TWO, plain(Tile);
    "Transpose": ONE, Transpose::new;
    "Unsqueeze": TWO, plain(Unsqueeze);
}
