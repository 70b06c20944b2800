//! Bytes that share one `f32` scale and one zero point, which have kernels of their own.

use bytemuck::Pod;
use nervure_exec::{Io, Needs, Partition, Shapes, sizes};
use nervure_graph::{Lowering, Node, View};
use nervure_kernels::Isa;
use nervure_kernels::quantised::{Quantisation, range};
use nervure_tensor::{DType, Result};

use super::Kernels;
use super::layout::Order;

/// How many numbers have their range found at one go.
const CHUNK: usize = 8192;

/// The operands of a [`Quantisation`].
#[derive(Clone)]
pub struct Codes {
    pub dtype: DType,
    /// Without it, the scale is 1.
    pub scale: Option<View>,
    /// Without it, the zero point is 0.
    pub zero: Option<View>,
}

impl Codes {
    /// Whether a node's inputs 1 and 2 are the scale and the zero point of such codes.
    pub fn suit(node: &Node<'_>, dtype: DType) -> bool {
        matches!(dtype, DType::I8 | DType::U8)
            && node.optional(1).is_some_and(|scale| scale.dtype == DType::F32)
            && node.inputs().skip(1).all(|own| own.elements() == Some(1))
    }

    /// Those whose scale is the input at `position`, with their zero point after it.
    pub fn at(lowering: &mut Lowering<'_>, dtype: DType, position: usize) -> Result<Self> {
        Ok(Self {
            dtype,
            scale: lowering.optional(position)?,
            zero: lowering.optional(position + 1)?,
        })
    }

    /// Adds its operands to a step's inputs, and gives the way for the kernel to read them.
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

    /// The codes of some `f32`s.
    pub fn quantise(&self, lowering: &mut Lowering<'_>, values: &View) -> Result<View> {
        self.convert(lowering, "quantise", (values, self.dtype), Quantisation::quantise)
    }

    /// The `f32`s that some codes stand for.
    pub fn dequantise(&self, lowering: &mut Lowering<'_>, codes: &View) -> Result<View> {
        self.convert(lowering, "dequantise", (codes, DType::F32), Quantisation::dequantise)
    }

    fn convert<A: Pod, B: Pod>(
        &self,
        lowering: &mut Lowering<'_>,
        label: &str,
        (view, to): (&View, DType),
        kernel: fn(Quantisation, Isa, &[A], &mut [B]),
    ) -> Result<View> {
        Order::of(view).within(view, |view| {
            let (mut inputs, result) =
                (vec![lowering.dense(view)?], lowering.buffer(to, view.dims())?);
            let (coding, isa) = (self.bind(&mut inputs), lowering.isa());
            let resize = |shapes: &Shapes<'_>| {
                Ok(((), Needs::of_rows(shapes, 1, 8 * shapes.output(0).elements())))
            };
            lowering.resizable_step(label, &inputs, [&result], resize, move |(), io| {
                let block = io.block();
                kernel(coding(io), isa, &io.input(0)[block.rows()], block.into_slice());
                Ok(())
            });
            Ok(result)
        })
    }

    /// The `u8`s that span some `f32`s and zero.
    pub fn spanning(lowering: &mut Lowering<'_>, values: &View) -> Result<Self> {
        let (source, isa) = (lowering.dense(&Order::of(values).apply(values))?, lowering.isa());
        let ranges =
            lowering.buffer(DType::F32, &sizes![source.count().over_rounding_up(CHUNK), 2])?;
        let resize = |shapes: &Shapes<'_>| {
            Ok((
                (),
                Needs::divided(
                    4 * shapes.input(0).elements(),
                    Partition::of_bands(shapes.output(0).last(), 4),
                ),
            ))
        };
        lowering.resizable_step("find range", [&source], [&ranges], resize, move |(), io| {
            let block = io.block();
            let chunks = io.input(0).chunks(CHUNK).skip(block.rows().start);
            chunks
                .zip(block.into_slice().as_chunks_mut().0)
                .for_each(|(chunk, own)| *own = range(isa, chunk));
            Ok(())
        });
        let (scale, zero) = (lowering.buffer(DType::F32, &[])?, lowering.buffer(DType::U8, &[])?);
        lowering.step(
            "choose codes",
            4 * ranges.count().example() as usize,
            [&ranges],
            [&scale, &zero],
            move |io| {
                let [least, greatest] = range(isa, io.input(0));
                let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
                io.output(0)[0] = scale;
                Quantisation { scale, zero_point: 0, is_signed: false }.quantise(
                    isa,
                    &[-least],
                    io.output(1),
                );
                Ok(())
            },
        );
        Ok(Self { dtype: DType::U8, scale: Some(scale), zero: Some(zero) })
    }
}
