//! When deferred constants are made.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nervure::graph::{Attributes, Builder, Constant, Saver};
use nervure::{DType, Dim, Model, Options, Tensor};
use nervure_tests::{assert_refused, noise, onnx, run, tensor};

/// A deferred copy of a value, and the count of its maker's calls.
fn counted(value: Tensor) -> (Constant, Arc<AtomicUsize>) {
    let (calls, shape) = (Arc::new(AtomicUsize::new(0)), value.shape().to_vec());
    let (counter, dtype) = (calls.clone(), value.dtype());
    let maker = move || {
        counter.fetch_add(1, Relaxed);
        Ok(value.clone())
    };
    (Constant::deferred(dtype, &shape, maker).unwrap(), calls)
}

fn product(weights: impl Into<Constant>) -> Builder {
    let (mut g, weights) = (Builder::new("product"), weights.into());
    let x = g.input("x", DType::F32, [Dim::named("batch"), weights.shape()[0].into()]).unwrap();
    let w = g.constant("w", weights);
    let y = g.matmul(x, w).unwrap();
    g.output("y", y).unwrap();
    g
}

#[test]
fn only_saving_and_compiling_call_a_maker() {
    let ((weights, calls), (dead, dead_calls), (shape, shape_calls)) = (
        counted(noise(0, &[2, 4])),
        counted(noise(0, &[2])),
        counted(tensor(&[3], &[-1i64, 2, 2])),
    );
    let mut g = product(weights);
    let (dead, shape) = (g.constant(None, dead), g.constant(None, shape));
    g.relu(dead).unwrap();
    let reshaped = g.op("Reshape", Attributes::new(), [g.tensor("y").unwrap(), shape]).unwrap();
    g.output("reshaped", reshaped).unwrap();
    let count = || [&calls, &shape_calls, &dead_calls].map(|calls| calls.load(Relaxed));

    assert!(g.clone().to_string().contains("MatMul"));
    assert_eq!(count(), [0, 0, 0]);
    assert_eq!(Saver::new().to_bytes(&g).unwrap(), Saver::new().to_bytes(&g).unwrap());
    assert_eq!(count(), [2, 2, 0]);
    for (round, optimize) in [(3, true), (4, false)] {
        let model = Options::new().optimize(optimize).compile(g.clone()).unwrap();
        (1..9).for_each(|rows| {
            assert_eq!(run(&model, noise(0, &[rows, 2]))[1].shape(), [rows, 2, 2])
        });
        assert_eq!(count(), [round, round, 0]);
    }
}

#[test]
fn a_survey_plans_without_the_weights() {
    let (weights, calls) = counted(noise(0, &[40, 30]));
    let mut g = product(weights);
    let (y, w) = (g.tensor("y").unwrap(), g.tensor("w").unwrap());
    let back = g.transpose(w, &[1, 0]).and_then(|back| g.matmul(y, back)).unwrap();
    g.remove_output("y").unwrap();
    g.output("back", back).unwrap();
    let survey = Options::new().survey(&g, &[[4, 40]]).unwrap();
    assert_eq!((calls.load(Relaxed), survey.row_obstacle), (0, None));
    let real = Options::new().compile(g.finish()).unwrap().compile(noise(0, &[4, 40])).unwrap();
    assert_eq!((survey.arena_bytes, real.arena_bytes(4)), (Some(512), Some(512)));
}

#[test]
fn a_makers_fault_names_the_constant() {
    let faults = [
        (
            Constant::deferred_fill::<f32>(&[2, 2], |_| Err("the disk is gone".into())),
            "constant `w`: the disk is gone",
        ),
        (
            Constant::deferred(DType::F32, &[2, 2], || Ok(noise(0, &[4]))),
            "constant `w`: it is declared as f32[2, 2], but its maker gave f32[4]",
        ),
        (
            Constant::deferred(DType::F32, &[2, 2], || Ok(tensor(&[2, 2], &[0; 4]))),
            "its maker gave i32[2, 2]",
        ),
    ];
    for (constant, message) in faults {
        let g = product(constant.unwrap());
        assert_refused(Saver::new().to_bytes(&g), message);
        assert_refused(Options::new().compile(g.finish()), message);
    }
}

#[test]
fn a_subexpression_can_be_deferred() {
    let (weights, calls) = counted(tensor(&[1, 2], &[3f32, -4.0]));
    let mut g = product(weights);
    let w = g.tensor("w").unwrap();
    let squared = g.mul(w, w).unwrap();
    g.replace(w, squared).unwrap();
    assert_refused(g.defer(g.tensor("y").unwrap()), "tensor `y` depends on input `x`");
    g.defer(squared).unwrap();
    assert_eq!(calls.load(Relaxed), 0);

    let saved = Options::new().read_bytes(Saver::new().to_bytes(&g).unwrap()).unwrap();
    assert_eq!((saved.main().operators().len(), calls.load(Relaxed)), (1, 1));
    assert_eq!(
        run(&Options::new().compile(saved).unwrap(), tensor(&[1, 1], &[1f32]))[0],
        tensor(&[1, 2], &[9f32, 16.0])
    );
}

#[test]
fn a_files_large_weights_wait_in_it() {
    let (folder, x) = (tempfile::tempdir().unwrap(), noise(0, &[1, 200]));
    let (path, data) = (folder.path().join("m.onnx"), folder.path().join("m.onnx.data"));
    for (is_external, holder) in [(false, &path), (true, &data)] {
        Saver::new()
            .external_data(is_external)
            .save(&product(noise(1, &[200, 200])), &path)
            .unwrap();
        let (graph, model) = (Options::new().read(&path).unwrap(), Model::load(&path).unwrap());
        assert!(graph.get::<Constant>(graph.tensor("w").unwrap()).unwrap().is_deferred());
        std::fs::write(holder, b"something else").unwrap();
        assert_refused(Options::new().compile(graph), "has changed since the model was read");
        assert_eq!(
            run(&model, &x),
            run(&Options::new().compile(product(noise(1, &[200, 200])).finish()).unwrap(), &x)
        );
    }
}

#[test]
fn weights_that_are_listed_as_floats_wait_too() {
    let (file, value) = (tempfile::NamedTempFile::new().unwrap(), noise(1, &[200, 200]));
    let floats = value.as_slice::<f32>().unwrap().to_vec();
    let read = |floats: &[f32]| {
        let raw = onnx::weight("w", value.clone());
        let listed = onnx::proto::Tensor { raw: None, floats: floats.into(), ..raw };
        let graph = onnx::graph([], [listed], [onnx::node("Neg", "w", "y", [])], "y");
        std::fs::write(&file, onnx::file(17, graph)).unwrap();
        Options::new().read(&file)
    };
    let graph = read(&floats).unwrap();
    let weight = graph.get::<Constant>(graph.tensor("w").unwrap()).unwrap();
    assert!(weight.is_deferred());
    assert_eq!(*weight.value().unwrap(), value);
    assert_refused(read(&floats[1..]), "needs 160000 bytes, but it has 159996");
}
