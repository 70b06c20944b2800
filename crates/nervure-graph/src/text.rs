//! The text form of a graph, for snapshots and debugging.

use std::fmt;

use nervure_tensor::{Escaped, join};

use crate::{Constant, Graph, TensorId, TensorType, Terminal};

/// Constants with more elements than this show only their type.
const SHOWN_ELEMENTS: usize = 4;

impl Graph {
    fn typed(&self, tensor: TensorId) -> String {
        self.get::<TensorType>(tensor)
            .map_or_else(|| format!("{tensor:?}"), |ty| format!("{tensor:?}: {ty}"))
    }

    fn operand(&self, tensor: TensorId) -> String {
        let Some(constant) = self.get::<Constant>(tensor) else { return format!("{tensor:?}") };
        let ty = constant.tensor_type();
        let is_shown = ty.elements() <= Some(SHOWN_ELEMENTS) && !constant.is_deferred();
        let value = is_shown.then(|| constant.value().ok()).flatten();
        value.map_or_else(|| ty.to_string(), |value| format!("{value:?}"))
    }
}

fn quoted_names(terminal: &Terminal) -> String {
    terminal.names.iter().map(|name| format!(" `{}`", Escaped(name))).collect()
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A graph with a cycle is worth seeing too.
        let order =
            self.order_of(self.subgraphs()).unwrap_or_else(|_| self.all_operators().collect());
        let mut rest = &order[..];
        for &id in self.subgraphs() {
            let subgraph = self.subgraph(id);
            writeln!(f, "subgraph {} `{}`", subgraph.index(), Escaped(subgraph.name()))?;
            for input in subgraph.inputs() {
                writeln!(f, "  input {}{}", self.typed(input.tensor), quoted_names(input))?;
            }
            let members;
            (members, rest) = rest.split_at(rest.partition_point(|&op| self.owner(op) == id));
            for &op in members {
                let omitted = || "_".to_owned();
                let output = |id: &Option<_>| id.map_or_else(omitted, |id| self.typed(id));
                let input = |id: &Option<_>| id.map_or_else(omitted, |id| self.operand(id));
                let outputs = self.outputs(op).iter().map(output);
                let inputs = self.inputs(op).iter().map(input);
                writeln!(f, "  {} = {:?} ({})", join(outputs), self.operator(op), join(inputs))?;
            }
            for output in subgraph.outputs() {
                writeln!(f, "  output {}{}", self.operand(output.tensor), quoted_names(output))?;
            }
        }
        Ok(())
    }
}
