//! Keeping channels adjacent in memory from one operator to the next.

use nervure_exec::{Size, SizeList};
use nervure_graph::{Lowering, Sizes, View};
use nervure_tensor::Result;

/// The order in which a tensor's axes lie in memory, outermost first.
#[derive(Clone, Debug)]
pub struct Order(Sizes);

impl Order {
    /// The order in which axis 1, which must exist, comes last.
    pub fn channel_last(rank: usize) -> Self {
        Self([0].into_iter().chain(2..rank).chain([1]).collect())
    }

    /// The order for a result of `rank`: channel-last if one of these views of that rank is.
    pub fn like<'a>(views: impl IntoIterator<Item = &'a View>, rank: usize) -> Self {
        match views.into_iter().any(is_channel_last) {
            true => Self::channel_last(rank),
            false => Self((0..rank).collect()),
        }
    }

    /// The order to keep for a result of the same rank as `view`.
    pub fn of(view: &View) -> Self {
        Self::like([view], view.rank())
    }

    /// The position of an axis in this order.
    pub fn position(&self, axis: usize) -> usize {
        self.0.iter().position(|&other| other == axis).expect("an order has every axis")
    }

    /// A shape with its axes in this order.
    pub fn sizes(&self, shape: &[Size]) -> SizeList {
        self.0.iter().map(|&axis| shape[axis].clone()).collect()
    }

    /// A view with its axes in this order.
    pub fn apply(&self, view: &View) -> View {
        view.permuted(&self.0)
    }

    /// Undoes [`Self::apply`].
    pub fn undo(&self, view: &View) -> View {
        view.permuted(&(0..self.0.len()).map(|axis| self.position(axis)).collect::<Sizes>())
    }

    /// Calls `emit` with the view permuted to this order, and permutes the result back.
    pub fn within(&self, view: &View, emit: impl FnOnce(&View) -> Result<View>) -> Result<View> {
        Ok(self.undo(&emit(&self.apply(view))?))
    }
}

/// Whether an image has several channels and several pixels, and its channels are adjacent.
pub fn is_channel_last(view: &View) -> bool {
    let mut axes = view.dims().iter().zip(view.open_strides()).skip(1);
    // A value for each channel, broadcast over the image, suits any order.
    axes.next().is_some_and(|(size, stride)| is_long(size) && *stride == 1)
        && axes.any(|(size, stride)| is_long(size) && *stride != 0)
}

/// Whether an axis of this size can have more than one element, so that its stride matters.
fn is_long(size: &Size) -> bool {
    size.bounds()[1] > 1
}

/// An image as `[batch, axes…, channels]`, copied unless its channels are adjacent and no stride is
/// negative.
pub fn with_adjacent_channels(lowering: &mut Lowering<'_>, image: &View) -> Result<View> {
    let view = Order::channel_last(image.rank()).apply(image);
    let is_adjacent = !is_long(&image.dims()[1]) || image.open_strides()[1] == 1;
    if is_adjacent && runs_forward(&view) { Ok(view) } else { lowering.dense(&view) }
}

/// Whether no stride is negative, ignoring axes that have only one element.
pub fn runs_forward(view: &View) -> bool {
    let mut axes = view.dims().iter().zip(view.open_strides());
    axes.all(|(size, stride)| !is_long(size) || stride.is_at_least(&Size::ZERO))
}

/// A list with an element for each channel, as it broadcasts to an image of `rank`.
pub fn per_channel(lowering: &mut Lowering<'_>, list: &View, rank: usize) -> Result<View> {
    let shape: SizeList =
        (1..rank).map(|axis| if axis == 1 { list.count() } else { Size::ONE }).collect();
    lowering.reshape(list, &shape)
}

/// An input that must be `f32`, in row-major order, for an operator that is a plain loop.
pub fn dense_f32(lowering: &mut Lowering<'_>, position: usize) -> Result<View> {
    let input = lowering.input(position)?;
    crate::rules::require_f32(input.dtype())?;
    lowering.dense(&input)
}

/// The order in which a view is dense with `axis` some way before the end, if there is one and the
/// axes after it fill a vector. A kernel can then work along that axis where it lies.
pub fn as_columns(view: &View, axis: usize) -> Option<Order> {
    let others = Sizes::from_iter((0..view.rank()).filter(|&other| other != axis));
    (0..others.len()).find_map(|position| {
        let (before, after) = others.split_at(position);
        let inner = after.iter().map(|&other| &view.dims()[other]).product::<Size>();
        let order = Order(before.iter().chain([&axis]).chain(after).copied().collect());
        let is_wide = inner.known().is_none_or(|inner| inner >= 8);
        (is_wide && is_long(&view.dims()[axis]) && order.apply(view).is_dense()).then_some(order)
    })
}
