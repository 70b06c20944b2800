//! A subgraph as boxes and wires.

mod assembly;
mod dot;
mod labels;
mod layout;
mod repeats;
mod sequence;
mod svg;

use std::collections::HashSet;
use std::ops::Range;

use nervure::Result;
use nervure::graph::{Graph, OpId, Subgraph, Unsupported};

use self::assembly::Assembly;
use crate::dependence::{Dependence, Dependences};
use crate::text::counted;

/// A subgraph of no more operators than this is easy to read in full.
const SMALL: usize = 64;

/// A picture of a subgraph, which can be written as SVG or for Graphviz.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// let graph = nervure::Options::new().read("assets/cartpole.onnx")?;
/// let svg = nervure_cli::Drawing::new(&graph, graph.main())?.to_svg()?;
/// assert!(svg.contains("Gemm"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Drawing {
    caption: Vec<String>,
    /// Each comes after those that it reads from.
    boxes: Vec<Shape>,
    wires: Vec<Wire>,
    /// Each comes before those that are within it.
    frames: Vec<Frame>,
}

/// A box. None of its text has a control character.
#[derive(Clone, Debug, Default)]
struct Shape {
    title: String,
    /// The operator's index in the file, if it has one.
    index: String,
    name: String,
    /// Attributes and constants.
    details: Vec<String>,
    /// The types of what it computes.
    results: Vec<String>,
    /// Names in full, for a pointer that rests on it.
    tooltip: Vec<String>,
    family: Family,
}

/// What decides a box's colour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Family {
    Port,
    Layer,
    Activation,
    Normalisation,
    Reduction,
    Movement,
    #[default]
    Other,
    Folded,
    Unsupported,
}

/// A tensor's way from one box to all those that read it.
#[derive(Clone, Debug)]
struct Wire {
    from: usize,
    readers: Vec<Reader>,
    name: String,
    tensor_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reader {
    to: usize,
    /// Which operand it is, if that matters and isn't plain to see.
    operand: Option<usize>,
}

/// The first of some repeated blocks, which is drawn in full.
#[derive(Clone, Debug)]
struct Frame {
    boxes: Range<usize>,
    label: [String; 2],
}

impl Drawing {
    /// Draws a subgraph so that a large one can be read too.
    ///
    /// Past 64 operators, those that only work out sizes or prepare constants are noted in the boxes that
    /// read them. If more than 64 remain, each run of repeated blocks is drawn as its first block, and
    /// one box for the others.
    pub fn new(graph: &Graph, subgraph: &Subgraph) -> Result<Self> {
        let order = order_of(graph, subgraph)?;
        if order.len() <= SMALL {
            return Self::unfolded(graph, subgraph);
        }
        let dependences = Dependences::new(graph, &order);
        let is_shown = |&op: &OpId| {
            let mut outputs = graph.outputs(op).iter().flatten();
            dependences.of_operator(op) == Dependence::Data
                || graph.get::<Unsupported>(op).is_some()
                || outputs.any(|&output| graph.uses(output).is_output())
        };
        let shown = sequence::readable(graph, order.iter().copied().filter(is_shown).collect());
        let mut assembly = Assembly::new(graph, subgraph, &shown, Some(&dependences));
        let folded = if shown.len() > SMALL { assembly.fold() } else { 0 };
        let mut drawing = assembly.finish(true);
        drawing.caption.push(heading(subgraph));
        if order.len() > shown.len() {
            let count = order.len() - shown.len();
            drawing.caption.push(format!("not drawn: {count} that only make sizes or constants"));
        }
        if folded > 0 {
            drawing.caption.push(format!("folded: {folded} in repeated blocks"));
        }
        Ok(drawing)
    }

    /// Draws every operator of a subgraph.
    pub fn unfolded(graph: &Graph, subgraph: &Subgraph) -> Result<Self> {
        let drawing =
            Assembly::new(graph, subgraph, &order_of(graph, subgraph)?, None).finish(true);
        Ok(Self { caption: vec![heading(subgraph)], ..drawing })
    }

    /// Draws each of some operators of a subgraph. What they read from the others is drawn as an input.
    pub fn of_operators(graph: &Graph, subgraph: &Subgraph, operators: &[OpId]) -> Result<Self> {
        let (chosen, mut order) = (HashSet::<_>::from_iter(operators), order_of(graph, subgraph)?);
        order.retain(|op| chosen.contains(op));
        if order.len() < chosen.len() {
            refuse!("an operator to draw isn't in subgraph {}", subgraph.index());
        }
        let drawing = Assembly::new(graph, subgraph, &order, None).finish(false);
        Ok(Self {
            caption: vec![format!("{}, {} drawn", heading(subgraph), order.len())],
            ..drawing
        })
    }

    /// The picture as SVG, which has no script and refers to no other file.
    ///
    /// It is refused if its wires would pass more than 2²⁰ rows of boxes in all.
    pub fn to_svg(&self) -> Result<String> {
        svg::render(self)
    }

    /// The picture in Graphviz's language, for that to lay out.
    pub fn to_dot(&self) -> String {
        dot::render(self)
    }
}

fn order_of(graph: &Graph, subgraph: &Subgraph) -> Result<Vec<OpId>> {
    let id = graph.subgraphs().get(subgraph.index());
    let Some(&id) = id.filter(|&&id| std::ptr::eq(graph.subgraph(id), subgraph)) else {
        refuse!("the subgraph to draw isn't in this graph");
    };
    graph.order_of(&[id])
}

fn heading(subgraph: &Subgraph) -> String {
    let count = counted(subgraph.operators().len(), "operator");
    match subgraph.name() {
        "" => count,
        name => format!("{}: {count}", labels::short(name)),
    }
}

impl Family {
    fn colour(self) -> &'static str {
        match self {
            Self::Port => "#d5ecd4",
            Self::Layer => "#c9dcf7",
            Self::Activation => "#fde6c4",
            Self::Normalisation => "#d0eeee",
            Self::Reduction => "#e4d9f4",
            Self::Movement => "#e9e9e9",
            Self::Other => "#f6f2d0",
            Self::Folded => "#d9def0",
            Self::Unsupported => "#f7b9b2",
        }
    }
}
