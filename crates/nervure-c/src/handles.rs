//! Objects behind generational handles.
//!
//! A slot map would need one lock for every call. Here slots never move, so a call locks only its
//! slot, and fails rather than waits if another thread has that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, TryLockError, TryLockResult};

use crate::status::{
    Failure, NERVURE_BUSY, NERVURE_INTERNAL, NERVURE_LIMIT, NERVURE_STALE, Outcome,
};

/// A handle's low bits are its slot's number, from 1. The high bits count the handles ever made.
const SLOT_BITS: usize = 20;

/// Counts for all tables together, so that a handle of one kind is never that of another.
static MADE: AtomicU64 = AtomicU64::new(0);

pub struct Table<T> {
    kind: &'static str,
    /// Each chunk has twice as many slots as the one before.
    chunks: [OnceLock<Box<[Slot<T>]>>; SLOT_BITS],
    free: Mutex<FreeList>,
}

struct FreeList {
    /// How many slots have ever been used.
    used: u64,
    /// The numbers of those that are free again.
    free: Vec<u64>,
}

struct Slot<T> {
    /// The slot's current handle. It is outside the lock, so a stale handle never makes a live one
    /// busy.
    handle: AtomicU64,
    object: RwLock<Option<Box<T>>>,
}

impl<T> Table<T> {
    pub const fn new(kind: &'static str) -> Self {
        let chunks = [const { OnceLock::new() }; SLOT_BITS];
        Self { kind, chunks, free: Mutex::new(FreeList { used: 0, free: Vec::new() }) }
    }

    pub fn insert(&self, object: T) -> Outcome<u64> {
        let FreeList { used, free } =
            &mut *self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let (number, made) = (free.pop().unwrap_or(*used + 1), MADE.fetch_add(1, Release));
        if number >> SLOT_BITS > 0 || made.leading_zeros() < SLOT_BITS as u32 {
            return Err(Failure::new(NERVURE_LIMIT, format!("there are too many {}s", self.kind)));
        }
        *used = number.max(*used);
        let (chunk, handle) = (number.ilog2(), made << SLOT_BITS | number);
        let empty = |_| Slot { handle: AtomicU64::new(0), object: RwLock::new(None) };
        let slots =
            self.chunks[chunk as usize].get_or_init(|| (0..1 << chunk).map(empty).collect());
        let slot = &slots[number as usize - slots.len()];
        *slot.object.write().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(object));
        slot.object.clear_poison();
        slot.handle.store(handle, Release);
        Ok(handle)
    }

    /// Lends an object, which other threads can read meanwhile.
    pub fn read<R>(&self, handle: u64, work: impl FnOnce(&T) -> Outcome<R>) -> Outcome<R> {
        let object = self.enter(handle, RwLock::try_read)?;
        work(object.as_ref().ok_or_else(|| self.stale())?)
    }

    /// Lends an object to one thread.
    #[inline]
    pub fn change<R>(&self, handle: u64, work: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        let mut object = self.enter(handle, RwLock::try_write)?;
        work(object.as_mut().ok_or_else(|| self.stale())?)
    }

    /// Drops an object, even one that a panic has poisoned. A handle of 0 is ignored.
    pub fn remove(&self, handle: u64) -> Outcome {
        if handle == 0 {
            return Ok(());
        }
        let mut object = self.enter(handle, |lock| match lock.try_write() {
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            result => result,
        })?;
        self.slot(handle)?.handle.store(0, Release);
        let removed = object.take();
        drop(object);
        self.free.lock().unwrap_or_else(PoisonError::into_inner).free.push(number(handle));
        drop(removed);
        Ok(())
    }

    #[inline]
    fn enter<'a, G>(
        &'a self,
        handle: u64,
        take: impl FnOnce(&'a RwLock<Option<Box<T>>>) -> TryLockResult<G>,
    ) -> Outcome<G> {
        let (kind, taken) = (self.kind, take(&self.slot(handle)?.object));
        // It may have been destroyed, and the slot given to another, since it was found.
        self.slot(handle)?;
        taken.map_err(|cause| match cause {
            TryLockError::WouldBlock => {
                Failure::new(NERVURE_BUSY, format!("another thread is using the {kind}"))
            }
            TryLockError::Poisoned(_) => {
                Failure::new(NERVURE_INTERNAL, format!("an earlier bug left the {kind} broken"))
            }
        })
    }

    #[inline]
    fn slot(&self, handle: u64) -> Outcome<&Slot<T>> {
        let find = || {
            let slots = self.chunks[number(handle).checked_ilog2()? as usize].get()?;
            Some(&slots[number(handle) as usize - slots.len()])
        };
        find().filter(|slot| slot.handle.load(Acquire) == handle).ok_or_else(|| self.stale())
    }

    #[cold]
    fn stale(&self) -> Failure {
        Failure::new(NERVURE_STALE, format!("the {} was destroyed, or never made", self.kind))
    }
}

fn number(handle: u64) -> u64 {
    handle % (1 << SLOT_BITS)
}
