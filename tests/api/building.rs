//! Building and editing graphs.

use nervure::graph::{
    Attributes, Builder, Graph, Id, Reads, Recipe, Remap, Saver, TensorId, TensorType,
};
use nervure::{DType, Dim, Model, Options, Outputs, RemapTable, Tensor};
use nervure_tests::{assert_refused, noise, run, tensor};

/// `y = relu(x × w)`, with `w = [[1], [-1]]`.
fn layer() -> Builder {
    let mut g = Builder::new("layer");
    let x = g.input("x", DType::F32, [Dim::named("batch"), 2.into()]).unwrap();
    let w = g.constant("w", tensor(&[2, 1], &[1f32, -1.0]));
    let y = g.matmul(x, w).and_then(|h| g.relu(h)).unwrap();
    g.output("y", y).unwrap();
    g
}

/// The outputs for two rows whose products are 3 and -2.
fn outputs(graph: &Graph) -> Outputs {
    run(&Options::new().compile(graph.clone()).unwrap(), tensor(&[2, 2], &[4f32, 1.0, 0.0, 2.0]))
}

fn column(values: [f32; 2]) -> Tensor {
    tensor(&[2, 1], &values)
}

fn operator(graph: &Graph, key: &str) -> nervure::graph::OpId {
    let (op, _) = graph.each::<Recipe>().find(|(_, recipe)| recipe.key() == key).unwrap();
    op
}

#[test]
fn a_shape_error_names_its_line_and_changes_nothing() {
    let mut g = layer();
    let (x, before) = (g.tensor("x").unwrap(), g.to_string());
    let wide = g.constant(None, noise(0, &[3, 1]));
    let (result, line) = (g.matmul(x, wide), line!());
    assert_refused(result.clone(), &format!("building.rs:{line}:"));
    assert_refused(result, "it can't multiply f32[batch, 2] by f32[3, 1]");
    assert_refused(g.replace(g.tensor("w").unwrap(), wide), "2 isn't 3");
    assert_refused(g.set_constant(g.tensor("w").unwrap(), noise(0, &[3, 1])), "2 isn't 3");
    assert_refused(g.op("Frob", Attributes::new(), [x]), "there is no operator `Frob`");
    assert_refused(g.output("y", x), "there is an input or output `y` already");
    assert_eq!((g.to_string(), &outputs(&g)["y"]), (before, &column([3.0, 0.0])));
}

#[test]
fn normalisation_goes_in_front_and_clipping_behind() {
    let mut g = layer();
    let (x, y) = (g.tensor("x").unwrap(), g.tensor("y").unwrap());
    let (mean, low, high) =
        (g.constant(None, tensor(&[2], &[-3f32, 0.0])), g.scalar(0f32), g.scalar(5f32));
    let (centred, clipped) = (g.sub(x, mean).unwrap(), g.clip(y, low, high).unwrap());
    g.replace(x, centred).unwrap();
    g.replace(y, clipped).unwrap();
    assert_eq!(outputs(&g)["y"], column([5.0, 1.0]));
}

#[test]
fn operators_are_replaced_and_removed() {
    let mut g = layer();
    let relu = operator(&g, "Relu");
    g.replace_operator(relu, "LeakyRelu", Attributes::new().with("alpha", 0.5)).unwrap();
    assert_eq!(outputs(&g)["y"], column([3.0, -1.0]));
    assert_refused(g.remove(relu), "isn't in this graph");
    g.remove(operator(&g, "LeakyRelu")).unwrap();
    assert_eq!(outputs(&g)["y"], column([3.0, -2.0]));
}

#[test]
fn outputs_are_added_renamed_and_removed() {
    let mut g = layer();
    let product = g.outputs(operator(&g, "MatMul"))[0].unwrap();
    g.output("product", product).unwrap();
    g.rename("y", "action").unwrap();
    assert_eq!(
        outputs(&g).to_map(),
        [("action".into(), column([3.0, 0.0])), ("product".into(), column([3.0, -2.0]))].into()
    );
    g.remove_output("action").unwrap();
    assert!(outputs(&g).names().eq(["product"]));
    assert_refused(g.remove_input("x"), "input `x` is still read");
}

#[test]
fn a_new_shape_reaches_the_outputs() {
    let mut g = layer();
    g.set_constant(g.tensor("w").unwrap(), noise(0, &[2, 5])).unwrap();
    assert_eq!(g.get::<TensorType>(g.tensor("y").unwrap()).unwrap().to_string(), "f32[batch, 5]");
    assert_eq!(g.main().outputs()[0].declared.to_type().unwrap().to_string(), "f32[batch, 5]");
}

#[test]
fn models_chain() {
    let mut next = Builder::new("next");
    let h = next.input("h", DType::F32, [Dim::Unknown, 1.into()]).unwrap();
    let squared = next.mul(h, h).unwrap();
    next.output("z", squared).unwrap();
    let mut g = layer();
    assert_refused(
        g.chain(&layer()),
        "the other model's input `x` is f32[batch, 2], but is given f32[batch, 1]",
    );
    g.chain(&next).unwrap();
    assert_eq!(outputs(&g).to_map(), [("z".into(), column([9.0, 0.0]))].into());
}

#[test]
fn copies_of_one_model_draw_different_numbers() {
    let mut source = Builder::new("noise");
    let drawn = source
        .op(
            "RandomNormal",
            Attributes::new().with("shape", vec![4i64]),
            None::<nervure::graph::TensorId>,
        )
        .unwrap();
    source.output("drawn", drawn).unwrap();
    let mut g = Builder::new("two");
    for _ in 0..2 {
        let copy = g.inline(&source, &[]).unwrap()[0];
        g.output(None, copy).unwrap();
    }
    let outputs = run(&Options::new().compile(g.finish()).unwrap(), ());
    assert_ne!(outputs[0], outputs[1]);
}

#[test]
fn a_large_graph_shares_its_literals() -> nervure::Result<()> {
    let mut g = Builder::new("long");
    let mut x = g.input("x", DType::I64, [1])?;
    for step in 0..1500i64 {
        let term = g.scalar(step % 3 + 1);
        x = g.add(x, term)?;
    }
    g.output("y", x)?;
    let model = Options::new().compile(g.finish())?;
    assert_eq!(run(&model, tensor(&[1], &[7i64]))["y"], tensor(&[1], &[3007i64]));
    assert_eq!(model.graph().main().tensors().count(), 1 + 1500 + 3);
    Ok(())
}

#[test]
fn an_id_holds_in_clones_and_is_refused_elsewhere() {
    let mut g = Builder::edit(Options::new().read(nervure_tests::CARTPOLE).unwrap());
    // Removing entities, and adding the user's own, leaves gaps that a copy must keep.
    g.remove(operator(&g, "Softmax")).unwrap();
    let mut original = g.finish();
    let temporary = original.world_mut().spawn_empty().id();
    original.world_mut().despawn(temporary);
    let mut g = Builder::edit(original);
    g.constant("late", noise(0, &[1]));

    let mut clone = Builder::edit(g.clone().clone());
    for tensor in g.main().tensors() {
        assert_eq!(clone.names(tensor)[..], g.names(tensor)[..]);
        assert_eq!(clone.world().get::<TensorId>(tensor.entity()), Some(&tensor));
    }
    clone.relu(g.tensor("observation").unwrap()).unwrap();

    let mut fresh = Builder::edit(g.clone());
    let [ours, theirs] = [&mut g, &mut fresh].map(|g| g.constant(None, noise(0, &[1])));
    assert!(!g.contains(theirs) && g.get::<TensorType>(theirs).is_none() && g.contains(ours));
    assert_refused(g.relu(theirs), "isn't in this graph");
    assert_refused(layer().relu(layer().tensor("x").unwrap()), "isn't in this graph");
}

#[test]
fn a_change_through_the_world_is_right_or_refused() {
    let mut g = Builder::new("ids");
    let ids = g.constant("ids", tensor(&[1, 2], &[1i64, 2]));
    let table = RemapTable::new([(1i64, 10), (2, 20)]).unwrap();
    g.remap(ids, &table, Some(0)).and_then(|y| g.output("y", y)).unwrap();
    let (mut graph, result) =
        (g.finish(), |model: &Model| run(model, ())[0].as_slice::<i64>().unwrap()[0]);
    // While this model lives, what it folded is remembered.
    let earlier = Options::new().compile(graph.clone()).unwrap();
    let (op, _) = graph.each::<Remap>().next().unwrap();
    graph.world_mut().get_mut::<Remap>(op.entity()).unwrap().reads = Reads::Column(Some(1));
    assert_eq!([&earlier, &Options::new().compile(graph.clone()).unwrap()].map(result), [10, 20]);
    assert_refused(Saver::new().to_bytes(&graph), "it was changed through the world");

    graph.world_mut().entity_mut(op.entity()).remove::<Remap>();
    assert_refused(Saver::new().to_bytes(&graph), "was removed through the world");
    assert_refused(Options::new().compile(graph), "was removed through the world");

    let mut graph = layer().finish();
    let x = graph.tensor("x").unwrap();
    graph.world_mut().get_mut::<TensorType>(x.entity()).unwrap().dtype = DType::F64;
    assert_refused(Saver::new().to_bytes(&graph), "the type of tensor `x` was changed");
    assert_refused(Options::new().compile(graph), "the type of tensor `x` was changed");
}
