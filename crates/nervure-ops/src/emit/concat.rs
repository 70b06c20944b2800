//! Joining views along an axis.

use nervure_exec::{Needs, Shapes, Size, SizeList};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::Result;

use super::LoweringExt;
use super::layout::Order;

/// Parts of this size are worth a step each, which is dropped if the part can be written in place.
const LARGE_PART: usize = 1024;

/// Joins views that agree in all other axes. The result is channel-last if a part is.
pub fn concat(lowering: &mut Lowering<'_>, parts: &[View], axis: usize) -> Result<View> {
    let mut shape = SizeList::from(parts[0].dims());
    shape[axis] = parts.iter().map(|part| &part.dims()[axis]).sum();
    // One element repeated needs no copy: exporters write this for `repeat`.
    if parts.len() == 1
        || (parts[0].dims()[axis] == 1 && parts.iter().all(|part| *part == parts[0]))
    {
        return Ok(parts[0].broadcast(&shape));
    }
    if parts.iter().any(|part| lowering.is_lifted(part)) {
        return lowering.across_rows(parts, |lowering, parts| concat(lowering, parts, axis + 1));
    }
    if let Some(whole) = lowering.append_to_state(parts, axis) {
        return Ok(whole);
    }
    let order = Order::like(parts, shape.len());
    let whole = lowering.buffer(parts[0].dtype(), &order.sizes(&shape))?;
    let parts = Vec::from_iter(parts.iter().map(|part| order.apply(part)));
    let axis = order.position(axis);
    let is_large =
        whole.count().known().is_none_or(|count| count as usize >= LARGE_PART * parts.len());
    if is_large && whole.dims()[..axis].iter().all(|size| *size == 1) {
        let mut start = Size::ZERO;
        for part in &parts {
            let len = &part.dims()[axis];
            lowering.copy_into(part, &whole.cut(axis, &start, len, 1));
            start = start + len;
        }
        return Ok(order.undo(&whole));
    }
    let (size, isa) = (whole.dtype().size(), lowering.isa());
    let resize = move |shapes: &Shapes<'_>, copies: Option<Vec<(Walk<2>, usize)>>| {
        let (mut copies, whole, mut offset) = (copies.unwrap_or_default(), shapes.output(0), 0);
        copies.clear();
        for part in shapes.inputs() {
            let walk = Walk::new(&part.shape, [&part.strides, &whole.strides]);
            copies.push((walk, offset));
            offset += part.shape[axis] * whole.strides[axis] as usize * size;
        }
        Ok((copies, Needs::whole(Work::PerElement(4))))
    };
    lowering.open_step("concat", &parts, [&whole], &[], resize, move |copies, io| {
        let target = io.output(0);
        for (position, (walk, offset)) in copies.iter().enumerate() {
            copy::strided(isa, walk, size, io.input(position), &mut target[*offset..]);
        }
        Ok(())
    });
    Ok(order.undo(&whole))
}
