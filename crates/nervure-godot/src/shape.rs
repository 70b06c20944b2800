//! Shapes for Godot's arrays, which have only a length.

use godot::prelude::*;
use nervure::{Dim, Model, Port, Result, Tensor};

use crate::error::invalid;
use crate::values;

/// A port's sizes, with -1 for an open one.
pub fn sizes(dims: &[Dim]) -> Vec<i64> {
    dims.iter().map(|dim| dim.known().map_or(-1, |size| size as i64)).collect()
}

/// The sizes of a tensor.
pub fn of_tensor(tensor: &Tensor) -> PackedInt64Array {
    tensor.shape().iter().map(|&size| size as i64).collect()
}

/// Fills a tensor with a value for an input: either an array, or `{"shape": …, "data": …}`.
pub fn read(
    value: &Variant,
    port: &Port,
    scratch: &mut Vec<u8>,
    tensor: &mut Tensor,
) -> Result<()> {
    let shape = if value.get_type() == VariantType::DICTIONARY {
        let parts = value.to::<AnyDictionary>();
        let part = |key: &str| {
            let missing = || invalid(format_args!("the dictionary for {port} has no \"{key}\""));
            parts.get(key).ok_or_else(missing)
        };
        stated(&part("shape")?, values::read(&part("data")?, port, scratch)?, port)?
    } else {
        inferred(values::read(value, port, scratch)?, port)?
    };
    tensor.resize(values::dtype(port)?, &shape)?.copy_from_slice(scratch);
    Ok(())
}

fn stated(shape: &Variant, len: usize, port: &Port) -> Result<Vec<usize>> {
    let sizes = shape.try_to_relaxed::<PackedInt64Array>().ok().and_then(|sizes| {
        Option::<Vec<usize>>::from_iter(sizes.as_slice().iter().map(|&size| size.try_into().ok()))
    });
    let fits = |sizes: &Vec<usize>| {
        sizes.iter().try_fold(1, |all: usize, &size| all.checked_mul(size)) == Some(len)
    };
    let refusal = || invalid(format_args!("{port} got {len} elements, but the shape {shape}"));
    sizes.filter(fits).ok_or_else(refusal)
}

/// The length gives the size of one open axis. If the first axis is open as well, it is a batch of 1.
fn inferred(len: usize, port: &Port) -> Result<Vec<usize>> {
    let ambiguous = || {
        let form = r#"{"shape": [...], "data": ...}"#;
        invalid(format_args!("a length doesn't tell the shape of {port}, so give it as {form}"))
    };
    let dims = port.shape().ok_or_else(ambiguous)?;
    let mut shape = Vec::from_iter(dims.iter().map(|dim| dim.known().unwrap_or(1)));
    let fixed = shape.iter().fold(1, |all: usize, &size| all.saturating_mul(size));
    let open = Vec::from_iter((0..dims.len()).filter(|&axis| dims[axis].known().is_none()));
    match open[..] {
        [] if len == fixed => {}
        [axis] | [0, axis] if fixed > 0 && len.is_multiple_of(fixed) => shape[axis] = len / fixed,
        [] | [_] | [0, _] => {
            let sizes = sizes(dims);
            return Err(invalid(format_args!(
                "{port} got {len} elements, but has shape {sizes:?}"
            )));
        }
        _ => return Err(ambiguous()),
    }
    Ok(shape)
}

/// How many elements one agent has of a port, unless an axis other than the batch is open.
///
/// As in the engine, the batch is the first axis that is open or has size 1. So is any axis with the
/// name of an input's first, as in a recurrent layer's `[1, batch, units]`.
pub fn row_len(model: &Model, port: &Port) -> Option<usize> {
    let dims = port.shape()?;
    let first = dims.iter().position(|dim| dim.known().is_none_or(|size| size == 1));
    let leads =
        |dim| model.inputs().iter().any(|input| input.shape().and_then(<[_]>::first) == Some(dim));
    dims.iter().enumerate().try_fold(1, |len: usize, (axis, dim)| {
        len.checked_mul(match dim {
            Dim::Named { factor, .. } if Some(axis) == first || leads(dim) => *factor,
            _ if Some(axis) == first => 1,
            _ => dim.known()?,
        })
    })
}
