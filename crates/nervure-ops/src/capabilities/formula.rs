//! Element-wise expressions, written with ordinary arithmetic.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use nervure_kernels::chain;
use nervure_kernels::pointwise::{Binary, Unary};

/// Constants keep their full precision until the type of the elements is known.
type Node = chain::Node<f64>;

/// A function of some inputs, element by element. A repeated part is computed once.
///
/// Build one from [`Formula::input`] with `+`, `-`, `*`, `/`, [`Formula::map`] and [`Formula::zip`].
/// For example, `Formula::input(0).map(Unary::Tanh) * 0.5 + Formula::input(1)`.
///
/// It is evaluated exactly as written, so joining formulas never changes a bit.
#[derive(Clone, PartialEq)]
pub struct Formula {
    /// Each node comes after its operands, and the last is the result.
    nodes: Vec<Node>,
}

impl Formula {
    /// The input at `position`.
    pub fn input(position: usize) -> Self {
        Self { nodes: vec![Node::Input(position)] }
    }

    /// Applies a function to the result.
    pub fn map(&self, function: Unary) -> Self {
        let mut mapped = self.clone();
        mapped.nodes.push(Node::Unary(function, self.nodes.len() - 1));
        mapped
    }

    /// Combines the result with another.
    pub fn zip(&self, function: Binary, other: impl Into<Self>) -> Self {
        let mut zipped = self.clone();
        let second = zipped.append(&other.into(), &mut |_| None);
        zipped.nodes.push(Node::Binary(function, self.nodes.len() - 1, second));
        zipped
    }

    /// Puts a formula in the place of each input.
    #[doc(hidden)]
    pub fn substitute(&self, mut input: impl FnMut(usize) -> Self) -> Self {
        let mut result = Self { nodes: Vec::new() };
        result.append(self, &mut |position| Some(input(position)));
        result
    }

    /// Its nodes. Each comes after its operands, and the last is the result.
    #[doc(hidden)]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The positions of the inputs that it reads.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter_map(|node| match *node {
            Node::Input(position) => Some(position),
            _ => None,
        })
    }

    /// Its nodes, with each constant rounded to `f32`.
    pub(crate) fn narrowed(&self) -> Vec<chain::Node> {
        let narrow = |node: &Node| match *node {
            Node::Input(position) => chain::Node::Input(position),
            Node::Constant(value) => chain::Node::Constant(value as f32),
            Node::Unary(function, x) => chain::Node::Unary(function, x),
            Node::Binary(function, a, b) => chain::Node::Binary(function, a, b),
        };
        self.nodes.iter().map(narrow).collect()
    }

    /// Adds the nodes of `other` that aren't here yet, and returns the position of its result.
    fn append(&mut self, other: &Self, replace: &mut dyn FnMut(usize) -> Option<Self>) -> usize {
        let mut moved = Vec::with_capacity(other.nodes.len());
        for &node in &other.nodes {
            moved.push(match node {
                Node::Input(position) => match replace(position) {
                    Some(formula) => self.append(&formula, &mut |_| None),
                    None => self.intern(node),
                },
                Node::Constant(_) => self.intern(node),
                Node::Unary(function, x) => self.intern(Node::Unary(function, moved[x])),
                Node::Binary(function, a, b) => {
                    self.intern(Node::Binary(function, moved[a], moved[b]))
                }
            });
        }
        moved[moved.len() - 1]
    }

    fn intern(&mut self, node: Node) -> usize {
        let is_same = |existing: &Node| match (*existing, node) {
            (Node::Constant(a), Node::Constant(b)) => a.to_bits() == b.to_bits(),
            (a, b) => a == b,
        };
        self.nodes.iter().position(is_same).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }
}

impl From<f32> for Formula {
    fn from(constant: f32) -> Self {
        f64::from(constant).into()
    }
}

impl From<f64> for Formula {
    fn from(constant: f64) -> Self {
        Self { nodes: vec![Node::Constant(constant)] }
    }
}

impl From<&Self> for Formula {
    fn from(formula: &Self) -> Self {
        formula.clone()
    }
}

macro_rules! arithmetic {
    ($($operator:ident::$method:ident),+) => {$(
        impl<T: Into<Formula>> $operator<T> for &Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.zip(Binary::$operator, other)
            }
        }

        impl<T: Into<Self>> $operator<T> for Formula {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.zip(Binary::$operator, other)
            }
        }
    )+};
}

arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

/// Lists the functions in order, as in `Sub Div Tanh`.
impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let functions = self.nodes.iter().filter_map(|node| match node {
            Node::Unary(function, _) => Some(format!("{function:?}")),
            Node::Binary(function, ..) => Some(format!("{function:?}")),
            Node::Input(_) | Node::Constant(_) => None,
        });
        f.write_str(&functions.collect::<Vec<_>>().join(" "))
    }
}
