//! The operators that give attention its scores, translated into the pieces of one expression.
//!
//! A piece holds its tensor's elements as `f32`s. That rounds a large integer, so integers are only
//! moved, or compared where rounding can't matter. Any other operator's result is read from memory.

use nervure_graph::{Constant, Graph, OpId, Size, SizeList, TensorId, TensorType};
use nervure_kernels::chain::Node;
use nervure_kernels::pointwise::Binary;
use nervure_kernels::scores::{Operand, Piece, Test};
use nervure_ops::attention::{Leaf, LeafSource, is_quadratic};
use nervure_ops::indexing::Trilu;
use nervure_ops::{Cast, Compare, Expand, Formula, Not, Reshape, Slice, Unsqueeze, Where};
use nervure_tensor::DType;

use super::{agree, output};
use crate::passes::rewriting::{formula, input, producer};

/// The most operators of masks that one attention repeats.
const MAX_REPEATED: usize = 32;

/// An `f32` holds every integer that is smaller than this in magnitude.
const EXACT: u64 = 1 << 24;

/// An expression that is being built. A *frame* is the shape that the scores have at some point.
pub struct Pieces<'a> {
    graph: &'a Graph,
    /// The matmul, and the operators that lead from it to the softmax.
    path: &'a [OpId],
    pub pieces: Vec<Piece<Formula>>,
    pub leaves: Vec<Leaf>,
    pub inputs: Vec<Option<TensorId>>,
    translated: Vec<(TensorId, SizeList, Operand)>,
    repeated: usize,
}

impl<'a> Pieces<'a> {
    pub fn new(graph: &'a Graph, path: &'a [OpId], inputs: Vec<Option<TensorId>>) -> Self {
        let (pieces, leaves, translated) = (vec![Piece::Products], Vec::new(), Vec::new());
        Self { graph, path, pieces, leaves, inputs, translated, repeated: 0 }
    }

    /// Translates the scores, which become the last piece.
    pub fn finish(&mut self, scores: TensorId, frame: &SizeList) -> Option<()> {
        let result = self.piece(scores, frame)?;
        (result + 1 == self.pieces.len()).then_some(())
    }

    fn operand(&mut self, tensor: TensorId, frame: &SizeList) -> Option<Operand> {
        let mut known = self.translated.iter();
        if let Some(&(.., operand)) = known.find(|known| known.0 == tensor && known.1 == *frame) {
            return Some(operand);
        }
        let operand = match producer(self.graph, tensor) {
            Some(op) if op == self.path[0] => Operand::Piece(0),
            Some(op) if self.path.contains(&op) => self.translate(op, frame)?,
            Some(op) if self.repeats(op) => {
                self.repeated += 1;
                let translation = self.translate(op, frame);
                translation.or_else(|| self.read(tensor, frame).map(Operand::Input))?
            }
            _ => Operand::Input(self.read(tensor, frame)?),
        };
        self.translated.push((tensor, frame.clone(), operand));
        Some(operand)
    }

    /// Whether an operator that isn't on the path is better repeated than read.
    fn repeats(&self, op: OpId) -> bool {
        let shape = output(self.graph, op).and_then(|tensor| self.shape(tensor));
        self.repeated < MAX_REPEATED && shape.is_some_and(|shape| is_quadratic(&shape))
    }

    fn piece(&mut self, tensor: TensorId, frame: &SizeList) -> Option<usize> {
        Some(match self.operand(tensor, frame)? {
            Operand::Piece(piece) => piece,
            Operand::Input(leaf) => self.push(Piece::Load(leaf)),
        })
    }

    /// An operator as a piece, if it has such a form.
    fn translate(&mut self, op: OpId, frame: &SizeList) -> Option<Operand> {
        let (graph, at) = (self.graph, |position| input(self.graph, op, position));
        let (x, result) = (at(0)?, output(graph, op)?);
        let piece = if let Some(formula) = formula(graph, op) {
            return self.formula(op, &formula, frame);
        } else if graph.get::<Reshape>(op).is_some() && self.path.contains(&op) {
            return self.operand(x, &self.shape(x)?);
        } else if graph.get::<Expand>(op).is_some() || self.only_adds_axes(op)? {
            return self.operand(x, frame);
        } else if graph.get::<Where>(op).is_some() {
            let [condition, a, b] = [x, at(1)?, at(2)?].map(|tensor| self.piece(tensor, frame));
            Piece::Select([condition?, a?, b?])
        } else if let Some(&compare) = graph.get::<Compare>(op) {
            self.comparison(compare, [x, at(1)?], frame)?
        } else if graph.get::<Not>(op).is_some() {
            self.against_zero(Test::Equal, x, frame)?
        } else if let Some(&Trilu { upper }) = graph.get(op) {
            self.triangle(upper, x, at(1), frame)?
        } else {
            graph.get::<Cast>(op)?;
            match [self.dtype(x)?, self.dtype(result)?] {
                [_, DType::F32] | [DType::Bool, _] => {
                    return self.piece(x, frame).map(Operand::Piece);
                }
                [_, DType::Bool] => self.against_zero(Test::Unequal, x, frame)?,
                _ => return None,
            }
        };
        Some(Operand::Piece(self.push(piece)))
    }

    fn formula(&mut self, op: OpId, formula: &Formula, frame: &SizeList) -> Option<Operand> {
        let mut tensors = Vec::new();
        let formula = formula.substitute(|position| {
            tensors.push(input(self.graph, op, position));
            Formula::input(tensors.len() - 1)
        });
        let operands = tensors.into_iter().map(|tensor| self.operand(tensor?, frame));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        match *formula.nodes() {
            // A clip with no bounds leaves no function to apply.
            [Node::Input(_)] => Some(operands[0]),
            [_] => None,
            _ if operands.len() > u64::BITS as usize => None,
            _ => Some(Operand::Piece(self.push(Piece::Formula(formula, operands)))),
        }
    }

    fn comparison(
        &mut self,
        compare: Compare,
        [a, b]: [TensorId; 2],
        frame: &SizeList,
    ) -> Option<Piece<Formula>> {
        let (test, operands) = match compare {
            Compare::Equal => (Test::Equal, [a, b]),
            Compare::Xor => (Test::Unequal, [a, b]),
            Compare::Less => (Test::Less, [a, b]),
            Compare::Greater => (Test::Less, [b, a]),
            Compare::LessOrEqual => (Test::LessOrEqual, [a, b]),
            Compare::GreaterOrEqual => (Test::LessOrEqual, [b, a]),
            Compare::And | Compare::Or => {
                let function = if compare == Compare::And { Binary::Min } else { Binary::Max };
                let operands = [self.piece(a, frame)?, self.piece(b, frame)?].map(Operand::Piece);
                let formula = Formula::input(0).zip(function, Formula::input(1));
                return Some(Piece::Formula(formula, operands.into()));
            }
            _ => return None,
        };
        let dtype = self.dtype(a)?;
        if !matches!(dtype, DType::I32 | DType::I64) || operands.iter().any(|&x| self.is_exact(x)) {
            let [a, b] = operands.map(|tensor| self.piece(tensor, frame));
            return Some(Piece::Compare(test, [a?, b?]));
        }
        (dtype == DType::I64).then_some(())?;
        let [a, b] = operands.map(|tensor| self.read(tensor, frame));
        Some(Piece::CompareIntegers(test, [a?, b?]))
    }

    fn against_zero(
        &mut self,
        test: Test,
        x: TensorId,
        frame: &SizeList,
    ) -> Option<Piece<Formula>> {
        Some(Piece::Compare(test, [self.piece(x, frame)?, self.push(Piece::Constant(0.0))]))
    }

    fn triangle(
        &mut self,
        upper: bool,
        x: TensorId,
        k: Option<TensorId>,
        frame: &SizeList,
    ) -> Option<Piece<Formula>> {
        let k = match k {
            Some(k) if self.dtype(k)? == DType::I64 => self.read(k, frame)?,
            Some(_) => return None,
            None => self.leaf(LeafSource::Zero, frame),
        };
        let diagonal =
            self.leaf(LeafSource::Diagonals(self.shape(x)?.last_chunk()?.clone()), frame);
        let (x, order) = (self.piece(x, frame)?, if upper { [k, diagonal] } else { [diagonal, k] });
        let is_kept = self.push(Piece::CompareIntegers(Test::LessOrEqual, order));
        Some(Piece::Select([is_kept, x, self.push(Piece::Constant(0.0))]))
    }

    /// Whether an operator's result is its input, with at most some leading axes of size 1 added.
    fn only_adds_axes(&self, op: OpId) -> Option<bool> {
        let graph = self.graph;
        let (before, after) = (self.shape(input(graph, op, 0)?)?, self.shape(output(graph, op)?)?);
        let keeps_order = graph.get::<Unsqueeze>(op).is_some()
            || graph.get::<Reshape>(op).is_some()
            || (graph.get::<Slice>(op).is_some() && Slice::keeps_starts(&graph.node(op)));
        let added = after.len().checked_sub(before.len()).filter(|_| keeps_order);
        Some(added.is_some_and(|added| {
            after[..added].iter().all(|size| *size == Size::ONE) && agree(&before, &after[added..])
        }))
    }

    /// Whether a tensor is one integer that every other compares with as it does when rounded.
    fn is_exact(&self, tensor: TensorId) -> bool {
        let constant =
            self.graph.get::<Constant>(tensor).filter(|it| it.bytes() <= 8 && !it.is_deferred());
        let Some(Ok(value)) = constant.map(Constant::value) else { return false };
        match (value.as_slice::<i64>(), value.as_slice::<i32>()) {
            (Ok(&[x]), _) => x.unsigned_abs() < EXACT,
            (_, Ok(&[x])) => u64::from(x.unsigned_abs()) < EXACT,
            _ => false,
        }
    }

    /// Makes a tensor an input, and returns the number of its leaf.
    fn read(&mut self, tensor: TensorId, frame: &SizeList) -> Option<usize> {
        self.dtype(tensor)?;
        self.inputs.push(Some(tensor));
        Some(self.leaf(LeafSource::Input(self.inputs.len() - 1), frame))
    }

    fn leaf(&mut self, source: LeafSource, frame: &SizeList) -> usize {
        self.leaves.push(Leaf { source, frame: frame.clone() });
        self.leaves.len() - 1
    }

    fn push(&mut self, piece: Piece<Formula>) -> usize {
        self.pieces.push(piece);
        self.pieces.len() - 1
    }

    /// A tensor's type, if a piece can stand for it.
    fn dtype(&self, tensor: TensorId) -> Option<DType> {
        let dtype = self.graph.get::<TensorType>(tensor)?.dtype;
        matches!(dtype, DType::F32 | DType::Bool | DType::U8 | DType::I32 | DType::I64)
            .then_some(dtype)
    }

    fn shape(&self, tensor: TensorId) -> Option<SizeList> {
        self.graph.get::<TensorType>(tensor)?.open_sizes()
    }
}
