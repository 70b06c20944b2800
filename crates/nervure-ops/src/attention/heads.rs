//! The pieces of dot-product attention. Its tensors are `[batch, heads, steps, width]`.

use nervure_exec::Io;
use nervure_graph::{Attributes, Dim, Dims, Formula, Lowering, Margin, Node, TensorType, View};
use nervure_tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::spatial::conv::known_shape;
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

/// The inputs of an attention that have axes of steps. The queries are the first.
pub struct Stepped<'a> {
    /// The keys and the values.
    pub pair: [usize; 2],
    /// Those that broadcast to the scores.
    pub terms: &'a [usize],
    /// The cache's keys, which its values follow, if it has one.
    pub past: Option<usize>,
}

impl Stepped<'_> {
    /// How it works along the steps and the heads. Its outputs are the result, the keys, the values and the scores.
    pub fn margin(
        &self,
        node: &Node<'_>,
        (position, axis): (usize, usize),
        output: usize,
    ) -> Option<Margin> {
        let steps = |position| Some((position, node.optional(position)?.rank().checked_sub(2)?));
        let is_term = self.terms.contains(&position);
        if is_term && axis + 1 == node.optional(position)?.rank() {
            return Some(Margin::unfilled(None));
        }
        if axis + 1 == steps(position)?.1 {
            // A margin would change which heads share keys, so each must have its own.
            let heads = |own| node.optional(own).filter(|ty| ty.rank() == 4).map(|ty| &ty.dims[1]);
            return (heads(0)? == heads(self.pair[0])?)
                .then(|| Margin { needs_one: true, ..Margin::unfilled(1) });
        }
        (steps(position)?.1 == axis).then_some(())?;
        if position == 0 || is_term {
            let axes = [Some(node.output(0)?.rank() - 2), None, None, Some(2)];
            return Some(Margin::unfilled(axes[output]));
        }
        let cache = self.past.map(|past| [past, past + 1]);
        let side = |own: [usize; 2]| own.iter().position(|&own| own == position);
        let partner = match side(self.pair) {
            Some(side) => cache.map(|cache| cache[side]),
            None => Some(self.pair[side(cache?)?]),
        };
        let margin = Margin::unfilled([None, Some(2), Some(2), Some(3)][output]);
        Some(Margin { joined: partner.and_then(steps), ..margin })
    }

    /// How many keys a run has, with its cache.
    pub fn keys(&self, lowering: &Lowering<'_>) -> Result<KeyCount> {
        let part = |position| {
            let shape = known_shape(&lowering.node(), position)?;
            Ok((shape[shape.len() - 2], lowering.extents(position).of(shape.len() - 2)))
        };
        Ok(KeyCount([self.past.map_or(Ok((0, None)), part)?, part(self.pair[0])?]))
    }

    /// How many of those are the cache's.
    pub fn cached(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let Some(past) = self.past else { return lowering.constant(Tensor::scalar(0i64)) };
        let (keys, extents) = (lowering.input(past)?, lowering.extents(past));
        emit::count(lowering, (&keys, &extents), &[2], 1, DType::I64)
    }

    /// Puts the cache, if there is one, ahead of some new keys and values.
    pub fn after_past(&self, lowering: &mut Lowering<'_>, new: [View; 2]) -> Result<[View; 2]> {
        let (Some(past), [keys, values]) = (self.past, &new) else { return Ok(new) };
        let mut joined = |position, new| {
            let (past, extents) = (lowering.input(position)?, lowering.extents(position));
            emit::appended(lowering, (&past, &extents), new, 2)
        };
        Ok([joined(past, keys)?, joined(past + 1, values)?])
    }
}

/// The room for a cache's keys and for the new ones, each with its length if it has a margin.
#[derive(Clone, Copy)]
pub struct KeyCount([(usize, Option<usize>); 2]);

impl KeyCount {
    pub fn varies(self) -> bool {
        self.0.iter().any(|own| own.1.is_some())
    }

    pub fn in_run(self, io: &Io<'_>) -> usize {
        self.0.iter().map(|&(room, length)| length.map_or(room, |own| io.length(own))).sum()
    }

    /// A view with `value` past the last key, along an axis.
    fn filled(
        self,
        lowering: &mut Lowering<'_>,
        view: View,
        axis: usize,
        value: f64,
    ) -> Result<View> {
        match self.varies() {
            true => lowering.fill_margin(view, (axis, move |io: &Io<'_>| self.in_run(io)), value),
            false => Ok(view),
        }
    }

    /// The weights that `softmax` makes of some scores, and their product with the values.
    pub fn weigh(
        self,
        lowering: &mut Lowering<'_>,
        [scores, values]: [View; 2],
        softmax: impl FnOnce(&mut Lowering<'_>, &View) -> Result<View>,
    ) -> Result<[View; 2]> {
        let scores = self.filled(lowering, scores, 3, f64::NEG_INFINITY)?;
        // With no key at all, the margin's weights would be NaNs.
        let weights =
            softmax(lowering, &scores).and_then(|own| self.filled(lowering, own, 3, 0.0))?;
        let values = self.filled(lowering, values, 2, 0.0)?;
        product(lowering, &weights, &values).map(|result| [weights, result])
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
