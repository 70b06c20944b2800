//! Turning a caller's bounds on sizes into the largest inputs that runs may have.

use std::collections::BTreeSet;

use nervure_dispatch::{Example, InputPart, SizeSource, Specialisation};
use nervure_tensor::{bail, ensure, error, join};

use super::Session;
use crate::key::sealed::Axis;
use crate::{Dim, Port, Result};

/// The limits that a caller promises to keep runs within.
#[derive(Clone, Copy)]
pub(crate) enum Bounds<'a> {
    Rows(usize),
    Axes(&'a [(Axis<'a>, usize)]),
}

/// A set of inputs to prepare for: the largest ones, and any that are smaller in the `open` sizes.
pub(super) struct Envelope {
    pub largest: Vec<Example>,
    pub open: Vec<SizeSource>,
}

impl Session {
    /// Applies bounds to the largest inputs that `like` has seen, or else to the declared shapes.
    pub(super) fn envelope(
        &self,
        ports: &[Port],
        bounds: Bounds<'_>,
        like: Option<&Specialisation>,
    ) -> Result<Envelope> {
        let bounded = self.bounded_axes(ports, bounds, like)?;
        let mut open = like.map(Specialisation::open_sources).unwrap_or_default();
        let mut largest = Vec::new();
        for (position, port) in ports.iter().enumerate() {
            let state = self.states.get(port.position()).and_then(Option::as_ref);
            let declared = state.map_or(port.shape(), |state| state.dims(port));
            let bound = |dims: &[Dim], axis: usize| {
                let is_same_axis = |(source, _): &&_| *source == SizeSource::axis(position, axis);
                let has_same_name = |&&(source, _): &&_| {
                    dims[axis] != Dim::Unknown && dim(ports, source) == Some(&dims[axis])
                };
                // A state's batch axis has as many rows as a run, which the first bound gives.
                let is_batch = state.is_some_and(|state| !state.starts_empty(dims, axis, false));
                let rows = bounded.first().filter(|_| is_batch && like.is_none());
                let found =
                    bounded.iter().find(is_same_axis).or(bounded.iter().find(has_same_name));
                found.or(rows).map(|&(_, most)| most)
            };
            let needs_example =
                |problem: &str| error!(InvalidInput, "{problem} {port}: compile an example first");
            let mut example = match (like, port.dtype().zip(declared)) {
                (Some(like), _) => like.largest().swap_remove(position),
                (None, Some((dtype, dims))) if !self.decides_shape(position) => {
                    let size = |axis: usize| dims[axis].known().or_else(|| bound(dims, axis));
                    let shape = (0..dims.len()).map(size).collect::<Option<_>>();
                    let shape = shape.ok_or_else(|| needs_example("an axis has no bound in"))?;
                    Example { dtype, shape, value: None }
                }
                _ => return Err(needs_example("bounds don't settle")),
            };
            let unknown = vec![Dim::Unknown; example.shape.len()];
            let dims = declared.unwrap_or(&unknown);
            let has_value = example.value.is_some();
            for axis in (0..dims.len()).filter(|&axis| dims[axis].known().is_none() && !has_value) {
                let (source, most) = (SizeSource::axis(position, axis), bound(dims, axis));
                example.shape[axis] = most.unwrap_or(example.shape[axis]);
                let is_open = most.is_some() || like.is_some_and(|like| like.inputs.is_empty());
                open.extend(Some(source).filter(|source| is_open && !open.contains(source)));
            }
            largest.push(example);
        }
        Ok(Envelope { largest, open })
    }

    /// Whether a plan needs the value of an input. A script doesn't: only its segments do.
    fn decides_shape(&self, position: usize) -> bool {
        let dispatcher = self.run.workspace.dispatcher();
        dispatcher.decides_shape(position)
            && dispatcher.specialisations().iter().all(|cached| !cached.inputs.is_empty())
    }

    /// Each axis that the bounds refer to, with its largest size.
    fn bounded_axes(
        &self,
        ports: &[Port],
        bounds: Bounds<'_>,
        like: Option<&Specialisation>,
    ) -> Result<Vec<(SizeSource, usize)>> {
        let mut bounded = Vec::new();
        match bounds {
            Bounds::Axes(axes) => {
                for &(key, most) in axes {
                    bounded.extend(
                        self.find_axes(ports, key)?.into_iter().map(|source| (source, most)),
                    );
                }
            }
            Bounds::Rows(most) => {
                bounded.extend(
                    like.into_iter()
                        .flat_map(Specialisation::row_axes)
                        .map(|source| (source, most)),
                );
                if bounded.is_empty() {
                    // With no proven row axis, each input's first open axis is taken as its rows.
                    bounded.extend(open_axes(ports).into_iter().map(|source| (source, most)));
                    bounded.dedup_by_key(|(source, _)| source.port);
                }
            }
        }
        Ok(bounded)
    }

    /// The open axes that one key refers to.
    fn find_axes(&self, ports: &[Port], key: Axis<'_>) -> Result<Vec<SizeSource>> {
        match key {
            Axis::Named(name) => {
                let mut axes = open_axes(ports);
                let names =
                    axes.iter().filter_map(|&source| dim(ports, source)).map(Dim::to_string);
                let names = join(BTreeSet::from_iter(names));
                axes.retain(|&source| dim(ports, source) == Some(&Dim::named(name)));
                if axes.is_empty() {
                    bail!(
                        UnknownKey,
                        "no input has an axis named {name:?}: the open ones are [{names}]"
                    );
                }
                Ok(axes)
            }
            Axis::Of(input, axis) => {
                let inputs = &self.run.model.0.inputs;
                let port = inputs.at(inputs.position(input)?);
                let is_open =
                    |dims: &[Dim]| dims.get(axis).is_some_and(|dim| dim.known().is_none());
                ensure!(
                    port.shape().is_none_or(is_open),
                    InvalidInput,
                    "axis {axis} of {port} isn't open"
                );
                let positions =
                    (0..ports.len()).filter(|&at| ports[at].position() == port.position());
                Ok(positions.map(|position| SizeSource::axis(position, axis)).collect())
            }
        }
    }
}

/// The declared size of an input's axis.
fn dim(ports: &[Port], source: SizeSource) -> Option<&Dim> {
    let InputPart::Axis(axis) = source.part else { return None };
    ports[source.port].shape()?.get(axis)
}

/// The axes whose declared sizes aren't fixed, in order.
pub(super) fn open_axes(ports: &[Port]) -> Vec<SizeSource> {
    let mut open = Vec::new();
    for (position, port) in ports.iter().enumerate() {
        let dims = port.shape().unwrap_or_default();
        let axes = (0..dims.len()).filter(|&axis| dims[axis].known().is_none());
        open.extend(axes.map(|axis| SizeSource::axis(position, axis)));
    }
    open
}
