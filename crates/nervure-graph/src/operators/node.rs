//! An operator's operands, as inference and lowering see them.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_tensor::{DType, Result, Tensor, error};

use crate::{Constant, Graph, Id, Int, OpId, ShapeValues, TensorId, TensorType};

/// The results of inference that aren't components yet. Each list is indexed by serial number.
pub struct PendingTypes {
    /// The types.
    pub types: Vec<Option<TensorType>>,
    /// The values of shape tensors.
    pub values: Vec<Option<ShapeValues>>,
}

/// One operator in its graph. Operands go by position.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) op: OpId,
    pub(crate) inputs: &'a [Option<TensorId>],
    pub(crate) outputs: &'a [Option<TensorId>],
    pending: Option<&'a PendingTypes>,
}

impl<'a> Node<'a> {
    pub(crate) fn new(graph: &'a Graph, op: OpId) -> Self {
        let (inputs, outputs) = (graph.inputs(op), graph.get_trusted::<crate::Outputs>(op));
        Self {
            graph,
            op,
            inputs,
            outputs: outputs.expect("an operator has outputs"),
            pending: None,
        }
    }

    /// Has the node look types and shape values up in `pending` before it asks the graph.
    #[doc(hidden)]
    pub fn with_pending(self, pending: &'a PendingTypes) -> Self {
        Self { pending: Some(pending), ..self }
    }

    fn type_of(self, tensor: TensorId) -> Option<&'a TensorType> {
        let pending = self.pending.and_then(|pending| pending.types[tensor.serial()].as_ref());
        pending.or_else(|| self.graph.get_trusted(tensor))
    }

    /// The graph that it is in.
    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    /// Its id there.
    pub fn id(&self) -> OpId {
        self.op
    }

    /// The number of inputs, omitted ones included.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The number of outputs, omitted ones included.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub(crate) fn input_id(&self, position: usize) -> Option<TensorId> {
        *self.inputs.get(position)?
    }

    pub(crate) fn output_id(&self, position: usize) -> Option<TensorId> {
        *self.outputs.get(position)?
    }

    /// Whether an input is given.
    pub fn has_input(&self, position: usize) -> bool {
        self.input_id(position).is_some()
    }

    /// Whether an output is wanted.
    pub fn has_output(&self, position: usize) -> bool {
        self.output_id(position).is_some()
    }

    /// The type of an input that may be omitted.
    pub fn optional(&self, position: usize) -> Option<&'a TensorType> {
        self.type_of(self.input_id(position)?)
    }

    /// The element type of an input, as inferred or else as its file declares it.
    #[doc(hidden)]
    pub fn dtype(&self, position: usize) -> Option<DType> {
        let declared = || self.graph.declaration(self.input_id(position)?).dtype;
        self.optional(position).map(|ty| ty.dtype).or_else(declared)
    }

    /// The type of an input that must be given.
    pub fn input(&self, position: usize) -> Result<&'a TensorType> {
        self.optional(position).ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
    }

    /// The types of the inputs that are given.
    pub fn inputs(&self) -> impl Iterator<Item = &'a TensorType> + use<'a> {
        let node = *self;
        self.inputs.iter().flatten().filter_map(move |&tensor| node.type_of(tensor))
    }

    /// The type of an output, once it is inferred.
    pub fn output(&self, position: usize) -> Option<&'a TensorType> {
        self.type_of(self.output_id(position)?)
    }

    /// An input, if it is a constant.
    pub fn constant(&self, position: usize) -> Option<&'a Constant> {
        self.graph.get_trusted(self.input_id(position)?)
    }

    /// An input's value, if it is a constant that isn't deferred. By the time of lowering, none is.
    pub fn value(&self, position: usize) -> Option<Arc<Tensor>> {
        self.constant(position).filter(|constant| !constant.is_deferred())?.value().ok()
    }

    /// The elements of an input that is a constant list of integers, or that has shape values.
    #[doc(hidden)]
    pub fn values(&self, position: usize) -> Option<Vec<Int>> {
        if let Some(value) = self.value(position) {
            return Some(integers(&value)?.into_iter().map(Int::Known).collect());
        }
        let tensor = self.input_id(position)?;
        let pending = self.pending.and_then(|pending| pending.values[tensor.serial()].as_ref());
        pending.or_else(|| self.graph.get_trusted(tensor)).map(|ShapeValues(values)| values.clone())
    }

    /// The elements of an integer input, if they are known before the run. This [pins](Size::pin)
    /// those that follow from open sizes, which [`Self::sizes`] doesn't.
    pub fn ints(&self, position: usize) -> Option<Vec<i64>> {
        let pinned = |size: Size| {
            size.pin();
            size.example()
        };
        self.optional(position).filter(|ty| !ty.dtype.is_float())?;
        Some(self.sizes(position)?.into_iter().map(pinned).collect())
    }

    /// The elements of an integer input, if they are the same in every run.
    #[doc(hidden)]
    pub fn known_ints(&self, position: usize) -> Option<Vec<i64>> {
        self.values(position)?.iter().map(Int::known).collect()
    }

    /// The elements of an integer input as expressions, if they follow from constants and shapes.
    pub fn sizes(&self, position: usize) -> Option<Vec<Size>> {
        self.values(position)?.iter().map(Int::exact).collect()
    }

    /// The operator that computes an input, if it is a `T`.
    #[doc(hidden)]
    pub fn source<T: Component>(&self, position: usize) -> Option<(&'a T, Self)> {
        let op = self.graph.uses(self.input_id(position)?).producer()?;
        Some((self.graph.get(op)?, Self { pending: self.pending, ..self.graph.node(op) }))
    }
}

fn integers(tensor: &Tensor) -> Option<Vec<i64>> {
    match tensor.dtype() {
        DType::I64 => Some(tensor.as_slice().ok()?.to_vec()),
        DType::I32 => {
            Some(tensor.as_slice::<i32>().ok()?.iter().map(|&value| value.into()).collect())
        }
        DType::Bool => Some(tensor.as_bytes().iter().map(|&value| value.into()).collect()),
        DType::F32 => {
            let whole = |&value: &f32| {
                Some(value as i32).filter(|&whole| whole as f32 == value && whole != i32::MAX)
            };
            tensor.as_slice().ok()?.iter().map(|value| whole(value).map(i64::from)).collect()
        }
        _ => None,
    }
}
