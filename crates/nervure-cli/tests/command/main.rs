//! The command, as scripts and people use it.

macro_rules! tests {
    ($($test:ident),+) => {
        vec![$(libtest_mimic::Trial::test(stringify!($test), || { $test(); Ok(()) })),+]
    };
}

mod comparing;
mod desk;
mod pictures;
mod profiling;

use std::process::Command;

use libtest_mimic::Arguments;
use nervure::{DType, Model, Tensor};
use nervure_tests::corpus::{Case, GROUPS, trials};
use nervure_tests::onnx::{file, graph, input, int, node, weight};
use nervure_tests::tflite::{accumulator, code, dense, two_ways_in};
use nervure_tests::{CARTPOLE, noise, run, tensor};
use serde_json::{Value, json};

use crate::desk::{Desk, with_chain};

fn main() {
    let plain = tests![
        run_takes_doubles_and_makes_up_inputs,
        mistakes_have_a_message_and_a_status,
        bench_reports_its_figures,
        open_axes_are_shown_and_sized,
        completions_know_the_options,
        inspect_counts_and_lists,
        names_stay_text_in_every_form,
        nothing_that_is_read_is_written_over,
        one_output_can_go_to_an_npy_file,
        a_model_with_a_faulty_node_opens,
        rows_need_an_open_axis,
        a_failing_standard_error_is_no_panic,
        extract_cuts_at_file_indices,
        stream_keeps_state_and_signatures_are_chosen,
        inspect_shows_a_tflite_file_as_it_is
    ];
    let all = [
        plain,
        comparing::all(),
        pictures::all(),
        profiling::all(),
        trials("runs_and_inspects", &GROUPS, runs_and_inspects),
        trials("is_listed", &["circle"], is_listed),
    ];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}

/// Everything that `inspect` says of a case's model.
fn full_report(case: &Case) -> Value {
    let model = case.model();
    let arguments = ["inspect", model.to_str().unwrap(), "--json", "--operators", "--tensors"];
    Desk::new().exits(0, arguments).printed.parse().unwrap()
}

fn runs_and_inspects(case: &Case) {
    let (desk, model, inputs) = (Desk::new(), case.model(), case.folder.join("inputs.npz"));
    let (model, inputs) = (model.to_str().unwrap(), inputs.to_str().unwrap());
    desk.exits(0, ["run", model, "--inputs", inputs, "--output", "out.npz"]);
    let outputs = desk.read("out.npz");
    case.check(|name| {
        outputs.iter().find_map(|(key, value)| (key == name).then_some(value)).unwrap()
    });
    let report = full_report(case);
    assert_ne!(report["runs"], false, "{}", report["refusal"]);
}

fn run_takes_doubles_and_makes_up_inputs() {
    let desk = Desk::new();
    desk.arrays("wide.npz", &[("observation", &tensor(&[1, 4], &[0.0, 0.0, 0.1, 0.5]))]);
    desk.says(
        0,
        "run m.onnx --inputs wide.npz --output out.npz",
        "note: input `observation` was given as f64",
    );
    let expected = run(&Model::load(CARTPOLE).unwrap(), tensor(&[1, 4], &[0f32, 0.0, 0.1, 0.5]));
    assert!(desk.read("out.npz").iter().map(|(_, value)| value).eq(expected.values()));

    let drawn = |seed| desk.exits(0, ["run", "m.onnx", "--rows", "9", "--seed", seed]);
    let first = drawn("1");
    assert!(first == drawn("1") && first.printed != drawn("2").printed);
    assert!(first.printed.contains("i64[9]") && first.noted.contains("made up from seed 1"));
}

fn mistakes_have_a_message_and_a_status() {
    let desk = Desk::new();
    desk.arrays("name.npz", &[("obs", &noise(0, &[1, 4]))]);
    desk.arrays("shape.npz", &[("observation", &noise(0, &[4, 7]))]);
    desk.says(
        1,
        "run m.onnx --inputs name.npz",
        "error: there is no input `obs`: the model's input is `observation`",
    );
    desk.says(
        1,
        "run m.onnx --inputs shape.npz",
        "error: input `observation` has shape [4, 7], but the model needs [batch, 4]",
    );
    desk.says(1, "run m.onnx --input observation=none.npy", "can't read `none.npy`");
    desk.says(1, "run name.npz", "it is a zip archive");
    desk.says(1, "convert m.onnx no/folder/out.onnx", "can't save `no/folder/out.onnx`");
    desk.says(2, "run m.onnx --simd sse", "isn't one of avx512, avx2, neon, simd128, scalar");
    desk.says(2, "bench m.onnx --runs 1 --seconds 1", "cannot be used with");
    desk.says(2, "extract m.onnx out.onnx --operators 3-1", "rising ranges");
}

fn completions_know_the_options() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = Desk::new().exits(0, ["completions", shell]).printed;
        assert!(script.contains("half-weights") && script.contains("extract"), "{shell}");
    }
}

fn bench_reports_its_figures() {
    let report = Desk::new().json("bench m.onnx --runs 101 --json --profile");
    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!(0.0 < figure("median_ns") && figure("median_ns") <= figure("p99_ns"));
    assert!(figure("first_result_ms") > 0.0);
    assert_eq!((figure("allocations_per_run"), figure("runs")), (0.0, 101.0));
    assert!(report["steps"][0]["gflops"].as_f64().unwrap() > 0.0);
}

fn open_axes_are_shown_and_sized() {
    let desk = Desk::new();
    let report = desk.json("bench m.onnx --size batch=3..90 --runs 99 --json");
    let shape = |key: &str| &report[key]["observation"];
    assert_eq!([shape("least_shapes"), shape("shapes")], [&json!([3, 4]), &json!([90, 4])]);
    assert_eq!(report["allocations_per_run"], 0.0);
    desk.says(1, "bench m.onnx --size time=3", "the model has batch");
    assert!(desk.json("inspect m.onnx --json").to_string().contains(r#""pinned_by":null"#));

    let inputs = [input("x", DType::F32, &[1, 1]), input("past", DType::F32, &[1, -1])];
    let nodes = [node("Concat", "past x", "all", [int("axis", 1)])];
    desk.write("cache.onnx", file(13, graph(inputs, [], nodes, "all")));
    desk.arrays("x.npz", &[("x", &tensor(&[3, 1, 1], &[1f32, 2.0, 3.0]))]);
    let line = "run cache.onnx --inputs x.npz --stream --feed-back all past --output y.npz";
    desk.says(0, line, "f32[1, 3]");
    assert_eq!(desk.read("y.npz"), [("all".into(), tensor(&[1, 3], &[1f32, 2.0, 3.0]))]);
    let report = desk.json("bench cache.onnx --feed-back all past --runs 99 --json");
    assert_eq!(report["allocations_per_run"], 0.0);
}

fn inspect_counts_and_lists() {
    let report = Desk::new().json("inspect m.onnx --json --operators 0 --tensors observation");
    assert_eq!([&report["allocation_free"], &report["rows_independent"]], [true, true]);
    let main = &report["subgraphs"][0];
    let first = &main["operators"][0];
    let units = first["outputs"][0]["shape"][1].as_u64().unwrap();
    assert_eq!(first["multiply_adds"], 4 * units, "{}", first["inputs"][1]["shape"]);
    assert_eq!(main["constant_bytes"], 4 * main["parameters"].as_u64().unwrap());
    assert_eq!(main["tensors"][0]["shape"], json!(["batch", 4]));
}

fn names_stay_text_in_every_form() {
    const NAME: &str = "<b>&\"\\\x1b[2J\n";
    let (desk, mut odd) = (Desk::new(), node("acme.Frob", "", "y", []));
    (odd.name, odd.inputs) = (NAME.into(), vec![NAME.into()]);
    desk.write("odd.onnx", file(13, graph([input(NAME, DType::F32, &[2])], [], [odd], "y")));
    let report = desk.json("inspect odd.onnx --json --operators");
    assert_eq!(report["runs"], false);
    assert_eq!(report["subgraphs"][0]["operators"][0]["name"], NAME);
    desk.says(
        0,
        "inspect odd.onnx --operators",
        r#"acme.Frob `<b>&"\\u{1b}[2J\n` (not supported)"#,
    );
    desk.says(0, "inspect odd.onnx --svg", r#">&lt;b&gt;&amp;"\\u{1b}[2J\n</text>"#);
    desk.says(0, "inspect odd.onnx --dot", r#"label="<b>&amp;\"\\\\u{1b}[2J\\n""#);
}

fn nothing_that_is_read_is_written_over() {
    let desk = with_chain();
    desk.write("d.tflite", dense().bytes());
    desk.write("disguised.onnx", dense().bytes());
    desk.exits(0, "convert m.onnx m.onnx --external-data".split(' '));
    let contents = || {
        let paths = desk.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeMap::from_iter(
            paths.map(|path| (path.clone(), std::fs::read(path).unwrap())),
        )
    };
    let before = contents();
    for line in [
        "run m.onnx --output ./m.onnx",
        "run m.onnx --output m.onnx.data",
        "run c.onnx --inputs x.npz --output x.npz",
        "run c.onnx --expect x.npz --output x.npz",
        "bench c.onnx --inputs x.npz --trace x.npz",
        "convert d.tflite d.tflite",
        "convert disguised.onnx disguised.onnx",
        "convert m.onnx m.onnx.data",
        "extract m.onnx m.onnx --operators 0",
    ] {
        desk.says(1, line, "which this command reads");
    }
    desk.says(1, "convert m.onnx out.tflite", "its name promises a TFLite model");
    desk.says(1, "run m.onnx --output c.onnx", "its name promises an ONNX model");
    desk.exits(0, "convert m.onnx m.onnx --external-data".split(' '));
    assert!(contents() == before);

    std::fs::copy(desk.0.path().join("m.onnx"), desk.0.path().join("copy.onnx")).unwrap();
    desk.says(0, "extract copy.onnx m.onnx --operators 0-1", "`m.onnx.data` is left over");
    desk.exits(0, ["run", "copy.onnx"]);
}

fn one_output_can_go_to_an_npy_file() {
    let desk = with_chain();
    desk.exits(0, "run c.onnx --inputs x.npz --output y.npy".split(' '));
    assert_eq!(
        Tensor::from_npy(desk.0.path().join("y.npy")).unwrap(),
        tensor(&[2], &[-0f32, -2.0])
    );
    desk.says(1, "run m.onnx --output y.npy", "the model has 2 outputs");
}

fn a_model_with_a_faulty_node_opens() {
    let faults = [
        (node("Add", "a w", "y", []), "Add (node 1): shapes [2] and [3] don't broadcast"),
        (node("Concat", "a w", "y", []), "Concat (node 1): attribute `axis` is missing"),
    ];
    for (faulty, refusal) in faults {
        let (desk, weights) = (Desk::new(), [weight("w", noise(0, &[3]))]);
        let nodes = [node("Relu", "x", "a", []), faulty];
        desk.write(
            "bad.onnx",
            file(13, graph([input("x", DType::F32, &[2])], weights, nodes, "y")),
        );
        desk.says(0, "inspect bad.onnx --operators --tensors", refusal);
        desk.says(0, "inspect bad.onnx --svg", "Relu");
        for line in ["convert bad.onnx out.onnx", "convert bad.onnx out.onnx --optimize"] {
            desk.exits(0, line.split(' '));
            desk.says(1, "run out.onnx", refusal);
        }
        desk.says(0, "extract bad.onnx part.onnx --operators 0", "output  a  f32[2]");
        desk.exits(0, ["run", "part.onnx"]);
    }

    let (desk, mut faulty) = (Desk::new(), dense());
    let terms = [2, 3].map(|len| faulty.input(&format!("of {len}"), DType::F32, &[len]));
    let sum = faulty.output("sum", DType::F32, &[3]);
    faulty.operator(code::ADD, &terms, &[sum]);
    desk.write("bad.tflite", faulty.bytes());
    desk.says(1, "run bad.tflite", "ADD (node 1): shapes [2] and [3] don't broadcast");
    desk.says(0, "inspect bad.tflite --operators", "don't broadcast");
    desk.exits(0, "extract bad.tflite part.onnx --operators 0".split(' '));
    desk.exits(0, ["run", "part.onnx"]);
}

fn rows_need_an_open_axis() {
    let desk = with_chain();
    desk.says(1, "bench c.onnx --rows 4096 --runs 1", "input `x` has shape [2]");
    desk.says(1, "run c.onnx --rows 1", "--rows 1 needs an open axis");
    desk.exits(0, "run c.onnx --rows 2".split(' '));
}

fn a_failing_standard_error_is_no_panic() {
    for (model, status) in [("m.onnx", 0), ("none.onnx", 1)] {
        let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_nervure"));
        let output = command.current_dir(&desk.0).args(["run", model]).stderr(writer).output();
        assert_eq!(output.unwrap().status.code(), Some(status));
    }
}

fn extract_cuts_at_file_indices() {
    let desk = with_chain();
    desk.says(
        1,
        "extract c.onnx part.onnx --operators 1-3",
        "there is no operator 3: subgraph 0 has 3",
    );
    desk.says(0, "extract c.onnx part.onnx --operators 0,2", "output  a  f32[2]");
    desk.arrays(
        "in.npz",
        &[("x", &tensor(&[2], &[-1f32, 2.0])), ("b", &tensor(&[2], &[3f32, 4.0]))],
    );
    desk.exits(0, "run part.onnx --inputs in.npz --output out.npz".split(' '));
    assert_eq!(
        desk.read("out.npz"),
        [("a".into(), tensor(&[2], &[0f32, 2.0])), ("y".into(), tensor(&[2], &[-3f32, -4.0]))]
    );
}

fn stream_keeps_state_and_signatures_are_chosen() {
    let desk = Desk::new();
    desk.write("sum.tflite", accumulator().bytes());
    desk.arrays("x.npz", &[("x", &tensor(&[2, 1, 2], &[1f32, 2.0, 3.0, 4.0]))]);
    desk.says(0, "run sum.tflite --inputs x.npz --stream --output y.npz", "f32[2, 1, 2]");
    assert_eq!(desk.read("y.npz"), [("y".into(), tensor(&[2, 1, 2], &[11f32, 22.0, 14.0, 26.0]))]);
    desk.arrays("none.npz", &[("x", &tensor::<f32>(&[0, 1, 2], &[]))]);
    desk.says(1, "run sum.tflite --inputs none.npz --stream", "the same number of steps");

    desk.write("two.tflite", two_ways_in().bytes());
    desk.arrays("given.npz", &[("given", &tensor(&[2], &[1f32, -2.0]))]);
    desk.says(0, "run two.tflite --signature negate --inputs given.npz --output y.npz", "f32[2]");
    assert_eq!(desk.read("y.npz"), [("y".into(), tensor(&[2], &[-1f32, 2.0]))]);
    desk.says(1, "convert two.tflite out.onnx --signature other", "the model has `keep`, `negate`");
}

fn inspect_shows_a_tflite_file_as_it_is() {
    let (desk, mut file) = (Desk::new(), dense());
    let bytes = file.constant("by\x1btes", &tensor(&[3], &[1i8, 2, 3]));
    file.quantise(bytes, 0.5, -3);
    file.options(8, Vec::new());
    desk.write("dense.tflite", file.bytes());
    let report = &desk.json("inspect dense.tflite --json --operators --tensors")["subgraphs"][0];
    let (operator, tensor) = (&report["operators"][0], &report["tensors"][3]);
    assert_eq!(report["operators_by_type"], json!({ "FULLY_CONNECTED": 1 }));
    assert_eq!(operator["attributes"]["fused_activation_function"], "NONE");
    assert_eq!(operator["inputs"][1]["index"], 2);
    assert_eq!(operator["inputs"][2], Value::Null);
    assert_eq!(tensor["quantisation"], json!({ "scales": [0.5], "zero_points": [-3], "axis": 0 }));
    let row = "by\\u{1b}tes  i8[3], scale 0.5, zero point -3  INT8 in buffer 2, 3 B";
    desk.says(0, "inspect dense.tflite --tensors 3", row);

    desk.write("sum.tflite", accumulator().bytes());
    desk.says(0, "inspect sum.tflite", "variable  total  f32[1, 2]");
    desk.says(0, "inspect sum.tflite --subgraph 1 --operators 1", "operator 1 ASSIGN_VARIABLE");
    desk.says(1, "inspect sum.tflite --subgraph 2", "the model has 2");
}

/// Each operator of each subgraph is there, and writes the tensors that say it does.
fn is_listed(case: &Case) {
    for subgraph in full_report(case)["subgraphs"].as_array().unwrap() {
        let operators = subgraph["operators"].as_array().unwrap();
        assert!(!operators.is_empty() && subgraph["operator_count"] == operators.len());
        for operator in operators {
            let written = operator["outputs"][0]["index"].as_u64().unwrap() as usize;
            assert_eq!(subgraph["tensors"][written]["producer"], operator["index"]);
        }
    }
}
