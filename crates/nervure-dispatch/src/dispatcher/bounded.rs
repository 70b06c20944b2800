//! Whether the sizes of a model's inputs bound all that a run needs, whatever its data.

use nervure_compile::BindingTime;
use nervure_graph::Role;
use nervure_ops::dynamic::Control;
use nervure_tensor::{Error, NodeLabel, Result, error};

use super::Dispatcher;
use crate::{Action, Pinned, Script, Specialisation, Task};

impl Dispatcher {
    /// Refuses a model in which data decides a size, and names the node.
    pub fn ensure_bounded(&self) -> Result<()> {
        let graph = self.unit.graph()?;
        let is_data = |port: &usize| {
            self.is_inner
                && self.decides_shape[*port]
                && graph.get(graph.main().inputs()[*port].tensor) != Some(&BindingTime::Shapes)
        };
        let specialisations = self.specialisations();
        let scripts = Vec::from_iter(specialisations.iter().filter_map(|cached| cached.script()));
        if scripts.is_empty()
            && let Some(port) = (0..self.decides_shape.len()).find(is_data)
        {
            let readers = graph.uses(graph.main().inputs()[port].tensor).readers();
            let reader = readers
                .max_by_key(|&(op, position)| graph.operator(op).role(position) == Role::Shape);
            return refuse(&reader.map(|(op, _)| graph.label(op)).unwrap_or_default());
        }
        for Action { task, origin, .. } in scripts.iter().flat_map(|script| &script.actions) {
            match task {
                Task::Run(segment) => segment.ensure_bounded()?,
                Task::Evaluate(_) => return refuse(&origin.clone().unwrap_or_default()),
                // A branch that can't be compiled needs no memory.
                Task::Control(Control::If, branches) => (0..2)
                    .flat_map(|number| branches.dispatcher(number))
                    .try_for_each(|branch| branch.ensure_bounded())?,
                Task::Control(_, body) => body.dispatcher(0)?.ensure_bounded()?,
            }
        }
        Ok(())
    }

    /// Refuses a model if a segment or a subgraph has been compiled for two values of a pinned
    /// size.
    pub fn ensure_parts_not_pinned(&self) -> Result<()> {
        let all = self.specialisations();
        for cached in &all {
            for pinned @ Pinned { source, .. } in cached.pinned.iter().filter(|_| self.is_inner) {
                let size = |of: &Specialisation| source.read(of.inputs[source.port].example());
                let pins_it =
                    |of: &Specialisation| of.pinned.iter().any(|pin| pin.source == *source);
                if all.iter().any(|other| pins_it(other) && size(other) != size(cached)) {
                    return Err(self.pin_error(pinned));
                }
            }
            let Some(script) = cached.script() else { continue };
            script.dispatchers().iter().try_for_each(|part| part.ensure_parts_not_pinned())?;
        }
        Ok(())
    }
}

impl Script {
    /// The error for a node whose sizes depend on data, so that no bound on the inputs covers them.
    pub fn unbounded_error(node: &str) -> Error {
        error!(Unsupported, "{node} depends on data, so warm the session with a run instead")
    }
}

fn refuse(node: &NodeLabel) -> Result<()> {
    Err(Script::unbounded_error(&node.to_string()).with_node(node))
}
