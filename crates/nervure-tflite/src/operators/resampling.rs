//! Operators that move blocks of an image's pixels to or from its channels or its batch.

use nervure_graph::TensorId;
use nervure_tensor::{Result, ensure};

use super::slicing::{padded, pairs};
use super::spatial::{channels_last, channels_second};
use super::{Family, Results};
use crate::translator::{Call, Size, Translator, emit};

pub const ALL: Family = &[
    ("BATCH_TO_SPACE_ND", batch_to_space),
    ("DEPTH_TO_SPACE", |t, call| regroup(t, call, "DepthToSpace")),
    ("SPACE_TO_BATCH_ND", space_to_batch),
    ("SPACE_TO_DEPTH", |t, call| regroup(t, call, "SpaceToDepth")),
];

fn regroup<'a>(t: &mut Translator<'a>, call: &Call<'a>, key: &str) -> Results {
    let image = channels_second(t, call.input(0)?, 4)?;
    let result = emit!(t, key, [&image], blocksize = call.int("block_size"));
    channels_last(t, result, 4)
}

/// The operands of a move between space and batch.
struct Blocks {
    /// The block's size along each spatial axis.
    block: Vec<i64>,
    /// The padding or cropping at both ends of each spatial axis.
    amounts: Vec<[Size; 2]>,
    /// The input's shape.
    sizes: Vec<Size>,
}

fn blocks(t: &mut Translator<'_>, call: &Call<'_>) -> Result<Blocks> {
    let [x, block, amounts] = call.exactly()?;
    let block = t.known(block, "a block")?;
    let rank = x.known_rank().unwrap_or(block.len() + 2);
    let fits = rank == block.len() + 2 && block.iter().all(|&size| size > 0);
    ensure!(fits, InvalidModel, "blocks of {block:?} don't fit {rank} axes");
    let sizes = (0..rank).map(|axis| t.extent(x, axis)).collect::<Result<_>>()?;
    Ok(Blocks { block, amounts: pairs(t, amounts, rank - 2)?, sizes })
}

fn space_to_batch(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (Blocks { block, amounts, sizes }, none) = (blocks(t, call)?, [[Size::Known(0); 2]]);
    let image = padded(t, call, &[&none[..], &amounts, &none].concat(), None)?;
    let (mut apart, mut merged) = (vec![sizes[0]], vec![sizes[0]]);
    for ((&block, [before, after]), &size) in block.iter().zip(amounts).zip(&sizes[1..]) {
        let added = t.calculate("Add", before, after)?;
        let whole = t.calculate("Add", size, added)?;
        let count = t.calculate("Div", whole, block)?;
        apart.extend([count, block.into()]);
        merged[0] = t.calculate("Mul", merged[0], block)?;
        merged.push(count);
    }
    let axes = 0..block.len() as i64;
    let (within, across) =
        (axes.clone().map(|axis| 2 * axis + 2), axes.clone().map(|axis| 2 * axis + 1));
    let order = within.chain([0]).chain(across).chain([2 * axes.end + 1]);
    Ok(vec![shuffled(t, image, [apart, merged], order.collect(), sizes[sizes.len() - 1])?])
}

fn batch_to_space(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let Blocks { block, amounts, sizes } = blocks(t, call)?;
    let (mut merged, mut ends) = (vec![sizes[0]], Vec::new());
    for ((&block, &[_, after]), &size) in block.iter().zip(&amounts).zip(&sizes[1..]) {
        let whole = t.calculate("Mul", size, block)?;
        merged[0] = t.calculate("Div", merged[0], block)?;
        merged.push(whole);
        ends.push(t.calculate("Sub", whole, after)?);
    }
    let count = block.len();
    let apart =
        block.into_iter().map(Size::Known).chain([merged[0]]).chain(sizes[1..=count].to_vec());
    let (channels, count) = (sizes[count + 1], count as i64);
    let paired = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let order = [count].into_iter().chain(paired).chain([2 * count + 1]).collect();
    let whole = shuffled(t, call.input(0)?.tensor, [apart.collect(), merged], order, channels)?;
    let starts = t.list(amounts.iter().map(|&[before, _]| before))?;
    Ok(vec![emit!(t, "Slice", [whole, starts, t.list(ends)?, Vec::from_iter(1..=count)])])
}

/// Reshapes an image to split its axes, transposes it, and reshapes it again. Its channels stay last.
fn shuffled(
    t: &mut Translator<'_>,
    image: TensorId,
    shapes: [Vec<Size>; 2],
    order: Vec<i64>,
    channels: Size,
) -> Result<TensorId> {
    let [apart, merged] = shapes.map(|shape| t.list(shape.into_iter().chain([channels])));
    let permuted = emit!(t, "Transpose", [emit!(t, "Reshape", [image, apart?])], perm = order);
    Ok(emit!(t, "Reshape", [permuted, merged?]))
}
