//! Topological order.

use nervure_tensor::{Result, bail};

use crate::{Graph, Id, Inputs, OpId, SubgraphId, Uses};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Open,
    Done,
}

impl Graph {
    /// The main subgraph's operators, each after those that it reads from, and otherwise oldest
    /// first. A cycle is an error.
    pub fn order(&self) -> Result<Vec<OpId>> {
        self.order_of(&self.subgraphs()[..1])
    }

    /// The operators of each of some subgraphs in turn, sorted as [`Self::order`] sorts them.
    pub fn order_of(&self, subgraphs: &[SubgraphId]) -> Result<Vec<OpId>> {
        let mut visits = vec![Visit::NotYet; self.serial_count()];
        let inputs_of =
            |op| self.get_trusted::<Inputs>(op).expect("an operator has inputs").iter().flatten();
        let count = subgraphs.iter().map(|&id| self.subgraph(id).operators().len()).sum();
        let (mut order, mut path) = (Vec::with_capacity(count), Vec::new());
        for root in subgraphs.iter().flat_map(|&subgraph| self.subgraph(subgraph).operators()) {
            if visits[root.serial()] == Visit::NotYet {
                path.push((root, inputs_of(root)));
            }
            while let Some((op, inputs)) = path.last_mut() {
                visits[op.serial()] = Visit::Open;
                let mut sources =
                    inputs.filter_map(|&tensor| self.get_trusted::<Uses>(tensor)?.producer());
                match sources.find(|source| visits[source.serial()] != Visit::Done) {
                    Some(source) if visits[source.serial()] == Visit::Open => {
                        bail!(InvalidModel, "{} depends on its own output", self.describe(source));
                    }
                    Some(source) => path.push((source, inputs_of(source))),
                    None => {
                        visits[op.serial()] = Visit::Done;
                        order.push(*op);
                        path.pop();
                    }
                }
            }
        }
        Ok(order)
    }
}
