//! A key-value cache in which each row of the batch has a length of its own.

use nervure_exec::{Geometry, Needs, Shapes, Size, sizes};
use nervure_graph::{Lowering, View, Work};
use nervure_tensor::{DType, Result, ensure};

use super::heads::{row_start, with_dense_rows};
use crate::emit;

/// Where a run's tokens go in a cache.
pub struct Placement {
    /// Each token's position, as dense `i64`s of `[batch, steps]`.
    pub positions: View,
    /// The length of the old cache.
    cached: Size,
    /// The old and new tokens of the longest row.
    total: Size,
}

impl Placement {
    /// `last` has the position of each row's last token. A first prompt starts at 0 whatever that says,
    /// since its shorter rows are padded at their ends.
    pub fn new(
        lowering: &mut Lowering<'_>,
        last: &View,
        [batch, steps]: [&Size; 2],
        cached: Size,
        total: Size,
    ) -> Result<Self> {
        let last = emit::dense_as(lowering, last, DType::I32)?;
        let positions = lowering.buffer(DType::I64, &sizes![batch, steps])?;
        let resize = |shapes: &Shapes<'_>, _| {
            Ok(([0, 1, 2].map(|position| shapes.size(position)), Needs::whole(Work::PerElement(4))))
        };
        let sizes = [steps.clone(), cached.clone(), total.clone()];
        lowering.open_step("positions", [&last], [&positions], &sizes, resize, |&[steps, cached, total], io| {
            let rows = io.output::<i64>(0).chunks_exact_mut(steps as usize);
            for (&last, row) in io.input::<i32>(0).iter().zip(rows) {
                let tokens = if total == steps { steps } else { i64::from(last) + 1 };
                let most = total.min(cached + steps);
                ensure!((steps..=most).contains(&tokens), InvalidInput, "a row has {tokens} tokens in all, but its cache and its new tokens allow {steps} to {most}");
                row.iter_mut().zip(tokens - steps..).for_each(|(slot, position)| *slot = position);
            }
            Ok(())
        });
        Ok(Self { positions, cached, total })
    }

    /// The old cache with the new keys or values in their places, and zeros after those.
    pub fn cache(
        &self,
        lowering: &mut Lowering<'_>,
        old: Option<&View>,
        new: &View,
    ) -> Result<View> {
        let (Self { positions, cached, total }, mut dims) = (self, new.dims().to_vec());
        let mut inputs = vec![with_dense_rows(lowering, new)?, positions.clone()];
        let cache = match old.and_then(|old| lowering.plan().extend_state(old, 2, &dims[2])) {
            Some(state) => {
                dims[2] = cached + &dims[2];
                let message = "a cache that is fed back comes to {} tokens, but the inputs say {}";
                let fits = dims[2].equals(total).is_required(message, [&dims[2], total]);
                ensure!(
                    fits,
                    InvalidModel,
                    "a cache that is fed back comes to {} tokens, but the inputs say {}",
                    dims[2].example(),
                    total.example()
                );
                state.with_axes(dims.into(), state.open_strides().into())
            }
            None => {
                inputs.extend(old.map(|old| with_dense_rows(lowering, old)).transpose()?);
                dims[2] = total.at_least(cached);
                lowering.buffer(DType::F32, &dims)?
            }
        };
        let copies = inputs.len() > 2;
        let resize = move |shapes: &Shapes<'_>| {
            let writer = Writer {
                new: shapes.input(0),
                old: copies.then(|| shapes.input(2)),
                cache: shapes.output(0),
            };
            let work = 4 * if copies { &writer.cache } else { &writer.new }.elements();
            Ok((writer, Needs::whole(work)))
        };
        lowering.resizable_step("write cache", &inputs, [&cache], resize, move |writer, io| {
            writer.run(
                io.input(0),
                io.input(1),
                if copies { io.input(2) } else { &[] },
                io.output(0),
            );
            Ok(())
        });
        Ok(cache)
    }
}

struct Writer {
    new: Geometry,
    /// The old cache, unless it is in place.
    old: Option<Geometry>,
    cache: Geometry,
}

impl Writer {
    fn run(&self, new: &[f32], positions: &[i64], old: &[f32], cache: &mut [f32]) {
        let ([batch, heads, len, width], steps) = (self.cache.last(), self.new.shape[2]);
        let cached = self.old.as_ref().map_or(0, |old| old.shape[2]);
        for (row, head) in (0..batch).flat_map(|row| (0..heads).map(move |head| (row, head))) {
            // With no new tokens, the cache stays as it is.
            let first = match positions.get(row * steps) {
                Some(&first) => first as usize,
                None if self.old.is_some() => cached,
                None => continue,
            };
            for position in if self.old.is_some() { 0 } else { first }..len {
                let target = &mut cache[row_start(&self.cache, [row, head, position])..][..width];
                let source = match (position.checked_sub(first), &self.old) {
                    (None, Some(geometry)) => &old[row_start(geometry, [row, head, position])..],
                    (Some(step), _) if step < steps => {
                        &new[row_start(&self.new, [row, head, step])..]
                    }
                    _ => {
                        target.fill(0.0);
                        continue;
                    }
                };
                target.copy_from_slice(&source[..width]);
            }
        }
    }
}
