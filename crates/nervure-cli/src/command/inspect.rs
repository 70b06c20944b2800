//! `nervure inspect`.

mod cost;
mod facts;
mod listing;
mod text;

use nervure::Result;
use nervure::graph::{Graph, Subgraph, TensorId};
pub use text::ports_table;

use crate::command::selection::{Selection, file_index, listing_of, subgraph, subgraphs};
use crate::command::source::Source;
use crate::{Drawing, invalid};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("form"))]
pub struct Inspect {
    #[command(flatten)]
    model: Source,
    /// List operators with their attributes: all, or indices in the file such as 3-9,12
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = "all")]
    operators: Option<Selection>,
    /// List tensors with their types and values: all, or names or indices with commas between
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = "all")]
    tensors: Option<String>,
    /// Show only this subgraph. Chosen lists and drawings are of the main one by default
    #[arg(long, value_name = "N")]
    subgraph: Option<usize>,
    /// Print one JSON object
    #[arg(long, group = "form")]
    json: bool,
    /// Print the graph, or its chosen operators, for Graphviz
    #[arg(long, group = "form", conflicts_with = "tensors")]
    dot: bool,
    /// Print the graph, or its chosen operators, as a picture
    #[arg(long, group = "form", conflicts_with = "tensors")]
    svg: bool,
    /// Draw every operator, where a picture would fold repeated blocks and leave out work on shapes and weights
    #[arg(long, requires = "svg")]
    unfold: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        let graph = self.model.read()?;
        let chosen = subgraph(&graph, self.subgraph)?;
        let operators = |subgraph: &Subgraph| {
            self.operators.as_ref().map(|list| list.operators(&graph, subgraph)).transpose()
        };
        if self.dot || self.svg {
            let drawing = match operators(chosen)? {
                Some(operators) => Drawing::of_operators(&graph, chosen, &operators)?,
                None if self.dot || self.unfold => Drawing::unfolded(&graph, chosen)?,
                None => Drawing::new(&graph, chosen)?,
            };
            return if self.dot { Ok(drawing.to_dot()) } else { drawing.to_svg() };
        }

        let is_all = |list: &String| list == "all";
        let is_narrowed = self.operators.as_ref().is_some_and(|list| !list.is_all())
            || !self.tensors.iter().all(is_all);
        let shown = subgraphs(&graph).into_iter().filter(|subgraph| {
            subgraph.index() == chosen.index() || !(is_narrowed || self.subgraph.is_some())
        });
        let report = |subgraph| {
            let tensors =
                self.tensors.as_ref().map(|list| tensors(&graph, subgraph, list)).transpose()?;
            // A weight that is still in its file is read only if it is asked for by name.
            let reads_values = !self.tensors.iter().all(is_all);
            let mut report =
                facts::subgraph(&graph, subgraph, operators(subgraph)?, tensors, reads_values)?;
            if let Some(listed) = listing_of(&graph, subgraph) {
                listing::restate(&mut report, &graph, subgraph, listed, self.operators.as_ref());
            }
            Ok(report)
        };
        let report = facts::model(&graph, shown.map(report).collect::<Result<_>>()?);
        Ok(if self.json { format!("{report}\n") } else { text::render(&report) })
    }
}

fn tensors(graph: &Graph, subgraph: &Subgraph, list: &str) -> Result<Vec<TensorId>> {
    let named = |name: &str| {
        subgraph.tensors().find(|&tensor| graph.names(tensor).iter().any(|known| **known == *name))
    };
    let find = |key: &str| {
        let found = named(key).or_else(|| subgraph.tensor_at(key.parse().ok()?));
        found.ok_or_else(|| {
            invalid(format!("subgraph {} has no tensor `{key}`", file_index(graph, subgraph)))
        })
    };
    match (list, named(list)) {
        ("all", _) if listing_of(graph, subgraph).is_some() => {
            Ok((0..).map_while(|index| subgraph.tensor_at(index)).collect())
        }
        ("all", _) => Ok(subgraph.tensors().collect()),
        // A name may hold a comma.
        (_, Some(only)) => Ok(vec![only]),
        _ => list.split(',').map(find).collect(),
    }
}
