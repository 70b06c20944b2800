//! One algebra of sizes, for inference, for the values of shape tensors, and for strides.
//!
//! A [`Size`] is a signed integer that may depend on symbols. Each operation gives a normal form,
//! so sizes that are built alike are equal. Equality means "in every run": sizes that differ as
//! expressions may still agree in some.

mod bounds;
mod normal_form;
mod program;
mod scope;

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use nervure_tensor::{Escaped, join};
use smallvec::SmallVec;

pub use self::program::{SizeProgram, SizeProgramBuilder, Slot};
pub use self::scope::{Guard, GuardKind, Pin, Scope};

/// A size for each axis.
pub type SizeList = SmallVec<[Size; 4]>;

/// The size of an axis, or any integer computed from sizes. It is a plain number, or else *open*:
/// an expression in the sizes of a run's inputs, such as `2*batch` or `(samples - 3)/2 + 1`.
///
/// Compute with `+`, `-`, `*`, [`Self::over`], [`Self::at_most`] and [`Self::at_least`], which take
/// sizes or plain integers. The result stays open, so one plan serves every run. `==` is true only
/// if two sizes are equal in every run. [`Self::pin`] gives a plain number, at the cost of a plan
/// for each value.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Known(i64),
    Open(Expression),
}

/// Subexpressions are shared, so a deep comparison could take exponential time. Expressions are
/// compared by their fingerprints instead.
#[derive(Clone)]
struct Expression(Arc<Node>);

struct Node {
    form: Form,
    fingerprint: u128,
    /// The least and the most that it can be.
    bounds: [i64; 2],
    /// Its value for the inputs that are being compiled for.
    example: i64,
    depth: usize,
    /// Unset if its symbols are only a file's names for sizes, which have no values.
    scope: Option<Weak<Scope>>,
}

#[derive(Hash)]
enum Form {
    Symbol {
        name: Arc<str>,
        number: usize,
    },
    /// A constant, and some terms with their coefficients, in order. No term is a sum.
    Sum(i64, Vec<(Size, i64)>),
    /// Two or more factors, in order. None is a constant or a product.
    Product(Vec<Size>),
    Binary(Binary, Size, Size),
    /// The first of these that isn't 1, or else 1.
    Broadcast(Vec<Size>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Binary {
    /// Division, rounded down.
    Over,
    /// The product with the `f32` whose bits are the second operand, in `f32` and then rounded down.
    Scaled,
    Min,
    Max,
    /// This comparison and the next give 1 if they hold, or else 0.
    Equals,
    AtLeast,
}

impl Binary {
    #[inline]
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            // A guard refuses any other divisor.
            Self::Over => a.div_euclid(b.max(1)),
            Self::Scaled => (a as f32 * f32::from_bits(b as u32)).floor() as i64,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Equals => (a == b).into(),
            Self::AtLeast => (a >= b).into(),
        }
    }
}

impl Form {
    fn operands(&self) -> SmallVec<[&Size; 4]> {
        match self {
            Self::Symbol { .. } => SmallVec::new(),
            Self::Sum(_, terms) => terms.iter().map(|(term, _)| term).collect(),
            Self::Product(sizes) | Self::Broadcast(sizes) => sizes.iter().collect(),
            Self::Binary(_, a, b) => [a, b].into_iter().collect(),
        }
    }

    #[doc(hidden)]
    fn example(&self) -> i64 {
        match self {
            Self::Symbol { .. } => unreachable!("a symbol is given its example"),
            Self::Sum(constant, terms) => terms.iter().fold(*constant, |sum, (term, times)| {
                sum.saturating_add(term.example().saturating_mul(*times))
            }),
            Self::Product(factors) => {
                factors.iter().map(Size::example).fold(1, i64::saturating_mul)
            }
            Self::Binary(function, a, b) => function.apply(a.example(), b.example()),
            Self::Broadcast(sizes) => {
                sizes.iter().map(Size::example).find(|&size| size != 1).unwrap_or(1)
            }
        }
    }
}

impl Size {
    /// Zero.
    pub const ZERO: Self = Self::known_as(0);
    /// One.
    pub const ONE: Self = Self::known_as(1);

    /// The largest value that an open size of an input may have.
    pub const MOST: i64 = i32::MAX as i64;

    const fn known_as(value: i64) -> Self {
        Self(Repr::Known(value))
    }

    /// The size that a file calls `name`.
    #[doc(hidden)]
    pub fn named(name: Arc<str>) -> Self {
        Self::from_parts(Form::Symbol { name, number: usize::MAX }, [0, Self::MOST], 1, None)
    }

    /// Makes an expression of a form that is normal already.
    fn of(form: Form) -> Self {
        let (bounds @ [least, most], example) = (form.bounds(), form.example());
        if least == most && !matches!(least, i64::MIN | i64::MAX) {
            return least.into();
        }
        let scope = form.operands().iter().find_map(|size| size.node()?.scope.clone());
        Self::from_parts(form, bounds, example, scope)
    }

    fn from_parts(form: Form, bounds: [i64; 2], example: i64, scope: Option<Weak<Scope>>) -> Self {
        let mut hasher = DefaultHasher::new();
        form.hash(&mut hasher);
        let low = hasher.finish();
        hasher.write_u8(1);
        let fingerprint = u128::from(hasher.finish()) << 64 | u128::from(low);
        let depth = form.operands().iter().map(|size| size.depth() + 1).max().unwrap_or(0);
        let node = Node { form, fingerprint, bounds, example, depth, scope };
        Self(Repr::Open(Expression(Arc::new(node))))
    }

    #[inline]
    fn node(&self) -> Option<&Node> {
        if let Repr::Open(expression) = &self.0 { Some(&expression.0) } else { None }
    }

    fn form(&self) -> Option<&Form> {
        self.node().map(|node| &node.form)
    }

    /// Its value, if that is the same in every run.
    #[inline]
    pub fn known(&self) -> Option<i64> {
        if let Repr::Known(value) = self.0 { Some(value) } else { None }
    }

    /// Its value for the inputs that are being compiled for. A plan's results mustn't depend on it.
    #[inline]
    pub fn example(&self) -> i64 {
        match &self.0 {
            Repr::Known(value) => *value,
            Repr::Open(expression) => expression.0.example,
        }
    }

    /// The depth of its expression, which is 0 for a number or a symbol.
    #[doc(hidden)]
    pub fn depth(&self) -> usize {
        self.node().map_or(0, |node| node.depth)
    }

    /// The name and the multiple, if it is a positive multiple of one symbol.
    #[doc(hidden)]
    pub fn as_named(&self) -> Option<(&Arc<str>, usize)> {
        match self.form()? {
            Form::Symbol { name, .. } => Some((name, 1)),
            Form::Sum(0, terms) if let [(term, times @ 1..)] = &terms[..] => {
                term.as_named().map(|(name, _)| name).zip(usize::try_from(*times).ok())
            }
            _ => None,
        }
    }

    /// The numbers of the symbols that it depends on.
    #[doc(hidden)]
    pub fn symbols(&self) -> Vec<usize> {
        let (mut found, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![self]);
        while let Some(size) = pending.pop() {
            match size.form().filter(|_| seen.insert(size)) {
                Some(Form::Symbol { number, .. }) => found.push(*number),
                Some(form) => pending.extend(form.operands()),
                None => {}
            }
        }
        found
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let inner = |size: &Size| fmt::from_fn(move |f| size.write(f, depth - 1)).to_string();
        let grouped = |size: &Size| match size.form() {
            Some(Form::Sum(..) | Form::Product(_) | Form::Binary(Binary::Over, ..)) => {
                format!("({})", inner(size))
            }
            _ => inner(size),
        };
        match self.form() {
            None => write!(f, "{}", self.example()),
            Some(Form::Symbol { name, .. }) => write!(f, "{}", Escaped(name)),
            Some(_) if depth == 0 => f.write_str("…"),
            Some(Form::Sum(constant, terms)) => {
                for (position, (term, times)) in terms.iter().enumerate() {
                    let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
                    f.write_str(signs[usize::from(*times < 0)])?;
                    match times.unsigned_abs() {
                        1 => f.write_str(&inner(term))?,
                        times => write!(f, "{times}*{}", grouped(term))?,
                    }
                }
                let sign = if *constant < 0 { '-' } else { '+' };
                match constant.unsigned_abs() {
                    0 => Ok(()),
                    magnitude => write!(f, " {sign} {magnitude}"),
                }
            }
            Some(Form::Product(factors)) => {
                f.write_str(&Vec::from_iter(factors.iter().map(grouped)).join("*"))
            }
            Some(Form::Binary(function, a, b)) => match function {
                Binary::Over => write!(f, "{}/{}", grouped(a), grouped(b)),
                Binary::Scaled => {
                    write!(f, "floor({}*{})", f32::from_bits(b.example() as u32), grouped(a))
                }
                Binary::Min => write!(f, "min({}, {})", inner(a), inner(b)),
                Binary::Max => write!(f, "max({}, {})", inner(a), inner(b)),
                Binary::Equals => write!(f, "({} == {})", inner(a), inner(b)),
                Binary::AtLeast => write!(f, "({} >= {})", inner(a), inner(b)),
            },
            Some(Form::Broadcast(sizes)) => {
                // Several inputs often give one size the same name.
                let mut shown = Vec::from_iter(sizes.iter().map(inner));
                shown.dedup();
                match &shown[..] {
                    [only] => f.write_str(only),
                    all => write!(f, "broadcast({})", join(all)),
                }
            }
        }
    }
}

/// Shows `8`, `batch` or `(samples - 3)/2 + 1`, or `?` for an expression that is too long to read.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{self:?}");
        f.write_str(if text.contains('…') || text.matches(' ').count() > 4 { "?" } else { &text })
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 4)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.fingerprint == other.0.fingerprint
    }
}

impl Eq for Expression {}

impl Hash for Expression {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}

impl Ord for Expression {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.fingerprint.cmp(&other.0.fingerprint)
    }
}

impl PartialOrd for Expression {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Size {
    #[inline]
    fn from(value: i64) -> Self {
        Self::known_as(value)
    }
}

/// The type that an integer literal has if nothing else decides.
impl From<i32> for Size {
    #[inline]
    fn from(value: i32) -> Self {
        Self::known_as(value.into())
    }
}

impl From<usize> for Size {
    #[inline]
    fn from(value: usize) -> Self {
        Self::known_as(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&Self> for Size {
    #[inline]
    fn from(size: &Self) -> Self {
        size.clone()
    }
}

/// Whether the size has that value in every run.
impl PartialEq<usize> for Size {
    #[inline]
    fn eq(&self, other: &usize) -> bool {
        self.known().is_some_and(|value| usize::try_from(value) == Ok(*other))
    }
}

/// A [`SizeList`] of sizes and plain numbers.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => { $crate::SizeList::from_iter([$($crate::Size::from($size)),*]) };
}
