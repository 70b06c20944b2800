//! Checking inputs against what a model declares.

use nervure_graph::{TensorType, Terminal};
use nervure_tensor::{DType, Result, bail, ensure, join};

use super::Dispatcher;
use crate::InputView;

impl Dispatcher {
    fn declared_inputs(&self) -> &[Terminal] {
        self.batched_inputs.as_deref().unwrap_or(self.graph().main().inputs())
    }

    /// Checks inputs against what the model declares.
    pub fn check<'a>(&self, input: impl Fn(usize) -> InputView<'a>) -> Result<()> {
        let ports = if self.is_inner { 0 } else { self.graph().main().inputs().len() };
        (0..ports).try_for_each(|port| self.check_input(port, input(port)))
    }

    /// Checks the input at `port` against what the model declares.
    pub fn check_input(&self, port: usize, input: InputView<'_>) -> Result<()> {
        let names = &self.declared_inputs()[port].names;
        self.ensure_declared(port, input)
            .map_err(|error| error.with_port(true, port, names.first()))
    }

    fn ensure_declared(&self, port: usize, input: InputView<'_>) -> Result<()> {
        let InputView { dtype, shape, .. } = input;
        let Terminal { tensor, declared, .. } = &self.declared_inputs()[port];
        let name = || self.graph().describe_tensor(*tensor);
        if declared.is_optional && dtype == DType::Absent {
            return Ok(());
        }
        if let Some(needed) = declared.dtype.filter(|&needed| needed != dtype) {
            bail!(InvalidInput, "input {} holds {dtype}, but the model needs {needed}", name());
        }
        let Some(dims) = &declared.dims else { return Ok(()) };
        let mut sizes = dims.iter().zip(shape);
        let fits = dims.len() == shape.len()
            && sizes.all(|(dim, &size)| dim.known().is_none_or(|needed| needed == size));
        ensure!(
            fits,
            InvalidInput,
            "input {} has shape {shape:?}, but the model needs [{}]",
            name(),
            join(dims)
        );
        Ok(())
    }

    pub(super) fn describe(&self, inputs: &[InputView<'_>]) -> String {
        let tensor = |port: usize| match &self.unit.segment {
            Some(segment) => segment.inputs[port].tensor,
            None => self.graph().main().inputs()[port].tensor,
        };
        // A language model has two caches for each layer, which would bury the cause.
        const MAX_DESCRIBED: usize = 8;
        let described = inputs.iter().enumerate().take(MAX_DESCRIBED).map(|(port, input)| {
            let ty = TensorType::new(input.dtype, input.shape.iter().copied());
            format!("{} as {ty}", self.graph().describe_tensor(tensor(port)))
        });
        let others = inputs.len().checked_sub(MAX_DESCRIBED).filter(|&others| others > 0);
        join(described.chain(others.map(|others| format!("and {others} more"))))
    }
}
