//! Plain loops, for the element types that have no vector kernel.

use bytemuck::Pod;
use nervure_graph::{Lowering, View};
use nervure_kernels::cast::converter;
use nervure_kernels::pointwise::Binary;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, bail, ensure, error, with_element};

use crate::rules::unsupported;

/// Roughly what one element of a plain loop costs, in vector multiply-adds.
const ELEMENT_WORK: usize = 32;

/// Converts to another element type.
pub fn cast(lowering: &mut Lowering<'_>, view: &View, to: DType) -> Result<View> {
    if view.dtype() == to {
        return Ok(view.clone());
    }
    let (source, result) = (lowering.dense(view)?, lowering.buffer(to, view.shape())?);
    let convert = converter(view.dtype(), to)
        .ok_or_else(|| error!(Unsupported, "it can't convert {} to {to}", view.dtype()))?;
    lowering.step(
        format!("cast to {to}"),
        8 * result.elements(),
        [&source],
        [&result],
        move |io| {
            convert(io.input(0), io.output(0));
            Ok(())
        },
    );
    Ok(result)
}

/// Applies a function to `N` views of `T` that broadcast to `shape`. `O` stores the result's type.
pub fn zip<T: Pod, O: Pod, const N: usize>(
    lowering: &mut Lowering<'_>,
    label: String,
    inputs: [&View; N],
    (dtype, shape): (DType, &[usize]),
    function: impl Fn([T; N]) -> Result<O> + Send + Sync + 'static,
) -> Result<View> {
    let (inputs, result) =
        (inputs.map(|input| input.broadcast(shape)), lowering.buffer(dtype, shape)?);
    let walk = Walk::new(shape, inputs.each_ref().map(View::strides));
    lowering.step(label, ELEMENT_WORK * result.elements(), &inputs, [&result], move |io| {
        let inputs: [&[T]; N] = std::array::from_fn(|position| io.input(position));
        let mut results = io.output(0).iter_mut();
        walk.offsets().try_for_each(|offsets| {
            let result =
                function(std::array::from_fn(|position| inputs[position][offsets[position]]))?;
            *results.next().expect("one result an element") = result;
            Ok(())
        })
    });
    Ok(result)
}

/// Combines two views of integers, or of `f64`, that broadcast to `shape`.
pub fn scalar_arithmetic(
    lowering: &mut Lowering<'_>,
    op: Binary,
    inputs: [&View; 2],
    shape: &[usize],
) -> Result<View> {
    fn typed<T: Number>(
        lowering: &mut Lowering<'_>,
        op: Binary,
        inputs: [&View; 2],
        shape: &[usize],
    ) -> Result<View> {
        let dtype = inputs[0].dtype();
        zip(lowering, format!("{dtype} {op:?}"), inputs, (dtype, shape), move |[a, b]| {
            T::apply(op, a, b)
        })
    }
    match inputs[0].dtype() {
        DType::F64 => typed::<f64>(lowering, op, inputs, shape),
        dtype => {
            with_element!(dtype, T in integers => typed::<T>(lowering, op, inputs, shape), else Err(unsupported(dtype)))
        }
    }
}

/// An element type with arithmetic. Integers wrap, and divide toward zero.
pub trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn apply(op: Binary, a: Self, b: Self) -> Result<Self>;
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline]
            fn apply(op: Binary, a: Self, b: Self) -> Result<Self> {
                Ok(match op {
                    Binary::Add => a.wrapping_add(b),
                    Binary::Sub => a.wrapping_sub(b),
                    Binary::Mul => a.wrapping_mul(b),
                    Binary::Div => {
                        ensure!(b != 0, InvalidInput, "an integer is divided by zero");
                        a.wrapping_div(b)
                    }
                    Binary::Pow => match u32::try_from(i128::from(b)) {
                        Ok(exponent) => a.wrapping_pow(exponent),
                        Err(_) => bail!(InvalidInput, "an integer is raised to the power {b}"),
                    },
                    Binary::Min => a.min(b),
                    Binary::Max => a.max(b),
                    Binary::PRelu => if a < Self::ZERO { a.wrapping_mul(b) } else { a },
                })
            }
        }
    )+};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

impl Number for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const LOWEST: Self = Self::NEG_INFINITY;
    const HIGHEST: Self = Self::INFINITY;

    #[inline]
    fn apply(op: Binary, a: Self, b: Self) -> Result<Self> {
        Ok(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Pow => libm::pow(a, b),
            Binary::Min if b < a || b.is_nan() => b,
            Binary::Max if b > a || b.is_nan() => b,
            Binary::PRelu if a < 0.0 => a * b,
            Binary::Min | Binary::Max | Binary::PRelu => a,
        })
    }
}
