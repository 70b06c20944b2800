//! An agent's recurrent state, in a buffer that outlives it to serve the next.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{DType, Tensor};

/// One state, known by the input that it feeds.
#[derive(Debug, PartialEq)]
pub(super) struct Slot {
    pub input: String,
    pub dtype: DType,
    pub bytes: Range<usize>,
    /// What a variable starts as. Any other state starts as zeros.
    pub initial: Option<Arc<Tensor>>,
}

impl Slot {
    #[inline]
    fn start(&self, target: &mut [u8]) {
        match &self.initial {
            Some(initial) => target.copy_from_slice(initial.as_bytes()),
            None => target.fill(0),
        }
    }
}

/// How a crowd's states are laid out, and the buffers that no agent has at present.
#[derive(Debug)]
pub(super) struct Home {
    pub slots: Vec<Slot>,
    spares: Mutex<Vec<Vec<u8>>>,
}

impl Home {
    pub fn new(slots: Vec<Slot>) -> Self {
        Self { slots, spares: Mutex::default() }
    }

    /// The size of all of an agent's states.
    #[inline]
    pub fn size(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bytes.end)
    }

    /// Makes room to take back the buffers of that many agents.
    pub fn reserve(&self, agents: usize) {
        if self.size() > 0 {
            self.spares().reserve(agents);
        }
    }

    fn spares(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// No bytes stand for the initial states, so a new agent's memory isn't touched until its turn.
#[derive(Debug, Default)]
pub(super) struct Memory {
    bytes: Vec<u8>,
    /// Whose layout the bytes have. Those that the user set have none yet.
    home: Option<Arc<Home>>,
}

impl Memory {
    fn blank(home: &Arc<Home>) -> Self {
        let spare = home.spares().pop();
        Self {
            bytes: spare.unwrap_or_else(|| Vec::with_capacity(home.size())),
            home: Some(home.clone()),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn set(&mut self, bytes: &[u8]) {
        self.bytes.clear();
        self.bytes.extend_from_slice(bytes);
        self.home.take_if(|home| ![0, home.size()].contains(&bytes.len()));
    }

    /// Takes on a layout, keeping the states that it has too. Bytes of no layout must be the right size.
    pub fn move_to(&mut self, home: &Arc<Home>) {
        match &self.home {
            Some(own) if Arc::ptr_eq(own, home) => {}
            Some(own) if own.slots == home.slots => self.home = Some(home.clone()),
            _ if self.bytes.is_empty() => {
                *self = if home.size() > 0 { Self::blank(home) } else { Self::default() }
            }
            None => self.home = (self.bytes.len() == home.size()).then(|| home.clone()),
            Some(own) => {
                let mut moved = Self::blank(home);
                moved.bytes.resize(home.size(), 0);
                for new in &home.slots {
                    let fits = |old: &&Slot| {
                        (&old.input, old.dtype, old.bytes.len())
                            == (&new.input, new.dtype, new.bytes.len())
                    };
                    let target = &mut moved.bytes[new.bytes.clone()];
                    match own.slots.iter().find(fits) {
                        Some(old) => target.copy_from_slice(&self.bytes[old.bytes.clone()]),
                        None => new.start(target),
                    }
                }
                *self = moved;
            }
        }
    }

    /// Copies out one state.
    #[inline]
    pub fn read(&self, slot: &Slot, target: &mut [u8]) {
        match self.bytes.get(slot.bytes.clone()) {
            Some(own) => target.copy_from_slice(own),
            None => slot.start(target),
        }
    }

    /// Whether one state has this value.
    pub fn holds(&self, slot: &Slot, value: &[u8]) -> bool {
        self.bytes
            .get(slot.bytes.clone())
            .or(slot.initial.as_ref().map(|own| own.as_bytes()))
            .map_or_else(|| value.iter().all(|&byte| byte == 0), |own| own == value)
    }

    /// Replaces all states.
    #[inline]
    pub fn write<'a>(&mut self, states: impl Iterator<Item = &'a [u8]>) {
        self.bytes.clear();
        states.for_each(|state| self.bytes.extend_from_slice(state));
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        let mut copy = self.home.as_ref().map_or_else(Self::default, Self::blank);
        copy.bytes.extend_from_slice(&self.bytes);
        copy
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            self.bytes.clear();
            home.spares().push(std::mem::take(&mut self.bytes));
        }
    }
}
