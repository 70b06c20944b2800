//! Reading and writing a flat table of equal entries.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Attributes, Evaluator, Lowering, Operands, Results, View};
use nervure_kernels::copy;
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Error, Result, TensorView, bail, ensure, error};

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
pub fn look_up(lowering: &mut Lowering<'_>, table: &View, indices: &View) -> Result<View> {
    let (indices, entries) = (emit::cast(lowering, indices, DType::I64)?, table.shape()[0]);
    let places = emit::zip(
        lowering,
        "check indices".into(),
        [&indices],
        (DType::I64, indices.shape()),
        move |[index]: [i64; 1]| {
            if (0..entries as i64).contains(&index) {
                Ok(index)
            } else {
                Err(out_of_range(index, entries))
            }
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
pub struct Writer(Option<(Combine, Binary)>);

impl Writer {
    /// There is none for a mean.
    pub fn new(merge: Merge, dtype: DType) -> Result<Option<Self>> {
        Ok(Some(Self(match (dtype, merge) {
            (_, Merge::Mean) => return Ok(None),
            (_, Merge::Replace) => None,
            (DType::Bool, Merge::By(Binary::Add)) => Some((combine::<u8>, Binary::Max)),
            (DType::Bool, Merge::By(op)) => Some((combine::<u8>, op)),
            (_, Merge::By(op)) => Some((with_number!(dtype, T => combine::<T>), op)),
        })))
    }

    /// What [`scatter`] does.
    pub fn run(self, table: &[u8], places: &[i64], updates: &[u8], target: &mut [u8]) {
        let bytes = updates.len() / places.len().max(1);
        target.copy_from_slice(table);
        let Some((combine, op)) = self.0 else {
            return copy::scatter(places, bytes, updates, target);
        };
        for (&place, update) in places.iter().zip(updates.chunks(bytes.max(1))) {
            combine(op, update, &mut target[place as usize * bytes..][..bytes]);
        }
    }
}

/// The evaluator of an operator that scatters its third input into its first. From the shapes of
/// its three inputs and the indices, `locate` writes the places, and says how many there are.
pub fn scatterer(
    merge: Merge,
    locate: impl Fn([&[usize]; 3], &[i64], &mut [i64]) -> Result<usize> + Send + Sync + 'static,
) -> Option<Evaluator> {
    (merge != Merge::Mean).then_some(())?;
    Some(Box::new(move |operands, results, scratch| {
        let (table, given, updates) =
            (operands.tensor(0)?, operands.tensor(1)?, operands.tensor(2)?);
        let (dtype, other) = (table.dtype(), updates.dtype());
        ensure!(dtype == other, InvalidInput, "it mixes {dtype} and {other}");
        let (indices, places) = room_to_locate(operands, results, scratch)?;
        let count = locate([table.shape(), given.shape(), updates.shape()], indices, places)?;
        let target = results.shaped(0, dtype, table.shape())?;
        let writer = Writer::new(merge, dtype)?.expect("it takes no mean");
        writer.run(table.as_bytes(), &places[..count], updates.as_bytes(), target);
        Ok(())
    }))
}

/// The second input as `i64`s, and room for as many places as it has indices or tuples.
pub fn room_to_locate<'a>(
    operands: &Operands<'_>,
    results: &Results<'_>,
    scratch: &'a mut Vec<usize>,
) -> Result<(&'a [i64], &'a mut [i64])> {
    let given = operands.list(1)?;
    // Tuples may be empty.
    let tuples = operands.tensor(1)?.shape().iter().rev().skip(1).product::<usize>();
    let room = results.borrow(scratch, given.len() + given.len().max(tuples))?;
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
    let dtype = table.dtype();
    let Some(writer) = Writer::new(merge, dtype)? else {
        return means(lowering, table, places, updates);
    };
    let (table, updates) = (lowering.dense(table)?, lowering.dense(updates)?);
    let result = lowering.buffer(dtype, table.shape())?;
    let work = 4 * result.elements() + 16 * updates.elements();
    lowering.step("scatter", work, [&table, places, &updates], [&result], move |io| {
        writer.run(io.input(0), io.input(1), io.input(2), io.output(0));
        Ok(())
    });
    Ok(result)
}

fn means(lowering: &mut Lowering<'_>, table: &View, places: &View, updates: &View) -> Result<View> {
    let (dtype, shape, add) = (table.dtype(), table.shape(), Merge::By(Binary::Add));
    // The sums of narrow integers need room.
    let wide = if dtype.is_integer() && dtype != DType::U64 { DType::I64 } else { dtype };
    let (table, updates) =
        (emit::cast(lowering, table, wide)?, emit::cast(lowering, updates, wide)?);
    let sums = scatter(lowering, &table, places, &updates, add)?;
    let first = emit::filled(lowering, wide, 1.0, shape)?;
    let ones = emit::filled(lowering, wide, 1.0, updates.shape())?;
    let operands = [&sums, &scatter(lowering, &first, places, &ones, add)?];
    let means = match wide {
        DType::I64 => {
            emit::zip(lowering, "mean".into(), operands, (wide, shape), |[sum, count]: [i64; 2]| {
                Ok(sum.div_euclid(count))
            })
        }
        _ => emit::scalar_arithmetic(lowering, Binary::Div, operands, shape),
    }?;
    emit::cast(lowering, &means, dtype)
}

type Combine = fn(Binary, &[u8], &mut [u8]);

fn combine<T: Number>(op: Binary, update: &[u8], entry: &mut [u8]) {
    for (own, &update) in cast_slice_mut::<_, T>(entry).iter_mut().zip(cast_slice(update)) {
        *own = T::combine(op, *own, update);
    }
}
