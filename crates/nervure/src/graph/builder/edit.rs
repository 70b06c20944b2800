//! Editing the operators and constants that a graph has already.

use nervure_compile::infer_downstream;
use nervure_graph::{GraphCopier, ValueInfo};
use nervure_tensor::{bail, ensure, error};

use super::Builder;
use crate::graph::{
    Attributes, Constant, Graph, Id, OpId, Overridable, Remap, TensorId, TensorType,
};
use crate::{Options, RemapTable, Result};

/// Edits.
impl Builder {
    /// Has whatever reads `old`, outputs included, read `new` instead. The operators that `new` is
    /// computed by keep reading `old`, so this is also how to insert something.
    ///
    /// ```
    /// # use nervure::{Options, graph::Builder};
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx");
    /// let mut g = Builder::edit(Options::new().read(path)?);
    /// let (raw, scale) = (g.tensor("observation")?, g.scalar(0.5f32));
    /// let scaled = g.mul(raw, scale)?;
    /// g.replace(raw, scaled)?;
    /// # Ok::<(), nervure::Error>(())
    /// ```
    #[track_caller]
    pub fn replace(&mut self, old: TensorId, new: TensorId) -> Result<()> {
        self.located(|builder| builder.redirect(&[(old, new)]))
    }

    /// Puts another operator of the registry in an operator's place, with the same inputs. It
    /// returns the new outputs, since the old ones are gone.
    #[track_caller]
    pub fn replace_operator(
        &mut self,
        op: OpId,
        key: &str,
        attributes: Attributes,
    ) -> Result<Vec<TensorId>> {
        self.located(|builder| builder.check(op))?;
        let (inputs, old) = (self.inputs(op).to_vec(), self.outputs(op).to_vec());
        let new = self.op_with_outputs(key, attributes, inputs, old.len())?;
        let pairs: Vec<_> =
            old.iter().zip(&new).filter_map(|(old, &new)| Some(((*old)?, new))).collect();
        self.located(|builder| {
            let added = new.first().and_then(|&tensor| builder.uses(tensor).producer());
            builder
                .redirect(&pairs)
                .inspect_err(|_| added.into_iter().for_each(|added| builder.discard(added)))?;
            for &(old, new) in &pairs {
                let names = [builder.names(new).to_vec(), builder.names(old).to_vec()].concat();
                builder.graph.set_names(new, names);
            }
            builder.discard(op);
            Ok(())
        })?;
        Ok(new)
    }

    /// Removes an operator. Whatever read its first output reads its first input instead.
    #[track_caller]
    pub fn remove(&mut self, op: OpId) -> Result<()> {
        self.located(|builder| {
            builder.check(op)?;
            let mut used = builder.outputs(op).to_vec();
            used.iter_mut()
                .for_each(|output| _ = output.take_if(|id| !builder.uses(*id).is_used()));
            match (&used[..], builder.inputs(op).first()) {
                (all, _) if all.iter().all(Option::is_none) => {}
                (&[Some(output), ref rest @ ..], Some(&Some(input)))
                    if rest.iter().all(Option::is_none) =>
                {
                    builder.redirect(&[(output, input)])?;
                }
                _ => bail!(
                    InvalidInput,
                    "{} has an output that is read, and no input to stand for it",
                    builder.describe(op)
                ),
            }
            builder.discard(op);
            Ok(())
        })
    }

    /// Gives a constant another value. Compiling again redoes only what depends on it, as long as
    /// the last model that was compiled from this graph is alive.
    #[track_caller]
    pub fn set_constant(&mut self, tensor: TensorId, value: impl Into<Constant>) -> Result<()> {
        self.located(|builder| {
            builder.check(tensor)?;
            let value: Constant = value.into();
            let new_type = value.tensor_type();
            let old = builder.get::<Constant>(tensor).cloned();
            let old = old.ok_or_else(|| {
                error!(InvalidInput, "tensor {} isn't a constant", builder.describe_tensor(tensor))
            })?;
            let readers: Vec<_> = builder.uses(tensor).readers().map(|(op, _)| op).collect();
            let mut set = |value| {
                builder.graph.set_constant(tensor, value);
                infer_downstream(&mut builder.graph, readers.iter().copied())
            };
            set(value).inspect_err(|_| _ = set(old))?;
            builder.graph.world_mut().entity_mut(tensor.entity()).remove::<ValueInfo>();
            let declared =
                builder.get::<Overridable>(tensor).and_then(|input| input.declared.to_type());
            if declared.is_some_and(|declared| !agree(&declared, &new_type)) {
                builder.graph.make_overridable(tensor, new_type.into());
            }
            builder.redeclare_outputs();
            Ok(())
        })
    }

    /// Gives a [`Remap`] another table.
    #[track_caller]
    pub fn set_table(&mut self, op: OpId, table: &RemapTable) -> Result<()> {
        self.located(|builder| {
            builder.check(op)?;
            let (Some(old), &[Some(ids)]) = (builder.get::<Remap>(op), &**builder.inputs(op))
            else {
                bail!(InvalidInput, "{} has no table", builder.describe(op));
            };
            let remap = Remap::new(table.clone(), old.reads);
            let recipe = builder.remap_recipe(&remap, ids);
            builder.graph.rewrite(op, remap, &[Some(ids)], &[]);
            builder.graph.set_recipe(op, recipe);
            Ok(())
        })
    }

    /// Makes a tensor that is computed from constants alone a deferred constant. It is computed
    /// when the graph is saved or compiled, and what it is computed from isn't saved.
    #[track_caller]
    pub fn defer(&mut self, tensor: TensorId) -> Result<()> {
        self.located(|builder| {
            builder.check(tensor)?;
            let name = builder.describe_tensor(tensor);
            let upstream = builder.upstream([tensor], |_| false);
            let mut inputs = builder.main().inputs().iter().map(|input| input.tensor);
            if let Some(input) = inputs.find(|input| upstream[input.serial()]) {
                let input = builder.describe_tensor(input);
                bail!(InvalidInput, "tensor {name} depends on input {input}");
            }
            let ops: Vec<_> =
                builder.order()?.into_iter().filter(|op| upstream[op.serial()]).collect();
            if let Some(&op) = ops.iter().find(|&&op| builder.operator(op).is_random()) {
                let op = builder.describe(op);
                bail!(InvalidInput, "tensor {name} depends on {op}, which may differ in each run");
            }
            let (dtype, shape) = builder.known_type(tensor)?;
            let part = builder.part(&ops, &[], &[tensor])?;
            let options = Options::new().target(builder.target.clone());
            let maker = move || {
                let mut value = crate::Tensor::default();
                options.compile(part.clone())?.session().run_into((), [(0, &mut value)])?;
                Ok(value)
            };
            builder.graph.set_constant(tensor, Constant::deferred(dtype, &shape, maker)?);
            Ok(())
        })
    }

    /// Adds a copy of another model that reads `inputs`, and returns its outputs.
    #[track_caller]
    pub fn inline(&mut self, other: &Graph, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        self.located(|builder| builder.copy_in(other, inputs))
    }

    /// Feeds this model's outputs, in order, to another model, whose outputs take their place.
    #[track_caller]
    pub fn chain(&mut self, next: &Graph) -> Result<()> {
        self.located(|builder| {
            let mut names = next.main().outputs().iter().flat_map(|output| &output.names);
            if let Some(name) = names
                .find(|name| builder.main().inputs().iter().any(|input| input.names.contains(name)))
            {
                bail!(InvalidInput, "`{name}` would be both an input and an output: rename one");
            }
            let between: Vec<_> =
                builder.main().outputs().iter().map(|output| output.tensor).collect();
            let mut ports = next.main().outputs().to_vec();
            for (port, tensor) in ports.iter_mut().zip(builder.copy_in(next, &between)?) {
                port.tensor = tensor;
            }
            builder.graph.edit_ports(builder.main_id(), |_, outputs| *outputs = ports);
            builder.redeclare_outputs();
            Ok(())
        })
    }

    fn copy_in(&mut self, other: &Graph, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let ports = other.main().inputs();
        let (needed, count) = (ports.len(), inputs.len());
        ensure!(
            needed == count,
            InvalidInput,
            "the other model takes {needed} inputs, not {count}"
        );
        for (port, &input) in ports.iter().zip(inputs) {
            self.check(input)?;
            if let (Some(needed), Some(actual)) =
                (port.declared.to_type(), self.get::<TensorType>(input))
            {
                let name = other.describe_tensor(port.tensor);
                ensure!(
                    agree(&needed, actual),
                    InvalidInput,
                    "the other model's input {name} is {needed}, but is given {actual}"
                );
            }
        }
        let (main, first_serial) = (self.main_id(), self.serial_count());
        let mut copier =
            GraphCopier::new(other, &mut self.graph, main).with_salt(first_serial as u64);
        ports.iter().zip(inputs).for_each(|(port, &input)| copier.bind(port.tensor, input));
        let ops = other.order()?.into_iter().map(|op| copier.operator(op));
        let ops = ops.collect::<Result<Vec<_>>>()?;
        let outputs =
            other.main().outputs().iter().map(|output| copier.tensor(output.tensor)).collect();
        // The other model's inputs are all bound, so its defaults are plain constants here.
        for tensor in Vec::from_iter(self.overridable().map(|(tensor, _)| tensor)) {
            if tensor.serial() >= first_serial {
                self.graph.world_mut().entity_mut(tensor.entity()).remove::<Overridable>();
            }
        }
        self.graph.separate_draws(&[]);
        infer_downstream(&mut self.graph, ops.iter().copied())
            .inspect_err(|_| ops.iter().rev().for_each(|&op| self.discard(op)))?;
        Ok(outputs)
    }

    /// Moves the readers and the outputs of each old tensor to its new one: all of them, or none.
    fn redirect(&mut self, pairs: &[(TensorId, TensorId)]) -> Result<()> {
        pairs.iter().try_for_each(|&(old, new)| self.check(old).and(self.check(new)))?;
        let feeds_new = self.upstream(pairs.iter().map(|&(_, new)| new), |_| false);
        let mut moves = Vec::new();
        for &(old, new) in pairs {
            let readers = self.uses(old).readers().filter(|(op, _)| !feeds_new[op.serial()]);
            moves.extend(readers.map(|(op, position)| (op, position, [old, new])));
        }
        let mut switch = |to: usize| {
            moves.iter().for_each(|&(op, position, tensors)| {
                self.graph.set_input(op, position, tensors[to])
            });
            infer_downstream(&mut self.graph, moves.iter().map(|&(op, ..)| op))
        };
        switch(1).inspect_err(|_| _ = switch(0))?;

        for &(old, new) in pairs.iter().filter(|(old, new)| old != new) {
            // An output's name goes with the output, unless it is an input's too.
            let mut leaving = Vec::new();
            self.graph.edit_ports(self.main_id(), |_, outputs| {
                for output in outputs.iter_mut().filter(|output| output.tensor == old) {
                    output.tensor = new;
                    leaving.extend(output.names.iter().cloned());
                }
            });
            if !self.uses(old).is_input() {
                let mut staying = self.names(old).to_vec();
                staying.retain(|name| !leaving.contains(name));
                self.graph.set_names(old, staying);
            }
        }
        self.redeclare_outputs();
        Ok(())
    }

    /// Updates each output's declared type where it no longer matches the inferred one.
    fn redeclare_outputs(&mut self) {
        let mut ports = self.main().outputs().to_vec();
        for port in ports.iter_mut().filter(|port| port.declared.dtype.is_some()) {
            let Some(ty) = self.get::<TensorType>(port.tensor) else { continue };
            if !port.declared.to_type().is_some_and(|old| old.dims == ty.dims && agree(&old, ty)) {
                port.declared = ty.clone().into();
            }
        }
        self.graph.edit_ports(self.main_id(), |_, outputs| *outputs = ports);
    }

    /// Removes an operator whose outputs nothing reads.
    fn discard(&mut self, op: OpId) {
        let outputs = self.outputs(op).to_vec();
        self.graph.remove_operator(op);
        outputs.into_iter().flatten().for_each(|tensor| self.graph.remove_if_orphaned(tensor));
    }
}

/// Whether one tensor could have both types.
fn agree(a: &TensorType, b: &TensorType) -> bool {
    (a.dtype, a.rank()) == (b.dtype, b.rank())
        && a.dims.iter().zip(&b.dims).all(|(a, b)| a.merge(b).is_some())
}
