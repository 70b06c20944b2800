//! How a model connects to an agent's components.

use std::fmt;
use std::sync::Arc;

use bevy_ecs::component::Mutable;
use bevy_ecs::prelude::*;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::access::Role;
use super::field::{typed, zeroed};
use super::job::Spawner;
use super::link::{Copied, Link, RowType};
use super::{Field, Job};
use crate::key::sealed::Address;
use crate::{Element, Key, Tensor};

/// Which of an agent's components go to a model's inputs, and which its outputs go to.
///
/// A component holds one agent's row of a port, in row-major order: a batch axis counts as 1.
/// Outputs that aren't wired aren't computed. [`Crowd::new`](super::Crowd::new) checks the wiring
/// once.
#[derive(Clone, Default)]
#[must_use]
pub struct Wiring {
    pub(super) inputs: Vec<(Name, Link)>,
    pub(super) outputs: Vec<(Name, Link)>,
    pub(super) states: Vec<StateWire>,
    pub(super) constants: Vec<(Name, Tensor)>,
    /// How many elements an agent has of a port that leaves it open.
    pub(super) input_lens: Vec<(Name, usize)>,
    pub(super) output_lens: Vec<(Name, usize)>,
    pub(super) role: Role,
    pub(super) seed: u64,
    pub(super) background: Option<Spawner>,
}

/// An output that is fed back to an input.
#[derive(Clone, Debug)]
pub(super) struct StateWire {
    pub output: Name,
    pub input: Name,
}

/// A key that doesn't borrow from a model, so that a reloaded model can be wired in the same way.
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
        Self::default()
    }

    /// Feeds an input from a [`Field`] of each agent's `T`, whose elements must have the input's type.
    ///
    /// If the input has an open axis besides its batch, such as a number of samples, an array's
    /// length gives its size. A slice or a `Vec` of the wrong length is an error for that agent.
    pub fn read<T: Component, F: Field + ?Sized>(
        mut self,
        input: impl Key,
        field: impl Fn(&T) -> &F + Send + Sync + 'static,
    ) -> Self {
        let read = move |component: &T, row: &mut [u8]| {
            let elements = field(component).elements();
            if F::LEN.is_none() {
                ensure_len(elements.len(), row.len() / size_of::<F::Element>())?;
            }
            row.copy_from_slice(bytemuck::cast_slice(elements));
            Ok(())
        };
        self.inputs.push((Name::of(input), Link::reading(row_type::<F::Element>(F::LEN), read)));
        self
    }

    /// Writes an output to a [`Field`] of each agent's `T`, whose elements must have the output's type.
    /// The component counts as changed when a decision comes.
    pub fn write<T: Component<Mutability = Mutable>, F: Field + ?Sized>(
        mut self,
        output: impl Key,
        field: impl Fn(&mut T) -> &mut F + Send + Sync + 'static,
    ) -> Self {
        let write = move |component: &mut T, row: &[u8]| {
            let (elements, values) = (field(component).elements_mut(), typed(row)?);
            ensure_len(elements.len(), values.len()).map(|()| elements.copy_from_slice(values))
        };
        self.outputs.push((Name::of(output), Link::writing(row_type::<F::Element>(F::LEN), write)));
        self
    }

    /// Calls `read` to fill in an agent's row of an input, which starts as zeros. It is called only
    /// for agents that are being served. If it fails, that agent gets the error instead of a
    /// decision.
    pub fn read_with<T: Component, E: Element>(
        mut self,
        input: impl Key,
        read: impl Fn(&T, &mut [E]) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let read = move |component: &T, row: &mut [u8]| read(component, zeroed(row));
        self.inputs.push((Name::of(input), Link::reading(row_type::<E>(None), read)));
        self
    }

    /// Gives `write` an agent's row of an output. If it fails, that agent gets the error and keeps
    /// its state, and the outputs that were wired after this one aren't written.
    pub fn write_with<T: Component<Mutability = Mutable>, E: Element>(
        mut self,
        output: impl Key,
        write: impl Fn(&mut T, &[E]) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let write = move |component: &mut T, row: &[u8]| write(component, typed(row)?);
        self.outputs.push((Name::of(output), Link::writing(row_type::<E>(None), write)));
        self
    }

    /// Says how many elements an agent has of an input, where neither the model nor a field's type does.
    pub fn input_len(mut self, input: impl Key, elements: usize) -> Self {
        self.input_lens.push((Name::of(input), elements));
        self
    }

    /// As [`Self::input_len`], for an output.
    pub fn output_len(mut self, output: impl Key, elements: usize) -> Self {
        self.output_lens.push((Name::of(output), elements));
        self
    }

    /// Feeds an input from the bytes of each agent's `T`. Unlike [`Self::read`], it checks only the size.
    ///
    /// If the input has an open axis besides its batch, such as a number of samples, `T` gives its
    /// size.
    pub fn input<T: Component + Pod>(self, input: impl Key) -> Self {
        let read = |component: &T, row: &mut [u8]| row.copy_from_slice(bytes_of(component));
        self.input_with(input, size_of::<T>(), read)
    }

    /// Writes an output to the bytes of each agent's `T`. Unlike [`Self::write`], it checks only the size.
    pub fn output<T: Component<Mutability = Mutable> + Pod>(self, output: impl Key) -> Self {
        self.output_with(output, size_of::<T>(), |value: &mut T, row| {
            *value = pod_read_unaligned(row)
        })
    }

    /// As [`Self::input`], for a component that isn't plain bytes: `read` fills in all of the agent's
    /// `bytes`. It is called only for agents that are being served.
    pub fn input_with<T: Component>(
        mut self,
        input: impl Key,
        bytes: usize,
        read: impl Fn(&T, &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let read = move |component: &T, row: &mut [u8]| {
            read(component, row);
            Ok(())
        };
        self.inputs.push((Name::of(input), Link::reading(untyped(bytes), read)));
        self
    }

    /// As [`Self::output`], for a component that isn't plain bytes: `write` gets the agent's `bytes`.
    pub fn output_with<T: Component<Mutability = Mutable>>(
        mut self,
        output: impl Key,
        bytes: usize,
        write: impl Fn(&mut T, &[u8]) + Send + Sync + 'static,
    ) -> Self {
        let write = move |component: &mut T, row: &[u8]| {
            write(component, row);
            Ok(())
        };
        self.outputs.push((Name::of(output), Link::writing(untyped(bytes), write)));
        self
    }

    /// Feeds each agent's `output` back as its next `input`, which starts as zeros.
    pub fn state(mut self, output: impl Key, input: impl Key) -> Self {
        self.states.push(StateWire { output: Name::of(output), input: Name::of(input) });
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

    /// Runs the model outside the frame. `spawn` must get another thread to [run](Job::run) the job.
    ///
    /// Only reading and writing components then counts against the budget. Decisions come in the
    /// first frame after they are ready, which differs from one machine to another.
    pub fn background(self, spawn: impl Fn(Job) + Send + Sync + 'static) -> Self {
        Self { background: Some(Arc::new(spawn)), ..self }
    }
}

fn row_type<E: Element>(len: Option<usize>) -> RowType {
    RowType { dtype: Some(E::DTYPE), bytes: len.map(|len| len * size_of::<E>()) }
}

fn untyped(bytes: usize) -> RowType {
    RowType { dtype: None, bytes: Some(bytes) }
}

#[inline]
fn ensure_len(held: usize, needed: usize) -> Copied {
    if held != needed {
        return Err(format!("it has {held} elements, but the model has {needed}").into());
    }
    Ok(())
}

impl fmt::Debug for Wiring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Wiring");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs);
        fields.field("states", &self.states).finish_non_exhaustive()
    }
}
