//! The report of `inspect`, for a terminal.

use nervure::Escaped;
use nervure::graph::{Graph, Subgraph};
use serde_json::Value;

use super::facts;
use crate::text::{grouped, join, table};

/// A language model has two inputs for each layer, which would fill the screen.
const MAX_SHAPES: usize = 8;

/// A longer list in an attribute is cut short.
const LISTED: usize = 12;

pub fn render(report: &Value) -> String {
    let answer = |key: &str, yes: &str, no: &str| {
        report[key].as_str().map_or(yes.to_owned(), |cause| format!("{no}: {cause}"))
    };
    let no = if report["runs"].is_null() { "not on the shapes tried" } else { "no" };
    let mut rows = vec![("runs", answer("refusal", "yes", no))];
    if report["runs"] == true {
        let sometimes = "when data leads to new shapes or branches, from";
        rows.push(("warm runs allocate", answer("allocation_obstacle", "never", sometimes)));
        rows.push(("rows are independent", answer("row_obstacle", "yes", "not proved")));
        let mut axes = Vec::<(&Value, Vec<String>)>::new();
        for axis in list(&report["open_axes"]) {
            let (node, name) = (&axis["pinned_by"], shown(&axis["name"]));
            match axes.iter_mut().find(|(known, _)| *known == node) {
                Some((_, names)) => names.extend(Some(name).filter(|name| !names.contains(name))),
                None => axes.push((node, vec![name])),
            }
        }
        rows.extend(axes.into_iter().map(|(node, names)| match node {
            Value::Null => ("free axes", names.join(", ")),
            node => ("pinned axes", format!("{}, by {}", names.join(", "), shown(node))),
        }));
        let planned = list(&report["planned_for"]);
        let mut shapes = join(planned.iter().take(MAX_SHAPES).map(shown));
        if planned.len() > MAX_SHAPES {
            shapes += &format!(" and {} more", planned.len() - MAX_SHAPES);
        }
        let arena = report["arena_bytes"]
            .as_u64()
            .map(|size| format!("{}, for inputs {shapes}", bytes(size)));
        rows.push(("arena", arena.unwrap_or("planned during the run".into())));
    }
    let model = table("", rows.into_iter().map(|(label, value)| [label.to_owned(), value]));
    list(&report["subgraphs"]).iter().fold(model, |text, part| text + "\n" + &subgraph(part))
}

pub fn ports_table(graph: &Graph, subgraph: &Subgraph, indent: &str) -> String {
    ports(&facts::ports(graph, subgraph.inputs()), &facts::ports(graph, subgraph.outputs()), indent)
}

fn ports(inputs: &Value, outputs: &Value, indent: &str) -> String {
    let sides = [("input", inputs), ("output", outputs)].into_iter();
    let rows = sides.flat_map(|(side, ports)| {
        // A variable is one input and one output.
        let shown =
            list(ports).iter().filter(move |port| side == "input" || port["variable"] != true);
        shown.map(move |port| {
            let mut label = if port["variable"] == true { "variable" } else { side }.to_owned();
            if let Some(index) = port["index"].as_u64() {
                label += &format!(" tensor {index}");
            }
            let names = [&port["name"]].into_iter().chain(list(&port["aliases"])).map(plain);
            [label, names.collect::<Vec<_>>().join(" or "), type_text(port)]
        })
    });
    table(indent, rows)
}

/// A tensor's type, with its quantisation parameters.
fn type_text(report: &Value) -> String {
    let (ty, qparams) = (plain(&report["type"]), &report["quantisation"]);
    match (list(&qparams["scales"]), list(&qparams["zero_points"])) {
        ([], _) => ty,
        ([scale], [zero]) => format!("{ty}, scale {scale}, zero point {zero}"),
        (scales, _) => format!("{ty}, {} scales along axis {}", scales.len(), qparams["axis"]),
    }
}

/// How a TFLite file holds a tensor.
fn storage_text(storage: &Value) -> String {
    let flags = ["sparse", "variable"].into_iter().filter(|&flag| storage[flag] == true);
    let words = flags.chain(storage["type"].as_str()).collect::<Vec<_>>().join(" ");
    match (storage["buffer"].as_u64(), storage["bytes"].as_u64()) {
        (Some(buffer), Some(size)) => format!("{words} in buffer {buffer}, {}; ", bytes(size)),
        _ if words.is_empty() => words,
        _ => words + "; ",
    }
}

fn subgraph(report: &Value) -> String {
    let mut text = format!("subgraph {} `{}`\n", report["index"], Escaped(&plain(&report["name"])));
    let signatures = list(&report["signatures"]).iter();
    text += &table("  ", signatures.map(|name| ["signature".into(), plain(name)]));
    text += &ports(&report["inputs"], &report["outputs"], "  ");
    let optional = list(&report["optional_inputs"]);
    let row = |port: &Value| ["optional input".into(), plain(&port["name"]), type_text(port)];
    text += &table("  ", optional.iter().take(LISTED).map(row));
    if optional.len() > LISTED {
        text += &format!("  … {} optional inputs in all\n", optional.len());
    }
    let figure =
        |key: &str, show: fn(u64) -> String| report[key].as_u64().map_or("not known".into(), show);
    let figures = [
        ["parameters".into(), figure("parameters", grouped)],
        ["constant bytes".into(), figure("constant_bytes", bytes)],
        ["multiply-adds".into(), figure("multiply_adds", grouped)],
        ["operators".into(), figure("operator_count", grouped)],
    ];
    text += &table("  ", figures);
    let by_type = report["operators_by_type"].as_object().into_iter().flatten();
    text += &table("    ", by_type.map(|(name, count)| [name.clone(), count.to_string()]));
    for (key, show) in [("operators", operators as fn(&[Value]) -> String), ("tensors", tensors)] {
        if let Some(items) = report[key].as_array() {
            text += &format!("\n{}", show(items));
        }
    }
    text
}

fn operators(operators: &[Value]) -> String {
    let operator = |report: &Value| {
        let [index, ty, name] = ["index", "type", "name"].map(|key| plain(&report[key]));
        let name = if name.is_empty() { name } else { format!(" `{name}`") };
        let refused = if report["supported"] == true { "" } else { " (not supported)" };
        let heading = format!("operator {index} {ty}{name}{refused}");
        let attributes = report["attributes"].as_object().into_iter().flatten();
        let attributes =
            attributes.map(|(name, value)| ["attribute".into(), name.clone(), shown(value)]);
        format!(
            "  {}\n{}{}",
            Escaped(&heading),
            ports(&report["inputs"], &report["outputs"], "    "),
            table("    ", attributes)
        )
    };
    operators.iter().map(operator).collect()
}

fn tensors(tensors: &[Value]) -> String {
    let row = |report: &Value| {
        let source = match (&report["summary"], &report["producer"]) {
            (Value::String(summary), _) => summary.clone(),
            _ if report["constant"] == true => "a constant: name it to read it".into(),
            (_, Value::Null) if report["input"] != true => "nothing writes it".into(),
            (_, Value::Null) => "an input".into(),
            (_, index) => format!("from operator {index}"),
        };
        [
            format!("tensor {}", plain(&report["index"])),
            plain(&report["name"]),
            type_text(report),
            storage_text(&report["storage"]) + &source,
        ]
    };
    table("  ", tensors.iter().map(row))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        _ => value.to_string(),
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let more = (items.len() > LISTED).then(|| format!("… {} in all", items.len()));
            format!("[{}]", join(items.iter().take(LISTED).map(shown).chain(more)))
        }
        Value::Object(map) => join(map.iter().map(|(key, item)| format!("{key} {}", shown(item)))),
        _ => value.to_string(),
    }
}

fn bytes(count: u64) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| count >> shift > 0)
    {
        Some((shift, unit)) => format!("{:.1} {unit}", count as f64 / f64::from(1 << shift)),
        None => format!("{count} B"),
    }
}
