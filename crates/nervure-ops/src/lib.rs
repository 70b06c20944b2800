//! The built-in operators. They know nothing of file formats.
//!
//! Each has the meaning that the newest ONNX opset gives its name, and an importer adapts older
//! forms. An operator is a component that holds its attributes and implements
//! [`Operator`](nervure_graph::Operator).
//!
//! # Where an operator goes
//!
//! Each belongs to a family, by what it computes and not by who defined it. A family is a folder, and
//! a module file whose `catalogue!` has a line for each operator.
//!
//! | Family | Its operators | For example |
//! |---|---|---|
//! | `elementwise` | Compute each element from the same element of their inputs | `Relu`, `Add`, `Cast`, `Where` |
//! | `shape` | Read or change a shape, or cut, join or repeat | `Reshape`, `Slice`, `Concat` |
//! | `indexing` | Choose, place or order elements by position | `Gather`, `ScatterND`, `TopK` |
//! | `reduction` | Combine the elements along some axes | `ReduceSum`, `Softmax`, `CumSum` |
//! | `linalg` | Multiply matrices, or do other linear algebra | `MatMul`, `Einsum`, `Det` |
//! | `normalisation` | Rescale by statistics or norms | `LayerNormalization`, `LRN` |
//! | `attention` | Attend, or encode positions | `Attention`, `RotaryEmbedding` |
//! | `recurrent` | Loop over time with a hidden state | `LSTM`, `GRU` |
//! | `spatial` | Slide over, sample or pad an image | `Conv`, `MaxPool`, `Resize` |
//! | `signal` | Work with spectra | `STFT`, `HannWindow` |
//! | `random` | Draw random numbers | `RandomNormal`, `Multinomial` |
//! | `quantised` | Read or write quantised values | `QuantizeLinear`, `QLinearConv` |
//! | `ml` | Are classical models, or prepare their features | `TreeEnsemble`, `Scaler` |
//! | `remap` | Map integer ids through a table | `LabelEncoder` |
//! | `dynamic` | Have shapes or control flow that depend on data | `NonZero`, `If`, `Loop` |
//!
//! # What the families share
//!
//! | Module | Holds |
//! |---|---|
//! | `rules` | Helpers for reading attributes, and for inferring types, shapes and shape values |
//! | `emit` | The steps that lowering is composed from, with memory layouts, padding and epilogues |
//! | `capabilities` | What the compiler may ask of an operator, such as its [`Formula`] or its [`Packing`] |
//! | `catalogue` | The list of families, and the registries that are made from it |
//!
//! Users see [`operators`], [`remap`] and the registries. The other exports are for the compiler.

mod capabilities;
mod catalogue;
mod emit;
pub mod operators;
mod rules;

pub mod attention;
pub mod dynamic;
mod elementwise;
pub mod indexing;
mod linalg;
mod ml;
mod normalisation;
pub mod quantised;
mod random;
mod recurrent;
mod reduction;
pub mod remap;
mod shape;
mod signal;
pub mod spatial;

pub use capabilities::{
    Formula, FormulaRule, HasFormula, HasShapeValues, HasWeights, PackedInputs, Packing,
    PackingRule, ShapeValueRule,
};
pub use catalogue::{built_in, registry_of, standard_registry};
pub use elementwise::{
    Activation, Arithmetic, Cast, Classify, Clip, Compare, Elementwise, Not, Where,
};
pub use emit::epilogue::FusedActivation;
pub use emit::{TargetIsa, copy_kernel};
pub use indexing::Gather;
pub use linalg::{Gemm, MatMul};
pub use ml::ZipMap;
pub use normalisation::{BatchNormalization, LayerNormalization};
pub use reduction::{Reduce, Softmax};
pub use shape::{Concat, Expand, Flatten, Reshape, Shape, Slice, Squeeze, Transpose, Unsqueeze};
