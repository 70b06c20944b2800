//! Profiles and traces.

use libtest_mimic::Trial;
use nervure::DType;
use nervure_tests::noise;
use nervure_tests::onnx::{file, graph, input, int, node, weight};
use serde_json::Value;

use crate::desk::Desk;

pub fn all() -> Vec<Trial> {
    tests![a_profile_leads_with_totals, a_trace_nests_steps_in_runs, a_growing_state_stays_bounded]
}

const NAME: &str = "\x1b[2J\"\\";

/// A model of 30 dense layers, each with a softmax.
fn with_layers() -> Desk {
    let layer = |number: usize| {
        let [x, h, y] = [format!("x{number}"), format!("h{number}"), format!("x{}", number + 1)];
        let mut product = node("MatMul", &format!("{x} w"), &h, []);
        product.name = NAME.into();
        [product, node("Softmax", &h, &y, [])]
    };
    let (inputs, weights) =
        ([input("x0", DType::F32, &[-1, 32])], [weight("w", noise(0, &[32, 32]))]);
    let desk = Desk::new();
    desk.write(
        "l.onnx",
        file(13, graph(inputs, weights, Vec::from_iter((0..30).flat_map(layer)), "x30")),
    );
    desk
}

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap()
}

fn a_profile_leads_with_totals() {
    let desk = with_layers();
    let report = desk.json("bench l.onnx --runs 9 --profile --json");
    let [kinds, steps] = ["kinds", "steps"].map(|key| report[key].as_array().unwrap());
    assert!(kinds.len() == 2 && number(&kinds[0], "ns_per_run") >= number(&kinds[1], "ns_per_run"));
    for kind in kinds {
        let times = steps.iter().filter(|step| step["kind"] == kind["kind"]);
        let times = Vec::from_iter(times.map(|step| number(step, "ns_per_run")));
        assert!(kind["steps"] == times.len() && times.len() >= 30);
        assert!((times.iter().sum::<f64>() / number(kind, "ns_per_run") - 1.0).abs() < 1e-9);
    }

    let listed = |line: &str| {
        let printed = desk.exits(0, line.split(' ')).printed;
        assert!(!printed.contains('\x1b') && printed.find("in all") < printed.find("  from"));
        let rows = printed.lines().filter(|row| row.contains("(node "));
        let share = |row: &str| row.split('%').next().unwrap().rsplit(' ').next().unwrap().parse();
        let shares: Vec<f64> = rows.map(|row| share(row).unwrap()).collect();
        assert!(shares.iter().rev().is_sorted(), "{printed}");
        (shares.len(), printed.contains("other steps"))
    };
    assert_eq!(listed("bench l.onnx --runs 9 --profile"), (20, true));
    assert_eq!(listed("bench l.onnx --runs 9 --profile --steps all"), (steps.len(), false));
}

fn a_trace_nests_steps_in_runs() {
    let desk = with_layers();
    desk.exits(0, "bench l.onnx --rows 512 --threads 2 --runs 2 --trace t.json".split(' '));
    let trace: Value =
        std::fs::read_to_string(desk.0.path().join("t.json")).unwrap().parse().unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let slices = events.iter().filter(|event| event["ph"] == "X");
    let (runs, steps): (Vec<_>, Vec<_>) = slices.partition(|event| event["name"] == "run");
    let span = |event: &Value| [number(event, "ts"), number(event, "ts") + number(event, "dur")];
    // There are at least 8 tiles, of 60 steps each.
    assert!(runs.len() == 2 && steps.len() >= 2 * 8 * 60);
    let mut free_from = [0.0; 2];
    for step in &steps {
        let ([start, end], thread) = (span(step), number(step, "tid") as usize - 1);
        assert!(runs.iter().map(|run| span(run)).any(|run| run[0] <= start && end <= run[1]));
        assert!(std::mem::replace(&mut free_from[thread], end - 1e-6) <= start);
        assert!(events.iter().any(|it| it["name"] == "thread_name" && it["tid"] == step["tid"]));
    }
    assert!(steps.iter().any(|step| step["args"]["from"].as_str().unwrap().contains(NAME)));
    desk.says(1, "bench l.onnx --trace t.onnx", "its name promises an ONNX model");
    desk.says(
        1,
        "bench l.onnx --runs 1 --trace no/folder/t.json",
        "can't write `no/folder/t.json`",
    );
}

fn a_growing_state_stays_bounded() {
    let inputs = [input("x", DType::F32, &[1, 1]), input("past", DType::F32, &[1, -1])];
    let nodes = [node("Concat", "past x", "all", [int("axis", 1)])];
    let desk = Desk::new();
    desk.write("cache.onnx", file(13, graph(inputs, [], nodes, "all")));
    let report = desk.json("bench cache.onnx --feed-back all past --runs 999 --profile --json");
    assert_eq!(report["profiled_runs"], 256);
}
