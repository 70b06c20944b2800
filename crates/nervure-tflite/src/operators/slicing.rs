//! Cutting, padding and reversing.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, Shape, bail, ensure};

use super::{Family, Results};
use crate::translator::{Call, Operand, Size, Translator, emit, scalar};

pub const ALL: Family = &[
    ("DYNAMIC_UPDATE_SLICE", update_slice),
    ("MIRROR_PAD", mirror_pad),
    ("PAD", pad),
    ("PADV2", pad),
    ("REVERSE_SEQUENCE", reverse_sequences),
    ("REVERSE_V2", reverse),
    ("SLICE", slice),
    ("STRIDED_SLICE", strided_slice),
];

/// The cut along one axis.
struct Cut {
    axis: i64,
    start: Size,
    end: Size,
    step: i64,
}

fn cut(t: &mut Translator<'_>, x: TensorId, cuts: &[Cut]) -> Result<TensorId> {
    if cuts.is_empty() {
        return Ok(x);
    }
    let starts = t.list(cuts.iter().map(|cut| cut.start))?;
    let ends = t.list(cuts.iter().map(|cut| cut.end))?;
    let (axes, steps): (Vec<_>, Vec<_>) = cuts.iter().map(|cut| (cut.axis, cut.step)).unzip();
    Ok(emit!(t, "Slice", [x, starts, ends, axes, steps]))
}

/// Where a cut that goes all the way starts and ends.
fn whole(step: i64) -> [Size; 2] {
    if step > 0 { [0, i64::MAX] } else { [-1, i64::MIN] }.map(Size::Known)
}

fn slice(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, starts, counts] = call.exactly()?;
    let (starts, counts, mut cuts) = (t.sizes(starts)?, t.sizes(counts)?, Vec::new());
    ensure!(starts.len() == counts.len(), InvalidModel, "its lists differ in length");
    for (axis, (start, count)) in starts.into_iter().zip(counts).enumerate() {
        let end = match count.known() {
            Some(-1) => Size::Known(i64::MAX),
            Some(..-1) => bail!(InvalidModel, "a size is negative"),
            Some(_) => t.calculate("Add", start, count)?,
            // A count of -1 takes the rest of the axis, so it is replaced by a count that is large
            // enough.
            None => {
                let minus_one_or_zero = t.calculate("Min", count, 0)?;
                let excess = t.calculate("Mul", minus_one_or_zero, Shape::MAX_ELEMENTS as i64)?;
                let count = t.calculate("Sub", count, excess)?;
                t.calculate("Add", start, count)?
            }
        };
        let is_past =
            |bound: Size| bound.known().zip(x.size(axis)).is_some_and(|(at, size)| at > size);
        let is_outside = start.is_below(0) || (is_past(end) && count != Size::Known(-1));
        ensure!(!is_outside, InvalidModel, "it reaches outside axis {axis}");
        if [start, end] != whole(1) {
            cuts.push(Cut { axis: axis as i64, start, end, step: 1 });
        }
    }
    Ok(vec![cut(t, x.tensor, &cuts)?])
}

/// `size` if `bound` is negative, and otherwise 0.
fn size_if_negative(t: &mut Translator<'_>, bound: Size, size: Size) -> Result<Size> {
    let excess = t.calculate("Sub", 0, bound)?;
    let raised = t.calculate("Max", excess, 0)?;
    let one_or_zero = t.calculate("Min", raised, 1)?;
    t.calculate("Mul", one_or_zero, size)
}

/// Where a cut starts on an axis of `size`, counted from the front. It is at most one step outside.
fn position(t: &mut Translator<'_>, start: Size, size: Size, step: i64) -> Result<Size> {
    let shift = size_if_negative(t, start, size)?;
    let from_front = t.calculate("Add", start, shift)?;
    let least = -i64::from(step < 0);
    let (raised, most) = (t.calculate("Max", from_front, least)?, t.calculate("Add", size, least)?);
    t.calculate("Min", raised, most)
}

/// Each entry of its lists is a range, one position, a new axis, or an ellipsis for all other axes.
fn strided_slice(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, starts, ends, steps] = call.exactly()?;
    let (starts, ends, steps) = (t.sizes(starts)?, t.sizes(ends)?, t.known(steps, "steps")?);
    let count = steps.len();
    ensure!([starts.len(), ends.len()] == [count; 2], InvalidModel, "its lists differ in length");
    ensure!(count <= 32, InvalidModel, "its lists are longer than its masks");
    let has = |mask: &str, entry: usize| call.int(mask) >> entry & 1 == 1;
    let ellipsis = (0..count).find(|&entry| has("ellipsis_mask", entry));
    let is_new = |entry| has("new_axis_mask", entry) && Some(entry) != ellipsis;
    let is_position = |entry| has("shrink_axis_mask", entry) && !is_new(entry);
    // An entry's axis, among those for which `counts` holds. Past an ellipsis it is from the end.
    let axis = |entry: usize, counts: &dyn Fn(usize) -> bool| match ellipsis {
        Some(at) if entry > at => -((entry..count).filter(|&other| counts(other)).count() as i64),
        _ => (0..entry).filter(|&other| counts(other)).count() as i64,
    };

    let (mut x, operand) = (x.tensor, x);
    let (mut cuts, mut dropped, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for entry in (0..count).filter(|&entry| Some(entry) != ellipsis) {
        if is_new(entry) {
            added.push(axis(entry, &|other| !is_position(other)));
            continue;
        }
        let (axis, step) = (axis(entry, &|other| !is_new(other)), steps[entry]);
        let [mut start, mut end] = whole(step);
        if !has("begin_mask", entry) {
            start = starts[entry];
        }
        if is_position(entry) {
            dropped.push(axis);
            match start {
                Size::Known(at) => {
                    let end = if at == -1 { i64::MAX } else { at.saturating_add(1) };
                    cuts.push(Cut { axis, start, end: end.into(), step: 1 });
                }
                Size::Computed(at) => x = emit!(t, "Gather", [x, at], axis = axis),
            }
            continue;
        }
        if !has("end_mask", entry) {
            end = ends[entry];
            if call.flag("offset") {
                let size = t.signed_extent(operand, axis)?;
                let origin = position(t, start, size, step)?;
                end = t.calculate("Add", origin, end)?;
                // An end that lies before the first position mustn't count from the last.
                let shift = size_if_negative(t, end, size)?;
                end = t.calculate("Sub", end, shift)?;
            }
        }
        // When stepping backward from before the first position, ONNX would still take that
        // position. An end of 0 prevents it.
        if step < 0 && start.known().is_none_or(|start| start < -1) {
            let size = t.signed_extent(operand, axis)?;
            let first = position(t, start, size, step)?;
            let minus_one_or_zero = t.calculate("Min", first, 0)?;
            let is_within = t.calculate("Add", minus_one_or_zero, 1)?;
            end = t.calculate("Mul", end, is_within)?;
        }
        if step != 1 || [start, end] != whole(1) {
            cuts.push(Cut { axis, start, end, step });
        }
    }
    x = cut(t, x, &cuts)?;
    for (key, axes) in [("Squeeze", dropped), ("Unsqueeze", added)] {
        if !axes.is_empty() {
            x = emit!(t, key, [x, axes]);
        }
    }
    Ok(vec![x])
}

fn reverse(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([x, axes], [start, end]) = (call.exactly()?, whole(-1));
    let cuts = t.known(axes, "axes")?.into_iter().map(|axis| Cut { axis, start, end, step: -1 });
    Ok(vec![cut(t, x.tensor, &Vec::from_iter(cuts))?])
}

fn reverse_sequences<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [x, lengths] = call.exactly()?;
    let first = [x.axis(call.int("seq_dim"))?, x.axis(call.int("batch_dim"))?];
    let order = Vec::from_iter(
        first.into_iter().chain((0..x.rank()?).filter(|axis| !first.contains(axis))),
    );
    let reversed = emit!(t, "ReverseSequence", [&t.transposed(x, &order)?, t.as_i64(lengths)?]);
    let mut back = Vec::from_iter(0..order.len() as i64);
    back.sort_by_key(|&position| order[position as usize]);
    Ok(vec![emit!(t, "Transpose", [reversed], perm = back)])
}

/// What is added to or taken from the start and the end of each of some axes.
pub fn pairs(t: &mut Translator<'_>, amounts: &Operand<'_>, axes: usize) -> Result<Vec<[Size; 2]>> {
    let sizes = t.sizes(amounts)?;
    let fits = sizes.len() == 2 * axes && !sizes.iter().any(|size| size.is_below(0));
    ensure!(
        fits,
        InvalidModel,
        "it needs two amounts that aren't negative for each of {axes} axes"
    );
    Ok(sizes.as_chunks().0.to_vec())
}

/// The second input, which has a pair for each axis of the first.
fn pair_for_each_axis(t: &mut Translator<'_>, call: &Call<'_>) -> Result<Vec<[Size; 2]>> {
    let (x, amounts) = (call.input(0)?, call.input(1)?);
    let rank = x.rank().or_else(|_| amounts.likely_size(0).map(|rows| rows as usize))?;
    pairs(t, amounts, rank)
}

fn listed(t: &mut Translator<'_>, amounts: &[[Size; 2]]) -> Result<TensorId> {
    t.list([0, 1].into_iter().flat_map(|side| amounts.iter().map(move |pair| pair[side])))
}

/// The first input, padded with `fill`, or by default with its zero point.
pub fn padded(
    t: &mut Translator<'_>,
    call: &Call<'_>,
    amounts: &[[Size; 2]],
    fill: Option<TensorId>,
) -> Result<TensorId> {
    let x = call.input(0)?;
    let zero =
        call.output(0)?.qparams().map(|qparams| scalar(x.dtype, qparams.zero_points[0] as f64));
    let fill = fill.or(zero.transpose()?.map(|zero| t.constant(zero)));
    Ok(emit!(t, "Pad", [x, listed(t, amounts)?, fill]))
}

fn pad(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let amounts = pair_for_each_axis(t, call)?;
    Ok(vec![padded(t, call, &amounts, call.optional(2).map(|fill| fill.tensor))?])
}

fn mirror_pad(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, _] = call.exactly()?;
    let (amounts, mut result) = (pair_for_each_axis(t, call)?, x.tensor);
    match call.text("mode").unwrap_or("REFLECT") {
        "REFLECT" => return Ok(vec![emit!(t, "Pad", [x, listed(t, &amounts)?], mode = "reflect")]),
        mode => ensure!(mode == "SYMMETRIC", Unsupported, "with the mode {mode}"),
    }
    // ONNX has no mode that repeats the edge, so the ends are cut from a reversed copy.
    let padded_axes = (0..).zip(amounts).filter(|(_, pair)| *pair != [Size::Known(0); 2]);
    for (axis, [before, after]) in padded_axes {
        let ([start, end], size) = (whole(-1), t.extent(x, axis as usize)?);
        let fits =
            [before, after].iter().all(|pad| pad.known().is_none_or(|pad| !size.is_below(pad)));
        ensure!(fits, InvalidModel, "it mirrors more than axis {axis} holds");
        let reversed = cut(t, result, &[Cut { axis, start, end, step: -1 }])?;
        let ends = [[t.calculate("Sub", size, before)?, size], [Size::Known(0), after]];
        let [head, tail] =
            ends.map(|[start, end]| cut(t, reversed, &[Cut { axis, start, end, step: 1 }]));
        result = t.concat(vec![head?, result, tail?], axis)?;
    }
    Ok(vec![result])
}

/// The update is scattered, so that no shape depends on its position.
fn update_slice(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, update, starts] = call.exactly()?;
    let (starts, rank) = (t.sizes(starts)?, x.rank().or_else(|_| update.rank())?);
    update.of_rank(rank)?;
    ensure!(starts.len() == rank, InvalidModel, "it needs a start for each of {rank} axes");
    let mut places = t.constant(scalar(DType::I64, 0.0)?);
    for (axis, start) in starts.into_iter().enumerate() {
        let (size, len) = (t.extent(x, axis)?, t.extent(update, axis)?);
        let room = t.calculate("Sub", size, len)?;
        ensure!(!room.is_below(0), InvalidModel, "its update is too large");
        let start = if room == Size::Known(0) { room } else { t.calculate("Min", start, room)? };
        let start = t.calculate("Max", start, 0)?;
        let steps = t.iota(len)?;
        let above = emit!(t, "Mul", [emit!(t, "Unsqueeze", [places, [-1]]), t.list([size])?]);
        places = emit!(t, "Add", [emit!(t, "Add", [above, steps]), t.list([start])?]);
    }
    let [all, places, new] = [x.tensor, places, update.tensor]
        .map(|tensor| -> Result<_> { Ok(emit!(t, "Reshape", [tensor, [-1]])) });
    let updated = emit!(t, "ScatterElements", [all?, places?, new?]);
    Ok(vec![emit!(t, "Reshape", [updated, emit!(t, "Shape", [x])])])
}
