//! Inputs that have defaults.
//!
//! A model is compiled with its defaults as constants, so runs that leave them out pay nothing.
//! Each set of them that runs do give takes a variant of the model, in which they are plain inputs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_tensor::Result;

use crate::graph::{Graph, TensorId};
use crate::{Model, Options, Tensor};

/// What variants are compiled from.
pub(crate) struct Overrides {
    /// The graph before any pass.
    source: Graph,
    /// In the order of [`Model::optional_inputs`].
    tensors: Vec<TensorId>,
    options: Options,
    /// The variants that have been compiled, most recently used first.
    variants: Mutex<Vec<Variant>>,
}

/// A model that takes some of its optional inputs as plain ones.
#[derive(Clone)]
pub(crate) struct Variant {
    /// The positions of those inputs.
    pub overridden: Vec<usize>,
    pub model: Model,
}

impl Overrides {
    /// Returns `None` unless the graph has an input with a default.
    pub fn of(graph: &Graph, options: &Options) -> Option<Self> {
        let tensors = Vec::from_iter(graph.overridable().map(|(tensor, _)| tensor));
        (!tensors.is_empty()).then(|| Self {
            source: graph.clone(),
            tensors,
            options: options.clone(),
            variants: Mutex::default(),
        })
    }

    pub fn without_variants(&self) -> Self {
        Self::of(&self.source, &self.options).expect("it has the same defaults")
    }

    pub fn source(&self) -> &Graph {
        &self.source
    }

    fn variants(&self) -> MutexGuard<'_, Vec<Variant>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Model {
    /// The variant that takes the optional inputs at these sorted positions, after its other
    /// inputs.
    pub(crate) fn overriding(&self, positions: &[usize]) -> Result<Self> {
        let Some(overrides) = self.0.overrides.as_ref().filter(|_| !positions.is_empty()) else {
            return Ok(self.clone());
        };
        let mut variants = overrides.variants();
        if let Some(place) = variants.iter().position(|variant| variant.overridden == positions) {
            variants[..=place].rotate_right(1);
        } else {
            let tensors =
                Vec::from_iter(positions.iter().map(|&port| self.default_tensor(overrides, port)));
            let mut graph = overrides.source.clone();
            graph.open_defaults(&tensors)?;
            let model = overrides.options.compile_variant(graph, self)?;
            variants.insert(0, Variant { overridden: positions.to_vec(), model });
            variants.truncate(self.0.dispatcher.settings().max_signatures);
        }
        Ok(variants[0].model.clone())
    }

    /// The model itself, which overrides nothing, and then each cached variant.
    pub(crate) fn variants(&self) -> Vec<Variant> {
        let others = self.0.overrides.iter().flat_map(|overrides| overrides.variants().clone());
        let plain = Variant { overridden: Vec::new(), model: self.clone() };
        [plain].into_iter().chain(others).collect()
    }

    /// The default of the input at a position, if it has one.
    pub(crate) fn default_of(&self, position: usize) -> Result<Option<Arc<Tensor>>> {
        let overrides = self.0.overrides.as_ref().filter(|_| position >= self.0.inputs.all.len());
        let Some(overrides) = overrides else { return Ok(None) };
        overrides.source.value(self.default_tensor(overrides, position)).map(Some)
    }

    fn default_tensor(&self, overrides: &Overrides, position: usize) -> TensorId {
        overrides.tensors[position - self.0.inputs.all.len()]
    }
}
