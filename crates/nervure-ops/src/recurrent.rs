//! Recurrent layers. They share their operands and their loop over time, and differ in the cell.

mod cell;
mod gate;
mod layer;
mod recurrence;

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::Result;

use self::cell::Kind;
use self::layer::Layer;
use crate::catalogue::{THREE, catalogue};
use crate::{HasWeights, Packing, PackingRule};

/// Which way a recurrent layer reads its sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last step to the first.
    Reverse,
    /// Both ways, with separate weights.
    Bidirectional,
}

macro_rules! layers {
    ($($(#[$doc:meta])+ $type:ident: $name:literal;)+) => {$(
        $(#[$doc])+
        #[derive(Component, Clone, Debug, PartialEq)]
        #[component(immutable)]
        #[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
        pub struct $type(Layer);

        impl $type {
            /// The size of the hidden state, if the model states it as an attribute. The last axis
            /// of the recurrent weights, which are input 2, always gives it.
            pub fn hidden_size(&self) -> Option<usize> {
                self.0.hidden_size
            }

            /// Which way it reads the sequence.
            pub fn direction(&self) -> Direction {
                self.0.direction
            }

            /// Whether the batch axis comes before the time axis.
            pub fn is_batch_first(&self) -> bool {
                self.0.batch_first
            }
        }

        impl PackingRule for $type {
            fn packing(&self, position: usize) -> Option<Packing> {
                Layer::is_weights(position).then_some(Packing::Transposed)
            }
        }

        impl Operator for $type {
            fn name(&self) -> &str {
                $name
            }

            fn infer(&self, node: &Node<'_>) -> Result<Types> {
                self.0.infer(node)
            }

            fn row_axis(
                &self,
                _: &Node<'_>,
                position: usize,
                rows: RowAxis,
                output: usize,
            ) -> Option<RowAxis> {
                self.0.row_axis(position, rows, output)
            }

            fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
                self.0.lower(lowering)
            }
        }
    )+};
}

layers! {
    /// Long short-term memory. It gives every step's hidden state, then the last hidden state and
    /// the last cell state.
    Lstm: "LSTM";
    /// Gated recurrent units. It gives every step's hidden state, then the last one.
    Gru: "GRU";
    /// A plain recurrent layer. It gives every step's hidden state, then the last one.
    Rnn: "RNN";
}

impl Lstm {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let coupled = attributes.take_or("input_forget", false)?;
        Layer::new(Kind::Lstm { coupled }, attributes).map(Self)
    }
}

catalogue! {
    "GRU": THREE.optional(3).outputs(2), |attributes| {
        let linear_before_reset = attributes.take_or("linear_before_reset", false)?;
        Layer::new(Kind::Gru { linear_before_reset }, attributes).map(Gru)
    };
    "LSTM": THREE.optional(5).outputs(3), Lstm::new;
    "RNN": THREE.optional(3).outputs(2), |attributes| Layer::new(Kind::Rnn, attributes).map(Rnn);
}
