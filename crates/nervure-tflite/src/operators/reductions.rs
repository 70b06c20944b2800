//! Operators that work along whole axes.

use nervure_graph::Attributes;
use nervure_tensor::DType;

use super::arithmetic::{plain, real};
use super::{Family, Results};
use crate::translator::{Call, Size, Translator, emit, scalar};

pub const ALL: Family = &[
    ("ARG_MAX", |t, call| extreme(t, call, "ArgMax")),
    ("ARG_MIN", |t, call| extreme(t, call, "ArgMin")),
    ("CUMSUM", cumulative_sum),
    ("L2_NORMALIZATION", normalise),
    ("LOG_SOFTMAX", |t, call| plain::<1>(t, call, "LogSoftmax")),
    ("MEAN", |t, call| reduce(t, call, "ReduceMean")),
    ("REDUCE_ALL", |t, call| reduce(t, call, "ReduceMin")),
    ("REDUCE_ANY", |t, call| reduce(t, call, "ReduceMax")),
    ("REDUCE_MAX", |t, call| reduce(t, call, "ReduceMax")),
    ("REDUCE_MIN", |t, call| reduce(t, call, "ReduceMin")),
    ("REDUCE_PROD", |t, call| reduce(t, call, "ReduceProd")),
    ("SOFTMAX", softmax),
    ("SUM", |t, call| reduce(t, call, "ReduceSum")),
    ("TOPK_V2", top_k),
];

/// The smallest norm that a vector is divided by.
const MIN_LENGTH: f64 = 1e-6;

fn reduce(t: &mut Translator<'_>, call: &Call<'_>, key: &str) -> Results {
    let [x, axes] = call.exactly()?;
    let mut axes = t.sizes(axes)?;
    // An axis may be listed twice.
    if let Some(mut known) = axes.iter().map(|axis| axis.known()).collect::<Option<Vec<_>>>() {
        for axis in known.iter_mut().filter(|_| x.known_rank().is_some()) {
            *axis = x.axis(*axis)? as i64;
        }
        known.sort_unstable();
        known.dedup();
        axes = known.into_iter().map(Size::Known).collect();
    }
    let (mut values, dtype) = (t.real(x)?, x.real_dtype());
    if !axes.is_empty() {
        let working = match dtype {
            DType::Bool => DType::U8,
            // The sum may not fit the type, though the mean does.
            _ if key == "ReduceMean" && dtype.is_integer() => DType::I64,
            _ => dtype,
        };
        let numbers = t.cast(values, dtype, working)?;
        let reduced = emit!(t, key, [numbers, t.list(axes)?], keepdims = call.flag("keep_dims"));
        values = t.cast(reduced, working, dtype)?;
    }
    t.finish(call, values)
}

fn extreme(t: &mut Translator<'_>, call: &Call<'_>, key: &str) -> Results {
    let [x, axis] = call.exactly()?;
    let numbers =
        if x.dtype == DType::Bool { t.cast(x.tensor, x.dtype, DType::U8)? } else { x.tensor };
    let position = emit!(t, key, [numbers], axis = t.known_axis(axis)?, keepdims = false);
    Ok(vec![t.cast(position, DType::I64, call.output_dtype(0)?)?])
}

fn cumulative_sum(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([x, axis], exclusive) = (call.exactly()?, call.flag("exclusive"));
    let (values, axis) = (t.real(x)?, t.known_axis(axis)?);
    let sums =
        emit!(t, "CumSum", [values, axis], exclusive = exclusive, reverse = call.flag("reverse"));
    t.finish(call, sums)
}

fn normalise(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [x]| {
        let least = scalar(call.input(0)?.real_dtype(), MIN_LENGTH)?;
        Ok(emit!(t, "Div", [x, emit!(t, "Max", [emit!(t, "ReduceL2", [x, [-1]]), least])]))
    })
}

fn softmax(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [mut x]| {
        let beta = call.float("beta");
        if beta != 1.0 {
            x = emit!(t, "Mul", [x, scalar(call.input(0)?.real_dtype(), beta.into())?]);
        }
        Ok(emit!(t, "Softmax", [x]))
    })
}

fn top_k(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, count] = call.exactly()?;
    let count = t.only_size(count, "count")?;
    let count = t.list([count])?;
    let found = t.operator("TopK", Attributes::new(), [x.tensor, count], 2)?;
    Ok(vec![found[0], t.cast(found[1], DType::I64, call.output_dtype(1)?)?])
}
