//! Joining views along an axis.

use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::Result;

use crate::spatial::layout::Order;

/// Parts of this size are worth a step each, which is dropped if the part can be written in place.
const LARGE_PART: usize = 1024;

/// Joins views that agree in all other axes. The result is channel-last if a part is.
pub fn concat(lowering: &mut Lowering<'_>, parts: &[View], axis: usize) -> Result<View> {
    let mut shape = Sizes::from(parts[0].shape());
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    // One element repeated needs no copy: exporters write this for `repeat`.
    if parts.len() == 1
        || (parts[0].shape()[axis] == 1 && parts.iter().all(|part| *part == parts[0]))
    {
        return Ok(parts[0].broadcast(&shape));
    }

    if parts.iter().any(|part| lowering.is_lifted(part)) {
        return lowering.across_rows(parts, |lowering, parts| concat(lowering, parts, axis + 1));
    }

    let order = Order::like(parts, &shape);
    let whole = lowering.buffer(parts[0].dtype(), &order.sizes(&shape))?;
    let axis = order.position(axis);
    let (size, mut start) = (whole.dtype().size(), 0);
    if whole.shape()[..axis].iter().all(|&size| size == 1)
        && whole.elements() >= LARGE_PART * parts.len()
    {
        for part in parts.iter().map(|part| order.apply(part)) {
            lowering.copy_into(&part, &whole.sliced(axis, start, part.shape()[axis], 1));
            start += part.shape()[axis];
        }
        return Ok(order.undo(&whole));
    }
    let place = |part: &View| {
        let part = order.apply(part);
        let offset = start * whole.strides()[axis] as usize * size;
        start += part.shape()[axis];
        (Walk::new(part.shape(), [part.strides(), whole.strides()]).in_any_order(), offset)
    };
    let places: Vec<_> = parts.iter().map(place).collect();
    lowering.step("concat", 4 * whole.elements(), parts, [&whole], move |io| {
        let target = io.output(0);
        for (position, (walk, offset)) in places.iter().enumerate() {
            copy::strided(walk, size, io.input(position), &mut target[*offset..]);
        }
        Ok(())
    });
    Ok(order.undo(&whole))
}
