//! State that stays where it is, such as a key-value cache or a convolution's history.
//!
//! The items of such a state lie one after another in the buffer of its output port. The caller has put
//! the old ones there, so joining new items to them only writes those. The new state is a tail of the
//! result, which the caller keeps by moving its start.

use nervure_tensor::{DType, NodeLabel, Result};

use super::PlanBuilder;
use crate::{Place, Size, Sizes, View};

/// An output that is fed back to an input, in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptState {
    /// The input's position.
    pub input: usize,
    /// The output's position.
    pub output: usize,
    /// The axis along which items are added.
    pub axis: usize,
}

pub(super) struct StateBuffer {
    state: KeptState,
    old: View,
    /// The old items and the new ones, once they have been joined.
    joined: Option<View>,
}

impl KeptState {
    /// The axes of a tensor of `rank`, as they lie in memory.
    pub fn order(self, rank: usize) -> Sizes {
        [self.axis].into_iter().chain((0..rank).filter(|&axis| axis != self.axis)).collect()
    }
}

impl PlanBuilder {
    /// The old items of a state.
    pub fn state(&mut self, state: KeptState, dtype: DType, dims: &[Size]) -> Result<View> {
        let order = state.order(dims.len());
        let items = self.buffer(
            Place::Output(state.output),
            dtype,
            order.iter().map(|&axis| dims[axis].clone()).collect(),
        )?;
        let positions = (0..dims.len())
            .map(|axis| order.iter().position(|&other| other == axis).expect("it has every axis"));
        let old = items.permuted(&Sizes::from_iter(positions));
        self.states.push(StateBuffer { state, old: old.clone(), joined: None });
        Ok(old)
    }

    /// Joins some views in place, if the first is the old items of a state.
    pub fn append(&mut self, parts: &[View], axis: usize, origin: &NodeLabel) -> Option<View> {
        let is_it = |buffer: &&mut StateBuffer| {
            buffer.old == parts[0] && buffer.state.axis == axis && buffer.joined.is_none()
        };
        let buffer = self.states.iter_mut().find(is_it)?;
        let total: Size = parts.iter().map(|part| &part.dims()[axis]).sum();
        let mut dims = parts[0].dims().to_vec();
        let mut start = std::mem::replace(&mut dims[axis], total);
        let joined = buffer
            .joined
            .insert(parts[0].with_axes(dims.into(), parts[0].open_strides().into()))
            .clone();
        let order = buffer.state.order(joined.rank());
        for part in &parts[1..] {
            let target = joined.cut(axis, &start, &part.dims()[axis], 1);
            self.copy_into(&part.permuted(&order), &target.permuted(&order), origin);
            start = start + &part.dims()[axis];
        }
        Some(joined)
    }

    /// How many bytes a run leaves in the buffer of a state, if `new` is a tail of its items.
    pub fn bytes_in_state(&self, state: KeptState, new: &View) -> Option<Size> {
        let joined = self.states.iter().find(|buffer| buffer.state == state)?.joined.as_ref()?;
        let axis = state.axis;
        let (total, len) = (&joined.dims()[axis], new.dims().get(axis)?);
        let tail = joined.cut(axis, total - len, len, 1);
        let mut axes = new
            .dims()
            .iter()
            .zip(tail.dims())
            .zip(new.open_strides().iter().zip(tail.open_strides()));
        let is_alike =
            new.rank() == tail.rank() && axes.all(|((a, b), (c, d))| a == b && (*a == 1 || c == d));
        (is_alike && (new.buffer, &new.offset) == (tail.buffer, &tail.offset))
            .then(|| joined.count() * joined.dtype().size())
    }
}
