//! Lists of tensors.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Node, Operator, TensorType, Types};
use nervure_tensor::{DType, Result, TensorView, bail, ensure, error};

use super::{Along, Evaluated, Operands, Results, evaluated};
use crate::rules;

/// Makes, changes or reads a sequence. A negative position or axis counts from the end.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub enum Sequence {
    At,
    Concat { axis: i64, adds_axis: bool },
    Construct,
    Empty,
    Erase,
    Insert,
    Length,
    Split { axis: i64, keeps_axis: bool },
}

impl Sequence {
    pub(super) fn concat(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Concat {
            axis: attributes.require("axis")?,
            adds_axis: attributes.take_or("new_axis", false)?,
        })
    }

    pub(super) fn empty(attributes: &mut Attributes) -> Result<Self> {
        // Each item carries its own type.
        attributes.take::<DType>("dtype").map(|_| Self::Empty)
    }

    pub(super) fn split(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Split {
            axis: attributes.take_or("axis", 0)?,
            keeps_axis: attributes.take_or("keepdims", true)?,
        })
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        _: &mut Vec<usize>,
    ) -> Result<()> {
        let items = || operands.any(0)?.items();
        // The position that an input gives, which may be the length itself if `past` is 1.
        let position = |input: usize, past: usize| {
            let len = items()?.count();
            let given = operands.integer(input)?.unwrap_or((len + past) as i64 - 1);
            let position = usize::try_from(if given < 0 { given + len as i64 } else { given }).ok();
            position.filter(|&at| at < len + past).ok_or_else(|| {
                error!(InvalidInput, "position {given} is out of range for {len} items")
            })
        };
        match self {
            Self::At => results.copy(0, items()?.nth(position(1, 0)?).expect("it is in range")),
            Self::Concat { axis, adds_axis } => concat(items()?, axis, adds_axis, results),
            Self::Construct | Self::Empty => {
                collect((0..operands.count).map(|input| operands.tensor(input)), results)
            }
            Self::Erase => {
                let at = position(1, 0)?;
                collect(items()?.take(at).chain(items()?.skip(at + 1)).map(Ok), results)
            }
            Self::Insert => {
                let (at, item) = (position(2, 1)?, operands.tensor(1)?);
                collect(items()?.take(at).chain([item]).chain(items()?.skip(at)).map(Ok), results)
            }
            Self::Length => results.copy(0, TensorView::new(&[], &[items()?.count() as i64])?),
            Self::Split { axis, keeps_axis } => split(operands, axis, keeps_axis, results),
        }
    }
}

fn collect<'a>(
    items: impl Iterator<Item = Result<TensorView<'a>>>,
    results: &mut Results<'_>,
) -> Result<()> {
    results.shaped(0, DType::Sequence, &[0])?;
    let mut shared = None;
    for item in items {
        let (item, dtype) = item.map(|item| (item, item.dtype()))?;
        let first = *shared.get_or_insert(dtype);
        ensure!(first == dtype, InvalidInput, "a sequence can't mix {first} and {dtype}");
        results.pushed(0, dtype, item.shape())?.copy_from_slice(item.as_bytes());
    }
    Ok(())
}

fn concat<'a>(
    items: impl Iterator<Item = TensorView<'a>> + Clone,
    axis: i64,
    adds_axis: bool,
    results: &mut Results<'_>,
) -> Result<()> {
    let Some(first) = items.clone().next() else { bail!(InvalidInput, "the sequence is empty") };
    let axis = rules::axis(axis, first.shape().len() + usize::from(adds_axis))?;
    let joined = axis..axis + usize::from(!adds_axis);
    let len = |item: &TensorView<'_>| item.shape()[joined.clone()].iter().product::<usize>();
    let others = |item: &TensorView<'_>| Along::spliced(item.shape(), joined.clone(), None);
    for item in items.clone() {
        let fits = (item.dtype(), item.shape().len()) == (first.dtype(), first.shape().len())
            && others(&item) == others(&first);
        ensure!(
            fits,
            InvalidInput,
            "shapes {:?} and {:?} can't be joined along axis {axis}",
            first.shape(),
            item.shape()
        );
    }
    let total = items.clone().map(|item| len(&item)).sum();
    let shape = Along::spliced(first.shape(), joined.clone(), Some(total))?;
    let along = Along::new(&shape, first.dtype().size(), axis);
    let whole = results.shaped(0, first.dtype(), &shape)?;
    items.fold(0, |start, item| {
        along.write(whole, start..start + len(&item), item.as_bytes());
        start + len(&item)
    });
    Ok(())
}

fn split(
    operands: &Operands<'_>,
    axis: i64,
    keeps_axis: bool,
    results: &mut Results<'_>,
) -> Result<()> {
    let whole = operands.tensor(0)?;
    let axis = rules::axis(axis, whole.shape().len())?;
    let along = Along::of(&whole, axis);
    let is_list = operands.optional(1).is_some_and(|sizes| !sizes.shape().is_empty());
    let keeps_axis = keeps_axis || operands.optional(1).is_some();
    results.shaped(0, DType::Sequence, &[0])?;

    let mut start = 0;
    let mut push = |size: i64| {
        let end =
            usize::try_from(size).ok().map(|size| start + size).filter(|&end| end <= along.len);
        let end =
            end.ok_or_else(|| error!(InvalidInput, "the sizes don't add up to {}", along.len))?;
        let shape =
            Along::spliced(whole.shape(), axis..axis + 1, keeps_axis.then_some(end - start))?;
        along.read(whole.as_bytes(), start..end, results.pushed(0, whole.dtype(), &shape)?);
        start = end;
        Ok(())
    };
    if is_list {
        operands.integers(1)?.into_iter().flatten().try_for_each(&mut push)?;
    } else {
        let (size, len) = (operands.integer(1)?.unwrap_or(1), along.len as i64);
        ensure!(size > 0, InvalidInput, "it can't split into parts of {size}");
        (0..len).step_by(size as usize).try_for_each(|from| push(size.min(len - from)))?;
    }
    ensure!(start == along.len, InvalidInput, "the sizes don't add up to {}", along.len);
    Ok(())
}

impl Operator for Sequence {
    fn name(&self) -> &str {
        match self {
            Self::At => "SequenceAt",
            Self::Concat { .. } => "ConcatFromSequence",
            Self::Construct => "SequenceConstruct",
            Self::Empty => "SequenceEmpty",
            Self::Erase => "SequenceErase",
            Self::Insert => "SequenceInsert",
            Self::Length => "SequenceLength",
            Self::Split { .. } => "SplitToSequence",
        }
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(match self {
            Self::At | Self::Concat { .. } => Types::default(),
            Self::Length => TensorType::new(DType::I64, None::<Dim>).into(),
            _ => TensorType::new(DType::Sequence, [Dim::Unknown]).into(),
        })
    }

    evaluated!();
}
