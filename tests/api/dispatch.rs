//! When plans are compiled, and for what.

use std::sync::Barrier;

use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, ErrorKind, Model, Options};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};

/// A transform needs its length as a plain number.
fn spectrum(options: Options) -> Model {
    let mut g = Builder::new("spectrum");
    let x = g.input("x", DType::F32, [Dim::named("points"), 1.into()]).unwrap();
    let y = g.op("DFT", Attributes::new(), [x]).unwrap();
    g.output("y", y).unwrap();
    options.compile(g.finish()).unwrap()
}

#[test]
fn sixteen_threads_compile_once() {
    let (model, start, input) =
        (Model::load(CARTPOLE).unwrap(), Barrier::new(16), noise(0, &[1, 4]));
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                run(&model, &input)
            });
        }
    });
    assert_eq!((model.plans_compiled(), model.signatures().len()), (1, 1));
}

#[test]
fn one_signature_serves_any_number_of_independent_rows() {
    let model = Model::load(CARTPOLE).unwrap();
    let signature = model.compile(noise(0, &[1, 4])).unwrap();
    assert_eq!(signature.to_string(), "(f32[rows, 4]) -> (f32[rows, 2], i64[rows])");
    let compiled = model.plans_compiled();
    (0..150).for_each(|rows| assert_eq!(run(&model, noise(0, &[rows, 4]))[1].shape(), [rows]));
    assert_eq!((model.plans_compiled(), model.signatures().len()), (compiled, 1));
}

#[test]
fn the_cache_keeps_the_signatures_used_last() {
    let model = spectrum(Options::new().max_signatures(2));
    [3, 4, 3, 5].into_iter().for_each(|rows| _ = run(&model, noise(0, &[rows, 1])));
    let kept: Vec<_> = model.signatures().iter().map(ToString::to_string).collect();
    assert_eq!(kept, ["(f32[5, 1]) -> (f32[5, 2])", "(f32[3, 1]) -> (f32[3, 2])"]);
    assert!(
        matches!(model.signatures()[0].pinned_axes()[..], [(0, 0, node)] if node.operator() == "DFT")
    );
}

#[test]
fn a_frozen_model_refuses_a_new_signature() {
    let model = spectrum(Options::new());
    model.compile(noise(0, &[2, 1])).unwrap();
    model.freeze().unwrap();
    assert_eq!(
        run(&model, tensor(&[2, 1], &[1f32, 3.0]))[0],
        tensor(&[2, 2], &[4f32, 0.0, -2.0, 0.0])
    );
    let error = model.session().run(noise(0, &[3, 1])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unplanned);
    assert_refused::<()>(
        Err(error),
        "the model is frozen, and has no plan for `x` as f32[3, 1]: DFT",
    );
}

#[test]
fn a_value_that_decides_a_shape_is_left_open() {
    let mut g = Builder::new("reshape");
    let (x, shape) =
        (g.input("x", DType::F32, [6]).unwrap(), g.input("shape", DType::I64, [2]).unwrap());
    let y = g.op("Reshape", Attributes::new(), [x, shape]).unwrap();
    g.output("y", y).unwrap();
    let mut session = Options::new().compile(g.finish()).unwrap().session();
    for sizes in [[2i64, 3], [3, 2], [2, 3]] {
        assert_eq!(
            session.run([noise(0, &[6]), tensor(&[2], &sizes)]).unwrap()[0].shape(),
            sizes.map(|size| size as usize)
        );
    }
    assert_eq!(session.model().plans_compiled(), 1);
    assert_refused(
        session.run([noise(0, &[6]), tensor(&[2], &[4i64, 2])]),
        "can't take the shape [4, 2]",
    );
}

#[test]
fn limits_and_bad_options_are_refused() {
    let mut session = Options::new().memory_limit(1 << 20).load(CARTPOLE).unwrap().session();
    assert_refused(session.reserve(1 << 30), "the memory limit is 1048576");
    assert_refused(Model::load(CARTPOLE).unwrap().session().reserve(usize::MAX), "limit");
    assert_refused(Options::new().threads(0).load(CARTPOLE), "1 to 1024 threads, not 0");
}

#[test]
fn a_registry_can_have_only_some_built_in_operators() {
    let load = |registry| {
        nervure::Options::new().target(nervure::graph::Target::new(|| registry)).load(CARTPOLE)
    };
    let (rows, all) = (noise(0, &[3, 4]), Model::load(CARTPOLE).unwrap());
    let few = load(nervure::graph::registry!["ArgMax", "Gemm", "Softmax", "Tanh", "Gemm"]).unwrap();
    assert_eq!(run(&few, &rows), run(&all, &rows));
    assert_refused(load(nervure::graph::registry!["ArgMax", "Gemm", "Tanh"]), "Softmax");
}
