//! A subgraph: its ports and its members.

use std::collections::BTreeSet;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_tensor::DType;

use crate::{Dims, Notes, OpId, Quantisation, TensorId, TensorType, Variable};

/// A function from ordered inputs to ordered outputs. A model's first subgraph is the one that runs.
#[derive(Component, Clone, Debug)]
pub struct Subgraph {
    pub(crate) index: usize,
    pub(crate) name: Arc<str>,
    pub(crate) model_name: Arc<str>,
    pub(crate) inputs: Vec<Terminal>,
    pub(crate) outputs: Vec<Terminal>,
    pub(crate) tensors: BTreeSet<TensorId>,
    pub(crate) operators: BTreeSet<OpId>,
    pub(crate) file_tensors: Vec<Option<TensorId>>,
    pub(crate) file_operators: Vec<Option<OpId>>,
}

impl Subgraph {
    /// Its position in the model.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its name, which may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the model that it belongs to, which may be empty.
    pub fn model_name(&self) -> &str {
        &self.model_name
    }

    /// Its inputs, in order.
    pub fn inputs(&self) -> &[Terminal] {
        &self.inputs
    }

    /// Its outputs, in order.
    pub fn outputs(&self) -> &[Terminal] {
        &self.outputs
    }

    /// Gives an output one more name.
    #[doc(hidden)]
    pub fn add_output_name(&mut self, port: usize, name: Arc<str>) {
        self.outputs[port].names.push(name);
    }

    /// Its tensors, oldest first.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = TensorId> {
        self.tensors.iter().copied()
    }

    /// Its operators, oldest first.
    pub fn operators(&self) -> impl ExactSizeIterator<Item = OpId> {
        self.operators.iter().copied()
    }

    /// The tensor that had `index` in the file, unless a rewrite has removed it.
    pub fn tensor_at(&self, index: usize) -> Option<TensorId> {
        *self.file_tensors.get(index)?
    }

    /// How many nodes it had in the file. One that only held a constant has become no operator.
    pub fn file_node_count(&self) -> usize {
        self.file_operators.len()
    }

    /// The operator that had `index` in the file, unless a rewrite has removed it.
    pub fn operator_at(&self, index: usize) -> Option<OpId> {
        *self.file_operators.get(index)?
    }
}

/// An input or an output of a subgraph. Its names stay when a rewrite changes its tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terminal {
    /// The tensor that it stands for.
    pub tensor: TensorId,
    /// What callers may call it. The file's own name comes first.
    pub names: Vec<Arc<str>>,
    /// What the file says of it. For an output this is a hint: real exports get it wrong.
    pub declared: Declared,
    /// What its integers stand for, if the file says.
    pub quantisation: Option<Quantisation>,
    /// The variable that it takes in or gives out, if it is there for that.
    pub variable: Option<Arc<Variable>>,
}

/// A type as a file declares it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The type of the elements, if it is given and is one that Nervure has.
    pub dtype: Option<DType>,
    /// The size of each axis, if the rank is given.
    pub dims: Option<Dims>,
    /// Whether the value may be absent.
    pub is_optional: bool,
    /// The rest of what the file said, such as the type of a sequence's items.
    #[doc(hidden)]
    pub notes: Option<Notes>,
}

impl Declared {
    /// The type, if both parts are given and the value is always there.
    pub fn to_type(&self) -> Option<TensorType> {
        let dtype = self.dtype.filter(|_| !self.is_optional)?;
        Some(TensorType { dtype, dims: self.dims.clone()? })
    }
}

impl From<TensorType> for Declared {
    fn from(ty: TensorType) -> Self {
        Self { dtype: Some(ty.dtype), dims: Some(ty.dims), ..Self::default() }
    }
}
