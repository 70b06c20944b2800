//! Outputs that a session feeds back to inputs.

use std::sync::Arc;

use nervure_compile::Given;
use nervure_tensor::{Shape, error};

use crate::{Dim, Port, Result, Tensor, TensorView};

/// What one input is fed, when its caller leaves it out.
pub(crate) struct State {
    pub output: usize,
    pub value: Tensor,
    /// Whether it has been reset, so that the next run starts it again.
    pub is_blank: bool,
    /// What a variable, or an input with a default, starts as. Any other state starts as zeros.
    pub initial: Option<Arc<Tensor>>,
}

impl State {
    pub fn new(output: usize, initial: Option<Arc<Tensor>>) -> Self {
        Self { output, value: Tensor::default(), is_blank: true, initial }
    }

    pub fn set(&mut self, value: TensorView<'_>) -> Result<()> {
        self.value.assign(value).map(|()| self.is_blank = false)
    }

    /// Becomes its initial value, or else zeros. An open size of those is that of a given input with
    /// the same name for it, or else the first open size of any given input, or else 1.
    pub fn restart<'a>(
        &mut self,
        own: &Port,
        ports: &[Port],
        given: impl Fn(usize) -> Option<Given<'a>>,
    ) -> Result<()> {
        if let Some(initial) = &self.initial {
            return self.value.assign(initial.view());
        }
        let ty = own.dtype().zip(own.shape());
        let (dtype, dims) = ty.ok_or_else(|| {
            error!(InvalidInput, "{own} has no declared shape, so set its state first")
        })?;
        let open_sizes = || {
            let shapes = ports.iter().filter_map(|port| port.shape().zip(given(port.position())));
            shapes
                .flat_map(|(dims, given)| dims.iter().zip(given.shape))
                .filter(|(dim, _)| dim.known().is_none())
        };
        let size = |dim: &Dim| {
            let found =
                || open_sizes().find(|(other, _)| *other == dim).or_else(|| open_sizes().next());
            Ok(dim.known().unwrap_or_else(|| found().map_or(1, |(_, &size)| size)))
        };
        self.value.resize(dtype, &Shape::collect(dims.iter().map(size))?)?.fill(0);
        Ok(())
    }
}
