//! What Fourier transforms share. A signal's last axis holds a real part, and optionally an imaginary one.

use nervure_exec::{Needs, Shapes, Size, sizes};
use nervure_graph::{Lowering, TensorType, View, Work};
use nervure_kernels::fft::{Complex, Fft};
use nervure_tensor::{DType, Result, ensure};

use crate::emit;

/// The longest transform, whose tables are built while compiling.
const MAX_POINTS: usize = 1 << 20;

/// Transforms evenly spaced frames of each line of a signal.
#[derive(Clone, Copy)]
pub struct Frames {
    pub len: usize,

    pub hop: usize,
    pub inverse: bool,
    /// Whether the spectrum is only the first half of a real signal's.
    pub one_sided: bool,
}

impl Frames {
    /// The number of points in a result, and the number of parts (1 or 2) in each point.
    pub fn result(self) -> [usize; 2] {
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
            len <= MAX_POINTS,
            Limit,
            "a transform has {len} points, and the limit is {MAX_POINTS}"
        );
        Ok(Fft::new(len))
    }

    /// From `[…, points, parts]` to `[…, frames, points, parts]`, as `f64` and with one leading axis.
    pub fn emit(
        self,
        lowering: &mut Lowering<'_>,
        (signal, count): (&View, &Size),
        window: Option<View>,
    ) -> Result<View> {
        let (len, fft) = (self.len, self.fft()?);
        let mut tables = vec![[0.0; 2]; fft.tables_len()];
        fft.write_tables(&mut tables);
        let lines = signal.dims()[..signal.rank() - 2].iter().product::<Size>();
        let [kept, kept_parts] = self.result();
        let result = lowering.buffer(DType::F64, &sizes![lines, count, kept, kept_parts])?;
        let scratch = lowering.buffer(DType::F64, &[fft.buffer_len(), 2])?;
        let window = match window {
            Some(window) => window,
            None => emit::filled(lowering, DType::F64, 1.0, &[0])?,
        };
        let inputs = [
            emit::dense_as(lowering, signal, DType::F64)?,
            emit::dense_as(lowering, &window, DType::F64)?,
        ];
        let resize = |shapes: &Shapes<'_>| {
            let needs = Needs::whole(Work::PerElement(256));
            Ok(((shapes.input(0).last(), shapes.output(0).shape[1]), needs))
        };
        let label = format!("fft of {len}");
        lowering.resizable_step(label, &inputs, [&result, &scratch], resize, move |state, io| {
            let &([points, parts], count) = state;
            let (signal, buffer) = (io.input::<f64>(0), io.output(1));
            for (number, target) in io.output::<f64>(0).chunks_mut(kept * kept_parts).enumerate() {
                let line = &signal[number / count * points * parts..][..points * parts];
                let frame = line[number % count * self.hop * parts..].chunks(parts);
                let points = frame.map(|point| [point[0], point.get(1).copied().unwrap_or(0.0)]);
                self.load(points, io.input(1), buffer);
                fft.run(&tables, buffer);
                for (target, &point) in target.chunks_mut(kept_parts).zip(&*buffer) {
                    target.copy_from_slice(&self.output_point(point)[..kept_parts]);
                }
            }
            Ok(())
        });
        Ok(result)
    }

    /// Cuts or pads a frame. An inverse is a forward transform between two conjugations.
    fn load(self, points: impl Iterator<Item = Complex>, window: &[f64], buffer: &mut [Complex]) {
        let frame = &mut buffer[..self.len];
        frame.fill([0.0; 2]);
        frame.iter_mut().zip(points).for_each(|(point, given)| *point = given);
        let weighted = frame.iter_mut().zip(window);
        weighted.for_each(|(point, weight)| *point = point.map(|part| part * weight));
        if self.inverse && self.one_sided {
            for k in self.len / 2 + 1..self.len {
                frame[k] = [frame[self.len - k][0], -frame[self.len - k][1]];
            }
        }
        if self.inverse {
            frame.iter_mut().for_each(|[_, im]| *im = -*im);
        }
    }

    fn output_point(self, [re, im]: Complex) -> Complex {
        if self.inverse { [re / self.len as f64, -im / self.len as f64] } else { [re, im] }
    }
}

pub fn check_parts(signal: &TensorType) -> Result<()> {
    let fits =
        signal.rank() >= 2 && matches!(signal.dims[signal.rank() - 1].known(), None | Some(1 | 2));
    ensure!(fits, InvalidModel, "{signal} is neither a real signal nor a complex one");
    Ok(())
}
