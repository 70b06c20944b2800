//! A model's variables, which its graph has as pairs of ports.

use std::collections::HashMap;
use std::sync::Arc;

use nervure_dispatch::Dispatcher;
use nervure_tensor::ensure;

use crate::graph::{Graph, Terminal};
use crate::{Result, Tensor};

/// How a variable is fed.
pub(crate) struct Feedback {
    pub input: usize,
    pub output: usize,
    pub initial: Arc<Tensor>,
}

/// Puts the variables' ports after the others, and in the same order on both sides. One that an edit
/// has left without its partner becomes a port like any other.
pub(crate) fn with_variables_last(mut graph: Graph) -> Graph {
    let key = |port: &Terminal| port.variable.as_ref().map(Arc::as_ptr);
    let numbered =
        |ports: &[Terminal]| HashMap::<_, _>::from_iter(ports.iter().filter_map(key).zip(0usize..));
    graph.edit_ports(graph.subgraphs()[0], |inputs, outputs| {
        let (by_input, by_output) = (numbered(inputs), numbered(outputs));
        for ports in [inputs, outputs] {
            for port in ports.iter_mut() {
                let is_paired = key(port)
                    .is_some_and(|key| by_input.contains_key(&key) && by_output.contains_key(&key));
                port.variable.take_if(|_| !is_paired);
            }
            ports.sort_by_key(|port| key(port).map(|key| by_input[&key]));
        }
    });
    graph
}

/// Each variable of a graph that [`with_variables_last`] has arranged.
pub(crate) fn feedbacks(dispatcher: &Dispatcher) -> Result<Vec<Feedback>> {
    let (main, limit) = (dispatcher.graph().main(), dispatcher.settings().memory_limit);
    let variables = Vec::from_iter(main.inputs().iter().filter_map(|port| port.variable.as_ref()));
    let bytes =
        variables.iter().map(|variable| variable.initial.bytes()).fold(0, usize::saturating_add);
    ensure!(bytes <= limit, Limit, "its variables need {bytes} bytes, and the limit is {limit}");
    let [first_input, first_output] =
        [main.inputs(), main.outputs()].map(|ports| ports.len() - variables.len());
    let feedback = |number: usize| {
        let initial = variables[number].initial.value()?;
        Ok(Feedback { input: first_input + number, output: first_output + number, initial })
    };
    (0..variables.len()).map(feedback).collect()
}
