//! What is allocated, and when. The count covers every thread, so the tests run one at a time.

mod decoding;
mod extensions;
mod forms;

mod shortened;
mod sizes;
mod states;
mod unforeseen;

use std::alloc::System;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Crowd, FrameNumber, Request, run_models};
use nervure::graph::{Attributes, Builder, Constant, Saver, TensorId};
use nervure::{DType, Dim, Model, Options, RemapTable, Tensor};
use nervure_tests::agents::{self, Action, Export, Index, Senses};
use nervure_tests::chains::Length;
use nervure_tests::corpus::{Case, GROUPS, pick_rows, trials};
use nervure_tests::{CARTPOLE, chains, noise, tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::decoding::{reserved_tokens_allocate_nothing, speakers_allocate_nothing};
use crate::extensions::{
    users_operators_are_split_over_threads_and_frames, users_operators_follow_sizes_and_are_fused,
};
use crate::forms::{
    classical_operators_shorten_too, microsofts_operators_shorten_too, other_operators_shorten_too,
};
use crate::sizes::{
    axes_may_be_resized_up_or_down, freezing_covers_smaller_sizes, reserved_sizes_are_warm,
    reserving_covers_both_branches, reserving_covers_sizes_that_take_other_plans,
    reserving_names_what_it_cannot_cover,
};
use crate::states::{
    a_step_costs_what_is_new, caches_grow_in_place, states_in_place_outlive_failures,
    windows_slide_in_place,
};
use crate::unforeseen::{
    caches_of_any_length_allocate_nothing, computed_sizes_allocate_nothing,
    counts_that_were_alike_may_part, fused_quantised_steps_allocate_nothing,
    halves_of_unknown_rank_are_summed_in_f32, one_row_makes_room_for_none,
    remapped_ids_allocate_nothing, sizes_are_tied_only_where_they_must_be,
    sizes_vary_through_control_flow, values_that_a_loop_lengthens_allocate_nothing,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() {
    macro_rules! tests {
        ($($test:ident),+) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),+] };
    }
    let all = [
        tests![
            the_count_sees_a_cold_run,
            users_operators_follow_sizes_and_are_fused,
            users_operators_are_split_over_threads_and_frames,
            paused_requests_allocate_nothing,
            smaller_data_dependent_runs_allocate_nothing,
            shorter_signals_allocate_nothing,
            other_operators_shorten_too,
            classical_operators_shorten_too,
            microsofts_operators_shorten_too,
            computed_sizes_allocate_nothing,
            sizes_vary_through_control_flow,
            caches_of_any_length_allocate_nothing,
            halves_of_unknown_rank_are_summed_in_f32,
            values_that_a_loop_lengthens_allocate_nothing,
            sizes_are_tied_only_where_they_must_be,
            counts_that_were_alike_may_part,
            one_row_makes_room_for_none,
            remapped_ids_allocate_nothing,
            fused_quantised_steps_allocate_nothing,
            idle_segments_hold_little,
            churning_crowds_neither_allocate_nor_compile,
            a_crowd_gives_its_memory_back,
            rolling_back_allocates_nothing,
            ten_million_runs_hold_no_more_memory,
            a_table_allocates_once,
            saving_holds_one_constant_at_a_time,
            compiling_keeps_one_copy_of_a_weight,
            a_swap_packs_only_what_changed
        ],
        trials("a_warm_run_allocates_nothing", &GROUPS, a_warm_run_allocates_nothing),
        trials("reserved_rows_allocate_nothing", &["policies"], reserved_rows_allocate_nothing),
        trials(
            "recurrence_allocates_nothing",
            &["policies/mlagents-hallway"],
            recurrence_allocates_nothing,
        ),
        shortened::trials(),
        trials("smaller_runs_are_warm", &GROUPS[..5], sizes::smaller_runs_are_warm),
        tests![
            reserved_sizes_are_warm,
            axes_may_be_resized_up_or_down,
            reserving_covers_both_branches,
            reserving_covers_sizes_that_take_other_plans,
            reserving_names_what_it_cannot_cover,
            freezing_covers_smaller_sizes,
            caches_grow_in_place,
            windows_slide_in_place,
            a_step_costs_what_is_new,
            states_in_place_outlive_failures,
            reserved_tokens_allocate_nothing,
            speakers_allocate_nothing
        ],
    ];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, all.into_iter().flatten().collect()).exit();
}

fn allocations(work: impl FnOnce()) -> usize {
    let region = Region::new(ALLOCATOR);
    work();
    region.change().allocations + region.change().reallocations
}

fn bytes_held() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

fn the_count_sees_a_cold_run() {
    let (mut session, input) = (Model::load(CARTPOLE).unwrap().session(), noise(0, &[3, 4]));
    assert!(allocations(|| _ = session.run(&input).unwrap()) > 0);
    assert_eq!(allocations(|| _ = session.run(&input).unwrap()), 0);
}

fn ten_million_runs_hold_no_more_memory() {
    let mut g = Builder::new("counter");
    let count = g.input("count", DType::I64, [1]).unwrap();
    let one = g.scalar(1i64);
    g.add(count, one).and_then(|next| g.output("next", next)).unwrap();
    let mut session = Options::new().compile(g.finish()).unwrap().session();
    session.feed_back("next", "count").unwrap();
    session.run(()).unwrap();
    let held = bytes_held();
    assert_eq!(allocations(|| (1..10_000_000).for_each(|_| _ = session.run(()).unwrap())), 0);
    assert_eq!(bytes_held(), held);
    assert_eq!(session.state("count").unwrap(), Some(&tensor(&[1], &[10_000_000i64])));
}

fn a_warm_run_allocates_nothing(case: &Case) {
    let (mut session, inputs) =
        (Options::new().threads(2).load(case.model()).unwrap().session(), case.inputs());
    session.run(&inputs).unwrap();
    assert_eq!(allocations(|| _ = session.run(&inputs).unwrap()), 0);
}

fn reserved_rows_allocate_nothing(case: &Case) {
    for threads in [1, 2] {
        let model = Options::new().threads(threads).load(case.model()).unwrap();
        let sized = |rows: usize| -> Vec<_> {
            let pick = |(name, value): (String, _)| {
                (
                    name.clone(),
                    pick_rows(&value, model.input(name).unwrap().shape().unwrap(), 0..rows),
                )
            };
            case.inputs().into_iter().map(pick).collect()
        };
        let (batches, mut session) = ([1, 300, 0, 77, 2, 255, 64, 3].map(sized), model.session());
        session.reserve(300).unwrap();
        assert_eq!(
            allocations(|| batches.iter().for_each(|inputs| _ = session.run(inputs).unwrap())),
            0
        );
    }
}

fn recurrence_allocates_nothing(case: &Case) {
    let (mut session, mut inputs) = (Model::load(case.model()).unwrap().session(), case.inputs());
    session.feed_back("recurrent_out", "recurrent_in").unwrap();
    let (_, first) = &inputs[0];
    session.reserve(first.shape()[0]).unwrap();
    inputs.retain(|(name, _)| name != "recurrent_in");
    assert_eq!(allocations(|| (0..100).for_each(|_| _ = session.run(&inputs).unwrap())), 0);
    assert!(
        session
            .state("recurrent_in")
            .unwrap()
            .unwrap()
            .as_slice::<f32>()
            .unwrap()
            .iter()
            .any(|&value| value != 0.0)
    );
}

fn paused_requests_allocate_nothing() {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    let mut request = Request::new(Model::load(CARTPOLE).unwrap().session());
    request.reserve(100).unwrap();
    let entity = world.spawn(request).id();
    world.insert_resource(Budget::work(2));
    schedule.add_systems(run_models);
    let mut serve = |input: &Tensor| {
        world.get_mut::<Request>(entity).unwrap().submit(input).unwrap();
        while world.get::<Request>(entity).unwrap().is_pending() {
            schedule.run(&mut world);
        }
    };
    // The first frame builds the schedule.
    serve(&noise(0, &[1, 4]));
    let inputs = [100, 37, 1].map(|rows| noise(1, &[rows, 4]));
    assert_eq!(allocations(|| inputs.iter().for_each(&mut serve)), 0);
}

fn smaller_data_dependent_runs_allocate_nothing() {
    let table = noise(0, &[100, 8]);
    let sieve = |picks: &dyn Fn(&mut Builder) -> nervure::Result<TensorId>| {
        let mut g = Builder::new("sieve");
        let found = picks(&mut g)?;
        let entries = g.constant(None, table.clone());
        let picked = g.gather(entries, found, 0)?;
        let rows = g.tanh(picked)?;
        let (down, one) =
            (g.constant(None, tensor(&[1], &[0i64])), g.constant(None, tensor(&[1], &[1i64])));
        let mean = g.op("ReduceMean", Attributes::new(), [rows, down])?;
        let joined = g.op("Concat", Attributes::new().with("axis", 0i64), [rows, entries])?;
        let best = g.op("TopK", Attributes::new().with("axis", 0i64), [joined, one])?;
        let places = g.op("Unsqueeze", Attributes::new(), [found, one])?;
        let transposed = g.transpose(rows, &[1, 0])?;
        let outputs = [
            g.sub(rows, mean)?,
            g.op("Shape", Attributes::new(), [rows])?,
            g.op("Size", Attributes::new(), [rows])?,
            g.op("ReduceMax", Attributes::new(), [found])?,
            g.op("ScatterND", Attributes::new(), [entries, places, rows])?,
            g.gather(joined, found, 0)?,
            best,
            g.softmax(rows, 0)?,
            g.matmul(rows, transposed)?,
            g.matmul(transposed, rows)?,
        ];
        for (number, output) in outputs.into_iter().enumerate() {
            g.output(format!("y{number}").as_str(), output)?;
        }
        Options::new().compile(g.finish()).map(|model| model.session())
    };
    let mut session = sieve(&|g| {
        let keep = g.input("keep", DType::Bool, [100])?;
        let found = g.op("NonZero", Attributes::new(), [keep])?;
        g.reshape(found, &[-1])
    })
    .unwrap();
    let mut planned = sieve(&|g| g.input("found", DType::I64, [Dim::named("count")])).unwrap();

    let counts = [90, 0, 1, 89, 33, 64];
    let masks = counts.map(|count| tensor(&[100], &Vec::from_iter((0..100).map(|i| i < count))));
    session.run(&masks[0]).unwrap();
    assert_eq!(allocations(|| masks.iter().for_each(|mask| _ = session.run(mask).unwrap())), 0);
    for (count, mask) in counts.into_iter().zip(&masks) {
        let found = tensor(&[count], &Vec::from_iter(0..count as i64));
        let (actual, expected) = (session.run(mask).unwrap(), planned.run(&found).unwrap());
        assert!(actual.values().eq(expected.values()), "with {count} rows");
    }
}

fn shorter_signals_allocate_nothing() {
    let signal = noise(0, &[1, chains::CHANNELS, chains::LONGEST]);

    let masks = [64, 63, 20, 33, 12, 62].map(chains::first);
    for link in
        chains::other_links().into_iter().filter(|link| !matches!(link, chains::Link::Spectrum))
    {
        let links = [link, chains::Link::Residual];
        let mut session = chains::model(&links, Length::Picked, Options::new()).unwrap().session();
        let mut run = |mask| _ = session.run([&signal, mask]).unwrap();
        run(&masks[0]);
        assert_eq!(allocations(|| masks.iter().for_each(run)), 0, "{link:?}");
    }
}

fn idle_segments_hold_little() {
    const SEGMENTS: usize = 50;
    let (signal, mask) = (noise(0, &[1, chains::CHANNELS, chains::LONGEST]), chains::first(80));
    let links = [chains::Link::Pad("edge", [1, -1]), chains::Link::Residual].repeat(SEGMENTS);
    let held = |links| {
        let before = bytes_held();
        let mut session = chains::model(links, Length::Picked, Options::new()).unwrap().session();
        session.run([&signal, &mask]).unwrap();
        (bytes_held() - before) as usize
    };
    // The first model leaves schedules behind.
    held(&links[..2]);
    // Their weights and results take about 20 KiB each, and a world would take 100 KiB more.
    let each = held(&links) / SEGMENTS;
    assert!(each < 64 << 10, "{each} bytes");
}

fn churning_crowds_neither_allocate_nor_compile() {
    const PEAK: usize = 400;
    let budgets = [
        Budget::UNLIMITED,
        Budget::work(1),
        Budget::work(5_000_000),
        Budget::time(Duration::from_micros(300)),
    ];
    for (export, threads) in
        [(Export::Batched, 1), (Export::Batched, 2), (Export::Single, 1), (Export::Single, 2)]
    {
        let (mut world, model) =
            (World::new(), agents::policy(export, &Options::new().threads(threads)));
        let crowd = world.spawn(Crowd::new(&model, &agents::wiring()).unwrap()).id();
        let (mut random, mut agents, compiled) =
            (fastrand::Rng::with_seed(0), Vec::new(), model.plans_compiled());
        for frame in 0..200 {
            random.shuffle(&mut agents);
            agents
                .drain(random.usize(..=agents.len())..)
                .for_each(|agent| _ = world.despawn(agent));
            let count = if frame == 0 { PEAK } else { random.usize(agents.len()..=PEAK) };
            agents.resize_with(count, || {
                let agent = Agent::new(crowd, random.u64(..)).with_priority(random.u16(..3));
                world.spawn((agent, Senses::noise(0), Index::<0>(0), Action::noise(0))).id()
            });
            world.insert_resource(budgets[(frame + 1) / 5 % 4].clone());
            // In the first two frames the world grows, and the executor's queries with it.
            assert!(allocations(|| run_models(&mut world)) == 0 || frame < 2, "in frame {frame}");
        }
        assert_eq!(model.plans_compiled(), compiled);

        let snapshot = |world: &World| drop(world.get::<Agent>(agents[0]).cloned());
        snapshot(&world);
        assert_eq!(allocations(|| snapshot(&world)), 0);
    }
}

fn spawn_agents(world: &mut World, crowd: Entity, count: u64) -> Vec<Entity> {
    let new = |id| (Agent::new(crowd, id), Senses::noise(id), Index::<0>(0), Action::noise(0));
    world.spawn_batch((0..count).map(new)).collect()
}

fn a_crowd_gives_its_memory_back() {
    let (mut world, model) =
        (World::new(), agents::policy(Export::Batched, &Options::new().threads(2)));
    let crowd = world.spawn(Crowd::new(&model, &agents::wiring()).unwrap()).id();
    let mut agents = spawn_agents(&mut world, crowd, 5000);
    let before = bytes_held();
    run_models(&mut world);
    let peak = bytes_held() - before;
    agents.retain(|&agent| agent.index_u32() % 500 == 0 || !world.despawn(agent));
    world.insert_resource(Budget::work(1));
    run_models(&mut world);
    let saved = |world: &World| {
        Vec::from_iter(
            agents.iter().map(|&agent| world.get::<Agent>(agent).unwrap().state().to_vec()),
        )
    };
    let states = saved(&world);
    world.get_mut::<Crowd>(crowd).unwrap().shrink_to_fit();
    run_models(&mut world);
    let left = bytes_held() - before;
    // Its threads keep their arenas, and Bevy its lists of what has despawned.
    assert!(peak > 30 << 20 && left < 2 << 20, "{peak} bytes, and then {left}");
    assert_eq!(saved(&world), states);
    world.insert_resource(Budget::UNLIMITED);
    run_models(&mut world);
    assert_eq!(world.get::<Crowd>(crowd).unwrap().report().served, agents.len());
}

fn rolling_back_allocates_nothing() {
    let (mut world, model) = (World::new(), agents::policy(Export::Batched, &Options::new()));
    let crowd = world.spawn(Crowd::new(&model, &agents::wiring()).unwrap()).id();
    let agents = spawn_agents(&mut world, crowd, 20);
    let mut snapshot = Vec::with_capacity(agents.len());
    world.insert_resource(Budget::work(150_000));
    run_models(&mut world);
    let mut frames = || {
        for _ in 0..30 {
            let frame = *world.resource::<FrameNumber>();
            snapshot.extend(agents.iter().map(|&agent| world.get::<Agent>(agent).unwrap().clone()));
            (0..2).for_each(|_| run_models(&mut world));
            *world.resource_mut() = frame;
            for (&agent, saved) in agents.iter().zip(snapshot.drain(..)) {
                *world.get_mut(agent).unwrap() = saved;
            }
            run_models(&mut world);
        }
    };
    frames();
    assert_eq!(allocations(frames), 0);
}

fn a_table_allocates_once() {
    let (table, mut values) = (RemapTable::new((0..500i64).map(|i| (i << 40, i))).unwrap(), [0; 3]);
    table.remap_into(&[0i64; 3], &mut values).unwrap();
    assert_eq!(
        allocations(|| table.remap_into(&[1i64 << 41, 5, 3 << 40], &mut values).unwrap()),
        0
    );
    assert_eq!(values, [2, 0, 3]);
}

const SIDE: usize = 512;
const WEIGHT_BYTES: isize = (4 * SIDE * SIDE) as isize;

/// A stack of matmuls with deferred weights, each transposed first. `on_make` sees each being made.
fn stack(layers: usize, on_make: impl Fn() + Clone + Send + Sync + 'static) -> Builder {
    let mut g = Builder::new("stack");
    let mut x = g.input("x", DType::F32, [Dim::named("batch"), SIDE.into()]).unwrap();
    for layer in 0..layers {
        let on_make = on_make.clone();
        let fill = move |elements: &mut [f32]| {
            on_make();
            elements.fill(0.001);
            Ok(())
        };
        let weights = g.constant(
            format!("w{layer}").as_str(),
            Constant::deferred_fill(&[SIDE, SIDE], fill).unwrap(),
        );
        let scale = g.scalar(2f32);
        let weights =
            g.mul(weights, scale).and_then(|scaled| g.transpose(scaled, &[1, 0])).unwrap();
        x = g.matmul(x, weights).unwrap();
    }
    g.output("y", x).unwrap();
    g
}

fn saving_holds_one_constant_at_a_time() {
    let (peak, folder) = (Arc::new(AtomicIsize::new(0)), tempfile::tempdir().unwrap());
    let g = stack(12, {
        let peak = peak.clone();
        move || _ = peak.fetch_max(bytes_held(), Relaxed)
    });
    for is_external in [false, true] {
        let before = bytes_held();
        Saver::new().external_data(is_external).save(&g, folder.path().join("stack.onnx")).unwrap();
        assert!((WEIGHT_BYTES..WEIGHT_BYTES * 5 / 4).contains(&(peak.swap(0, Relaxed) - before)));
    }
}

fn compiling_keeps_one_copy_of_a_weight() {
    let (g, before) = (stack(6, || {}), bytes_held());
    let model = Options::new().compile(g.clone()).unwrap();
    model.compile(noise(0, &[1, SIDE])).unwrap();
    assert!((6 * WEIGHT_BYTES..7 * WEIGHT_BYTES).contains(&(bytes_held() - before)));
}

fn a_swap_packs_only_what_changed() {
    let made = Arc::new(AtomicIsize::new(0));
    let mut g = stack(6, {
        let made = made.clone();
        move || _ = made.fetch_add(1, Relaxed)
    });
    let compiled = |g: &Builder| {
        Options::new()
            .compile((*g).clone())
            .inspect(|model| _ = model.compile(noise(0, &[1, SIDE])).unwrap())
    };
    let _first = compiled(&g).unwrap();
    g.set_constant(g.tensor("w3").unwrap(), noise(1, &[SIDE, SIDE])).unwrap();
    let before = bytes_held();
    let _second = compiled(&g).unwrap();
    assert!((WEIGHT_BYTES..2 * WEIGHT_BYTES).contains(&(bytes_held() - before)));
    assert_eq!(made.load(Relaxed), 6);
}
