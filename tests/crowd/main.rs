//! Crowds of agents in a plain world.

mod alone;
mod orphans;
mod rollback;
mod saved;
mod scheduling;
mod state;
mod wiring;

use nervure::Options;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Crowd, Report, run_models};
use nervure_tests::agents::{self, Action, Export, Index, Senses};

fn spawn_crowd(world: &mut World, export: Export) -> Entity {
    world
        .spawn(Crowd::new(&agents::policy(export, &Options::new()), &agents::wiring()).unwrap())
        .id()
}

fn spawn(world: &mut World, agent: Agent) -> Entity {
    let senses = Senses::noise(agent.stream().id());
    world.spawn((agent, senses, Index::<0>(0), Action::noise(0))).id()
}

fn frame(world: &mut World, crowd: Entity) -> Report {
    run_models(world);
    world.get::<Crowd>(crowd).unwrap().report().clone()
}

fn agent(world: &mut World, entity: Entity) -> Mut<'_, Agent> {
    world.get_mut(entity).unwrap()
}

fn decisions(world: &World, entity: Entity) -> u64 {
    world.get::<Agent>(entity).unwrap().stream().step()
}
