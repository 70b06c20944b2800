//! Components and models for crowds.

use bytemuck::{Pod, Zeroable};
use nervure::ecs::Wiring;
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::graph::{Attributes, Builder, Graph};
use nervure::{DType, Dim, Model, Options, Result};

use crate::noise;

/// `N` floats. The tag tells two components of one size apart.
#[derive(Component, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Floats<const N: usize, const TAG: usize = 0>(pub [f32; N]);

impl<const N: usize, const TAG: usize> Floats<N, TAG> {
    /// Seeded values in `[-1, 1)`.
    pub fn noise(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self([(); N].map(|()| 2.0 * random.f32() - 1.0))
    }
}

/// An index, or a choice.
#[derive(Component, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Index<const TAG: usize = 0>(pub i64);

/// What a [`policy`] senses.
pub type Senses = Floats<6>;
/// What it decides.
pub type Action = Floats<3>;

/// The kinds of agent that a [`policy`] has a table for.
pub const KINDS: i64 = 4;
/// The width of each of its two layers of memory.
pub const UNITS: usize = 192;

/// How a [`policy`] was exported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Export {
    /// With a batch axis.
    Batched,
    /// For a batch of 1.
    Single,
    /// With a shape that depends on data.
    Dynamic,
}

/// A recurrent policy that draws, and fails on a kind that is out of range. Its memory has the batch
/// as its second axis, as that of a stack of recurrent layers does.
pub fn policy(export: Export, options: &Options) -> Model {
    options.compile(policy_graph(export)).unwrap()
}

/// The graph of a [`policy`].
pub fn policy_graph(export: Export) -> Graph {
    let build = || -> Result<Builder> {
        let batch = if export == Export::Batched { Dim::named("batch") } else { 1.into() };
        let mut g = Builder::new("policy");
        let senses = g.input("senses", DType::F32, [batch.clone(), 6.into()])?;
        let kind = g.input("kind", DType::I64, [batch.clone()])?;
        let memory = g.input("memory", DType::F32, [2.into(), batch, UNITS.into()])?;
        let shapes = [[6, UNITS], [KINDS as usize, UNITS], [UNITS, UNITS], [UNITS, 3]];
        let [input, table, hidden, head] =
            shapes.map(|shape| g.constant(None, noise(shape[0] as u64, &shape)));
        let terms =
            [g.matmul(senses, input)?, g.gather(table, kind, 0)?, g.matmul(memory, hidden)?];
        let next = g
            .add(terms[0], terms[1])
            .and_then(|sum| g.add(sum, terms[2]))
            .and_then(|sum| g.tanh(sum))?;
        let scales = g.constant(None, crate::tensor(&[2, 1, 1], &[0.05f32, -0.1]));
        let (next, top) = (g.mul(next, scales)?, g.scalar(1i64));
        let mut aim = g.gather(next, top, 0).and_then(|thought| g.matmul(thought, head))?;
        if export == Export::Dynamic {
            let (active, plain) = (g.relu(senses)?, Attributes::new);
            let count = g
                .op("NonZero", plain(), [active])
                .and_then(|found| g.op("Size", plain(), [found]))?;
            aim = g.cast(count, DType::F32).and_then(|count| g.add(aim, count))?;
        }
        let action = g
            .op("RandomNormalLike", Attributes::new(), [aim])
            .and_then(|draws| g.add(aim, draws))?;
        g.output("action", action)?;
        g.output("next", next)?;
        Ok(g)
    };
    build().unwrap().finish()
}

/// How a [`policy`] is wired.
pub fn wiring() -> Wiring {
    let wiring = Wiring::new().input::<Senses>("senses").input::<Index>("kind");
    wiring.output::<Action>("action").state("next", "memory")
}

/// A model that does a matmul for each of its senses that is positive, so that data decides its cost.
pub fn attentive(options: &Options) -> Model {
    let build = || -> Result<Builder> {
        let (mut g, plain) = (Builder::new("attentive"), Attributes::new);
        let senses = g.input("senses", DType::F32, [6])?;
        let [table, hidden, head] = [[6, UNITS], [UNITS, UNITS], [UNITS, 3]]
            .map(|shape| g.constant(None, noise(7, &shape)));
        let (active, across) = (g.relu(senses)?, g.constant(None, crate::tensor(&[2], &[0i64, 1])));
        let found = g.op("NonZero", plain(), [active])?;
        let thoughts = g.gather(table, found, 0).and_then(|seen| g.matmul(seen, hidden))?;
        let thought = g.op("ReduceSum", plain(), [thoughts, across])?;
        let action = g.matmul(thought, head).and_then(|aim| g.reshape(aim, &[3]))?;
        g.output("action", action)?;
        Ok(g)
    };
    options.compile(build().unwrap().finish()).unwrap()
}
