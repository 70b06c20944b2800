//! Constants that a run may override: in ONNX, initialisers that are inputs too.

use bevy_ecs::prelude::*;

use crate::{Constant, Declared, Graph, Id, TensorId};

/// Marks a constant of the main subgraph as the default of an input, which has this declaration.
///
/// Everything treats it as a constant. A run that gives it takes a copy of the graph in which it
/// is an input.
#[derive(Component, Clone, Debug)]
#[non_exhaustive]
pub struct Overridable {
    /// What a value in its place must be.
    pub declared: Declared,
}

impl Graph {
    /// The constants that a run may override, oldest first.
    pub fn overridable(&self) -> impl Iterator<Item = (TensorId, &Overridable)> {
        self.main().tensors().filter_map(|tensor| Some((tensor, self.get(tensor)?)))
    }

    /// Lets a run override a constant. What the declaration leaves out is taken from the value.
    #[doc(hidden)]
    pub fn make_overridable(&mut self, tensor: TensorId, mut declared: Declared) {
        declared.dtype.get_or_insert(self.component::<Constant>(tensor).dtype());
        self.set(tensor, Overridable { declared });
    }

    /// Turns overridable constants into the graph's last inputs, and returns their default values.
    #[doc(hidden)]
    pub fn open_defaults(&mut self, tensors: &[TensorId]) -> nervure_tensor::Result<Vec<Constant>> {
        let mut defaults = Vec::new();
        for &tensor in tensors {
            let parts = self.world.entity_mut(tensor.entity()).take::<(Constant, Overridable)>();
            let (default, Overridable { declared }) = parts.expect("it is overridable");
            self.add_input(tensor, declared)?;
            defaults.push(default);
        }
        // Shapes may have been inferred from the defaults.
        self.forget_types();
        for input in self.main().inputs().to_vec() {
            input.declared.to_type().into_iter().for_each(|ty| self.set(input.tensor, ty));
        }
        Ok(defaults)
    }

    /// Undoes [`Self::open_defaults`].
    #[doc(hidden)]
    pub fn close_defaults(&mut self, defaults: Vec<Constant>) {
        let mut opened = Vec::new();
        self.edit_ports(self.subgraphs()[0], |inputs, _| {
            opened = inputs.split_off(inputs.len() - defaults.len());
        });
        for (input, default) in opened.into_iter().zip(defaults) {
            self.set_constant(input.tensor, default);
            self.make_overridable(input.tensor, input.declared);
        }
    }
}
