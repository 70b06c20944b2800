//! Matrix multiplication and other linear algebra.

mod det;
mod einsum;
mod equation;
mod fused;
mod gemm;
mod grouped;
mod matmul;

pub use gemm::Gemm;
pub use matmul::MatMul;

use nervure_graph::Arity;

use self::det::Det;
use self::einsum::Einsum;
use self::fused::{FusedGemm, FusedMatMul};
use self::grouped::GroupedMatMul;
use crate::catalogue::{ONE, THREE, TWO, catalogue, plain};

catalogue! {
    "Det": ONE, plain(Det);
    "Einsum": Arity::VARIADIC, Einsum::new;
    "Gemm": TWO.optional(1), Gemm::new;
    "GroupedMatMul": THREE.optional(1), GroupedMatMul::new;
    "MatMul": TWO, plain(MatMul::PLAIN);
    "com.microsoft.FusedGemm": TWO.optional(1), FusedGemm::new;
    "com.microsoft.FusedMatMul": TWO, FusedMatMul::new;
}
