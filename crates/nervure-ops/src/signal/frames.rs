//! What Fourier transforms share. A signal's last axis holds a real part, and optionally an imaginary one.

use nervure_graph::{Lowering, Results, TensorType, View};
use nervure_kernels::fft::{Complex, Fft};
use nervure_tensor::{DType, Result, ensure};

use crate::emit;

/// The longest transform, whose tables are built while compiling.
const MOST_POINTS: usize = 1 << 20;

/// Transforms evenly spaced frames of each line of a signal.
#[derive(Clone, Copy)]
pub struct Frames {
    pub len: usize,
    pub count: usize,
    pub hop: usize,
    pub inverse: bool,
    /// Whether the spectrum is only the first half of a real signal's.
    pub one_sided: bool,
}

impl Frames {
    /// The points of a result, and the parts of each.
    pub fn result(self) -> [usize; 2] {
        match (self.one_sided, self.inverse) {
            (true, false) => [self.len / 2 + 1, 2],
            (true, true) => [self.len, 1],
            (false, _) => [self.len, 2],
        }
    }

    pub fn fft(self) -> Result<Fft> {
        let len = self.len;
        ensure!(len > 0, InvalidModel, "a transform needs at least one point");
        ensure!(
            len <= MOST_POINTS,
            Limit,
            "a transform has {len} points, and the limit is {MOST_POINTS}"
        );
        Ok(Fft::new(len))
    }

    /// A transform between plans: its tables, which are made in each run at about the cost of a few
    /// lines, and its buffer. After those comes room for a window.
    pub fn in_scratch<'s>(
        self,
        results: &Results<'_>,
        scratch: &'s mut Vec<usize>,
    ) -> Result<(Fft, [&'s mut [Complex]; 3])> {
        // A shorter transform needs more room than one whose length is a power of two.
        let (fft, roomy) = (self.fft()?, Fft::new(self.len | 1));
        let room = results.borrow(scratch, self.len + roomy.tables_len() + roomy.buffer_len())?;
        let (window, room) = room.split_at_mut(self.len);
        let (tables, buffer) = room.split_at_mut(fft.tables_len());
        fft.write_tables(tables);
        Ok((fft, [tables, buffer, window]))
    }

    /// From `[…, points, parts]` to `[…, frames, points, parts]`, as `f64` and with one leading axis.
    pub fn emit(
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
    pub fn load(
        self,
        points: impl Iterator<Item = Complex>,
        window: &[f64],
        buffer: &mut [Complex],
    ) {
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

    pub fn finish(self, [re, im]: Complex) -> Complex {
        if self.inverse { [re / self.len as f64, -im / self.len as f64] } else { [re, im] }
    }
}

pub fn check_parts(signal: &TensorType) -> Result<()> {
    let fits =
        signal.rank() >= 2 && matches!(signal.dims[signal.rank() - 1].known(), None | Some(1 | 2));
    ensure!(fits, InvalidModel, "{signal} is neither a real signal nor a complex one");
    Ok(())
}
