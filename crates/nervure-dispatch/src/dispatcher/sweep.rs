//! Finding every plan that runs within some bounds need.
//!
//! One plan serves most of them. Another is needed where a node does something else for some size, as a
//! `Squeeze` of every axis of 1 does. Guards are cheap to check, so each size is tried along each axis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nervure_tensor::{ErrorKind, Result, bail};

use super::Dispatcher;
use crate::{Example, InputView, Measured, Part, Pinned, Site, Specialisation};

/// Along a longer axis, only landmarks are tried past this size.
const MOST_TRIED: i64 = 1 << 14;

/// The most combinations of landmarks that are tried.
const MOST_CORNERS: usize = 1 << 12;

/// The sizes near both ends of an axis, where small buffers may be at their largest, and the powers of 2.
fn landmarks(most: i64, near: i64) -> BTreeSet<i64> {
    let ends = (0..=near).flat_map(|distance| [distance, most - distance]);
    ends.chain((0..31).map(|power| 1 << power)).filter(|size| (0..=most).contains(size)).collect()
}

impl Dispatcher {
    /// Takes note of inputs that a specialisation serves, for [`Specialisation::largest`].
    pub fn meet<'a>(
        &self,
        specialisation: &Specialisation,
        input: &dyn Fn(usize) -> InputView<'a>,
    ) -> Result<()> {
        specialisation.meet(input, &self.decides_shape)
    }

    /// Says which node needs a size as a plain number.
    pub fn describe_pin(&self, Pinned { site, node }: &Pinned) -> String {
        match self.blueprint.graph() {
            Ok(graph) => format!("{node} pins the size `{}`", site.name(&graph)),
            Err(_) => format!("{node} pins a size"),
        }
    }

    /// Visits inputs whose `open` sizes are no larger than in `largest`. Each comes with whether it is
    /// at a landmark, and with `only_landmarks` there are fewer of those and no others.
    pub fn sweep(
        &self,
        largest: &[Example],
        open: &[Site],
        only_landmarks: bool,
        mut visit: impl FnMut(&[Example], bool) -> Result<()>,
    ) -> Result<()> {
        // Axes of one name move together.
        let mut axes = BTreeMap::<String, Vec<Site>>::new();
        open.iter().for_each(|site| {
            axes.entry(site.name(self.graph()).to_string()).or_default().push(*site)
        });
        let most = |sites: &[Site]| {
            sites.iter().map(|site| site.read(largest[site.port].given())).max().unwrap_or(0)
        };
        let mut inputs = largest.to_vec();
        let mut try_sizes = |sizes: &[(&[Site], i64)], is_landmark| {
            for (sites, size) in [(open, i64::MAX)].iter().chain(sizes) {
                sites.iter().try_for_each(|&site| {
                    inputs[site.port].set(site.part, most(&[site]).min(*size))
                })?;
            }
            match visit(&inputs, is_landmark) {
                // The model can't take such sizes at all.
                Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
                outcome => outcome,
            }
        };
        // So may any others, which files often name in several ways.
        for sites in axes.values().map(Vec::as_slice).chain((axes.len() > 1).then_some(open)) {
            let landmarks = landmarks(most(sites), if only_landmarks { 2 } else { 32 });
            let others = (0..most(sites).min(MOST_TRIED))
                .filter(|size| !only_landmarks && !landmarks.contains(size));
            landmarks.iter().rev().try_for_each(|&size| try_sizes(&[(sites, size)], true))?;
            others.into_iter().try_for_each(|size| try_sizes(&[(sites, size)], false))?;
        }
        let corners = if axes.len() > 1 {
            4usize.saturating_pow(axes.len() as u32).min(MOST_CORNERS)
        } else {
            0
        };
        (0..corners).try_for_each(|corner| {
            let size = |axis: usize| {
                [i64::MAX, 0, 1, 2][corner.checked_shr(2 * axis as u32).unwrap_or(0) % 4]
            };
            try_sizes(
                &Vec::from_iter(
                    axes.values().enumerate().map(|(axis, sites)| (&sites[..], size(axis))),
                ),
                only_landmarks,
            )
        })
    }

    /// Refuses inputs that the model takes, if they differ from `largest` in a size that is pinned for that.
    pub fn ensure_free(
        &self,
        (largest, found): (&[Example], &Specialisation),
        inputs: &[Example],
    ) -> Result<()> {
        let differs = |Pinned { site, .. }: &&Pinned| {
            site.read(largest[site.port].given()) != site.read(inputs[site.port].given())
        };
        let Some(pinned) = found.pinned.iter().find(differs) else { return Ok(()) };
        match self.find(&Vec::from_iter(inputs.iter().map(Example::given))) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
            _ => bail!(
                Unsupported,
                "{}, so each value of it takes a plan of its own",
                self.describe_pin(pinned)
            ),
        }
    }

    /// Compiles for all inputs that are no larger than those which a specialisation has met.
    pub(super) fn cover(&self, specialisation: &Arc<Specialisation>) -> Result<()> {
        let (largest, mut measured) = (specialisation.largest(), Measured::default());
        if largest.is_empty() || specialisation.sizes.first_assumption().is_none() {
            return Ok(());
        }
        self.sweep(&largest, &specialisation.open_sites(), false, |inputs, _| {
            match self.rows_in(specialisation, &|port| inputs[port].given(), &mut measured)? {
                Some(_) => Ok(()),
                None => self.find(&Vec::from_iter(inputs.iter().map(Example::given))).map(drop),
            }
        })
    }
}

impl Specialisation {
    /// The sizes that it leaves open, the rows among them.
    pub fn open_sites(&self) -> Vec<Site> {
        let rows = |(port, input): (usize, &crate::PortSignature)| {
            Some(Site { port, part: Part::Axis(input.row_axis()?) })
        };
        self.inputs
            .iter()
            .enumerate()
            .filter_map(rows)
            .chain(self.sizes.sites().iter().copied())
            .collect()
    }
}
