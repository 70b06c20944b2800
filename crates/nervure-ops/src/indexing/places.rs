//! Reading and writing a flat table of equal entries.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, Evaluator, Extents, Lowering, Operands, Results, View};
use nervure_kernels::copy;
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Error, Result, Tensor, TensorView, bail, ensure, error};

use crate::emit;
use crate::emit::Number;
use crate::emit::with_number;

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

/// Takes the entries of `entry` elements at the dense `i64` `places`, as a tensor of `shape`.
pub fn gather(
    lowering: &mut Lowering<'_>,
    table: &View,
    entry: usize,
    places: &View,
    shape: &[usize],
) -> Result<View> {
    let (table, result) = (lowering.dense(table)?, lowering.buffer(table.dtype(), shape)?);
    let (entries, bytes) = (table.elements() / entry.max(1), entry * table.dtype().size());
    lowering.step("gather", 4 * result.elements(), [&table, places], [&result], move |io| {
        copy::gather::<i64>(io.input(0), entries, bytes, io.input(1), io.output(0))
            .map_err(|index| out_of_range(index, entries))
    });
    Ok(result)
}

/// Replaces each index by that entry of a table's first axis. No index may be negative.
/// The indices come with the position of the input whose margins they have, if any.
pub fn look_up(
    lowering: &mut Lowering<'_>,
    (table, extents): (&View, &Extents),
    (indices, like): (&View, Option<usize>),
) -> Result<View> {
    let mut are_real = lowering.constant(Tensor::scalar(1i64))?;
    if let Some(position) = like {
        are_real =
            emit::with_margins(lowering, (&are_real.broadcast(indices.shape()), position), 0.0)?;
    }
    let entries = emit::count(lowering, (table, extents), &[0], 1, DType::I64)?;
    let indices = emit::cast(lowering, indices, DType::I64)?;
    let places = emit::zip(
        lowering,
        "check indices".into(),
        [&indices, &entries, &are_real],
        (DType::I64, indices.shape()),
        |[index, entries, is_real]: [i64; 3]| match (0..entries).contains(&index) {
            _ if is_real == 0 => Ok(0),
            true => Ok(index),
            false => Err(out_of_range(index, entries as usize)),
        },
    )?;
    let entry = &table.shape()[1..];
    gather(lowering, table, entry.iter().product(), &places, &[indices.shape(), entry].concat())
}

/// How a scatter's update meets what is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    Replace,
    By(Binary),
    /// What is there counts as one more update. Integers round down.
    Mean,
}

impl Merge {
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
pub enum Writer {
    Replace,
    By(Combine, Binary),
    Mean(Average),
}

type Combine = fn(Binary, &[u8], &mut [u8]);
type Average = fn(&[u8], &[i64], &mut [u8]);

impl Writer {
    pub fn new(merge: Merge, dtype: DType) -> Result<Self> {
        Ok(match (dtype, merge) {
            (_, Merge::Replace) => Self::Replace,
            (DType::Bool, Merge::By(Binary::Add)) => Self::By(combine::<u8>, Binary::Max),
            (DType::Bool, Merge::By(op)) => Self::By(combine::<u8>, op),
            (_, Merge::By(op)) => Self::By(with_number!(dtype, T => combine::<T>), op),
            (_, Merge::Mean) => Self::Mean(with_number!(dtype, T => average::<T>)),
        })
    }

    /// What [`scatter`] does. A mean needs `order` to be at least as long as `places`.
    pub fn run(
        self,
        [table, updates]: [&[u8]; 2],
        places: &[i64],
        order: &mut [i64],
        target: &mut [u8],
    ) {
        let bytes = updates.len() / places.len().max(1);
        target.copy_from_slice(table);
        match self {
            _ if bytes == 0 => {}
            Self::Replace => copy::scatter(places, bytes, updates, target),
            Self::By(combine, op) => {
                for (&place, update) in places.iter().zip(updates.chunks(bytes)) {
                    combine(op, update, &mut target[place as usize * bytes..][..bytes]);
                }
            }
            Self::Mean(average) => {
                let place = |number: i64| places[number as usize] as usize;
                let order = &mut order[..places.len()];
                order.iter_mut().zip(0..).for_each(|(own, number)| *own = number);
                order.sort_unstable_by_key(|&number| (place(number), number));
                for numbers in order.chunk_by(|&a, &b| place(a) == place(b)) {
                    average(updates, numbers, &mut target[place(numbers[0]) * bytes..][..bytes]);
                }
            }
        }
    }
}

/// The evaluator of an operator that scatters its third input into its first. From the shapes of
/// its three inputs and the indices, `locate` writes the places, and says how many there are.
pub fn scatterer(
    merge: Merge,
    locate: impl Fn([&[usize]; 3], &[i64], &mut [i64]) -> Result<usize> + Send + Sync + 'static,
) -> Evaluator {
    Box::new(move |operands, results, scratch| {
        let (table, given, updates) =
            (operands.tensor(0)?, operands.tensor(1)?, operands.tensor(2)?);
        let (dtype, other) = (table.dtype(), updates.dtype());
        ensure!(dtype == other, InvalidInput, "it mixes {dtype} and {other}");
        let (indices, places) =
            room_to_locate(operands, results, scratch, 1 + usize::from(merge == Merge::Mean))?;
        let count = locate([table.shape(), given.shape(), updates.shape()], indices, places)?;
        let target = results.shaped(0, dtype, table.shape())?;
        let (places, order) = places.split_at_mut(count);
        let (writer, parts) = (Writer::new(merge, dtype)?, [table.as_bytes(), updates.as_bytes()]);
        writer.run(parts, places, order, target);
        Ok(())
    })
}

/// The second input as `i64`s, and room for so many `lists` of a place for each index or tuple.
pub fn room_to_locate<'a>(
    operands: &Operands<'_>,
    results: &Results<'_>,
    scratch: &'a mut Vec<usize>,
    lists: usize,
) -> Result<(&'a [i64], &'a mut [i64])> {
    let given = operands.list(1)?;
    // Tuples may be empty.
    let tuples = operands.tensor(1)?.shape().iter().rev().skip(1).product::<usize>();
    let room = results.borrow(scratch, given.len() + lists * given.len().max(tuples))?;
    let (indices, places) = room.split_at_mut(given.len());
    indices.iter_mut().zip(given).for_each(|(own, index)| *own = index);
    Ok((indices, places))
}

/// Makes the first output what [`gather`] gives.
pub fn gather_now(
    table: TensorView<'_>,
    entry: usize,
    places: &[i64],
    shape: &[usize],
    results: &mut Results<'_>,
) -> Result<()> {
    let (bytes, target) = (entry * table.dtype().size(), results.shaped(0, table.dtype(), shape)?);
    if !target.is_empty() {
        copy::gather(table.as_bytes(), table.as_bytes().len() / bytes, bytes, places, target)
            .expect("the places were checked");
    }
    Ok(())
}

/// Copies a table, then applies each of `updates` in order to the entry at its checked place.
pub fn scatter(
    lowering: &mut Lowering<'_>,
    table: &View,
    places: &View,
    updates: &View,
    merge: Merge,
) -> Result<View> {
    let (writer, count) = (Writer::new(merge, table.dtype())?, places.elements());
    // With nothing to write, no step would check the indices.
    ensure!(
        table.elements() > 0 || updates.elements() == 0,
        InvalidInput,
        "every index is out of range for 0 entries"
    );
    let (table, updates) = (lowering.dense(table)?, lowering.dense(updates)?);
    let outputs = [
        lowering.buffer(table.dtype(), table.shape())?,
        lowering.buffer(DType::I64, &[if merge == Merge::Mean { count } else { 0 }])?,
    ];
    let work = 4 * table.elements() + 16 * updates.elements();
    lowering.step("scatter", work, [&table, places, &updates], &outputs, move |io| {
        writer.run([io.input(0), io.input(2)], io.input(1), io.output(1), io.output(0));
        Ok(())
    });
    let [result, _] = outputs;
    Ok(result)
}

/// Makes an entry the mean of itself and the updates with these numbers.
fn average<T: Number>(updates: &[u8], numbers: &[i64], entry: &mut [u8]) {
    let (updates, entry) = (cast_slice::<_, T>(updates), cast_slice_mut::<_, T>(entry));
    let len = entry.len();
    for (at, own) in entry.iter_mut().enumerate() {
        *own = T::mean(*own, numbers.iter().map(|&number| updates[number as usize * len + at]));
    }
}

fn combine<T: Number>(op: Binary, update: &[u8], entry: &mut [u8]) {
    for (own, &update) in cast_slice_mut::<_, T>(entry).iter_mut().zip(cast_slice(update)) {
        *own = T::combine(op, *own, update);
    }
}
