//! Warm runs, as a plain call and through the executor system.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use nervure::Options;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Request, run_models};

use crate::models::{POLICY_WIDTH, noise, policy};

pub fn plain_call(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("run");
    for (threads, rows) in [(1, 1), (1, 64), (1, 4096), (2, 4096)] {
        let model = Options::new().threads(threads).compile(policy(3, POLICY_WIDTH)).unwrap();
        let (mut session, input) = (model.session(), noise(&[rows, POLICY_WIDTH]));
        let id = BenchmarkId::new(format!("threads {threads}"), rows);
        group.throughput(Throughput::Elements(rows as u64));
        group.bench_function(id, |b| b.iter(|| session.run(&input).map(drop).unwrap()));
    }
}

/// A hundred requests of one row. A budget that isn't reached shows the cost of reading the clock.
pub fn system(criterion: &mut Criterion) {
    const REQUESTS: u64 = 100;
    let model = Options::new().compile(policy(3, POLICY_WIDTH)).unwrap();
    let input = noise(&[1, POLICY_WIDTH]);
    let submit = move |mut requests: Query<&mut Request>| {
        requests.iter_mut().for_each(|mut request| request.submit(&input).unwrap());
    };
    let (mut world, mut frame) = (World::new(), Schedule::default());
    frame.add_systems((submit, run_models).chain());
    world.spawn_batch((0..REQUESTS).map(|_| Request::new(model.session())));

    let mut group = criterion.benchmark_group("executor");
    group.throughput(Throughput::Elements(REQUESTS));
    let timed = Budget::time(Duration::from_secs(1));
    for (name, budget) in [("unlimited", Budget::UNLIMITED), ("timed", timed)] {
        world.insert_resource(budget);
        group.bench_function(name, |b| b.iter(|| frame.run(&mut world)));
    }
}
