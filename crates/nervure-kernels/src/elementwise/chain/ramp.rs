//! Several cheap functions as one loop. Clipping, hard sigmoid and hard swish are all of this form,
//! however an exporter spells them, and apart their time goes to loads and stores.

use super::Node;
use crate::elementwise::sweep::Sweep;
use crate::pointwise::Binary;
use crate::simd::isa::{Isa, dispatch};
use crate::simd::math::{at_least, at_most};

/// `clamp(x * scale + shift, low, high) * gate * factor`, rounded after each step.
#[derive(Clone, Copy, Debug)]
pub struct Ramp {
    /// The positions of the nodes for `x` and for the gate.
    pub source: usize,
    pub gate: Option<usize>,
    scale: f32,
    shift: f32,
    low: f32,
    high: f32,
    factor: f32,
    /// The last of its steps that a node has been given.
    last: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    None,
    Scale,
    Shift,
    Raise,
    Lower,
    Gate,
    Factor,
}

/// How a node is computed.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Plain(Node),
    Ramp(Ramp),
    /// By the ramp of its one reader.
    Absorbed,
}

impl Form {
    /// The form of each node.
    pub fn of(nodes: &[Node]) -> Vec<Self> {
        let mut readers = vec![0; nodes.len()];
        nodes.iter().flat_map(|node| node.operands()).for_each(|operand| readers[operand] += 1);
        let mut forms = Vec::from_iter(nodes.iter().copied().map(Self::Plain));
        // For each node, a ramp that ends with it.
        let mut ramps = vec![None::<Ramp>; nodes.len()];
        for (position, &node) in nodes.iter().enumerate() {
            let Node::Binary(op, a, b) = node else { continue };
            // Of two zeros, `Max` and `Min` give their first.
            let orders =
                &[[a, b], [b, a]][..if matches!(op, Binary::Add | Binary::Mul) { 2 } else { 1 }];
            let longer = orders.iter().find_map(|&[own, other]| {
                let ramp = ramps[own].filter(|_| readers[own] == 1)?;
                Some((own, ramp.then(op, other, nodes[other])?))
            });
            ramps[position] = match longer {
                Some((earlier, ramp)) => {
                    (forms[earlier], forms[position]) = (Self::Absorbed, Self::Ramp(ramp));
                    Some(ramp)
                }
                None => orders
                    .iter()
                    .find_map(|&[own, other]| Ramp::of(own).then(op, other, nodes[other])),
            };
        }
        forms
    }

    /// The nodes that it reads.
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let (node, ramp) = match self {
            Self::Plain(node) => (Some(node), [None; 2]),
            Self::Ramp(ramp) => (None, [Some(ramp.source), ramp.gate]),
            Self::Absorbed => (None, [None; 2]),
        };
        node.into_iter().flat_map(Node::operands).chain(ramp.into_iter().flatten())
    }
}

impl Ramp {
    /// None of these numbers changes a bit.
    fn of(source: usize) -> Self {
        let (low, high, last) = (f32::NEG_INFINITY, f32::INFINITY, Step::None);
        Self { source, gate: None, scale: 1.0, shift: -0.0, low, high, factor: 1.0, last }
    }

    /// The same followed by a function of it and of the node at `position`, if it has a step for that.
    fn then(self, op: Binary, position: usize, operand: Node) -> Option<Self> {
        let longer = match (op, operand) {
            (_, Node::Constant(value)) if value.is_nan() => return None,
            (Binary::Mul, Node::Constant(scale)) if self.last == Step::None => {
                Self { scale, last: Step::Scale, ..self }
            }
            (Binary::Add, Node::Constant(shift)) => Self { shift, last: Step::Shift, ..self },
            (Binary::Max, Node::Constant(low)) => Self { low, last: Step::Raise, ..self },
            (Binary::Min, Node::Constant(high)) => Self { high, last: Step::Lower, ..self },
            (Binary::Mul, Node::Constant(factor)) => Self { factor, last: Step::Factor, ..self },
            (Binary::Mul, _) if self.last > Step::None => {
                Self { gate: Some(position), last: Step::Gate, ..self }
            }
            _ => return None,
        };
        (longer.last > self.last).then_some(longer)
    }

    /// The sweep's operands are `x` and the gate, which is 1 if there is none.
    pub fn apply(self, isa: Isa, sweep: &Sweep<'_>) {
        let Self { scale, shift, low, high, factor, .. } = self;
        dispatch!(isa, simd => sweep.map(simd, #[inline(always)] move |x, gate| {
            at_most(at_least(x * scale + shift, low), high) * gate * factor
        }));
    }
}
