//! Giving inputs and reading outputs.

use nervure::graph::Builder;
use nervure::{DType, Dim, Model, Options, OutputBuffer, Tensor};
use nervure_tests::onnx::{file, graph, input, ints, node};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};

/// Gives `a - b` under two names, and `a + b` under none.
fn arithmetic() -> Model {
    let mut g = Builder::new("arithmetic");
    let [a, b] = ["a", "b"].map(|name| g.input(name, DType::F32, [Dim::named("batch")]).unwrap());
    let (difference, sum) = (g.sub(a, b).unwrap(), g.add(a, b).unwrap());
    g.output("difference", difference).unwrap();
    g.output(None, sum).unwrap();
    Options::new().compile(g.finish()).unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    tensor(&[values.len()], values)
}

#[test]
fn inputs_go_by_position_name_or_port() {
    let (model, a, b) = (arithmetic(), floats(&[5.0]), floats(&[3.0]));
    let expected = run(&model, [&a, &b]);
    assert_eq!(expected.to_array().unwrap(), [&floats(&[2.0]), &floats(&[8.0])]);
    assert_eq!(run(&model, [("b", &b), ("a", &a)]), expected);
    assert_eq!(run(&model, [(1, b.view()), (0, a.view())]), expected);
    assert_eq!(run(&model, vec![(&model.inputs()[1], b), (&model.inputs()[0], a)]), expected);
}

#[test]
fn wrong_inputs_are_named() {
    let (mut session, x) = (arithmetic().session(), floats(&[1.0]));
    assert_refused(session.run(&x), "input `b` is missing");
    assert_refused(session.run([&x, &x, &x]), "there is no input at position 2");
    assert_refused(
        session.run([("a", &x), ("c", &x)]),
        "there is no input `c`: the model's inputs are `a`, `b`",
    );
    assert_refused(session.run([("a", &x), ("a", &x)]), "input `a` is given twice");
    assert_refused(
        session.run([&x, &tensor(&[1], &[1i64])]),
        "input `b` holds i64, but the model needs f32",
    );
    assert_refused(
        session.run([&x, &noise(0, &[4, 7])]),
        "input `b` has shape [4, 7], but the model needs [batch]",
    );
    assert_refused(
        session.run([floats(&[1.0; 2]), floats(&[1.0; 3])]),
        "shapes [2] and [3] don't broadcast",
    );
    assert_eq!(session.run([&x, &x]).unwrap()[1], floats(&[2.0]));
}

#[test]
fn outputs_are_an_ordered_map() {
    let model = arithmetic();
    let outputs = run(&model, [floats(&[5.0]), floats(&[3.0])]);
    assert!(outputs.keys().eq(model.outputs()) && outputs.names().eq(["difference"]));
    assert_eq!(outputs[&model.outputs()[1]], floats(&[8.0]));
    assert_eq!(
        outputs.to_map(),
        [("difference".into(), floats(&[2.0])), ("1".into(), floats(&[8.0]))].into()
    );
    assert_refused(
        outputs.get("sum"),
        "there is no output `sum`: the model's outputs are `difference`, 1",
    );
    assert_refused(outputs.get(&arithmetic().outputs()[0]), "belongs to another model");
    assert_refused(outputs.get(&model.inputs()[0]), "input `a` isn't an output");
    assert_refused(outputs.to_array::<3>(), "3 outputs were asked for");
}

#[test]
fn names_survive_rewrites() {
    let nodes = [
        node("Relu", "x", "inner", []),
        node("Identity", "inner", "y", []),
        node("Identity", "x", "same", []),
    ];
    let model =
        Model::load_bytes(file(13, graph([input("x", DType::F32, &[2])], [], nodes, "y same")))
            .unwrap();
    let outputs = run(&model, floats(&[-1.0, 2.0]));
    assert!(outputs.names().eq(["y", "inner", "same"]));
    assert_eq!(
        (&outputs["inner"], &outputs["same"]),
        (&floats(&[0.0, 2.0]), &floats(&[-1.0, 2.0]))
    );
}

#[test]
fn run_into_writes_to_the_callers_buffers() {
    let (mut session, observations) =
        (Model::load(CARTPOLE).unwrap().session(), noise(0, &[70, 4]));
    let expected = session.run(&observations).unwrap().clone();
    let (mut probabilities, mut actions) = (Tensor::default(), vec![-1i64; 70]);
    let buffers = [
        ("action", OutputBuffer::from(&mut actions)),
        ("probabilities", (&mut probabilities).into()),
    ];
    session.run_into(&observations, buffers).unwrap();
    assert_eq!((&probabilities, &actions[..]), (&expected[0], expected[1].as_slice().unwrap()));

    assert_refused(
        session.run_into(&observations, [(1, &mut [0i64; 69])]),
        "output `action` is i64[70], but its buffer holds 69 of i64",
    );
    assert_refused(
        session.run_into(&observations, [(1, &mut [0i64; 70]), (1, &mut [0i64; 70])]),
        "has two buffers",
    );
    session.run_into(noise(0, &[2, 4]), [(1, &mut [0i64; 2])]).unwrap();
    assert_eq!(*session.run(&observations).unwrap(), expected);
}

#[test]
fn state_can_be_read_set_and_reset() {
    let (mut session, ones) = (arithmetic().session(), floats(&[1.0; 2]));
    session.feed_back(1, "a").unwrap();
    assert_eq!(session.state("a").unwrap(), None);
    assert_refused(session.state("b"), "no output is fed back to input `b`");
    (0..3).for_each(|_| _ = session.run(&ones).unwrap());
    assert_eq!(session.state("a").unwrap(), Some(&floats(&[3.0; 2])));

    assert_refused(session.run(floats(&[1.0; 3])), "don't broadcast");
    let mut sum = [0f32; 2];
    session.run_into(&ones, [(1, &mut sum)]).unwrap();
    assert_eq!(sum, [4.0; 2]);
    session.set_state("a", &floats(&[10.0, 20.0])).unwrap();
    assert_eq!(session.run(&ones).unwrap()[1], floats(&[11.0, 21.0]));
    assert_eq!(session.run([&ones, &ones]).unwrap()[1], floats(&[2.0; 2]));
    session.reset_state();
    assert_eq!(session.run(floats(&[1.0; 3])).unwrap()[1], floats(&[1.0; 3]));
}

#[test]
fn a_map_for_each_row_is_a_matrix_with_labels() {
    let zip = node("ai.onnx.ml.ZipMap", "x", "y", [ints("classlabels_int64s", &[7, 3])]);
    let bytes = file(18, graph([input("x", DType::F32, &[-1, 2])], [], [zip], "y"));
    let (model, x) = (Model::load_bytes(bytes).unwrap(), tensor(&[1, 2], &[0.25f32, 0.75]));
    assert_eq!(model.outputs()[0].labels(), Some(&tensor(&[2], &[7i64, 3])));
    assert_eq!(model.inputs()[0].labels(), None);
    assert_eq!(model.session().run(&x).unwrap()[0], x);
}
