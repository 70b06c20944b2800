//! Fuses a scale, a shift, a clamp and a gate into one loop. Clip, hard sigmoid and hard swish all
//! have this form, however an exporter writes them. As separate loops they are bound by loads and
//! stores.

use super::Node;
use crate::elementwise::map_loop::MapLoop;
use crate::pointwise::Binary;
use crate::simd::Isa;
use crate::simd::math::{at_least, at_most};

/// `clamp(x * scale + shift, low, high) * gate * factor`, rounded after each step.
#[derive(Clone, Copy, Debug)]
pub struct AffineClamp {
    /// The positions of the nodes for `x` and for the gate.
    pub source: usize,
    pub gate: Option<usize>,
    scale: f32,
    shift: f32,
    low: f32,
    high: f32,
    factor: f32,
    /// The latest step that a fused node has filled. Only later steps can still take one.
    last: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    None,
    Scale,
    Shift,
    LowerBound,
    UpperBound,
    Gate,
    Factor,
}

/// How a node is computed.
#[derive(Clone, Copy, Debug)]
pub enum Evaluation {
    Plain(Node),
    AffineClamp(AffineClamp),
    /// `a * b + c` of the nodes at these positions, rounded after each step.
    MulAdd([usize; 3]),
    /// As part of the evaluation that is its only reader.
    Fused,
}

impl Evaluation {
    /// Decides how each node is evaluated.
    pub fn of(nodes: &[Node]) -> Vec<Self> {
        let mut readers = vec![0; nodes.len()];
        nodes.iter().flat_map(|node| node.operands()).for_each(|operand| readers[operand] += 1);
        let mut evaluations = Vec::from_iter(nodes.iter().copied().map(Self::Plain));
        // For each node, the fused form that ends with it, if there is one.
        let mut clamps = vec![None::<AffineClamp>; nodes.len()];
        for (position, &node) in nodes.iter().enumerate() {
            let Node::Binary(op, a, b) = node else { continue };
            // `Max` and `Min` don't commute, since given zeros of both signs they return the first.
            let orders =
                &[[a, b], [b, a]][..if matches!(op, Binary::Add | Binary::Mul) { 2 } else { 1 }];
            let longer = orders.iter().find_map(|&[value, other]| {
                let clamp = clamps[value].filter(|_| readers[value] == 1)?;
                Some((value, clamp.then(op, other, nodes[other])?))
            });
            clamps[position] = match longer {
                Some((earlier, clamp)) => {
                    (evaluations[earlier], evaluations[position]) =
                        (Self::Fused, Self::AffineClamp(clamp));
                    Some(clamp)
                }
                None => orders.iter().find_map(|&[value, other]| {
                    AffineClamp::of(value).then(op, other, nodes[other])
                }),
            };
        }
        for position in 0..nodes.len() {
            let Self::Plain(Node::Binary(Binary::Add, a, b)) = evaluations[position] else {
                continue;
            };
            for [product, term] in [[a, b], [b, a]] {
                if let Self::Plain(Node::Binary(Binary::Mul, a, b)) = evaluations[product]
                    && readers[product] == 1
                {
                    (evaluations[product], evaluations[position]) =
                        (Self::Fused, Self::MulAdd([a, b, term]));
                    break;
                }
            }
        }
        evaluations
    }

    /// The nodes that it reads.
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let (node, fused) = match self {
            Self::Plain(node) => (Some(node), [None; 3]),
            Self::AffineClamp(clamp) => (None, [Some(clamp.source), clamp.gate, None]),
            Self::MulAdd(operands) => (None, operands.map(Some)),
            Self::Fused => (None, [None; 3]),
        };
        node.into_iter().flat_map(Node::operands).chain(fused.into_iter().flatten())
    }
}

impl AffineClamp {
    /// The identity: with these parameters no step changes a bit.
    fn of(source: usize) -> Self {
        let (low, high, last) = (f32::NEG_INFINITY, f32::INFINITY, Step::None);
        Self { source, gate: None, scale: 1.0, shift: -0.0, low, high, factor: 1.0, last }
    }

    /// Appends `op`, whose other operand is the node at `position`, if a remaining step can do it.
    fn then(self, op: Binary, position: usize, operand: Node) -> Option<Self> {
        let longer = match (op, operand) {
            (_, Node::Constant(value)) if value.is_nan() => return None,
            (Binary::Mul, Node::Constant(scale)) if self.last == Step::None => {
                Self { scale, last: Step::Scale, ..self }
            }
            (Binary::Add, Node::Constant(shift)) => Self { shift, last: Step::Shift, ..self },
            (Binary::Max, Node::Constant(low)) => Self { low, last: Step::LowerBound, ..self },
            (Binary::Min, Node::Constant(high)) => Self { high, last: Step::UpperBound, ..self },
            (Binary::Mul, Node::Constant(factor)) => Self { factor, last: Step::Factor, ..self },
            (Binary::Mul, _) if self.last > Step::None => {
                Self { gate: Some(position), last: Step::Gate, ..self }
            }
            _ => return None,
        };
        (longer.last > self.last).then_some(longer)
    }

    /// The loop's operands are `x` and the gate, which is 1 if there is none.
    pub fn apply(self, isa: Isa, map_loop: &MapLoop<'_>) {
        let Self { scale, shift, low, high, factor, .. } = self;
        dispatch!(isa, simd => map_loop.map(simd, inlined!(move |x, gate| {
            at_most(at_least(x * scale + shift, low), high) * gate * factor
        })));
    }
}
