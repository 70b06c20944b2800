//! Dispatchers that take many rows of a model which was exported for one.

use nervure_graph::{Declared, Dim, Terminal};
use nervure_tensor::{DType, Result, Shape, bail, ensure};

use super::Dispatcher;
use crate::{Form, InputView, PortSignature, Script, Specialisation};

impl Dispatcher {
    /// A dispatcher with rows on the first axis of every port, unless the model has an open one.
    pub fn with_any_batch(&self) -> Result<Option<Self>> {
        let (graph, inputs) = (self.graph(), self.graph().main().inputs());
        let first_axis = |input: &Terminal| input.declared.dims.as_deref()?.first().cloned();
        if inputs.iter().filter_map(first_axis).any(|dim| dim.known().is_none()) {
            return Ok(None);
        }
        ensure!(!inputs.is_empty(), Unsupported, "it has no input");
        if let Some(op) = Script::first_data_dependent(graph)? {
            bail!(Unsupported, "{} depends on data", graph.describe(op));
        }
        for (input, &decides_shape) in inputs.iter().zip(&self.decides_shape) {
            let name = graph.describe_tensor(input.tensor);
            let is_tensor = input.declared.to_type().is_some_and(|ty| ty.dtype != DType::Sequence);
            ensure!(input.variable.is_none(), Unsupported, "{name} is a variable");
            ensure!(is_tensor, Unsupported, "input {name} has no declared shape");
            ensure!(!decides_shape, Unsupported, "input {name} decides a shape");
        }
        let with_rows = |mut input: Terminal| {
            Self::declare_rows(&mut input.declared);
            input
        };
        Ok(Some(Self {
            is_inner: false,
            row_candidates: Vec::new(),
            batched_inputs: Some(inputs.iter().cloned().map(with_rows).collect()),
            ..Self::for_unit(self.unit.clone(), &self.compiler)?
        }))
    }

    /// Turns the type of one row into that of many. They take the place of a first axis of 1, and
    /// otherwise get a new first axis.
    pub fn declare_rows(declared: &mut Declared) {
        // An open size may turn out to be 1, so it leaves even the rank open.
        declared.dims = declared.dims.take().and_then(|dims| {
            let is_one = dims.first().map_or(Some(0), Dim::known)? == 1;
            let rest = dims.iter().skip(is_one.into()).cloned();
            Some([Dim::named("batch")].into_iter().chain(rest).collect())
        });
    }

    /// Lifts the model for inputs that have passed [`Self::check`].
    pub(super) fn specialise_any_batch(&self, inputs: &[InputView<'_>]) -> Result<Specialisation> {
        ensure!(
            inputs.iter().all(|view| view.shape.first() == inputs[0].shape.first()),
            InvalidInput,
            "the inputs differ in their number of rows: {}",
            self.describe(inputs)
        );
        let one_row = |(view, input): (&InputView<'_>, &Terminal)| {
            let rank = input.declared.dims.as_ref().map_or(0, |dims| dims.len());
            let shape = Shape::new(&[&[1], &view.shape[1..]].concat())?;
            let shape = &shape[shape.len() - rank..];
            PortSignature::of_input(InputView { shape, ..*view }, None, false)
        };
        let one = inputs.iter().zip(self.graph().main().inputs()).map(one_row);
        let mut lifted =
            Specialisation::lifted(&self.compiler, self.graph(), one.collect::<Result<_>>()?)?;
        lifted.inputs.iter_mut().for_each(PortSignature::merge_batch);
        if let Form::Planned(plans) = &mut lifted.form {
            plans.example.outputs.iter_mut().for_each(PortSignature::merge_batch);
        }
        Ok(lifted)
    }
}
