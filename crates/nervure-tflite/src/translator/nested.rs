//! Building the subgraphs that control flow runs.

use std::collections::HashMap;

use nervure_graph::{Attributes, Constant, Declared, SubgraphId, TensorId, TensorType};
use nervure_tensor::{DType, Result};

use super::{Argument, Translator};

/// A subgraph that is being filled, or that is ready to be given to an operator.
pub struct Scope {
    pub subgraph: SubgraphId,
    /// The tensors of the enclosing scope that feed this subgraph's last inputs.
    captured: Vec<TensorId>,
    /// This subgraph's tensor for each outer tensor that it reads.
    copies: HashMap<TensorId, TensorId>,
}

impl Scope {
    pub fn new(subgraph: SubgraphId) -> Self {
        Self { subgraph, captured: Vec::new(), copies: HashMap::new() }
    }
}

impl Translator<'_> {
    /// Builds a subgraph with inputs of these types. `fill` returns its outputs, and may read any
    /// outer tensor. Assignments to variables are forgotten afterwards, unless they are outputs
    /// too.
    pub fn body(
        &mut self,
        inputs: &[Declared],
        fill: impl FnOnce(&mut Self, &[TensorId]) -> Result<Vec<TensorId>>,
    ) -> Result<Scope> {
        self.spend(1 + inputs.len() + self.state.values.len())?;
        let model_name = self.graph.main().model_name().to_owned();
        let subgraph = self.graph.add_subgraph("body", &model_name);
        let input = |declared: &Declared| {
            let tensor = self.graph.add_tensor(subgraph, None);
            self.graph.add_input(tensor, declared.clone()).map(|()| tensor)
        };
        let inputs = inputs.iter().map(input).collect::<Result<Vec<_>>>()?;

        let outer = (self.caller.take(), self.state.values.clone());
        self.scopes.push(Scope::new(subgraph));
        let filled = fill(self, &inputs).and_then(|outputs| {
            outputs.into_iter().try_for_each(|output| {
                let inner = self.capture(output, self.scopes.len() - 1)?;
                self.graph.add_output(inner, Declared::default());
                Ok(())
            })
        });
        let scope = self.scopes.pop().expect("it was pushed above");
        (self.caller, self.state.values) = outer;
        filled.map(|()| scope)
    }

    /// The types of loop-carried inputs, whose shapes may change between iterations.
    pub fn carried(dtypes: impl IntoIterator<Item = DType>) -> Vec<Declared> {
        let of_any_shape = |dtype| {
            let mut declared = Declared::default();
            declared.dtype = Some(dtype);
            declared
        };
        dtypes.into_iter().map(of_any_shape).collect()
    }

    /// The inputs of a `Loop`'s body: the iteration number, the condition and the carried values.
    pub fn loop_inputs(carried: impl IntoIterator<Item = DType>) -> Vec<Declared> {
        let scalars = [DType::I64, DType::Bool].map(|dtype| TensorType::new(dtype, [0; 0]).into());
        scalars.into_iter().chain(Self::carried(carried)).collect()
    }

    /// Adds an operator that runs subgraphs, and gives its outputs.
    pub fn control(
        &mut self,
        key: &str,
        attributes: Attributes,
        inputs: Vec<Argument>,
        bodies: Vec<(&str, Scope)>,
        outputs: usize,
    ) -> Result<Vec<TensorId>> {
        let (op, results) = self.unchecked(key, attributes, inputs, outputs)?;
        for (attribute, scope) in bodies {
            self.graph.add_body(op, attribute, scope.subgraph, &scope.captured);
        }
        Ok(results)
    }

    /// Returns `tensor` as the scope at `level` sees it, capturing it from outer scopes if necessary.
    pub(super) fn capture(&mut self, tensor: TensorId, level: usize) -> Result<TensorId> {
        let Scope { subgraph, ref copies, .. } = self.scopes[level];
        if self.graph.owner(tensor) == subgraph {
            return Ok(tensor);
        }
        if let Some(&copy) = copies.get(&tensor).filter(|&&copy| self.graph.contains(copy)) {
            return Ok(copy);
        }
        let copy = self.graph.add_tensor(subgraph, None);
        match self.graph.get::<Constant>(tensor).cloned() {
            Some(constant) => self.graph.set_constant(copy, constant),
            None => {
                let outer = self.capture(tensor, level - 1)?;
                self.scopes[level].captured.push(outer);
                let ty = self.graph.get::<TensorType>(tensor).cloned();
                self.graph.add_input(copy, ty.map(Declared::from).unwrap_or_default())?;
                self.note_type(copy, self.type_of(tensor).cloned());
            }
        }
        self.scopes[level].copies.insert(tensor, copy);
        Ok(copy)
    }
}
