//! A subgraph as boxes and arrows.

use std::collections::{HashMap, HashSet};

use nervure::graph::{Constant, FileIndex, Graph, OpId, Origin, Subgraph, TensorId, Unsupported};
use nervure::{Escaped, Result};

use super::facts::type_text;

/// A longer line is cut short, and so is a longer list of lines.
const MAX_CHARACTERS: usize = 44;
const MAX_LINES: usize = 8;

/// Each box comes after those that point to it.
#[derive(Default)]
pub struct Drawing {
    pub boxes: Vec<Shape>,
    pub arrows: Vec<Arrow>,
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
        let (mut drawing, mut sources) = (Self::default(), HashMap::new());
        let chosen = chosen.map(HashSet::<OpId>::from_iter);
        for input in subgraph.inputs().iter().filter(|_| chosen.is_none()) {
            drawing.source(graph, input.tensor, &mut sources);
        }
        let mut order = graph.order_of(&[graph.subgraphs()[subgraph.index()]])?;
        order.retain(|op| chosen.as_ref().is_none_or(|chosen| chosen.contains(op)));
        for op in order {
            let inputs = graph.inputs(op).iter().flatten();
            let (constants, others): (Vec<_>, Vec<_>) =
                inputs.partition(|&&input| graph.get::<Constant>(input).is_some());
            let fill = if graph.get::<Unsupported>(op).is_some() { UNSUPPORTED } else { OPERATOR };
            let lines = operator_lines(graph, op, &constants);
            let number = drawing.reader(graph, &others, lines, fill, &mut sources);
            sources.extend(graph.outputs(op).iter().flatten().map(|&output| (output, number)));
        }
        for output in subgraph.outputs() {
            if chosen.is_none() || sources.contains_key(&output.tensor) {
                let title = output.names.first().map_or("output", |name| name).to_owned();
                drawing.reader(graph, &[output.tensor], vec![title], PORT, &mut sources);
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
    fn source(
        &mut self,
        graph: &Graph,
        tensor: TensorId,
        sources: &mut HashMap<TensorId, usize>,
    ) -> usize {
        let title = || graph.names(tensor).first().map_or("input", |name| name).to_owned();
        *sources.entry(tensor).or_insert_with(|| self.add(vec![title()], PORT))
    }

    fn reader(
        &mut self,
        graph: &Graph,
        read: &[TensorId],
        lines: Vec<String>,
        fill: &'static str,
        sources: &mut HashMap<TensorId, usize>,
    ) -> usize {
        let from: Vec<_> = read.iter().map(|&tensor| self.source(graph, tensor, sources)).collect();
        let to = self.add(lines, fill);
        let arrow = |(from, &tensor)| Arrow { from, to, label: short(&type_text(graph, tensor)) };
        self.arrows.extend(from.into_iter().zip(read).map(arrow));
        to
    }
}

fn operator_lines(graph: &Graph, op: OpId, constants: &[TensorId]) -> Vec<String> {
    let index =
        graph.get(op).map_or(String::new(), |index: &FileIndex| format!("{} ", index.get()));
    let names = graph
        .get::<Origin>(op)
        .into_iter()
        .flat_map(|origin| origin.iter())
        .map(|node| node.name.to_string());
    let bodies = graph
        .bodies(op)
        .iter()
        .map(|body| format!("{}: subgraph {}", body.attribute, body.subgraph));
    let details = names
        .filter(|name| !name.is_empty())
        .chain(bodies)
        .chain(constants.iter().map(|&tensor| type_text(graph, tensor)));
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
