//! The variety of forms that valid files take.

use nervure::graph::{FileIndex, Listing, Saver, extract};
use nervure::{DType, Dim, Model, Options};
use nervure_tests::tflite::{Field, File, code, dense, list, text, two_ways_in};
use nervure_tests::{CARTPOLE, assert_refused, run, tensor};

use crate::{floats, load};

#[track_caller]
fn assert_is_dense(model: &Model) {
    assert_eq!(floats(&mut model.session(), tensor(&[1, 2], &[2.0f32, 1.0])), [5.0]);
}

#[test]
fn the_format_is_told_from_the_identifier() {
    let path = tempfile::tempdir().unwrap();
    let path = path.path().join("misnamed.onnx");
    std::fs::write(&path, dense().bytes()).unwrap();
    assert_is_dense(&Model::load(path).unwrap());
    assert!(Model::external_files(&dense().bytes()).is_empty());
}

#[test]
fn either_operator_code_will_do() {
    for slot in [0, 3] {
        let mut file = dense();
        file.codes[0].retain(|&(found, _)| found == slot);
        assert_is_dense(&load(&file));
    }
}

#[test]
fn an_archive_may_follow() {
    let empty_archive = [&b"PK\x05\x06"[..], &[0; 18]].concat();
    assert_is_dense(&Model::load_bytes([dense().bytes(), empty_archive].concat()).unwrap());
}

#[test]
fn weights_may_follow_the_tables() {
    const OFFSET: i32 = 4096;
    let (mut file, wide) =
        (dense(), |slot, low| [(slot, Field::Number(low)), (9, Field::Number(0))]);
    file.buffers[1] = [wide(1, OFFSET), wide(2, 8)].concat();
    let mut bytes = file.bytes();
    bytes.resize(OFFSET as usize, 0);
    bytes.extend(bytemuck::cast_slice(&[3.0f32, -1.0]));
    assert_is_dense(&Model::load_bytes(&bytes[..]).unwrap());
    assert_refused(Model::load_bytes(&bytes[..bytes.len() - 1]), "buffer 1: it is cut short");
}

#[test]
fn the_shape_signature_leaves_sizes_open() {
    let (mut file, rows) = (dense(), tensor(&[3, 2], &[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0]));
    assert_refused(load(&file).session().run(&rows), "the model needs [1, 2]");
    file.set(0, 7, list(&[-1, 2]));
    let model = load(&file);
    assert_eq!(model.inputs()[0].shape().unwrap(), [Dim::Unknown, 2.into()]);
    assert_eq!(floats(&mut model.session(), &rows), [3.0, -1.0, 2.0]);
    assert!(model.compile(&rows).unwrap().has_independent_rows());
}

#[test]
fn a_signature_is_chosen_and_its_names_address_ports() {
    let (bytes, x) = (two_ways_in().bytes(), tensor(&[2], &[1.0f32, -2.0]));
    let entered = |name| Options::new().entry_point(name).load_bytes(&bytes[..]);
    let models = [Model::load_bytes(&bytes[..]), entered("keep"), entered("negate")];
    for (model, expected) in models.into_iter().zip([[1.0f32, 0.0], [1.0, 0.0], [-1.0, 2.0]]) {
        for [input, output] in [["x", "y"], ["given", "result"]] {
            assert_eq!(
                run(model.as_ref().unwrap(), [(input, &x)])[output],
                tensor(&[2], &expected)
            );
        }
    }
    assert_refused(entered("serve"), "no signature `serve`: the model has `keep`, `negate`");
    assert_refused(Options::new().entry_point("keep").load(CARTPOLE), "only TFLite models");
}

#[test]
fn a_signatures_names_win_over_those_of_tensors() {
    let mut file = File::default();
    let [first, second] = ["b", "a"].map(|name| file.input(name, DType::F32, &[1]));
    let y = file.output("y", DType::F32, &[1]);
    file.operator(code::SUB, &[first, second], &[y]);
    let port = |name, tensor| vec![(0, text(name)), (1, Field::Number(tensor))];
    let ports = Field::Tables(vec![port("a", first), port("b", second)]);
    file.rest.push((7, Field::Tables(vec![vec![(0, ports), (2, text("serve"))]])));

    let saved = Saver::new().to_bytes(&Options::new().read_bytes(file.bytes()).unwrap()).unwrap();
    let [a, b] = [5.0f32, 1.0].map(|value| tensor(&[1], &[value]));
    for model in [load(&file), Model::load_bytes(saved).unwrap()] {
        assert!(model.inputs()[0].names().eq(["a"]));
        assert_eq!(floats(&mut model.session(), [("a", &a), ("b", &b)]), [4.0]);
    }
}

#[test]
fn an_option_may_be_given_at_its_default() {
    let mut file = dense();
    let zeros = (0..5).map(|slot| (slot, Field::Number(0)));
    file.options(8, zeros.chain([(5, list::<u8>(&[]))]).collect());
    assert_is_dense(&load(&file));
    file.options(8, vec![(5, list(&[1u8]))]);
    assert_refused(Model::load_bytes(file.bytes()), "with an option that Nervure doesn't know");
}

#[test]
fn an_unknown_operator_spoils_only_the_signatures_that_need_it() {
    let mut file = two_ways_in();
    file.codes[1] = vec![(0, Field::Number(code::CUSTOM)), (1, text("Frob"))];
    assert_eq!(floats(&mut load(&file).session(), tensor(&[2], &[1.0f32, -2.0])), [1.0, 0.0]);
    let options = Options::new().entry_point("negate");
    assert_refused(options.load_bytes(file.bytes()), "an operator isn't supported: Frob (node 0)");
    let graph = options.read_bytes(file.bytes()).unwrap();
    assert_refused(Saver::new().to_bytes(&graph), "Frob (node 0): it has no ONNX form");
}

#[test]
fn ports_have_their_scales_and_zero_points() {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::I8, &[4]), file.output("y", DType::I8, &[4]));
    file.quantise(x, 0.5, -3);
    file.quantise(y, 0.25, 7);
    file.operator(code::RELU, &[x], &[y]);
    let model = load(&file);
    let qparams =
        |port: &nervure::Port| port.quantisation().map(|q| (q.scales[0], q.zero_points[0]));
    assert_eq!(
        [&model.inputs()[0], &model.outputs()[0]].map(qparams),
        [Some((0.5, -3)), Some((0.25, 7))]
    );
    assert_eq!(run(&model, tensor(&[4], &[-9i8, -3, 0, 100]))[0], tensor(&[4], &[7i8, 7, 13, 127]));
    assert_eq!(qparams(&load(&dense()).inputs()[0]), None);
}

#[test]
fn subgraphs_tensors_and_operators_keep_their_indices() {
    let graph = Options::new().entry_point("negate").read_bytes(two_ways_in().bytes()).unwrap();
    let listed = |&id| {
        graph.get::<Listing>(id).map(|listing| (listing.index, &*listing.operators[0].type_name))
    };
    assert!(graph.subgraphs().iter().map(listed).eq([Some((1, "NEG")), Some((0, "RELU"))]));

    let graph = Options::new().read_bytes(dense().bytes()).unwrap();
    for (index, name) in ["x", "y", "weights"].into_iter().enumerate() {
        assert_eq!(graph.main().tensor_at(index), graph.tensor(name).ok());
    }
    assert!(graph.main().operators().all(|op| graph.get::<FileIndex>(op).unwrap().get() == 0));
    let part = Saver::new().to_bytes(&extract(&graph, graph.main().operators()).unwrap()).unwrap();
    assert_is_dense(&Model::load_bytes(part).unwrap());
}
