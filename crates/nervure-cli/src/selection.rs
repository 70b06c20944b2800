//! Choosing a subgraph's operators by their indices in the file.

use std::ops::RangeInclusive;
use std::str::FromStr;

use nervure::Result;
use nervure::graph::{FileIndex, Graph, OpId, Subgraph};

use crate::invalid;

/// A list such as `3-9,12`, or `all`.
#[derive(Clone)]
pub struct Selection(Option<Vec<RangeInclusive<usize>>>);

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first
                .trim()
                .parse()
                .ok()
                .zip(last.trim().parse().ok())
                .map(|(first, last)| first..=last);
            range
                .filter(|range| !range.is_empty())
                .ok_or("it must be `all`, or indices and rising ranges such as 3-9,12")
        };
        Ok(Self(if text == "all" {
            None
        } else {
            Some(text.split(',').map(range).collect::<Result<_, _>>()?)
        }))
    }
}

impl Selection {
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// A `Constant` node has an index, but is a tensor and no operator.
    pub fn operators(&self, graph: &Graph, subgraph: &Subgraph) -> Result<Vec<OpId>> {
        let Some(ranges) = &self.0 else { return Ok(subgraph.operators().collect()) };
        let count = subgraph.file_node_count();
        if let Some(past) = ranges.iter().map(|range| *range.end()).find(|&last| last >= count) {
            return Err(invalid(format!(
                "there is no operator {past}: subgraph {} has {count}, numbered from 0",
                subgraph.index()
            )));
        }
        let is_chosen = |index: &FileIndex| ranges.iter().any(|range| range.contains(&index.get()));
        Ok(subgraph.operators().filter(|&op| graph.get(op).is_some_and(is_chosen)).collect())
    }
}

pub fn subgraph(graph: &Graph, index: usize) -> Result<&Subgraph> {
    let count = graph.subgraphs().len();
    let id = graph.subgraphs().get(index);
    id.map(|&id| graph.subgraph(id)).ok_or_else(|| {
        invalid(format!("there is no subgraph {index}: the model has {count}, numbered from 0"))
    })
}
