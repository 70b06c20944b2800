//! What an agent keeps, and what can go wrong for it alone.

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Crowd, Wiring};
use nervure::graph::Builder;
use nervure::{DType, Options};
use nervure_tests::agents::{Action, Export, Floats, Index, KINDS, Senses};

use crate::{agent, decisions, frame, spawn, spawn_crowd};

#[test]
fn a_bad_index_fails_only_its_own_agent() {
    for export in [Export::Batched, Export::Single, Export::Dynamic] {
        let mut world = World::new();
        let crowd = spawn_crowd(&mut world, export);
        let agents = Vec::from_iter((0..100).map(|id| spawn(&mut world, Agent::new(crowd, id))));
        frame(&mut world, crowd);
        let (bad, kept) = (agents[37], |world: &World| {
            (
                world.get::<Agent>(agents[37]).unwrap().state().to_vec(),
                *world.get::<Action>(agents[37]).unwrap(),
            )
        });
        let before = kept(&world);
        world.entity_mut(bad).insert(Index::<0>(KINDS));

        let report = frame(&mut world, crowd);
        let (failed, _) = report.first_failure.unwrap();
        assert_eq!((report.served, report.failed, failed), (99, 1, bad));
        assert!(
            agent(&mut world, bad).error().unwrap().to_string().contains("index 4 is out of range")
        );
        assert_eq!((kept(&world), decisions(&world, bad)), (before, 1));
        world.entity_mut(bad).insert(Index::<0>(0));
        assert!(frame(&mut world, crowd).served == 100 && agent(&mut world, bad).error().is_none());
    }
}

#[test]
fn an_agent_is_told_what_it_lacks() {
    let mut world = World::new();
    let crowd = spawn_crowd(&mut world, Export::Batched);
    let agents = [0, 1, 2, 3].map(|id| spawn(&mut world, Agent::new(crowd, id)));
    world.entity_mut(agents[0]).remove::<Senses>();
    world.entity_mut(agents[1]).remove::<Action>();
    agent(&mut world, agents[2]).set_state(&[0; 3]);
    assert_eq!(frame(&mut world, crowd).served, 1);
    for (entity, part) in agents.into_iter().zip([
        "Floats<6>`",
        "Floats<3>`",
        "its state has 3 bytes, but the model's has 1536",
    ]) {
        let message = agent(&mut world, entity).error().unwrap().to_string();
        assert!(message.contains(part), "{message}");
    }
}

/// Each state counts frames, and the output is the sum of their elements.
pub fn counters(states: &[(&str, usize)]) -> Crowd {
    let (mut g, mut wiring) =
        (Builder::new("counters"), Wiring::new().output::<Floats<1>>("total"));
    let (one, mut total) = (g.scalar(1f32), g.scalar(0f32));
    for &(name, size) in states {
        let next = g.input(name, DType::F32, [size]).and_then(|state| g.add(state, one)).unwrap();
        total = g
            .op("ReduceSum", Default::default(), [next])
            .and_then(|sum| g.add(total, sum))
            .unwrap();
        g.output(format!("next {name}").as_str(), next).unwrap();
        wiring = wiring.state(format!("next {name}"), name);
    }
    g.output("total", total).unwrap();
    Crowd::new(&Options::new().compile(g.finish()).unwrap(), &wiring).unwrap()
}

#[test]
fn a_new_model_keeps_each_state_that_fits() {
    let mut world = World::new();
    let crowd = world.spawn(counters(&[("a", 1), ("b", 10), ("c", 100)])).id();
    let entity = world.spawn((Agent::new(crowd, 0), Floats::<1>([0.0]))).id();
    let total = |world: &mut World| {
        frame(world, crowd);
        world.get::<Floats<1>>(entity).unwrap().0[0]
    };
    assert_eq!([total(&mut world), total(&mut world)], [111.0, 222.0]);
    let snapshot = agent(&mut world, entity).clone();

    world.entity_mut(crowd).insert(counters(&[("c", 100), ("b", 20), ("d", 1)]));
    assert_eq!([total(&mut world), total(&mut world)], [321.0, 442.0]);
    let saved = agent(&mut world, entity).state().to_vec();
    *agent(&mut world, entity) = snapshot;
    assert_eq!(total(&mut world), 321.0);
    agent(&mut world, entity).reset_state();
    assert_eq!(total(&mut world), 121.0);

    *agent(&mut world, entity) = Agent::new(crowd, 0);
    agent(&mut world, entity).set_state(&saved);
    assert_eq!(total(&mut world), 563.0);
}
