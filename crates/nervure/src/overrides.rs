//! Inputs that have defaults.
//!
//! A model is compiled with its defaults as constants, so runs that leave them out pay nothing.
//! Each set of them that runs do give takes a variant of the model, in which they are plain inputs.

use std::sync::{Mutex, MutexGuard, PoisonError};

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
    /// Most recently used first, each after the positions of the inputs that it overrides.
    variants: Mutex<Vec<(Vec<usize>, Model)>>,
}

impl Overrides {
    /// There are none unless the graph has an input with a default.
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

    fn variants(&self) -> MutexGuard<'_, Vec<(Vec<usize>, Model)>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Model {
    /// The model in which the optional inputs at these positions, which are in order, follow the
    /// other inputs.
    pub(crate) fn overriding(&self, positions: &[usize]) -> Result<Self> {
        let Some(overrides) = self.0.overrides.as_ref().filter(|_| !positions.is_empty()) else {
            return Ok(self.clone());
        };
        let mut variants = overrides.variants();
        if let Some(place) = variants.iter().position(|(kept, _)| kept == positions) {
            variants[..=place].rotate_right(1);
        } else {
            let tensors =
                Vec::from_iter(positions.iter().map(|&port| self.default_tensor(overrides, port)));
            let mut graph = overrides.source.clone();
            graph.open_defaults(&tensors)?;
            variants
                .insert(0, (positions.to_vec(), overrides.options.compile_variant(graph, self)?));
            variants.truncate(self.0.dispatcher.settings().max_signatures);
        }
        Ok(variants[0].1.clone())
    }

    /// Itself and each variant that it keeps, after the positions that it overrides.
    pub(crate) fn variants(&self) -> Vec<(Vec<usize>, Self)> {
        let others = self.0.overrides.iter().flat_map(|overrides| overrides.variants().clone());
        [(Vec::new(), self.clone())].into_iter().chain(others).collect()
    }

    /// The default of the input at a position, if it has one.
    pub(crate) fn default_of(&self, position: usize) -> Result<Option<std::sync::Arc<Tensor>>> {
        let overrides = self.0.overrides.as_ref().filter(|_| position >= self.0.inputs.all.len());
        overrides
            .map(|overrides| overrides.source.value(self.default_tensor(overrides, position)))
            .transpose()
    }

    fn default_tensor(&self, overrides: &Overrides, position: usize) -> TensorId {
        overrides.tensors[position - self.0.inputs.all.len()]
    }
}
