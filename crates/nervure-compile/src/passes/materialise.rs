//! Making deferred constants.

use nervure_graph::{Constant, Graph, Role, TensorId};
use nervure_tensor::Result;

use crate::Job;

/// Makes each deferred constant whose value is used, once for all plans. From then on the model
/// needs neither its file nor any maker.
pub fn materialise_constants(graph: &mut Graph) -> Result<()> {
    if Job::of(graph).is_dry {
        return Ok(());
    }
    let tensors: Vec<_> = graph.main().tensors().collect();
    let mut deferred = Vec::new();
    for tensor in
        tensors.into_iter().filter(|&tensor| graph.get(tensor).is_some_and(Constant::is_deferred))
    {
        let uses = graph.uses(tensor);
        if uses.is_output()
            || uses.readers().any(|(op, position)| graph.operator(op).role(position) != Role::Type)
        {
            deferred.push(tensor);
        }
    }
    let sizes = deferred.iter().filter_map(|&tensor| graph.get(tensor).map(Constant::bytes));
    Job::of(graph)
        .settings
        .ensure_fits(sizes.fold(0, usize::saturating_add), || "the weights".into())?;
    deferred.into_iter().try_for_each(|tensor| materialise(graph, tensor))
}

/// Makes a tensor's value, if it is a deferred constant.
pub fn materialise(graph: &mut Graph, tensor: TensorId) -> Result<()> {
    let Some(constant) = graph.get::<Constant>(tensor).filter(|constant| constant.is_deferred())
    else {
        return Ok(());
    };
    let name = || format!("constant {}", graph.describe_tensor(tensor));
    Job::of(graph).settings.ensure_fits(constant.bytes(), name)?;
    let made = constant.materialised().map_err(|error| error.context(name()))?;
    graph.set(tensor, made);
    Ok(())
}
