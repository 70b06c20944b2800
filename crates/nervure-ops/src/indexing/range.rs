//! Evenly spaced numbers.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, sizes};
use nervure_graph::{Attributes, Dim, Int, Lowering, Node, Operator, Role, TensorType, Types};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, bail, ensure};

use crate::{HasShapeValues, ShapeValueRule, emit, rules};

/// Counts from its first input up to its second, in steps of its third.
///
/// Each float is `start + i * step`, worked out in `f64` and rounded to the type of the inputs.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Range;

/// The start and the step.
enum Progression {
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

    /// The start, the step and the count, if the inputs are integers and the start or the end is an
    /// open size.
    fn open(node: &Node<'_>) -> Option<(Size, i64, Size)> {
        let [start, end, step] = [0, 1, 2].map(|position| node.values(position)?.first()?.size());
        let (start, end, step) = (start?, end?, step?.known().filter(|&step| step != 0)?);
        let len =
            ((&end - &start) * step.signum()).at_least(0).over_rounding_up(step.checked_abs()?);
        start.known().and(end.known()).is_none().then_some((start, step, len))
    }

    /// The terms and how many there are, if the inputs are known.
    fn resolve(node: &Node<'_>) -> Result<Option<(Progression, usize)>> {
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
            (Progression::Real([start, step]), len as usize)
        } else {
            let [start, end, step] = [0, 1, 2].map(|position| rules::integer(node, position));
            let (Some(start), Some(end), Some(step)) = (start?, end?, step?) else {
                return Ok(None);
            };
            ensure!(step != 0, InvalidModel, "its step is 0");
            let reach = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
            let len = reach.div_ceil(step.unsigned_abs()).try_into().unwrap_or(usize::MAX);
            (Progression::Whole([start, step]), len)
        };
        Ok(Some((terms, len)))
    }
}

/// The term at a position. The product may overflow, but the wrapped sum is still right.
fn term([start, step]: [i64; 2], position: usize) -> i64 {
    start.wrapping_add(step.wrapping_mul(position as i64))
}

impl Operator for Range {
    fn role(&self, _: usize) -> Role {
        Role::Shape
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        rules::same_dtype(node.inputs())?;
        let len = match Self::open(node) {
            Some((.., len)) => len.into(),
            None => Self::resolve(node)?.map_or(Dim::Unknown, |(_, len)| len.into()),
        };
        Ok(TensorType::new(node.input(0)?.dtype, [len]).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let wide = if let Some((start, step, len)) = Self::open(&lowering.node()) {
            let (shape, first) = (sizes![len], start.known().unwrap_or(0));
            let terms = emit::generated(lowering, "range", (DType::I64, &shape), move |i| {
                term([first, step], i)
            })?;
            match start.known() {
                Some(_) => terms,
                None => {
                    let start = emit::number_of(lowering, &start, DType::I64)?;
                    emit::scalar_arithmetic(lowering, Binary::Add, [&terms, &start], &shape)?
                }
            }
        } else {
            match rules::known(Self::resolve(&lowering.node())?)? {
                (Progression::Whole(terms), len) => {
                    emit::generated(lowering, "range", (DType::I64, [len]), move |i| term(terms, i))
                }
                (Progression::Real([start, step]), len) => {
                    emit::generated(lowering, "range", (DType::F64, [len]), move |i| {
                        start + i as f64 * step
                    })
                }
            }?
        };
        emit::set_converted(lowering, &wide)
    }
}

impl ShapeValueRule for Range {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        Self::open(node).is_none().then_some(())?;
        let (Progression::Whole(terms), len) = Self::resolve(node).ok()?? else { return None };
        Some((0..len).map(|i| Int::Known(term(terms, i))).collect())
    }
}
