//! Salts, which give each random operator its own random numbers.

use std::collections::{HashMap, HashSet};

use bevy_ecs::prelude::*;
use nervure_tensor::RandomKey;

use crate::{Graph, OpId};

/// A key that is mixed into an operator's random numbers, so that no two operators draw the same.
/// It comes from the operator's position in its first file, and no pass, edit or save changes it.
#[derive(Component, Clone, Copy, Debug)]
#[component(storage = "SparseSet")]
pub struct Salt(pub RandomKey);

impl Salt {
    /// The salt in the form that a saved file stores.
    pub fn to_bits(self) -> u64 {
        self.0.into()
    }
}

impl Graph {
    /// Sets the salts that a file stores, and then changes any that two random operators share. A
    /// stored salt is kept in preference to any other, and an older operator's to a newer one's.
    #[doc(hidden)]
    pub fn separate_draws(&mut self, stored: &[(OpId, u64)]) {
        stored.iter().for_each(|&(op, bits)| self.set(op, Salt(RandomKey::from_bits(bits))));
        let is_stored = HashSet::<_>::from_iter(stored.iter().map(|&(op, _)| op));
        let mut random =
            Vec::from_iter(self.all_operators().filter(|&op| self.operator(op).is_random()));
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
