//! Reuse of what an earlier compilation folded.

use nervure_graph::{Constant, Graph, Id};
use nervure_tensor::Result;

/// Reuses each folded constant that a live model still has, so that after an edit only what depends
/// on the change is folded and packed again.
pub fn reuse_folds(graph: &mut Graph) -> Result<()> {
    // An intermediate result of folding keeps its identity, even though its value has been freed.
    let mut identities = vec![None; graph.serial_count()];
    for op in graph.order()? {
        let identity =
            |&input| graph.get(input).map(Constant::identity).or(identities[Id::serial(input)]);
        let inputs = graph.inputs(op).iter().flatten().map(identity).collect::<Option<Vec<_>>>();
        let outputs: Vec<_> = graph.outputs(op).iter().flatten().copied().collect();
        let folds = inputs.and_then(|inputs| graph.current_recipe(op)?.cached_fold(&inputs));
        let Some(folds) = folds.filter(|folds| folds.len() == outputs.len()) else {
            continue;
        };
        let is_alive = folds.iter().all(|cached| cached.constant.is_some());
        for (&output, cached) in outputs.iter().zip(folds) {
            identities[output.serial()] = Some(cached.identity);
            if let Some(constant) = cached.constant.filter(|_| is_alive) {
                graph.set_constant(output, constant);
            }
        }
    }
    Ok(())
}
