//! Variables and tables. Each variable becomes an input and an output of the outermost subgraph.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use nervure_graph::{Constant, Declared, Quantisation, SubgraphId, TensorId, TensorType, Variable};
use nervure_tensor::{DType, Result, Tensor, ensure, error};

use super::{Operand, Translator};
use crate::tensors::StoredTensor;

/// Identifies a variable or a table throughout a model.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Tensor {
        subgraph: usize,
        index: usize,
    },
    Named {
        container: Arc<str>,
        name: Arc<str>,
    },
    Table(i64),
    /// A handle that is an input of a subgraph that is only inspected.
    Given(TensorId),
}

#[derive(Default)]
pub struct State {
    /// What each variable holds at this point of a run.
    pub values: BTreeMap<Resource, TensorId>,
    /// The type of each variable's elements.
    pub dtypes: BTreeMap<Resource, DType>,
    /// What each handle refers to.
    pub handles: HashMap<TensorId, Resource>,
    /// The keys and the values of each table.
    pub tables: BTreeMap<Resource, [Constant; 2]>,
    /// The subgraphs that `CALL_ONCE` has run.
    pub called: HashSet<usize>,
    /// The body that such a subgraph is being translated into, if any.
    pub initialiser: Option<SubgraphId>,
    /// How each variable is quantised, where an assignment has shown that.
    pub qparams: BTreeMap<Resource, Quantisation>,
    ports: Vec<VariablePort>,
}

struct VariablePort {
    resource: Resource,
    variable: Arc<Variable>,
}

impl State {
    /// Forgets the variables, for another outermost subgraph.
    pub fn start_again(&mut self) {
        *self = Self { tables: take(&mut self.tables), ..Self::default() };
    }

    /// Makes `new` a handle to the same resource as `old`, if that is a handle.
    pub fn alias(&mut self, new: TensorId, old: TensorId) {
        if let Some(resource) = self.handles.get(&old).cloned() {
            self.handles.insert(new, resource);
        }
    }
}

impl Translator<'_> {
    /// What a handle refers to.
    pub fn resource(&self, handle: &Operand<'_>) -> Result<Resource> {
        let given = self.is_inspect_only.then_some(Resource::Given(handle.tensor));
        let found = self.state.handles.get(&handle.tensor).cloned().or(given);
        found.ok_or_else(|| error!(Unsupported, "with a resource that is chosen during the run"))
    }

    /// A variable's current value. If nothing has set it, it starts as zeros in the type of `stored`.
    pub fn variable(&mut self, resource: &Resource, stored: &StoredTensor) -> Result<TensorId> {
        if let Some(&value) = self.state.values.get(resource) {
            return Ok(value);
        }
        let (dtype, shape) = (stored.supported_dtype()?, stored.shape);
        // LiteRT starts `i8` at its zero point, and every other type at 0.
        let qparams = stored.qparams().filter(|_| dtype == DType::I8);
        let byte = qparams.map_or(0, |qparams| qparams.zero_points[0] as u8);
        let blank = Constant::deferred(dtype, &stored.shape, move || {
            let mut value = Tensor::zeros(dtype, &shape)?;
            if byte != 0 {
                value.bytes_mut()?.fill(byte);
            }
            Ok(value)
        })?;
        if let Some(qparams) = &stored.quantisation {
            self.state.qparams.insert(resource.clone(), qparams.clone());
        }
        self.declare(resource, stored.value.clone().unwrap_or(blank), stored.name.clone())
    }

    /// Adds a variable's input. `name` is used if the resource has no name.
    pub fn declare(
        &mut self,
        resource: &Resource,
        initial: Constant,
        name: Option<Arc<str>>,
    ) -> Result<TensorId> {
        self.ensure_outermost()?;
        let name = match resource {
            Resource::Named { container, name } if container.is_empty() => Some(name.clone()),
            Resource::Named { container, name } => Some(format!("{container}/{name}").into()),
            _ => name,
        };
        let name = name.filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| format!("variable_{}", self.state.ports.len()).into());
        let tensor = self.graph.add_tensor(self.subgraph(), Some(&name));
        if let Some(qparams) = self.state.qparams.get(resource) {
            self.graph.set(tensor, qparams.clone());
        }
        self.graph.add_input(tensor, initial.tensor_type().into())?;
        self.state.values.insert(resource.clone(), tensor);
        self.state.dtypes.insert(resource.clone(), initial.dtype());
        let variable = Variable::new(initial);
        self.state.ports.push(VariablePort { resource: resource.clone(), variable });
        Ok(tensor)
    }

    pub fn is_initialising(&self) -> bool {
        self.state.initialiser == Some(self.subgraph())
    }

    /// Refuses to create a resource inside a branch or a loop, which a run may not enter.
    pub fn ensure_outermost(&self) -> Result<()> {
        let is_outermost = self.scopes.len() == 1;
        ensure!(is_outermost, Unsupported, "that sets a resource up within a branch or a loop");
        Ok(())
    }

    /// Gives a variable a value, once the operator that is being translated has succeeded.
    pub fn assign(&mut self, resource: &Resource, value: TensorId, dtype: DType) -> Result<()> {
        if !self.state.values.contains_key(resource) && !self.is_initialising() {
            self.ensure_outermost()?;
        }
        let held = *self.state.dtypes.entry(resource.clone()).or_insert(dtype);
        ensure!(held == dtype, Unsupported, "of {dtype} to a variable that holds {held}");
        let ty = |tensor: &TensorId| self.graph.get::<TensorType>(*tensor)?.sizes();
        if let Some((old, new)) = self.state.values.get(resource).and_then(ty).zip(ty(&value)) {
            let is_allowed = old == new || self.is_initialising();
            ensure!(
                is_allowed,
                Unsupported,
                "that changes a variable's shape from {old:?} to {new:?}"
            );
        }
        self.added.assignments.push((resource.clone(), value));
        Ok(())
    }

    /// Adds each variable's output, and pairs it with its input.
    pub(super) fn add_variable_outputs(&mut self) -> Result<()> {
        let (subgraph, ports) = (self.subgraph(), take(&mut self.state.ports));
        for VariablePort { resource, .. } in &ports {
            let value = self.state.values[resource];
            let ty = self.graph.get::<TensorType>(value).cloned();
            let open = || Self::carried([self.state.dtypes[resource]]).remove(0);
            self.graph.add_output(value, ty.map_or_else(open, Declared::from));
        }
        self.graph.edit_ports(subgraph, |inputs, outputs| {
            let [first_input, first_output] =
                [inputs.len(), outputs.len()].map(|len| len - ports.len());
            let others = inputs[..first_input].iter().chain(&outputs[..first_output]);
            let mut taken = HashSet::<_>::from_iter(others.flat_map(|port| port.names.clone()));
            let pairs = inputs[first_input..].iter_mut().zip(&mut outputs[first_output..]);
            for (number, ((input, output), port)) in pairs.zip(ports).enumerate() {
                let mut name = input.names[0].clone();
                while !taken.insert(name.clone()) {
                    name = format!("{name}_{number}").into();
                }
                (output.names, input.names) = (vec![format!("{name}/next").into()], vec![name]);
                (input.variable, output.variable) =
                    (Some(port.variable.clone()), Some(port.variable));
            }
        });
        Ok(())
    }
}
