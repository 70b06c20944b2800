//! The largest or smallest few elements.

use bevy_ecs::prelude::*;
use bytemuck::{Pod, pod_read_unaligned as read};
use nervure_graph::{
    Attributes, Evaluator, Lowering, Node, Operands, Operator, Results, Role, RowAxis, TensorType,
    Types, View,
};
use nervure_tensor::{DType, Result, ensure, with_element};

use super::gather_along;
use crate::dynamic::Along;
use crate::{emit, rules};

const SIGN: u64 = 1 << 63;

/// The extreme elements along an axis, as many as its second input says, and their positions.
///
/// They are always sorted. Of equal ones the earlier comes first, and NaN counts as the largest.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct TopK {
    /// The axis. A negative one counts from the end.
    pub axis: i64,
    /// Whether it takes the largest, rather than the smallest.
    pub largest: bool,
}

impl TopK {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        // Without it any order is right, the sorted one included.
        attributes.take::<bool>("sorted")?;
        Ok(Self {
            axis: attributes.take_or("axis", -1)?,
            largest: attributes.take_or("largest", true)?,
        })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }

    /// A key that ascends as floats come in the wanted order.
    fn float_key(self, x: f64) -> u64 {
        // Adding 0 makes the two zeros one.
        let bits = if x.is_nan() { !SIGN } else { (x + 0.0).to_bits() };
        self.unsigned_key(if bits & SIGN == 0 { bits | SIGN } else { !bits })
    }

    fn signed_key(self, x: i64) -> u64 {
        self.unsigned_key(x.cast_unsigned() ^ SIGN)
    }

    fn unsigned_key(self, x: u64) -> u64 {
        if self.largest { !x } else { x }
    }

    fn keys(self, lowering: &mut Lowering<'_>, values: &View) -> Result<View> {
        let (label, result) = ("sort keys".to_owned(), (DType::U64, values.shape()));
        match values.dtype() {
            DType::F32 => emit::zip(lowering, label, [values], result, move |[x]: [f32; 1]| {
                Ok(self.float_key(x.into()))
            }),
            DType::F64 => {
                emit::zip(lowering, label, [values], result, move |[x]| Ok(self.float_key(x)))
            }
            DType::U64 => {
                emit::zip(lowering, label, [values], result, move |[x]| Ok(self.unsigned_key(x)))
            }
            dtype if dtype.is_integer() => {
                let wide = emit::cast(lowering, values, DType::I64)?;
                emit::zip(lowering, label, [&wide], result, move |[x]| Ok(self.signed_key(x)))
            }
            dtype => Err(rules::unsupported(dtype)),
        }
    }
}

impl Operator for TopK {
    fn name(&self) -> &str {
        "TopK"
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut values, axis) = (node.input(0)?.clone(), self.resolve(node)?);
        let count = rules::length(node, 1)?;
        let fits =
            count.known().zip(values.dims[axis].known()).is_none_or(|(count, len)| count <= len);
        ensure!(fits, InvalidModel, "it can't take {count} along axis {axis} of {values}");
        values.dims[axis] = count;
        Ok([values.clone(), TensorType { dtype: DType::I64, ..values }].into_iter().collect())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        let key: Key = match node.dtype(0)? {
            DType::F32 => |own, bytes| own.float_key(read::<f32>(bytes).into()),
            DType::F64 => |own, bytes| own.float_key(read(bytes)),
            DType::U64 => |own, bytes| own.unsigned_key(read(bytes)),
            dtype => with_element!(
                dtype, T in [I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32]
                    => signed_key_of::<T>,
                else return None
            ),
        };
        let own = *self;
        Some(Box::new(move |operands, results, order| top(own, key, operands, results, order)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axis) = (lowering.input(0)?, self.resolve(&lowering.node())?);
        let (last, len) = (input.rank() - 1, input.shape()[axis]);
        let count = rules::settled(rules::length(&lowering.node(), 1)?.known())?;
        let keys = self.keys(lowering, &input.swapped(axis, last))?;
        let keys = lowering.dense(&keys)?;
        let positions = lowering.buffer(DType::I64, &[&keys.shape()[..last], &[count]].concat())?;
        let scratch = lowering.buffer(DType::U64, &[len, 2])?;
        lowering.step(
            format!("top {count} of {len}"),
            128 * keys.elements(),
            [&keys],
            [&positions, &scratch],
            move |io| {
                let pairs = io.output::<[u64; 2]>(1);
                for (keys, positions) in io.input(0).chunks(len).zip(io.output(0).chunks_mut(count))
                {
                    (0..).zip(keys).zip(&mut *pairs).for_each(|((i, &key), pair)| *pair = [key, i]);
                    // No two pairs are equal, so the sorts that don't allocate have one answer.
                    pairs.select_nth_unstable(count - 1).0.sort_unstable();
                    positions
                        .iter_mut()
                        .zip(&*pairs)
                        .for_each(|(position, pair)| *position = pair[1]);
                }
                Ok(())
            },
        );
        let positions = positions.swapped(axis, last);
        let values = gather_along(lowering, &input, &positions, axis)?;
        lowering.set_output(0, values)?;
        lowering.set_output(1, positions)
    }
}

type Key = fn(TopK, &[u8]) -> u64;

fn signed_key_of<T: Pod + Into<i64>>(own: TopK, bytes: &[u8]) -> u64 {
    own.signed_key(read::<T>(bytes).into())
}

fn top(
    own: TopK,
    key: Key,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
    order: &mut Vec<usize>,
) -> Result<()> {
    let (input, wanted) = (operands.tensor(0)?, operands.integer(1)?.unwrap_or(0));
    let (axis, size) = (rules::axis(own.axis, input.shape().len())?, input.dtype().size());
    let Along { blocks, len, bytes } = Along::of(&input, axis);
    ensure!((0..=len as i64).contains(&wanted), InvalidInput, "it can't take {wanted} of {len}");
    let (count, inner) = (wanted as usize, bytes / size);
    let shape = Along::spliced(input.shape(), axis..axis + 1, Some(count))?;
    results.shaped(0, input.dtype(), &shape)?;
    // The node may leave out the positions.
    if results.tensors.len() > 1 {
        results.shaped(1, DType::I64, &shape)?;
    }
    for (block, column) in (0..blocks * inner).map(|line| (line / inner, line % inner)) {
        let element =
            |i: usize| &input.as_bytes()[((block * len + i) * inner + column) * size..][..size];
        let rank = |&i: &usize| (key(own, element(i)), i);
        order.clear();
        order.extend(0..len);
        if count < len {
            order.select_nth_unstable_by_key(count, rank);
        }
        order[..count].sort_unstable_by_key(rank);
        for (place, &i) in order[..count].iter().enumerate() {
            let at = (block * count + place) * inner + column;
            for (result, value) in
                results.tensors.iter_mut().zip([element(i), &(i as i64).to_ne_bytes()])
            {
                result.bytes_mut()?[at * value.len()..][..value.len()].copy_from_slice(value);
            }
        }
    }
    Ok(())
}
