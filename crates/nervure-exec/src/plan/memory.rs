//! Memory planning: one arena, in which buffers that are never live together share bytes.

use std::collections::{BTreeMap, BTreeSet};

use nervure_tensor::AlignedBytes;

/// The stages during which a buffer must keep its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetime {
    /// The stage that writes it.
    pub first: usize,
    /// The last stage that touches it.
    pub last: usize,
    /// Its size in bytes.
    pub bytes: usize,
}

/// Returns an aligned offset for each buffer, and the size of the arena that holds them all.
///
/// It goes stage by stage, and gives each buffer the smallest gap that fits. An empty one is at 0.
pub fn assign_offsets(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut events = Vec::new();
    for (buffer, &Lifetime { first, last, bytes }) in lifetimes.iter().enumerate() {
        if bytes > 0 {
            events.extend([(first, false, buffer), (last, true, buffer)]);
        }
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

/// A free list of the gaps below `top`. Adjacent gaps are merged, and none ends at `top`.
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
        let Some(size) = self.by_offset.remove(&offset) else { return 0 };
        self.by_size.remove(&(size, offset));
        size
    }
}
