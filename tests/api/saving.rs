//! What a saved file keeps, and what a failed save leaves.

use std::collections::BTreeMap;
use std::path::Path;

use nervure::graph::{Builder, Constant, Saver};
use nervure::{DType, Model, Options, Tensor};
use nervure_tests::onnx::{body, file, graph, input, int, ints, model, node, proto, weight};
use nervure_tests::{assert_refused, noise, run, tensor};
use prost::Message;

fn converted(bytes: Vec<u8>, saver: Saver) -> proto::Model {
    proto::Model::decode(&saver.to_bytes(&Options::new().read_bytes(bytes).unwrap()).unwrap()[..])
        .unwrap()
}

#[test]
fn the_opset_names_metadata_and_unknown_operators_are_kept() {
    let blob = proto::Attribute {
        name: "blob".into(),
        kind: proto::kind::TEXT,
        text: Some(vec![0xff, 0]),
        ..Default::default()
    };
    let mut inner = graph([], [], [node("Neg", "a", "negated", [])], "negated");
    inner.outputs[0] = input("negated", DType::F32, &[1, 2]);
    let mut nodes = [
        node("Unsqueeze", "x", "a", [ints("axes", &[0])]),
        node("acme.Frob", "a _ w", "y", [blob, body("then", inner)]),
    ];
    (nodes[0].name, nodes[0].documentation) = ("first".into(), "adds an axis".into());
    let mut main = graph([input("x", DType::F32, &[2])], [weight("w", noise(0, &[2]))], nodes, "y");
    main.documentation = "a graph".into();
    let mut original = proto::Model { producer: "acme".into(), version: 3, ..model(11, main) };
    original
        .metadata
        .push(proto::Entry { key: "author".into(), value: "acme".into() }.encode_to_vec().into());
    original.opsets.push(proto::Opset { domain: "acme".into(), version: 7 });

    // A subgraph is bytes, whose fields may come in any order.
    let canonical = |mut model: proto::Model| {
        let stored = &mut model.graph.as_mut().unwrap().nodes[1].attributes[1].graph;
        *stored =
            Some(proto::Graph::decode(stored.clone().unwrap()).unwrap().encode_to_vec().into());
        model
    };
    for optimize in [false, true] {
        assert_eq!(
            canonical(converted(original.encode_to_vec(), Saver::new().optimize(optimize))),
            original
        );
    }
}

#[test]
fn optimising_folds_and_merges_but_keeps_the_outputs() {
    let nodes = [
        node("Neg", "w", "negated", []),
        node("Identity", "x", "same", []),
        node("Add", "x negated", "y", []),
        node("Add", "same negated", "z", []),
    ];
    let bytes = file(
        13,
        graph([input("x", DType::F32, &[2])], [weight("w", noise(0, &[2]))], nodes, "y z same"),
    );
    let saved = converted(bytes.clone(), Saver::new().optimize(true));
    let operators: Vec<_> =
        saved.graph.iter().flat_map(|graph| &graph.nodes).map(|node| &node.operator).collect();
    assert_eq!(operators, ["Add", "Identity", "Identity"]);
    let outputs = |bytes| run(&Model::load_bytes(bytes).unwrap(), noise(1, &[2])).to_map();
    assert_eq!(outputs(saved.encode_to_vec()), outputs(bytes));
}

#[test]
fn an_edit_brings_old_nodes_to_a_newer_opset() {
    let nodes = [
        node("Unsqueeze", "x", "a", [ints("axes", &[0])]),
        node("Softmax", "a", "y", [int("axis", 1)]),
    ];
    let mut g = Builder::edit(
        Options::new()
            .read_bytes(file(11, graph([input("x", DType::F32, &[2, 3])], [], nodes, "y")))
            .unwrap(),
    );
    let y = g.tensor("y").unwrap();
    let rooted = g.sqrt(y).unwrap();
    g.replace(y, rooted).unwrap();
    let bytes = Saver::new().to_bytes(&g).unwrap();
    assert_eq!(proto::Model::decode(&bytes[..]).unwrap().opsets[0].version, 21);
    let x = noise(0, &[2, 3]);
    assert_eq!(
        run(&Model::load_bytes(bytes).unwrap(), &x).to_map(),
        run(&Options::new().compile(g.finish()).unwrap(), &x).to_map()
    );
}

fn constant_model(values: impl IntoIterator<Item = Constant>) -> Builder {
    let mut g = Builder::new("constants");
    for value in values {
        let tensor = g.constant(None, value);
        g.output(None, tensor).unwrap();
    }
    g
}

#[test]
fn every_type_comes_back() {
    let text = ["", "naïve"].map(|text| nervure::Text::new(text).unwrap());
    let narrow = |dtype, bytes: &[u8]| Tensor::from_bytes(dtype, &[bytes.len()], bytes).unwrap();
    let values = [
        tensor(&[2], &text),
        tensor(&[2], &[true, false]),
        tensor(&[1], &[u64::MAX]),
        narrow(DType::I4, &[7, -8i8 as u8, -1i8 as u8]),
        narrow(DType::U2, &[0, 1, 2, 3, 1]),
        narrow(DType::F6E2M3, &[63, 1, 32, 21, 42]),
    ];
    let bytes = Saver::new().to_bytes(&constant_model(values.clone().map(Constant::new))).unwrap();
    assert!(run(&Model::load_bytes(bytes).unwrap(), ()).values().eq(&values));
}

fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    entries
        .map(|entry| {
            (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
        })
        .collect()
}

#[test]
fn a_failed_or_killed_save_leaves_the_old_model() {
    for is_external in [false, true] {
        let (folder, saver) =
            (tempfile::tempdir().unwrap(), Saver::new().external_data(is_external));
        let path = folder.path().join("m.onnx");
        saver.save(&constant_model([noise(0, &[9000]).into()]), &path).unwrap();
        let (before, watched) = (files(folder.path()), folder.path().to_owned());

        // A kill would leave the folder as this maker finds it, halfway through.
        let old = before.clone();
        let failing = Constant::deferred_fill::<f32>(&[9000], move |_| {
            let now = files(&watched);
            assert!(now.len() > old.len() && old.iter().all(|(name, bytes)| now[name] == *bytes));
            Err("no more".into())
        });
        assert_refused(
            saver.save(&constant_model([noise(1, &[9000]).into(), failing.unwrap()]), &path),
            "no more",
        );
        assert_eq!(files(folder.path()), before);

        saver.save(&constant_model([noise(2, &[9000]).into()]), &path).unwrap();
        assert_eq!(files(folder.path()).len(), before.len());
        assert_eq!(run(&Model::load(&path).unwrap(), ())[0], noise(2, &[9000]));
    }
}

#[test]
fn a_model_can_be_saved_over_its_own_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, value) = (folder.path().join("m.onnx"), noise(0, &[30_000]));
    Saver::new().save(&constant_model([value.clone().into()]), &path).unwrap();
    for is_external in [true, true, false] {
        Saver::new()
            .external_data(is_external)
            .save(&Options::new().read(&path).unwrap(), &path)
            .unwrap();
        assert_eq!(run(&Model::load(&path).unwrap(), ())[0], value);
    }
    assert_eq!(files(folder.path()).len(), 1);
}
