//! The game of hot and cold.

use bevy_ecs::prelude::*;
use bevy_nervure::{Agent, FrameNumber, Wiring};

use crate::pictures;

/// How far a full move goes in a frame. The field is 2 wide.
const SPEED: f32 = 0.03;
const FRAMES_A_PICTURE: u64 = 90;

/// All that the policy is told: how much warmer it has got, how near it is, and its last move.
#[derive(Component, Default)]
pub struct Senses([f32; 4]);

/// What it decides.
#[derive(Component, Default)]
pub struct Move([f32; 2]);

#[derive(Component)]
pub struct Body {
    pub place: [f32; 2],
    spot: [f32; 2],
}

impl Body {
    pub fn distance(&self) -> f32 {
        let [x, y] = [0, 1].map(|axis| self.place[axis] - self.spot[axis]);
        (x * x + y * y).sqrt()
    }
}

pub fn wiring() -> Wiring {
    Wiring::new()
        .read("senses", |senses: &Senses| &senses.0)
        .write("move", |chosen: &mut Move| &mut chosen.0)
        .state("next_memory", "memory")
}

pub fn start(world: &mut World, crowd: Entity, agents: u32) {
    let mut random = fastrand::Rng::with_seed(0);
    world.insert_resource(FrameNumber(0));
    world.spawn_batch((0..agents).map(|id| {
        let place = [1.0, pictures::HEIGHT].map(|reach| reach * (2.0 * random.f32() - 1.0));
        (
            Agent::new(crowd, id.into()),
            Body { place, spot: place },
            Senses::default(),
            Move::default(),
        )
    }));
}

pub fn choose_spots(frame: Res<FrameNumber>, mut agents: Query<(&Agent, &mut Body)>) {
    if frame.0.is_multiple_of(FRAMES_A_PICTURE) {
        for (agent, mut body) in &mut agents {
            body.spot = pictures::spot(frame.0 / FRAMES_A_PICTURE, agent.stream().id());
        }
    }
}

/// Makes each move once. An agent that is waiting for its turn stands still.
pub fn advance(mut agents: Query<(&mut Body, &mut Senses, &Move), Changed<Move>>) {
    for (mut body, mut senses, &Move(last_move)) in &mut agents {
        let before = body.distance();
        body.place = [0, 1].map(|axis| body.place[axis] + SPEED * last_move[axis]);
        let now = body.distance();
        senses.0 = [(before - now) / SPEED, 0.1 / (0.1 + now), last_move[0], last_move[1]];
    }
}
