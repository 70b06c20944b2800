//! Finding every plan that runs within some bounds need.
//!
//! One plan serves most of them. Another is needed where a node does something else for some size, as a
//! `Squeeze` of every axis of 1 does. Guards are cheap to check, so each size is tried along each axis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nervure_tensor::{Error, ErrorKind, Result, error};

use super::Dispatcher;
use crate::{Example, InputView, Pinned, SizeSource, SizeValues, Specialisation};

/// Past this size, only an axis's boundary sizes are tried.
const MAX_TRIED: i64 = 1 << 14;

/// The most combinations of extreme sizes that are tried, when several axes are open.
const MAX_CORNERS: usize = 1 << 12;

/// The sizes within `near` of 0 or of `most`, where some buffers peak, and the powers of 2.
fn boundary_sizes(most: i64, near: i64) -> BTreeSet<i64> {
    let ends = (0..=near).flat_map(|distance| [distance, most - distance]);
    ends.chain((0..31).map(|power| 1 << power)).filter(|size| (0..=most).contains(size)).collect()
}

impl Dispatcher {
    /// Records inputs that a specialisation serves, for [`Specialisation::largest`].
    pub fn record_inputs<'a>(
        &self,
        specialisation: &Specialisation,
        input: &dyn Fn(usize) -> InputView<'a>,
    ) -> Result<()> {
        specialisation.record_inputs(input, &self.decides_shape)
    }

    /// Says which node needs a size as a plain number.
    pub fn describe_pin(&self, Pinned { source, node }: &Pinned) -> String {
        match self.unit.graph() {
            Ok(graph) => format!("{node} pins the size `{}`", source.name(&graph)),
            Err(_) => format!("{node} pins a size"),
        }
    }

    /// Visits inputs whose `open` sizes are no larger than in `largest`, and tells `visit` whether
    /// each is at a boundary size. With `only_boundaries`, it visits fewer of those and no others.
    pub fn sweep(
        &self,
        largest: &[Example],
        open: &[SizeSource],
        only_boundaries: bool,
        mut visit: impl FnMut(&[Example], bool) -> Result<()>,
    ) -> Result<()> {
        // Axes that have the same name are varied together.
        let mut axes = BTreeMap::<String, Vec<SizeSource>>::new();
        for source in open {
            axes.entry(source.name(self.graph()).to_string()).or_default().push(*source);
        }
        let most = |sources: &[SizeSource]| {
            sources.iter().map(|source| source.read(largest[source.port].view())).max().unwrap_or(0)
        };
        let mut inputs = largest.to_vec();
        let mut try_sizes = |sizes: &[(&[SizeSource], i64)], is_boundary| {
            for (sources, size) in [(open, i64::MAX)].iter().chain(sizes) {
                for &source in *sources {
                    inputs[source.port].set(source.part, most(&[source]).min(*size))?;
                }
            }
            match visit(&inputs, is_boundary) {
                // The model can't take such sizes at all.
                Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
                outcome => outcome,
            }
        };
        // All axes are also varied at once, since files often give one size several names.
        for sources in axes.values().map(Vec::as_slice).chain((axes.len() > 1).then_some(open)) {
            let boundaries = boundary_sizes(most(sources), if only_boundaries { 2 } else { 32 });
            let others = (0..most(sources).min(MAX_TRIED))
                .filter(|size| !only_boundaries && !boundaries.contains(size));
            boundaries.iter().rev().try_for_each(|&size| try_sizes(&[(sources, size)], true))?;
            others.into_iter().try_for_each(|size| try_sizes(&[(sources, size)], false))?;
        }
        if axes.len() <= 1 {
            return Ok(());
        }
        // Each axis is at its largest, 0, 1 or 2, as two bits of the corner's number say.
        (0..4usize.saturating_pow(axes.len() as u32).min(MAX_CORNERS)).try_for_each(|corner| {
            let bits = |axis: usize| corner.checked_shr(2 * axis as u32).unwrap_or(0) % 4;
            let sizes = axes.values().enumerate();
            let sizes =
                sizes.map(|(axis, sources)| (&sources[..], [i64::MAX, 0, 1, 2][bits(axis)]));
            try_sizes(&Vec::from_iter(sizes), only_boundaries)
        })
    }

    /// Fails if `inputs` differ from `largest` in a size that `found` has pinned.
    pub fn ensure_not_pinned(
        &self,
        (largest, found): (&[Example], &Specialisation),
        inputs: &[Example],
    ) -> Result<()> {
        let differs = |Pinned { source, .. }: &&Pinned| {
            source.read(largest[source.port].view()) != source.read(inputs[source.port].view())
        };
        let Some(pinned) = found.pinned.iter().find(differs) else { return Ok(()) };
        match self.find(&Vec::from_iter(inputs.iter().map(Example::view))) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
            _ => Err(self.pin_error(pinned)),
        }
    }

    pub(super) fn pin_error(&self, pinned: &Pinned) -> Error {
        let pin = self.describe_pin(pinned);
        error!(Unsupported, "{pin}, so each value of it takes a plan of its own")
    }

    /// Compiles for all inputs that are no larger than the largest which a specialisation has seen.
    pub(super) fn cover(&self, specialisation: &Arc<Specialisation>) -> Result<()> {
        let (largest, mut size_values) = (specialisation.largest(), SizeValues::default());
        if largest.is_empty() || specialisation.sizes.first_assumption().is_none() {
            return Ok(());
        }
        self.sweep(&largest, &specialisation.open_sources(), false, |inputs, _| {
            match self.rows_in(specialisation, &|port| inputs[port].view(), &mut size_values)? {
                Some(_) => Ok(()),
                None => self.find(&Vec::from_iter(inputs.iter().map(Example::view))).map(drop),
            }
        })
    }
}

impl Specialisation {
    /// The row axis of each input that has one.
    pub fn row_axes(&self) -> impl Iterator<Item = SizeSource> {
        let inputs = self.inputs.iter().enumerate();
        inputs.filter_map(|(port, input)| Some(SizeSource::axis(port, input.row_axis()?)))
    }

    /// The sizes that it leaves open, including the row axes.
    pub fn open_sources(&self) -> Vec<SizeSource> {
        self.row_axes().chain(self.sizes.sources().iter().copied()).collect()
    }
}
