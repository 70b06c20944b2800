//! Telling one model from another, in the same way on every target.

use crc32fast::Hasher;
use nervure_compile::for_each_graph;
use nervure_graph::{Attribute, Constant, Graph, Recipe};

use crate::{Model, Port, Result, Tensor};

/// What a saved agent remembers of its crowd's model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fingerprint {
    /// A hash of the inputs that components and states feed. Every release must compute the same.
    pub ports: u32,
    /// A hash of the release, and of the options that change a simplified graph but not its results.
    pub compiler: u32,
    /// A hash of the simplified graph's operators and weights.
    pub graph: u32,
}

impl Fingerprint {
    /// `inputs` are the wired ports, each with an example of one agent's row.
    pub fn new<'a>(
        model: &Model,
        inputs: impl Iterator<Item = (&'a Port, &'a Tensor)>,
    ) -> Result<Self> {
        let mut ports = Hasher::new();
        for (port, row) in inputs {
            ports.update(port.name().unwrap_or_default().as_bytes());
            ports.update(&row.dtype().code().to_le_bytes());
            ports.update(&(row.as_bytes().len() as u64).to_le_bytes());
        }
        let mut compiler = Hasher::new();
        compiler.update(env!("CARGO_PKG_VERSION").as_bytes());
        let is_fast = cfg!(all(feature = "fast-wasm", target_family = "wasm"));
        compiler.update(&[model.0.dispatcher.settings().optimize.into(), is_fast.into()]);

        let mut hashes = Vec::new();
        for_each_graph(model.graph(), &mut |graph| hash_graph(graph, &mut hashes))?;
        // The order of nodes may depend on what earlier compilations cached, so it is ignored.
        hashes.sort_unstable();
        hashes.dedup();
        let mut graph = Hasher::new();
        hashes.iter().for_each(|hash| graph.update(&hash.to_le_bytes()));
        Ok(Self { ports: ports.finalize(), compiler: compiler.finalize(), graph: graph.finalize() })
    }

    /// Whether both may be of the same model. The graphs' hashes count only if the same compiler
    /// made them.
    pub fn agrees_with(self, other: Self) -> bool {
        self.ports == other.ports && (self.compiler != other.compiler || self.graph == other.graph)
    }
}

/// Adds a hash of each operator and of each constant.
fn hash_graph(graph: &Graph, hashes: &mut Vec<u32>) -> Result<()> {
    for op in graph.main().operators() {
        let mut hasher = Hasher::new();
        hasher.update(graph.operator(op).name().as_bytes());
        let attributes =
            graph.get::<Recipe>(op).into_iter().flat_map(|recipe| recipe.attributes().iter());
        for (name, attribute) in attributes {
            hasher.update(name.as_bytes());
            match attribute {
                Attribute::Tensor(tensor) => hash_tensor(tensor, &mut hasher),
                other => hasher.update(format!("{other:?}").as_bytes()),
            }
        }
        hashes.push(hasher.finalize());
    }
    let used = graph.main().tensors().filter(|&tensor| graph.uses(tensor).is_used());
    for constant in used.filter_map(|tensor| graph.get::<Constant>(tensor)) {
        if !constant.is_deferred() {
            let mut hasher = Hasher::new();
            hash_tensor(&*constant.value()?, &mut hasher);
            hashes.push(hasher.finalize());
        }
    }
    Ok(())
}

fn hash_tensor(tensor: &Tensor, hasher: &mut Hasher) {
    tensor.shape().iter().for_each(|&size| hasher.update(&(size as u64).to_le_bytes()));
    // The bits of a NaN that folding made differ between CPUs.
    if tensor.as_slice::<f32>().is_ok_and(|values| values.iter().any(|value| value.is_nan())) {
        return;
    }
    let dtype = tensor.dtype();
    if cfg!(target_endian = "big") && (dtype.is_float() || dtype.is_integer()) {
        let elements = tensor.as_bytes().chunks(dtype.size());
        hasher.update(&Vec::from_iter(elements.flat_map(|bytes| bytes.iter().rev().copied())));
    } else {
        hasher.update(tensor.as_bytes());
    }
}
