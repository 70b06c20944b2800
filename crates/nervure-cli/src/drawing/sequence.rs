//! The order in which operators are drawn.

use std::cmp::Reverse;
use std::collections::HashMap;

use nervure::graph::{Graph, OpId};

/// Most files list a block's operators together, and keep their order. Some tools list them breadth
/// first, which scatters the blocks and keeps many tensors waiting. Those are put in depth-first order.
pub fn readable(graph: &Graph, operators: Vec<OpId>) -> Vec<OpId> {
    let positions = HashMap::<_, _>::from_iter(operators.iter().copied().zip(0..));
    let sources_of = |&op: &OpId| {
        let producers =
            graph.inputs(op).iter().flatten().filter_map(|&it| graph.uses(it).producer());
        Vec::from_iter(producers.filter_map(|producer| positions.get(&producer).copied()))
    };
    let sources = Vec::from_iter(operators.iter().map(sources_of));
    let (listed, other) = (Vec::from_iter(0..operators.len()), depth_first(sources.clone()));
    match 2 * waiting(&other, &sources) < waiting(&listed, &sources) {
        true => other.into_iter().map(|position| operators[position]).collect(),
        false => operators,
    }
}

/// The sum, over all operators, of how many others lie between each and its last reader.
fn waiting(order: &[usize], sources: &[Vec<usize>]) -> usize {
    let (mut places, mut waits) = (vec![0; order.len()], vec![0; order.len()]);
    for (place, &operator) in order.iter().enumerate() {
        places[operator] = place;
        sources[operator].iter().for_each(|&source| waits[source] = place - places[source]);
    }
    waits.into_iter().sum()
}

/// Puts each operator as late as its first reader allows, with the longest chain first. One that nothing
/// reads comes as soon as its operands have.
fn depth_first(mut sources: Vec<Vec<usize>>) -> Vec<usize> {
    let count = sources.len();
    let (mut depths, mut readers) = (vec![0; count], vec![Vec::new(); count]);
    for (operator, sources) in sources.iter_mut().enumerate() {
        sources.iter().for_each(|&source| readers[source].push(operator));
        // They are taken from the end.
        sources.sort_by_key(|&source| (depths[source], Reverse(source)));
        depths[operator] = sources.last().map_or(0, |&deepest| depths[deepest] + 1);
    }
    let mut missing = Vec::from_iter(sources.iter().map(Vec::len));
    let mut path = Vec::from_iter((0..count).filter(|&operator| readers[operator].is_empty()));
    path.sort_by_key(|&operator| depths[operator]);

    let (mut order, mut is_placed) = (Vec::new(), vec![false; count]);
    while let Some(&operator) = path.last() {
        if let Some(source) = sources[operator].pop() {
            path.push(source);
            continue;
        }
        path.pop();
        if !std::mem::replace(&mut is_placed[operator], true) {
            order.push(operator);
            for &reader in &readers[operator] {
                missing[reader] -= 1;
                path.extend((missing[reader] == 0 && readers[reader].is_empty()).then_some(reader));
            }
        }
    }
    order
}
