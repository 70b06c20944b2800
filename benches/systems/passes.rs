//! The compiler on graphs of growing size. Where time is linear, throughput stays level.

use std::cell::LazyCell;

use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};
use nervure::graph::{Graph, Saver, Target, TensorType};
use nervure::{DType, Dim, Model};
use nervure_compile::pipeline::{self, MODEL, PLAN, Pass, ROWS, SIGNATURE};
use nervure_compile::{InputBinding, Job, Settings};

use crate::models::{TOWER_WIDTH, noise, tower};

const SIZES: [usize; 4] = [100, 1_000, 10_000, 100_000];

/// From a file's bytes to the first outputs.
pub fn whole(criterion: &mut Criterion) {
    let input = noise(&[1, TOWER_WIDTH]);
    for size in SIZES {
        let bytes = LazyCell::new(|| Saver::new().to_bytes(&tower(size)).unwrap());
        group(criterion, "compile", size).bench_function(BenchmarkId::from_parameter(size), |b| {
            let first_result = |bytes: Vec<u8>| {
                let mut session = Model::load_bytes(bytes).unwrap().session();
                session.run(&input).unwrap();
                session
            };
            b.iter_batched(|| bytes.to_vec(), first_result, BatchSize::PerIteration);
        });
    }
}

/// Each pass, on the graph that those before it leave.
pub fn each(criterion: &mut Criterion) {
    let (open, one_row) = (Some(Dim::named("rows")), Some(Dim::Known(1)));
    let pipelines = [
        ("model", MODEL.to_vec(), None),
        ("rows", [SIGNATURE, ROWS].concat(), open),
        ("plan", [SIGNATURE, PLAN].concat(), one_row),
    ];
    for size in SIZES {
        let built = LazyCell::new(|| tower(size));
        let simplified = LazyCell::new(|| after(&built, MODEL, None));
        for (name, passes, rows) in &pipelines {
            let source = || if rows.is_some() { &*simplified } else { &*built };
            for (number, pass) in passes.iter().enumerate() {
                let id = BenchmarkId::new(format!("{name} {number} {}", pass.name), size);
                group(criterion, "pass", size).bench_function(id, |b| {
                    let before = || after(source(), &passes[..number], rows.clone());
                    let run = |graph: &mut Graph| (pass.run)(graph).unwrap();
                    b.iter_batched_ref(before, run, BatchSize::PerIteration);
                });
            }
        }
    }
}

fn group<'a>(
    criterion: &'a mut Criterion,
    name: &str,
    size: usize,
) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.throughput(Throughput::Elements(size as u64));
    group
}

fn after(source: &Graph, passes: &[Pass], rows: Option<Dim>) -> Graph {
    let settings = Settings {
        half_weights: false,
        int8_weights: false,
        isa: Target::global().context().unwrap().isa(),
        optimize: true,
        memory_limit: usize::MAX / 2,
        max_signatures: 1,
        loop_limit: 0,
    };
    let input = |rows| {
        vec![InputBinding {
            ty: TensorType::new(DType::F32, [rows, TOWER_WIDTH.into()]),
            value: None,
            shape_values: None,
        }]
    };
    let job = Job {
        signature: rows.map(input),
        scope: Some(Default::default()),
        ..Job::new(settings, [].into())
    };
    let mut graph = source.untyped_copy();
    pipeline::run(&mut graph, passes, Some(job)).unwrap();
    graph
}
