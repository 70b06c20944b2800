//! How far apart two tensors are.

use nervure::{DType, Quantisation, TensorView};

use crate::elements::{Scalar, elements};

/// How far a tensor is from its reference.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The largest absolute error. It is infinite if a NaN, an infinity or a text isn't matched.
    pub largest_error: f64,
    /// That, as a share of the reference's largest finite magnitude.
    pub relative_error: f64,
    /// The cosine of the angle between their finite elements, unless those of either are all zero.
    pub cosine: Option<f64>,
    /// How many elements each has.
    pub elements: usize,
    /// How many of those are past the tolerance. With no tolerance, none is.
    pub outliers: usize,
    /// The first of those.
    pub first_outlier: Option<Outlier>,
}

/// An element that is past the tolerance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outlier {
    /// Its place along each axis. In a sequence, it is its place among all the items' elements.
    pub index: Vec<usize>,
    /// Its value, in full.
    pub found: String,
    /// The reference's value.
    pub expected: String,
}

/// A tensor, and what its integers stand for if they are quantised.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub tensor: TensorView<'a>,
    pub quantisation: Option<&'a Quantisation>,
}

impl<'a> Values<'a> {
    fn quantisation(self) -> Option<&'a Quantisation> {
        self.quantisation.filter(|it| self.tensor.dtype().is_integer() && !it.scales.is_empty())
    }

    /// Whether its elements stand for real numbers.
    pub fn is_real(self) -> bool {
        self.tensor.dtype().is_float() || self.quantisation().is_some()
    }

    /// The elements, with quantised ones as the numbers that they stand for.
    pub fn elements(self) -> Box<dyn Iterator<Item = Scalar<'a>> + 'a> {
        if let Ok(items) = self.tensor.items() {
            return Box::new(items.flat_map(elements));
        }
        let Some(Quantisation { scales, zero_points, axis, .. }) = self.quantisation() else {
            return elements(self.tensor);
        };
        let stride = self.tensor.shape().iter().skip(axis + 1).product::<usize>().max(1);
        Box::new(elements(self.tensor).enumerate().map(move |(position, element)| {
            let channel = position / stride % scales.len();
            let zero = zero_points.get(channel).copied().unwrap_or_default();
            Scalar::Single(scales[channel] * (element.to_f64() - zero as f64) as f32)
        }))
    }

    fn largest_magnitude(self) -> f64 {
        let sizes = self.elements().map(|element| element.to_f64().abs());
        sizes.filter(|size| size.is_finite()).fold(0.0, f64::max)
    }
}

impl Difference {
    /// There is none between tensors of different shapes, or whose elements are of different kinds.
    pub(super) fn between(
        mut found: Values<'_>,
        mut reference: Values<'_>,
        tolerance: Option<f64>,
    ) -> Option<Self> {
        if !(found.is_real() && reference.is_real()) {
            (found.quantisation, reference.quantisation) = (None, None);
            are_alike(found.tensor, reference.tensor).then_some(())?;
        } else if found.tensor.shape() != reference.tensor.shape() {
            return None;
        }
        // Dividing by these keeps the sums of squares from overflowing.
        let (found_scale, scale) = (found.largest_magnitude(), reference.largest_magnitude());
        let (mut product, mut found_square, mut reference_square) = (0.0, 0.0, 0.0);
        let (mut largest_error, mut count, mut outliers, mut first_outlier) = (0f64, 0, 0, None);
        for (a, b) in found.elements().zip(reference.elements()) {
            let error = distance(a, b);
            let is_float = matches!(b, Scalar::Single(_) | Scalar::Double(_));
            let is_outlier = |share: f64| match is_float && error.is_finite() {
                true => error > share * scale,
                false => error > 0.0,
            };
            if tolerance.is_some_and(is_outlier) {
                outliers += 1;
                first_outlier.get_or_insert_with(|| Outlier {
                    index: index_of(count, found.tensor),
                    found: format!("{a:#}"),
                    expected: format!("{b:#}"),
                });
            }
            (largest_error, count) = (largest_error.max(error), count + 1);
            let (a, b) = (a.to_f64() / found_scale, b.to_f64() / scale);
            if a.is_finite() && b.is_finite() {
                product += a * b;
                found_square += a * a;
                reference_square += b * b;
            }
        }
        let cosine: f64 = product / f64::sqrt(found_square * reference_square);
        Some(Self {
            largest_error,
            relative_error: if largest_error == 0.0 { 0.0 } else { largest_error / scale },
            cosine: cosine.is_finite().then(|| cosine.clamp(-1.0, 1.0)),
            elements: count,
            outliers,
            first_outlier,
        })
    }
}

/// Whether two tensors have one shape, and one kind of element.
fn are_alike(a: TensorView<'_>, b: TensorView<'_>) -> bool {
    if let (Ok(a), Ok(b)) = (a.items(), b.items()) {
        return a.clone().count() == b.clone().count() && a.zip(b).all(|(a, b)| are_alike(a, b));
    }
    let both = |test: fn(DType) -> bool| test(a.dtype()) && test(b.dtype());
    a.shape() == b.shape()
        && (a.dtype() == b.dtype() || both(DType::is_float) || both(DType::is_integer))
}

fn distance(a: Scalar<'_>, b: Scalar<'_>) -> f64 {
    match (a, b) {
        (Scalar::Integer(a), Scalar::Integer(b)) => a.abs_diff(b) as f64,
        (Scalar::Text(a), Scalar::Text(b)) if a != b => f64::INFINITY,
        _ => match (a.to_f64(), b.to_f64()) {
            (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
            (a, b) if a.is_nan() || b.is_nan() => f64::INFINITY,
            (a, b) => (a - b).abs(),
        },
    }
}

fn index_of(mut position: usize, tensor: TensorView<'_>) -> Vec<usize> {
    if tensor.dtype() == DType::Sequence {
        return vec![position];
    }
    let mut index = vec![0; tensor.shape().len()];
    for (coordinate, size) in index.iter_mut().zip(tensor.shape()).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    index
}
