//! An attention's cache, and any margins along its axes.

use nervure_exec::Io;
use nervure_graph::{Lowering, Margin, Node, View};
use nervure_tensor::{DType, Result, Tensor};

use super::heads::product;
use crate::emit;
use crate::spatial::conv::known_shape;

/// The inputs of an attention that have axes of steps. The queries are the first.
pub struct Stepped<'a> {
    /// The keys and the values.
    pub pair: [usize; 2],
    /// Those that broadcast to the scores.
    pub terms: &'a [usize],
    /// The cache's keys, which its values follow, if it has one.
    pub past: Option<usize>,
}

impl Stepped<'_> {
    /// How it works along an axis. Its outputs are the result, the keys, the values and the scores.
    /// `packed` has the numbers of query heads and of key heads, for inputs with no axis for those.
    pub fn margin(
        &self,
        node: &Node<'_>,
        (position, axis): (usize, usize),
        output: usize,
        packed: [Option<usize>; 2],
    ) -> Option<Margin> {
        let steps = |position| Some((position, node.optional(position)?.rank().checked_sub(2)?));
        let is_term = self.terms.contains(&position);
        let (rank, is_per_query) = (node.optional(position)?.rank(), position == 0 || is_term);
        if axis + 1 == rank {
            return if is_term {
                Some(Margin::unfilled(None))
            } else {
                self.along_width(node, position, output, packed)
            };
        }
        if axis + 3 == rank && (rank == 4 || is_term) {
            let is_carried = is_per_query == matches!(output, 0 | 3);
            let least = usize::from(!is_per_query);
            return Some(Margin { least, ..Margin::unfilled(is_carried.then_some(1)) });
        }
        (steps(position)?.1 == axis).then_some(())?;
        if is_per_query {
            let axes = [Some(node.output(0)?.rank() - 2), None, None, Some(2)];
            return Some(Margin::unfilled(axes[output]));
        }
        let cache = self.past.map(|past| [past, past + 1]);
        let side = |own: [usize; 2]| own.iter().position(|&own| own == position);
        let partner = match side(self.pair) {
            Some(side) => cache.map(|cache| cache[side]),
            None => Some(self.pair[side(cache?)?]),
        };
        let margin = Margin::unfilled([None, Some(2), Some(2), Some(3)][output]);
        Some(Margin { joined: partner.and_then(steps), ..margin })
    }

    fn along_width(
        &self,
        node: &Node<'_>,
        position: usize,
        output: usize,
        packed: [Option<usize>; 2],
    ) -> Option<Margin> {
        let parts = |own: usize| {
            if node.optional(own)?.rank() == 3 { packed[usize::from(own > 0)] } else { Some(1) }
        };
        let is_values =
            position == self.pair[1] || self.past.is_some_and(|past| position == past + 1);
        let (axis, made) = match (output, is_values) {
            (0, true) => (Some(node.optional(0)?.rank() - 1), parts(0)?),
            (1, false) | (2, true) => (Some(3), 1),
            _ => (None, 1),
        };
        Some(Margin::unfilled(axis).in_parts(parts(position)?, made))
    }

    /// How many keys a run has, with its cache.
    pub fn keys(&self, lowering: &Lowering<'_>) -> Result<KeyCount> {
        let part = |position| {
            let shape = known_shape(&lowering.node(), position)?;
            Ok((shape[shape.len() - 2], lowering.extents(position).of(shape.len() - 2)))
        };
        Ok(KeyCount([self.past.map_or(Ok((0, None)), part)?, part(self.pair[0])?]))
    }

    /// How many of those are the cache's.
    pub fn cached(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let Some(past) = self.past else { return lowering.constant(Tensor::scalar(0i64)) };
        let (keys, extents) = (lowering.input(past)?, lowering.extents(past));
        emit::count(lowering, (&keys, &extents), &[2], 1, DType::I64)
    }

    /// Puts the cache, if there is one, ahead of some new keys and values.
    pub fn after_past(&self, lowering: &mut Lowering<'_>, new: [View; 2]) -> Result<[View; 2]> {
        let (Some(past), [keys, values]) = (self.past, &new) else { return Ok(new) };
        let mut joined = |position, new| {
            let (past, extents) = (lowering.input(position)?, lowering.extents(position));
            emit::appended(lowering, (&past, &extents), new, 2)
        };
        Ok([joined(past, keys)?, joined(past + 1, values)?])
    }
}

/// The room for a cache's keys and for the new ones, each with its length if it has a margin.
#[derive(Clone, Copy)]
pub struct KeyCount([(usize, Option<usize>); 2]);

impl KeyCount {
    pub fn varies(self) -> bool {
        self.0.iter().any(|own| own.1.is_some())
    }

    pub fn in_run(self, io: &Io<'_>) -> usize {
        self.0.iter().map(|&(room, length)| length.map_or(room, |own| io.length(own))).sum()
    }

    /// A view with `value` past the last key, along an axis.
    fn filled(
        self,
        lowering: &mut Lowering<'_>,
        view: View,
        axis: usize,
        value: f64,
    ) -> Result<View> {
        match self.varies() {
            true => lowering.fill_margin(view, (axis, move |io: &Io<'_>| self.in_run(io)), value),
            false => Ok(view),
        }
    }

    /// The weights that `softmax` makes of some scores, and their product with the values.
    pub fn weigh(
        self,
        lowering: &mut Lowering<'_>,
        [scores, values]: [View; 2],
        softmax: impl FnOnce(&mut Lowering<'_>, &View) -> Result<View>,
    ) -> Result<[View; 2]> {
        let scores = self.filled(lowering, scores, 3, f64::NEG_INFINITY)?;
        // With no key at all, the margin's weights would be NaNs.
        let weights =
            softmax(lowering, &scores).and_then(|own| self.filled(lowering, own, 3, 0.0))?;
        let values = self.filled(lowering, values, 2, 0.0)?;
        product(lowering, &weights, &values).map(|result| [weights, result])
    }
}
