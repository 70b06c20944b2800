//! An entity that a model decides for.

mod saved;
#[cfg(feature = "serde")]
mod serialised;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bevy_ecs::entity::MapEntities;
use bevy_ecs::prelude::*;
#[cfg(feature = "reflect")]
use {
    bevy_ecs::reflect::ReflectMapEntities,
    bevy_reflect::{Reflect, ReflectDeserialize, ReflectSerialize},
};

use super::access::Roles;
use super::memory::Memory;
use crate::{Error, Stream};

/// How often an [`Agent`] wants a decision. A budget may make it wait longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "reflect", derive(Reflect), reflect(Clone, Debug, PartialEq))]
#[non_exhaustive]
pub enum Cadence {
    /// Once in this many frames: whenever the frame's number and the agent's id are equal modulo this
    /// period. Consecutive ids are therefore spread evenly over the frames. 0 counts as 1.
    Staggered(u32),
    /// At once, and then this many frames after each decision, so agents that spawn together decide
    /// together. 0 counts as 1.
    Every(u32),
    /// Only after [`Agent::request`].
    OnDemand,
}

/// Makes its entity a member of a [`Crowd`](super::Crowd), and holds all that the crowd knows of it:
/// its recurrent state, its random stream, its place in the queue, and any run that a budget of work
/// has paused.
///
/// A clone is a snapshot, and assigning it back restores the agent. Once snapshots are being dropped
/// as fast as they are made, they allocate nothing. [`Self::to_bytes`] gives one that can leave the
/// process, as do the `serde` and `reflect` features.
///
/// To have several models decide for one entity, give it an agent in each `Role`, which is any type
/// of your own. See [`Wiring::role`](super::Wiring::role).
#[derive(Component)]
#[component(on_add = Roles::note::<Role>, map_entities)]
#[cfg_attr(
    feature = "reflect",
    derive(Reflect),
    reflect(opaque, Component, MapEntities, Clone, Debug, Serialize, Deserialize)
)]
pub struct Agent<Role: 'static = ()> {
    pub(super) inner: AgentState,
    role: PhantomData<fn() -> Role>,
}

/// The contents of an [`Agent`], without the type of its role.
#[derive(Clone, Debug)]
pub(super) struct AgentState {
    pub crowd: Entity,
    pub stream: Stream,
    pub cadence: Cadence,
    pub priority: u16,
    /// The frame in which its next decision falls due, or [`Self::NEVER`].
    pub due: u64,
    /// Whether it has requested a decision since its inputs were last read.
    pub has_asked: bool,
    pub memory: Memory,
    /// In an `Arc`, since all the agents of a missing crowd share one error.
    pub error: Option<Arc<Error>>,
    /// Whether the error is that no crowd serves it.
    pub is_orphan: bool,
}

impl AgentState {
    pub const NEVER: u64 = u64::MAX;

    /// The frame in which the next decision falls due, after a decision in `frame`.
    #[inline]
    pub fn due_after(&self, frame: u64) -> u64 {
        match self.cadence {
            _ if self.has_asked => frame.saturating_add(1),
            Cadence::Every(frames) => frame.saturating_add(frames.max(1).into()),
            Cadence::Staggered(frames) => self.slot_from(frame.saturating_add(1), frames),
            Cadence::OnDemand => Self::NEVER,
        }
    }

    /// The first frame from `frame` on in which a staggered agent decides.
    fn slot_from(&self, frame: u64, frames: u32) -> u64 {
        let period = u64::from(frames.max(1));
        frame.saturating_add((self.stream.id() % period + period - frame % period) % period)
    }

    /// Moves `due` earlier if the cadence or a request calls for that, as of `frame`. A new agent
    /// or request counts as waiting since `waiting_from`. Calling it again, in this frame or a
    /// later one, changes nothing.
    #[inline]
    pub fn fall_due(&mut self, waiting_from: u64, frame: u64) {
        self.due = self.due.min(match (self.cadence, self.due) {
            _ if self.has_asked || self.memory.progress().is_some() => waiting_from,
            (Cadence::Every(_), Self::NEVER) => waiting_from,
            (Cadence::Staggered(frames), Self::NEVER) => self.slot_from(waiting_from, frames),
            _ => self.due_after(frame),
        });
    }

    /// Its key in the queue, if it has waited since `frame`. The lowest goes first.
    #[inline]
    pub fn rank_from(&self, frame: u64) -> i64 {
        frame.min(i64::MAX as u64) as i64 - i64::from(self.priority)
    }
}

impl Agent {
    /// A member of the crowd that is, or will be, on the entity `crowd`. It decides every frame.
    ///
    /// The `id` chooses its random stream, and its place among agents that have waited equally long.
    /// Give each agent its own, and the same one on every machine.
    pub fn new(crowd: Entity, id: u64) -> Self {
        Self::in_role(crowd, id)
    }
}

impl<Role> Agent<Role> {
    /// As [`Agent::new`], for a crowd that is wired to this role.
    pub fn in_role(crowd: Entity, id: u64) -> Self {
        let inner = AgentState {
            crowd,
            stream: Stream::new(id, 0),
            cadence: Cadence::Every(1),
            priority: 0,
            due: AgentState::NEVER,
            has_asked: false,
            memory: Memory::default(),
            error: None,
            is_orphan: false,
        };
        Self::of(inner)
    }

    fn of(inner: AgentState) -> Self {
        Self { inner, role: PhantomData }
    }

    /// With another [`Cadence`].
    #[must_use]
    pub fn with_cadence(mut self, cadence: Cadence) -> Self {
        self.set_cadence(cadence);
        self
    }

    /// With another [priority](Self::priority).
    #[must_use]
    pub fn with_priority(mut self, priority: u16) -> Self {
        self.set_priority(priority);
        self
    }

    /// The entity of its crowd.
    pub fn crowd(&self) -> Entity {
        self.inner.crowd
    }

    /// Moves it to another crowd. It keeps each state that has the same name and size there.
    pub fn set_crowd(&mut self, crowd: Entity) {
        self.inner.crowd = crowd;
    }

    /// How often it wants a decision.
    pub fn cadence(&self) -> Cadence {
        self.inner.cadence
    }

    /// Changes how often it wants a decision. A decision that is already under way still arrives.
    pub fn set_cadence(&mut self, cadence: Cadence) {
        self.inner.cadence = cadence;
    }

    /// Its head start in the queue, in frames. The default is 0.
    ///
    /// Whoever has waited longest goes first, and this counts as having waited. So an agent is passed
    /// over only until it has waited as long as the others' head start, and none starves.
    pub fn priority(&self) -> u16 {
        self.inner.priority
    }

    /// Changes its [priority](Self::priority).
    pub fn set_priority(&mut self, priority: u16) {
        self.inner.priority = priority;
    }

    /// Asks for a decision as soon as the budget allows.
    pub fn request(&mut self) {
        self.inner.has_asked = true;
    }

    /// Whether it has asked for a decision since its inputs were last read.
    pub fn has_requested(&self) -> bool {
        self.inner.has_asked
    }

    /// The [frame](super::FrameNumber) in which its next decision falls due. It is `None` if the
    /// agent waits for a request, or its crowd hasn't seen it yet.
    pub fn due(&self) -> Option<u64> {
        Some(self.inner.due).filter(|&due| due != AgentState::NEVER)
    }

    /// Sets the frame that [`Self::due`] gives, and drops any request or paused run. The agent
    /// still waits no longer than its cadence allows. With `None` it is scheduled as a new agent
    /// is.
    pub fn set_due(&mut self, frame: Option<u64>) {
        (self.inner.due, self.inner.has_asked) = (frame.unwrap_or(AgentState::NEVER), false);
        self.inner.memory.end_run();
    }

    /// Its random stream: its id, and how many decisions it has had.
    pub fn stream(&self) -> Stream {
        self.inner.stream
    }

    /// Moves it to another random stream, or to another step of the same stream.
    pub fn set_stream(&mut self, stream: Stream) {
        if std::mem::replace(&mut self.inner.stream, stream) != stream {
            self.inner.memory.end_run();
        }
    }

    /// Its recurrent states in the order that they were wired, and then its model's variables, in this
    /// machine's byte order and with no padding. Every release keeps that layout. It is empty
    /// while the agent is new or has been reset.
    pub fn state(&self) -> &[u8] {
        self.inner.memory.bytes()
    }

    /// Sets what [`Self::state`] gives, and drops a paused run that began with another state. If the
    /// size is wrong, the agent fails.
    pub fn set_state(&mut self, bytes: &[u8]) {
        self.inner.memory.set(bytes);
    }

    /// Resets its recurrent states to zeros, and its variables to their initial values.
    pub fn reset_state(&mut self) {
        self.set_state(&[]);
    }

    /// Why its last turn gave no decision, or why no crowd serves it. An error leaves its outputs
    /// and its state unchanged.
    pub fn error(&self) -> Option<&Error> {
        self.inner.error.as_deref()
    }
}

impl<Role> Clone for Agent<Role> {
    fn clone(&self) -> Self {
        Self::of(self.inner.clone())
    }
}

impl<Role> MapEntities for Agent<Role> {
    fn map_entities<M: EntityMapper>(&mut self, mapper: &mut M) {
        self.inner.crowd = mapper.get_mapped(self.inner.crowd);
    }
}

impl<Role> fmt::Debug for Agent<Role> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AgentState { crowd, stream, cadence, priority, error, .. } = &self.inner;
        let mut fields = f.debug_struct("Agent");
        fields.field("crowd", crowd).field("stream", stream).field("cadence", cadence);
        fields.field("priority", priority).field("error", error).finish_non_exhaustive()
    }
}
