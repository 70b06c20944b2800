//! Building, editing and saving.

mod attributes;
mod constant;

use std::path::PathBuf;
use std::sync::Mutex;

use nervure::graph::{self, Builder, Id, Origin, Recipe, Sampling, Saver, Terminal, extract};
use nervure::{DType, Result};
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub use self::constant::Constant;
use crate::error::{Outcome, guarded, invalid};
use crate::gil::{exclusive, released};
use crate::model::{Files, Model, Options, copied};
use crate::table::RemapTable;
use crate::value::{Axis, dtype_of, to_axes, to_dim, to_python};

#[pyclass(frozen, eq, hash, from_py_object, module = "nervure._native")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TensorId(graph::TensorId);

#[pyclass(frozen, eq, hash, from_py_object, module = "nervure._native")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OpId(pub graph::OpId);

#[pyclass(frozen, module = "nervure._native")]
pub struct Graph(Mutex<Builder>);

#[derive(IntoPyObject)]
struct TensorFacts {
    names: Vec<String>,
    dtype: Option<i64>,
    shape: Option<Vec<Option<Axis>>>,
    is_constant: bool,
    producer: Option<OpId>,
    readers: Vec<OpId>,
}

#[derive(IntoPyObject)]
struct OperatorFacts {
    type_name: String,
    name: Option<String>,
    title: String,
    inputs: Vec<Option<TensorId>>,
    outputs: Vec<Option<TensorId>>,
}

#[pymethods]
impl Graph {
    #[new]
    fn new(name: &str) -> Self {
        Self(Builder::new(name).into())
    }

    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, options: Options) -> Outcome<Self> {
        released(py, || options.build()?.read(path).map(Self::of))
    }

    #[staticmethod]
    fn read_bytes(
        py: Python<'_>,
        bytes: &[u8],
        files: Files<'_>,
        options: Options,
    ) -> Outcome<Self> {
        let files = copied(&files);
        released(py, || options.build()?.read_bytes_with(bytes, files).map(Self::of))
    }

    fn copy(&self) -> Outcome<Self> {
        self.snapshot().map(Self::of)
    }

    fn text(&self) -> Outcome<String> {
        self.with(|g| Ok(g.to_string()))
    }

    fn compile(&self, py: Python<'_>, options: Options) -> Outcome<Model> {
        let graph = self.snapshot()?;
        released(py, || options.build()?.compile(graph).map(Model::from))
    }

    /// Returns the data file in use, and those that are left over.
    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        external_data: bool,
        optimize: bool,
    ) -> Outcome<(Option<PathBuf>, Vec<PathBuf>)> {
        let (graph, saver) = (self.snapshot()?, Saver::new().external_data(external_data));
        let saved = released(py, || saver.optimize(optimize).save_reporting(&graph, path))?;
        Ok((saved.data_file, saved.left_over))
    }

    fn to_bytes(&self, py: Python<'_>, optimize: bool) -> Outcome<Vec<u8>> {
        let graph = self.snapshot()?;
        released(py, || Saver::new().optimize(optimize).to_bytes(&graph))
    }

    fn extract(&self, operators: Vec<OpId>) -> Outcome<Self> {
        self.with(|g| extract(g, operators.iter().map(|op| op.0)).map(Self::of))
    }

    fn tensor(&self, name: &str) -> Outcome<TensorId> {
        self.with(|g| g.tensor(name).map(TensorId))
    }

    fn inputs(&self) -> Outcome<Vec<TensorId>> {
        self.with(|g| Ok(tensors_of(g.main().inputs())))
    }

    fn outputs(&self) -> Outcome<Vec<TensorId>> {
        self.with(|g| Ok(tensors_of(g.main().outputs())))
    }

    fn operators(&self) -> Outcome<Vec<OpId>> {
        self.with(|g| {
            let ops = g.order()?.into_iter().filter(|&op| g.owner(op) == g.subgraphs()[0]);
            Ok(ops.map(OpId).collect())
        })
    }

    fn describe_tensor(&self, tensor: TensorId) -> Outcome<TensorFacts> {
        self.with(|g| {
            let tensor = present(g, tensor.0)?;
            let (declared, uses) = (g.declaration(tensor), g.uses(tensor));
            let outputs = g.main().outputs().iter().filter(|output| output.tensor == tensor);
            let names = outputs.flat_map(|output| &output.names).chain(g.names(tensor).iter());
            Ok(TensorFacts {
                names: names.map(ToString::to_string).collect(),
                dtype: declared.dtype.map(DType::code),
                shape: declared.dims.as_deref().map(to_axes),
                is_constant: g.is_constant(tensor),
                producer: uses.producer().map(OpId),
                readers: uses.readers().map(|(op, _)| OpId(op)).collect(),
            })
        })
    }

    fn describe_operator(&self, operator: OpId) -> Outcome<OperatorFacts> {
        self.with(|g| {
            let op = present(g, operator.0)?;
            let wrap = |ids: &[Option<_>]| ids.iter().map(|id| id.map(TensorId)).collect();
            let node = g.get::<Origin>(op).and_then(|origin| origin.first());
            Ok(OperatorFacts {
                type_name: g.type_name(op).into(),
                name: node.map(|node| node.name.to_string()).filter(|name| !name.is_empty()),
                title: g.describe(op),
                inputs: wrap(g.inputs(op)),
                outputs: wrap(g.outputs(op)),
            })
        })
    }

    fn attributes<'py>(&self, py: Python<'py>, operator: OpId) -> Outcome<Bound<'py, PyDict>> {
        let recipe = self.with(|g| Ok(g.get::<Recipe>(present(g, operator.0)?).cloned()))?;
        recipe.map_or(Ok(PyDict::new(py)), |recipe| attributes::to_dict(py, recipe.attributes()))
    }

    fn value<'py>(&self, py: Python<'py>, tensor: TensorId) -> Outcome<Bound<'py, PyAny>> {
        let (constant, name) = self.with(|g| {
            let name = g.describe_tensor(present(g, tensor.0)?);
            let constant = g.get::<graph::Constant>(tensor.0).cloned();
            Ok((constant.ok_or_else(|| invalid(format!("tensor {name} isn't a constant")))?, name))
        })?;
        let named = |error: nervure::Error| error.context(format_args!("constant {name}"));
        to_python(py, released(py, || constant.value().map_err(named))?.view())
    }

    fn input(&self, name: &str, dtype: i64, shape: Vec<Option<Axis>>) -> Outcome<TensorId> {
        self.with(|g| g.input(name, dtype_of(dtype)?, shape.into_iter().map(to_dim)).map(TensorId))
    }

    fn output(&self, name: Option<&str>, tensor: TensorId) -> Outcome {
        self.with(|g| g.output(name, tensor.0))
    }

    fn constant(&self, name: Option<&str>, value: &Constant) -> Outcome<TensorId> {
        self.with(|g| Ok(TensorId(g.constant(name, value.0.clone()))))
    }

    fn op(
        &self,
        key: &str,
        attributes: attributes::Listed<'_>,
        inputs: Vec<Option<TensorId>>,
        outputs: usize,
    ) -> Outcome<Vec<TensorId>> {
        let attributes = attributes::from_python(attributes)?;
        let inputs = inputs.iter().map(|input| input.map(|tensor| tensor.0));
        self.with(|g| g.op_with_outputs(key, attributes, inputs, outputs).map(wrapped))
    }

    fn remap(&self, ids: TensorId, table: &RemapTable, column: Option<i64>) -> Outcome<TensorId> {
        self.with(|g| g.remap(ids.0, &table.0, column).map(TensorId))
    }

    fn sample(
        &self,
        logits: TensorId,
        temperature: f32,
        top_k: Option<usize>,
        top_p: f32,
    ) -> Outcome<TensorId> {
        self.with(|g| g.sample(logits.0, Sampling { temperature, top_k, top_p }).map(TensorId))
    }

    fn replace(&self, old: TensorId, new: TensorId) -> Outcome {
        self.with(|g| g.replace(old.0, new.0))
    }

    fn replace_operator(
        &self,
        operator: OpId,
        key: &str,
        attributes: attributes::Listed<'_>,
    ) -> Outcome<Vec<TensorId>> {
        let attributes = attributes::from_python(attributes)?;
        self.with(|g| g.replace_operator(operator.0, key, attributes).map(wrapped))
    }

    fn remove(&self, operator: OpId) -> Outcome {
        self.with(|g| g.remove(operator.0))
    }

    fn remove_input(&self, name: &str) -> Outcome {
        self.with(|g| g.remove_input(name))
    }

    fn remove_output(&self, name: &str) -> Outcome {
        self.with(|g| g.remove_output(name))
    }

    fn rename(&self, old: &str, new: &str) -> Outcome {
        self.with(|g| g.rename(old, new))
    }

    fn set_constant(&self, tensor: TensorId, value: &Constant) -> Outcome {
        self.with(|g| g.set_constant(tensor.0, value.0.clone()))
    }

    fn set_table(&self, operator: OpId, table: &RemapTable) -> Outcome {
        self.with(|g| g.set_table(operator.0, &table.0))
    }

    fn defer(&self, tensor: TensorId) -> Outcome {
        self.with(|g| g.defer(tensor.0))
    }

    fn inline(&self, other: &Self, inputs: Vec<TensorId>) -> Outcome<Vec<TensorId>> {
        let (other, inputs) = (other.snapshot()?, Vec::from_iter(inputs.iter().map(|id| id.0)));
        self.with(|g| g.inline(&other, &inputs).map(wrapped))
    }

    fn chain(&self, following: &Self) -> Outcome {
        let following = following.snapshot()?;
        self.with(|g| g.chain(&following))
    }
}

impl Graph {
    fn of(graph: graph::Graph) -> Self {
        Self(Builder::edit(graph).into())
    }

    fn with<T>(&self, work: impl FnOnce(&mut Builder) -> Result<T>) -> Outcome<T> {
        guarded(|| work(&mut *exclusive(&self.0, "graph")?))
    }

    /// A copy for long work, during which makers and other threads may use the graph.
    pub fn snapshot(&self) -> Outcome<graph::Graph> {
        self.with(|g| Ok(graph::Graph::clone(g)))
    }
}

fn present<I: Id>(graph: &graph::Graph, id: I) -> Result<I> {
    graph.contains(id).then_some(id).ok_or_else(|| invalid("it has been removed from the graph"))
}

fn tensors_of(ports: &[Terminal]) -> Vec<TensorId> {
    ports.iter().map(|port| TensorId(port.tensor)).collect()
}

fn wrapped(ids: Vec<graph::TensorId>) -> Vec<TensorId> {
    ids.into_iter().map(TensorId).collect()
}
