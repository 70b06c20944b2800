//! From bytes, or from an edit, to the first outputs.

use criterion::{BatchSize, Criterion};
use nervure::graph::{Builder, Saver};
use nervure::{Model, Options};

use crate::models::{POLICY_WIDTH, noise, policy};

pub fn first_result(criterion: &mut Criterion) {
    let bytes = Saver::new().to_bytes(&policy(3, POLICY_WIDTH)).unwrap();
    let input = noise(&[1, POLICY_WIDTH]);
    let mut group = criterion.benchmark_group("load");
    group.bench_function("read", |b| b.iter(|| Options::new().read_bytes(&*bytes).unwrap()));
    group.bench_function("load", |b| b.iter(|| Model::load_bytes(&*bytes).unwrap()));
    group.bench_function("first result", |b| {
        b.iter(|| Model::load_bytes(&*bytes).unwrap().session().run(&input).map(drop).unwrap());
    });
}

/// Swapping one of sixteen weights, beside compiling them all.
pub fn swap(criterion: &mut Criterion) {
    const LAYERS: usize = 16;
    const WIDTH: usize = 512;
    let input = noise(&[1, WIDTH]);
    let first_result = |g: &Builder| {
        let model = Options::new().compile((*g).clone()).unwrap();
        model.session().run(&input).unwrap();
        model
    };
    let fresh = || Builder::edit(policy(LAYERS, WIDTH));
    let mut group = criterion.benchmark_group("swap");
    group.sample_size(10).bench_function("from scratch", |b| {
        b.iter_batched_ref(fresh, |g| first_result(g), BatchSize::PerIteration);
    });
    group.bench_function("one weight", |b| {
        let mut g = fresh();
        let (mut model, weight) = (first_result(&g), g.tensor("w7").unwrap());
        let swap = |value| {
            g.set_constant(weight, value).unwrap();
            std::mem::replace(&mut model, first_result(&g))
        };
        b.iter_batched(|| noise(&[WIDTH, WIDTH]), swap, BatchSize::PerIteration);
    });
}
