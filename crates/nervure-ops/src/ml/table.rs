//! A map from numbers or strings to the elements of a list.

use std::collections::HashMap;

use bytemuck::cast_slice_mut;
use nervure_graph::{Lowering, View, Work};
use nervure_tensor::{DType, Result, Tensor, Text, ensure};

use super::lists::{self, Shared};
use crate::{emit, rules};

/// Keys, and the position of each in their list. If a key is repeated, the last one counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    /// The type that they are compared in: text, `i64` or `f64`.
    dtype: DType,
    positions: Shared<HashMap<Box<[u8]>, i64>>,
    len: usize,
}

fn compared_as(dtype: DType) -> Option<DType> {
    match dtype {
        DType::Text => Some(DType::Text),
        _ if dtype.is_float() => Some(DType::F64),
        _ => dtype.is_integer().then_some(DType::I64),
    }
}

/// Calls `use_key` with bytes that are equal for equal elements. All NaNs are equal.
fn with_key<R>(dtype: DType, element: &[u8], use_key: impl FnOnce(&[u8]) -> R) -> R {
    match dtype {
        DType::Text => use_key(bytemuck::from_bytes::<Text>(element).as_bytes()),
        DType::F64 => {
            let x: f64 = bytemuck::pod_read_unaligned(element);
            // Adding 0 turns -0 into +0.
            use_key(&if x.is_nan() { f64::NAN } else { x + 0.0 }.to_ne_bytes())
        }
        _ => use_key(element),
    }
}

impl Keys {
    pub fn new(list: &Tensor) -> Result<Self> {
        let dtype = compared_as(list.dtype()).ok_or_else(|| rules::unsupported(list.dtype()))?;
        let list = if dtype == list.dtype() { list.clone() } else { emit::converted(list, dtype)? };
        let keys =
            list.as_bytes().chunks(dtype.size()).map(|key| with_key(dtype, key, |key| key.into()));
        Ok(Self { dtype, positions: Shared::new(keys.zip(0..).collect()), len: lists::len(&list) })
    }

    pub fn count(&self) -> usize {
        self.len
    }

    /// Whether elements of a type can be looked up without changing their kind.
    pub fn admits(&self, dtype: DType) -> bool {
        compared_as(dtype) == Some(self.dtype)
    }

    /// The position of each element among the keys, or the number of keys if it isn't one.
    pub fn locate(&self, lowering: &mut Lowering<'_>, input: &View) -> Result<View> {
        let input = emit::cast(lowering, input, self.dtype)?;
        let Self { dtype, positions, len } = self.clone();
        let body: emit::Body<1> = Box::new(move |[elements], target| {
            for (element, position) in elements.chunks(dtype.size()).zip(cast_slice_mut(target)) {
                *position = with_key(dtype, element, |key| positions.get(key).copied())
                    .unwrap_or(len as i64);
            }
            Ok(())
        });
        emit::zip_blocks(lowering, "look up".into(), [&input], (DType::I64, input.dims()), body)
    }
}

/// A value for each key, and a default for all other elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub keys: Keys,
    values: Shared<Tensor>,
}

impl Table {
    pub fn new(keys: &Tensor, values: &Tensor, default: &Tensor) -> Result<Self> {
        let (keys, count, dtype) = (Keys::new(keys)?, lists::len(values), values.dtype());
        ensure!(keys.len == count, InvalidModel, "it has {} keys, but {count} values", keys.len);
        ensure!(
            (default.dtype(), lists::len(default)) == (dtype, 1),
            InvalidModel,
            "its default must be one {dtype}"
        );
        let bytes = [values.as_bytes(), default.as_bytes()].concat();
        Ok(Self { keys, values: Shared::new(Tensor::from_bytes(dtype, &[count + 1], &bytes)?) })
    }

    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    pub fn map(&self, lowering: &mut Lowering<'_>, input: &View) -> Result<View> {
        let positions = self.keys.locate(lowering, input)?;
        let (result, values) = (lowering.buffer(self.dtype(), input.dims())?, self.values.clone());
        let (positions, size) = (lowering.dense(&positions)?, self.dtype().size());
        lowering.step("take values", Work::PerElement(16), [&positions], [&result], move |io| {
            for (&position, target) in io.input::<i64>(0).iter().zip(io.output(0).chunks_mut(size))
            {
                target.copy_from_slice(&values.as_bytes()[position as usize * size..][..size]);
            }
            Ok(())
        });
        Ok(result)
    }
}
