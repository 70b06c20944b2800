//! Small codes, packed into words.

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_kernels::quantised::BitPacker;
use nervure_kernels::reduce::Axis;
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::rules;

/// What `Pack` and `Unpack` share.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Lines {
    packer: BitPacker,
    axis: i64,
}

impl Lines {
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

    fn of_codes(self, shape: &[usize]) -> Result<Axis> {
        let axis = rules::axis(self.axis, shape.len())?;
        Ok(Axis { len: shape[axis], inner: shape[axis + 1..].iter().product() })
    }

    fn pack(self, axis: Axis, codes: &[u8], (dtype, words): (DType, &mut [u8])) -> Result<()> {
        let packed = match dtype {
            _ if words.is_empty() => Ok(()),
            DType::U8 => self.packer.pack::<u8>(axis, codes, words),
            _ => self.packer.pack::<u32>(axis, codes, cast_slice_mut(words)),
        };
        packed.map_err(|code| error!(InvalidInput, "code {code} is out of range"))
    }

    fn unpack(self, axis: Axis, (dtype, words): (DType, &[u8]), codes: &mut [u8]) {
        match dtype {
            _ if codes.is_empty() => {}
            DType::U8 => self.packer.unpack::<u8>(axis, words, codes),
            _ => self.packer.unpack::<u32>(axis, cast_slice(words), codes),
        }
    }
}

fn word_bits(dtype: DType) -> Result<usize> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), InvalidModel, "a word can't be {dtype}");
    Ok(dtype.bits())
}

/// Packs small codes into words along an axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Pack(Lines, DType);

impl Pack {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self(Lines::new(attributes)?, attributes.take_or("output_type", DType::U8)?))
    }
}

impl Operator for Pack {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (codes, axis, bits) = (node.input(0)?, self.0.resolve(node)?, word_bits(self.1)?);
        ensure!(codes.dtype == DType::U8, InvalidModel, "codes can't be {}", codes.dtype);
        let mut words = TensorType { dtype: self.1, ..codes.clone() };
        let len = codes.dims[axis].known().map(|len| self.0.packer.words(len, bits));
        words.dims[axis] = len.map_or(Dim::Unknown, Dim::Known);
        Ok(words.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.0.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let codes = lowering.input(0).and_then(|view| lowering.dense(&view))?;
        let (axis, Self(lines, dtype)) = (self.0.of_codes(codes.shape())?, *self);
        let words = lowering.buffer(dtype, &lowering.output_dims(0)?)?;
        lowering.step("pack codes", 256 * codes.elements(), [&codes], [&words], move |io| {
            lines.pack(axis, io.input(0), (dtype, io.output(0)))
        });
        lowering.set_output(0, words)
    }
}

/// Undoes [`Pack`]. Its second input is the number of codes along the axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Unpack(Lines);

impl Unpack {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Lines::new(attributes).map(Self)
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
        ensure!(fits, InvalidModel, "{words} doesn't hold {count} codes along axis {axis}");
        let mut codes = TensorType { dtype: DType::U8, ..words.clone() };
        codes.dims[axis] = count.clone();
        Ok(codes.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.0.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let words = lowering.input(0).and_then(|view| lowering.dense(&view))?;
        let codes = lowering.buffer(DType::U8, &lowering.output_dims(0)?)?;
        let axis = self.0.of_codes(codes.shape())?;
        let (lines, dtype) = (self.0, words.dtype());
        lowering.step("unpack codes", 256 * codes.elements(), [&words], [&codes], move |io| {
            lines.unpack(axis, (dtype, io.input(0)), io.output(0));
            Ok(())
        });
        lowering.set_output(0, codes)
    }
}
