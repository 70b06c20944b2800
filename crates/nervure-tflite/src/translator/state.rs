//! Variables and tables. Each variable becomes an input and an output of the outermost subgraph.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use nervure_graph::{Constant, Declared, Quantisation, SubgraphId, TensorId, TensorType, Variable};
use nervure_tensor::{DType, Result, Tensor, ensure, error};

use super::{Operand, Translator};
use crate::tensors::StoredTensor;

/// What a variable or a table is known by, throughout a model.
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
    /// One that a subgraph is given, when that stands alone.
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
    /// The subgraphs that have been run once.
    pub called: HashSet<usize>,
    /// Where one of those is being translated to, if one is.
    pub initialiser: Option<SubgraphId>,
    /// How each variable is quantised, where an assignment has shown that.
    pub codings: BTreeMap<Resource, Quantisation>,
    ports: Vec<(Resource, TensorId, Arc<Variable>)>,
}

impl State {
    /// Forgets the variables, for another outermost subgraph.
    pub fn start_again(&mut self) {
        *self = Self { tables: take(&mut self.tables), ..Self::default() };
    }

    /// Has `new` be a handle to whatever `old` is.
    pub fn alias(&mut self, new: TensorId, old: TensorId) {
        if let Some(resource) = self.handles.get(&old).cloned() {
            self.handles.insert(new, resource);
        }
    }
}

impl Translator<'_> {
    /// What a handle refers to.
    pub fn resource(&self, handle: &Operand<'_>) -> Result<Resource> {
        let given = self.is_unrun.then_some(Resource::Given(handle.tensor));
        let found = self.state.handles.get(&handle.tensor).cloned().or(given);
        found.ok_or_else(|| error!(Unsupported, "with a resource that is chosen during the run"))
    }

    /// What a variable holds. One that nothing has set starts as zeros, in the type of `stored`.
    pub fn variable(&mut self, resource: &Resource, stored: &StoredTensor) -> Result<TensorId> {
        if let Some(&value) = self.state.values.get(resource) {
            return Ok(value);
        }
        let (dtype, shape) = (stored.supported_dtype()?, stored.shape);
        // LiteRT starts `i8` at its zero point, and every other type at 0.
        let coding = stored.coding().filter(|_| dtype == DType::I8);
        let byte = coding.map_or(0, |coding| coding.zero_points[0] as u8);
        let blank = Constant::deferred(dtype, &stored.shape, move || {
            let mut value = Tensor::zeros(dtype, &shape)?;
            if byte != 0 {
                value.bytes_mut()?.fill(byte);
            }
            Ok(value)
        })?;
        stored
            .quantisation
            .iter()
            .for_each(|own| _ = self.state.codings.insert(resource.clone(), own.clone()));
        self.declare(resource, stored.value.clone().unwrap_or(blank), stored.name.clone())
    }

    /// Adds a variable's input. `name` is for one that has none of its own.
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
        self.state.codings.get(resource).inspect(|&own| self.graph.set(tensor, own.clone()));
        self.graph.add_input(tensor, initial.tensor_type().into())?;
        self.state.values.insert(resource.clone(), tensor);
        self.state.dtypes.insert(resource.clone(), initial.dtype());
        self.state.ports.push((resource.clone(), tensor, Variable::new(initial)));
        Ok(tensor)
    }

    pub fn is_initialising(&self) -> bool {
        self.state.initialiser == Some(self.subgraph())
    }

    /// Refuses to set a resource up where a run may or may not go.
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
        self.made.assignments.push((resource.clone(), value));
        Ok(())
    }

    /// Adds each variable's output, and pairs it with its input.
    pub(super) fn give_variables_out(&mut self) -> Result<()> {
        let (subgraph, ports) = (self.subgraph(), take(&mut self.state.ports));
        for (resource, ..) in &ports {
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
            for (number, ((input, output), (.., variable))) in pairs.zip(ports).enumerate() {
                let mut name = input.names[0].clone();
                while !taken.insert(name.clone()) {
                    name = format!("{name}_{number}").into();
                }
                (output.names, input.names) = (vec![format!("{name}/next").into()], vec![name]);
                (input.variable, output.variable) = (Some(variable.clone()), Some(variable));
            }
        });
        Ok(())
    }
}
