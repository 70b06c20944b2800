//! How a model connects to an agent's components.

use std::fmt;
use std::sync::Arc;

use bevy_ecs::component::Mutable;
use bevy_ecs::prelude::*;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::Job;
use super::access::{Link, Role};
use super::job::Spawner;
use crate::key::sealed::Address;
use crate::{Key, Tensor};

/// Which of an agent's components go to a model's inputs, and which its outputs go to.
///
/// A component is one agent's share of its port, byte for byte: a batch axis counts as 1. Outputs that
/// aren't wired aren't computed. [`Crowd::new`](super::Crowd::new) checks it all, once.
#[derive(Clone)]
#[must_use]
pub struct Wiring {
    pub(super) inputs: Vec<(Name, Link)>,
    pub(super) outputs: Vec<(Name, Link)>,
    /// Each output with the input that it is fed back to.
    pub(super) states: Vec<(Name, Name)>,
    pub(super) constants: Vec<(Name, Tensor)>,
    pub(super) role: Role,
    pub(super) seed: u64,
    pub(super) background: Option<Spawner>,
}

/// A key that outlasts its model, so that a reloaded one can be wired in the same way.
#[derive(Clone, Debug)]
pub(super) enum Name {
    Position(usize),
    Text(String),
}

impl Name {
    fn of(key: impl Key) -> Self {
        match key.address() {
            Address::Position(position) => Self::Position(position),
            Address::Name(name) => Self::Text(name.into()),
            Address::Port(port) => {
                port.name().map_or(Self::Position(port.position()), |name| Self::Text(name.into()))
            }
        }
    }

    pub fn address(&self) -> Address<'_> {
        match self {
            Self::Position(position) => Address::Position(*position),
            Self::Text(name) => Address::Name(name),
        }
    }
}

impl Wiring {
    /// Nothing is wired yet.
    pub fn new() -> Self {
        let (inputs, outputs, states, constants, background) = Default::default();
        Self { inputs, outputs, states, constants, role: Role::of::<()>(), seed: 0, background }
    }

    /// Feeds an input from each agent's `T`.
    ///
    /// If the input has an open size besides its batch, such as a number of samples, `T` settles it.
    pub fn input<T: Component + Pod>(self, input: impl Key) -> Self {
        self.input_with(input, size_of::<T>(), |own: &T, row| row.copy_from_slice(bytes_of(own)))
    }

    /// Writes an output to each agent's `T`, which counts as changed when a decision comes.
    pub fn output<T: Component<Mutability = Mutable> + Pod>(self, output: impl Key) -> Self {
        self.output_with(output, size_of::<T>(), |own: &mut T, row| *own = pod_read_unaligned(row))
    }

    /// As [`Self::input`], for a component that isn't plain bytes: `read` fills in all of the agent's
    /// `bytes`. It is called only for agents that are being served.
    pub fn input_with<T: Component>(
        mut self,
        input: impl Key,
        bytes: usize,
        read: impl Fn(&T, &mut [u8]) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.inputs.push((Name::of(input), Link::reading(bytes, read)));
        self
    }

    /// As [`Self::output`], for a component that isn't plain bytes: `write` gets the agent's `bytes`.
    pub fn output_with<T: Component<Mutability = Mutable>>(
        mut self,
        output: impl Key,
        bytes: usize,
        write: impl Fn(&mut T, &[u8]) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.outputs.push((Name::of(output), Link::writing(bytes, write)));
        self
    }

    /// Has each agent's `output` become its next `input`, starting from zeros.
    pub fn state(mut self, output: impl Key, input: impl Key) -> Self {
        self.states.push((Name::of(output), Name::of(input)));
        self
    }

    /// Gives an input the same value for every agent, in the shape that one agent would.
    pub fn constant(mut self, input: impl Key, value: Tensor) -> Self {
        self.constants.push((Name::of(input), value));
        self
    }

    /// Serves [`Agent<R>`](super::Agent), rather than the plain `Agent`.
    pub fn role<R: 'static>(self) -> Self {
        Self { role: Role::of::<R>(), ..self }
    }

    /// Chooses the random numbers that the model draws. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs the model outside the frame: `spawn` is to have another thread [run](Job::run) the job.
    ///
    /// Only reading and writing components then counts against the budget. Decisions come in the
    /// first frame after they are ready, which differs from one machine to another.
    pub fn background(self, spawn: impl Fn(Job) + Send + Sync + 'static) -> Self {
        Self { background: Some(Arc::new(spawn)), ..self }
    }
}

impl Default for Wiring {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Wiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Wiring");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs);
        fields.field("states", &self.states).finish_non_exhaustive()
    }
}
