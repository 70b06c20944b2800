//! The distinct elements or slices of a tensor.

use std::cmp::Ordering;

use bevy_ecs::prelude::*;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, Dim, Node, Operator, TensorType, Types};
use nervure_tensor::{DType, Result, Text, bf16, f16, with_element};

use super::filter::filtered;
use super::{Along, Evaluated, Operands, Results, evaluated};
use crate::rules;

/// Gives the distinct slices, where each first occurs, which one each slice is, and their counts.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub struct Unique {
    /// The axis. With none, the input is flattened first.
    pub axis: Option<i64>,
    /// Whether they come in ascending order, rather than as they first occur.
    pub is_sorted: bool,
}

impl Unique {
    pub(super) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take("axis")?, is_sorted: attributes.take_or("sorted", true)? })
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let input = operands.tensor(0)?;
        let flat = [input.shape().iter().product()];
        let shape = if self.axis.is_some() { input.shape() } else { &flat };
        let axis = rules::axis(self.axis.unwrap_or(0), shape.len())?;
        let (along, bytes) = (Along::new(shape, input.dtype().size(), axis), input.as_bytes());
        let order_of: fn(&[u8], &[u8]) -> Ordering = with_element!(input.dtype(), T in [
            F32: f32, F64: f64, F16: f16, BF16: bf16, Bool: u8, Text: Text,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => compare::<T>, else return Err(rules::unsupported(input.dtype())));
        let order = |a: usize, b: usize| {
            let pairs = along.spans(a..a + 1).zip(along.spans(b..b + 1));
            let mut orders = pairs.map(|(a, b)| order_of(&bytes[a], &bytes[b]));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };

        // `scratch` holds the sorted positions, and then the start and end of each run of equal
        // slices.
        results.ensure_fits(3 * along.len * size_of::<usize>())?;
        scratch.clear();
        scratch.resize(3 * along.len, 0);
        let (positions, runs) = scratch.split_at_mut(along.len);
        positions.iter_mut().zip(0..).for_each(|(position, number)| *position = number);
        positions.sort_unstable_by(|&a, &b| order(a, b).then(a.cmp(&b)));
        let (runs, mut count, mut start) = (runs.as_chunks_mut::<2>().0, 0, 0);
        for run in positions.chunk_by(|&a, &b| order(a, b).is_eq()) {
            runs[count] = [start, start + run.len()];
            (count, start) = (count + 1, start + run.len());
        }
        let runs = &mut runs[..count];
        if !self.is_sorted {
            runs.sort_unstable_by_key(|&[start, _]| positions[start]);
        }

        let firsts = runs.iter().map(|&[start, _]| positions[start]);
        let distinct = Along::spliced(shape, axis..axis + 1, Some(count))?;
        along.gather(bytes, firsts, results.shaped(0, input.dtype(), &distinct)?);
        for output in 1..results.tensors.len() {
            let len = if output == 2 { along.len } else { count };
            let list = cast_slice_mut::<_, i64>(results.shaped(output, DType::I64, &[len])?);
            for (number, &[start, end]) in runs.iter().enumerate() {
                match output {
                    1 => list[number] = positions[start] as i64,
                    2 => positions[start..end]
                        .iter()
                        .for_each(|&position| list[position] = number as i64),
                    _ => list[number] = (end - start) as i64,
                }
            }
        }
        Ok(())
    }
}

/// Compares two slices lexicographically. NaNs are equal to each other, and come last.
fn compare<T: Pod + PartialOrd>(a: &[u8], b: &[u8]) -> Ordering {
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    let order = |(a, b): (&T, &T)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
    let mut orders = cast_slice(a).iter().zip(cast_slice(b)).map(order);
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Operator for Unique {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let list = TensorType::new(DType::I64, [Dim::Unknown]);
        Ok(Types::from_iter([
            filtered(node.input(0)?, self.axis)?,
            list.clone(),
            list.clone(),
            list,
        ]))
    }

    evaluated!();
}
