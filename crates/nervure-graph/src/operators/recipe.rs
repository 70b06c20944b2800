//! What an operator was made from, which is what saving writes.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use bevy_ecs::prelude::*;
use nervure_tensor::{Result, Tensor};

use crate::constants::stored_value::StoredValue;
use crate::operators::operator::{ErasedOperator, Snapshot};
use crate::{Attributes, Constant, Graph, OpId};

/// The key of a remap of one column of ids, which no format has an operator for.
pub const REMAP: &str = "nervure.Remap";

/// The key and the attributes that a registry made an operator from. One that a pass made has none.
#[derive(Component, Clone)]
#[component(storage = "SparseSet")]
pub struct Recipe(Arc<Parts>);

struct Parts {
    key: String,
    /// Where the operator's own name starts in the key.
    name_start: usize,
    attributes: Attributes,
    dialect: Option<Dialect>,
    /// A snapshot of the operator as it was made, to detect later changes.
    made: OnceLock<Snapshot>,
    folded: Mutex<Option<Folded>>,
}

/// The form that a node had in its file, before it was upgraded to the newest opset.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The version of its domain's operator set.
    pub opset: i64,
    /// How many inputs it listed.
    pub inputs: usize,
}

/// The inputs' identities and the outputs from the last time that the operator was folded.
struct Folded {
    inputs: Vec<u64>,
    /// The identity and the value of each. The cache keeps no value alive.
    outputs: Vec<(u64, Weak<StoredValue>)>,
}

/// One output of an earlier constant folding.
pub struct CachedFold {
    /// The [`Constant::identity`] that it had, which is the key for folds that read it.
    pub identity: u64,
    /// The constant, if a compiled model still keeps it alive.
    pub constant: Option<Constant>,
}

impl Recipe {
    #[doc(hidden)]
    pub fn new(
        domain: &str,
        operator: &str,
        attributes: Attributes,
        dialect: Option<Dialect>,
    ) -> Self {
        let key = if domain.is_empty() { operator.into() } else { format!("{domain}.{operator}") };
        Self(Arc::new(Parts {
            name_start: key.len() - operator.len(),
            key,
            attributes,
            dialect,
            made: OnceLock::new(),
            folded: Mutex::default(),
        }))
    }

    /// The key, such as `Gemm` or `ai.onnx.ml.Scaler`.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// The key's domain, which is empty for the default one.
    pub fn domain(&self) -> &str {
        &self.0.key[..self.0.name_start.saturating_sub(1)]
    }

    /// The key without its domain.
    pub fn operator(&self) -> &str {
        &self.0.key[self.0.name_start..]
    }

    /// The attributes, as the file or the builder gave them.
    pub fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    #[doc(hidden)]
    pub fn dialect(&self) -> Option<Dialect> {
        self.0.dialect
    }

    /// Records the operator that it has made.
    pub(crate) fn record(&self, operator: &dyn ErasedOperator) {
        self.0.made.get_or_init(|| operator.snapshot());
    }

    /// The outputs of the last fold, in any clone of the graph, if its inputs had these identities.
    #[doc(hidden)]
    pub fn cached_fold(&self, inputs: &[u64]) -> Option<Vec<CachedFold>> {
        let folded = self.0.folded.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = |&(identity, ref stored): &(u64, Weak<StoredValue>)| CachedFold {
            identity,
            constant: stored.upgrade().map(|stored| Constant::from_cache(identity, stored)),
        };
        let folded = folded.as_ref().filter(|folded| folded.inputs == inputs)?;
        Some(folded.outputs.iter().map(cached).collect())
    }

    /// Makes constants of a fold's results, and caches them under the identities of its inputs.
    #[doc(hidden)]
    pub fn cache_fold(&self, inputs: Vec<u64>, values: Vec<Tensor>) -> Result<Vec<Constant>> {
        let mut constants: Vec<_> = values.into_iter().map(Constant::new).collect();
        let earlier = self.cached_fold(&inputs).filter(|earlier| earlier.len() == constants.len());
        for (constant, earlier) in constants.iter_mut().zip(earlier.into_iter().flatten()) {
            constant.identity = earlier.identity;
        }
        let weak =
            |constant: &Constant| Ok((constant.identity, Arc::downgrade(&constant.stored()?)));
        let outputs = constants.iter().map(weak).collect::<Result<_>>()?;
        *self.0.folded.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Folded { inputs, outputs });
        Ok(constants)
    }
}

impl Graph {
    /// Records what an operator was made from.
    #[doc(hidden)]
    pub fn set_recipe(&mut self, op: OpId, recipe: Recipe) {
        recipe.record(self.erased(op));
        self.set(op, recipe);
    }

    /// An operator's recipe, unless its component has been changed through the world since.
    #[doc(hidden)]
    pub fn current_recipe(&self, op: OpId) -> Option<&Recipe> {
        let recipe = self.get::<Recipe>(op)?;
        let (old, new) = (&**recipe.0.made.get()?, self.erased(op));
        // An operator with a NaN among its attributes doesn't equal itself, so its text is compared.
        let is_same =
            old.equals(new) || (!old.equals(old) && format!("{old:?}") == format!("{new:?}"));
        is_same.then_some(recipe)
    }
}

impl std::fmt::Debug for Recipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(self.key()).field(self.attributes()).finish()
    }
}

/// What a file said that has no bearing on a run, such as documentation, in that file's encoding.
#[derive(Component, Clone, Debug, Default, PartialEq, Eq)]
#[component(storage = "SparseSet")]
pub struct Notes(pub Arc<[u8]>);
