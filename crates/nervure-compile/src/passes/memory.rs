//! Memory planning: one arena, in which buffers that are never live together share bytes.

use std::collections::{BTreeMap, BTreeSet};

use bevy_ecs::prelude::*;
use nervure_exec::Place;
use nervure_graph::Graph;
use nervure_graph::draft::Draft;
use nervure_tensor::{AlignedBytes, Result};

use super::stage::Stages;
use crate::{Job, Settings};

/// The stages during which a buffer must keep its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetime {
    /// The stage that writes it.
    pub first: usize,
    /// The last stage that touches it.
    pub last: usize,
    /// Its size.
    pub bytes: usize,
}

/// Where each buffer of a draft starts within its place.
#[derive(Resource)]
pub struct Memory {
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
}

/// Gives each of a run's own buffers a slot in the arena.
pub fn plan_memory(graph: &mut Graph) -> Result<()> {
    let memory =
        Memory::of(graph.world().resource(), graph.world().resource(), Job::of(graph).settings)?;
    graph.world_mut().insert_resource(memory);
    Ok(())
}

impl Memory {
    pub fn of(draft: &Draft, stages: &Stages, settings: Settings) -> Result<Self> {
        let mut lifetimes = vec![Lifetime::default(); draft.buffers.len()];
        for (step, stage) in draft.steps.iter().zip(&stages.0) {
            let Some(stage) = *stage else { continue };
            for access in step.outputs.iter().chain(&step.inputs) {
                let (buffer, lifetime) =
                    (&draft.buffers[access.buffer], &mut lifetimes[access.buffer]);
                if lifetime.bytes == 0 && matches!(buffer.place, Place::Arena) {
                    *lifetime = Lifetime { first: stage, last: stage, bytes: buffer.bytes };
                }
                lifetime.last = lifetime.last.max(stage);
            }
        }
        let (offsets, arena_bytes) = assign_offsets(&lifetimes);
        settings.ensure_fits(arena_bytes, || "a run's working memory".into())?;
        Ok(Self { offsets, arena_bytes })
    }
}

/// An aligned offset for each buffer, and the size of the arena that holds them all.
///
/// It goes stage by stage, and gives each buffer the smallest gap that fits. An empty one is at 0.
pub fn assign_offsets(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut events = Vec::new();
    for (buffer, lifetime) in
        lifetimes.iter().enumerate().filter(|(_, lifetime)| lifetime.bytes > 0)
    {
        events.extend([(lifetime.first, false, buffer), (lifetime.last, true, buffer)]);
    }
    events.sort_unstable();

    let (mut arena, mut offsets) = (Arena::default(), vec![0; lifetimes.len()]);
    for (_, is_release, buffer) in events {
        let bytes = lifetimes[buffer].bytes.next_multiple_of(AlignedBytes::ALIGN);
        if is_release {
            arena.release(offsets[buffer], bytes);
        } else {
            offsets[buffer] = arena.claim(bytes);
        }
    }
    (offsets, arena.peak)
}

/// The gaps below `top`. No two of them touch, and none touches `top`.
#[derive(Default)]
struct Arena {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    top: usize,
    peak: usize,
}

impl Arena {
    fn claim(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            self.top += bytes;
            self.peak = self.peak.max(self.top);
            return self.top - bytes;
        };
        self.close(offset);
        if size > bytes {
            self.open(offset + bytes, size - bytes);
        }
        offset
    }

    fn release(&mut self, mut offset: usize, bytes: usize) {
        let end = offset + bytes + self.close(offset + bytes);
        if let Some((&before, &size)) = self.by_offset.range(..offset).next_back()
            && before + size == offset
        {
            offset -= self.close(before);
        }
        if end == self.top { self.top = offset } else { self.open(offset, end - offset) }
    }

    fn open(&mut self, offset: usize, size: usize) {
        self.by_offset.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    /// Takes the gap that starts at `offset`, and returns its size: 0 if there is none.
    fn close(&mut self, offset: usize) -> usize {
        self.by_offset
            .remove(&offset)
            .inspect(|&size| _ = self.by_size.remove(&(size, offset)))
            .unwrap_or(0)
    }
}
