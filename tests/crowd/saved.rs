//! Agents as bytes.

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Cadence, Crowd, FrameNumber, Wiring};
use nervure::graph::Builder;
use nervure::{DType, Options};
use nervure_tests::agents::Floats;
use nervure_tests::{assert_refused, tensor};

use crate::{agent, decisions, frame};

/// What the first release with this form wrote for the agent of [`paused`]. It must always load.
const VERSION_1: &str = "
    4e525641 0100 0202000000 0300 01
    0600000000000000 0100000000000000 0200000000000000
    01 45feaad4 808375e9 71f2f915
    0100000000000000 04 0800000000000000 0000404000000040
    01 0100000000000000 0100000000000000 0200000000000000
    0100000000000000 04 0800000000000000 000020410000a041
    00 c94df7f7";

fn version_1() -> Vec<u8> {
    let digits = Vec::from_iter(VERSION_1.chars().filter_map(|digit| digit.to_digit(16)));
    digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect()
}

/// Adds `x` times a weight to its state, and gives the running sums of that.
fn adder(weight: f32, options: &Options) -> Crowd {
    let mut g = Builder::new("adder");
    let [x, total] = ["x", "total"].map(|name| g.input(name, DType::F32, [2]).unwrap());
    let (weights, axis) = (g.constant(None, tensor(&[2], &[weight, 1.0])), g.scalar(0i64));
    let next = g.mul(x, weights).and_then(|term| g.add(total, term)).unwrap();
    let y = g.op("CumSum", Default::default(), [next, axis]).unwrap();
    g.output("y", y).and_then(|()| g.output("next", next)).unwrap();
    let wiring = Wiring::new().input::<Floats<2>>("x").output::<Floats<2, 1>>("y");
    Crowd::new(&options.compile(g.finish()).unwrap(), &wiring.state("next", "total")).unwrap()
}

fn world_of(crowd: Crowd, agent: impl FnOnce(Entity) -> Agent) -> (World, Entity, Entity) {
    let mut world = World::new();
    let crowd = world.spawn(crowd).id();
    let entity =
        world.spawn((agent(crowd), Floats::<2>([1.0, 2.0]), Floats::<2, 1>([0.0; 2]))).id();
    (world, crowd, entity)
}

/// An agent that has had one decision, is in the middle of its next, and has asked for another.
fn paused() -> Agent {
    let new = |crowd| Agent::new(crowd, 6).with_cadence(Cadence::Staggered(2)).with_priority(3);
    let (mut world, crowd, entity) = world_of(adder(3.0, &Options::new()), new);
    frame(&mut world, crowd);
    world.insert_resource(Budget::work(1));
    world.entity_mut(entity).insert(Floats::<2>([10.0, 20.0]));
    (0..2).for_each(|_| assert_eq!(frame(&mut world, crowd).served, 0));
    agent(&mut world, entity).request();
    agent(&mut world, entity).clone()
}

#[test]
fn the_bytes_are_pinned() {
    let (written, pinned) = (paused().to_bytes(), version_1());
    let hex = String::from_iter(written.iter().map(|byte| format!("{byte:02x}")));
    // Another release has its own hashes of the compiler and the graph, and so its own checksum.
    let lasting = |bytes: &[u8]| [&bytes[..43], &bytes[51..bytes.len() - 4]].concat();
    assert!(pinned.len() > 55 && lasting(&written) == lasting(&pinned), "{hex}");
    assert!(written[43..47] != pinned[43..47] || written == pinned, "{hex}");
    assert_eq!(Agent::from_bytes(Entity::PLACEHOLDER, &pinned).unwrap().to_bytes(), pinned);
}

#[test]
fn pinned_bytes_load_and_go_on() {
    let load = |crowd| Agent::from_bytes(crowd, &version_1()).unwrap();
    let (mut world, crowd, entity) = world_of(adder(3.0, &Options::new()), load);
    let loaded = agent(&mut world, entity);
    assert_eq!((loaded.cadence(), loaded.priority()), (Cadence::Staggered(2), 3));
    assert_eq!((loaded.due(), loaded.has_requested(), loaded.stream().id()), (Some(2), true, 6));
    assert_eq!(bytemuck::cast_slice::<f32, u8>(&[3.0, 2.0]), loaded.state());
    world.insert_resource(FrameNumber(3));
    assert_eq!(frame(&mut world, crowd).served, 1);
    assert_eq!(world.get::<Floats<2, 1>>(entity).unwrap().0, [6.0, 10.0]);
}

#[test]
fn damaged_bytes_are_refused() {
    let (bytes, load) =
        (paused().to_bytes(), |bytes: &[u8]| Agent::from_bytes(Entity::PLACEHOLDER, bytes));
    for at in 0..bytes.len() {
        assert!(load(&bytes[..at]).is_err());
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            assert_refused(
                load(&damaged),
                if at < 4 { "aren't those of an agent" } else { "damaged" },
            );
        }
    }
    assert_refused(load(&[&bytes[..], &[0]].concat()), "damaged");
}

#[test]
fn bytes_with_a_right_checksum_and_wrong_contents_cause_no_panic() {
    let (bytes, mut loaded) = (paused().to_bytes(), 0);
    let new = |crowd| Agent::new(crowd, 0);
    let (mut world, crowd, entity) = world_of(adder(3.0, &Options::new()), new);
    world.insert_resource(Budget::work(1));
    for (at, value) in (4..bytes.len() - 4).flat_map(|at| [0, 1, 2, 255].map(|value| (at, value))) {
        let mut forged = bytes[..bytes.len() - 4].to_vec();
        forged[at] = value;
        forged.extend(crc32fast::hash(&forged).to_le_bytes());
        match Agent::from_bytes(crowd, &forged) {
            Ok(forged) => {
                forged.to_bytes();
                *agent(&mut world, entity) = forged;
                frame(&mut world, crowd);
                agent(&mut world, entity).to_bytes();
                loaded += 1;
            }
            refused if (at, value) == (4, 2) => assert_refused(refused, "version 2"),
            Err(_) => {}
        }
    }
    assert!(loaded > 100);
}

#[test]
fn another_model_is_refused_until_the_state_is_set() {
    let load = |crowd| Agent::from_bytes(crowd, &paused().to_bytes()).unwrap();
    for options in [Options::new().threads(2), Options::new().optimize(false)] {
        adder(3.0, &options).check(&load(Entity::PLACEHOLDER)).unwrap();
    }
    let other_ports = crate::state::counters(&[("count", 2)]);
    assert_refused(other_ports.check(&load(Entity::PLACEHOLDER)), "another model");

    let (mut world, crowd, entity) = world_of(adder(4.0, &Options::new()), load);
    assert_refused(world.get::<Crowd>(crowd).unwrap().check(&load(crowd)), "another model");
    assert!((0..3).all(|_| frame(&mut world, crowd).served == 0));
    let mut refused = agent(&mut world, entity);
    assert!(refused.error().unwrap().to_string().contains("another model"));
    let state = refused.state().to_vec();
    refused.set_state(&state);
    refused.request();
    frame(&mut world, crowd);
    assert_eq!(
        (decisions(&world, entity), world.get::<Floats<2, 1>>(entity).unwrap().0),
        (2, [7.0, 11.0])
    );
}

#[test]
fn a_due_frame_can_be_read_and_set() {
    let new = |crowd| Agent::new(crowd, 0).with_cadence(Cadence::Every(5));
    let (mut world, crowd, entity) = world_of(adder(3.0, &Options::new()), new);
    assert_eq!(agent(&mut world, entity).due(), None);
    agent(&mut world, entity).set_due(Some(2));
    assert_eq!([(); 4].map(|()| frame(&mut world, crowd).served), [0, 0, 1, 0]);
    assert_eq!(agent(&mut world, entity).due(), Some(7));
}
