//! The pieces of dot-product attention. Its tensors are `[batch, heads, steps, width]`.

use nervure_exec::Io;
use nervure_graph::{Attributes, Dim, Dims, Extents, Formula, Lowering, Node, TensorType, View};
use nervure_tensor::{DType, Result, bail, ensure, error};

use crate::indexing::look_up;
use crate::{emit, rules};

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
    let open = packed.known().is_none().then_some(Dim::Unknown);
    packed
        .over(&heads.into())
        .or(open)
        .ok_or_else(|| error!(InvalidModel, "a width of {packed} doesn't make {heads} heads"))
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
        let divides = q[1]
            .known()
            .zip(groups.known())
            .is_none_or(|(heads, groups)| groups > 0 && heads % groups == 0);
        // Heads that have a margin are checked in each run.
        ensure!(
            divides || margins(node) != [None; 2],
            InvalidModel,
            "{} heads can't share {groups}",
            q[1]
        );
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
    let (&[batch, steps, packed], Some(heads)) = (view.shape(), heads) else {
        return Ok(view.clone());
    };
    let shape = nervure_tensor::Shape::new(&[batch, steps, heads, packed / heads])?;
    Ok(lowering.reshape(view, &shape)?.swapped(1, 2))
}

/// Lays the heads side by side.
pub fn merge(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let shape = view.shape();
    lowering.reshape(&view.swapped(1, 2), &[shape[0], shape[2], shape[1] * shape[3]])
}

/// Multiplies each head of `a` by the head of `b` that it shares with its neighbours.
pub fn product(lowering: &mut Lowering<'_>, a: &View, b: &View) -> Result<View> {
    let (&[batch, heads, steps, depth], &[_, groups, _, columns]) = (a.shape(), b.shape()) else {
        unreachable!("both have four axes")
    };
    // The heads of a group make one tall matrix.
    let stacked = lowering.reshape(a, &[batch, groups, heads / groups * steps, depth])?;
    let product = emit::matmul(lowering, &stacked, b)?;
    lowering.reshape(&product, &[batch, heads, steps, columns])
}

/// The factor for scores, unless one is stated.
pub fn scale(stated: Option<f32>, width: usize) -> f64 {
    stated.map_or(1.0 / (width as f64).sqrt(), f64::from)
}

/// The products of queries and keys, and the formula that makes those scores. `width` gives a head's
/// width in a run, if that has a margin.
pub fn scores(
    lowering: &mut Lowering<'_>,
    mut pair: [View; 2],
    stated: Option<f32>,
    width: Option<impl Fn(&Io<'_>) -> usize + Copy + Send + Sync + 'static>,
) -> Result<(View, Formula)> {
    if let Some(width) = width {
        for view in &mut pair {
            *view = lowering.fill_margin(view.clone(), (3, width), 0.0)?;
        }
    }
    let (products, x) = (product(lowering, &pair[0], &pair[1].swapped(2, 3))?, Formula::input);
    let Some(width) = width.filter(|_| stated.is_none()) else {
        return Ok((products, x(0) * scale(stated, pair[0].shape()[3])));
    };
    let factor = lowering.buffer(DType::F64, &[])?;
    lowering.step("scale for scores", 1, [], [&factor], move |io| {
        io.output(0)[0] = scale(None, width(io));
        Ok(())
    });
    let inputs = [products.clone(), emit::cast(lowering, &factor, products.dtype())?];
    Ok((emit::formula(lowering, &(x(0) * x(1)), &inputs, products.shape())?, x(0)))
}

/// Keys or values with a head for each of the queries', if margins keep a plan from knowing which share.
pub fn unshared(lowering: &mut Lowering<'_>, shared: &View, heads: usize) -> Result<View> {
    let (groups, [of_heads, of_groups]) = (shared.shape()[1], margins(&lowering.node()));
    if of_heads == of_groups {
        return Ok(shared.clone());
    }
    let sources = lowering.buffer(DType::I64, &[heads])?;
    lowering.step("share heads", heads, [], [&sources], move |io| {
        let [heads, groups] = [(of_heads, heads), (of_groups, groups)]
            .map(|(length, room)| length.map_or(room, |own| io.length(own)));
        ensure!(
            groups > 0 && heads % groups == 0,
            InvalidInput,
            "{heads} heads can't share {groups}"
        );
        for (head, source) in io.output::<i64>(0).iter_mut().enumerate() {
            *source = if head < heads { (head / (heads / groups)) as i64 } else { 0 };
        }
        Ok(())
    });
    Ok(look_up(lowering, (&shared.swapped(0, 1), &Extents::default()), (&sources, None))?
        .swapped(0, 1))
}

/// The lengths of the heads' axis in the first two inputs, where it has a margin.
fn margins(node: &Node<'_>) -> [Option<usize>; 2] {
    [0, 1].map(|own| {
        node.extents(own).of(1).filter(|_| node.optional(own).is_some_and(|ty| ty.rank() == 4))
    })
}

/// Where query `i` may see key `j`: where `j - i - offset` is within `reach`, and `j < limit`.
/// The offsets and the limits broadcast to `[batch, 1, 1, 1]`.
pub fn visible(
    lowering: &mut Lowering<'_>,
    [queries, keys]: [usize; 2],
    reach: [i64; 2],
    [offsets, limits]: [&View; 2],
) -> Result<View> {
    let (i, j) =
        (emit::unsqueezed(&emit::counting(lowering, queries)?, 1), emit::counting(lowering, keys)?);
    let shape = [
        offsets.shape().first().or(limits.shape().first()).copied().unwrap_or(1),
        1,
        queries,
        keys,
    ];
    emit::zip(
        lowering,
        "visibility".into(),
        [&i, &j, offsets, limits],
        (DType::Bool, &shape),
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
    emit::select(lowering, [mask, &zero, &penalty], mask.shape())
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
    emit::formula(lowering, &sum, &[std::slice::from_ref(scores), terms].concat(), scores.shape())
}
