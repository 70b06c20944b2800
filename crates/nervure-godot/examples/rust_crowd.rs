//! The Rust crowd that `tests/godot/bench.gd` is compared with: `rust_crowd MODEL AGENTS`.
//!
//! It prints the median microseconds of a frame of Godot RL Agents' BallChase policy.

use std::time::Instant;

use nervure::Model;
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Agent, Crowd, Wiring, run_models};

#[derive(Component)]
struct Observation([f32; 21]);

#[derive(Component)]
struct Action([f32; 2]);

const FRAMES: usize = 1001;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, agents] =
        Vec::from_iter(std::env::args()).try_into().map_err(|_| "give MODEL AGENTS")?;
    let wiring = Wiring::new()
        .read("obs", |observation: &Observation| &observation.0)
        .write("output", |action: &mut Action| &mut action.0);
    let mut world = World::new();
    let crowd = world.spawn(Crowd::new(&Model::load(path)?, &wiring)?).id();
    for id in 0..agents.parse()? {
        let observation = std::array::from_fn(|i| ((id as usize * 21 + i) as f32).sin());
        world.spawn((Agent::new(crowd, id), Observation(observation), Action([0.0; 2])));
    }
    let mut times = Vec::from_iter((0..FRAMES).map(|_| {
        let started = Instant::now();
        run_models(&mut world);
        started.elapsed()
    }));
    times.sort();
    println!("{}", times[FRAMES / 2].as_micros());
    Ok(())
}
