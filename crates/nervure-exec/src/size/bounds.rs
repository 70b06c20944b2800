//! What can be proved of a size without its value. The extremes of `i64` stand for no bound.

use super::{Binary, Form, Size};

/// How many nested minima and maxima a proof may split into cases.
const MAX_CASES: usize = 3;

impl Size {
    /// The lower and the upper bound on its value.
    #[doc(hidden)]
    pub fn bounds(&self) -> [i64; 2] {
        self.node().map_or([self.example(); 2], |node| node.bounds)
    }

    /// Whether it can be proved to be at least `other` in every run.
    pub fn is_at_least(&self, other: &Self) -> bool {
        self.bounds()[0] >= other.bounds()[1] || (self - other).is_not_negative(MAX_CASES)
    }

    fn is_not_negative(&self, cases: usize) -> bool {
        let [least, most] = self.bounds();
        if least >= 0 || most < 0 || cases == 0 {
            return least >= 0;
        }
        let (_, terms) = self.terms();
        terms.iter().any(|(term, times)| {
            let Some(Form::Binary(function @ (Binary::Min | Binary::Max), a, b)) = term.form()
            else {
                return false;
            };
            let holds_for =
                |case: &Self| (self + (case - term) * *times).is_not_negative(cases - 1);
            // A maximum that is added is at least either case. A minimum is one of the two.
            match (*function == Binary::Max) == (*times > 0) {
                true => holds_for(a) || holds_for(b),
                false => holds_for(a) && holds_for(b),
            }
        })
    }
}

impl Form {
    pub(super) fn bounds(&self) -> [i64; 2] {
        match self {
            Self::Symbol { .. } => unreachable!("a symbol is given its bounds"),
            Self::Sum(constant, terms) => {
                terms.iter().fold([*constant; 2], |[least, most], (term, times)| {
                    let [low, high] = product(term.bounds(), [*times; 2]);
                    let add = |a: i64, b: i64, unbounded| match a == unbounded || b == unbounded {
                        true => unbounded,
                        false => a.saturating_add(b),
                    };
                    [add(least, low, i64::MIN), add(most, high, i64::MAX)]
                })
            }
            Self::Product(factors) => factors.iter().map(Size::bounds).fold([1; 2], product),
            Self::Binary(Binary::Equals | Binary::AtLeast, ..) => [0, 1],
            Self::Binary(Binary::Over, a, b) => extremes(a.bounds(), b.bounds(), |a, b| match a {
                i64::MIN | i64::MAX => a,
                _ => Binary::Over.apply(a, b),
            }),
            Self::Binary(function, a, b) => {
                [0, 1].map(|end| function.apply(a.bounds()[end], b.bounds()[end]))
            }
            Self::Broadcast(sizes) => sizes
                .iter()
                .map(Size::bounds)
                .fold([1; 2], |[least, most], [low, high]| [least.min(low), most.max(high)]),
        }
    }
}

fn product(a: [i64; 2], b: [i64; 2]) -> [i64; 2] {
    // `-i64::MAX` isn't `i64::MIN`, but it must still stand for no bound.
    extremes(a, b, |a, b| {
        Some(a.saturating_mul(b)).filter(|&product| product != -i64::MAX).unwrap_or(i64::MIN)
    })
}

/// The minimum and the maximum of a function over the end points of two intervals.
fn extremes([a, b]: [i64; 2], [c, d]: [i64; 2], function: impl Fn(i64, i64) -> i64) -> [i64; 2] {
    let corners = [function(a, c), function(a, d), function(b, c), function(b, d)];
    [corners.into_iter().fold(i64::MAX, i64::min), corners.into_iter().fold(i64::MIN, i64::max)]
}
