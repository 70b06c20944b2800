//! Inner tensors, and comparisons with arrays, other models and other options.

use libtest_mimic::Trial;
use nervure::graph::{Attributes, Builder, Graph};
use nervure::{DType, Options, Tensor};
use nervure_cli::{Comparison, Difference, Probe, Tensors};
use nervure_tests::corpus::{Case, trials};
use nervure_tests::onnx::{file, graph, input, node};
use nervure_tests::tflite::{accumulator, dense};
use nervure_tests::{assert_refused, noise, tensor};
use serde_json::{Value, json};

use crate::desk::{Desk, with_chain};

pub fn all() -> Vec<Trial> {
    let plain = tests![
        expect_names_the_first_difference,
        expect_judges_each_tensor_by_its_own_scale,
        a_pass_has_a_table_too,
        unknown_keys_are_skipped_with_the_nearest_names,
        errors_and_cosines_are_as_defined,
        a_jump_is_marked_only_where_it_starts,
        options_are_compared,
        models_are_paired_by_position_and_inputs_converted,
        quantised_tensors_count_as_real_numbers,
        run_writes_inner_tensors,
        names_stay_text_in_a_comparison
    ];
    let groups = ["pitfalls", "policies", "tflite"];
    plain.into_iter().chain(trials("inner_tensors_agree", &groups, inner_tensors_agree)).collect()
}

fn expect_names_the_first_difference() {
    let (desk, right, wrong) =
        (with_chain(), tensor(&[2], &[0f32, 2.0]), tensor(&[2], &[0f32, 2.5]));
    desk.arrays("right.npz", &[("b", &right), ("a", &right)]);
    desk.arrays("wrong.npz", &[("y", &wrong), ("b", &wrong), ("a", &right)]);
    desk.says(0, "run c.onnx --inputs x.npz --expect right.npz", "all 2 expected tensors match");
    desk.says(
        1,
        "run c.onnx --inputs x.npz --expect wrong.npz",
        "tensor `b`, from Abs (node 1), is the first that differs: at [1] it is 2.0, not 2.5",
    );
    desk.says(1, "run m.onnx --expect right.npz", "the model has no such tensor");
}

fn expect_judges_each_tensor_by_its_own_scale() {
    let desk = with_chain();
    desk.arrays("small.npz", &[("x", &tensor(&[2], &[1e-5f32, 2e-5]))]);
    desk.arrays("near.npz", &[("y", &tensor(&[2], &[-1.00001e-5f32, -2e-5]))]);
    desk.arrays("sign.npz", &[("y", &tensor(&[2], &[1e-5f32, 2e-5]))]);
    desk.says(0, "run c.onnx --inputs small.npz --expect near.npz", "match");
    desk.says(1, "run c.onnx --inputs small.npz --expect sign.npz", "2 of 2 elements differ");
}

fn a_pass_has_a_table_too() {
    let desk = with_chain();
    let (a, y) = (tensor(&[2], &[0f32, 2.0]), tensor(&[2], &[0f64, -2.00001]));
    desk.arrays("e.npz", &[("y", &y), ("a", &a)]);
    let printed = desk.exits(0, "run c.onnx --inputs x.npz --expect e.npz".split(' ')).printed;
    let rows = printed.lines().filter(|line| line.contains("1.000000"));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    let expected = ["0 0 1.000000 f32[2] 0 Relu a", "1.0e-5 5.0e-6 1.000000 f32[2] 2 Neg y output"];
    assert_eq!(rows, expected);

    desk.arrays("shape.npz", &[("a", &tensor(&[1, 2], &[0f32, 2.0]))]);
    desk.says(1, "run c.onnx --inputs x.npz --expect shape.npz", "the reference is f32[1, 2]");
    desk.says(1, "run c.onnx --inputs x.npz --expect shape.npz", "it is f32[2], not f32[1, 2]");
    assert_eq!(desk.json("compare c.onnx e.npz --inputs x.npz --json")["passed"], Value::Null);
    desk.says(1, "compare c.onnx e.npz --inputs x.npz --tolerance 1e-6", "1 of 2 differ");
}

fn unknown_keys_are_skipped_with_the_nearest_names() {
    let names = ["/layer1/layer1.0/act/Relu_output_0", "/layer1/layer1.1/act/Relu_output_0", "y"];
    let (desk, inputs) = (Desk::new(), [input("x", DType::F32, &[1])]);
    let nodes = ["x", names[0], names[1]]
        .into_iter()
        .zip(names)
        .map(|(from, to)| node("Relu", from, to, []));
    desk.write("r.onnx", file(13, graph(inputs, [], Vec::from_iter(nodes), "y")));
    let one = tensor(&[1], &[1f32]);
    desk.arrays("x.npz", &[("x", &one)]);
    desk.arrays("e.npz", &[("layer1.1.act", &one), ("y", &one)]);
    let report = desk.json("compare r.onnx e.npz --inputs x.npz --json");
    assert_eq!(report["skipped"][0]["key"], "layer1.1.act");
    assert_eq!(report["skipped"][0]["nearest"][0], names[1]);
    desk.says(0, "run r.onnx --inputs x.npz --expect e.npz", "match (1 skipped)");

    // With every key skipped, there would be nothing that could fail.
    desk.arrays("none.npz", &[("layer1.0.act", &one)]);
    let nearest = format!("the nearest names are `{}`", names[0]);
    desk.says(1, "run r.onnx --inputs x.npz --expect none.npz", &nearest);
    desk.says(1, "run r.onnx --inputs x.npz --tensors layer1.0.act", &nearest);
}

/// How far a model that returns its input is from an array.
fn difference(found: Tensor, expected: Tensor) -> Option<Difference> {
    let mut g = Builder::new("");
    let x = g.input("x", found.dtype(), found.shape().iter().copied()).unwrap();
    g.output("y", x).unwrap();
    let probe = Probe::new(g.finish(), Options::new()).unwrap();
    let (inputs, expected) = ([("x", found.view())], [("y", expected.view())]);
    Comparison::with_arrays(&probe, &inputs, &expected, Some(0.1))
        .unwrap()
        .tensors
        .remove(0)
        .difference
}

fn errors_and_cosines_are_as_defined() {
    let floats = |found: &[f64], expected: &[f64]| {
        difference(tensor(&[found.len()], found), tensor(&[found.len()], expected)).unwrap()
    };
    for scale in [1.0, 2f64.powi(900), 2f64.powi(-900)] {
        let it = floats(&[3.0 * scale, 4.0 * scale], &[4.0 * scale, 3.0 * scale]);
        assert_eq!((it.largest_error, it.relative_error, it.outliers), (scale, 0.25, 2));
        assert!((it.cosine.unwrap() - 24.0 / 25.0).abs() < 1e-12);
    }
    let specials = [f64::NAN, f64::INFINITY, 1.0];
    let same = floats(&specials, &specials);
    assert_eq!((same.largest_error, same.cosine, same.outliers), (0.0, Some(1.0), 0));
    let other = floats(&specials, &[1.0, f64::NEG_INFINITY, 1.0]);
    assert_eq!((other.relative_error, other.outliers), (f64::INFINITY, 2));
    let zeros = floats(&[0.0, 1e-9], &[0.0, 0.0]);
    assert_eq!((zeros.cosine, zeros.first_outlier.unwrap().index), (None, vec![1]));
    assert_eq!(floats(&[], &[]).relative_error, 0.0);

    let wide = difference(tensor(&[1], &[1i64 << 60]), tensor(&[1], &[(1u64 << 60) + 1])).unwrap();
    assert_eq!((wide.largest_error, wide.outliers), (1.0, 1));
    assert!(difference(tensor(&[1], &[1i64]), tensor(&[1], &[1f32])).is_none());
}

/// Two branches of two layers each, which are then added. `fault` scales the first layer of `b`.
fn branches(fault: f32) -> Graph {
    let mut g = Builder::new("");
    let x = g.input("x", DType::F32, [1, 64]).unwrap();
    let mut layer = |x, name: &str, seed, scale: f32| {
        let weights = noise(seed, &[64, 64]);
        let weights = weights.as_slice::<f32>().unwrap().iter().map(|weight| weight * scale);
        let weights = g.constant(None, Tensor::from_vec(&[64, 64], weights.collect()).unwrap());
        let y = g.matmul(x, weights).unwrap();
        g.output(name, y).map(|()| y).unwrap()
    };
    let (b1, a1) = (layer(x, "b1", 1, fault), layer(x, "a1", 2, 1.0));
    let (a2, b2) = (layer(a1, "a2", 3, 1.0), layer(b1, "b2", 4, 1.0));
    let sum = g.op("Add", Attributes::new(), [a2, b2]).unwrap();
    g.output("sum", sum).unwrap();
    g.finish()
}

fn a_jump_is_marked_only_where_it_starts() {
    let desk = Desk::new();
    desk.save("right.onnx", &branches(1.0));
    desk.save("wrong.onnx", &branches(1.01));
    let report = desk.json("compare wrong.onnx right.onnx --json");
    let column = |key| {
        Value::from_iter(report["tensors"].as_array().unwrap().iter().map(|row| row[key].clone()))
    };
    // `b2` follows a row with no error, but it only inherits its own.
    assert_eq!(column("name"), json!(["b1", "a1", "a2", "b2", "sum"]));
    assert_eq!(column("error_jumps"), json!([true, false, false, false, false]));
    assert!((column("relative_error")[3].as_f64().unwrap() - 0.01).abs() < 1e-5);
    desk.says(0, "compare wrong.onnx right.onnx", "the error jumps at `b1`, from MatMul");
    desk.says(0, "compare wrong.onnx right.onnx --tolerance 0.02", "all 5 expected tensors match");
    desk.says(1, "compare wrong.onnx right.onnx --tolerance 1e-3", "tensor `b1`, from MatMul");
}

fn options_are_compared() {
    let desk = Desk::new();
    desk.save("b.onnx", &branches(1.0));
    let errors = |words: &[&str]| {
        let arguments = ["compare", "b.onnx", "--json"].iter().chain(words);
        let report: Value = desk.exits(0, arguments).printed.parse().unwrap();
        let rows = report["tensors"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| row["relative_error"].as_f64().unwrap()))
    };
    let rounded = errors(&["--half-weights"]);
    assert!(rounded.len() == 5 && 1e-6 < rounded[0] && rounded[0] < 1e-3, "{rounded:?}");
    desk.says(0, "compare m.onnx --no-optimize", "7 tensors compared");
    desk.says(0, "compare m.onnx --no-optimize --outputs-only", "2 tensors compared");
    assert_eq!(
        errors(&["--half-weights", "--reference-options", "--simd scalar --half-weights"]),
        [0.0; 5]
    );
    desk.says(1, "compare m.onnx", "there is nothing to compare the model with");
    desk.says(2, "compare m.onnx --reference-options --frob", "unexpected argument '--frob'");
}

fn models_are_paired_by_position_and_inputs_converted() {
    let desk = with_chain();
    let nodes = [node("Relu", "in", "a", []), node("Neg", "a", "out", [])];
    desk.write("half.onnx", file(14, graph([input("in", DType::F16, &[2])], [], nodes, "out")));
    let report = desk.json("compare c.onnx half.onnx --inputs x.npz --tolerance 0 --json");
    let last = &report["tensors"][1];
    assert_eq!([&last["name"], &last["reference_type"]], ["y", "f16[2]"]);
    assert_eq!((&report["tensors"][0]["name"], &report["passed"]), (&json!("a"), &json!(true)));
    desk.says(0, "compare c.onnx half.onnx --tensors b", "skipped `b`");
    desk.says(1, "compare m.onnx c.onnx", "no tensor's name in common");
}

fn quantised_tensors_count_as_real_numbers() {
    let mut file = dense();
    let bytes = file.constant("bytes", &tensor(&[2], &[1i8, 5]));
    file.quantise(bytes, 0.5, -3);
    let desk = Desk::new();
    desk.write("d.tflite", file.bytes());
    desk.arrays("real.npz", &[("bytes", &tensor(&[2], &[2f32, 4.0]))]);
    desk.arrays("stored.npz", &[("bytes", &tensor(&[2], &[1i8, 5]))]);
    desk.arrays("unscaled.npz", &[("bytes", &tensor(&[2], &[1f32, 5.0]))]);
    desk.says(0, "run d.tflite --expect real.npz", "match");
    desk.says(0, "run d.tflite --expect stored.npz", "match");
    desk.says(1, "run d.tflite --expect unscaled.npz", "at [0] it is 2.0, not 1.0");
}

fn run_writes_inner_tensors() {
    let desk = with_chain();
    let (hidden, y) = (tensor(&[2], &[0f32, 2.0]), tensor(&[2], &[-0f32, -2.0]));
    desk.exits(0, "run c.onnx --inputs x.npz --output all.npz --tensors".split(' '));
    let expected =
        [("a", &hidden), ("b", &hidden), ("y", &y)].map(|(key, it)| (key.into(), it.clone()));
    assert_eq!(desk.read("all.npz"), expected);
    desk.exits(0, "run c.onnx --inputs x.npz --output some.npz --tensors y,b".split(' '));
    assert_eq!(desk.read("some.npz"), expected[1..]);
    desk.says(1, "run c.onnx --output a.npy --tensors a", "there are 2 to write");

    desk.arrays("steps.npz", &[("x", &tensor(&[2, 2], &[-1f32, 2.0, 3.0, -4.0]))]);
    desk.exits(0, "run c.onnx --inputs steps.npz --stream --tensors a --output s.npz".split(' '));
    assert_eq!(desk.read("s.npz")[0], ("a".into(), tensor(&[2, 2], &[0f32, 2.0, 3.0, 0.0])));

    // A variable's port lies among the outputs in the graph, but not in a run's results.
    let probe =
        Probe::new(Options::new().read_bytes(accumulator().bytes()).unwrap(), Options::new())
            .unwrap();
    let x = tensor(&[1, 2], &[1f32, 2.0]);
    let values = probe.run(&[("x", x.view())], &Tensors::Named(vec!["x".into()])).unwrap();
    assert_eq!(values, [("x".into(), x.clone()), ("y".into(), tensor(&[1, 2], &[11f32, 22.0]))]);
    assert_refused(probe.run(&[("z", x.view())], &Tensors::All), "there is no input `z`");
}

fn names_stay_text_in_a_comparison() {
    const NAME: &str = "\x1b[2J\n\"";
    let (desk, mut first, mut second) =
        (Desk::new(), node("Relu", "x", "", []), node("Neg", "", "y", []));
    (first.name, first.outputs, second.inputs) =
        (NAME.into(), vec![NAME.into()], vec![NAME.into()]);
    desk.write(
        "odd.onnx",
        file(13, graph([input("x", DType::F32, &[1])], [], [first, second], "y")),
    );
    let far = tensor(&[1], &[9f32]);
    desk.arrays("e.npz", &[(NAME, &far), ("\x1b[2K", &far)]);
    let told = desk.exits(1, "run odd.onnx --expect e.npz --tensors".split(' '));
    assert!(
        told.printed.contains(r#"`\u{1b}[2J\n"`"#)
            && !(told.printed + &told.noted).contains('\x1b')
    );
    assert_eq!(desk.json("compare odd.onnx e.npz --json")["tensors"][0]["name"], NAME);
}

/// Every inner tensor can be written, and is the same when it is asked for by its name in the archive.
fn inner_tensors_agree(case: &Case) {
    let (desk, model, inputs) = (Desk::new(), case.model(), case.folder.join("inputs.npz"));
    let run = ["run", model.to_str().unwrap(), "--inputs", inputs.to_str().unwrap()];
    desk.exits(0, run.iter().chain(&["--output", "all.npz", "--tensors"]));
    let tensors = desk.read("all.npz");
    case.check(|name| {
        tensors.iter().find_map(|(key, value)| (key == name).then_some(value)).unwrap()
    });
    let printed =
        desk.exits(0, run.iter().chain(&["--expect", "all.npz", "--tolerance", "0"])).printed;
    assert!(printed.ends_with(&format!("all {} expected tensors match\n", tensors.len())));
}
