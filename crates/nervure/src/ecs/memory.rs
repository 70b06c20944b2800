//! An agent's recurrent state and paused run. Their buffers return to a pool when it is dropped.

use std::sync::Arc;

use bytes::BytesMut;
use nervure_tensor::ensure;

use super::state_layout::{Format, Slot, StateLayout};
use crate::Result;

/// A run that a budget of work has paused. The schedule depends only on this record, and never on
/// how much the batch has really computed, since a snapshot doesn't hold that.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    /// The work that has been counted for it.
    pub paid: u64,
    /// How many slices of budget the run has had.
    pub slices: u64,
    /// The frame from which it has waited to go on.
    pub waits_from: u64,
    /// Its components' inputs, as they were read when it began.
    pub inputs: Vec<u8>,
}

/// Empty `bytes` stand for the initial states, so a new agent's memory isn't touched until its turn.
#[derive(Debug, Default)]
pub(super) struct Memory {
    bytes: BytesMut,
    origin: Origin,
    progress: Option<Box<Progress>>,
}

/// Where the layout of an agent's bytes comes from.
#[derive(Clone, Debug, Default)]
enum Origin {
    /// It is new, or the user has set its bytes.
    #[default]
    Unknown,
    Crowd(Arc<StateLayout>),
    /// It has been loaded, and no crowd has accepted it yet.
    Saved {
        format: Box<Format>,
        /// Whether the user has set the state since loading, which waives the check of the model.
        is_vouched_for: bool,
    },
}

impl Memory {
    fn blank(layout: &Arc<StateLayout>) -> Self {
        Self { bytes: layout.take_buffer(), origin: Origin::Crowd(layout.clone()), progress: None }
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
            Origin::Crowd(layout) => Some(&layout.format),
            Origin::Saved { format, .. } => Some(format),
        }
    }

    pub fn set(&mut self, bytes: &[u8]) {
        match &mut self.origin {
            // Setting the same bytes keeps a paused run, whether or not the agent has just been loaded.
            Origin::Crowd(_) if *self.bytes == *bytes => {}
            Origin::Saved { is_vouched_for, .. } if *self.bytes == *bytes => *is_vouched_for = true,
            Origin::Crowd(layout) if [0, layout.size()].contains(&bytes.len()) => {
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

    /// Returns the record of the paused run, and starts one if there is none.
    pub fn pause_run(&mut self, layout: &StateLayout) -> &mut Progress {
        self.progress.get_or_insert_with(|| layout.take_progress())
    }

    /// Forgets any paused run.
    #[inline]
    pub fn end_run(&mut self) {
        if let (Some(progress), Origin::Crowd(layout)) = (self.progress.take(), &self.origin) {
            layout.keep_progress(progress);
        }
    }

    /// Checks that a crowd with this layout can serve the agent.
    pub fn check(&self, layout: &StateLayout) -> Result<()> {
        match &self.origin {
            Origin::Crowd(_) => return Ok(()),
            Origin::Unknown => {}
            Origin::Saved { format, is_vouched_for } => ensure!(
                *is_vouched_for || format.fingerprint.agrees_with(layout.format.fingerprint),
                InvalidInput,
                "it was saved with another model, or with other inputs wired"
            ),
        }
        let (held, needed) = (self.bytes.len(), layout.size());
        ensure!(
            held == needed || held == 0,
            InvalidInput,
            "its state has {held} bytes, but the model's has {needed}"
        );
        Ok(())
    }

    /// Converts to another layout. It keeps the states that both layouts have, and keeps a paused
    /// run if the model is the same.
    #[inline]
    pub fn move_to(&mut self, layout: &Arc<StateLayout>) -> Result<()> {
        match &self.origin {
            Origin::Crowd(current) if Arc::ptr_eq(current, layout) => Ok(()),
            _ => self.convert_to(layout),
        }
    }

    fn convert_to(&mut self, layout: &Arc<StateLayout>) -> Result<()> {
        self.check(layout)?;
        let is_same_model =
            self.format().is_some_and(|format| format.fingerprint == layout.format.fingerprint);
        let progress = self.progress.take();
        match &self.origin {
            Origin::Crowd(old) if old.slots == layout.slots && !old.is_released() => {
                self.origin = Origin::Crowd(layout.clone());
            }
            Origin::Crowd(old) if !self.bytes.is_empty() => {
                let mut moved = Self::blank(layout);
                moved.bytes.resize(layout.size(), 0);
                for new in &layout.slots {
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
                let mut moved = Self::blank(layout);
                moved.bytes.extend_from_slice(&self.bytes);
                *self = moved;
            }
        }
        self.progress = progress
            .filter(|progress| is_same_model && progress.inputs.len() == layout.input_size());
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
        let Origin::Crowd(layout) = &self.origin else {
            let (bytes, progress) = (self.bytes.clone(), self.progress.clone());
            return Self { bytes, origin: self.origin.clone(), progress };
        };
        let mut copy = Self::blank(layout);
        copy.bytes.extend_from_slice(&self.bytes);
        if let Some(progress) = self.progress() {
            let paused = copy.pause_run(layout);
            *paused = Progress { inputs: std::mem::take(&mut paused.inputs), ..*progress };
            paused.inputs.extend_from_slice(&progress.inputs);
        }
        copy
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.end_run();
        if let Origin::Crowd(layout) = &self.origin {
            layout.keep_buffer(std::mem::take(&mut self.bytes));
        }
    }
}
