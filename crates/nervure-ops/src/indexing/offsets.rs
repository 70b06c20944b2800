//! Reading and writing a flat table of equal entries.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_exec::{Needs, Shapes, Size, sizes};
use nervure_graph::{Attributes, Lowering, View, Work};
use nervure_kernels::copy;
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Error, Result, bail, ensure, error};

use crate::emit::{self, Number, with_number};

pub fn out_of_range(index: i64, entries: usize) -> Error {
    error!(InvalidInput, "index {index} is out of range for {entries} entries")
}

/// The position that an index names. A negative one counts from the end.
#[inline]
pub fn resolve(index: i64, entries: usize) -> Result<usize> {
    let position = if index < 0 { index + entries as i64 } else { index };
    usize::try_from(position)
        .ok()
        .filter(|&position| position < entries)
        .ok_or_else(|| out_of_range(index, entries))
}

/// Takes the entries of `entry` elements at the dense `i64` `offsets`, as a tensor of `shape`.
pub fn gather(
    lowering: &mut Lowering<'_>,
    table: &View,
    entry: &Size,
    offsets: &View,
    shape: &[Size],
) -> Result<View> {
    let (table, result) = (lowering.dense(table)?, lowering.buffer(table.dtype(), shape)?);
    let size = table.dtype().size();
    let resize = move |shapes: &Shapes<'_>, _| {
        let entry = shapes.size(0) as usize;
        Ok(([shapes.input(0).elements() / entry, entry * size], Needs::whole(Work::PerElement(4))))
    };
    lowering.open_step(
        "gather",
        [&table, offsets],
        [&result],
        std::slice::from_ref(entry),
        resize,
        |&[entries, bytes], io| {
            copy::gather::<i64>(io.input(0), entries, bytes, io.input(1), io.output(0))
                .map_err(|index| out_of_range(index, entries))
        },
    );
    Ok(result)
}

/// Replaces each index by that entry of a table's first axis. No index may be negative.
pub fn look_up(lowering: &mut Lowering<'_>, table: &View, indices: &View) -> Result<View> {
    let (entries, entry) = table.dims().split_first().expect("a table has an axis");
    let wide = emit::cast(lowering, indices, DType::I64)?;
    let inputs = [&wide, &emit::number_of(lowering, entries, DType::I64)?];
    let check = |[index, entries]: [i64; 2]| match (0..entries).contains(&index) {
        true => Ok(index),
        false => Err(out_of_range(index, entries as usize)),
    };
    let offsets =
        emit::zip(lowering, "check indices".into(), inputs, (DType::I64, indices.dims()), check)?;
    gather(lowering, table, &entry.iter().product(), &offsets, &[indices.dims(), entry].concat())
}

/// How a scatter combines an update with the existing value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScatterMode {
    Replace,
    By(Binary),
    /// The existing value counts as one more update. Integers round down.
    Mean,
}

impl ScatterMode {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(match attributes.take::<String>("reduction")?.as_deref() {
            None | Some("none") => Self::Replace,
            Some("add") => Self::By(Binary::Add),
            Some("mul") => Self::By(Binary::Mul),
            Some("min") => Self::By(Binary::Min),
            Some("max") => Self::By(Binary::Max),
            Some("mean") => Self::Mean,
            Some(other) => bail!(Unsupported, "with `reduction` = {other:?}"),
        })
    }
}

/// Applies updates one at a time.
#[derive(Clone, Copy)]
enum Writer {
    Replace,
    By(Combine, Binary),
    Mean(Average),
}

type Combine = fn(Binary, &[i64], &[u8], &mut [u8]);
type Average = fn(&[u8], &[i64], &mut [u8]);

impl Writer {
    fn new(merge: ScatterMode, dtype: DType) -> Result<Self> {
        Ok(match (dtype, merge) {
            (_, ScatterMode::Replace) => Self::Replace,
            (DType::Bool, ScatterMode::By(Binary::Add)) => Self::By(combine::<u8>, Binary::Max),
            (DType::Bool, ScatterMode::By(op)) => Self::By(combine::<u8>, op),
            (_, ScatterMode::By(op)) => Self::By(with_number!(dtype, T => combine::<T>), op),
            (_, ScatterMode::Mean) => Self::Mean(with_number!(dtype, T => average::<T>)),
        })
    }

    /// The loop of [`scatter`]. For a mean, `order` is scratch space at least as long as `offsets`.
    fn run(
        self,
        [table, updates]: [&[u8]; 2],
        offsets: &[i64],
        order: &mut [i64],
        target: &mut [u8],
    ) {
        let bytes = updates.len() / offsets.len().max(1);
        target.copy_from_slice(table);
        match self {
            _ if bytes == 0 => {}
            Self::Replace => copy::scatter(offsets, bytes, updates, target),
            Self::By(combine, op) => combine(op, offsets, updates, target),
            Self::Mean(average) => {
                let offset = |number: i64| offsets[number as usize] as usize;
                let order = &mut order[..offsets.len()];
                order.iter_mut().zip(0..).for_each(|(slot, number)| *slot = number);
                order.sort_unstable_by_key(|&number| (offset(number), number));
                for numbers in order.chunk_by(|&a, &b| offset(a) == offset(b)) {
                    average(updates, numbers, &mut target[offset(numbers[0]) * bytes..][..bytes]);
                }
            }
        }
    }
}

/// Copies a table, then applies each of `updates` in order to the entry at its checked offset.
pub fn scatter(
    lowering: &mut Lowering<'_>,
    table: &View,
    offsets: &View,
    updates: &View,
    merge: ScatterMode,
) -> Result<View> {
    let (writer, count) = (Writer::new(merge, table.dtype())?, offsets.count());
    // With nothing to write, no step would check the indices.
    ensure!(
        !table.is_empty() || updates.elements() == 0,
        InvalidInput,
        "every index is out of range for 0 entries"
    );
    let (table, updates) = (lowering.dense(table)?, lowering.dense(updates)?);
    let result = lowering.buffer(table.dtype(), table.dims())?;
    let order_len = count * usize::from(merge == ScatterMode::Mean);
    let order = lowering.buffer(DType::I64, &sizes![order_len])?;
    let resize = |shapes: &Shapes<'_>| {
        Ok(((), Needs::whole(4 * shapes.input(0).elements() + 16 * shapes.input(2).elements())))
    };
    let (inputs, outputs) = ([&table, offsets, &updates], [&result, &order]);
    lowering.resizable_step("scatter", inputs, outputs, resize, move |(), io| {
        writer.run([io.input(0), io.input(2)], io.input(1), io.output(1), io.output(0));
        Ok(())
    });

    Ok(result)
}

/// Makes an entry the mean of itself and the updates with these numbers.
fn average<T: Number>(updates: &[u8], numbers: &[i64], entry: &mut [u8]) {
    let (updates, entry) = (cast_slice::<_, T>(updates), cast_slice_mut::<_, T>(entry));
    let len = entry.len();
    for (at, value) in entry.iter_mut().enumerate() {
        *value = T::mean(*value, numbers.iter().map(|&number| updates[number as usize * len + at]));
    }
}

/// Combines each update with the entry at its offset.
fn combine<T: Number>(op: Binary, offsets: &[i64], updates: &[u8], target: &mut [u8]) {
    let (updates, target) = (cast_slice::<_, T>(updates), cast_slice_mut::<_, T>(target));
    let len = updates.len() / offsets.len();
    if op == Binary::Add && len == 1 {
        for (&offset, &new) in offsets.iter().zip(updates) {
            target[offset as usize] = T::combine(Binary::Add, target[offset as usize], new);
        }
        return;
    }
    for (&offset, update) in offsets.iter().zip(updates.chunks_exact(len)) {
        let pairs = target[offset as usize * len..][..len].iter_mut().zip(update);
        match op {
            // With the operation known, the loop is vectorised.
            Binary::Add => {
                pairs.for_each(|(value, &new)| *value = T::combine(Binary::Add, *value, new))
            }
            _ => pairs.for_each(|(value, &new)| *value = T::combine(op, *value, new)),
        }
    }
}
