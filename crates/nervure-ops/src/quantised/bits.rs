//! Operators on how numbers are stored.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types, Work};
use nervure_kernels::quantised::BlockFormat;
use nervure_tensor::{DType, Result, Shape, ensure, error};

use crate::emit::convert;
use crate::rules::take_sizes;

/// Reads the same bits as another type.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct BitCast(DType);

impl BitCast {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.require("to").map(Self)
    }
}

impl Operator for BitCast {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, to) = (node.input(0)?, self.0);
        let is_number = !matches!(input.dtype, DType::Text | DType::Sequence | DType::Absent);
        let fits = is_number && input.dtype.bits() == to.bits();
        ensure!(fits, InvalidModel, "it can't read {} as {to}", input.dtype);
        Ok(TensorType { dtype: to, ..input.clone() }.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (source, to) = (lowering.input(0)?, self.0);
        let source = lowering.dense(&source)?;
        let result = lowering.buffer(to, source.dims())?;
        lowering.step("bit cast", Work::PerElement(4), [&source], [&result], move |io| {
            let bytes = io.output::<u8>(0);
            bytes.copy_from_slice(io.input(0));
            if to.bits() < 8 {
                bytes.iter_mut().for_each(|byte| *byte = to.extend(*byte));
            }
            let is_valid = to != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
            ensure!(is_valid, InvalidInput, "a byte other than 0 or 1 isn't a bool");
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

/// Decodes the bytes of a tensor in one of GGUF's block formats.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct DequantizePacked {
    format: BlockFormat,
    shape: Shape,
    to: DType,
}

impl DequantizePacked {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let name = attributes.require::<String>("format")?;
        let format = BlockFormat::named(&name)
            .ok_or_else(|| error!(Unsupported, "with `format` = {name:?}"))?;
        let shape = Shape::new(&take_sizes(attributes, "shape", 0)?)?;
        let is_whole = shape.last().is_some_and(|last| last % format.elements == 0);
        ensure!(is_whole, InvalidModel, "shape {shape:?} doesn't end in whole blocks of {name}");
        let to = attributes.take_or("output_dtype", DType::F32)?;
        ensure!(to.is_float(), InvalidModel, "`output_dtype` can't be {to}");
        Ok(Self { format, shape, to })
    }
}

impl Operator for DequantizePacked {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let len = self.shape.elements() / self.format.elements * self.format.bytes;
        let fits = matches!(&input.dims[..], [size] if size.merge(&len.into()).is_some());
        ensure!(fits && input.dtype == DType::U8, InvalidModel, "it needs u8[{len}], not {input}");
        Ok(TensorType::new(self.to, self.shape.iter().copied()).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let blocks = lowering.input(0).and_then(|view| lowering.dense(&view))?;
        let (values, format) = (lowering.buffer(DType::F32, &self.shape)?, self.format);
        lowering.step(format.name, 128 * values.elements(), [&blocks], [&values], move |io| {
            format.decode(io.input(0), io.output(0));
            Ok(())
        });
        let result = convert(lowering, &values, self.to)?;
        lowering.set_output(0, result)
    }
}
