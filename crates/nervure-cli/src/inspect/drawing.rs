//! A subgraph as boxes and arrows.

use std::collections::{HashMap, HashSet};

use nervure::graph::{Constant, Graph, OpId, Origin, Subgraph, TensorId, Unsupported};
use nervure::{Escaped, Result};

use super::facts::type_text;
use crate::selection::index_in_file;

/// A longer line is cut short, and so is a longer list of lines.
const MAX_CHARACTERS: usize = 44;
const MAX_LINES: usize = 8;

/// Each box comes after those that point to it.
#[derive(Default)]
pub struct Drawing {
    pub boxes: Vec<Shape>,
    pub arrows: Vec<Arrow>,
    /// The box that each tensor comes from.
    sources: HashMap<TensorId, usize>,
}

pub struct Shape {
    /// The first line is the title. No line has a control character.
    pub lines: Vec<String>,
    pub fill: &'static str,
}

pub struct Arrow {
    pub from: usize,
    pub to: usize,
    pub label: String,
}

const PORT: &str = "#e8f3e8";
const OPERATOR: &str = "#e9effa";
const UNSUPPORTED: &str = "#fae3e0";

impl Drawing {
    /// Draws the chosen operators, or all. Constants are listed within the boxes that read them.
    pub fn new(graph: &Graph, subgraph: &Subgraph, chosen: Option<Vec<OpId>>) -> Result<Self> {
        let mut drawing = Self::default();
        let chosen = chosen.map(HashSet::<OpId>::from_iter);
        for input in subgraph.inputs().iter().filter(|_| chosen.is_none()) {
            drawing.source(graph, input.tensor);
        }
        let mut order = graph.order_of(&[graph.subgraphs()[subgraph.index()]])?;
        order.retain(|op| chosen.as_ref().is_none_or(|chosen| chosen.contains(op)));
        for op in order {
            let inputs = graph.inputs(op).iter().flatten();
            let (constants, others): (Vec<_>, Vec<_>) =
                inputs.partition(|&&input| graph.get::<Constant>(input).is_some());
            let fill = if graph.get::<Unsupported>(op).is_some() { UNSUPPORTED } else { OPERATOR };
            let lines = operator_lines(graph, op, &constants);
            let number = drawing.reader(graph, &others, lines, fill);
            let outputs = graph.outputs(op).iter().flatten();
            drawing.sources.extend(outputs.map(|&output| (output, number)));
        }
        for output in subgraph.outputs() {
            if chosen.is_none() || drawing.sources.contains_key(&output.tensor) {
                let title = output.names.first().map_or("output", |name| name).to_owned();
                drawing.reader(graph, &[output.tensor], vec![title], PORT);
            }
        }
        Ok(drawing)
    }

    fn add(&mut self, mut lines: Vec<String>, fill: &'static str) -> usize {
        if lines.len() > MAX_LINES {
            lines.splice(MAX_LINES - 1.., ["…".to_owned()]);
        }
        self.boxes.push(Shape { lines: lines.iter().map(|line| short(line)).collect(), fill });
        self.boxes.len() - 1
    }

    /// The box that a tensor comes from. A tensor that isn't computed in the drawing gets a new box.
    fn source(&mut self, graph: &Graph, tensor: TensorId) -> usize {
        let title = || graph.names(tensor).first().map_or("input", |name| name).to_owned();
        let known = self.sources.get(&tensor).copied();
        let number = known.unwrap_or_else(|| self.add(vec![title()], PORT));
        *self.sources.entry(tensor).or_insert(number)
    }

    fn reader(
        &mut self,
        graph: &Graph,
        read: &[TensorId],
        lines: Vec<String>,
        fill: &'static str,
    ) -> usize {
        let from: Vec<_> = read.iter().map(|&tensor| self.source(graph, tensor)).collect();
        let to = self.add(lines, fill);
        let arrow = |(from, &tensor)| Arrow { from, to, label: short(&type_text(graph, tensor)) };
        self.arrows.extend(from.into_iter().zip(read).map(arrow));
        to
    }
}

fn operator_lines(graph: &Graph, op: OpId, constants: &[TensorId]) -> Vec<String> {
    let index = index_in_file(graph, op).map_or(String::new(), |index| format!("{index} "));
    let origins = graph.get::<Origin>(op).into_iter().flat_map(|origin| origin.iter());
    let names = origins.map(|node| node.name.to_string()).filter(|name| !name.is_empty());
    let bodies = graph.bodies(op).iter();
    let bodies = bodies.map(|body| format!("{}: subgraph {}", body.attribute, body.subgraph));
    let details = names.chain(bodies).chain(constants.iter().map(|&id| type_text(graph, id)));
    [format!("{index}{}", graph.type_name(op))].into_iter().chain(details).collect()
}

fn short(text: &str) -> String {
    // XML can't hold these two.
    let text = Escaped(text).to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
