//! Matrices that are defined by their diagonals.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, sizes};
use nervure_graph::{
    Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View,
};
use nervure_tensor::{DType, Result, Tensor, ensure};

use crate::{emit, rules};

/// For each element of a matrix, whether `test` holds for its diagonal and the one in `k`.
/// The main diagonal is 0, and those above it are positive.
fn mask(
    lowering: &mut Lowering<'_>,
    [height, width]: &[Size; 2],
    k: &View,
    test: impl Fn(i64, i64) -> bool + Send + Sync + 'static,
) -> Result<View> {
    let (rows, columns) = (emit::counting(lowering, height)?, emit::counting(lowering, width)?);
    let inputs = [&emit::unsqueezed(&rows, 1), &columns, k];
    let shape = sizes![height, width];
    let holds = move |[row, column, k]: [i64; 3]| Ok(u8::from(test(column - row, k)));
    emit::zip(lowering, "diagonals".into(), inputs, (DType::Bool, &shape), holds)
}

/// Zeroes all but a triangle of each matrix. Its optional second input is the last diagonal kept.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Trilu {
    /// Whether the upper triangle is kept, rather than the lower.
    pub upper: bool,
}

impl Trilu {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { upper: attributes.take_or("upper", true)? })
    }
}

impl Operator for Trilu {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        ensure!(input.rank() >= 2, InvalidModel, "{input} holds no matrix");
        if let Some(k) = node.optional(1) {
            let is_single = k.rank() <= 1 && k.elements().is_none_or(|len| len == 1);
            ensure!(
                is_single && k.dtype.is_integer(),
                InvalidModel,
                "input 1 must be one integer, not {k}"
            );
        }
        Ok(input.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && rows.axis + 2 < node.optional(0)?.rank()).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, upper) = (lowering.input(0)?, self.upper);
        let k = emit::input_or_zeros(lowering, 1, DType::I64, &[])?;
        let k = emit::cast(lowering, &k, DType::I64)?;
        let matrix = input.dims().last_chunk().expect("inference checked the rank");
        let kept = mask(
            lowering,
            matrix,
            &k,
            move |diagonal, k| if upper { diagonal >= k } else { diagonal <= k },
        )?;
        let zero = emit::filled(lowering, input.dtype(), 0.0, &[])?;
        let result = emit::select(lowering, [&kept, &input, &zero], input.dims())?;
        lowering.set_output(0, result)
    }
}

/// A matrix in the shape of its input, with ones on one diagonal and zeros elsewhere.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct EyeLike {
    /// The diagonal. The main one is 0, and those above it are positive.
    pub diagonal: i64,
    /// The element type, unless it is the input's.
    pub dtype: Option<DType>,
}

impl EyeLike {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { diagonal: attributes.take_or("k", 0)?, dtype: attributes.take("dtype")? })
    }
}

impl Operator for EyeLike {
    fn role(&self, _: usize) -> Role {
        Role::Type
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let dims = rules::fit(node, 0, [Dim::Unknown, Dim::Unknown])?;
        Ok(TensorType::new(self.dtype.unwrap_or(node.input(0)?.dtype), dims).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let shape = lowering.output_dims(0)?;
        let k = lowering.constant(Tensor::scalar(self.diagonal))?;
        let ones =
            mask(lowering, &[shape[0].clone(), shape[1].clone()], &k, |diagonal, k| diagonal == k)?;
        emit::set_converted(lowering, &ones)
    }
}
