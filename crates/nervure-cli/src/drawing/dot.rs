//! A drawing in Graphviz's language.

use super::labels::short;
use super::{Drawing, Frame, Reader, Shape, Wire};

pub fn render(drawing: &Drawing) -> String {
    let mut dot = String::from(
        "digraph {\n  node [shape=box, style=\"rounded,filled\", fontname=monospace, fontsize=11];\n  edge [fontname=monospace, fontsize=9];\n",
    );
    let (mut frames, mut ends) = (drawing.frames.iter().enumerate().peekable(), Vec::new());
    for (number, shape) in drawing.boxes.iter().enumerate() {
        while let Some((frame, Frame { boxes, label })) =
            frames.next_if(|(_, it)| it.boxes.start == number)
        {
            dot += &format!("  subgraph cluster{frame} {{\n  label=\"{}\";\n", label.join(", "));
            ends.push(boxes.end);
        }
        dot += &format!(
            "  n{number} [label=\"{}\", fillcolor=\"{}\"];\n",
            label(shape),
            shape.family.colour()
        );
        while ends.pop_if(|end| *end == number + 1).is_some() {
            dot += "  }\n";
        }
    }
    for Wire { from, readers, tensor_type, .. } in &drawing.wires {
        for Reader { to, operand } in readers {
            let head =
                operand.map_or(String::new(), |operand| format!(", headlabel=\"{operand} \""));
            dot += &format!(
                "  n{from} -> n{to} [label=\" {}\"{head}];\n",
                escaped(&short(tensor_type))
            );
        }
    }
    dot + "}\n"
}

/// The types of a box's results are on its wires instead.
fn label(Shape { title, index, name, details, .. }: &Shape) -> String {
    let title = if index.is_empty() { title.clone() } else { format!("{index} {title}") };
    let lines = [&title, name].into_iter().chain(details).filter(|line| !line.is_empty());
    Vec::from_iter(lines.map(|line| escaped(line))).join("\\n")
}

/// Graphviz reads entities in a label, as well as backslashes.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
