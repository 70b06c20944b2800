//! Branches, loops, sequences and shapes that depend on data.

use nervure::ecs::{Budget, Request};
use nervure::{DType, Model, Options, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, ints, node, proto, weight};
use nervure_tests::{assert_refused, noise, run, tensor};

fn branches(
    then_nodes: impl Into<Vec<proto::Node>>,
    else_nodes: impl Into<Vec<proto::Node>>,
) -> [proto::Attribute; 2] {
    [
        body("then_branch", graph([], [], then_nodes, "t")),
        body("else_branch", graph([], [], else_nodes, "e")),
    ]
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let choice = node(
        "If",
        "go",
        "y",
        branches([node("Add", "x three", "t", [])], [node("Neg", "x", "e", [])]),
    );
    for len in [2, -1] {
        let inputs = [input("x", DType::F32, &[len]), input("go", DType::Bool, &[])];
        let model = Model::load_bytes(file(
            18,
            graph(inputs, [weight("three", noise(0, &[3]))], [choice.clone()], "y"),
        ))
        .unwrap();
        let (mut session, x) = (model.session(), tensor(&[2], &[1f32, 2.0]));
        assert_refused(
            session.run([&x, &Tensor::scalar(true)]),
            "shapes [2] and [3] don't broadcast",
        );
        assert_eq!(
            session.run([&x, &Tensor::scalar(false)]).unwrap()[0],
            tensor(&[2], &[-1f32, -2.0])
        );
    }
}

#[test]
fn a_branch_that_shapes_settle_is_inlined() {
    let nodes = [
        node("Shape", "x", "width", [int("start", 1)]),
        node("Equal", "width one", "is_one", []),
        node(
            "If",
            "is_one",
            "y",
            branches([node("Squeeze", "x one", "t", [])], [node("Identity", "x", "e", [])]),
        ),
    ];
    let main = graph(
        [input("x", DType::F32, &[-1, 1])],
        [weight("one", tensor(&[1], &[1i64]))],
        nodes,
        "y",
    );
    for optimize in [true, false] {
        let model = Options::new().optimize(optimize).load_bytes(file(18, main.clone())).unwrap();
        assert_eq!(
            model.compile(noise(0, &[5, 1])).unwrap().to_string(),
            "(f32[rows, 1]) -> (f32[rows])"
        );
    }
}

/// Doubles `x` up to `count` times, while it is below `limit`, and lists what it was on each trip.
fn doubling(options: Options) -> Model {
    let fed =
        [input("i", DType::I64, &[]), input("on", DType::Bool, &[]), input("v", DType::F32, &[])];
    let nodes = [
        node("Add", "v v", "twice", []),
        node("Less", "twice limit", "more", []),
        node("Identity", "v", "seen", []),
    ];
    let mut inner = graph(fed, [], nodes, "more twice seen");
    inner.outputs[2] = input("seen", DType::F32, &[]);
    let inputs = [
        input("count", DType::I64, &[]),
        input("x", DType::F32, &[]),
        input("limit", DType::F32, &[]),
    ];
    let main = graph(
        inputs,
        [weight("yes", Tensor::scalar(true))],
        [node("Loop", "count yes x", "y all", [body("body", inner)])],
        "y all",
    );
    options.load_bytes(file(18, main)).unwrap()
}

fn start(count: i64, x: f32, limit: f32) -> [Tensor; 3] {
    [Tensor::scalar(count), Tensor::scalar(x), Tensor::scalar(limit)]
}

#[test]
fn a_loop_ends_by_its_count_or_its_condition() {
    let mut session = doubling(Options::new()).session();
    for (inputs, last, all) in [
        (start(2, 1.0, 99.0), 4f32, &[1f32, 2.0][..]),
        (start(i64::MAX, 1.0, 5.0), 8.0, &[1.0, 2.0, 4.0]),
        (start(0, 3.0, 0.0), 3.0, &[]),
    ] {
        assert_eq!(
            session.run(inputs).unwrap().to_array().unwrap(),
            [&Tensor::scalar(last), &tensor(&[all.len()], all)]
        );
    }
    assert_refused(session.reserve(1), "Loop (node 0): its length depends on data");
}

#[test]
fn a_loop_pauses_between_steps_and_has_a_limit() {
    let model = doubling(Options::new().loop_limit(100));
    let mut request = Request::new(model.session());
    request.submit(start(20, 1.0, 1e9)).unwrap();
    let calls = (1..).find(|_| request.advance(&Budget::work(1)).is_some()).unwrap();
    assert!(calls >= 40, "{calls}");
    assert_eq!(*request.result().unwrap().unwrap(), run(&model, start(20, 1.0, 1e9)));
    assert_refused(
        model.session().run(start(i64::MAX, 0.0, 1.0)),
        "Loop (node 0): its loops make more than the limit of 100 trips",
    );
}

#[test]
fn each_trip_draws_afresh_and_slices_without_compiling() {
    let fed = [input("i", DType::I64, &[1]), input("on", DType::Bool, &[])];
    let nodes = [
        node("Add", "i one", "next", []),
        node("Slice", "x i next", "part", []),
        node("RandomUniformLike", "part", "drawn", []),
    ];
    let inner = graph(fed, [weight("one", tensor(&[1], &[1i64]))], nodes, "on part drawn");
    let repeat = node("Loop", "count _", "parts draws", [body("body", inner)]);
    let main = graph(
        [input("x", DType::F32, &[50])],
        [weight("count", Tensor::scalar(50i64))],
        [repeat],
        "parts draws",
    );
    let (model, x) = (Model::load_bytes(file(18, main.clone())).unwrap(), noise(0, &[50]));
    let outputs = run(&model, &x);
    assert_eq!(outputs[0].as_bytes(), x.as_bytes());
    assert!(outputs[1].as_slice::<f32>().unwrap().windows(2).all(|pair| pair[0] != pair[1]));
    assert!(model.plans_compiled() < 6, "{}", model.plans_compiled());
    let limited = Options::new().loop_limit(49).load_bytes(file(18, main)).unwrap();
    assert_refused(limited.session().run(&x), "it would make 50 trips, and the limit is 49");
}

#[test]
fn a_scan_reads_and_writes_along_any_axis_in_either_direction() {
    let fed = [input("sum", DType::F32, &[2]), input("column", DType::F32, &[2])];
    let inner = graph(fed, [], [node("Add", "sum column", "next", [])], "next next");
    let lists =
        ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"]
            .map(|name| ints(name, &[1]));
    let scan = node(
        "Scan",
        "zeros x",
        "total sums",
        [&lists[..], &[body("body", inner), int("num_scan_inputs", 1)]].concat(),
    );
    let main = graph(
        [input("x", DType::F32, &[2, 3])],
        [weight("zeros", tensor(&[2], &[0f32; 2]))],
        [scan],
        "sums",
    );
    let sums = run(
        &Model::load_bytes(file(18, main)).unwrap(),
        tensor(&[2, 3], &[1f32, 2.0, 3.0, 10.0, 20.0, 30.0]),
    );
    assert_eq!(sums[0], tensor(&[2, 3], &[6f32, 5.0, 3.0, 60.0, 50.0, 30.0]));
}

#[test]
fn sequences_are_split_changed_and_joined() {
    let nodes = [
        node("SplitToSequence", "x", "rows", [int("keepdims", 0)]),
        node("SequenceAt", "rows at", "row", []),
        node("SequenceErase", "rows at", "rest", []),
        node("SequenceInsert", "rest row", "moved", []),
        node("ConcatFromSequence", "moved", "y", [int("axis", -1), int("new_axis", 1)]),
    ];
    let main =
        graph([input("x", DType::I32, &[3, 2]), input("at", DType::I64, &[])], [], nodes, "y rest");
    let (mut session, x) = (
        Model::load_bytes(file(18, main)).unwrap().session(),
        tensor(&[3, 2], &[1, 2, 3, 4, 5, 6]),
    );
    let outputs = session.run([&x, &Tensor::scalar(-3i64)]).unwrap();
    assert_eq!(outputs["y"], tensor(&[2, 3], &[3, 5, 1, 4, 6, 2]));
    assert!(
        outputs["rest"]
            .items()
            .unwrap()
            .eq([tensor(&[2], &[3, 4]).view(), tensor(&[2], &[5, 6]).view()])
    );
    assert_refused(
        session.run([&x, &Tensor::scalar(3i64)]),
        "SequenceAt (node 1): position 3 is out of range for 3 items",
    );
}

#[test]
fn computed_sizes_reach_ranges_and_reshapes() {
    let nodes = [
        node("ReduceSum", "x", "total", [int("keepdims", 0)]),
        node("Cast", "total", "count", [int("to", DType::I64.code())]),
        node("Range", "zero count one", "range", []),
        node("Div", "count twos", "half", []),
        node("Concat", "half any", "shape", [int("axis", 0)]),
        node("Reshape", "range shape", "pairs", []),
        node("Tile", "any half", "tiled", []),
    ];
    let lists =
        [("twos", 2i64), ("any", -1)].map(|(name, only)| weight(name, tensor(&[1], &[only])));
    let weights =
        [&lists[..], &[weight("zero", Tensor::scalar(0i64)), weight("one", Tensor::scalar(1i64))]]
            .concat();
    let bytes = file(18, graph([input("x", DType::F32, &[2])], weights, nodes, "pairs tiled"));
    let mut session = Options::new().memory_limit(1 << 20).load_bytes(bytes).unwrap().session();
    let outputs = session.run(tensor(&[2], &[1f32, 3.0])).unwrap();
    assert_eq!(
        outputs.to_array().unwrap(),
        [&tensor(&[2, 2], &[0i64, 1, 2, 3]), &tensor(&[2], &[-1i64; 2])]
    );
    assert_refused(
        session.run(tensor(&[2], &[1f32, 4.0])),
        "Reshape (node 5): i64[5] can't take the shape [2, -1]",
    );
    assert_refused(session.run(tensor(&[2], &[1e9f32, 0.0])), "the memory limit is 1048576");
}

#[test]
fn a_range_may_end_where_the_data_says() {
    let nodes = [
        node("ReduceMax", "x", "limit", [int("keepdims", 0)]),
        node("Range", "start limit step", "y", []),
    ];
    let weights = [weight("start", Tensor::scalar(1f32)), weight("step", Tensor::scalar(0.5f32))];
    let bytes = file(18, graph([input("x", DType::F32, &[2])], weights, nodes, "y"));
    let mut session = Model::load_bytes(bytes).unwrap().session();
    for (limit, expected) in [(2.6, &[1.0, 1.5, 2.0, 2.5][..]), (1.5, &[1.0]), (0.0, &[])] {
        let outputs = session.run(tensor(&[2], &[limit, -1f32])).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
    }
}

#[test]
fn a_chain_of_branches_on_shapes_is_folded_in_one_sweep() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use nervure::graph::bevy_ecs::prelude::Component;
    use nervure::graph::{
        Arity, Lowering, Node, Operator, OperatorType, Target, Types, bevy_ecs, standard_registry,
    };

    /// Passes its input on, and counts how often a sweep over the graph asks about it.
    #[derive(Component, Clone, Debug, PartialEq)]
    struct Witness;
    static SWEEPS: AtomicUsize = AtomicUsize::new(0);

    impl Operator for Witness {
        fn name(&self) -> &str {
            "Witness"
        }

        fn infer(&self, node: &Node<'_>) -> nervure::Result<Types> {
            Ok(node.input(0)?.clone().into())
        }

        fn lower(&self, lowering: &mut Lowering<'_>) -> nervure::Result<()> {
            lowering.input(0).and_then(|input| lowering.set_output(0, input))
        }

        fn is_random(&self) -> bool {
            SWEEPS.fetch_add(1, Relaxed);
            false
        }
    }

    let sweeps = |length: usize| {
        let mut nodes = vec![node("test.Witness", "x", "t0", [])];
        for i in 0..length {
            let branch =
                |operator| graph([], [], [node(operator, &format!("t{i}"), "out", [])], "out");
            let branches = [body("then_branch", branch("Neg")), body("else_branch", branch("Abs"))];
            nodes.push(node("Size", &format!("t{i}"), &format!("size{i}"), []));
            nodes.push(node("Equal", &format!("size{i} two"), &format!("is{i}"), []));
            nodes.push(node("If", &format!("is{i}"), &format!("t{}", i + 1), branches));
        }
        let two = weight("two", tensor(&[], &[2i64]));
        let main = graph([input("x", DType::F32, &[2])], [two], nodes, &format!("t{length}"));
        let target = Target::new(|| {
            let mut registry = standard_registry();
            registry
                .insert("test.Witness", OperatorType::new(Arity::inputs(1), |_| Ok(Witness)))
                .unwrap();
            registry
        });
        let (model, x) = (
            Options::new().target(target).load_bytes(file(17, main)).unwrap(),
            tensor(&[2], &[1f32, -2.0]),
        );
        assert_eq!(run(&model, &x)[0], x);
        SWEEPS.swap(0, Relaxed)
    };
    assert_eq!(sweeps(4), sweeps(40));
}
