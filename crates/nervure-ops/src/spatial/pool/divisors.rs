//! The means of windows that meet an edge which only a run can place.

use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::spatial::Slide;
use nervure_tensor::{DType, Result};

use super::{Pool, Statistic, ensure_undisputed, work};
use crate::spatial::window::Padding;

impl Pool {
    /// How many taps count toward each mean, if that depends on a size that only a run knows.
    pub(super) fn divisors(
        &self,
        lowering: &mut Lowering<'_>,
        image: &View,
    ) -> Result<Option<View>> {
        let (window, extents) = (self.window.clone(), lowering.extents(0));
        let is_bare =
            matches!(&window.padding, Padding::Listed(pads) if pads.iter().all(|&pad| pad == 0));
        let may_overhang = window.strides.iter().any(|&stride| stride > 1);
        let (counts_padding, varies) = match self.statistic {
            Statistic::Mean => (false, window.rounds_up || !is_bare || may_overhang),
            Statistic::PaddedMean => (true, window.rounds_up),
            _ => return Ok(None),
        };
        if !varies || extents.0.iter().all(|&(axis, _)| axis < 2) {
            return Ok(None);
        }
        let planned = window.slides(&image.shape()[2..], &window.kernel)?;
        let shape = Sizes::from_iter(planned.iter().map(|slide| slide.output));
        let divisors = lowering.buffer(DType::F32, &shape)?;
        lowering.step("count taps", work(&divisors, &planned), [], [&divisors], move |io| {
            let (divisors, mut inner) = (io.output::<f32>(0), 1);
            divisors.fill(1.0);
            for (axis, &size) in shape.iter().enumerate().rev() {
                let slide = window.during(io, &extents, &planned, axis)?;
                if counts_padding {
                    ensure_undisputed(&slide)?;
                }
                for (position, run) in (0..size).cycle().zip(divisors.chunks_mut(inner)) {
                    let taps = taps(&slide, position, counts_padding).max(1) as f32;
                    run.iter_mut().for_each(|divisor| *divisor *= taps);
                }
                inner *= size;
            }
            Ok(())
        });
        Ok(Some(divisors))
    }
}

/// How many taps of the window at a position lie in the image, or also in its padding.
fn taps(slide: &Slide, position: usize, counts_padding: bool) -> i64 {
    let [before, after] = if counts_padding { slide.pads } else { [0; 2] };
    let first = (position * slide.stride) as i64 - slide.pads[0];
    let short_of = |end: i64| (end - first - 1).div_euclid(slide.dilation as i64) + 1;
    short_of(slide.input as i64 + after).min(slide.kernel as i64) - short_of(-before).max(0)
}
