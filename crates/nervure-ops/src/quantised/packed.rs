//! Packing small integers into words, and unpacking them.

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_kernels::quantised::BitPacker;
use nervure_kernels::reduce::Axis;
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::rules;

/// What `Pack` and `Unpack` share.
#[derive(Clone, Copy, Debug, PartialEq)]
struct PackedAxis {
    packer: BitPacker,
    axis: i64,
}

impl PackedAxis {
    fn new(attributes: &mut Attributes) -> Result<Self> {
        let grouping = (attributes.take::<i64>("radix")?, attributes.take::<i64>("group_size")?);
        let packer = match (attributes.take::<i64>("bits")?, grouping) {
            (Some(bits @ 1..=8), (None, None)) => BitPacker::new(1 << bits, 1),
            (None, (Some(radix), Some(group))) => BitPacker::new(radix, group),
            _ => None,
        };
        let Some(packer) = packer else {
            bail!(
                InvalidModel,
                "it needs `bits` from 1 to 8, or a `radix` and a `group_size` in range"
            )
        };
        Ok(Self { packer, axis: attributes.take_or("axis", -1)? })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }

    fn axis_in(self, shape: &[usize]) -> Result<Axis> {
        let axis = rules::axis(self.axis, shape.len())?;
        Ok(Axis { len: shape[axis], inner: shape[axis + 1..].iter().product() })
    }

    fn pack(self, axis: Axis, values: &[u8], (dtype, words): (DType, &mut [u8])) -> Result<()> {
        let packed = match dtype {
            _ if words.is_empty() => Ok(()),
            DType::U8 => self.packer.pack::<u8>(axis, values, words),
            _ => self.packer.pack::<u32>(axis, values, cast_slice_mut(words)),
        };
        packed.map_err(|value| error!(InvalidInput, "value {value} is out of range"))
    }

    fn unpack(self, axis: Axis, (dtype, words): (DType, &[u8]), values: &mut [u8]) {
        match dtype {
            _ if values.is_empty() => {}
            DType::U8 => self.packer.unpack::<u8>(axis, words, values),
            _ => self.packer.unpack::<u32>(axis, cast_slice(words), values),
        }
    }
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), InvalidModel, "a word can't be {dtype}");
    Ok(dtype.bits())
}

/// Packs small integers into words along an axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Pack {
    layout: PackedAxis,
    word_type: DType,
}

impl Pack {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let layout = PackedAxis::new(attributes)?;
        Ok(Self { layout, word_type: attributes.take_or("output_type", DType::U8)? })
    }
}

impl Operator for Pack {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (values, axis, bits) =
            (node.input(0)?, self.layout.resolve(node)?, word_bits(self.word_type)?);
        ensure!(values.dtype == DType::U8, InvalidModel, "its values can't be {}", values.dtype);
        let mut words = TensorType { dtype: self.word_type, ..values.clone() };
        let len = values.dims[axis].known().map(|len| self.layout.packer.words(len, bits));
        words.dims[axis] = len.map_or(Dim::Unknown, Dim::Known);
        Ok(words.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.layout.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let values = lowering.input(0).and_then(|view| lowering.dense(&view))?;
        let axis = self.layout.axis_in(values.shape())?;
        let Self { layout, word_type: dtype } = *self;
        let words = lowering.buffer(dtype, &lowering.output_dims(0)?)?;
        lowering.step("pack bits", 256 * values.elements(), [&values], [&words], move |io| {
            layout.pack(axis, io.input(0), (dtype, io.output(0)))
        });
        lowering.set_output(0, words)
    }
}

/// Undoes [`Pack`]. Its second input is the number of values along the axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Unpack(PackedAxis);

impl Unpack {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        PackedAxis::new(attributes).map(Self)
    }
}

impl Operator for Unpack {
    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (words, axis) = (node.input(0)?, self.0.resolve(node)?);
        let Some(counts) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        let [count] = &counts[..] else { bail!(InvalidModel, "its count must be one number") };
        let bits = word_bits(words.dtype)?;
        let needed = count.known().map(|count| self.0.packer.words(count, bits));
        let fits = needed.is_none_or(|needed| words.dims[axis].merge(&needed.into()).is_some());
        ensure!(fits, InvalidModel, "{words} doesn't hold {count} values along axis {axis}");
        let mut values = TensorType { dtype: DType::U8, ..words.clone() };
        values.dims[axis] = count.clone();
        Ok(values.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.0.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let words = lowering.input(0).and_then(|view| lowering.dense(&view))?;
        let values = lowering.buffer(DType::U8, &lowering.output_dims(0)?)?;
        let axis = self.0.axis_in(values.shape())?;
        let (layout, dtype) = (self.0, words.dtype());
        lowering.step("unpack bits", 256 * values.elements(), [&words], [&values], move |io| {
            layout.unpack(axis, (dtype, io.input(0)), io.output(0));
            Ok(())
        });
        lowering.set_output(0, values)
    }
}
