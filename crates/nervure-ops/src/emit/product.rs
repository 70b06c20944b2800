//! Matrix products.

use nervure_exec::Grid;
use nervure_graph::{Lowering, Packing, Sizes, View, Work};
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::{Matrix, PANEL};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::walk::{Span, Walk};
use nervure_tensor::{DType, Result};

use crate::rules::require_f32;

/// Right-hand matrices, laid out for the kernel.
#[derive(Clone)]
pub struct Weights {
    /// The batch axes, and two more that hold each matrix.
    pub view: View,
    pub layout: Layout,
    pub depth: usize,
    pub columns: usize,
}

impl Weights {
    /// An input with two axes or more: packed ahead of time if it is constant, or else in each run.
    pub fn of_input(
        lowering: &mut Lowering<'_>,
        position: usize,
        packing: Packing,
    ) -> Result<Self> {
        let is_transposed = packing == Packing::Transposed;
        let shape = lowering.node().input(position)?.sizes();
        let (Some(packed), Some(shape)) = (lowering.packed(position)?, shape) else {
            let view = lowering.input(position)?;
            let last = view.rank() - 1;
            return Self::of_view(
                lowering,
                &if is_transposed { view.swapped(last - 1, last) } else { view },
            );
        };
        let (batch, [height, width]) = split_matrix(&shape);
        let (depth, columns) = if is_transposed { (width, height) } else { (height, width) };
        let layout = if packed.shape()[3] == PANEL { Layout::Packed } else { Layout::PackedHalves };
        let shape = with_matrix(batch, columns.div_ceil(PANEL) * depth, layout.line_len());
        Ok(Self { view: lowering.reshape(&packed, &shape)?, layout, depth, columns })
    }

    /// A view of `[…, depth, columns]`, read in place if the kernel can.
    pub fn of_view(lowering: &mut Lowering<'_>, view: &View) -> Result<Self> {
        require_f32(view.dtype())?;
        let ((batch, [depth, columns]), (batch_strides, strides)) =
            (split_matrix(view.shape()), split_matrix(view.strides()));
        if let ([row_stride, 1], 0) = (strides, columns % PANEL)
            && row_stride >= 0
        {
            return Ok(Self {
                view: view.clone(),
                layout: Layout::Rows(row_stride as usize),
                depth,
                columns,
            });
        }
        let lines = columns.div_ceil(PANEL) * depth;
        let packed = lowering.buffer(DType::F32, &with_matrix(batch, lines, PANEL))?;
        let (matrix, walk) =
            (Matrix { depth, columns, strides }, Walk::new(batch, [batch_strides]));
        let origin = Span::of(&[depth, columns], &strides).origin;
        let (label, work) = (format!("pack {depth}×{columns}"), 16 * packed.elements());
        let grid = Grid::of_rows([batch.iter().product(), lines * PANEL], work);
        lowering.divided_step(label, work, grid, [view], [&packed], move |io| {
            let block = io.block();
            let starts = walk.offsets_from(block.rows().start);
            for (target, [start]) in block.into_slice().chunks_exact_mut(lines * PANEL).zip(starts)
            {
                matrix.pack(io.input(0), start + origin, target);
            }
            Ok(())
        });
        Ok(Self { view: packed, layout: Layout::Packed, depth, columns })
    }

    /// One matrix along the first batch axis.
    pub fn indexed(&self, index: usize) -> Self {
        Self { view: self.view.indexed(0, index), ..*self }
    }

    /// The product of `rows` dense rows with one of the matrices.
    pub fn gemm(&self, rows: usize) -> Gemm {
        let Self { depth, columns, layout, .. } = *self;
        Gemm { rows, depth, columns, a_stride: depth, b_layout: layout, activation: None }
    }
}

/// `activation(a × weights + bias)`, where `a` is `[…, rows, depth]` and the batch axes broadcast.
/// The bias broadcasts to one row.
pub fn product(
    lowering: &mut Lowering<'_>,
    a: &View,
    weights: &Weights,
    bias: Option<&View>,
    activation: Option<Unary>,
) -> Result<View> {
    require_f32(a.dtype())?;
    let ((a_batch, [rows, depth]), (b_batch, b_matrix)) =
        (split_matrix(a.shape()), split_matrix(weights.view.shape()));
    let mut batch = Sizes::from_elem(1, a_batch.len().max(b_batch.len()));
    for own in [a_batch, b_batch] {
        batch
            .iter_mut()
            .rev()
            .zip(own.iter().rev())
            .filter(|(size, _)| **size == 1)
            .for_each(|(size, own)| *size = *own);
    }
    if lowering.is_lifted(a)
        && !bias.into_iter().chain([&weights.view]).any(|own| lowering.is_lifted(own))
    {
        return lowering
            .across_rows(&[a.broadcast(&with_matrix(&batch, rows, depth))], |lowering, a| {
                product(lowering, &a[0], weights, bias, activation)
            });
    }
    let result = lowering.buffer(DType::F32, &with_matrix(&batch, rows, weights.columns))?;

    // With one matrix on the right, the whole batch is one tall product.
    let (mut a, mut b) = (a.clone(), weights.view.clone());
    if b_batch.iter().all(|&size| size == 1) {
        a = lowering.reshape(&a, &[a_batch.iter().product::<usize>() * rows, depth])?;
        b = b_batch.iter().fold(b.clone(), |b, _| b.indexed(0, 0));
        batch.clear();
    }
    let (_, [row_stride, column_stride]) = split_matrix(a.strides());
    let rows = a.shape()[a.rank() - 2];
    if (rows > 1 && row_stride < 0) || (depth > 1 && column_stride != 1) {
        a = lowering.dense(&a)?;
    }
    let a = a.broadcast(&with_matrix(&batch, rows, depth));
    let b = b.broadcast(&with_matrix(&batch, b_matrix[0], b_matrix[1]));
    let walk = Walk::new(&batch, [&a.strides()[..batch.len()], &b.strides()[..batch.len()]]);
    let gemm = Gemm {
        a_stride: a.strides()[batch.len()].unsigned_abs(),
        activation,
        ..weights.gemm(rows)
    };

    let row = |lowering: &mut Lowering<'_>, bias: &View| {
        let flat = lowering.reshape(bias, &[bias.elements()])?;
        lowering.dense(&flat.broadcast(&[gemm.columns]))
    };
    let bias = bias.map(|bias| row(lowering, bias)).transpose()?;
    let (isa, has_bias) = (lowering.isa(), bias.is_some());
    let label = describe(&batch, &gemm, has_bias);
    let inputs = [&a, &b].into_iter().chain(&bias);
    let work = Work::Products(result.elements().saturating_mul(depth));
    let grid = Grid::of_product([batch.iter().product::<usize>() * rows, gemm.columns], depth);
    lowering.divided_step(label, work, grid, inputs, [&result], move |io| {
        let (a, b, bias, mut c) =
            (io.input(0), io.input(1), has_bias.then(|| io.input(2)), io.block());
        if c.size()[0] == rows {
            gemm.run_block(isa, a, b, bias, c);
            return Ok(());
        }
        let wanted = c.rows().start / rows..c.rows().end.div_ceil(rows);
        for (number, [a_start, b_start]) in wanted.clone().zip(walk.offsets_from(wanted.start)) {
            // With no depth, the operands are empty.
            let (a, b) = (a.get(a_start..).unwrap_or(a), b.get(b_start..).unwrap_or(b));
            gemm.run_block(isa, a, b, bias, c.layer(number, rows));
        }
        Ok(())
    });
    Ok(result)
}

fn describe(batch: &[usize], gemm: &Gemm, has_bias: bool) -> String {
    let times = if batch.is_empty() {
        String::new()
    } else {
        format!("{} of ", batch.iter().product::<usize>())
    };
    let bias = if has_bias { " + bias" } else { "" };
    let activation = gemm.activation.map(|function| format!(", {function:?}")).unwrap_or_default();
    format!("gemm {times}{}×{}×{}{bias}{activation}", gemm.rows, gemm.depth, gemm.columns)
}

fn split_matrix<T: Copy>(axes: &[T]) -> (&[T], [T; 2]) {
    axes.split_last_chunk().map(|(batch, matrix)| (batch, *matrix)).expect("a matrix has two axes")
}

fn with_matrix(batch: &[usize], height: usize, width: usize) -> Sizes {
    batch.iter().copied().chain([height, width]).collect()
}
