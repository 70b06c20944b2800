//! The pieces of dot-product attention. Its tensors are `[batch, heads, steps, width]`.

use nervure_exec::{Size, sizes};
use nervure_graph::{Attributes, Dim, Dims, Lowering, Node, TensorType, View};
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::{Formula, emit, rules};

/// Takes the attribute `name`, which is a count. A count of 0 is treated as absent.
pub fn count(attributes: &mut Attributes, name: &str) -> Result<Option<usize>> {
    let count = attributes.take(name)?.map(|count| rules::size(name, count)).transpose()?;
    Ok(count.filter(|&count| count > 0))
}

/// As [`count`], for one that must be given.
pub fn required_count(attributes: &mut Attributes, name: &str) -> Result<usize> {
    count(attributes, name)?.ok_or_else(|| error!(InvalidModel, "`{name}` must be positive"))
}

/// The size of each head, when `heads` of them lie side by side along an axis.
pub fn width(packed: &Dim, heads: usize) -> Result<Dim> {
    let Some(size) = packed.size() else { return Ok(Dim::Unknown) };
    let width = size.over(heads);
    ensure!(
        (&width * heads).merge(&size).is_some(),
        InvalidModel,
        "a width of {packed} doesn't make {heads} heads"
    );
    Ok(width.into())
}

/// The four sizes of an input, which may instead be `[batch, steps, heads * width]`.
pub fn dims(input: &TensorType, heads: Option<usize>) -> Result<[Dim; 4]> {
    match (&input.dims[..], heads) {
        ([batch, steps, packed], Some(heads)) => {
            Ok([batch.clone(), heads.into(), steps.clone(), width(packed, heads)?])
        }
        ([batch, count, steps, width], _)
            if count.merge(&heads.map_or(Dim::Unknown, Dim::Known)).is_some() =>
        {
            Ok([batch, count, steps, width].map(Dim::clone))
        }
        _ => bail!(InvalidModel, "{input} doesn't fit its number of heads"),
    }
}

/// What is known of two sizes that must be equal.
pub fn agreed(what: &str, a: &Dim, b: &Dim) -> Result<Dim> {
    a.merge(b).ok_or_else(|| error!(InvalidModel, "its inputs differ in {what}: {a} and {b}"))
}

/// The shapes that follow from those of the queries, the keys, the values and an optional cache.
pub struct Shapes {
    pub result: [Dim; 4],
    pub keys: [Dim; 4],
    pub values: [Dim; 4],
    pub scores: [Dim; 4],
}

impl Shapes {
    /// The cached keys are the input at `past`, and the cached values are the next input.
    pub fn new(node: &Node<'_>, [q, k, v]: [[Dim; 4]; 3], past: usize) -> Result<Self> {
        let batch = agreed("batch", &q[0], &agreed("batch", &k[0], &v[0])?)?;
        let (groups, mut steps) = (agreed("heads", &k[1], &v[1])?, agreed("length", &k[2], &v[2])?);
        let divides = q[1].size().zip(groups.size()).is_none_or(|(heads, groups)| {
            groups.must_reach(1) && (heads.over(&groups) * groups).merge(&heads).is_some()
        });

        ensure!(divides, InvalidModel, "{} heads can't share {groups}", q[1]);
        ensure!(
            node.has_input(past) == node.has_input(past + 1),
            InvalidModel,
            "it needs both past keys and past values"
        );
        let [batch, groups, cached, key_width] =
            rules::fit(node, past, [batch, groups, Dim::Unknown, agreed("width", &q[3], &k[3])?])?;
        let [batch, groups, cached, value_width] =
            rules::fit(node, past + 1, [batch, groups, cached, v[3].clone()])?;
        if node.has_input(past) {
            steps = cached.plus(&steps);
        }
        let four = |dims: [&Dim; 4]| dims.map(Dim::clone);
        Ok(Self {
            result: four([&batch, &q[1], &q[2], &value_width]),
            keys: four([&batch, &groups, &steps, &key_width]),
            values: four([&batch, &groups, &steps, &value_width]),
            scores: four([&batch, &q[1], &q[2], &steps]),
        })
    }
}

/// The three sizes of a tensor whose heads lie side by side.
pub fn merged_dims([batch, heads, steps, width]: &[Dim; 4]) -> Dims {
    [batch.clone(), steps.clone(), Dim::product([heads, width])].into_iter().collect()
}

/// Reshapes `[batch, steps, heads * width]` to have an axis for the heads. Other ranks pass
/// through.
pub fn split(lowering: &mut Lowering<'_>, view: &View, heads: Option<usize>) -> Result<View> {
    let ([batch, steps, packed], Some(heads)) = (view.dims(), heads) else {
        return Ok(view.clone());
    };
    Ok(lowering.reshape(view, &sizes![batch, steps, heads, packed.over(heads)])?.swapped(1, 2))
}

/// Lays the heads side by side.
pub fn merge(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let dims = view.dims();
    lowering.reshape(&view.swapped(1, 2), &sizes![&dims[0], &dims[2], &dims[1] * &dims[3]])
}

/// Multiplies each head of `a` by its head of `b`, which a group of neighbouring heads may share.
pub fn matmul(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let ([batch, heads, steps, k], [_, groups, _, columns]) = (a.dims(), b.dims()) else {
        unreachable!("both have four axes")
    };
    // The heads of a group make one tall matrix.
    let stacked = lowering.reshape(a, &sizes![batch, groups, heads.over(groups) * steps, k])?;
    let product = emit::matmul(lowering, &stacked, b)?;
    lowering.reshape(&product, &sizes![batch, heads, steps, columns])
}

/// Prepends the cached keys and values, if the inputs at `past` and `past + 1` are given, to the
/// new ones. Also returns the length of the cache.
pub fn after_past(
    lowering: &mut Lowering<'_>,
    past: usize,
    [keys, values]: [View; 2],
) -> Result<([View; 2], Size)> {
    let Some(old) = lowering.optional(past)? else { return Ok(([keys, values], Size::ZERO)) };
    let (cached, values) = (old.dims()[2].clone(), [lowering.input(past + 1)?, values]);
    Ok(([emit::concat(lowering, &[old, keys], 2)?, emit::concat(lowering, &values, 2)?], cached))
}

/// The factor for the scores: the stated one, or else `1 / sqrt(width)`.
pub fn scale(stated: Option<f32>, width: usize) -> f64 {
    stated.map_or(1.0 / (width as f64).sqrt(), f64::from)
}

/// Returns queries × keys, and the formula that scales those to scores.
pub fn scores(
    lowering: &mut Lowering<'_>,
    [queries, keys]: [&View; 2],
    stated: Option<f32>,
) -> Result<(View, Formula)> {
    let factor = stated.map_or_else(|| scale(None, queries.dims()[3].pin()), f64::from);
    Ok((matmul(lowering, queries, &keys.swapped(2, 3))?, Formula::input(0) * factor))
}

/// Where query `i` may see key `j`: where `j - i - offset` is within `reach`, and `j < limit`.
/// The offsets and the limits broadcast to `[batch, 1, 1, 1]`.
pub fn visible(
    lowering: &mut Lowering<'_>,
    [queries, keys]: [&Size; 2],
    reach: [i64; 2],
    [offsets, limits]: [&View; 2],
) -> Result<View> {
    let i = emit::unsqueezed(&emit::counting(lowering, queries)?, 1);
    let j = emit::counting(lowering, keys)?;
    let batch = offsets.dims().first().or(limits.dims().first()).cloned().unwrap_or(Size::ONE);
    let shape = sizes![batch, 1, queries, keys];
    let is_visible = move |[i, j, offset, limit]: [i64; 4]| {
        let ahead = (j - i).saturating_sub(offset);
        Ok(u8::from((reach[0] <= ahead) & (ahead <= reach[1]) & (j < limit)))
    };
    let inputs = [&i, &j, offsets, limits];
    emit::zip(lowering, "visibility".into(), inputs, (DType::Bool, &shape), is_visible)
}

/// A term for scores that is 0 where a mask is true, and `penalty` elsewhere.
pub fn penalties(
    lowering: &mut Lowering<'_>,
    mask: &View,
    dtype: DType,
    penalty: f64,
) -> Result<View> {
    let zero = emit::filled(lowering, dtype, 0.0, &[])?;
    let penalty = emit::filled(lowering, dtype, penalty, &[])?;
    emit::select(lowering, [mask, &zero, &penalty], mask.dims())
}

/// Applies a formula to the scores and adds some terms that broadcast to them, in one step.
pub fn biased(
    lowering: &mut Lowering<'_>,
    scores: &View,
    formula: &Formula,
    terms: &[View],
) -> Result<View> {
    let sum =
        (1..=terms.len()).fold(formula.clone(), |sum, position| sum + Formula::input(position));
    emit::formula(lowering, &sum, &[std::slice::from_ref(scores), terms].concat(), scores.dims())
}
