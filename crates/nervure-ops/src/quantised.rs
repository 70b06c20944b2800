//! Operators on quantised tensors.
//!
//! Int8 matmuls and convolutions accumulate exactly, in `i32`. Scaling is done in `f32`, and rounds
//! to the nearest integer, ties to even.

mod accumulate;
mod affine;
mod arithmetic;
mod bits;
mod conv;
mod dynamic_matmul;
mod gather_blocks;
mod granularity;
mod layers;
mod linear;
mod matmul;
mod matmul_bits;
mod packed;
mod requantised;
mod tabulated;
#[cfg(target_arch = "x86_64")]
mod winograd;

use nervure_graph::Arity;
use nervure_kernels::pointwise::{Binary, Unary};

use self::bits::{BitCast, DequantizePacked};
use self::gather_blocks::GatherBlockQuantized;
use self::linear::DynamicQuantizeLinear;
use self::matmul_bits::MatMulNBits;
use self::packed::{Pack, Unpack};
use self::requantised::Requantised;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

pub use self::arithmetic::Int8Arithmetic;
pub use self::conv::IntegerConv;
pub use self::dynamic_matmul::Int8MatMul;
pub use self::layers::QuantisedLayer;
pub use self::linear::{DequantizeLinear, QuantizeLinear};
pub use self::matmul::IntegerMatMul;
pub use self::tabulated::Tabulated;

catalogue! {
    "BitCast": ONE, BitCast::new;
    "ConvInteger": TWO.optional(2), IntegerConv::unscaled;
    "DequantizeLinear": TWO.optional(1), DequantizeLinear::new;
    "DequantizePacked": ONE, DequantizePacked::new;
    "DynamicQuantizeLinear": ONE.outputs(3), plain(DynamicQuantizeLinear);
    "MatMulInteger": TWO.optional(2), plain(IntegerMatMul::UNSCALED);
    "Pack": ONE, Pack::new;
    "QLinearConv": Arity::inputs(8).optional(1), IntegerConv::scaled;
    "QLinearMatMul": Arity::inputs(8), plain(IntegerMatMul::SCALED);
    "QuantizeLinear": TWO.optional(1), QuantizeLinear::new;
    "Unpack": TWO, Unpack::new;
    "com.microsoft.DequantizeLinear": TWO.optional(1), DequantizeLinear::new;
    "com.microsoft.DynamicQuantizeLSTM": THREE.optional(9).outputs(3), QuantisedLayer::lstm;
    "com.microsoft.DynamicQuantizeMatMul": THREE.optional(2), plain(IntegerMatMul::DYNAMIC);
    "com.microsoft.GatherBlockQuantized": THREE.optional(1), GatherBlockQuantized::new;
    "com.microsoft.MatMulIntegerToFloat": Arity::inputs(4).optional(3), plain(IntegerMatMul::TO_FLOAT);
    "com.microsoft.MatMulNBits": THREE.optional(3), MatMulNBits::new;
    "com.microsoft.QAttention": Arity::inputs(5).optional(4).outputs(2), QuantisedLayer::attention;
    "com.microsoft.QEmbedLayerNormalization": ONE.optional(17).outputs(2), QuantisedLayer::embedding;
    "com.microsoft.QGemm": Arity::inputs(6).optional(3), IntegerMatMul::gemm;
    "com.microsoft.QLinearAdd": TWO.optional(6), plain(Requantised::Binary(Binary::Add));
    "com.microsoft.QLinearAveragePool": TWO.optional(3), Requantised::pool;
    "com.microsoft.QLinearConcat": Arity::VARIADIC, Requantised::concat;
    "com.microsoft.QLinearGlobalAveragePool": Arity::inputs(5), Requantised::global_pool;
    "com.microsoft.QLinearLeakyRelu": TWO.optional(3), Requantised::leaky_relu;
    "com.microsoft.QLinearMul": TWO.optional(6), plain(Requantised::Binary(Binary::Mul));
    "com.microsoft.QLinearSigmoid": TWO.optional(3), plain(Requantised::Unary(Unary::Sigmoid));
    "com.microsoft.QLinearSoftmax": TWO.optional(3), Requantised::softmax;
    "com.microsoft.QLinearWhere": Arity::inputs(9), plain(Requantised::Where);
    "com.microsoft.QuantizeLinear": TWO.optional(1), QuantizeLinear::new;
}
