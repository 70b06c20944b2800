//! What keeps the draws of random operators apart.

use std::collections::{HashMap, HashSet};

use bevy_ecs::prelude::*;
use nervure_tensor::RandomKey;

use crate::{Graph, OpId};

/// Sets an operator's random draws apart from those of all others. It comes from the operator's
/// place in the file that first had it, and no pass, edit or save changes it.
#[derive(Component, Clone, Copy, Debug)]
pub struct Salt(pub RandomKey);

impl Salt {
    /// It as a file stores it.
    pub fn to_bits(self) -> u64 {
        self.0.into()
    }
}

impl Graph {
    /// Gives operators the salts that their file stores, and then sees that no two random operators
    /// share one. A stored salt keeps its place before any other, and an older one before a newer.
    #[doc(hidden)]
    pub fn separate_draws(&mut self, stored: &[(OpId, u64)]) {
        stored.iter().for_each(|&(op, bits)| self.set(op, Salt(RandomKey::from_bits(bits))));
        let is_stored = HashSet::<_>::from_iter(stored.iter().map(|&(op, _)| op));
        let all = self.subgraphs().iter().flat_map(|&id| self.subgraph(id).operators());
        let mut random = Vec::from_iter(all.filter(|&op| self.operator(op).is_random()));
        random.sort_by_key(|op| (!is_stored.contains(op), *op));

        let mut repeats = HashMap::new();
        for op in random {
            let mut salt = self.edit::<Salt>(op);
            while let Some(count) = repeats.get_mut(&salt.to_bits()) {
                *count += 1;
                salt.0 = salt.0.with(*count);
            }
            repeats.insert(salt.to_bits(), 1);
        }
    }
}
