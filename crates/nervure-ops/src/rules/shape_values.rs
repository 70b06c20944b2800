//! Working out the elements of shape tensors during inference.

use nervure_exec::Size;
use nervure_graph::{Int, Node};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::DType;

use super::all_f32;
use crate::Arithmetic;

/// Applies an element-wise function to the shape values of `N` inputs, which broadcast.
pub fn map_shape_values<const N: usize>(
    node: &Node<'_>,
    f: impl Fn([&Int; N]) -> Option<Int>,
) -> Option<Vec<Int>> {
    let lists: Vec<_> =
        (0..node.input_count()).map(|position| node.values(position)).collect::<Option<_>>()?;
    let lists: &[_; N] = lists[..].try_into().ok()?;
    let len = node.output(0)?.elements()?;
    lists.iter().all(|list| list.len() == 1 || list.len() == len).then_some(())?;
    (0..len).map(|i| f(lists.each_ref().map(|list| &list[i % list.len()]))).collect()
}

/// A computed size as an element of the first output, if that type holds it exactly. For `i32` and
/// `f32` this adds a guard, so that a run in which it would not fit gets another plan.
pub fn shape_value(node: &Node<'_>, size: Size) -> Option<Int> {
    let most = match node.output(0)?.dtype {
        DType::I32 => i32::MAX,
        DType::F32 => MAX_WHOLE_FLOAT,
        _ => return Some(size.into()),
    };
    // An axis that the file only names is assumed to fit in an `i32`.
    let is_declared = size.known().is_none() && !size.has_scope() && most == i32::MAX;
    (is_declared || (Size::from(most).reaches(&size) * size.reaches(-most)).decide()?)
        .then(|| size.into())
}

/// Up to this size, rounding never turns a fractional quotient of whole `f32`s into a whole number.
const MAX_WHOLE_FLOAT: i32 = 1 << 23;

/// The elements of the first input, rounded down, or up with `up`. This works for the floats that
/// exporters compute from sizes: a size, a quotient of two sizes, or a size times a constant.
pub fn rounded(node: &Node<'_>, up: bool) -> Option<Vec<Int>> {
    if let Some(whole) = node.values(0) {
        return Some(whole);
    }
    let (&Arithmetic(function), source) = node.source(0)?;
    (source.input_count() == 2 && all_f32(&source)).then_some(())?;
    let sign = if up { -1 } else { 1 };
    let list = match function {
        Binary::Div => map_shape_values(&source, |[a, b]| {
            let (a, b) = (a.exact()?, b.exact()?);
            let is_usual = a.reaches(0) * Size::from(MAX_WHOLE_FLOAT).reaches(&a) * b.reaches(1);
            is_usual.decide()?.then(|| ((a * sign).over(b) * sign).into())
        })?,
        Binary::Mul => {
            let operands = |a, b| source.sizes(a).zip(source.value(b));
            let (sizes, scales) = operands(0, 1).or_else(|| operands(1, 0))?;
            let (scales, len) = (scales.as_slice::<f32>().ok()?, source.output(0)?.elements()?);
            [sizes.len(), scales.len()]
                .iter()
                .all(|count| [1, len].contains(count))
                .then_some(())?;
            let product = |i: usize| {
                let (size, scale) = (&sizes[i % sizes.len()], scales[i % scales.len()]);
                (scale > 0.0 && size.reaches(0).decide()?)
                    .then(|| ((size * sign).scaled_by(scale) * sign).into())
            };
            (0..len).map(product).collect::<Option<_>>()?
        }
        _ => return None,
    };
    list.iter().map(|value| shape_value(node, value.exact()?)).collect()
}

/// The quotient by a positive divisor, rounded toward zero.
pub fn truncated(a: &Size, b: &Size) -> Size {
    (a + (b - 1) * (Size::ONE - a.reaches(0))).over(b)
}
