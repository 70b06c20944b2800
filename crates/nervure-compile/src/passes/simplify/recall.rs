//! Reuse of what an earlier compilation folded.

use nervure_graph::{Constant, Graph, Id};
use nervure_tensor::Result;

/// Takes each folded constant that a living model has already, so that after an edit only what
/// depends on the change is folded and packed again.
pub fn recall_folds(graph: &mut Graph) -> Result<()> {
    // A step on the way to a folded constant has an identity even though its value is gone.
    let mut identities = vec![None; graph.serial_count()];
    for op in graph.order()? {
        let identity =
            |&input| graph.get(input).map(Constant::identity).or(identities[Id::serial(input)]);
        let inputs = graph.inputs(op).iter().flatten().map(identity).collect::<Option<Vec<_>>>();
        let outputs: Vec<_> = graph.outputs(op).iter().flatten().copied().collect();
        let recalled = inputs.and_then(|inputs| graph.current_recipe(op)?.recall(&inputs));
        let Some(recalled) = recalled.filter(|recalled| recalled.len() == outputs.len()) else {
            continue;
        };
        let is_alive = recalled.iter().all(|remembered| remembered.constant.is_some());
        for (&output, remembered) in outputs.iter().zip(recalled) {
            identities[output.serial()] = Some(remembered.identity);
            if let Some(constant) = remembered.constant.filter(|_| is_alive) {
                graph.set_constant(output, constant);
            }
        }
    }
    Ok(())
}
