//! The command's tools: probing, comparing and drawing. A session has profiling.

use nervure::{Port, Result, TensorView};
use nervure_cli::{ComparedTensor, Comparison, Drawing, Tensors};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Outcome, invalid};
use crate::gil::released;
use crate::graph::{Graph, OpId};
use crate::model::{Model, Options, views};
use crate::value::{Value, to_python};

/// A model whose inner tensors can be read.
#[pyclass(frozen, module = "nervure._native")]
pub struct Probe {
    graph: Py<Graph>,
    /// The model that was compiled from the graph, and the `PortIndex` of its inputs.
    model: Py<Model>,
    index: Py<PyDict>,
    options: nervure::Options,
    seed: u64,
}

#[derive(IntoPyObject)]
struct Report {
    rows: Vec<Row>,
    skipped: Vec<(String, Vec<String>)>,
    text: String,
    /// What the first tensor that is past the tolerance is.
    fault: Option<String>,
}

#[derive(IntoPyObject)]
struct Row {
    name: String,
    node: Option<String>,
    is_output: bool,
    r#type: String,
    reference_type: String,
    largest_error: Option<f64>,
    relative_error: Option<f64>,
    cosine: Option<f64>,
    differs: bool,
    error_jumps: bool,
    is_random: bool,
}

impl From<Comparison> for Report {
    fn from(comparison: Comparison) -> Self {
        let row = |tensor: &ComparedTensor| Row {
            name: tensor.name.clone(),
            node: tensor.node.as_ref().map(ToString::to_string),
            is_output: tensor.is_output,
            r#type: tensor.tensor_type.clone(),
            reference_type: tensor.reference_type.clone(),
            largest_error: tensor.difference.as_ref().map(|it| it.largest_error),
            relative_error: tensor.difference.as_ref().map(|it| it.relative_error),
            cosine: tensor.difference.as_ref().and_then(|it| it.cosine),
            differs: tensor.differs(),
            error_jumps: tensor.error_jumps,
            is_random: tensor.is_random,
        };
        Self {
            rows: comparison.tensors.iter().map(row).collect(),
            text: comparison.to_string(),
            fault: comparison.check().err().map(|error| error.to_string()),
            skipped: comparison.skipped.into_iter().map(|it| (it.key, it.nearest)).collect(),
        }
    }
}

type Named<'a> = [(&'a str, TensorView<'a>)];

#[pymethods]
impl Probe {
    #[new]
    fn new(
        graph: Py<Graph>,
        model: Py<Model>,
        index: Py<PyDict>,
        options: Options,
        seed: u64,
    ) -> Outcome<Self> {
        Ok(Self { graph, model, index, options: options.build()?, seed })
    }

    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyDict>,
        tensors: Option<Vec<String>>,
    ) -> Outcome<Vec<(String, Bound<'py, PyAny>)>> {
        let values = self.with(inputs, |probe, inputs| probe.run(inputs, &chosen(tensors)))?;
        let array =
            |(name, value): (_, nervure::Tensor)| Ok((name, to_python(inputs.py(), value.view())?));
        values.into_iter().map(array).collect()
    }

    fn compare_with_arrays(
        &self,
        inputs: &Bound<'_, PyDict>,
        expected: Vec<(String, Bound<'_, PyAny>)>,
        tolerance: Option<f64>,
    ) -> Outcome<Report> {
        let value =
            |(name, value): &(String, _)| Value::new(value, None, None, &format!("`{name}`"));
        let values = expected.iter().map(value).collect::<Outcome<Vec<_>>>()?;
        let named = expected.iter().zip(&values).map(|((name, _), it)| Ok((&**name, it.view()?)));
        let named = named.collect::<Result<Vec<_>>>()?;
        self.with(inputs, |probe, inputs| {
            Comparison::with_arrays(probe, inputs, &named, tolerance).map(Report::from)
        })
    }

    fn compare_with_model(
        &self,
        inputs: &Bound<'_, PyDict>,
        reference: &Self,
        tensors: Option<Vec<String>>,
        tolerance: Option<f64>,
    ) -> Outcome<Report> {
        let reference = reference.compile(inputs.py())?;
        self.with(inputs, |probe, inputs| {
            Comparison::with_model(probe, &reference, inputs, &chosen(tensors), tolerance)
                .map(Report::from)
        })
    }
}

impl Probe {
    fn compile(&self, py: Python<'_>) -> Outcome<nervure_cli::Probe> {
        let (graph, options) = (self.graph.get().snapshot()?, self.options.clone());
        released(py, || Ok(nervure_cli::Probe::new(graph, options)?.seed(self.seed)))
    }

    /// Calls a tool with a run's inputs by name, and the GIL released.
    fn with<T: Send>(
        &self,
        inputs: &Bound<'_, PyDict>,
        tool: impl FnOnce(&nervure_cli::Probe, &Named<'_>) -> Result<T> + Send,
    ) -> Outcome<T> {
        let py = inputs.py();
        let values = self.model.get().values(self.index.bind(py), inputs)?;
        let views = views(&values)?;
        let name = |port: &Port| port.name().map_or(port.position().to_string(), str::to_owned);
        let names = Vec::from_iter(views.iter().map(|(port, _)| name(port)));
        let named =
            Vec::from_iter(names.iter().zip(views).map(|(name, (_, view))| (&**name, view)));
        let probe = self.compile(py)?;
        released(py, move || tool(&probe, &named))
    }
}

fn chosen(names: Option<Vec<String>>) -> Tensors {
    match names {
        None => Tensors::All,
        Some(names) if names.is_empty() => Tensors::Outputs,
        Some(names) => Tensors::Named(names),
    }
}

/// Draws a graph or some of its operators, as SVG or else for Graphviz.
#[pyfunction]
pub fn draw(
    py: Python<'_>,
    graph: &Graph,
    operators: Option<Vec<OpId>>,
    unfold: bool,
    is_svg: bool,
) -> Outcome<String> {
    let graph = graph.snapshot()?;
    released(py, move || {
        let operators = operators.map(|ids| Vec::from_iter(ids.iter().map(|id| id.0)));
        let drawing = match operators {
            Some(ids) if !ids.iter().all(|&id| graph.contains(id)) => {
                Err(invalid("an operator isn't in this graph"))
            }
            Some(ids) => Drawing::of_operators(&graph, graph.main(), &ids),
            None if unfold => Drawing::unfolded(&graph, graph.main()),
            None => Drawing::new(&graph, graph.main()),
        }?;
        if is_svg { drawing.to_svg() } else { Ok(drawing.to_dot()) }
    })
}
