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

    /// How it works along the channels that it reads or writes, in its image, filters or bias.
    pub(super) fn channel_margin(
        &self,
        filters: &TensorType,
        (position, axis): (usize, usize),
    ) -> Option<Margin> {
        // Whether it uses Winograd's method, and so how it rounds, mustn't depend on the run.
        let size = |dim: &Dim| dim.known().unwrap_or(Winograd::AMPLE_CHANNELS);
        let may_turn = self.weights() == Packing::UnstridedFilters
            && Winograd::points(&Sizes::from_iter(filters.dims.iter().map(size))).is_some();
        (self.groups == 1 && !may_turn).then_some(())?;
        let read = usize::from(self.window.direction == Direction::Forward);
        match (position, axis) {
            (0, 1) => Some(Margin::filled(0.0, None)),
            (1, _) if axis == read => Some(Margin::filled(0.0, None)),
            (1, 0 | 1) | (2, 0) => Some(Margin::unfilled(1)),
            _ => None,
        }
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
