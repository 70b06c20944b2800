//! Choosing a subgraph's operators by their indices in the file.

use std::ops::RangeInclusive;
use std::str::FromStr;

use nervure::Result;
use nervure::graph::{Graph, Listing, OpId, Subgraph};

use crate::facts::index_in_file;

/// A list such as `3-9,12`, or `all`.
#[derive(Clone)]
pub struct Selection(Option<Vec<RangeInclusive<usize>>>);

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let ends = first.trim().parse().ok().zip(last.trim().parse().ok());
            let range = ends.map(|(first, last)| first..=last).filter(|range| !range.is_empty());
            range.ok_or("it must be `all`, or indices and rising ranges such as 3-9,12")
        };
        let ranges = (text != "all").then(|| text.split(',').map(range).collect());
        ranges.transpose().map(Self).map_err(String::from)
    }
}

impl Selection {
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&index)))
    }

    /// The chosen operators. A `Constant` node has an index, but it is read as a tensor, so it is
    /// skipped.
    pub fn operators(&self, graph: &Graph, subgraph: &Subgraph) -> Result<Vec<OpId>> {
        let Some(ranges) = &self.0 else { return Ok(subgraph.operators().collect()) };
        let count = subgraph.file_node_count();
        if let Some(past) = ranges.iter().map(|range| *range.end()).find(|&last| last >= count) {
            refuse!(
                "there is no operator {past}: subgraph {} has {count}, numbered from 0",
                file_index(graph, subgraph)
            );
        }
        let is_chosen = |&op: &OpId| index_in_file(graph, op).is_some_and(|at| self.contains(at));
        Ok(subgraph.operators().filter(is_chosen).collect())
    }
}

pub fn listing_of<'a>(graph: &'a Graph, subgraph: &Subgraph) -> Option<&'a Listing> {
    graph.get(graph.subgraphs()[subgraph.index()])
}

pub fn file_index(graph: &Graph, subgraph: &Subgraph) -> usize {
    listing_of(graph, subgraph).map_or(subgraph.index(), |listing| listing.index)
}

/// The subgraphs that the file has, in its order. A TFLite model's graph also has copies of them.
pub fn subgraphs(graph: &Graph) -> Vec<&Subgraph> {
    let is_listed = |subgraph| listing_of(graph, subgraph).is_some();
    let mut all = Vec::from_iter(graph.subgraphs().iter().map(|&id| graph.subgraph(id)));
    all.retain(|subgraph| is_listed(subgraph) == is_listed(graph.main()));
    all.sort_by_key(|subgraph| file_index(graph, subgraph));
    all
}

/// The subgraph that has `index` in the file, or else the main one.
pub fn subgraph(graph: &Graph, index: Option<usize>) -> Result<&Subgraph> {
    let (Some(index), all) = (index, subgraphs(graph)) else { return Ok(graph.main()) };
    let Some(&found) = all.get(index) else {
        refuse!("there is no subgraph {index}: the model has {}, numbered from 0", all.len());
    };
    Ok(found)
}
