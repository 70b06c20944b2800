//! An agent's recurrent state and paused run, in buffers that outlive it to serve the next.

use std::sync::Arc;

use bytes::BytesMut;
use nervure_tensor::ensure;

use super::home::{Format, Home, Slot};
use crate::Result;

/// A run that a budget of work has paused. The schedule follows from this, and never from how far
/// the crowd has really got, which a snapshot doesn't hold.
#[derive(Clone, Debug)]
pub(super) struct Progress {
    /// The work that has been counted for it.
    pub paid: u64,
    /// How many times it has had some of a budget.
    pub slices: u64,
    /// The frame from which it has waited to go on.
    pub waits_from: u64,
    /// Its components' inputs, as they were read when it began.
    pub inputs: Vec<u8>,
}

impl Progress {
    pub fn new(inputs: Vec<u8>) -> Self {
        Self { paid: 0, slices: 0, waits_from: 0, inputs }
    }
}

/// No bytes stand for the initial states, so a new agent's memory isn't touched until its turn.
#[derive(Debug, Default)]
pub(super) struct Memory {
    bytes: BytesMut,
    origin: Origin,
    progress: Option<Box<Progress>>,
}

/// Whose layout a memory has.
#[derive(Clone, Debug, Default)]
enum Origin {
    /// It is new, or the user has set its bytes.
    #[default]
    Unknown,
    Crowd(Arc<Home>),
    /// It has been loaded, and no crowd has accepted it yet.
    Saved {
        format: Box<Format>,
        /// Whether the user has set its state since, and so vouches that it suits another model.
        is_vouched_for: bool,
    },
}

impl Memory {
    fn blank(home: &Arc<Home>) -> Self {
        Self { bytes: home.take_buffer(), origin: Origin::Crowd(home.clone()), progress: None }
    }

    pub fn loaded(bytes: &[u8], format: Option<Format>, progress: Option<Progress>) -> Self {
        let saved = |format| Origin::Saved { format: Box::new(format), is_vouched_for: false };
        let origin = format.map_or(Origin::Unknown, saved);
        Self { bytes: bytes.into(), origin, progress: progress.map(Box::new) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn format(&self) -> Option<&Format> {
        match &self.origin {
            Origin::Unknown => None,
            Origin::Crowd(home) => Some(&home.format),
            Origin::Saved { format, .. } => Some(format),
        }
    }

    pub fn set(&mut self, bytes: &[u8]) {
        match &mut self.origin {
            // A paused run goes on, whether or not the agent has just been loaded.
            Origin::Crowd(_) if *self.bytes == *bytes => {}
            Origin::Saved { is_vouched_for, .. } if *self.bytes == *bytes => *is_vouched_for = true,
            Origin::Crowd(home) if [0, home.size()].contains(&bytes.len()) => {
                self.end_run();
                self.write([bytes].into_iter());
            }
            _ => *self = Self::loaded(bytes, None, None),
        }
    }

    #[inline]
    pub fn progress(&self) -> Option<&Progress> {
        self.progress.as_deref()
    }

    /// The record of its paused run, which is new if it had none.
    pub fn pause_run(&mut self, home: &Home) -> &mut Progress {
        self.progress.get_or_insert_with(|| home.take_progress())
    }

    /// Forgets any paused run.
    #[inline]
    pub fn end_run(&mut self) {
        if let (Some(progress), Origin::Crowd(home)) = (self.progress.take(), &self.origin) {
            home.keep_progress(progress);
        }
    }

    /// Whether a crowd with this home can take it on.
    pub fn check(&self, home: &Home) -> Result<()> {
        match &self.origin {
            Origin::Crowd(_) => return Ok(()),
            Origin::Unknown => {}
            Origin::Saved { format, is_vouched_for } => ensure!(
                *is_vouched_for || format.fingerprint.agrees_with(home.format.fingerprint),
                InvalidInput,
                "it was saved with another model, or with other inputs wired"
            ),
        }
        let (held, needed) = (self.bytes.len(), home.size());
        ensure!(
            held == needed || held == 0,
            InvalidInput,
            "its state has {held} bytes, but the model's has {needed}"
        );
        Ok(())
    }

    #[inline]
    pub fn lives_in(&self, home: &Arc<Home>) -> bool {
        matches!(&self.origin, Origin::Crowd(current) if Arc::ptr_eq(current, home))
    }

    /// Takes on a layout, keeping the states that it has too, and a paused run of the same model.
    #[inline]
    pub fn move_to(&mut self, home: &Arc<Home>) -> Result<()> {
        if self.lives_in(home) { Ok(()) } else { self.move_from_elsewhere(home) }
    }

    fn move_from_elsewhere(&mut self, home: &Arc<Home>) -> Result<()> {
        self.check(home)?;
        let is_same_model =
            self.format().is_some_and(|format| format.fingerprint == home.format.fingerprint);
        let progress = self.progress.take();
        match &self.origin {
            Origin::Crowd(old) if old.slots == home.slots && !old.is_retired() => {
                self.origin = Origin::Crowd(home.clone());
            }
            Origin::Crowd(old) if !self.bytes.is_empty() => {
                let mut moved = Self::blank(home);
                moved.bytes.resize(home.size(), 0);
                for new in &home.slots {
                    let fits = |old: &&Slot| {
                        (&old.input, old.dtype, old.bytes.len())
                            == (&new.input, new.dtype, new.bytes.len())
                    };
                    let target = &mut moved.bytes[new.bytes.clone()];
                    match old.slots.iter().find(fits) {
                        Some(old) => target.copy_from_slice(&self.bytes[old.bytes.clone()]),
                        None => new.start(target),
                    }
                }
                *self = moved;
            }
            _ => {
                let mut moved = Self::blank(home);
                moved.bytes.extend_from_slice(&self.bytes);
                *self = moved;
            }
        }
        self.progress =
            progress.filter(|progress| is_same_model && progress.inputs.len() == home.input_size());
        Ok(())
    }

    /// Copies out one state.
    #[inline]
    pub fn read(&self, slot: &Slot, target: &mut [u8]) {
        match self.bytes.get(slot.bytes.clone()) {
            Some(state) => target.copy_from_slice(state),
            None => slot.start(target),
        }
    }

    /// Whether one state has this value.
    pub fn holds(&self, slot: &Slot, value: &[u8]) -> bool {
        self.bytes
            .get(slot.bytes.clone())
            .or(slot.initial.as_ref().map(|initial| initial.as_bytes()))
            .map_or_else(|| value.iter().all(|&byte| byte == 0), |state| state == value)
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
        let Origin::Crowd(home) = &self.origin else {
            let Self { bytes, origin, progress } = self;
            return Self {
                bytes: bytes.clone(),
                origin: origin.clone(),
                progress: progress.clone(),
            };
        };
        let mut copy = Self::blank(home);
        copy.bytes.extend_from_slice(&self.bytes);
        if let Some(progress) = self.progress() {
            let paused = copy.pause_run(home);
            *paused = Progress { inputs: std::mem::take(&mut paused.inputs), ..*progress };
            paused.inputs.extend_from_slice(&progress.inputs);
        }
        copy
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.end_run();
        if let Origin::Crowd(home) = &self.origin {
            home.keep_buffer(std::mem::take(&mut self.bytes));
        }
    }
}
