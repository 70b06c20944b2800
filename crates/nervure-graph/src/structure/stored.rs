//! How a file stores a model, where its operators and tensors don't show that.

use std::sync::Arc;

use bevy_ecs::prelude::*;

use crate::{Attributes, Constant};

/// What a tensor's integers stand for: `scale * (integer - zero_point)`.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Quantisation {
    /// One for the whole tensor, or one for each position along `axis`.
    pub scales: Arc<[f32]>,
    /// One for each scale.
    pub zero_points: Arc<[i64]>,
    /// The axis along which the scales differ, if there are several.
    pub axis: usize,
}

/// A value that lasts from one run to the next. An input and an output share it: what a run gives
/// at the one, the next run takes at the other.
#[derive(Debug)]
#[non_exhaustive]
pub struct Variable {
    /// What the first run takes.
    pub initial: Constant,
}

impl Variable {
    #[doc(hidden)]
    pub fn new(initial: Constant) -> Arc<Self> {
        Arc::new(Self { initial })
    }
}

/// How a TFLite file holds a tensor.
#[derive(Component, Clone, Debug, Default)]
#[non_exhaustive]
pub struct Storage {
    /// The file's name for the type of its elements, such as `INT4`.
    pub type_name: String,
    /// The index of the buffer that holds its value, if one does.
    pub buffer: Option<usize>,
    /// The size of that buffer.
    pub bytes: usize,
    /// Whether the buffer leaves zeros out.
    pub is_sparse: bool,
    /// Whether operators change it in place.
    pub is_variable: bool,
}

/// A subgraph as a TFLite file lists it. Each listed operator has become any number of the graph's,
/// which have its position as their [`FileIndex`](crate::FileIndex).
#[derive(Component, Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// Its position in the file.
    pub index: usize,
    /// The names of the signatures that enter it.
    pub signatures: Vec<String>,
    /// Its operators, in order.
    pub operators: Arc<[ListedOperator]>,
}

/// One operator of a [`Listing`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListedOperator {
    /// The file's name for its type, such as `CONV_2D`.
    pub type_name: Arc<str>,
    /// Whether that is the name of a custom operator.
    pub is_custom: bool,
    /// Its options.
    pub options: Attributes,
    /// The indices of the tensors that it reads. An optional one may be omitted.
    pub inputs: Vec<Option<usize>>,
    /// The indices of the tensors that it writes.
    pub outputs: Vec<usize>,
    /// The indices of the tensors that only say how values within it are quantised.
    pub intermediates: Vec<usize>,
}
