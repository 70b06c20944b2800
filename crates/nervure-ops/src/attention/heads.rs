//! The pieces of dot-product attention. Its tensors are `[batch, heads, steps, width]`.

use nervure_exec::{Size, sizes};
use nervure_graph::{Attributes, Dim, Dims, Lowering, Node, TensorType, View};
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::{Formula, emit, rules};

/// A count of heads that goes by `name`, if it is given.
pub fn count(attributes: &mut Attributes, name: &str) -> Result<Option<usize>> {
    let count = attributes.take(name)?.map(|count| rules::size(name, count)).transpose()?;
    Ok(count.filter(|&count| count > 0))
}

/// As [`count`], for one that must be given.
pub fn required_count(attributes: &mut Attributes, name: &str) -> Result<usize> {
    count(attributes, name)?.ok_or_else(|| error!(InvalidModel, "`{name}` must be positive"))
}

/// The width of each of some heads that lie side by side.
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
        ([batch, own, steps, width], _)
            if own.merge(&heads.map_or(Dim::Unknown, Dim::Known)).is_some() =>
        {
            Ok([batch, own, steps, width].map(Dim::clone))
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
    /// The cache's keys are the input at `past`, and its values the next.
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

/// Gives the heads an axis, unless they have one.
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

/// Multiplies each head of `a` by the head of `b` that it shares with its neighbours.
pub fn product(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let ([batch, heads, steps, depth], [_, groups, _, columns]) = (a.dims(), b.dims()) else {
        unreachable!("both have four axes")
    };
    // The heads of a group make one tall matrix.
    let stacked = lowering.reshape(a, &sizes![batch, groups, heads.over(groups) * steps, depth])?;
    let product = emit::matmul(lowering, &stacked, b)?;
    lowering.reshape(&product, &sizes![batch, heads, steps, columns])
}

/// Puts a cache ahead of some new keys and values, if the input at `past` and the next hold one. Also
/// gives how many steps it has.
pub fn after_past(
    lowering: &mut Lowering<'_>,
    past: usize,
    [keys, values]: [View; 2],
) -> Result<([View; 2], Size)> {
    let Some(old) = lowering.optional(past)? else { return Ok(([keys, values], Size::ZERO)) };
    let (cached, values) = (old.dims()[2].clone(), [lowering.input(past + 1)?, values]);
    Ok(([emit::concat(lowering, &[old, keys], 2)?, emit::concat(lowering, &values, 2)?], cached))
}

/// The factor for scores, unless one is stated.
pub fn scale(stated: Option<f32>, width: usize) -> f64 {
    stated.map_or(1.0 / (width as f64).sqrt(), f64::from)
}

/// The products of queries and keys, and the formula that makes those scores.
pub fn scores(
    lowering: &mut Lowering<'_>,
    [queries, keys]: [&View; 2],
    stated: Option<f32>,
) -> Result<(View, Formula)> {
    let factor = stated.map_or_else(|| scale(None, queries.dims()[3].pin()), f64::from);
    Ok((product(lowering, queries, &keys.swapped(2, 3))?, Formula::input(0) * factor))
}

/// Where query `i` may see key `j`: where `j - i - offset` is within `reach`, and `j < limit`.
/// The offsets and the limits broadcast to `[batch, 1, 1, 1]`.
pub fn visible(
    lowering: &mut Lowering<'_>,
    [queries, keys]: [&Size; 2],
    reach: [i64; 2],
    [offsets, limits]: [&View; 2],
) -> Result<View> {
    let (i, j) =
        (emit::unsqueezed(&emit::counting(lowering, queries)?, 1), emit::counting(lowering, keys)?);
    let shape = sizes![
        offsets.dims().first().or(limits.dims().first()).unwrap_or(&Size::ONE),
        1,
        queries,
        keys,
    ];
    emit::zip(
        lowering,
        "visibility".into(),
        [&i, &j, offsets, limits],
        (DType::Bool, shape),
        move |[i, j, offset, limit]: [i64; 4]| {
            let ahead = (j - i).saturating_sub(offset);
            Ok(u8::from((reach[0] <= ahead) & (ahead <= reach[1]) & (j < limit)))
        },
    )
}

/// A term for scores that is 0 where a mask is true, and `penalty` elsewhere.
pub fn penalties(
    lowering: &mut Lowering<'_>,
    mask: &View,
    dtype: DType,
    penalty: f64,
) -> Result<View> {
    let (zero, penalty) =
        (emit::filled(lowering, dtype, 0.0, &[])?, emit::filled(lowering, dtype, penalty, &[])?);
    emit::select(lowering, [mask, &zero, &penalty], mask.dims())
}

/// A formula of the scores plus some terms that broadcast to them, in one step.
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
