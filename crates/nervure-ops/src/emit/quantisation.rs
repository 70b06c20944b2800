//! Per-tensor quantisation to `i8` or `u8`, which has vector kernels.

use bytemuck::Pod;
use nervure_exec::{Io, Needs, Partition, Shapes, sizes};
use nervure_graph::{Lowering, Node, View};
use nervure_kernels::Isa;
use nervure_kernels::quantised::{Quantisation, range};
use nervure_tensor::{DType, Result};

use super::LoweringExt;
use super::layout::Order;

/// The range of the values is found in chunks of this many.
const CHUNK: usize = 8192;

/// The views from which a step reads a [`Quantisation`].
#[derive(Clone)]
pub struct QuantParams {
    pub dtype: DType,
    /// Without it, the scale is 1.
    pub scale: Option<View>,
    /// Without it, the zero point is 0.
    pub zero: Option<View>,
}

impl QuantParams {
    /// Whether a node's inputs 1 and 2 are a per-tensor scale and zero point that the kernels take.
    pub fn are_inputs(node: &Node<'_>, dtype: DType) -> bool {
        matches!(dtype, DType::I8 | DType::U8)
            && node.optional(1).is_some_and(|scale| scale.dtype == DType::F32)
            && node.inputs().skip(1).all(|ty| ty.elements() == Some(1))
    }

    /// Reads the scale from the input at `position`, and the zero point from the next.
    pub fn at(lowering: &mut Lowering<'_>, dtype: DType, position: usize) -> Result<Self> {
        let (scale, zero) = (lowering.optional(position)?, lowering.optional(position + 1)?);
        Ok(Self { dtype, scale, zero })
    }

    /// Parameters with a scale of 1.
    pub fn unscaled(dtype: DType, zero: Option<View>) -> Self {
        Self { dtype, scale: None, zero }
    }

    /// Adds the scale and the zero point to a step's inputs, and returns a function that reads
    /// them.
    pub fn bind(&self, inputs: &mut Vec<View>) -> impl Fn(&Io<'_>) -> Quantisation + Copy + use<> {
        let [scale, zero] = [&self.scale, &self.zero].map(|operand| {
            inputs.push(operand.clone()?);
            Some(inputs.len() - 1)
        });
        let is_signed = self.dtype == DType::I8;
        move |io| Quantisation {
            scale: scale.map_or(1.0, |position| io.input(position)[0]),
            zero_point: zero.map_or(0, |position| io.input(position)[0]),
            is_signed,
        }
    }

    /// Quantises `f32` values.
    pub fn quantise(&self, lowering: &mut Lowering<'_>, values: &View) -> Result<View> {
        self.convert(lowering, "quantise", (values, self.dtype), Quantisation::quantise)
    }

    /// Dequantises values to `f32`.
    pub fn dequantise(&self, lowering: &mut Lowering<'_>, quantised: &View) -> Result<View> {
        self.convert(lowering, "dequantise", (quantised, DType::F32), Quantisation::dequantise)
    }

    fn convert<A: Pod, B: Pod>(
        &self,
        lowering: &mut Lowering<'_>,
        label: &str,
        (view, to): (&View, DType),
        kernel: fn(Quantisation, Isa, &[A], &mut [B]),
    ) -> Result<View> {
        Order::of(view).within(view, |view| {
            let mut inputs = vec![lowering.dense(view)?];
            let result = lowering.buffer(to, view.dims())?;
            let (quantisation, isa) = (self.bind(&mut inputs), lowering.isa());
            let resize = |shapes: &Shapes<'_>| {
                Ok(((), Needs::of_rows(shapes, 1, 8 * shapes.output(0).elements())))
            };
            lowering.resizable_step(label, &inputs, [&result], resize, move |(), io| {
                let block = io.block();
                kernel(quantisation(io), isa, &io.input(0)[block.rows()], block.into_slice());
                Ok(())
            });
            Ok(result)
        })
    }

    /// Chooses `u8` parameters, in each run, that cover zero and all of some `f32` values.
    pub fn from_range(lowering: &mut Lowering<'_>, values: &View) -> Result<Self> {
        let (source, isa) = (lowering.dense(&Order::of(values).apply(values))?, lowering.isa());
        let ranges =
            lowering.buffer(DType::F32, &sizes![source.count().over_rounding_up(CHUNK), 2])?;
        let resize = |shapes: &Shapes<'_>| {
            let partition = Partition::of_bands(shapes.output(0).last(), 4);
            Ok(((), Needs::divided(4 * shapes.input(0).elements(), partition)))
        };
        lowering.resizable_step("find range", [&source], [&ranges], resize, move |(), io| {
            let block = io.block();
            let chunks = io.input(0).chunks(CHUNK).skip(block.rows().start);
            chunks
                .zip(block.into_slice().as_chunks_mut().0)
                .for_each(|(chunk, bounds)| *bounds = range(isa, chunk));
            Ok(())
        });
        let (scale, zero) = (lowering.buffer(DType::F32, &[])?, lowering.buffer(DType::U8, &[])?);
        let work = 4 * ranges.count().example() as usize;
        lowering.step("choose scale", work, [&ranges], [&scale, &zero], move |io| {
            let [least, greatest] = range(isa, io.input(0));
            let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
            io.output(0)[0] = scale;
            let unshifted = Quantisation { scale, zero_point: 0, is_signed: false };
            unshifted.quantise(isa, &[-least], io.output(1));
            Ok(())
        });
        Ok(Self { dtype: DType::U8, scale: Some(scale), zero: Some(zero) })
    }
}
