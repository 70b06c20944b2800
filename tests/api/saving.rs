//! What a saved file keeps, and what a failed save leaves.

use std::collections::BTreeMap;
use std::path::Path;

use nervure::graph::{Attributes, Builder, Constant, Saver};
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
            assert!(old.iter().all(|(name, bytes)| now[name] == *bytes));
            assert!(now.len() == old.len() || !cfg!(target_os = "linux"), "{:?}", now.keys());
            Err("no more".into())
        });
        assert_refused(
            saver.save(&constant_model([noise(1, &[9000]).into(), failing.unwrap()]), &path),
            "no more",
        );
        assert_eq!(files(folder.path()), before);

        saver.save(&constant_model([noise(2, &[9000]).into()]), &path).unwrap();
        assert_eq!(files(folder.path()).len(), before.len() + usize::from(is_external));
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
    assert!(files(folder.path()).keys().eq(["m.onnx", "m.onnx.data"]));
}

fn weights(seed: u64) -> Builder {
    constant_model([noise(seed, &[9000]).into()])
}

#[track_caller]
fn assert_holds(path: impl AsRef<Path>, seed: u64) {
    assert_eq!(run(&Model::load(path).unwrap(), ())[0], noise(seed, &[9000]));
}

#[test]
fn a_graph_outlives_saves_over_its_file_in_a_folder_of_any_name() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join("Saved Games").join("模型 é");
    std::fs::create_dir_all(&folder).unwrap();
    // On Windows the canonical form starts with `\\?\`, and takes no forward slash.
    for folder in [folder.canonicalize().unwrap(), folder] {
        let (path, mut graphs) = (folder.join("ü m.onnx"), Vec::new());
        for (seed, is_external) in (0..).zip([false, true, true, false, false]) {
            let value = noise(seed, &[30_000]);
            let saver = Saver::new().external_data(is_external);
            saver.save(&constant_model([value.clone().into()]), &path).unwrap();
            graphs.push((Options::new().read(&path).unwrap(), value));
        }
        for (graph, value) in graphs {
            assert_eq!(run(&Options::new().compile(graph).unwrap(), ())[0], value);
        }
        assert!(files(&folder).keys().eq(["ü m.onnx", "ü m.onnx.1.data", "ü m.onnx.data"]));
    }
}

#[test]
fn a_data_file_is_never_removed_or_repeated() {
    let (folder, saver) = (tempfile::tempdir().unwrap(), Saver::new().external_data(true));
    let at = |name: &str| folder.path().join(name);
    saver.save(&weights(0), at("m.onnx")).unwrap();
    std::fs::copy(at("m.onnx"), at("copy.onnx")).unwrap();

    let saved = saver.save_reporting(&weights(1), at("m.onnx")).unwrap();
    assert_eq!(
        (saved.data_file, saved.left_over),
        (Some(at("m.onnx.1.data")), vec![at("m.onnx.data")])
    );
    assert_holds(at("copy.onnx"), 0);
    assert_holds(at("m.onnx"), 1);

    // The same weights find their file, also past a gap in the numbers.
    std::fs::remove_file(at("m.onnx.data")).unwrap();
    let before = files(folder.path());
    assert!(saver.save_reporting(&weights(1), at("m.onnx")).unwrap().left_over.is_empty());
    assert_eq!(files(folder.path()), before);

    let saved = Saver::new().save_reporting(&weights(2), at("m.onnx")).unwrap();
    assert_eq!((saved.data_file, saved.left_over), (None, vec![at("m.onnx.1.data")]));
    assert_eq!(files(folder.path())["m.onnx.1.data"], before["m.onnx.1.data"]);
}

#[test]
fn a_model_never_takes_the_place_of_another_kind_of_file() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    Saver::new().external_data(true).save(&weights(0), at("m.onnx")).unwrap();
    std::fs::write(at("weights"), [1, 2, 3]).unwrap();
    let (graph, before) = (Options::new().read(at("m.onnx")).unwrap(), files(folder.path()));
    assert_refused(Saver::new().save(&graph, at("m.onnx.data")), "it holds the weights");
    assert_refused(Saver::new().save(&weights(1), at("m.onnx.data")), "promises a model's weights");
    assert_refused(Saver::new().save(&graph, at("out.TFLite")), "promises a TFLite model");
    assert_refused(Saver::new().save(&graph, at("weights")), "isn't an ONNX model");
    assert_eq!(files(folder.path()), before);
    (0..2).for_each(|_| Saver::new().save(&graph, at("policy.v2")).unwrap());
}

#[cfg(unix)]
#[test]
fn a_model_that_is_saved_through_a_link_opens_by_both_paths() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    ["store", "game"].iter().for_each(|name| std::fs::create_dir(at(name)).unwrap());
    std::os::unix::fs::symlink("../store/m.onnx", at("game/m.onnx")).unwrap();
    // Other data has the first name beside the link, where it would be found first.
    std::fs::write(at("game/m.onnx.data"), vec![0; 36_000]).unwrap();
    for seed in [0, 1, 1] {
        Saver::new().external_data(true).save(&weights(seed), at("game/m.onnx")).unwrap();
        assert!(at("game/m.onnx").is_symlink());
        assert_holds(at("game/m.onnx"), seed);
        assert_holds(at("store/m.onnx"), seed);
    }
    assert_eq!(files(&at("store")).len(), 3);
    std::os::unix::fs::symlink("store/m.onnx", at("latest.onnx")).unwrap();
    assert_holds(at("latest.onnx"), 1);
}

#[cfg(unix)]
#[test]
fn external_data_follows_a_link_only_as_far_as_the_model_does() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    ["blobs", "snapshot", "download"]
        .iter()
        .for_each(|name| std::fs::create_dir(at(name)).unwrap());
    Saver::new().external_data(true).save(&weights(0), at("snapshot/m.onnx")).unwrap();
    std::fs::copy(at("snapshot/m.onnx"), at("download/m.onnx")).unwrap();
    for (name, blob) in [("snapshot/m.onnx", "blobs/1a"), ("snapshot/m.onnx.data", "blobs/2b")] {
        std::fs::rename(at(name), at(blob)).unwrap();
        symlink(format!("../{blob}"), at(name)).unwrap();
    }
    assert_holds(at("snapshot/m.onnx"), 0);
    symlink("../blobs/2b", at("download/m.onnx.data")).unwrap();
    assert_refused(Options::new().read(at("download/m.onnx")), "a link that leads outside");
}

#[test]
fn a_node_is_written_in_a_form_that_its_opset_has() {
    let window =
        graph([input("n", DType::I64, &[])], [], [node("HammingWindow", "n", "y", [])], "y");
    let mut g = Builder::edit(Options::new().read_bytes(file(17, window)).unwrap());
    let y = g.tensor("y").unwrap();
    g.relu(y).and_then(|positive| g.replace(y, positive)).unwrap();
    let saved = |g: &Builder| {
        let (bytes, n) = (Saver::new().to_bytes(g).unwrap(), Tensor::scalar(5i64));
        let expected = run(&Options::new().compile((**g).clone()).unwrap(), &n);
        assert_eq!(run(&Model::load_bytes(bytes.clone()).unwrap(), &n), expected);
        let model = proto::Model::decode(&bytes[..]).unwrap();
        (model.opsets[0].version, model.graph.unwrap().nodes[0].attributes.len())
    };
    assert_eq!(saved(&g), (21, 0));
    // Opset 29 changed the coefficients, and made them attributes.
    let n = g.tensor("n").unwrap();
    g.op("HammingWindow", Attributes::new(), [n]).and_then(|new| g.output("new", new)).unwrap();
    assert_eq!(saved(&g), (29, 2));
}
