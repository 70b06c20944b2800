//! Inputs whose sizes change: after the largest, or after reserving, all runs are warm.

use nervure::graph::{Builder, Declared, TensorType};
use nervure::{DType, Model, Options, Session, Tensor};
use nervure_tests::chains::{self, CHANNELS, Length, Link};
use nervure_tests::corpus::Case;
use nervure_tests::onnx::{body, file, graph, input, int, node, proto, text, weight};
use nervure_tests::{assert_refused, assert_same_bits, noise, run, shortened, tensor};

use crate::allocations;

#[track_caller]
fn assert_warm(session: &mut Session, runs: &[Vec<Tensor>]) {
    for inputs in runs {
        let compiled = session.model().plans_compiled();
        let made = allocations(|| _ = session.run(inputs).unwrap());
        let shapes = Vec::from_iter(inputs.iter().map(Tensor::shape));
        assert_eq!((made, session.model().plans_compiled()), (0, compiled), "at {shapes:?}");
    }
}

/// The model of a case, with the shapes of some inputs written into it.
fn fixed(case: &Case, inputs: &[Tensor]) -> nervure::Result<Model> {
    let mut graph = Builder::edit(Options::new().read(case.model())?).finish();
    let mut ports = graph.main().inputs().to_vec();
    graph.forget_types();
    for (port, input) in ports.iter_mut().zip(inputs) {
        graph.set(port.tensor, TensorType::of(input));
        port.declared = Declared::from(TensorType::of(input));
    }
    graph.edit_ports(graph.subgraphs()[0], |inputs, _| *inputs = ports);
    Options::new().compile(graph)
}

/// Shortens the open axes of each size in turn.
pub fn smaller_runs_are_warm(case: &Case) {
    let (model, named) = (Model::load(case.model()).unwrap(), case.inputs());
    let given = |port: &nervure::Port| {
        let (_, value) =
            named.iter().find(|(name, _)| port.names().any(|alias| alias == name)).unwrap();
        value.clone()
    };
    let largest = Vec::from_iter(model.inputs().iter().map(given));
    let is_open = |port: usize, axis: usize| {
        model.inputs()[port].shape().is_none_or(|dims| dims[axis].known().is_none())
    };
    let open = largest
        .iter()
        .enumerate()
        .flat_map(|(port, input)| (0..input.shape().len()).map(move |axis| (port, axis)));
    let open = Vec::from_iter(open.filter(|&(port, axis)| is_open(port, axis)));
    let mut session = model.session();
    session.run(&largest).unwrap();
    for size in std::collections::BTreeSet::from_iter(
        open.iter().map(|&(port, axis)| largest[port].shape()[axis]),
    ) {
        for len in std::collections::BTreeSet::from([
            size.saturating_sub(32),
            size.saturating_sub(1),
            size / 2,
            size.min(1),
            0,
        ]) {
            let mut inputs = largest.clone();
            for &(port, axis) in
                open.iter().filter(|&&(port, axis)| largest[port].shape()[axis] == size)
            {
                inputs[port] = shortened(&inputs[port], axis, len);
            }
            let Ok(expected) =
                fixed(case, &inputs).and_then(|model| model.session().run(&inputs).cloned())
            else {
                continue;
            };
            assert_warm(&mut session, std::slice::from_ref(&inputs));
            session.set_step(0);
            assert_same_bits(
                session.run(&inputs).unwrap(),
                &expected,
                format_args!("{size} cut to {len}"),
            );
        }
    }
}

fn signals(lengths: &[usize]) -> Vec<Vec<Tensor>> {
    lengths.iter().map(|&len| vec![noise(0, &[1, CHANNELS, len]), chains::first(0)]).collect()
}

pub fn reserved_sizes_are_warm() {
    for link in chains::other_links().into_iter().filter(|link| !matches!(link, Link::Spectrum)) {
        let model = || {
            chains::model(&[link, Link::Residual], Length::Open, Options::new().threads(2)).unwrap()
        };
        let mut sessions = [(); 3].map(|()| model().session());
        sessions[0].reserve(300).unwrap();
        sessions[1].reserve_sizes([("time", 300)]).unwrap();
        sessions[2].reserve_sizes([(("x", 2), 300)]).unwrap();
        sessions
            .iter_mut()
            .for_each(|session| assert_warm(session, &signals(&[7, 300, 64, 299, 8, 33])));
    }
}

fn load(inputs: impl Into<Vec<proto::Value>>, nodes: impl Into<Vec<proto::Node>>) -> Model {
    let weights = [weight("w", noise(1, &[4, 4])), weight("trips", Tensor::scalar(3i64))];
    Model::load_bytes(file(18, graph(inputs, weights, nodes, "y"))).unwrap()
}

pub fn axes_may_be_resized_up_or_down() {
    let nodes = [
        node("Shape", "x", "sizes", []),
        node("Resize", "w _ _ sizes", "y", [text("mode", "linear")]),
    ];
    let mut session = load([input("x", DType::F32, &[-1, -1])], nodes).session();
    session.run(noise(0, &[30, 30])).unwrap();
    let shapes = [[1, 30], [30, 2], [3, 3], [4, 9]];
    assert_warm(&mut session, &shapes.map(|shape| vec![noise(0, &shape)]));
}

fn branching() -> Model {
    let branch = |name, nodes: Vec<_>| body(name, graph([], [], nodes, "out"));
    let branches = [
        branch("then_branch", vec![node("MatMul", "x w", "out", [])]),
        branch(
            "else_branch",
            vec![
                node("Concat", "x x", "both", [int("axis", 0)]),
                node("Softmax", "both", "out", [int("axis", 0)]),
            ],
        ),
    ];
    let fed = [
        input("i", DType::I64, &[]),
        input("on", DType::Bool, &[]),
        input("old", DType::F32, &[-1, 4]),
    ];
    let trip = graph(fed, [], [node("Tanh", "old", "new", [])], "on new");
    let nodes = [
        node("If", "choice", "chosen", branches),
        node("Loop", "trips _ chosen", "y", [body("body", trip)]),
    ];
    load([input("x", DType::F32, &[-1, 4]), input("choice", DType::Bool, &[])], nodes)
}

fn choices() -> Vec<Vec<Tensor>> {
    [(9, true), (40, false), (0, false), (1, true), (40, true), (1, false)]
        .map(|(rows, choice)| vec![noise(0, &[rows, 4]), Tensor::scalar(choice)])
        .into()
}

pub fn reserving_covers_both_branches() {
    let mut session = branching().session();
    session.reserve_sizes([("batch", 40)]).unwrap();
    assert_warm(&mut session, &choices());
}

fn squeezing() -> Model {
    load(
        [input("x", DType::F32, &[-1, 4])],
        [node("Squeeze", "x", "squeezed", []), node("Softmax", "squeezed", "y", [int("axis", 0)])],
    )
}

pub fn reserving_covers_sizes_that_take_other_plans() {
    let mut session = squeezing().session();
    session.reserve(20).unwrap();
    assert_warm(&mut session, &[3, 1, 20, 0].map(|rows| vec![noise(0, &[rows, 4])]));
}

pub fn reserving_names_what_it_cannot_cover() {
    let spectrum = chains::model(&[Link::Spectrum], Length::Open, Options::new()).unwrap();
    assert_refused(spectrum.session().reserve(64), "DFT");
    assert_refused(spectrum.session().reserve_sizes([("tokens", 64)]), "the open ones are [time]");
    assert_refused(spectrum.session().reserve_sizes([(("x", 1), 64)]), "isn't open");
    assert_refused(
        chains::model(&[], Length::Picked, Options::new()).unwrap().session().reserve(1),
        "Compress",
    );
    let by_data =
        [node("Cast", "n", "shape", [int("to", 7)]), node("ConstantOfShape", "shape", "y", [])];
    assert_refused(
        load([input("n", DType::F32, &[1])], by_data).session().reserve(1),
        "ConstantOfShape",
    );

    spectrum.freeze().unwrap();
    assert_refused(spectrum.session().run(&signals(&[17])[0]), "pins the size `time`");
}

pub fn freezing_covers_smaller_sizes() {
    let (squeezing, branching) = (squeezing(), branching());
    run(&squeezing, noise(0, &[20, 4]));
    run(&branching, &choices()[1]);
    [&squeezing, &branching].iter().for_each(|model| model.freeze().unwrap());
    assert_eq!(run(&squeezing, tensor(&[1, 4], &[0f32; 4]))[0], tensor(&[4], &[0.25f32; 4]));
    choices().iter().for_each(|inputs| _ = run(&branching, inputs));
}
