//! Element-wise functions of any element types, over broadcast operands.
//!
//! An operand that isn't dense is brought into scratch space a block at a time. The function then
//! sees only adjacent elements, so it is one tight loop that the compiler can vectorise.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_tensor::{Result, Text};

use super::chain::{block_len, period};
use crate::walk::Walk;

/// The most bytes in a block of the widest operand.
const BLOCK_BYTES: usize = 4096;

/// A function from blocks of `N` operands to a block of results.
pub type Body<'a, const N: usize> = dyn Fn([&[u8]; N], &mut [u8]) -> Result<()> + 'a;

/// A traversal of `N` operands, planned for one shape.
#[derive(Clone, Debug)]
pub struct Zip<const N: usize> {
    operands: [Operand; N],
    /// The elements in a block.
    block: usize,
    /// The most elements that a block of any shape with no more elements has.
    capacity: usize,
}

#[derive(Clone, Debug)]
struct Operand {
    size: usize,
    /// This is `None` for a dense operand, which is read in place.
    walk: Option<Walk<1>>,
    /// Whether every block would load the same elements, so that only the first does.
    once: bool,
}

impl<const N: usize> Zip<N> {
    /// Plans for operands that are each given as an element size and strides over `shape`.
    pub fn new(shape: &[usize], operands: [(usize, &[isize]); N]) -> Self {
        let elements = shape.iter().product::<usize>();
        let limit = BLOCK_BYTES / operands.iter().fold(1, |widest, (size, _)| widest.max(*size));
        let periods = operands.iter().map(|(_, strides)| period(shape, strides));
        let longest =
            periods.filter(|period| elements > limit && (1..=limit).contains(period)).max();
        let block = block_len(longest.unwrap_or(1), limit);
        let operands = operands.map(|(size, strides)| {
            let walk = Walk::new(shape, [strides]);
            let is_dense = walk.is_one_run() && walk.run_strides() == [1];
            let once = block.is_multiple_of(period(shape, strides));
            Operand { size, walk: (!is_dense).then_some(walk), once }
        });
        Self { operands, block, capacity: elements.min(limit) }
    }

    /// The words of scratch space that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        self.operands.iter().map(|operand| self.words(operand)).sum()
    }

    /// The most scratch space that a shape with no more elements needs, whatever its strides.
    pub fn max_scratch_len(&self) -> usize {
        self.operands.iter().map(|operand| (self.capacity * operand.size).div_ceil(8)).sum()
    }

    fn words(&self, operand: &Operand) -> usize {
        operand.walk.as_ref().map_or(0, |_| (self.capacity * operand.size).div_ceil(8))
    }

    /// Has `body` fill the dense `target` with these `elements` of the result, given each operand's
    /// span. It stops at the first error.
    pub fn run(
        &self,
        inputs: [&[u8]; N],
        elements: Range<usize>,
        target: &mut [u8],
        scratch: &mut [u64],
        body: &Body<'_, N>,
    ) -> Result<()> {
        let Some(size) = target.len().checked_div(elements.len()) else { return Ok(()) };
        let is_dense = self.operands.iter().all(|operand| operand.walk.is_none());
        let block = if is_dense { elements.len() } else { self.block };
        for (number, target) in target.chunks_mut(block * size).enumerate() {
            let start = elements.start + number * block;
            let len = block.min(elements.end - start);
            let (mut blocks, mut free) = (inputs, &mut *scratch);
            for (block, operand) in blocks.iter_mut().zip(&self.operands) {
                let Some(walk) = &operand.walk else {
                    *block = &block[start * operand.size..][..len * operand.size];
                    continue;
                };
                let register;
                (register, free) = free.split_at_mut(self.words(operand));
                let register = &mut cast_slice_mut(register)[..len * operand.size];
                if number == 0 || !operand.once {
                    loader(operand.size)(walk, block, start, register);
                }
                *block = register;
            }
            body(blocks, target)?;
        }
        Ok(())
    }
}

fn loader(size: usize) -> fn(&Walk<1>, &[u8], usize, &mut [u8]) {
    match size {
        1 => load::<u8>,
        2 => load::<u16>,
        4 => load::<u32>,
        8 => load::<u64>,
        _ => load::<Text>,
    }
}

/// Fills a register with the elements of a walk, from the one numbered `start`.
fn load<T: Pod>(walk: &Walk<1>, source: &[u8], start: usize, register: &mut [u8]) {
    let (source, mut rest): (&[T], &mut [T]) = (cast_slice(source), cast_slice_mut(register));
    let (run_len, [stride]) = (walk.run_len(), walk.run_strides());
    let mut skipped = start % run_len;
    for [run] in walk.runs_from(start / run_len) {
        let (from, count) = (
            run.wrapping_add_signed(skipped as isize * stride),
            (run_len - skipped).min(rest.len()),
        );
        let target;
        (target, rest) = rest.split_at_mut(count);
        match stride {
            0 => target.fill(source[from]),
            1 if count > 8 => target.copy_from_slice(&source[from..][..count]),
            _ => {
                for (i, element) in target.iter_mut().enumerate() {
                    *element = source[from.wrapping_add_signed(i as isize * stride)];
                }
            }
        }
        if rest.is_empty() {
            return;
        }
        skipped = 0;
    }
}
