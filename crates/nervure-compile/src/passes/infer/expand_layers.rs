//! Expansion of quantised layers into simpler operators.

use nervure_graph::Graph;
use nervure_ops::quantised::QuantisedLayer;
use nervure_tensor::Result;

/// Replaces each quantised layer with its float layer, on dequantised operands.
pub fn expand_layers(graph: &mut Graph) -> Result<()> {
    let layers =
        Vec::from_iter(graph.each::<QuantisedLayer>().map(|(op, layer)| (op, layer.clone())));
    for (op, layer) in layers {
        layer.expand(graph, op).map_err(|error| error.at(&graph.label(op)))?;
    }
    Ok(())
}
