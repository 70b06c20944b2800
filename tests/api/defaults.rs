//! Initialisers that are inputs too.

use std::time::Duration;

use nervure::ecs::{Budget, Request};
use nervure::graph::{Builder, Saver};
use nervure::{DType, ErrorKind, Model, Options, Port, Tensor};
use nervure_tests::onnx::{graph, input, model, node, proto, weight};
use nervure_tests::{assert_refused, run, tensor};
use prost::Message;

/// `y = reshape(x × -w + b, shape)`, with `w = 2`, `b = 1` and `shape = [-1, 1]` by default.
fn layer(ir_version: i64) -> Vec<u8> {
    let inputs = [
        input("w", DType::F32, &[1]),
        input("x", DType::F32, &[-1]),
        input("b", DType::F32, &[1]),
        input("shape", DType::I64, &[2]),
    ];
    let weights =
        [weight("w", one(2.0)), weight("b", one(1.0)), weight("shape", tensor(&[2], &[-1i64, 1]))];
    let nodes = [
        node("Neg", "w", "negated", []),
        node("Mul", "x negated", "product", []),
        node("Add", "product b", "sum", []),
        node("Reshape", "sum shape", "y", []),
    ];
    proto::Model { ir_version, ..model(17, graph(inputs, weights, nodes, "y sum")) }.encode_to_vec()
}

fn one(value: f32) -> Tensor {
    tensor(&[1], &[value])
}

#[track_caller]
fn assert_overridable(model: &Model) {
    let names =
        |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| port.name().unwrap().to_owned()));
    assert_eq!(names(model.inputs()), ["x"]);
    assert_eq!(names(model.optional_inputs()), ["w", "b", "shape"]);
    let (mut session, x) = (model.session(), tensor(&[2], &[1f32, 2.0]));
    let (three, row) = (one(3.0), tensor(&[2], &[1i64, -1]));
    let mut compiled = 0;
    for _ in 0..2 {
        compiled = model.plans_compiled();
        let mut y = |others: &[(&str, &Tensor)]| {
            session.run([others, &[("x", &x)]].concat()).unwrap()["y"].clone()
        };
        assert_eq!(y(&[("w", &three)]), tensor(&[2, 1], &[-2f32, -5.0]));
        assert_eq!(y(&[]), tensor(&[2, 1], &[-1f32, -3.0]));
        assert_eq!(y(&[("b", &three), ("w", &three)]), tensor(&[2, 1], &[0f32, -3.0]));
        assert_eq!(y(&[("shape", &row)]), tensor(&[1, 2], &[-1f32, -3.0]));
    }
    assert_eq!(model.plans_compiled(), compiled);
    assert_refused(session.run([("w", &x), ("x", &x)]), "input `w` has shape [2]");
    assert_refused(session.run([("w", &three)]), "input `x` is missing");
    assert_eq!(session.run(&x).unwrap()["y"], tensor(&[2, 1], &[-1f32, -3.0]));
}

#[test]
fn a_run_may_override_a_default_also_once_it_is_saved() {
    assert_overridable(&Model::load_bytes(layer(8)).unwrap());
    let graph = Options::new().read_bytes(layer(8)).unwrap();
    for optimize in [false, true] {
        let bytes = Saver::new().optimize(optimize).to_bytes(&graph).unwrap();
        assert_overridable(&Model::load_bytes(bytes).unwrap());
    }
}

#[test]
fn a_run_that_leaves_defaults_out_has_the_plan_of_plain_weights() {
    let plan = |version| {
        let model = Model::load_bytes(layer(version)).unwrap();
        (model.optional_inputs().len(), model.compile(one(1.0)).unwrap().plan_text(1))
    };
    // Before IR version 4, every weight had to be listed.
    let [(old_count, old_plan), (new_count, new_plan)] = [3, 8].map(plan);
    assert_eq!((old_count, new_count), (0, 3));
    assert_eq!(old_plan, new_plan);
}

#[test]
fn a_state_starts_from_its_default() {
    let mut session = Model::load_bytes(layer(8)).unwrap().session();
    session.feed_back("sum", "b").unwrap();
    for _ in 0..2 {
        let sums = [0; 3].map(|_| session.run(one(1.0)).unwrap()["sum"].clone());
        assert_eq!(sums, [-1.0, -3.0, -5.0].map(one));
        session.reset_state();
    }
}

#[test]
fn requests_and_frozen_models_take_the_overrides_that_were_compiled() {
    let model = Model::load_bytes(layer(8)).unwrap();
    let given = [(model.input("b").unwrap(), one(5.0)), (model.input("x").unwrap(), one(1.0))];
    model.compile(&given).unwrap();
    model.freeze().unwrap();
    let mut request = Request::new(model.session());
    request.submit(&given).unwrap();
    let outputs = request.advance(&Budget::time(Duration::from_secs(60))).unwrap().unwrap();
    assert_eq!(outputs["sum"], one(3.0));
    let unplanned = model.session().run([("w", one(1.0)), ("x", one(1.0))]).unwrap_err();
    assert_eq!(unplanned.kind(), ErrorKind::Unplanned);
}

#[test]
fn an_edit_can_change_a_default_or_fix_it() {
    let mut g = Builder::edit(Options::new().read_bytes(layer(8)).unwrap());
    g.set_constant(g.tensor("w").unwrap(), tensor(&[2], &[1f32, 10.0])).unwrap();
    g.remove_input("b").unwrap();
    let model = Model::load_bytes(Saver::new().to_bytes(&g).unwrap()).unwrap();
    let x = tensor(&[2], &[1f32, 2.0]);
    assert_eq!(run(&model, &x)["sum"], tensor(&[2], &[0f32, -19.0]));
    assert_eq!(run(&model, [("x", &x), ("w", &x)])["sum"], tensor(&[2], &[0f32, -3.0]));
    assert_refused(model.input("b"), "there is no input `b`");
}
