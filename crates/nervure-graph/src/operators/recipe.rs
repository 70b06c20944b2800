//! What an operator was made from, which is what saving writes.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use bevy_ecs::prelude::*;
use nervure_tensor::{Result, Tensor};

use crate::constants::forms::Held;
use crate::operators::operator::{Kind, Snapshot};
use crate::{Attributes, Constant, Graph, Id, OpId};

/// The key of a remap of one column of ids, which no format has an operator for.
pub const REMAP: &str = "nervure.Remap";

/// The key and the attributes that a registry made an operator from. One that a pass made has none.
#[derive(Component, Clone)]
pub struct Recipe(Arc<Parts>);

struct Parts {
    key: String,
    /// Where the operator's own name starts in the key.
    name_start: usize,
    attributes: Attributes,
    dialect: Option<Dialect>,
    /// The operator as it was made.
    made: OnceLock<Snapshot>,
    folded: Mutex<Option<Folded>>,
}

/// How a file had a node, before it was brought to the newest form.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The version of its domain's operator set.
    pub opset: i64,
    /// How many inputs it listed.
    pub inputs: usize,
}

/// The last time that the operator was folded. It keeps no value alive.
struct Folded {
    inputs: Vec<u64>,
    outputs: Vec<(u64, Weak<Held>)>,
}

/// A folded constant, and its value if a model still has that.
pub struct Remembered {
    /// Stands for the value in later lookups.
    pub identity: u64,
    /// The value.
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

    /// What folding gave for inputs with these identities, in any clone of the graph.
    #[doc(hidden)]
    pub fn recall(&self, inputs: &[u64]) -> Option<Vec<Remembered>> {
        let folded = self.0.folded.lock().unwrap_or_else(PoisonError::into_inner);
        let remembered = |&(identity, ref held): &(u64, Weak<Held>)| Remembered {
            identity,
            constant: held.upgrade().map(|held| Constant::revived(identity, held)),
        };
        Some(
            folded
                .as_ref()
                .filter(|own| own.inputs == inputs)?
                .outputs
                .iter()
                .map(remembered)
                .collect(),
        )
    }

    /// Makes constants of what folding gave, and remembers them.
    #[doc(hidden)]
    pub fn remember(&self, inputs: Vec<u64>, values: Vec<Tensor>) -> Result<Vec<Constant>> {
        let mut constants: Vec<_> = values.into_iter().map(Constant::new).collect();
        let earlier = self.recall(&inputs).filter(|earlier| earlier.len() == constants.len());
        for (constant, earlier) in constants.iter_mut().zip(earlier.into_iter().flatten()) {
            constant.identity = earlier.identity;
        }
        let weak = |constant: &Constant| Ok((constant.identity, Arc::downgrade(&constant.held()?)));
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
        let kind = self.component::<Kind>(op);
        recipe.0.made.get_or_init(|| kind.snapshot(self.world.entity(op.entity())));
        self.set(op, recipe);
    }

    /// An operator's recipe, unless its component has been changed through the world since.
    #[doc(hidden)]
    pub fn current_recipe(&self, op: OpId) -> Option<&Recipe> {
        let (recipe, kind) = (self.get::<Recipe>(op)?, self.component::<Kind>(op));
        kind.matches(self.world.entity(op.entity()), recipe.0.made.get()?).then_some(recipe)
    }
}

impl std::fmt::Debug for Recipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple(self.key()).field(self.attributes()).finish()
    }
}

/// What a file said that has no bearing on a run, such as documentation, in that file's encoding.
#[derive(Component, Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes(pub Arc<[u8]>);
