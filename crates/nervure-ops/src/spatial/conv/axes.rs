//! How a convolution works along axes whose sizes are left open.

use nervure_graph::{Dim, Margin, Packing, RowAxis, Sizes, TensorType};
use nervure_kernels::spatial::{Direction, Winograd};

use super::Conv;

impl Conv {
    /// How it works along an axis of its image that has a margin, unless that is position by position.
    pub(crate) fn image_margin(&self, filters: &TensorType, axis: usize) -> Option<Margin> {
        let (along, kernel) = (axis.checked_sub(2)?, filters.dims.get(axis)?.known()?);
        let rank = filters.rank() - 2;
        let is_pointwise = self.window.is_pointwise(along, rank, kernel);
        self.window.margin(along, rank, kernel, 0.0).filter(|_| !is_pointwise)
    }

    /// How it works along the channels that it reads or writes, in its image, filters or lists.
    pub(super) fn channel_margin(
        &self,
        filters: &TensorType,
        (position, axis): (usize, usize),
    ) -> Option<Margin> {
        let (summed, kept) = (Margin::filled(0.0, None), Margin::unfilled(1));
        let groups = Some(self.groups).filter(|_| !self.may_turn(filters))?;
        match (position, axis, self.window.direction) {
            (0, 1, _) | (1, 0, Direction::Transposed) => Some(summed.in_parts(groups, 1)),
            (1, 1, Direction::Forward) => Some(summed),
            (1, 1, Direction::Transposed) => Some(kept.in_parts(1, groups)),
            (1 | 2 | Self::SCALE | Self::SHIFT, 0, _) => Some(kept.in_parts(groups, groups)),
            _ => None,
        }
    }

    /// Whether filters of this type may have a kernel of any size.
    pub(crate) fn has_open_kernel(&self, filters: &TensorType) -> bool {
        self.window.kernel.is_empty() && filters.dims.iter().skip(2).any(|own| *own == Dim::Unknown)
    }

    /// Whether those may have any kernel, or any number of channels.
    pub(crate) fn has_open_filters(&self, filters: &TensorType) -> bool {
        self.has_open_kernel(filters) || filters.dims.iter().take(2).any(|own| *own == Dim::Unknown)
    }

    /// Whether the number of channels could decide to use Winograd's way, and so how it rounds.
    pub(super) fn may_turn(&self, filters: &TensorType) -> bool {
        let size = |(axis, dim): (usize, &Dim)| {
            let listed = axis.checked_sub(2).and_then(|own| self.window.kernel.get(own).copied());
            dim.known().or(listed).unwrap_or(Winograd::AMPLE_CHANNELS)
        };
        self.weights() == Packing::UnstridedFilters
            && Winograd::points(&Sizes::from_iter(filters.dims.iter().enumerate().map(size)))
                .is_some()
    }

    /// Whether the rows of an image stay apart under filters of this type.
    pub(crate) fn keeps_rows(&self, filters: &TensorType, rows: RowAxis) -> bool {
        let kernel = filters.dims.get(rows.axis).and_then(Dim::known);
        match (rows.axis, kernel) {
            (0, _) => true,
            (1, _) | (_, None) => false,
            (axis, Some(kernel)) => self.window.is_pointwise(axis - 2, filters.rank() - 2, kernel),
        }
    }
}
