//! Fourier transforms. A signal's last axis holds a real part, and optionally an imaginary one.

use bevy_ecs::prelude::*;
use bytemuck::cast_slice_mut;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Margin, Node, Operands, Operator, Results, Role, RowAxis,
    Stretch, TensorType, Types, View,
};
use nervure_kernels::fft::{Complex, Fft};
use nervure_tensor::{DType, Result, ensure};

use crate::rules::fit;
use crate::{emit, rules};

/// The longest transform, whose tables are built while compiling.
const MOST_POINTS: usize = 1 << 20;

/// Transforms evenly spaced frames of each line of a signal.
#[derive(Clone, Copy)]
struct Frames {
    len: usize,
    count: usize,
    hop: usize,
    inverse: bool,
    /// Whether the spectrum is only the first half of a real signal's.
    one_sided: bool,
}

impl Frames {
    /// The points of a result, and the parts of each.
    fn result(self) -> [usize; 2] {
        match (self.one_sided, self.inverse) {
            (true, false) => [self.len / 2 + 1, 2],
            (true, true) => [self.len, 1],
            (false, _) => [self.len, 2],
        }
    }

    fn fft(self) -> Result<Fft> {
        let len = self.len;
        ensure!(len > 0, InvalidModel, "a transform needs at least one point");
        ensure!(
            len <= MOST_POINTS,
            Limit,
            "a transform has {len} points, and the limit is {MOST_POINTS}"
        );
        Ok(Fft::new(len))
    }

    /// From `[…, points, parts]` to `[…, frames, points, parts]`, as `f64` and with one leading axis.
    fn emit(
        self,
        lowering: &mut Lowering<'_>,
        signal: &View,
        window: Option<View>,
    ) -> Result<View> {
        let (len, fft) = (self.len, self.fft()?);
        let mut tables = vec![[0.0; 2]; fft.tables_len()];
        fft.write_tables(&mut tables);
        let (leading, &[points, parts]) =
            signal.shape().split_last_chunk().expect("a signal has two axes");
        let [kept, kept_parts] = self.result();
        let result = lowering
            .buffer(DType::F64, &[leading.iter().product(), self.count, kept, kept_parts])?;
        let scratch = lowering.buffer(DType::F64, &[fft.buffer_len(), 2])?;
        let window = match window {
            Some(window) => window,
            None => emit::filled(lowering, DType::F64, 1.0, &[0])?,
        };
        let inputs = [
            emit::dense_as(lowering, signal, DType::F64)?,
            emit::dense_as(lowering, &window, DType::F64)?,
        ];
        lowering.step(
            format!("fft of {len}"),
            256 * result.elements(),
            &inputs,
            [&result, &scratch],
            move |io| {
                let (signal, buffer) = (io.input::<f64>(0), io.output(1));
                for (number, target) in
                    io.output::<f64>(0).chunks_mut(kept * kept_parts).enumerate()
                {
                    let line = &signal[number / self.count * points * parts..][..points * parts];
                    let frame = line[number % self.count * self.hop * parts..].chunks(parts);
                    let points =
                        frame.map(|point| [point[0], point.get(1).copied().unwrap_or(0.0)]);
                    self.load(points, io.input(1), buffer);
                    fft.run(&tables, buffer);
                    for (target, &point) in target.chunks_mut(kept_parts).zip(&*buffer) {
                        target.copy_from_slice(&self.finish(point)[..kept_parts]);
                    }
                }
                Ok(())
            },
        );
        Ok(result)
    }

    /// Cuts or pads a frame. An inverse is a forward transform between two conjugations.
    fn load(self, points: impl Iterator<Item = Complex>, window: &[f64], buffer: &mut [Complex]) {
        let frame = &mut buffer[..self.len];
        frame.fill([0.0; 2]);
        frame.iter_mut().zip(points).for_each(|(point, given)| *point = given);
        frame
            .iter_mut()
            .zip(window)
            .for_each(|(point, weight)| *point = point.map(|part| part * weight));
        if self.inverse && self.one_sided {
            for k in self.len / 2 + 1..self.len {
                frame[k] = [frame[self.len - k][0], -frame[self.len - k][1]];
            }
        }
        if self.inverse {
            frame.iter_mut().for_each(|[_, im]| *im = -*im);
        }
    }

    fn finish(self, [re, im]: Complex) -> Complex {
        if self.inverse { [re / self.len as f64, -im / self.len as f64] } else { [re, im] }
    }
}

fn check_parts(signal: &TensorType) -> Result<()> {
    let fits =
        signal.rank() >= 2 && matches!(signal.dims[signal.rank() - 1].known(), None | Some(1 | 2));
    ensure!(fits, InvalidModel, "{signal} is neither a real signal nor a complex one");
    Ok(())
}

/// The transform along the axis that its third input names, cut or padded to its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Dft {
    /// Whether it goes from a spectrum to a signal.
    pub inverse: bool,
    /// Whether the signal is real, and the spectrum only its first half.
    pub one_sided: bool,
}

impl Dft {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            inverse: attributes.take_or("inverse", false)?,
            one_sided: attributes.take_or("onesided", false)?,
        })
    }

    fn axis(node: &Node<'_>) -> Result<Option<usize>> {
        let rank = node.input(0)?.rank();
        let axis = if node.has_input(2) { rules::integer(node, 2)? } else { Some(-2) };
        axis.map(|axis| signal_axis(axis, rank)).transpose()
    }

    fn frames(self, node: &Node<'_>, axis: usize) -> Result<Option<Frames>> {
        let len = match node.has_input(1) {
            true => rules::length(node, 1)?.known(),
            false => node.input(0)?.dims[axis].known().map(|points| self.usual_len(points)),
        };
        Ok(len.map(|len| self.frame_of(len)))
    }

    fn usual_len(self, points: usize) -> usize {
        if self.inverse && self.one_sided { 2 * points.saturating_sub(1) } else { points }
    }

    fn frame_of(self, len: usize) -> Frames {
        Frames { len, count: 1, hop: 0, inverse: self.inverse, one_sided: self.one_sided }
    }

    /// Its tables are made in each run, at about the cost of a few lines.
    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let signal = operands.tensor(0)?;
        let (sizes, source) = (signal.shape(), signal.as_slice::<f32>()?);
        let axis = signal_axis(operands.integer(2)?.unwrap_or(-2), sizes.len())?;
        let (points, parts) = (sizes[axis], sizes[sizes.len() - 1]);
        let stated = operands.integer(1)?.map(|len| rules::size("its length", len)).transpose()?;
        let frames = self.frame_of(stated.unwrap_or(self.usual_len(points)));
        let (fft, [kept, kept_parts]) = (frames.fft()?, frames.result());
        // A shorter transform needs more room than one whose length is a power of two.
        let roomy = Fft::new(frames.len | 1);
        let room = results.borrow(scratch, roomy.tables_len() + roomy.buffer_len())?;
        let (tables, buffer) = room.split_at_mut(fft.tables_len());
        fft.write_tables(tables);

        let between = &sizes[axis + 1..sizes.len() - 1];
        let shape = rules::joined(&[&sizes[..axis], &[kept], between, &[kept_parts]])?;
        let inner = between.iter().product::<usize>();
        let target = results.shaped(0, DType::F32, &shape)?;
        for line in 0..shape.elements() / (kept * kept_parts) {
            let place = |point, of| (line / inner * of + point) * inner + line % inner;
            let point = |point| {
                let own = &source[place(point, points) * parts..][..parts];
                [0, 1].map(|part| own.get(part).map_or(0.0, |&value| value.into()))
            };
            frames.load((0..points).map(point), &[], buffer);
            fft.run(tables, buffer);
            for (point, &value) in buffer[..kept].iter().enumerate() {
                let value = frames.finish(value).map(|part| part as f32);
                cast_slice_mut(target)[place(point, kept) * kept_parts..][..kept_parts]
                    .copy_from_slice(&value[..kept_parts]);
            }
        }
        Ok(())
    }
}

fn signal_axis(given: i64, rank: usize) -> Result<usize> {
    let axis = rules::axis(given, rank)?;
    ensure!(axis + 1 < rank, InvalidModel, "the last axis holds no signal");
    Ok(axis)
}

impl Operator for Dft {
    fn name(&self) -> &str {
        "DFT"
    }

    fn role(&self, position: usize) -> Role {
        if position > 0 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        rules::same_float([&result])?;
        check_parts(&result)?;
        let is_complex = result.dims.pop() == Some(Dim::Known(2));
        ensure!(
            !(is_complex && self.one_sided && !self.inverse),
            InvalidModel,
            "a complex signal has no one-sided spectrum"
        );
        match Self::axis(node)? {
            Some(axis) => {
                result.dims[axis] = self
                    .frames(node, axis)?
                    .map_or(Dim::Unknown, |frames| frames.result()[0].into())
            }
            None => result.dims.fill(Dim::Unknown),
        }
        result.dims.push(Dim::Known(if self.inverse && self.one_sided { 1 } else { 2 }));
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (Self::axis(node).ok()?? != rows.axis).then_some(rows)
    }

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        // Inference has then checked the parts.
        let (signal, own) = (node.optional(0)?, *self);
        signal.dims.last()?.known().filter(|_| signal.dtype == DType::F32)?;
        Some(Box::new(move |operands, results, scratch| own.evaluate(operands, results, scratch)))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, signal, mut shape) =
            (lowering.node(), lowering.input(0)?, lowering.output_shape(0)?);
        let (axis, last) = (rules::settled(Self::axis(&node)?)?, signal.rank() - 2);
        let wide = rules::settled(self.frames(&node, axis)?)?.emit(
            lowering,
            &signal.swapped(axis, last),
            None,
        )?;
        shape.swap(axis, last);
        let result = emit::cast(lowering, &wide, signal.dtype())?;
        let result = lowering.reshape(&result, &shape)?.swapped(axis, last);
        lowering.set_output(0, result)
    }
}

/// The transforms of frames that start as far apart as its second input says. Its optional further
/// inputs are a window and the length of a frame.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Stft {
    /// Whether it keeps only the first half of each spectrum.
    pub one_sided: bool,
}

impl Stft {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { one_sided: attributes.take_or("onesided", true)? })
    }

    /// The points of its signal and of a frame, and the hop.
    fn sizes(node: &Node<'_>) -> Result<[Option<usize>; 3]> {
        let [_, points, _] = fit(node, 0, [Dim::Unknown, Dim::Unknown, Dim::Unknown])?;
        let stated = match (node.has_input(2), node.has_input(3)) {
            (_, true) => rules::length(node, 3)?,
            (true, _) => Dim::Unknown,
            _ => points.clone(),
        };
        let ([len], hop) = (fit(node, 2, [stated])?, rules::length(node, 1)?);
        Ok([points, len, hop].map(|dim| dim.known()))
    }

    fn frames(self, node: &Node<'_>) -> Result<Option<Frames>> {
        let [Some(points), Some(len), Some(hop)] = Self::sizes(node)? else { return Ok(None) };
        ensure!(
            hop > 0 && len <= points,
            InvalidModel,
            "{points} points have no frames of {len}, {hop} apart"
        );
        Ok(Some(Frames {
            len,
            count: (points - len) / hop + 1,
            hop,
            inverse: false,
            one_sided: self.one_sided,
        }))
    }
}

impl Operator for Stft {
    fn name(&self) -> &str {
        "STFT"
    }

    fn role(&self, position: usize) -> Role {
        if matches!(position, 1 | 3) { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let signal = node.input(0)?;
        check_parts(signal)?;
        let dtype = rules::same_float([signal].into_iter().chain(node.optional(2)))?;
        let bins = Self::sizes(node)?[1].map(|len| if self.one_sided { len / 2 + 1 } else { len });
        let [count, bins] = [self.frames(node)?.map(|frames| frames.count), bins]
            .map(|size| size.map_or(Dim::Unknown, Dim::Known));
        Ok(TensorType::new(dtype, [signal.dims[0].clone(), count, bins, 2.into()]).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        ((position, rows.axis) == (0, 0)).then_some(rows)
    }

    fn margin(&self, node: &Node<'_>, position: usize, axis: usize, _: usize) -> Option<Margin> {
        let [_, len, hop] = Self::sizes(node).ok()?.map(|size| size.map(|size| size as i128));
        let over = hop.filter(|&hop| hop > 0 && (position, axis) == (0, 1))?;
        let stretch = Stretch { times: 1, plus: over - len?, over };
        Some(Margin { stretch, needs_one: true, ..Margin::ignored(axis) })
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (signal, window) = (lowering.input(0)?, lowering.optional(2)?);
        let wide =
            rules::settled(self.frames(&lowering.node())?)?.emit(lowering, &signal, window)?;
        let result = emit::cast(lowering, &wide, signal.dtype())?;
        lowering.set_output(0, result)
    }
}
