//! Adding, removing and renaming inputs and outputs.

use std::sync::Arc;

use nervure_tensor::{ensure, error, join};

use super::Builder;
use crate::graph::{Id, Overridable, TensorId, TensorType, Terminal};
use crate::{DType, Dim, Result};

/// Inputs, outputs and names.
impl Builder {
    /// Adds an input after the others.
    #[track_caller]
    pub fn input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Result<TensorId> {
        let ty = TensorType::new(dtype, shape);
        self.located(|builder| {
            builder.ensure_free(name, None)?;
            ty.check_limits()?;
            let tensor = builder.graph.add_tensor(builder.main_id(), Some(name));
            builder.graph.add_input(tensor, ty.into()).map(|()| tensor)
        })
    }

    /// Makes any tensor an output, after the others. With `None`, it has no name.
    #[track_caller]
    pub fn output<'a>(&mut self, name: impl Into<Option<&'a str>>, tensor: TensorId) -> Result<()> {
        let name = name.into();
        self.located(|builder| {
            builder.check(tensor)?;
            name.map_or(Ok(()), |name| builder.ensure_free(name, Some(tensor)))?;
            builder.graph.add_output(tensor, builder.declaration(tensor));
            builder.graph.edit_ports(builder.main_id(), |_, outputs| {
                outputs.last_mut().expect("it was just added").names =
                    Vec::from_iter(name.map(Arc::from));
            });
            Ok(())
        })
    }

    /// Removes an output. What only it needed is no longer computed or saved.
    #[track_caller]
    pub fn remove_output(&mut self, name: &str) -> Result<()> {
        self.located(|builder| {
            let port = position(builder.main().outputs(), name, "output")?;
            builder.graph.edit_ports(builder.main_id(), |_, outputs| _ = outputs.remove(port));
            Ok(())
        })
    }

    /// Removes an input that nothing reads. One that has a default becomes that constant.
    #[track_caller]
    pub fn remove_input(&mut self, name: &str) -> Result<()> {
        self.located(|builder| {
            let has_default = |&tensor: &TensorId| builder.get::<Overridable>(tensor).is_some();
            if let Some(tensor) = builder.tensor(name).ok().filter(has_default) {
                builder.graph.world_mut().entity_mut(tensor.entity()).remove::<Overridable>();
                return Ok(());
            }
            let port = position(builder.main().inputs(), name, "input")?;
            let tensor = builder.main().inputs()[port].tensor;
            ensure!(!builder.uses(tensor).is_used(), InvalidInput, "input `{name}` is still read");
            builder.graph.edit_ports(builder.main_id(), |inputs, _| _ = inputs.remove(port));
            builder.graph.remove_if_orphaned(tensor);
            Ok(())
        })
    }

    /// Renames an input, an output or an inner tensor.
    #[track_caller]
    pub fn rename(&mut self, old: &str, new: &str) -> Result<()> {
        self.located(|builder| {
            let tensor = builder.tensor(old)?;
            if old != new {
                builder.ensure_free(new, None)?;
            }
            let renamed = |name: &Arc<str>| if **name == *old { new.into() } else { name.clone() };
            let names: Vec<_> = builder.names(tensor).iter().map(renamed).collect();
            builder.graph.set_names(tensor, names);
            builder.graph.edit_ports(builder.main_id(), |inputs, outputs| {
                let names = inputs.iter_mut().chain(outputs).flat_map(|port| &mut port.names);
                names.for_each(|name| *name = renamed(name));
            });
            Ok(())
        })
    }

    /// Refuses a name that a port has already, unless that port is the input whose tensor is
    /// `tensor`.
    pub(super) fn ensure_free(&self, name: &str, tensor: Option<TensorId>) -> Result<()> {
        ensure!(!name.is_empty(), InvalidInput, "a name can't be empty");
        let others = self.main().inputs().iter().filter(|input| Some(input.tensor) != tensor);
        let is_taken = others.chain(self.main().outputs()).any(|port| has_name(port, name));
        ensure!(!is_taken, InvalidInput, "there is an input or output `{name}` already");
        Ok(())
    }
}

fn has_name(port: &Terminal, name: &str) -> bool {
    port.names.iter().any(|other| **other == *name)
}

fn position(ports: &[Terminal], name: &str, side: &str) -> Result<usize> {
    ports.iter().position(|port| has_name(port, name)).ok_or_else(|| {
        let names =
            ports.iter().filter_map(|port| port.names.first()).map(|name| format!("`{name}`"));
        error!(UnknownKey, "there is no {side} `{name}`: the {side}s are {}", join(names))
    })
}
