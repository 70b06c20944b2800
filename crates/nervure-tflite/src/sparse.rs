//! Weights that are stored without their zeros.
//!
//! Some of a tensor's axes are cut into blocks, which adds an axis for each. The axes are then walked
//! in a stated order. Each level of the walk has either every position, or a list of those in use.

use nervure_tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::file::index;
use crate::flatbuffer::Table;

pub struct Sparsity {
    /// The axis of each level.
    order: Vec<i32>,
    /// The tensor's axis that each added one was cut from.
    blocked: Vec<i32>,
    levels: Vec<Level>,
}

enum Level {
    Dense(usize),
    /// Compressed rows: entry `i` of the level above has `positions[runs[i]..runs[i + 1]]`.
    Listed {
        runs: Vec<usize>,
        positions: Vec<usize>,
    },
}

impl Sparsity {
    pub fn decode(table: Table<'_>) -> Result<Self> {
        let level = |level: Table<'_>| {
            Ok(match level.get::<i8>(0)? {
                0 => Level::Dense(level.get::<u32>(1)? as usize),
                _ => Level::Listed { runs: indices(level, 2)?, positions: indices(level, 4)? },
            })
        };
        let levels = table.each(2, "sparse axis", level)?;
        Ok(Self { order: table.list(0)?, blocked: table.list(1)?, levels })
    }

    /// The dense tensor, from the bytes of the elements that are stored.
    pub fn expand(&self, dtype: DType, shape: &[usize], stored: &[u8]) -> Result<Tensor> {
        let (size, mut dense) = (dtype.size(), Tensor::zeros(dtype, shape)?);
        let places = self.places(shape)?;
        let (given, needed) = (stored.len() / size, places.len());
        ensure!(given >= needed, InvalidModel, "it stores {given} elements, but lists {needed}");
        let target = dense.bytes_mut()?;
        for (place, element) in places.into_iter().zip(stored.chunks(size)) {
            target[place * size..][..size].copy_from_slice(element);
        }
        Ok(dense)
    }

    /// The size of each level, and how far a step along it moves in the dense tensor.
    fn steps(&self, shape: &[usize]) -> Result<Vec<(usize, usize)>> {
        let (rank, mut sorted) = (shape.len(), self.order.clone());
        sorted.sort_unstable();
        let count = rank + self.blocked.len();
        ensure!(
            self.levels.len() == count && sorted.into_iter().eq(0..count as i32),
            InvalidModel,
            "its sparse axes don't match its shape"
        );
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut axes = Vec::from_iter((0..rank).map(|axis| (shape[axis], stride(axis))));
        for (added, &axis) in (rank as i32..).zip(&self.blocked) {
            let axis = index(axis, rank, "axis")?;
            let (size, stride) = axes[axis];
            let level = self.order.iter().zip(&self.levels).find(|&(&axis, _)| axis == added);
            match level {
                Some((_, &Level::Dense(block))) if size.checked_rem(block) == Some(0) => {
                    axes[axis] = (size / block, stride * block);
                    axes.push((block, stride));
                }
                _ => bail!(InvalidModel, "its blocks don't divide axis {axis}"),
            }
        }
        Ok(self.order.iter().map(|&axis| axes[axis as usize]).collect())
    }

    /// Where each stored element goes.
    fn places(&self, shape: &[usize]) -> Result<Vec<usize>> {
        if shape.contains(&0) {
            return Ok(Vec::new());
        }
        let (mut places, misfit) =
            (vec![0], || error!(InvalidModel, "its sparse indices are damaged"));
        for (level, (size, stride)) in self.levels.iter().zip(self.steps(shape)?) {
            let mut below = Vec::new();
            match level {
                Level::Dense(len) if *len == size => {
                    for place in places {
                        below.extend((0..size).map(|position| place + position * stride));
                    }
                }
                Level::Listed { runs, positions } if runs.len() == places.len() + 1 => {
                    for (place, run) in places.into_iter().zip(runs.windows(2)) {
                        let used = positions.get(run[0]..run[1]).filter(|used| used.len() <= size);
                        let used = used
                            .filter(|used| used.iter().all(|&at| at < size))
                            .ok_or_else(misfit)?;
                        below.extend(used.iter().map(|position| place + position * stride));
                    }
                }
                _ => return Err(misfit()),
            }
            places = below;
        }
        Ok(places)
    }
}

/// A list of 32-bit, 16-bit or 8-bit indices. `slot` holds the union's tag, and the next slot the list.
fn indices(table: Table<'_>, slot: usize) -> Result<Vec<usize>> {
    Ok(match (table.get::<u8>(slot)?, table.table(slot + 1)?) {
        (1, Some(list)) => list.list::<u32>(0)?.into_iter().map(|at| at as usize).collect(),
        (2, Some(list)) => list.list::<u16>(0)?.into_iter().map(usize::from).collect(),
        (3, Some(list)) => list.list::<u8>(0)?.into_iter().map(usize::from).collect(),
        _ => bail!(InvalidModel, "it has no indices"),
    })
}
