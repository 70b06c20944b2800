//! Reserving: [`bounds`](super::bounds) finds the largest inputs, and [`warming`](super::warming)
//! compiles and allocates for them.

use super::bounds::{Bounds, Envelope, open_axes};
use super::{Run, Session};
use crate::overrides::Variant;
use crate::{AxisKey, ErrorKind, Port, Result, Tensor};

impl Session {
    /// Compiles and allocates now, so that any run of up to `max_rows` rows is warm.
    ///
    /// An input's rows are its open axis. If one has several, use [`Self::reserve_sizes`], or first give
    /// [`Model::compile`](crate::Model::compile) an example, whose other sizes are then the bounds.
    ///
    /// It is an error, which names the node, if a node pins the rows or data decides a size.
    pub fn reserve(&mut self, max_rows: usize) -> Result<()> {
        self.reserve_with(Bounds::Rows(max_rows), &mut [])
    }

    /// Compiles and allocates now, so that any run within some bounds on the open axes is warm.
    ///
    /// ```
    /// # let model = nervure::Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
    /// # let mut session = model.session();
    /// session.reserve_sizes([("batch", 512)])?; // by the model's name for it
    /// session.reserve_sizes([(("observation", 0), 512)])?; // by input and axis
    /// # Ok::<(), nervure::Error>(())
    /// ```
    ///
    /// The model must take all the bounds at once. An axis that has none gets that of an axis of the same
    /// name, or else the largest size that the model has met. Both branches of each `If` are covered.
    ///
    /// It is an error, which names the node, if a node pins one of those axes or data decides a size.
    pub fn reserve_sizes(
        &mut self,
        bounds: impl IntoIterator<Item = (impl AxisKey, usize)>,
    ) -> Result<()> {
        self.reserve_sizes_with(bounds, &mut [])
    }

    pub(crate) fn reserve_sizes_with(
        &mut self,
        bounds: impl IntoIterator<Item = (impl AxisKey, usize)>,
        input_copies: &mut [Tensor],
    ) -> Result<()> {
        let bounds = Vec::from_iter(bounds);
        let axes = Vec::from_iter(bounds.iter().map(|(key, most)| (key.axis(), *most)));
        self.reserve_with(Bounds::Axes(&axes), input_copies)
    }

    /// Reserves for some bounds. Each of `input_copies` gets room for a copy of its input.
    pub(crate) fn reserve_with(
        &mut self,
        bounds: Bounds<'_>,
        input_copies: &mut [Tensor],
    ) -> Result<()> {
        if self.has_new_states {
            self.enable_in_place()?;
        }
        if !self.run.outputs.in_place.is_empty() {
            match self.reserve_variant(bounds, input_copies) {
                Err(error) if error.kind() == ErrorKind::Unplanned => self.disable_in_place()?,
                outcome => return outcome,
            }
        }
        let optional = self.run.model.0.inputs.all.len()..self.states.len();
        let fed_back = Vec::from_iter(optional.filter(|&port| self.states[port].is_some()));
        self.run.model.overriding(&fed_back)?;
        for Variant { overridden, .. } in self.run.model.variants() {
            if fed_back.iter().all(|port| overridden.contains(port)) {
                self.run.take_workspace_for(&overridden)?;
                self.reserve_variant(bounds, input_copies)?;
            }
        }
        Ok(())
    }

    /// Compiles the branches that no run has taken, if the sizes seen so far bound them.
    pub(crate) fn warm_branches(&mut self) {
        for cached in self.run.model.0.dispatcher.specialisations() {
            let largest = cached.largest();
            if cached.plans().is_none() && !largest.is_empty() {
                // This fails if data decides a size. Then only what runs have reached is compiled.
                _ = self.warm(&Envelope { largest, open: open_axes(&self.ports()) }, &mut []);
            }
        }
    }

    /// The port of each input of the current workspace's graph.
    pub(super) fn ports(&self) -> Vec<Port> {
        let Run { model, overridden, .. } = &self.run;
        let (shown, required) = (model.inputs().len(), model.0.inputs.all.len());
        let positions = (0..shown).chain(overridden.iter().copied()).chain(shown..required);
        positions.map(|port| model.0.inputs.at(port).clone()).collect()
    }

    /// Warms the current workspace for the declared shapes, and for every signature seen so far.
    fn reserve_variant(&mut self, bounds: Bounds<'_>, input_copies: &mut [Tensor]) -> Result<()> {
        let (ports, dispatcher) = (self.ports(), self.run.workspace.dispatcher().clone());
        let mut seen = dispatcher.specialisations();
        if !self.run.outputs.in_place.is_empty() {
            seen.extend(self.run.model.0.dispatcher.specialisations());
        }
        seen.retain(|cached| cached.largest().len() == ports.len());
        let envelopes = seen.iter().map(|cached| self.envelope(&ports, bounds, Some(cached)));
        let mut envelopes = Vec::from_iter(envelopes);
        let declared = self.envelope(&ports, bounds, None);
        if seen.is_empty() || (declared.is_ok() && !dispatcher.is_frozen()) {
            envelopes.push(declared);
        }
        envelopes.into_iter().try_for_each(|envelope| self.warm(&envelope?, input_copies))
    }
}
