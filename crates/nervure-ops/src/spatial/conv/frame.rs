//! A transposed convolution whose result has a stated size, over an image that has margins.

use nervure_exec::Io;
use nervure_graph::{Extents, Lowering, Sizes, View};
use nervure_kernels::spatial::Slide;
use nervure_tensor::Result;

use super::Conv;
use crate::spatial::padding;
use crate::spatial::window::Window;

/// The padding then depends on the run. So none is taken off at first, and the result is cut out after.
pub struct Frame {
    /// The convolution that fills the frame.
    pub conv: Conv,
    window: Window,
    extents: Extents,
    slides: Vec<Slide>,
}

impl Frame {
    /// There is none unless it is needed.
    pub fn new(
        conv: &Conv,
        lowering: &Lowering<'_>,
        image: &View,
        kernel: &[usize],
    ) -> Result<Option<Self>> {
        let extents = lowering.extents(0);
        if conv.window.output_shape.is_empty() || extents.0.iter().all(|own| own.0 < 2) {
            return Ok(None);
        }
        let slides = conv.window.slides(&image.shape()[2..], kernel)?;
        let whole = |own: &Slide| own.output + (own.pads[0] + own.pads[1]) as usize;
        let window =
            Window { output_shape: slides.iter().map(whole).collect(), ..conv.window.clone() };
        Ok(Some(Self {
            conv: Conv { window, ..conv.clone() },
            window: conv.window.clone(),
            extents,
            slides,
        }))
    }

    /// Puts a view that is shaped like the result where that lies in the frame.
    pub fn place(&self, lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
        self.moved(lowering, view, self.conv.window.output_shape.iter().copied(), 1)
    }

    /// Cuts the result out.
    pub fn crop(&self, lowering: &mut Lowering<'_>, whole: &View) -> Result<View> {
        self.moved(lowering, whole, self.slides.iter().map(|own| own.output), -1)
    }

    fn moved(
        &self,
        lowering: &mut Lowering<'_>,
        view: &View,
        sizes: impl Iterator<Item = usize>,
        sign: i64,
    ) -> Result<View> {
        let (window, extents, slides) =
            (self.window.clone(), self.extents.clone(), self.slides.clone());
        let start = move |io: &Io<'_>, axis: usize| match axis.checked_sub(2) {
            Some(along) => Ok(sign * window.during(io, &extents, &slides, along)?.pads[0]),
            None => Ok(0),
        };
        let shape = Sizes::from_iter(view.shape()[..2].iter().copied().chain(sizes));
        let zero = padding::zero(lowering, view)?;
        padding::moved(lowering, view, (&shape, &zero), start)
    }
}
