//! State that is updated in place, such as a key-value cache or a convolution's history.
//!
//! The state's items lie one after another in the buffer of its output port. The caller has put the
//! old ones there, so a `Concat` only has to write the new ones after them. The new state is a tail
//! of the result, which the caller keeps by moving the buffer's start.

use nervure_tensor::{DType, NodeLabel, Result};

use super::PlanBuilder;
use crate::{Place, Size, Sizes, View};

/// An output that is fed back to an input without being copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlaceState {
    /// The input's position.
    pub input: usize,
    /// The output's position.
    pub output: usize,
    /// The axis along which items are added.
    pub axis: usize,
}

pub(super) struct StateBuffer {
    state: InPlaceState,
    old: View,
    /// The old items and the new ones, once they have been joined.
    joined: Option<View>,
}

/// The order in memory of a state's axes: the growing axis first, and then the others.
fn memory_order(growing: usize, rank: usize) -> Sizes {
    [growing].into_iter().chain((0..rank).filter(|&axis| axis != growing)).collect()
}

impl PlanBuilder {
    /// Adds the buffer of an in-place state, and returns a view of the items that it holds already.
    pub fn state(&mut self, state: InPlaceState, dtype: DType, dims: &[Size]) -> Result<View> {
        let order = memory_order(state.axis, dims.len());
        let dims_in_memory = order.iter().map(|&axis| dims[axis].clone()).collect();
        let items = self.buffer(Place::Output(state.output), dtype, dims_in_memory)?;
        let positions = (0..dims.len())
            .map(|axis| order.iter().position(|&other| other == axis).expect("it has every axis"));
        let old = items.permuted(&Sizes::from_iter(positions));
        self.states.push(StateBuffer { state, old: old.clone(), joined: None });
        Ok(old)
    }

    /// Makes room for `count` more items, if `old` is an in-place state that grows along `axis`. It returns
    /// a view of all the items, whose new ones the caller must write.
    pub fn extend_state(&mut self, old: &View, axis: usize, count: &Size) -> Option<View> {
        let is_match = |buffer: &&mut StateBuffer| {
            buffer.old == *old && buffer.state.axis == axis && buffer.joined.is_none()
        };
        let buffer = self.states.iter_mut().find(is_match)?;
        let mut dims = old.dims().to_vec();
        dims[axis] = &dims[axis] + count;
        Some(buffer.joined.insert(old.with_axes(dims.into(), old.open_strides().into())).clone())
    }

    /// Concatenates views in place, if the first is an in-place state that grows along `axis`.
    pub fn append(&mut self, parts: &[View], axis: usize, origin: &NodeLabel) -> Option<View> {
        let (old, new) = parts.split_first()?;
        let joined =
            self.extend_state(old, axis, &new.iter().map(|part| &part.dims()[axis]).sum())?;
        let (order, mut start) = (memory_order(axis, joined.rank()), old.dims()[axis].clone());
        for part in new {
            let target = joined.cut(axis, &start, &part.dims()[axis], 1);
            self.copy_into(&part.permuted(&order), &target.permuted(&order), origin);
            start = start + &part.dims()[axis];
        }
        Some(joined)
    }

    /// How many bytes a run leaves in the buffer of a state, if `new` is a tail of its items.
    pub fn bytes_in_state(&self, state: InPlaceState, new: &View) -> Option<Size> {
        let joined = self.states.iter().find(|buffer| buffer.state == state)?.joined.as_ref()?;
        let axis = state.axis;
        let (total, len) = (&joined.dims()[axis], new.dims().get(axis)?);
        let tail = joined.cut(axis, total - len, len, 1);
        // Sizes that other inputs gave may be equal without being the same expression.
        let is_same = |a: &Size, b: &Size| {
            a == b || (a.example() == b.example() && a.equals(b).decide() == Some(true))
        };
        let is_alike = |axis: usize| {
            is_same(&new.dims()[axis], &tail.dims()[axis])
                && (new.dims()[axis] == 1
                    || is_same(&new.open_strides()[axis], &tail.open_strides()[axis]))
        };
        let is_tail = (new.buffer, new.rank()) == (tail.buffer, tail.rank())
            && (0..new.rank()).all(is_alike)
            && is_same(&new.offset, &tail.offset);
        is_tail.then(|| joined.count() * joined.dtype().size())
    }
}
