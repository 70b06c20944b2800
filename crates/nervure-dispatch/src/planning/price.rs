//! What a run is charged against a budget, which mustn't depend on earlier runs.
//!
//! How a plan with open sizes is cut into tiles and steps depends on the sizes that it has seen. So
//! its price is estimated from the graph and the current run's sizes alone.

use nervure_exec::{Price, Program};
use nervure_graph::{Constant, Dim, Graph, Id, OpId, TensorId, TensorType};
use nervure_ops::{HasWeights, Packing};
use nervure_tensor::Result;

use crate::InputView;

/// The work for each element of an operator that has no weights.
const ELEMENT_WORK: u64 = 8;

/// About the work in one part of a large step.
const PART_WORK: u64 = 1 << 20;

/// The price of some rows, by the plan for their largest tile, which must be set.
pub(crate) fn price_of_rows(program: &Program, rows: usize) -> Price {
    let size = program.tiles(rows).sizes().next().unwrap_or(0);
    let tile = program.plan(size).expect("a run has been started").price();
    let [rows, size] = [rows, size].map(|count| count.max(1) as u64);
    Price {
        work: (tile.work.saturating_mul(rows) / size).max(1),
        parts: tile.parts.saturating_mul(rows.div_ceil(size)).max(1),
    }
}

/// A graph's price, as a linear function of the number of items along its inputs' open axes.
#[derive(Default)]
pub(crate) struct Estimate {
    fixed: u64,
    per_item: u64,
    operators: u64,
    /// Each input that has an open size, with the product of its sizes that are known ahead.
    ragged: Vec<(usize, u64)>,
}

impl Estimate {
    /// Makes an estimate for a graph, unless no input has an open size.
    pub fn new(graph: &Graph) -> Result<Option<Self>> {
        let (mut estimate, mut is_ragged) = (Self::default(), vec![false; graph.serial_count()]);
        for (port, input) in graph.main().inputs().iter().enumerate() {
            let dims = input.declared.dims.as_deref();
            if dims.is_none_or(|dims| dims.iter().any(|dim| dim.known().is_none())) {
                estimate.ragged.push((port, known_elements(dims.unwrap_or_default())));
                is_ragged[input.tensor.serial()] = true;
            }
        }
        if estimate.ragged.is_empty() {
            return Ok(None);
        }
        for op in graph.order()? {
            let has_items =
                graph.inputs(op).iter().flatten().any(|input| is_ragged[input.serial()]);
            for &output in graph.outputs(op).iter().flatten() {
                let ty = graph.get::<TensorType>(output);
                is_ragged[output.serial()] = has_items && ty.is_none_or(|ty| ty.sizes().is_none());
            }
            let total = if has_items { &mut estimate.per_item } else { &mut estimate.fixed };
            *total = total.saturating_add(work_of(graph, op));
            estimate.operators += 1;
        }
        Ok(Some(estimate))
    }

    pub fn price<'a>(&self, input: impl Fn(usize) -> InputView<'a>) -> Price {
        let items = |&(port, known): &(usize, u64)| {
            input(port).shape.iter().map(|&size| size as u64).product::<u64>() / known.max(1)
        };
        let items = self.ragged.iter().map(items).max().unwrap_or(0);
        let work = self.fixed.saturating_add(self.per_item.saturating_mul(items)).max(1);
        Price { work, parts: self.operators.max(1) + work / PART_WORK }
    }
}

fn known_elements(dims: &[Dim]) -> u64 {
    dims.iter().fold(1, |product, dim| product.saturating_mul(dim.least() as u64))
}

/// An operator's work when each open size is 1.
fn work_of(graph: &Graph, op: OpId) -> u64 {
    let elements =
        |tensor: &TensorId| Some(known_elements(&graph.get::<TensorType>(*tensor)?.dims));
    let result = graph.outputs(op).iter().flatten().find_map(elements);
    let matmul_work = |(position, input): (usize, &Option<TensorId>)| {
        let shape = graph.get::<Constant>((*input)?)?.shape();
        let columns = *match HasWeights::packing(graph, op, position)? {
            Packing::Plain => shape.last(),
            Packing::Transposed => shape.iter().rev().nth(1),
            _ => shape.first(),
        }? as u64;
        let k = shape.iter().product::<usize>() as u64 / columns.max(1);
        // With no type, an item is one element of the input, and it reaches every column.
        Some(result.map_or(columns, |result| result.saturating_mul(k)))
    };
    let matmuls = graph.inputs(op).iter().enumerate().filter_map(matmul_work);
    matmuls.fold(ELEMENT_WORK.saturating_mul(result.unwrap_or(1)), u64::saturating_add)
}
