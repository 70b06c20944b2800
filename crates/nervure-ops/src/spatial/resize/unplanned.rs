//! Resizing between plans.

use bytemuck::{bytes_of, cast_slice_mut};
use nervure_graph::{Dim, Operands, Results};
use nervure_kernels::spatial::Term;
use nervure_tensor::{DType, Result, Shape};

use super::{Resize, SHORTFALL, as_floats, stretches};
use crate::dynamic::Along;
use crate::emit::conversion;
use crate::rules::{self, PerAxis};
use crate::spatial::padding::Mode;

impl Resize {
    pub(super) fn evaluate(
        &self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let dims = |sizes: &[usize]| PerAxis::from_iter(sizes.iter().copied().map(Dim::Known));
        let len = |at| Some(operands.optional(at).map_or(0, |own| own.shape().iter().product()));
        let floats = |at| as_floats(operands.tensor(at)?).map(Some);
        let (input, isa) = (operands.tensor(0)?, results.isa);
        let targets = self.targets_of(
            &dims(input.shape()),
            [2, 3].map(len),
            || floats(2),
            || Ok(Some(dims(&operands.sizes(3)?))),
        )?;
        let crops = rules::settled(self.crops_of(targets.len(), || floats(1))?)?;
        let shape = Shape::collect(targets.iter().map(|(dim, _)| rules::settled(dim.known())))?;
        let (dtype, working) = (input.dtype(), self.working_type(input.dtype())?);
        if shape.elements() == 0 {
            return results.shaped(0, dtype, &shape).map(drop);
        }

        // The room doesn't depend on the crop, and nothing on the way is larger than both ends.
        let (stretches, mut terms) = (stretches(input.shape(), &shape, &targets, crops), 0);
        if stretches.is_empty() {
            return copy_as((dtype, input.as_bytes()), (dtype, results.shaped(0, dtype, &shape)?));
        }
        for &(_, own) in &stretches {
            terms = terms.max(own.output * self.sampling.taps(own, own.output)?);
        }
        let bytes = |sizes: &[usize]| working.size() * sizes.iter().product::<usize>();
        let words = bytes(input.shape()).max(bytes(&shape)).div_ceil(size_of::<Term>());
        let (rest, terms) =
            results.borrow::<Word>(scratch, terms + 2 * words)?.split_at_mut(2 * words);
        let (mut last, mut next) = cast_slice_mut(rest).split_at_mut(words * size_of::<Term>());

        let mut sizes = PerAxis::from_slice(input.shape());
        let mut outside = PerAxis::from_elem([0; 2], sizes.len());
        copy_as((dtype, input.as_bytes()), (working, &mut last[..bytes(&sizes)]))?;
        for (axis, stretch) in stretches {
            let (source, along) =
                (&last[..bytes(&sizes)], Along::new(&sizes, working.size(), axis));
            let inside = self.sampling.inside(stretch)?;
            outside[axis] = [inside.start, stretch.output - inside.end].map(|len| len as i64);
            sizes[axis] = inside.len();
            if let result @ [_, ..] = &mut next[..bytes(&sizes)] {
                self.sampling.apply(
                    isa,
                    (stretch, along, inside),
                    cast_slice_mut(terms),
                    source,
                    result,
                )?;
            }
            std::mem::swap(&mut last, &mut next);
        }
        if *sizes != *shape {
            let (mut room, convert) = ([0u64], conversion(DType::F32, working)?);
            let fill = &mut cast_slice_mut(&mut room)[..working.size()];
            convert(bytes_of(&self.outside), fill);
            Mode::Constant.copy(
                (&sizes, &last[..bytes(&sizes)]),
                &outside,
                fill,
                &mut next[..bytes(&shape)],
            )?;
            last = next;
        }
        let result = &mut last[..bytes(&shape)];
        if dtype.is_integer() && working == DType::F32 {
            for x in cast_slice_mut::<_, f32>(result) {
                *x = match self.sampling.truncates() {
                    true => *x + SHORTFALL.copysign(*x),
                    false => x.round_ties_even(),
                };
            }
        }
        copy_as((working, result), (dtype, results.shaped(0, dtype, &shape)?))
    }
}

/// As large as a [`Term`], and aligned for any element.
type Word = u64;

const _: () = assert!(size_of::<Word>() == size_of::<Term>());

fn copy_as((from, source): (DType, &[u8]), (to, target): (DType, &mut [u8])) -> Result<()> {
    if from == to {
        target.copy_from_slice(source);
        return Ok(());
    }
    conversion(from, to).map(|convert| convert(source, target))
}
