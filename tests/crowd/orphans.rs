//! Agents that no crowd serves.

use nervure::ecs::bevy_ecs::entity_disabling::Disabled;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Cadence, Crowd, CrowdStatus, run_models};
use nervure::{Error, ErrorKind};
use nervure_tests::agents::Export;

use crate::{decisions, spawn, spawn_crowd};

/// An agent's error after a frame.
fn error<Role: 'static>(world: &mut World, entity: Entity) -> String {
    run_models(world);
    world.get::<Agent<Role>>(entity).unwrap().error().map(Error::to_string).unwrap_or_default()
}

#[test]
fn an_agent_is_told_what_became_of_its_crowd() {
    let mut world = World::new();
    let crowd = spawn_crowd(&mut world, Export::Batched);
    let busy = spawn(&mut world, Agent::new(crowd, 0));
    let idle = spawn(&mut world, Agent::new(crowd, 1).with_cadence(Cadence::OnDemand));
    assert_eq!(error::<()>(&mut world, idle), "");
    world.entity_mut(crowd).insert(Disabled);
    assert!(error::<()>(&mut world, idle).contains("is disabled"));
    let late = spawn(&mut world, Agent::new(crowd, 2));
    run_models(&mut world);
    world.entity_mut(crowd).remove::<Disabled>();
    assert_eq!(error::<()>(&mut world, idle), "");
    assert_eq!([busy, late].map(|agent| decisions(&world, agent)), [2, 1]);

    let compiled = world.entity_mut(crowd).take::<Crowd>().unwrap();
    assert!(error::<()>(&mut world, idle).contains("has no `Crowd`"));
    world.entity_mut(crowd).insert(CrowdStatus::Loading);
    assert_eq!(error::<()>(&mut world, idle), "");
    world.entity_mut(crowd).insert(CrowdStatus::Failed(Error::new(ErrorKind::Io, "no such file")));
    assert!(error::<()>(&mut world, idle).contains("no such file"));
    world.entity_mut(crowd).insert(compiled);
    assert_eq!(error::<()>(&mut world, idle), "");
    world.despawn(crowd);
    assert!([idle, busy].iter().all(|&agent| error::<()>(&mut world, agent).contains("despawned")));
}

#[test]
fn an_agent_is_told_of_a_wrong_role_even_if_no_crowd_has_its_own() {
    struct Scout;
    let mut world = World::new();
    let crowd = spawn_crowd(&mut world, Export::Batched);
    run_models(&mut world);
    let scout = world.spawn(Agent::<Scout>::in_role(crowd, 0)).id();
    let message = error::<Scout>(&mut world, scout);
    assert!(message.contains("Scout`, but") && message.contains("role `()`"), "{message}");

    let mut empty = World::new();
    let alone = empty.spawn(Agent::new(Entity::PLACEHOLDER, 0)).id();
    assert!(error::<()>(&mut empty, alone).contains("has no `Crowd`"));
}
