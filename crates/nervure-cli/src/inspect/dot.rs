//! A drawing in Graphviz's language.

use super::drawing::{Arrow, Drawing, Shape};

pub fn render(drawing: &Drawing) -> String {
    let boxes = drawing.boxes.iter().enumerate().map(|(number, Shape { lines, fill })| {
        let label = lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\\n");
        format!("  n{number} [label=\"{label}\", fillcolor=\"{fill}\"];\n")
    });
    let arrows = drawing.arrows.iter().map(|Arrow { from, to, label }| {
        format!("  n{from} -> n{to} [label=\" {}\"];\n", escaped(label))
    });
    let style = "  node [shape=box, style=\"rounded,filled\", fontname=monospace, fontsize=11];\n  edge [fontname=monospace, fontsize=9];\n";
    format!("digraph {{\n{style}{}}}\n", boxes.chain(arrows).collect::<String>())
}

/// Graphviz reads entities in a label, as well as backslashes.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
