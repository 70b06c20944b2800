//! The pieces of dot-product attention. Its tensors are `[batch, heads, steps, width]`.

use nervure_exec::{Geometry, Size, SizeList, sizes};
use nervure_graph::{Attributes, Dim, Dims, Lowering, Node, TensorType, View};
use nervure_tensor::{Result, bail, ensure, error};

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

/// A view whose last axis is dense and whose other strides aren't negative. It is copied if need be.
pub fn with_dense_rows(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let strides = view.open_strides();
    let suits = strides[view.rank() - 1] == 1
        && strides.iter().all(|stride| stride.is_at_least(&Size::ZERO));
    if suits { Ok(view.clone()) } else { lowering.dense(view) }
}

/// Where the row at `[batch, head, step]` starts in such a view.
#[inline]
pub fn row_start(view: &Geometry, index: [usize; 3]) -> usize {
    index.iter().zip(&view.strides).map(|(index, stride)| index * stride.unsigned_abs()).sum()
}

/// Lays the heads side by side.
pub fn merge(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let dims = view.dims();
    lowering.reshape(&view.swapped(1, 2), &sizes![&dims[0], &dims[2], &dims[1] * &dims[3]])
}

/// Multiplies each head of `a` by its head of `b`, which a group of neighbouring heads may share.
pub fn matmul(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let stacked = stacked(lowering, a, b)?;
    let product = emit::matmul(lowering, &stacked, b)?;
    lowering.reshape(&product, &emit::with_matrix(&a.dims()[..2], &a.dims()[2], &b.dims()[3]))
}

/// Makes one tall matrix of each group of heads of `a` that share a head of `b`.
pub fn stacked(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let ([batch, heads, steps, k], groups) = (a.dims(), &b.dims()[1]) else {
        unreachable!("it has four axes")
    };
    lowering.reshape(a, &sizes![batch, groups, heads.over(groups) * steps, k])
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

/// The formula that scales the products of some queries to scores.
pub fn scaling(stated: Option<f32>, queries: &View) -> Formula {
    Formula::input(0) * stated.map_or_else(|| scale(None, queries.dims()[3].pin()), f64::from)
}

/// The shape of the scores of some queries and keys.
pub fn scores_shape(queries: &View, keys: &View) -> SizeList {
    emit::with_matrix(&queries.dims()[..2], &queries.dims()[2], &keys.dims()[2])
}
