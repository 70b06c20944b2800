//! What attention's operators add to their scores, in forms that take little memory.

use nervure_exec::{Size, SizeList, sizes};
use nervure_graph::{Lowering, View};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::scores::{Operand, Piece, Test};
use nervure_tensor::{DType, Result};

use super::fused::{self, AttentionStep, Window, Zeroed};
use super::heads;
use crate::{Formula, emit};

/// Something that broadcasts to the scores, and is added to them.
#[derive(Clone)]
pub enum Term {
    Values(View),
    /// The larger of two values.
    Larger(Box<[View; 2]>),
    /// 0 where a `bool` or an integer is positive, and this number elsewhere.
    Penalty(View, f64),
}

/// The scores, as a formula of the products of the queries and the keys, plus some terms.
pub struct Scores {
    pub formula: Formula,
    pub terms: Vec<Term>,
}

impl Scores {
    /// Works out every score from its product.
    pub fn of(&self, lowering: &mut Lowering<'_>, products: &View) -> Result<View> {
        let (mut inputs, dtype) = (vec![products.clone()], products.dtype());
        let sum = self.sum(|view, penalty| {
            inputs.push(tabulated(lowering, view, penalty, dtype)?);
            Ok(inputs.len() - 1)
        })?;
        emit::formula(lowering, &sum, &inputs, products.dims())
    }

    /// Attends in one step that never holds all the scores, unless their type or size doesn't suit.
    pub fn attend(
        &self,
        lowering: &mut Lowering<'_>,
        [queries, keys, values]: [&View; 3],
        zeroed: Zeroed,
    ) -> Result<Option<View>> {
        let suits = queries.dtype() == DType::F32
            && fused::suits(&heads::scores_shape(queries, keys))
            && values.dims()[3] != 0;
        suits.then(|| self.in_one_step(lowering, [queries, keys, values], zeroed, None)).transpose()
    }

    /// Attends in one step, in `f32`.
    pub fn in_one_step(
        &self,
        lowering: &mut Lowering<'_>,
        [queries, keys, values]: [&View; 3],
        zeroed: Zeroed,
        window: Option<Window<'_>>,
    ) -> Result<View> {
        let (shape, width) = (heads::scores_shape(queries, keys), &values.dims()[3]);
        let (mut pieces, mut inputs) = (vec![Piece::Products], Vec::new());
        let mut operands = vec![Operand::Piece(0)];
        let sum = self.sum(|view, penalty| {
            let (input, next) = (inputs.len(), pieces.len());
            if let Some(penalty) = penalty.filter(|_| fused::is_quadratic(view.dims())) {
                inputs.push(view.broadcast(&shape));
                let [flags, zero, is_seen, hidden, term] = std::array::from_fn(|i| next + i);
                pieces.extend([
                    Piece::Load(input),
                    Piece::Constant(0.0),
                    Piece::Compare(Test::Less, [zero, flags]),
                    Piece::Constant(penalty as f32),
                    Piece::Select([is_seen, zero, hidden]),
                ]);
                operands.push(Operand::Piece(term));
            } else {
                inputs.push(tabulated(lowering, view, penalty, DType::F32)?.broadcast(&shape));
                operands.push(Operand::Input(input));
            }
            Ok(operands.len() - 1)
        })?;
        pieces.push(Piece::Formula(sum, operands));
        let (stacked, keys) = (heads::stacked(lowering, queries, keys)?, keys.swapped(2, 3));
        let (matrices, pieces, inputs) = ([&stacked, &keys, values], &pieces, &inputs);
        let step = AttentionStep { matrices, key_factor: None, pieces, inputs, window, zeroed };
        let result = step
            .add(lowering, &emit::with_matrix(&stacked.dims()[..2], &stacked.dims()[2], width))?;
        lowering.reshape(&result, &emit::with_matrix(&shape[..2], &shape[2], width))
    }

    /// The whole formula. `read` gives the position of a view, or of its penalties, among the inputs.
    fn sum(&self, mut read: impl FnMut(&View, Option<f64>) -> Result<usize>) -> Result<Formula> {
        let mut read = |view, penalty| read(view, penalty).map(Formula::input);
        self.terms.iter().try_fold(self.formula.clone(), |sum, term| {
            Ok(sum
                + match term {
                    Term::Values(view) => read(view, None)?,
                    Term::Larger(pair) => {
                        read(&pair[0], None)?.zip(Binary::Max, read(&pair[1], None)?)
                    }
                    Term::Penalty(flags, penalty) => read(flags, Some(*penalty))?,
                })
        })
    }
}

/// A view as it is, or the values of the [`Term::Penalty`] that it is the flags of.
pub fn tabulated(
    lowering: &mut Lowering<'_>,
    view: &View,
    penalty: Option<f64>,
    dtype: DType,
) -> Result<View> {
    let (Some(penalty), mut seen) = (penalty, view.clone()) else { return Ok(view.clone()) };
    if view.dtype() != DType::Bool {
        let (flags, result) = (emit::cast(lowering, view, DType::I64)?, (DType::Bool, view.dims()));
        let is_seen = |[flag]: [i64; 1]| Ok(u8::from(flag > 0));
        seen = emit::zip(lowering, "unmasked".into(), [&flags], result, is_seen)?;
    }
    let zero = emit::filled(lowering, dtype, 0.0, &[])?;
    let penalty = emit::filled(lowering, dtype, penalty, &[])?;
    emit::select(lowering, [&seen, &zero, &penalty], seen.dims())
}

/// For each diagonal of a matrix, the column less the row of its elements, as an `i64`.
pub fn diagonals(lowering: &mut Lowering<'_>, [height, width]: [&Size; 2]) -> Result<View> {
    let list = emit::counting(lowering, height + width)?;
    let height = emit::number_of(lowering, height, DType::I64)?;
    emit::binary(lowering, &list, Binary::Sub, &height)
}

/// A view of dense lists that have a value for each of the [`diagonals`], as matrices.
pub fn along_diagonals(lists: &View, [height, width]: [&Size; 2]) -> View {
    let last = lists.rank() - 1;
    let first_row = lists.cut(last, height, width, 1);
    let (mut dims, mut strides) =
        (SizeList::from(first_row.dims()), SizeList::from(first_row.open_strides()));
    dims.insert(last, height.clone());
    strides.insert(last, Size::from(-1));
    first_row.with_axes(dims, strides)
}

/// Values that are 0 where query `i` may see key `j`, and minus infinity elsewhere. It may if
/// `j - i - offset` is within `reach`. The offsets are one number, or `[batch, 1, 1]`.
pub fn band(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    size: [&Size; 2],
    reach: [i64; 2],
    offsets: &View,
) -> Result<View> {
    let distances = diagonals(lowering, size)?;
    let batch = offsets.dims().first().cloned().unwrap_or(Size::ONE);
    let is_visible = move |[distance, offset]: [i64; 2]| {
        let ahead = distance.saturating_sub(offset);
        Ok(u8::from((reach[0] <= ahead) & (ahead <= reach[1])))
    };
    let (inputs, shape) = ([&distances, offsets], sizes![batch, 1, distances.count()]);
    let seen = emit::zip(lowering, "visibility".into(), inputs, (DType::Bool, &shape), is_visible)?;
    Ok(along_diagonals(&tabulated(lowering, &seen, Some(f64::NEG_INFINITY), dtype)?, size))
}
