//! Who is served when.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nervure::Options;
use nervure::ecs::bevy_ecs::entity_disabling::Disabled;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Cadence, Crowd, FrameNumber, Request, run_models};
use nervure_tests::agents::{Export, Floats, policy, wiring};
use nervure_tests::{CARTPOLE, noise, seeded};
use proptest::prelude::*;

use crate::{agent, decisions, frame, spawn, spawn_crowd};

/// Enough for a few dozen agents.
const WORK: Budget = Budget::work(3_000_000);

fn crowd_of(world: &mut World, count: u64) -> (Entity, Vec<Entity>) {
    let crowd = spawn_crowd(world, Export::Batched);
    (crowd, (0..count).map(|id| spawn(world, Agent::new(crowd, id))).collect())
}

#[test]
fn an_agent_decides_as_often_as_it_asks() {
    let mut world = World::new();
    let crowd = spawn_crowd(&mut world, Export::Batched);
    let cadences = [Cadence::Every(1), Cadence::Every(4), Cadence::OnDemand];
    let agents =
        cadences.map(|cadence| spawn(&mut world, Agent::new(crowd, 0).with_cadence(cadence)));
    let after = |world: &mut World, frames| {
        (0..frames).for_each(|_| assert_eq!(frame(world, crowd).longest_wait, 0));
        agents.map(|entity| decisions(world, entity))
    };
    assert_eq!(after(&mut world, 9), [9, 3, 0]);
    agents.iter().for_each(|&entity| agent(&mut world, entity).request());
    assert_eq!(after(&mut world, 1), [10, 4, 1]);
    assert_eq!(after(&mut world, 3), [13, 4, 1]);
    agent(&mut world, agents[2]).set_cadence(Cadence::Every(2));
    assert_eq!(after(&mut world, 4), [17, 5, 3]);
}

#[test]
fn staggered_agents_are_spread_evenly_from_their_first_frame() {
    let mut world = World::new();
    let crowd = spawn_crowd(&mut world, Export::Batched);
    (0..3).for_each(|_| run_models(&mut world));
    let staggered = |id| Agent::new(crowd, id).with_cadence(Cadence::Staggered(5));
    let agents = Vec::from_iter((0..100).map(|id| spawn(&mut world, staggered(id))));
    assert_eq!([(); 10].map(|()| frame(&mut world, crowd).served), [20; 10]);
    agents.iter().for_each(|&entity| agent(&mut world, entity).request());
    assert_eq!([(); 6].map(|()| frame(&mut world, crowd).served), [100, 20, 20, 20, 20, 20]);
}

#[test]
fn a_budget_of_time_spreads_enrolling_over_frames_and_loses_no_one() {
    let (mut world, now) = (World::new(), AtomicU64::new(0));
    let crowd = spawn_crowd(&mut world, Export::Batched);
    let idle = |id| Agent::new(crowd, id).with_cadence(Cadence::Staggered(1 << 20));
    let mut agents = Vec::from_iter((1000..11_000).map(|id| spawn(&mut world, idle(id))));
    let clock = move || Duration::from_secs(now.fetch_add(1, Relaxed));
    world.insert_resource(Budget::time(Duration::from_secs(10)).with_clock(clock));
    let enrolled = |world: &mut World| {
        world.query::<&Agent>().iter(world).filter(|agent| agent.due().is_some()).count()
    };
    run_models(&mut world);
    assert!((1..4000).contains(&enrolled(&mut world)));
    // Those that haven't been reached fill the gaps.
    agents.drain(..500).for_each(|entity| _ = world.despawn(entity));
    agent(&mut world, agents[0]).request();
    (0..20).for_each(|_| run_models(&mut world));
    assert_eq!((enrolled(&mut world), decisions(&world, agents[0])), (agents.len(), 1));
}

#[test]
fn a_large_run_lets_a_small_crowd_go_between_its_slices() {
    let mut world = World::new();
    let (_, large) = crowd_of(&mut world, 1);
    let small = world.spawn(crate::state::counters(&[("count", 1)])).id();
    let quick = world.spawn((Agent::new(small, 1), Floats::<1>([0.0]))).id();
    world.insert_resource(Budget::work(10_000));
    (0..40).for_each(|_| run_models(&mut world));
    assert!(decisions(&world, large[0]) >= 3 && decisions(&world, quick) >= 25);
}

#[test]
fn equals_take_turns_and_a_priority_starves_no_one() {
    let mut world = World::new();
    let (crowd, agents) = crowd_of(&mut world, 500);
    world.insert_resource(WORK);
    let served = frame(&mut world, crowd).served;
    let fair_turn = agents.len().div_ceil(served) as u64;
    assert!(fair_turn > 5);
    assert!((0..100).all(|_| frame(&mut world, crowd).longest_wait < fair_turn));
    let counts = agents.iter().map(|&entity| decisions(&world, entity));
    assert_eq!(counts.clone().max().unwrap() - counts.min().unwrap(), 1);

    // These alone would use up the budget.
    let (urgent, others) = agents.split_at(2 * served);
    urgent.iter().for_each(|&entity| agent(&mut world, entity).set_priority(40));
    let before = [urgent[0], others[0]].map(|entity| decisions(&world, entity));
    assert!((0..200).all(|_| frame(&mut world, crowd).longest_wait <= 40 + fair_turn));
    let gains =
        [decisions(&world, urgent[0]) - before[0], decisions(&world, others[0]) - before[1]];
    assert!(gains[0] > 10 * gains[1] && gains[1] >= 3, "{gains:?}");
}

#[test]
fn crowds_and_requests_share_one_budget() {
    let mut world = World::new();
    let [(first, many), (second, few)] = [300, 30].map(|count| crowd_of(&mut world, count));
    world.insert_resource(WORK);
    let served = |world: &mut World| {
        frame(world, first).served + world.get::<Crowd>(second).unwrap().report().served
    };
    let room = served(&mut world);
    let mut request = Request::new(nervure::Model::load(CARTPOLE).unwrap().session());
    request.submit(noise(0, &[1, 4])).unwrap();
    let request = world.spawn(request).id();
    assert!((0..100).all(|_| served(&mut world).abs_diff(room) <= 1));
    assert!(decisions(&world, many[299]).abs_diff(decisions(&world, few[29])) <= 1);
    assert!(!world.get::<Request>(request).unwrap().is_pending());
}

#[test]
fn a_large_run_pauses_and_outlives_its_agent() {
    let mut world = World::new();
    let (crowd, agents) = crowd_of(&mut world, 2);
    world.insert_resource(Budget::work(1));
    assert_eq!(frame(&mut world, crowd).served, 0);
    world.despawn(agents[0]);
    let frames = (1..100).find(|_| frame(&mut world, crowd).served > 0).unwrap();
    assert!(frames > 4 && decisions(&world, agents[1]) == 1, "{frames}");
}

#[test]
fn a_budget_of_time_follows_the_hosts_clock() {
    let (mut world, speed, now) = (World::new(), Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
    let (crowd, _) = crowd_of(&mut world, 3000);
    let tick = speed.clone();
    let clock = move || Duration::from_secs(now.fetch_add(tick.load(Relaxed), Relaxed));
    world.insert_resource(Budget::time(Duration::from_secs(50)).with_clock(clock));
    assert_eq!(frame(&mut world, crowd).served, 3000);
    speed.store(1, Relaxed);
    let served = Vec::from_iter((0..20).map(|_| frame(&mut world, crowd).served));
    assert!(
        served.iter().all(|&count| count < 1000) && served.iter().sum::<usize>() > 0,
        "{served:?}"
    );
}

#[test]
fn a_disabled_agent_waits_until_it_is_enabled() {
    let mut world = World::new();
    let (crowd, agents) = crowd_of(&mut world, 2);
    world.entity_mut(agents[0]).insert(Disabled);
    assert!((0..3).all(|_| frame(&mut world, crowd).served == 1));
    world.entity_mut(agents[0]).remove::<Disabled>();
    assert_eq!(frame(&mut world, crowd).served, 2);
}

/// How many decisions each agent has had, frame by frame.
fn history(world: &mut World, agents: &[Entity], frames: usize) -> Vec<Vec<u64>> {
    let step = |_| {
        run_models(world);
        agents.iter().map(|&entity| decisions(world, entity)).collect()
    };
    (0..frames).map(step).collect()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_budget_of_work_gives_one_schedule_on_any_threads_and_after_a_rollback(
        export in prop::sample::select(&[Export::Batched, Export::Single, Export::Dynamic][..]),
        power in 15..25u32,
        kinds in prop::collection::vec((1..4u32, 0..3u16), 150),
    ) {
        let histories = [1, 3].map(|threads| {
            let mut world = World::new();
            let crowd = world.spawn(Crowd::new(&policy(export, &Options::new().threads(threads)), &wiring()).unwrap()).id();
            world.insert_resource(Budget::work(1 << power));
            let new = |(id, &(frames, priority))| Agent::new(crowd, id).with_cadence(Cadence::Every(frames)).with_priority(priority);
            let mut all = Vec::from_iter((0..).zip(&kinds).map(new));
            // Nor does the order of spawning matter.
            if threads > 1 {
                all.reverse();
            }
            let mut agents = Vec::from_iter(all.into_iter().map(|agent| spawn(&mut world, agent)));
            agents.sort_by_key(|&entity| world.get::<Agent>(entity).unwrap().stream().id());

            let start = history(&mut world, &agents, 10);
            let (number, saved) = (*world.resource::<FrameNumber>(), Vec::from_iter(agents.iter().map(|&entity| agent(&mut world, entity).clone())));
            let rest = history(&mut world, &agents, 15);
            world.insert_resource(number);
            agents.iter().zip(saved).for_each(|(&entity, saved)| *agent(&mut world, entity) = saved);
            assert_eq!(history(&mut world, &agents, 15), rest);
            (start, rest)
        });
        prop_assert_eq!(&histories[0], &histories[1]);
        let (_, rest) = &histories[0];
        prop_assert!(rest[14].iter().any(|&count| count > 0));
    }
}
