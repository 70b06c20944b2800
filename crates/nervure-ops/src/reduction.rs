//! Operators that combine the elements along some axes: reductions, scans, softmax and losses.

mod arg_extreme;
mod cumulative;
mod hardmax;
mod loss;
pub(crate) mod reduce;
pub(crate) mod softmax;

pub use arg_extreme::ArgExtreme;
pub use reduce::Reduce;
pub use softmax::Softmax;

use nervure_kernels::pointwise::Binary;

use self::cumulative::{Cumulative, LogCumSumExp};
use self::hardmax::Hardmax;
use self::loss::Loss;
use self::reduce::Reducer;
use crate::catalogue::{ONE, TWO, catalogue};

catalogue! {
    "ArgMax": ONE, |attributes| ArgExtreme::new(true, attributes);
    "ArgMin": ONE, |attributes| ArgExtreme::new(false, attributes);
    "CumProd": TWO, |attributes| Cumulative::new(Binary::Mul, attributes);
    "CumSum": TWO, |attributes| Cumulative::new(Binary::Add, attributes);
    "Hardmax": ONE, Hardmax::new;
    "LogCumSumExp": ONE, LogCumSumExp::new;
    "LogSoftmax": ONE, |attributes| Softmax::new(true, attributes);
    "NegativeLogLikelihoodLoss": TWO.optional(1), |attributes| Loss::new(false, attributes);
    "ReduceL1": ONE.optional(1), |attributes| Reduce::new(Reducer::L1, attributes);
    "ReduceL2": ONE.optional(1), |attributes| Reduce::new(Reducer::L2, attributes);
    "ReduceLogSum": ONE.optional(1), |attributes| Reduce::new(Reducer::LogSum, attributes);
    "ReduceLogSumExp": ONE.optional(1), |attributes| Reduce::new(Reducer::LogSumExp, attributes);
    "ReduceMax": ONE.optional(1), |attributes| Reduce::new(Reducer::Max, attributes);
    "ReduceMean": ONE.optional(1), |attributes| Reduce::new(Reducer::Mean, attributes);
    "ReduceMin": ONE.optional(1), |attributes| Reduce::new(Reducer::Min, attributes);
    "ReduceProd": ONE.optional(1), |attributes| Reduce::new(Reducer::Prod, attributes);
    "ReduceSum": ONE.optional(1), |attributes| Reduce::new(Reducer::Sum, attributes);
    "ReduceSumSquare": ONE.optional(1), |attributes| Reduce::new(Reducer::SumSquare, attributes);
    "Softmax": ONE, |attributes| Softmax::new(false, attributes);
    "SoftmaxCrossEntropyLoss": TWO.optional(1).outputs(2), |attributes| Loss::new(true, attributes);
}
