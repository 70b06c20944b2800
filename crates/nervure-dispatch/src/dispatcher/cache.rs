//! The specialisations that a dispatcher keeps.

use std::cmp::Reverse;
use std::sync::Arc;

use slotmap::SlotMap;

use crate::Specialisation;

slotmap::new_key_type! {
    /// A specialisation in a cache. A lookup holds these while the cache is unlocked, and one that has
    /// been evicted meanwhile names nothing.
    pub struct PlanId;
}

/// A cache that evicts what was used least recently.
#[derive(Default)]
pub struct PlanCache {
    entries: SlotMap<PlanId, Entry>,
    clock: u64,
}

struct Entry {
    specialisation: Arc<Specialisation>,
    last_used: u64,
}

impl PlanCache {
    /// Adds a specialisation, and evicts another if there are then more than `capacity`.
    pub fn insert(&mut self, specialisation: Arc<Specialisation>, capacity: usize) {
        let id = self.entries.insert(Entry { specialisation, last_used: 0 });
        self.touch(id);
        for (id, _) in self.most_recent_first().into_iter().skip(capacity) {
            self.entries.remove(id);
        }
    }

    /// Notes that a specialisation has been used.
    pub fn touch(&mut self, id: PlanId) {
        self.clock += 1;
        self.entries.get_mut(id).into_iter().for_each(|entry| entry.last_used = self.clock);
    }

    pub fn most_recent_first(&self) -> Vec<(PlanId, Arc<Specialisation>)> {
        let all = self.entries.iter().map(|(id, entry)| (id, entry.specialisation.clone()));
        let mut all = Vec::from_iter(all);
        all.sort_unstable_by_key(|&(id, _)| Reverse(self.entries[id].last_used));
        all
    }
}
