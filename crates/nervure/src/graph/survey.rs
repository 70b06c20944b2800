//! What compiling a graph would give, found without making its deferred constants.

use nervure_compile::Job;
use nervure_dispatch::{Dispatcher, InputView};
use nervure_tensor::{Shape, error};

use super::{Graph, TensorType};
use crate::{Options, Result, Signature};

/// How a model would run on inputs of some shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The working memory for one thread: see [`Signature::arena_bytes`].
    pub arena_bytes: Option<usize>,
    /// Why rows may not be independent: see [`Signature::row_obstacle`].
    pub row_obstacle: Option<String>,
    /// The first node that depends on data: see [`Signature::data_dependent_node`].
    pub data_dependent_node: Option<String>,
    /// The open axes that a node fixes: see [`Signature::pinned_axes`].
    pub pinned_axes: Vec<(usize, usize, String)>,
}

/// An input that decides a shape is taken as zeros, if it is no larger than this.
static ZEROS: [u64; 64] = [0; 64];

impl Options {
    /// Plans a graph for inputs of these shapes, without reading its weights or running it.
    pub fn survey(&self, graph: &Graph, shapes: &[impl AsRef<[usize]>]) -> Result<Survey> {
        let dispatcher = Dispatcher::new(graph.clone(), Job { is_dry_run: true, ..self.job()? })?;
        let ports = graph.main().inputs();
        let mut inputs = Vec::new();
        for (number, port) in ports.iter().enumerate() {
            let name = || graph.describe_tensor(port.tensor);
            let no_shape = || error!(InvalidInput, "input {} has no shape", name());
            let (dtype, shape) =
                port.declared.dtype.zip(shapes.get(number)).ok_or_else(no_shape)?;
            let len = Shape::new(shape.as_ref())?.elements() * dtype.size();
            let bytes = bytemuck::cast_slice(&ZEROS).get(..len);
            let bytes = bytes.or((!dispatcher.decides_shape(number)).then_some(&[]));
            let ty = TensorType::new(dtype, shape.as_ref().iter().copied());
            let bytes = bytes.ok_or_else(|| {
                error!(Unsupported, "the value of input {}, {ty}, decides a shape", name())
            })?;
            inputs.push(InputView { dtype, shape: shape.as_ref(), bytes });
        }
        let (specialisation, rows) = dispatcher.find(&inputs)?;
        let signature = Signature(specialisation);
        let pinned = signature.pinned_axes().into_iter();
        Ok(Survey {
            arena_bytes: signature.arena_bytes(rows),
            row_obstacle: signature.row_obstacle(),
            data_dependent_node: signature.data_dependent_node().map(str::to_owned),
            pinned_axes: pinned.map(|(port, axis, node)| (port, axis, node.to_string())).collect(),
        })
    }
}
