//! Warming a session ahead of its runs.

use std::cell::Cell;
use std::collections::HashSet;

use nervure_dispatch::{Example, InputView, Part, Site, Specialisation};
use nervure_exec::Control;
use nervure_tensor::{ensure, error};

use super::{Run, Session, keeping};
use crate::engine::RunContext;
use crate::key::sealed::Axis;
use crate::{AxisKey, Dim, ErrorKind, Port, Result, Tensor};

/// What runs are to stay within.
#[derive(Clone, Copy)]
pub(crate) enum Bounds<'a> {
    Rows(usize),
    Axes(&'a [(Axis<'a>, usize)]),
}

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
        held: &mut [Tensor],
    ) -> Result<()> {
        let bounds = Vec::from_iter(bounds);
        self.reserve_with(
            Bounds::Axes(&Vec::from_iter(bounds.iter().map(|(key, most)| (key.axis(), *most)))),
            held,
        )
    }

    /// Reserves, with room in `held` for a copy of each input.
    pub(crate) fn reserve_with(&mut self, bounds: Bounds<'_>, held: &mut [Tensor]) -> Result<()> {
        if self.has_new_states {
            self.start_keeping()?;
        }
        if !self.run.outputs.in_place.is_empty() {
            match self.reserve_variant(bounds, held) {
                Err(error) if error.kind() == ErrorKind::Unplanned => self.stop_keeping()?,
                outcome => return outcome,
            }
        }
        let optional = self.run.model.0.inputs.all.len()..self.states.len();
        let fed_back = Vec::from_iter(optional.filter(|&port| self.states[port].is_some()));
        self.run.model.overriding(&fed_back)?;
        for (overridden, _) in self.run.model.variants() {
            if fed_back.iter().all(|port| overridden.contains(port)) {
                self.run.take_workspace_for(&overridden)?;
                self.reserve_variant(bounds, held)?;
            }
        }
        Ok(())
    }

    /// Compiles the branches that no run has taken, if the sizes that the model has met bound them.
    pub(crate) fn rehearse_branches(&mut self) {
        for kept in self
            .run
            .model
            .0
            .dispatcher
            .specialisations()
            .iter()
            .filter(|kept| kept.plans().is_none())
        {
            let (largest, ports) = (kept.largest(), self.ports());
            // Where they don't, data can lead a run anywhere, and it covers what runs have reached.
            _ = (!largest.is_empty()).then(|| self.warm(&largest, &open_axes(&ports), &mut []));
        }
    }

    /// The port of each input of the graph that the workspace runs.
    fn ports(&self) -> Vec<Port> {
        let Run { model, overridden, .. } = &self.run;
        let (shown, required) = (model.inputs().len(), model.0.inputs.all.len());
        (0..shown)
            .chain(overridden.iter().copied())
            .chain(shown..required)
            .map(|port| model.0.inputs.at(port).clone())
            .collect()
    }

    /// Covers the declared shapes, and every signature that has been met.
    fn reserve_variant(&mut self, bounds: Bounds<'_>, held: &mut [Tensor]) -> Result<()> {
        let (ports, dispatcher) = (self.ports(), self.run.workspace.dispatcher().clone());
        let mut met = dispatcher.specialisations();
        if !self.run.outputs.in_place.is_empty() {
            met.extend(self.run.model.0.dispatcher.specialisations());
        }
        met.retain(|kept| kept.largest().len() == ports.len());
        let declared = self.largest(&ports, bounds, None);
        let declared =
            (met.is_empty() || (declared.is_ok() && !dispatcher.is_frozen())).then_some(declared);
        let cases = met.iter().map(|kept| self.largest(&ports, bounds, Some(kept))).chain(declared);
        Vec::from_iter(cases)
            .into_iter()
            .try_for_each(|case| case.and_then(|(largest, open)| self.warm(&largest, &open, held)))
    }

    /// The largest inputs within some bounds, like those of a signature or else as declared, and which of
    /// their sizes may be smaller.
    fn largest(
        &self,
        ports: &[Port],
        bounds: Bounds<'_>,
        like: Option<&Specialisation>,
    ) -> Result<(Vec<Example>, Vec<Site>)> {
        let (mut open, mut inputs) =
            (like.map(Specialisation::open_sites).unwrap_or_default(), Vec::new());
        let bounded = self.bounded(ports, bounds, like)?;
        let first_bound = bounded.first().map(|&(_, most)| most);
        for (position, port) in ports.iter().enumerate() {
            let unsettled =
                |what: &str| error!(InvalidInput, "{what} {port}: compile an example first");
            let state = self.states.get(port.position()).and_then(Option::as_ref);
            let size = |dims: &[Dim], axis: usize| {
                let site = Site { port: position, part: Part::Axis(axis) };
                let is_alike = |other: &Site| {
                    *other == site
                        || (dims[axis] != Dim::Unknown && dim(ports, *other) == Some(&dims[axis]))
                };
                // A state has as many rows as a run.
                let follows =
                    state.filter(|state| !state.starts_empty(dims, axis, false)).and(first_bound);
                bounded
                    .iter()
                    .find(|own| own.0 == site)
                    .or(bounded.iter().find(|own| is_alike(&own.0)))
                    .map(|own| own.1)
                    .or(follows.filter(|_| like.is_none()))
            };
            let mut example = match (like, port.dtype().zip(port.shape())) {
                (Some(like), _) => like.largest().swap_remove(position),
                (None, Some((dtype, dims))) if !self.decides_shape(position) => {
                    let sizes =
                        (0..dims.len()).map(|axis| dims[axis].known().or_else(|| size(dims, axis)));
                    Example {
                        dtype,
                        shape: sizes
                            .collect::<Option<_>>()
                            .ok_or_else(|| unsettled("an axis has no bound in"))?,
                        value: None,
                    }
                }
                _ => return Err(unsettled("bounds don't settle")),
            };
            let dims = port
                .shape()
                .map_or_else(|| vec![Dim::Unknown; example.shape.len()], <[Dim]>::to_vec);
            for axis in (0..dims.len())
                .filter(|&axis| dims[axis].known().is_none() && example.value.is_none())
                .collect::<Vec<_>>()
            {
                let site = Site { port: position, part: Part::Axis(axis) };
                let most = size(&dims, axis);
                example.shape[axis] = most.unwrap_or(example.shape[axis]);
                let is_open = most.is_some() || like.is_some_and(|like| like.inputs.is_empty());
                open.extend(Some(site).filter(|site| is_open && !open.contains(site)));
            }
            inputs.push(example);
        }
        Ok((inputs, open))
    }

    /// Whether a plan needs the value of an input. The parts of a script answer for themselves.
    fn decides_shape(&self, position: usize) -> bool {
        let dispatcher = self.run.workspace.dispatcher();
        dispatcher.decides_shape(position)
            && dispatcher.specialisations().iter().all(|kept| !kept.inputs.is_empty())
    }

    /// The axes that some bounds name.
    fn bounded(
        &self,
        ports: &[Port],
        bounds: Bounds<'_>,
        like: Option<&Specialisation>,
    ) -> Result<Vec<(Site, usize)>> {
        let open = open_axes(ports);
        let axes = match (
            bounds,
            like.filter(|like| like.inputs.iter().any(|input| input.row_axis().is_some())),
        ) {
            (Bounds::Axes(axes), _) => axes,
            (Bounds::Rows(most), Some(tiled)) => {
                let rows = tiled.inputs.iter().enumerate().filter_map(|(port, input)| {
                    Some(Site { port, part: Part::Axis(input.row_axis()?) })
                });
                return Ok(rows.map(|site| (site, most)).collect());
            }
            (Bounds::Rows(most), None) => {
                return Ok(open
                    .chunk_by(|a, b| a.port == b.port)
                    .map(|sites| (sites[0], most))
                    .collect());
            }
        };
        let mut bounded = Vec::new();
        for &(key, most) in axes {
            let sites = match key {
                Axis::Named(name) => Vec::from_iter(
                    open.iter()
                        .copied()
                        .filter(|&site| dim(ports, site) == Some(&Dim::named(name))),
                ),
                Axis::Of(input, axis) => {
                    let port =
                        self.run.model.0.inputs.at(self.run.model.0.inputs.position(input)?);
                    let is_open = port
                        .shape()
                        .is_none_or(|dims| dims.get(axis).is_some_and(|dim| dim.known().is_none()));
                    ensure!(is_open, InvalidInput, "axis {axis} of {port} isn't open");
                    let positions =
                        (0..ports.len()).filter(|&own| ports[own].position() == port.position());
                    positions.map(|port| Site { port, part: Part::Axis(axis) }).collect()
                }
            };
            if let (Axis::Named(name), []) = (key, &sites[..]) {
                let names = std::collections::BTreeSet::from_iter(
                    open.iter().filter_map(|&site| dim(ports, site)).map(Dim::to_string),
                );
                return Err(error!(
                    UnknownKey,
                    "no input has an axis named {name:?}: the open ones are [{}]",
                    nervure_tensor::join(names)
                ));
            }
            bounded.extend(sites.into_iter().map(|site| (site, most)));
        }
        Ok(bounded)
    }

    /// Makes every run warm whose `open` sizes are no larger than in `largest`.
    fn warm(&mut self, largest: &[Example], open: &[Site], held: &mut [Tensor]) -> Result<()> {
        let (dispatcher, ports) = (self.run.workspace.dispatcher().clone(), self.ports());
        let (found, _) = dispatcher.find(&Vec::from_iter(largest.iter().map(Example::given)))?;
        if found.plans().is_none() {
            dispatcher.ensure_foreseeable()?;
        }
        let may_differ = found.plans().is_none_or(|plans| plans.is_resizable())
            || found.pinned.iter().any(|pinned| open.contains(&pinned.site));
        // A plan that fails while it is resized loses its memory, so then all is done again without those sizes.
        let mut failed = HashSet::new();
        for _ in 0..2 {
            self.warm_at(largest, &ports, held)?;
            if may_differ {
                dispatcher.sweep(
                    largest,
                    open,
                    found.plans().is_none(),
                    |inputs, is_landmark| {
                        let read = |site: &Site| site.read(inputs[site.port].given());
                        let sizes = || Vec::from_iter(open.iter().map(read));
                        let is_warm = self.run.workspace.serves(&|port| inputs[port].given())?
                            && !is_landmark;
                        if is_warm || failed.contains(&sizes()) {
                            return Ok(());
                        }
                        dispatcher.ensure_free((largest, &found), inputs)?;
                        self.warm_at(inputs, &ports, held)
                            .inspect_err(|_| _ = failed.insert(sizes()))
                    },
                )?;
            }
            if failed.is_empty() {
                break;
            }
        }
        dispatcher.ensure_parts_are_free()
    }

    fn warm_at(&mut self, inputs: &[Example], ports: &[Port], held: &mut [Tensor]) -> Result<()> {
        let Run { model, workspace, randomness, outputs, .. } = &mut self.run;
        let rows = workspace.start(|port| inputs[port].given())?;
        let room = randomness.streams.try_reserve(rows.saturating_sub(randomness.streams.len()));
        ensure!(room.is_ok(), Limit, "there is no memory for {rows} rows");
        for (position, (port, input)) in ports.iter().zip(inputs).enumerate() {
            let bytes = input
                .shape
                .iter()
                .fold(input.dtype.size(), |bytes, &size| bytes.saturating_mul(size));
            let state = self.states.get_mut(port.position()).and_then(Option::as_mut);
            let is_in_place =
                outputs.in_place.iter().flatten().any(|kept| kept.ports.input == position);
            let is_growing = is_in_place
                && port.shape().zip(state.as_ref()).is_some_and(|(dims, state)| {
                    (0..dims.len()).any(|axis| state.starts_empty(dims, axis, false))
                });
            let copies = state
                .filter(|_| !is_growing)
                .map(|state| &mut state.value)
                .into_iter()
                .chain(held.get_mut(position).filter(|_| !is_in_place));
            copies.into_iter().try_for_each(|tensor| tensor.reserve(bytes))?;
        }
        let mut sizes = match workspace.planned() {
            Some((plans, rows)) => {
                outputs.in_place.iter_mut().flatten().try_for_each(|kept| {
                    let [bytes, read] = keeping::bytes(plans, kept);
                    kept.reserve(bytes, read)
                })?;
                Vec::from_iter(plans.outputs().iter().map(|output| output.bytes(rows)))
            }
            None => {
                let zeros = inputs.iter().map(|input| {
                    input.value.clone().map_or_else(|| Tensor::zeros(input.dtype, &input.shape), Ok)
                });
                let (zeros, mut results) = (
                    zeros.collect::<Result<Vec<_>>>()?,
                    vec![Tensor::default(); outputs.tensors.len()],
                );
                let mut sizes = vec![0; results.len()];
                let outcomes = [0, 1].map(|branch| {
                    let (parallel, trips) = (model.0.parallel.as_deref(), &Cell::new(0));
                    let around = RunContext {
                        randomness,
                        parallel,
                        control: Control::Free,
                        trips,
                        price: None,
                        rehearsed_branch: Some(branch),
                    };
                    workspace.start(|port| InputView::from(&zeros[port]))?;
                    workspace.advance(
                        |port| InputView::from(&zeros[port]),
                        &mut results,
                        around,
                    )?;
                    sizes
                        .iter_mut()
                        .zip(&results)
                        .for_each(|(most, result)| *most = result.as_bytes().len().max(*most));
                    Ok(())
                });
                let [first, second]: [Result<()>; 2] = outcomes;
                first.or(second).map(|()| sizes)?
            }
        };
        outputs.in_place.iter().flatten().for_each(|kept| sizes[kept.ports.output] = 0);
        self.states
            .iter_mut()
            .flatten()
            .try_for_each(|state| state.value.reserve(sizes[state.output]))?;
        outputs.tensors.iter_mut().zip(sizes).try_for_each(|(tensor, bytes)| tensor.reserve(bytes))
    }
}

fn dim(ports: &[Port], site: Site) -> Option<&Dim> {
    let Part::Axis(axis) = site.part else { return None };
    ports[site.port].shape()?.get(axis)
}

fn open_axes(ports: &[Port]) -> Vec<Site> {
    let axes = |(port, own): (usize, &Port)| {
        (0..own.shape().map_or(0, <[Dim]>::len))
            .map(move |axis| Site { port, part: Part::Axis(axis) })
    };
    ports
        .iter()
        .enumerate()
        .flat_map(axes)
        .filter(|&site| dim(ports, site).is_some_and(|dim| dim.known().is_none()))
        .collect()
}
