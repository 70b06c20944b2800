//! Damaged and hostile models.

use nervure::{DType, Model, Options, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, model, node, proto, weight};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};
use prost::Message;

fn of_nodes(weights: impl Into<Vec<proto::Tensor>>, nodes: impl Into<Vec<proto::Node>>) -> Vec<u8> {
    file(18, graph([input("x", DType::F32, &[2])], weights, nodes, "y"))
}

fn load_file(bytes: &[u8]) -> nervure::Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), bytes).unwrap();
    Model::load(folder.path().join("model.onnx"))
}

#[test]
fn a_folder_in_the_place_of_a_file_is_called_one() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(Model::load(&folder), "s a directory");
    assert_refused(Tensor::from_npy(&folder), "s a directory");
    assert_refused(Tensor::scalar(0u8).view().to_npy(&folder), "s a directory");
}

#[test]
fn what_is_not_a_model_is_told_apart() {
    assert_refused(load_file(b""), "model.onnx`: it is empty");
    assert_refused(
        load_file(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "Git LFS pointer",
    );
    let safetensors = [&8u64.to_le_bytes()[..], br#"{"a":{}}"#].concat();
    let others: [(&[u8], _); 7] = [
        (b"\n<!DOCTYPE html>\n", "it is a web page"),
        (b"\x1f\x8b\x08\0", "compressed with gzip"),
        (b"PK\x03\x04", "a zip archive, perhaps a PyTorch"),
        (b"GGUF\x03\0\0\0", "a GGUF file"),
        (&safetensors, "a safetensors file"),
        (b"\x14\0\0\0ORTM", "`.ort` format"),
        (b"\xff\x01", "it isn't an ONNX model"),
    ];
    // A large file is read in another way.
    for (start, message) in others {
        assert_refused(load_file(start), message);
        assert_refused(load_file(&start.repeat(40_000)), message);
    }
    assert_refused(Model::load("no/such.onnx"), "can't load `no/such.onnx`");
}

#[test]
fn every_truncation_is_refused() {
    let small = std::fs::read(CARTPOLE).unwrap();
    (1..small.len()).for_each(|len| assert_refused(Model::load_bytes(&small[..len]), "cut short"));
    let large = of_nodes([weight("w", noise(0, &[20_000, 2]))], [node("Add", "x w", "y", [])]);
    load_file(&large).unwrap();
    [70_000, large.len() - 60, large.len() - 1]
        .into_iter()
        .for_each(|len| assert_refused(load_file(&large[..len]), "cut short"));
}

#[test]
fn all_unsupported_operators_are_listed() {
    let mut named = node("acme.Frob", "x", "a", []);
    named.name = "head/\x1b[2Jfrob".into();
    let nodes = [
        named,
        node("acme.Warp", "a", "b", []),
        node("acme.Warp", "b", "c", []),
        node("Relu", "c", "y", [int("tilt", 1)]),
    ];
    let message = "3 operators aren't supported: Relu with attribute `tilt` (node 3), acme.Frob (node 0 `head/\\u{1b}[2Jfrob`), acme.Warp (2 nodes)";
    assert_refused(Model::load_bytes(of_nodes([], nodes)), message);
}

#[test]
fn broken_structure_names_the_node() {
    let cycle = [node("Add", "x b", "y", []), node("Relu", "y", "b", [])];
    assert_refused(
        Model::load_bytes(of_nodes([], cycle)),
        "Add (node 0) depends on its own output",
    );
    assert_refused(
        Model::load_bytes(of_nodes([], [node("Add", "x z", "y", [])])),
        "Add (node 0) needs tensor `z`",
    );
    assert_refused(
        Model::load_bytes(of_nodes([], [node("Relu", "x", "y", []), node("Relu", "x", "y", [])])),
        "`y` is defined twice",
    );
    let mismatch = of_nodes([weight("w", noise(0, &[3]))], [node("Add", "x w", "y", [])]);
    assert_refused(Model::load_bytes(mismatch), "Add (node 0): shapes [2] and [3] don't broadcast");
}

#[test]
fn weights_must_fit_their_shapes() {
    let with_dims = |dims: &[i64]| {
        let stored = proto::Tensor { dims: dims.into(), ..weight("w", noise(0, &[2])) };
        Model::load_bytes(of_nodes([stored], [node("Add", "x w", "y", [])]))
    };
    assert_refused(
        with_dims(&[1 << 30]),
        "tensor `w`: f32[1073741824] needs 4294967296 bytes, but it has 8",
    );
    assert_refused(with_dims(&[1 << 62, 4]), "past the limit");
    assert_refused(with_dims(&[-2]), "its shape is [-2]");
}

#[test]
fn external_data_stays_in_the_models_folder() {
    let folder = tempfile::tempdir().unwrap();
    let load = |location: &str| {
        let external = vec![proto::Entry { key: "location".into(), value: location.into() }];
        let stored =
            proto::Tensor { external, is_external: true, raw: None, ..weight("w", noise(0, &[2])) };
        std::fs::write(
            folder.path().join("model.onnx"),
            of_nodes([stored], [node("Add", "x w", "y", [])]),
        )
        .unwrap();
        Model::load(folder.path().join("model.onnx"))
    };
    std::fs::write(folder.path().join("data"), [1f32.to_le_bytes(), 2f32.to_le_bytes()].concat())
        .unwrap();
    std::fs::write(folder.path().join("short"), [0; 7]).unwrap();
    assert_eq!(
        run(&load("data").unwrap(), tensor(&[2], &[1f32; 2]))[0],
        tensor(&[2], &[2f32, 3.0])
    );
    assert_refused(load("../data"), "outside the model's folder");
    assert_refused(
        load(folder.path().join("data").to_str().unwrap()),
        "outside the model's folder",
    );
    assert_refused(load("short"), "has 7 bytes, but 8 are needed");
}

#[test]
fn nesting_has_a_limit_that_can_be_raised() {
    let mut inner = graph([], [], [node("Neg", "x", "y", [])], "y");
    for _ in 0..40 {
        let branches = [body("then_branch", inner), body("else_branch", graph([], [], [], "x"))];
        inner = graph([], [], [node("If", "go", "y", branches)], "y");
    }
    inner.inputs = vec![input("x", DType::F32, &[]), input("go", DType::Bool, &[])];
    let bytes = file(18, inner);
    assert_refused(Model::load_bytes(&bytes[..]), "nest deeper than the limit of 32");
    let model = Options::new().nesting_limit(40).load_bytes(bytes).unwrap();
    assert_eq!(run(&model, [tensor(&[], &[2f32]), tensor(&[], &[true])])[0], tensor(&[], &[-2f32]));
}

#[test]
fn functions_that_multiply_are_refused() {
    let function = |level: usize, callee: &str| proto::Function {
        domain: "acme".into(),
        name: format!("F{level}"),
        inputs: vec!["a".into()],
        outputs: vec!["c".into()],
        nodes: vec![node(callee, "a", "b", []), node(callee, "b", "c", [])],
        ..Default::default()
    };
    let load = |functions| {
        let main = graph([input("x", DType::F32, &[1])], [], [node("acme.F0", "x", "y", [])], "y");
        Options::new()
            .inlining_limit(1000)
            .load_bytes(proto::Model { functions, ..model(18, main) }.encode_to_vec())
    };
    let doubling = |depth: usize| {
        (0..depth)
            .map(|level| function(level, &format!("acme.F{}", level + 1)))
            .chain([function(depth, "Sqrt")])
            .collect()
    };
    assert_eq!(
        run(&load(doubling(1)).unwrap(), tensor(&[1], &[65536f32]))[0],
        tensor(&[1], &[2f32])
    );
    assert_refused(load(doubling(30)), "more than the limit of 1000 nodes");
    assert_refused(load(vec![function(0, "acme.F0")]), "nest deeper than the limit");
}

#[test]
fn billions_of_empty_rows_take_no_time() {
    const MANY: usize = 1 << 36;
    let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap();
    let nodes = [node("Exp", "x", "y", []), node("Exp", "v", "w", [])];
    let load = |x: &[i64], v: &[i64]| {
        let inputs = [input("x", DType::F32, x), input("v", DType::F32, v)];
        Model::load_bytes(file(18, graph(inputs, [], nodes.clone(), "y w"))).unwrap()
    };
    // They are the rows themselves, or the blocks that hold each of a few rows.
    for (model, x, v) in [
        (load(&[-1, 0], &[2]), &[MANY, 0][..], &[2]),
        (load(&[MANY as i64, -1, 0], &[-1]), &[MANY, 3, 0], &[3]),
    ] {
        let outputs = run(&model, [zeros(x), zeros(v)]);
        assert_eq!((&outputs[0], &outputs[1]), (&zeros(x), &tensor(v, &vec![1f32; v[0]])));
    }
}
