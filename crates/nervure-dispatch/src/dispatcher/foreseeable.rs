//! Whether the sizes of a model's inputs bound all that a run needs, whatever its data.

use nervure_graph::Role;
use nervure_ops::dynamic::Control;
use nervure_tensor::NodeLabel;
use nervure_tensor::{Error, Result, bail, error};

use super::Dispatcher;
use crate::{Action, Form, Script, Task};
use nervure_compile::Known;

impl Dispatcher {
    /// Refuses a model in which data decides a size, and names the node.
    pub fn ensure_foreseeable(&self) -> Result<()> {
        let graph = self.blueprint.graph()?;
        let is_data = |port: &usize| {
            self.is_inner
                && self.decides_shape[*port]
                && graph.get(graph.main().inputs()[*port].tensor) != Some(&Known::FromShapes)
        };
        let scripts = self.specialisations();
        let scripts = Vec::from_iter(scripts.iter().filter_map(|own| {
            if let Form::Scripted(script) = &own.form { Some(script) } else { None }
        }));
        if let Some(port) =
            (0..self.decides_shape.len()).find(is_data).filter(|_| scripts.is_empty())
        {
            let readers = graph.uses(graph.main().inputs()[port].tensor).readers();
            let reader = readers
                .max_by_key(|&(op, position)| graph.operator(op).role(position) == Role::Shape);
            return refuse(&reader.map(|(op, _)| graph.label(op)).unwrap_or_default());
        }
        scripts.iter().flat_map(|script| &script.actions).try_for_each(
            |Action { task, origin, .. }| match task {
                Task::Run(segment) => segment.ensure_foreseeable(),
                Task::Evaluate(_) => refuse(&origin.clone().unwrap_or_default()),
                // A branch that can't be compiled needs nothing.
                Task::Control(Control::If, branches) => (0..2)
                    .flat_map(|number| branches.dispatcher(number))
                    .try_for_each(|branch| branch.ensure_foreseeable()),
                Task::Control(_, body) => body.dispatcher(0)?.ensure_foreseeable(),
            },
        )
    }

    /// Refuses a model of which some part has been compiled for two values of a pinned size.
    pub fn ensure_parts_are_free(&self) -> Result<()> {
        let kept = self.specialisations();
        for own in &kept {
            for pinned @ crate::Pinned { site, .. } in own.pinned.iter().filter(|_| self.is_inner) {
                let alike = kept
                    .iter()
                    .filter(|other| other.pinned.iter().any(|other| other.site == *site));
                let mut sizes = alike.map(|other| site.read(other.inputs[site.port].example()));
                if sizes.any(|size| size != site.read(own.inputs[site.port].example())) {
                    bail!(
                        Unsupported,
                        "{}, so each value of it takes a plan of its own",
                        self.describe_pin(pinned)
                    );
                }
            }
            let Form::Scripted(script) = &own.form else { continue };
            script.dispatchers().iter().try_for_each(|part| part.ensure_parts_are_free())?;
        }
        Ok(())
    }
}

impl Script {
    /// The error for a node whose sizes no bound on the inputs covers.
    pub fn unforeseeable(node: &str) -> Error {
        error!(Unsupported, "{node} depends on data, so warm the session with a run instead")
    }
}

fn refuse(node: &NodeLabel) -> Result<()> {
    Err(Script::unforeseeable(&node.to_string()).with_node(node))
}
