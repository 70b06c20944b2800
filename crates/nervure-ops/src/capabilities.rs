//! What the compiler asks of some built-in operators, beyond [`Operator`](nervure_graph::Operator).
//!
//! Each is a trait, and a component that the operator's type requires. So a pass finds the operators
//! that have it by a query.

mod formula;
pub mod halves;
pub mod packing;

pub use formula::Formula;
pub use packing::{PackedInputs, Packing};

use bevy_ecs::prelude::*;
use nervure_graph::{ComputesInF32, Graph, Id, Int, Node, OpId};

macro_rules! capabilities {
    ($($(#[$doc:meta])* $rule:ident, $(#[$extra:meta])* $component:ident:
        $(#[$method_doc:meta])* fn $method:ident($argument:ident: $type:ty) -> $result:ty;)+) => {$(
        $(#[$doc])*
        pub trait $rule {
            $(#[$method_doc])*
            fn $method(&self, $argument: $type) -> Option<$result>;
        }

        #[doc = concat!("Marks an operator that has a [`", stringify!($rule), "`].")]
        #[derive(Component)]
        #[component(storage = "SparseSet")]
        $(#[$extra])*
        pub struct $component(fn(EntityRef<'_>) -> &dyn $rule);

        impl $component {
            /// The component for operators of type `T`.
            pub fn of<T: $rule + Component>() -> Self {
                Self(|entity| entity.get::<T>().expect("it came with its operator"))
            }

            /// Applies the rule to an operator. It is `None` if the operator lacks the rule.
            pub fn $method(graph: &Graph, op: OpId, $argument: $type) -> Option<$result> {
                graph.get::<Self>(op)?.0(graph.world().entity(op.entity())).$method($argument)
            }
        }
    )+};
}

capabilities! {
    /// An operator that computes shapes, whose values inference then knows.
    ShapeValueRule, HasShapeValues:
    /// The elements of its one output, if that is a short list of integers that inference can work
    /// out.
    fn shape_values(node: &Node<'_>) -> Vec<Int>;

    /// An element-wise operator, which can be fused with others.
    FormulaRule, #[require(ComputesInF32)] HasFormula:
    /// The operator as a function of its broadcast inputs, if they are `f32`.
    fn formula(node: &Node<'_>) -> Formula;

    /// An operator whose weights are packed ahead of time.
    PackingRule, HasWeights:
    /// How it wants the input at `position` packed, if that is a constant.
    fn packing(position: usize) -> Packing;
}

impl HasShapeValues {
    /// The component for operators whose output has the elements of their first input, in order.
    pub(crate) fn of_first_input() -> Self {
        struct FirstInput;

        impl ShapeValueRule for FirstInput {
            fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
                node.values(0)
            }
        }

        Self(|_| &FirstInput)
    }
}
