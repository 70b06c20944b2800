//! Outputs that a session feeds back to inputs.

use std::sync::Arc;

use nervure_dispatch::InputView;
use nervure_exec::Sizes;
use nervure_tensor::{Shape, error};

use crate::{Dim, Port, Result, Tensor, TensorView};

/// What one input is fed, when its caller leaves it out.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub output: usize,
    pub value: Tensor,
    /// Whether it has been reset, so that the next run starts it again.
    pub is_blank: bool,
    /// What a variable, or an input with a default, starts as. Any other state starts as zeros.
    pub initial: Option<Arc<Tensor>>,
    /// The axis along which runs add to it, if one is known.
    pub growing_axis: Option<usize>,
    /// For one that grows, its port's shape with the sizes that the output fixes, such as that of a head.
    pub refined: Option<Vec<Dim>>,
    /// Its shape, if its elements are [in place](crate::in_place) and `value` has only their type.
    pub in_place: Option<Shape>,
}

impl State {
    pub fn new(output: usize, initial: Option<Arc<Tensor>>) -> Self {
        Self { output, is_blank: true, initial, ..Self::default() }
    }

    pub fn set(&mut self, value: TensorView<'_>) -> Result<()> {
        self.value.assign(value).map(|()| (self.is_blank, self.in_place) = (false, None))
    }

    #[inline]
    pub fn view(&self) -> InputView<'_> {
        match &self.in_place {
            Some(shape) => InputView { dtype: self.value.dtype(), shape, bytes: &[] },
            None => InputView::from(&self.value),
        }
    }

    /// What is known of its shape, given the port that it feeds.
    pub fn dims<'a>(&'a self, fed: &'a Port) -> Option<&'a [Dim]> {
        self.refined.as_deref().or(fed.shape())
    }

    /// Keeps the first `len` items along an axis of a state that isn't in place.
    pub fn truncate(&mut self, axis: usize, len: usize) -> Result<()> {
        let (dtype, mut shape) = (self.value.dtype(), Sizes::from(self.value.shape()));
        if shape.get(axis).is_none_or(|&items| items <= len) {
            return Ok(());
        }
        let item = shape[axis + 1..].iter().product::<usize>() * dtype.size();
        let (old, bytes) =
            (std::mem::replace(&mut shape[axis], len) * item, self.value.bytes_mut()?);
        for block in 0..shape[..axis].iter().product() {
            bytes.copy_within(block * old..block * old + len * item, block * len * item);
        }
        self.value.resize(dtype, &shape).map(drop)
    }

    /// Whether an axis of its port's shape is a length that starts at 0, and not a batch. `is_named` says
    /// whether a run's inputs have an axis of the same name.
    pub fn starts_empty(&self, dims: &[Dim], axis: usize, is_named: bool) -> bool {
        let follows_batch = !is_named && dims[..axis].iter().any(|dim| dim.known().is_none());
        dims[axis].known().is_none()
            && self.growing_axis.map_or(follows_batch, |growing| growing == axis)
    }

    /// Resets the state to its initial value, or else to zeros. In those, a growing axis has size
    /// 0. Any other open axis takes the size of a provided input's axis of the same name, or else
    /// the first open size of any provided input, or else 1.
    pub fn restart<'a>(
        &mut self,
        fed: &Port,
        ports: &[Port],
        provided: impl Fn(usize) -> Option<InputView<'a>>,
    ) -> Result<()> {
        if let Some(initial) = &self.initial {
            return self.value.assign(initial.view());
        }
        let ty = fed.dtype().zip(self.dims(fed));
        let (dtype, dims) = ty.ok_or_else(|| {
            error!(InvalidInput, "{fed} has no declared shape, so set its state first")
        })?;
        let open_sizes = || {
            let shapes =
                ports.iter().filter_map(|port| port.shape().zip(provided(port.position())));
            shapes
                .flat_map(|(dims, input)| dims.iter().zip(input.shape))
                .filter(|(dim, _)| dim.known().is_none())
        };
        let size = |(axis, dim): (usize, &Dim)| {
            let named = open_sizes().find(|(other, _)| *other == dim);
            let open = || named.or_else(|| open_sizes().next()).map_or(1, |(_, &size)| size);
            let is_empty = self.starts_empty(dims, axis, named.is_some() && *dim != Dim::Unknown);
            Ok(if is_empty { 0 } else { dim.known().unwrap_or_else(open) })
        };
        let shape = Shape::collect(dims.iter().enumerate().map(size))?;
        self.value.resize(dtype, &shape)?.fill(0);
        Ok(())
    }
}
