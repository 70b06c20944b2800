//! An entity that a model decides for.

use std::fmt;
use std::marker::PhantomData;

use bevy_ecs::prelude::*;

use super::memory::Memory;
use crate::{Error, Stream};

/// How often an [`Agent`] wants a decision. A budget may make it wait longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cadence {
    /// At once, and then this many frames after each decision. 0 counts as 1.
    Every(u32),
    /// Only after [`Agent::request`].
    OnDemand,
}

/// Makes its entity a member of a [`Crowd`](super::Crowd), and holds all that the crowd knows of it:
/// its recurrent state, its random stream and its place in the queue.
///
/// A clone is a snapshot, and assigning it back restores the agent. Once snapshots are being dropped
/// as fast as they are made, they allocate nothing.
///
/// To have several models decide for one entity, give it an agent in each `Role`, which is any type
/// of your own. See [`Wiring::role`](super::Wiring::role).
#[derive(Component)]
pub struct Agent<Role: 'static = ()> {
    pub(super) mind: Mind,
    role: PhantomData<fn() -> Role>,
}

/// An agent in any role.
#[derive(Clone, Debug)]
pub(super) struct Mind {
    pub crowd: Entity,
    pub stream: Stream,
    pub cadence: Cadence,
    pub priority: u16,
    /// The frame from which it wants a decision, or [`Self::NEVER`].
    pub due: u64,
    /// Whether it has asked since its inputs were last read.
    pub has_asked: bool,
    pub memory: Memory,
    pub error: Option<Error>,
}

impl Mind {
    pub const NEVER: u64 = u64::MAX;

    /// When it next wants a decision, if it had one in `frame`.
    #[inline]
    pub fn due_after(&self, frame: u64) -> u64 {
        match self.cadence {
            _ if self.has_asked => frame.saturating_add(1),
            Cadence::Every(frames) => frame.saturating_add(frames.max(1).into()),
            Cadence::OnDemand => Self::NEVER,
        }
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
        let mind = Mind {
            crowd,
            stream: Stream::new(id, 0),
            cadence: Cadence::Every(1),
            priority: 0,
            due: Mind::NEVER,
            has_asked: false,
            memory: Memory::default(),
            error: None,
        };
        Self { mind, role: PhantomData }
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
        self.mind.crowd
    }

    /// Moves it to another crowd. It keeps each state that has the same name and size there.
    pub fn set_crowd(&mut self, crowd: Entity) {
        self.mind.crowd = crowd;
    }

    /// How often it wants a decision.
    pub fn cadence(&self) -> Cadence {
        self.mind.cadence
    }

    /// Changes how often it wants a decision. One that is on its way still comes.
    pub fn set_cadence(&mut self, cadence: Cadence) {
        self.mind.cadence = cadence;
    }

    /// Its head start in the queue, in frames. The default is 0.
    ///
    /// Whoever has waited longest goes first, and this counts as having waited. So an agent is passed
    /// over only until it has waited as long as the others' head start, and none starves.
    pub fn priority(&self) -> u16 {
        self.mind.priority
    }

    /// Changes its [priority](Self::priority).
    pub fn set_priority(&mut self, priority: u16) {
        self.mind.priority = priority;
    }

    /// Asks for a decision as soon as the budget allows.
    pub fn request(&mut self) {
        self.mind.has_asked = true;
    }

    /// Its random stream: its id, and how many decisions it has had.
    pub fn stream(&self) -> Stream {
        self.mind.stream
    }

    /// Moves it to another random stream, or to another step of its own.
    pub fn set_stream(&mut self, stream: Stream) {
        self.mind.stream = stream;
    }

    /// Its recurrent states in the order that they were wired, and then its model's variables, in this
    /// machine's byte order and with no padding. Every release keeps that layout. It is empty
    /// while the agent is new or has been reset.
    pub fn state(&self) -> &[u8] {
        self.mind.memory.bytes()
    }

    /// Sets what [`Self::state`] gives, as from a saved game. If the size is wrong, the agent fails.
    pub fn set_state(&mut self, bytes: &[u8]) {
        self.mind.memory.set(bytes);
    }

    /// Has its recurrent states start from zeros again, and its variables from their initial values.
    pub fn reset_state(&mut self) {
        self.set_state(&[]);
    }

    /// Why its last turn gave no decision, if it didn't. Its outputs and its state are as they were.
    pub fn error(&self) -> Option<&Error> {
        self.mind.error.as_ref()
    }
}

impl<Role> Clone for Agent<Role> {
    fn clone(&self) -> Self {
        Self { mind: self.mind.clone(), role: PhantomData }
    }
}

impl<Role> fmt::Debug for Agent<Role> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mind { crowd, stream, cadence, priority, error, .. } = &self.mind;
        let mut fields = f.debug_struct("Agent");
        fields.field("crowd", crowd).field("stream", stream).field("cadence", cadence);
        fields.field("priority", priority).field("error", error).finish_non_exhaustive()
    }
}
