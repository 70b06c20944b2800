//! Loaded models, and the ways that Python refers to their ports.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nervure::graph::Terminal;
use nervure::{DType, Port, Result, TensorView};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::{Failure, Outcome, invalid};
use crate::gil::released;
use crate::value::{Axis, Value, to_axes, to_python};

/// The attributes of `nervure.Options`.
#[derive(FromPyObject)]
pub struct Options {
    threads: usize,
    simd: Option<String>,
    optimize: bool,
    half_weights: bool,
    int8_weights: bool,
    any_batch: bool,
    entry_point: Option<String>,
    memory_limit: Option<usize>,
    nesting_limit: Option<usize>,
    inlining_limit: Option<usize>,
    loop_limit: Option<u64>,
    max_signatures: Option<usize>,
}

impl Options {
    pub fn build(self) -> Result<nervure::Options> {
        use nervure::Options as Built;
        let mut options = Built::new().threads(self.threads).optimize(self.optimize);
        options = options.half_weights(self.half_weights).int8_weights(self.int8_weights);
        options = options.any_batch(self.any_batch);
        let simd = self.simd.map(|name| name.parse()).transpose()?;
        options = simd.into_iter().fold(options, Built::simd);
        options = self.entry_point.into_iter().fold(options, Built::entry_point);
        options = self.memory_limit.into_iter().fold(options, Built::memory_limit);
        options = self.nesting_limit.into_iter().fold(options, Built::nesting_limit);
        options = self.inlining_limit.into_iter().fold(options, Built::inlining_limit);
        options = self.loop_limit.into_iter().fold(options, Built::loop_limit);
        Ok(self.max_signatures.into_iter().fold(options, Built::max_signatures))
    }
}

/// The names and contents of a model's external files.
pub type Files<'py> = Vec<(String, Bound<'py, PyBytes>)>;

pub fn copied(files: &Files<'_>) -> Vec<(String, Vec<u8>)> {
    files.iter().map(|(name, bytes)| (name.clone(), bytes.as_bytes().to_vec())).collect()
}

#[pyclass(frozen, module = "nervure._native")]
pub struct Model {
    pub model: nervure::Model,
    /// The inputs, the variables and the optional inputs, each at its position.
    inputs: Vec<Port>,
}

#[derive(IntoPyObject)]
struct PortFacts<'py> {
    position: usize,
    title: String,
    names: Vec<String>,
    dtype: Option<i64>,
    item_dtype: Option<i64>,
    shape: Option<Vec<Option<Axis>>>,
    declared_dtype: Option<i64>,
    declared_shape: Option<Vec<Option<Axis>>>,
    may_be_absent: bool,
    labels: Option<Bound<'py, PyAny>>,
    quantisation: Option<(Vec<f32>, Vec<i64>, usize)>,
}

#[derive(IntoPyObject)]
struct Metadata {
    producer: String,
    producer_version: String,
    domain: String,
    version: i64,
    description: String,
    graph_name: String,
    graph_description: String,
    properties: BTreeMap<String, String>,
}

#[derive(IntoPyObject)]
struct Signature {
    text: String,
    row_obstacle: Option<String>,
    data_dependent_node: Option<String>,
    pinned_axes: Vec<(usize, usize, String)>,
}

impl From<nervure::Signature> for Signature {
    fn from(signature: nervure::Signature) -> Self {
        let pinned = signature.pinned_axes().into_iter();
        Self {
            text: signature.to_string(),
            row_obstacle: signature.row_obstacle(),
            data_dependent_node: signature.data_dependent_node().map(str::to_owned),
            pinned_axes: pinned.map(|(port, axis, node)| (port, axis, node.to_string())).collect(),
        }
    }
}

impl From<nervure::Model> for Model {
    fn from(model: nervure::Model) -> Self {
        let inputs = [model.inputs(), model.variables(), model.optional_inputs()].concat();
        Self { model, inputs }
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, options: Options) -> Outcome<Self> {
        released(py, || options.build()?.load(path).map(Self::from))
    }

    #[staticmethod]
    fn load_bytes(
        py: Python<'_>,
        bytes: &[u8],
        files: Files<'_>,
        options: Options,
    ) -> Outcome<Self> {
        let files = copied(&files);
        released(py, || options.build()?.load_bytes_with(bytes, files).map(Self::from))
    }

    /// The inputs, the variables, the optional inputs and the outputs.
    fn ports<'py>(&self, py: Python<'py>) -> Outcome<Vec<Vec<PortFacts<'py>>>> {
        let (model, main) = (&self.model, self.model.graph().main());
        let groups = [
            (model.inputs(), main.inputs()),
            (model.variables(), main.inputs()),
            (model.optional_inputs(), &[]),
            (model.outputs(), main.outputs()),
        ];
        let describe = |(ports, terminals): (&[Port], &[Terminal])| {
            ports.iter().map(|port| facts(py, port, terminals.get(port.position()))).collect()
        };
        groups.into_iter().map(describe).collect()
    }

    fn metadata(&self) -> Metadata {
        let metadata = self.model.metadata();
        Metadata {
            producer: metadata.producer,
            producer_version: metadata.producer_version,
            domain: metadata.domain,
            version: metadata.version,
            description: metadata.description,
            graph_name: metadata.graph_name,
            graph_description: metadata.graph_description,
            properties: metadata.properties,
        }
    }

    fn data_files(&self) -> Vec<PathBuf> {
        self.model.graph().data_files().to_vec()
    }

    fn instruction_set(&self) -> String {
        self.model.instruction_set().to_string()
    }

    fn plans_compiled(&self) -> usize {
        self.model.plans_compiled()
    }

    fn compile(&self, index: &Bound<'_, PyDict>, inputs: &Bound<'_, PyDict>) -> Outcome<Signature> {
        let values = self.values(index, inputs)?;
        let views = views(&values)?;
        released(index.py(), || self.model.compile(&views).map(Signature::from))
    }

    fn signatures(&self, py: Python<'_>) -> Outcome<Vec<Signature>> {
        released(py, || Ok(self.model.signatures().into_iter().map(Signature::from).collect()))
    }

    fn freeze(&self, py: Python<'_>) -> Outcome {
        released(py, || self.model.freeze())
    }
}

impl Model {
    pub fn input(&self, position: usize) -> Result<&Port> {
        self.inputs.get(position).ok_or_else(|| invalid(format_args!("no input is at {position}")))
    }

    /// Finds the port of each of a run's inputs, and borrows or converts its value.
    pub fn values<'py>(
        &self,
        index: &Bound<'py, PyDict>,
        inputs: &Bound<'py, PyDict>,
    ) -> Outcome<Vec<(&Port, Value<'py>)>> {
        // A conversion runs Python code, which could change the dictionary under an iterator.
        let items = Vec::from_iter(inputs.iter());
        let mut values = Vec::with_capacity(items.len());
        for (key, value) in &items {
            let port = self.input(position(index, key)?)?;
            values.push((port, value_for(port, value)?));
        }
        Ok(values)
    }
}

/// Looks a key up in a `PortIndex`, whose `__missing__` raises the error for an unknown one.
pub fn position(index: &Bound<'_, PyDict>, key: &Bound<'_, PyAny>) -> PyResult<usize> {
    index.get_item(key)?.map_or_else(|| index.as_any().get_item(key), Ok)?.extract()
}

pub fn value_for<'py>(port: &Port, value: &Bound<'py, PyAny>) -> Outcome<Value<'py>> {
    Value::new(value, port.dtype(), port.item_dtype(), port).inspect_err(|failure| {
        if let Failure::Python(error) = failure {
            _ = error.value(value.py()).setattr("port", port.name());
        }
    })
}

pub fn views<'a>(values: &'a [(&Port, Value<'_>)]) -> Result<Vec<(&'a Port, TensorView<'a>)>> {
    let mut views = Vec::with_capacity(values.len());
    for &(port, ref value) in values {
        views.push((port, value.view().map_err(|error| error.context(port))?));
    }
    Ok(views)
}

fn facts<'py>(py: Python<'py>, port: &Port, file: Option<&Terminal>) -> Outcome<PortFacts<'py>> {
    let declared = file.map(|terminal| &terminal.declared);
    Ok(PortFacts {
        position: port.position(),
        title: port.to_string(),
        names: port.names().map(str::to_owned).collect(),
        dtype: port.dtype().map(DType::code),
        item_dtype: port.item_dtype().map(DType::code),
        shape: port.shape().map(to_axes),
        declared_dtype: declared.and_then(|declared| declared.dtype).map(DType::code),
        declared_shape: declared.and_then(|declared| declared.dims.as_deref()).map(to_axes),
        may_be_absent: declared.is_some_and(|declared| declared.is_optional),
        labels: port.labels().map(|labels| to_python(py, labels.view())).transpose()?,
        quantisation: (port.quantisation())
            .map(|it| (it.scales.to_vec(), it.zero_points.to_vec(), it.axis)),
    })
}
