//! Random operators keep their draws through saves and edits.

use nervure::graph::{Attributes, Builder, Graph, Saver};
use nervure::{DType, Model, Options, Outputs};
use nervure_tests::onnx::{body, file, graph, input, node, proto, weight};
use nervure_tests::{assert_refused, noise, run, tensor};
use prost::Message;

/// Draws at the top and in a branch, behind nodes that saving or optimising drops.
fn policy() -> Vec<u8> {
    let branch = |name: &str| {
        let nodes =
            [node("Identity", "x", "copy", []), node("RandomUniformLike", "copy", name, [])];
        graph([], [], nodes, name)
    };
    let nodes = [
        node("Neg", "x", "dead", []),
        node("Identity", "x", "same", []),
        node("RandomNormalLike", "same", "a", []),
        node("RandomNormalLike", "same", "b", []),
        node(
            "If",
            "yes",
            "c",
            [body("then_branch", branch("t")), body("else_branch", branch("e"))],
        ),
    ];
    let yes = weight("yes", tensor(&[], &[true]));
    file(17, graph([input("x", DType::F32, &[4])], [yes], nodes, "a b c"))
}

fn draws(graph: &Graph) -> Outputs {
    run(&Options::new().compile(graph.clone()).unwrap(), noise(0, &[4]))
}

fn saved(graph: &Graph, optimize: bool) -> Graph {
    Options::new().read_bytes(Saver::new().optimize(optimize).to_bytes(graph).unwrap()).unwrap()
}

fn edited_as_protobuf(
    graph: &Graph,
    edit: impl FnOnce(&mut proto::Graph),
) -> nervure::Result<Graph> {
    let mut model = proto::Model::decode(&Saver::new().to_bytes(graph)?[..]).unwrap();
    edit(model.graph.as_mut().unwrap());
    Options::new().read_bytes(model.encode_to_vec())
}

#[test]
fn draws_survive_saving_optimising_and_edits() {
    let original = Options::new().read_bytes(policy()).unwrap();
    let expected = run(&Model::load_bytes(policy()).unwrap(), noise(0, &[4]));
    assert_ne!(expected["a"], expected["b"]);
    for optimize in [false, true] {
        assert_eq!(draws(&saved(&saved(&original, optimize), optimize)), expected);
    }

    let mut g = Builder::edit(original.clone());
    let x = g.tensor("x").unwrap();
    let jitter = g.op("RandomNormalLike", Attributes::new(), [x]).unwrap();
    g.add(x, jitter).and_then(|sum| g.replace(x, sum)).unwrap();
    assert_eq!(draws(&saved(&g, false)), expected);

    let shifted =
        edited_as_protobuf(&original, |main| main.nodes.insert(0, node("Abs", "x", "z", [])));
    assert_eq!(draws(&shifted.unwrap()), expected);
}

#[test]
fn a_built_graph_keeps_its_draws_and_a_copied_node_gets_its_own() {
    let mut g = Builder::new("built");
    let x = g.input("x", DType::F32, [4]).unwrap();
    g.op("RandomUniformLike", Attributes::new(), [x]).and_then(|a| g.output("a", a)).unwrap();
    let expected = draws(&g);
    assert_eq!(draws(&saved(&g, false)), expected);

    let twice = edited_as_protobuf(&g, |main| {
        main.nodes.push(proto::Node { outputs: vec!["b".into()], ..main.nodes[0].clone() });
        main.outputs.push(proto::Value { name: "b".into(), ..Default::default() });
    });
    let twice = draws(&twice.unwrap());
    assert!(twice["a"] == expected["a"] && twice["b"] != twice["a"]);
}

#[test]
fn the_stored_salt_has_a_version() {
    let with_salt = |value: &str| {
        edited_as_protobuf(&Options::new().read_bytes(policy()).unwrap(), |main| {
            let entry = proto::Entry { key: "nervure.salt".into(), value: value.into() };
            let random = main.nodes.iter_mut().find(|node| node.outputs == ["a"]).unwrap();
            random.metadata = vec![entry.encode_to_vec().into()];
        })
    };
    let first = |salt| draws(&with_salt(salt).unwrap())["a"].clone();
    assert_ne!(first("1:00000000000000ff"), first("1:0000000000000100"));
    assert_refused(with_salt("2:00000000000000ff"), "from a later release");
}
