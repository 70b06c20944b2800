//! The arithmetic of sizes. Constants saturate, far past the limit on any shape.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use super::{Binary, Form, Size};

type Terms = Vec<(Size, i64)>;

impl Size {
    /// Splits the size into a constant, and terms with their coefficients.
    pub(super) fn terms(&self) -> (i64, Terms) {
        match self.form() {
            None => (self.example(), Vec::new()),
            Some(Form::Sum(constant, terms)) => (*constant, terms.clone()),
            Some(_) => (0, vec![(self.clone(), 1)]),
        }
    }

    pub(super) fn of_terms(constant: i64, mut terms: Terms) -> Self {
        terms.sort_unstable();
        terms.dedup_by(|(term, times), (earlier, total)| {
            *total = total.saturating_add(if term == earlier { *times } else { 0 });
            term == earlier
        });
        terms.retain(|&(_, times)| times != 0);
        match (constant, &terms[..]) {
            (_, []) => constant.into(),
            (0, [(only, 1)]) => only.clone(),
            _ => Self::of(Form::Sum(constant, terms)),
        }
    }

    /// Splits the size into a coefficient and factors. Sums aren't expanded, so factors can cancel.
    fn factors(&self) -> (i64, Vec<Self>) {
        let (constant, terms) = self.terms();
        match (constant, &terms[..]) {
            (_, []) => (constant, Vec::new()),
            (0, [(term, times)]) => match term.form() {
                Some(Form::Product(factors)) => (*times, factors.clone()),
                _ => (*times, vec![term.clone()]),
            },
            _ => {
                let common = terms.iter().fold(constant, |common, &(_, times)| gcd(common, times));
                (common, vec![Self::of_terms(constant / common, divided(terms, common))])
            }
        }
    }

    fn of_factors(coefficient: i64, mut factors: Vec<Self>) -> Self {
        factors.sort_unstable();
        match factors.len() {
            0 => coefficient.into(),
            1 => factors[0].scaled(coefficient),
            _ => Self::of(Form::Product(factors)).scaled(coefficient),
        }
    }

    fn scaled(&self, by: i64) -> Self {
        if by == 1 {
            return self.clone();
        }
        let (constant, mut terms) = self.terms();
        terms.iter_mut().for_each(|(_, times)| *times = times.saturating_mul(by));
        Self::of_terms(constant.saturating_mul(by), terms)
    }

    fn plus(&self, other: &Self) -> Self {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.saturating_add(b).into(),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ => {
                let ((a, mut terms), (b, others)) = (self.terms(), other.terms());
                terms.extend(others);
                Self::of_terms(a.saturating_add(b), terms)
            }
        }
    }

    fn times(&self, other: &Self) -> Self {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.saturating_mul(b).into(),
            (Some(by), _) => other.scaled(by),
            (_, Some(by)) => self.scaled(by),
            _ => {
                let ((a, mut factors), (b, others)) = (self.factors(), other.factors());
                factors.extend(others);
                Self::of_factors(a.saturating_mul(b), factors)
            }
        }
    }

    /// Divides both sizes by the factors that they have in common.
    #[doc(hidden)]
    pub fn without_common_factors(&self, other: &Self) -> [Self; 2] {
        let ((a, mut ours), (b, mut theirs)) = (self.factors(), other.factors());
        ours.retain(|factor| {
            theirs.iter().position(|other| other == factor).map(|at| theirs.remove(at)).is_none()
        });
        let common = gcd(a, b);
        [Self::of_factors(a / common, ours), Self::of_factors(b / common, theirs)]
    }

    /// The quotient, if it is whole in every run.
    pub fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        if let Some((a, b)) = self.known().zip(divisor.known()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        let [quotient, rest] = self.without_common_factors(divisor);
        (rest == 1).then_some(quotient)
    }

    /// The quotient by a positive divisor, rounded down.
    pub fn over(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.known(), divisor.known()) {
            (Some(a), Some(b)) => Binary::Over.apply(a, b).into(),
            (_, Some(divisor)) => self.over_known(divisor.max(1)),
            _ => match self.without_common_factors(&divisor) {
                [dividend, divisor] if divisor.known().is_some() => dividend.over(divisor),
                [dividend, divisor] => Self::of(Form::Binary(Binary::Over, dividend, divisor)),
            },
        }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn over_rounding_up(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1).over(divisor)
    }

    fn over_known(&self, divisor: i64) -> Self {
        let (constant, terms) = self.terms();
        let (whole, rest): (Terms, Terms) =
            terms.into_iter().partition(|(_, times)| times % divisor == 0);
        let whole = Self::of_terms(constant.div_euclid(divisor), divided(whole, divisor));
        let common = rest.iter().fold(divisor, |common, &(_, times)| gcd(common, times));
        let constant = constant.rem_euclid(divisor) / common;
        let rest = divided(rest, common);
        let divisor = divisor / common;
        if let [(term, 1)] = &rest[..]
            && let Some(Form::Binary(Binary::Over, inner, first)) = term.form()
            && let Some(both) = first.known().and_then(|first| first.checked_mul(divisor))
        {
            // Stacked strided layers give nested divisions, which merge into one.
            return whole + (inner + first * constant).over_known(both);
        }
        if rest.is_empty() {
            return whole;
        }
        whole + Self::of(Form::Binary(Binary::Over, Self::of_terms(constant, rest), divisor.into()))
    }

    /// The product with a positive float, as `f32` arithmetic gives it, rounded down.
    #[doc(hidden)]
    pub fn scaled_by(&self, scale: f32) -> Self {
        let bits = i64::from(scale.to_bits());
        match self.known() {
            Some(size) => Binary::Scaled.apply(size, bits).into(),
            None => Self::of(Form::Binary(Binary::Scaled, self.clone(), bits.into())),
        }
    }

    /// The lesser of two sizes.
    pub fn at_most(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (other.is_at_least(self), self.is_at_least(&other)) {
            (true, _) => self.clone(),
            (_, true) => other,
            _ => Self::symmetric(Binary::Min, self, &other),
        }
    }

    /// The greater of two sizes.
    pub fn at_least(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (self.is_at_least(&other), other.is_at_least(self)) {
            (true, _) => self.clone(),
            (_, true) => other,
            _ => Self::symmetric(Binary::Max, self, &other),
        }
    }

    /// A size that is 1 in the runs in which the two sizes are equal, and 0 in the others.
    pub fn equals(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if *self == other {
            return Self::ONE;
        }
        let always_differ = self.known().and(other.known()).is_some()
            || self.is_at_least(&(&other + 1))
            || other.is_at_least(&(self + 1));
        if always_differ { Self::ZERO } else { Self::symmetric(Binary::Equals, self, &other) }
    }

    /// A size that is 1 in the runs in which this one is at least `other`, and 0 in the others.
    pub fn reaches(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match self.is_at_least(&other) {
            true => Self::ONE,
            false if other.is_at_least(&(self + 1)) => Self::ZERO,
            false => Self::of(Form::Binary(Binary::AtLeast, self.clone(), other)),
        }
    }

    /// The size that two sizes broadcast to, assuming that they do.
    pub(super) fn broadcast_unchecked(&self, other: &Self) -> Self {
        let members = |size: &Self| match size.form() {
            Some(Form::Broadcast(sizes)) => sizes.clone(),
            _ => vec![size.clone()],
        };
        let mut sizes = [members(self), members(other)].concat();
        sizes.retain(|size| *size != 1);
        sizes.sort_unstable();
        sizes.dedup();
        // Known sizes sort first.
        match (&sizes[..], sizes.iter().find(|size| size.equals(1) == 0)) {
            ([], _) => Self::ONE,
            ([only], _) | (_, Some(only)) => only.clone(),
            _ => Self::of(Form::Broadcast(sizes)),
        }
    }

    fn symmetric(function: Binary, a: &Self, b: &Self) -> Self {
        Self::of(Form::Binary(function, a.max(b).clone(), a.min(b).clone()))
    }
}

/// The greatest common divisor, which is at least 1.
fn gcd(a: i64, b: i64) -> i64 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b > 0 {
        (a, b) = (b, a % b);
    }
    i64::try_from(a).unwrap_or(1).max(1)
}

fn divided(mut terms: Terms, divisor: i64) -> Terms {
    terms.iter_mut().for_each(|(_, times)| *times /= divisor);
    terms
}

macro_rules! operators {
    ($($operator:ident::$method:ident: |$a:ident, $b:ident| $result:expr;)+) => {$(
        impl<T: Into<Size>> $operator<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                let ($a, $b): (_, Size) = (self, other.into());
                $result
            }
        }

        impl<T: Into<Self>> $operator<T> for Size {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                (&self).$method(other)
            }
        }
    )+};
}

operators! {
    Add::add: |a, b| a.plus(&b);
    Sub::sub: |a, b| a.plus(&-b);
    Mul::mul: |a, b| a.times(&b);
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl<T: Into<Self>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

impl<T: Into<Self>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(Self::ONE, Mul::mul)
    }
}
