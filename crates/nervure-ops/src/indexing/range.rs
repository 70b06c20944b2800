//! Evenly spaced numbers.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Evaluator, Int, Lowering, Node, Operands, Operator, Results, Role, TensorType,
    Types,
};
use nervure_tensor::{DType, Result, bail, ensure, with_element};

use crate::{emit, rules};

/// Counts from its first input up to its second, in steps of its third.
///
/// Each float is `start + i * step`, worked out in `f64` and rounded to the type of the inputs.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Range;

/// The start and the step.
enum Terms {
    Whole([i64; 2]),
    Real([f64; 2]),
}

impl Range {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        match attributes.take_or("stash_type", DType::F32)? {
            DType::F32 | DType::F64 => Ok(Self),
            other => bail!(Unsupported, "with `stash_type` = {other}"),
        }
    }

    /// The terms and how many there are, if the inputs are known.
    fn resolve(node: &Node<'_>) -> Result<Option<(Terms, usize)>> {
        let dtype = rules::same_dtype(node.inputs())?;
        let (terms, len) = if dtype.is_float() {
            let [start, end, step] = [0, 1, 2].map(|position| rules::number(node, position));
            let (Some(start), Some(end), Some(step)) = (start?, end?, step?) else {
                return Ok(None);
            };
            let len = libm::ceil((end - start) / step);
            ensure!(
                len.is_finite(),
                InvalidModel,
                "it can't count from {start} to {end} by {step}"
            );
            (Terms::Real([start, step]), len as usize)
        } else {
            let [start, end, step] = [0, 1, 2].map(|position| rules::integer(node, position));
            let (Some(start), Some(end), Some(step)) = (start?, end?, step?) else {
                return Ok(None);
            };
            ensure!(step != 0, InvalidModel, "its step is 0");
            let reach = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
            (
                Terms::Whole([start, step]),
                reach.div_ceil(step.unsigned_abs()).try_into().unwrap_or(usize::MAX),
            )
        };
        Ok(Some((terms, len)))
    }
}

/// No term overflows, though a product on the way to it may.
fn term([start, step]: [i64; 2], position: usize) -> i64 {
    start.wrapping_add(step.wrapping_mul(position as i64))
}

impl Operator for Range {
    fn name(&self) -> &str {
        "Range"
    }

    fn role(&self, _: usize) -> Role {
        Role::Shape
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let counts_up = node.ints(0) == Some(vec![0]) && node.ints(2) == Some(vec![1]);
        let len = match (Self::resolve(node)?, node.values(1).as_deref()) {
            (Some((_, len)), _) => len.into(),
            (None, Some([Int::Size(size)])) if counts_up => size.clone(),
            _ => Dim::Unknown,
        };
        Ok(TensorType::new(node.input(0)?.dtype, [len]).into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        let (Terms::Whole(terms), len) = Self::resolve(node).ok()?? else { return None };
        Some((0..len).map(|i| Int::Known(term(terms, i))).collect())
    }

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        Some(Box::new(|operands, results, _| range(operands, results)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (terms, len) = rules::settled(Self::resolve(&lowering.node())?)?;
        let wide = match terms {
            Terms::Whole(terms) => {
                emit::generated(lowering, "range", (DType::I64, &[len]), move |i| term(terms, i))
            }
            Terms::Real([start, step]) => {
                emit::generated(lowering, "range", (DType::F64, &[len]), move |i| {
                    start + i as f64 * step
                })
            }
        }?;
        let result = emit::cast(lowering, &wide, lowering.node().input(0)?.dtype)?;
        lowering.set_output(0, result)
    }
}

fn range(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let dtype = operands.tensor(0)?.dtype();
    macro_rules! limits {
        ($T:ty) => {
            match [0, 1, 2].map(|position| operands.tensor(position)?.as_slice::<$T>()) {
                [Ok(&[start]), Ok(&[limit]), Ok(&[delta])] if delta != <$T>::default() => {
                    (start, limit, delta)
                }
                _ => bail!(
                    InvalidInput,
                    "it needs three scalars of one type, and a step that isn't 0"
                ),
            }
        };
    }
    with_element!(dtype, T in [I16: i16, I32: i32, I64: i64] => {
        let (start, limit, delta) = limits!(T);
        let reach = (i128::from(limit) - i128::from(start)) * i128::from(delta.signum());
        let len = reach.max(0).cast_unsigned().div_ceil(delta.unsigned_abs().into());
        let target = results.shaped(0, dtype, &[len.try_into().unwrap_or(usize::MAX)])?;
        let values = std::iter::successors(Some(start), |value| Some(value.wrapping_add(delta)));
        bytemuck::cast_slice_mut(target).iter_mut().zip(values).for_each(|(own, value)| *own = value);
    }, else with_element!(dtype, T in [F32: f32, F64: f64] => {
        let [start, limit, delta] = <[T; 3]>::from(limits!(T)).map(f64::from);
        let len = libm::ceil((limit - start) / delta);
        ensure!(!len.is_nan(), InvalidInput, "its limits give no length");
        let target = bytemuck::cast_slice_mut::<_, T>(results.shaped(0, dtype, &[len as usize])?);
        target.iter_mut().enumerate().for_each(|(position, own)| *own = (start + position as f64 * delta) as T);
    }, else return Err(rules::unsupported(dtype))));
    Ok(())
}
