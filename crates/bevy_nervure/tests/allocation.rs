//! What a whole frame allocates. The count covers every thread, so this is the file's only test.

use std::alloc::System;

use bevy_app::prelude::*;
use bevy_asset::prelude::*;
use bevy_ecs::prelude::*;
use bevy_nervure::nervure::Options;
use bevy_nervure::{Agent, ComputePool, Crowd, Inference, NervurePlugin, Wiring};
use bytemuck::{Pod, Zeroable};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Floats<const N: usize>([f32; N]);

/// The count when inference began, and then what it added.
#[derive(Resource, Default)]
struct Count(usize);

fn lap(mut count: ResMut<Count>) {
    count.0 = ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations - count.0;
}

/// What inference allocates in each of some frames, with that many agents.
fn allocations(options: &Options, sizes: &[usize]) -> Vec<usize> {
    let mut app = App::new();
    app.add_plugins((TaskPoolPlugin::default(), AssetPlugin::default(), NervurePlugin::default()));
    app.add_systems(Update, (lap.before(Inference), lap.after(Inference)));
    let model =
        options.load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/seeker.onnx")).unwrap();
    let wiring = Wiring::new()
        .input::<Floats<4>>("senses")
        .output::<Floats<2>>("move")
        .state("next_memory", "memory");
    let crowd = app.world_mut().spawn(Crowd::new(&model, &wiring).unwrap()).id();
    let (mut agents, mut ids) = (Vec::new(), 0..);
    let frame = |&size: &usize| {
        let world = app.world_mut();
        agents.drain(size.min(agents.len()) / 2..).for_each(|agent| _ = world.despawn(agent));
        agents.resize_with(size, || {
            world
                .spawn((Agent::new(crowd, ids.next().unwrap()), Floats([0.5; 4]), Floats([0.0; 2])))
                .id()
        });
        world.insert_resource(Count(0));
        app.update();
        assert_eq!(app.world().get::<Crowd>(crowd).unwrap().report().served, size);
        app.world().resource::<Count>().0
    };
    sizes.iter().map(frame).skip(2).collect()
}

#[test]
fn only_the_hosts_pool_allocates_and_no_more_for_more_agents() {
    let sizes = [20_000, 20_000, 3000, 19_999, 1, 12_345, 20_000];
    assert_eq!(allocations(&Options::new(), &sizes), [0; 5]);
    let shared = allocations(&Options::new().parallel(std::sync::Arc::new(ComputePool)), &sizes);
    let workers = bevy_tasks::ComputeTaskPool::get().thread_num();
    assert!(shared.iter().all(|&count| count <= 8 * (workers + 1)), "{shared:?}");
}
