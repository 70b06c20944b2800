//! The operators: a file for each, or for each family. They know nothing of file formats.
//!
//! Each has the meaning that the newest ONNX opset gives its name, and an importer adapts older
//! forms. To add one, implement [`Operator`](nervure_graph::Operator) in a new file and add a line
//! to the table in `catalogue.rs`. Compose it from the pieces in `emit` unless speed needs a kernel.

mod activation;
pub mod algebra;
mod arg_extreme;
mod arithmetic;
pub mod attention;
mod capabilities;
mod cast;
mod catalogue;
mod clip;
mod compare;
mod concat;
pub mod dynamic;
mod elementwise;
mod emit;
mod expand;
mod formula;
mod gather;
mod gemm;
mod hardmax;
mod identity;
pub mod indexing;
mod loss;
pub mod maths;
mod matmul;
pub mod microsoft;
pub mod ml;
mod normalization;
mod norms;
mod packing;
pub mod quantised;
mod random;
mod recurrent;
mod reduce;
pub mod remap;
mod reshape;
mod rules;
mod select;
mod shape;
pub mod signal;
mod slice;
mod softmax;
pub mod spatial;
mod split;
mod squeeze;
mod transpose;

pub use activation::Activation;
pub use arg_extreme::ArgExtreme;
pub use arithmetic::Arithmetic;
pub use capabilities::{
    FormulaRule, HasFormula, HasShapeValues, HasWeights, PackingRule, ShapeValueRule,
};
pub use cast::Cast;
pub use catalogue::{built_in, registry_of, standard_registry};
pub use clip::Clip;
pub use compare::{Compare, Not};
pub use concat::Concat;
pub use elementwise::Elementwise;
pub use emit::{TargetIsa, copy_kernel};
pub use expand::{ConstantOfShape, Expand};
pub use formula::Formula;
pub use gather::Gather;
pub use gemm::Gemm;
pub use hardmax::Hardmax;
pub use identity::Identity;
pub use loss::Loss;
pub use matmul::MatMul;
pub use ml::ZipMap;
pub use normalization::{BatchNormalization, LayerNormalization, TrainingBatchNormalization};
pub use norms::{LpNormalization, MeanVarianceNormalization, RmsNormalization};
pub use packing::{PackedInputs, Packing};
pub use random::{Bernoulli, Multinomial, Random};
pub use recurrent::{Gru, Lstm, Rnn};
pub use reduce::Reduce;
pub use reshape::{Flatten, Reshape};
pub use select::Where;
pub use shape::{Shape, Size};
pub use slice::Slice;
pub use softmax::Softmax;
pub use split::Split;
pub use squeeze::{Squeeze, Unsqueeze};
pub use transpose::Transpose;
