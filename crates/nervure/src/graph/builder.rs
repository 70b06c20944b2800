//! Making a graph, one checked step at a time.

mod edit;
mod operators;
mod ports;
mod sampling;

use std::ops::Deref;
use std::panic::Location;

use nervure_tensor::{ensure, error, in_default_float_mode};

pub use self::sampling::Sampling;
use super::{AnyOperator, Attributes, Constant, Graph, Id, Recipe, SubgraphId, Target, TensorId};
use crate::{Error, Result};

/// Builds or edits a graph's main subgraph. It dereferences to that [`Graph`].
///
/// Each step infers the types that it changes. One that fails leaves the graph as it was, and its
/// error names the line that asked for it.
#[derive(Debug)]
pub struct Builder {
    graph: Graph,
    target: Target,
}

impl Builder {
    /// Starts an empty model.
    pub fn new(name: &str) -> Self {
        let mut graph = Graph::default();
        graph.add_subgraph(name, name);
        Self::edit(graph)
    }

    /// Starts from a graph that was read or built.
    pub fn edit(graph: Graph) -> Self {
        Self { graph, target: Target::global().clone() }
    }

    /// Takes operators from a target of your own, instead of [`Target::global`].
    #[must_use]
    pub fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// The graph. To go on editing after compiling, compile a clone instead.
    pub fn finish(self) -> Graph {
        self.graph
    }

    /// Adds a [`Tensor`](crate::Tensor) or a deferred [`Constant`], with a name or `None`.
    pub fn constant<'a>(
        &mut self,
        name: impl Into<Option<&'a str>>,
        value: impl Into<Constant>,
    ) -> TensorId {
        let tensor = self.graph.add_tensor(self.main_id(), name.into());
        self.graph.set_constant(tensor, value.into());
        tensor
    }

    /// Adds any operator of the registry that has one output, in the form of the newest ONNX opset.
    ///
    /// ```
    /// # use nervure::{DType, graph::{Attributes, Builder}};
    /// # let mut g = Builder::new("");
    /// # let x = g.input("x", DType::F32, [3])?;
    /// let y = g.op("LeakyRelu", Attributes::new().with("alpha", 0.1), [x])?;
    /// # Ok::<(), nervure::Error>(())
    /// ```
    #[track_caller]
    pub fn op(
        &mut self,
        key: &str,
        attributes: Attributes,
        inputs: impl IntoIterator<Item = impl Into<Option<TensorId>>>,
    ) -> Result<TensorId> {
        Ok(self.op_with_outputs(key, attributes, inputs, 1)?[0])
    }

    /// Adds an operator of the registry that has any number of outputs. See [`Self::op`].
    #[track_caller]
    pub fn op_with_outputs(
        &mut self,
        key: &str,
        attributes: Attributes,
        inputs: impl IntoIterator<Item = impl Into<Option<TensorId>>>,
        outputs: usize,
    ) -> Result<Vec<TensorId>> {
        let inputs: Vec<_> = inputs.into_iter().map(Into::into).collect();
        self.located(|builder| {
            let operator_type = builder.target.typing().registry().get(key);
            let operator_type =
                operator_type.ok_or_else(|| error!(Unsupported, "there is no operator `{key}`"))?;
            let operator = operator_type.build(attributes.clone(), &inputs, outputs);
            let operator = operator.map_err(|error| error.context(key))?;
            builder.insert(operator, recipe(key, attributes), &inputs, outputs)
        })
    }

    fn insert(
        &mut self,
        operator: AnyOperator,
        recipe: Recipe,
        inputs: &[Option<TensorId>],
        outputs: usize,
    ) -> Result<Vec<TensorId>> {
        inputs.iter().flatten().try_for_each(|&input| self.check(input))?;
        let main = self.main_id();
        let results: Vec<_> = (0..outputs).map(|_| self.graph.add_tensor(main, None)).collect();
        let written: Vec<_> = results.iter().copied().map(Some).collect();
        let op = self.graph.add_node(main, (operator, recipe), inputs, &written, None)?;
        nervure_compile::infer(&mut self.graph, op).inspect_err(|_| {
            self.graph.remove_operator(op);
            results.iter().for_each(|&tensor| self.graph.remove_if_orphaned(tensor));
        })?;
        if self.operator(op).is_random() {
            self.graph.separate_draws(&[]);
        }
        Ok(results)
    }

    /// Refuses an id that is stale, or that isn't of the main subgraph.
    fn check<I: Id + std::fmt::Debug>(&self, id: I) -> Result<()> {
        let is_member =
            self.graph.get::<I>(id) == Some(&id) && self.graph.owner(id) == self.main_id();
        ensure!(is_member, InvalidInput, "{id:?} isn't in this graph's main subgraph");
        Ok(())
    }

    /// Runs one edit, and adds the caller's file and line to any error.
    #[track_caller]
    fn located<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let caller = Location::caller();
        in_default_float_mode(|| step(self)).map_err(|error: Error| error.context(caller))
    }

    fn main_id(&self) -> SubgraphId {
        self.graph.subgraphs()[0]
    }
}

fn recipe(key: &str, attributes: Attributes) -> Recipe {
    let (domain, operator) = key.rsplit_once('.').unwrap_or(("", key));
    Recipe::new(domain, operator, attributes, None)
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}
