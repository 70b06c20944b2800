//! The `f32` GEMM step, and the packing of its right-hand side.

use nervure_exec::{Geometry, Needs, Partition, Shapes, Size, SizeList, sizes};
use nervure_graph::{AsSizes, Lowering, View, Work};
use nervure_kernels::gemm::{Gemm, Layout};
use nervure_kernels::pack::{Matrix, PANEL};
use nervure_kernels::pointwise::Unary;
use nervure_kernels::walk::Walk;
use nervure_tensor::{DType, Result, Span};

use super::LoweringExt;
use crate::Packing;
use crate::capabilities::halves::layout_of;
use crate::rules::require_f32;

/// Right-hand matrices, laid out for the kernel.
#[derive(Clone)]
pub struct Weights {
    /// The batch axes, and two more that hold each matrix.
    pub view: View,
    /// The stride of a layout that isn't packed is the view's, and is filled in by [`Self::gemm_at`].
    pub layout: Layout,
    pub k: Size,
    pub columns: Size,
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
            let view = if is_transposed { view.swapped(last - 1, last) } else { view };
            return Self::of_view(lowering, &view);
        };
        let shape = shape.to_sizes();
        let (batch, [height, width]) = split_matrix(&shape);
        let (k, columns) = if is_transposed { (width, height) } else { (height, width) };
        let layout = layout_of(packed.dtype(), packed.shape());
        let shape = with_matrix(batch, columns.over_rounding_up(PANEL) * &k, layout.line_len());
        Ok(Self { view: lowering.reshape(&packed, &shape)?, layout, k, columns })
    }

    /// A view of `[…, K, columns]`. It is read in place if the kernel can do so, or else packed.
    pub fn of_view(lowering: &mut Lowering<'_>, view: &View) -> Result<Self> {
        require_f32(view.dtype())?;
        // Weights are flushed, as when they are packed ahead. A key-value cache is too large to scan.
        let varies = lowering.plan().varies(view);
        let view = &if varies { view.clone() } else { super::flushed(lowering, view)? };
        let (batch, [k, columns]) = split_matrix(view.dims());
        let (_, [row_stride, stride]) = split_matrix(view.open_strides());
        if stride == 1
            && columns.exactly_over(&PANEL.into()).is_some()
            && row_stride.is_at_least(&Size::ZERO)
        {
            return Ok(Self { view: view.clone(), layout: Layout::Rows(0), k, columns });
        }
        let lines = columns.over_rounding_up(PANEL) * &k;
        let packed = lowering.buffer(DType::F32, &with_matrix(batch, lines, PANEL))?;
        let resize = |shapes: &Shapes<'_>| {
            let (source, packed) = (shapes.input(0), shapes.output(0));
            let size @ [k, columns] = source.last();
            let (_, strides) = split_matrix(&source.strides);
            let (origin, len) = (Span::of(&size, &strides).origin, packed.last::<2>()[0] * PANEL);
            let state = (Matrix { k, columns, strides }, matrices([&source]), origin, len);
            Ok((state, Needs::of_rows(shapes, len, 16 * packed.elements())))
        };
        let (label, isa) = (format!("pack {k}×{columns}"), lowering.isa());
        lowering.resizable_step(label, [view], [&packed], resize, move |state, io| {
            let (matrix, walk, origin, len) = state;
            let block = io.block();
            let starts = walk.offsets_from(block.rows().start);
            for (target, [start]) in block.into_slice().chunks_exact_mut(*len).zip(starts) {
                matrix.pack(isa, io.input(0), start + origin, target);
            }
            Ok(())
        });
        Ok(Self { view: packed, layout: Layout::Packed, k, columns })
    }

    /// A view of `[…, K, columns]` times a factor, read in place, if it is column-major and computed.
    pub fn of_columns(lowering: &mut Lowering<'_>, view: &View, factor: f32) -> Option<Self> {
        let (_, [k, columns]) = split_matrix(view.dims());
        let (_, [row_stride, stride]) = split_matrix(view.open_strides());
        let suits = row_stride == 1
            && stride.is_at_least(&Size::ZERO)
            && k.known().is_some_and(|k| Layout::suits_columns(k as usize))
            && lowering.plan().varies(view);
        suits.then(|| Self {
            view: view.clone(),
            layout: Layout::Columns { stride: 0, factor },
            k,
            columns,
        })
    }

    /// One matrix along the first batch axis.
    pub fn indexed(&self, index: usize) -> Self {
        Self { view: self.view.indexed(0, index), ..self.clone() }
    }

    /// The GEMM of dense rows with one of the matrices in a view that has this `layout`.
    pub fn gemm_at(layout: Layout, view: &Geometry, [rows, k, columns]: [usize; 3]) -> Gemm {
        let b_layout = match layout {
            Layout::Rows(_) => Layout::Rows(row_stride_of(view) as usize),
            Layout::Columns { factor, .. } => {
                Layout::Columns { stride: view.strides[view.strides.len() - 1] as usize, factor }
            }
            packed => packed,
        };
        Gemm { rows, k, columns, a_stride: k, b_layout, activation: None }
    }
}

/// `activation(a × weights + bias)`, where `a` is `[…, rows, K]` and the batch axes broadcast. The
/// bias broadcasts to one row.
pub fn gemm(
    lowering: &mut Lowering<'_>,
    a: &View,
    weights: &Weights,
    bias: Option<&View>,
    activation: Option<Unary>,
) -> Result<View> {
    require_f32(a.dtype())?;
    let (a_batch, [mut rows, k]) = split_matrix(a.dims());
    let (b_batch, [b_height, b_width]) = split_matrix(weights.view.dims());
    let mut batch = common_batch(a_batch, b_batch);
    if lowering.is_lifted(a)
        && !bias.into_iter().chain([&weights.view]).any(|view| lowering.is_lifted(view))
    {
        let a = [a.broadcast(&with_matrix(&batch, rows, k))];
        return lowering
            .across_rows(&a, |lowering, a| gemm(lowering, &a[0], weights, bias, activation));
    }
    let result = lowering.buffer(DType::F32, &with_matrix(&batch, &rows, &weights.columns))?;
    // With one matrix on the right, the whole batch is one tall GEMM.
    let (mut a, mut b) = (a.clone(), weights.view.clone());
    if b_batch.iter().all(|size| *size == 1) {
        rows = batch.drain(..).product::<Size>() * rows;
        a = lowering.reshape(&a, &sizes![&rows, &k])?;
        b = b_batch.iter().fold(b.clone(), |b, _| b.indexed(0, 0));
    }
    let (_, [row_stride, column_stride]) = split_matrix(a.open_strides());
    if (rows != 1 && !row_stride.is_at_least(&Size::ZERO)) || (k != 1 && column_stride != 1) {
        a = lowering.dense(&a)?;
    }
    let mut inputs = vec![
        a.broadcast(&with_matrix(&batch, &rows, &k)),
        b.broadcast(&with_matrix(&batch, b_height, b_width)),
    ];
    if let Some(bias) = bias {
        let flat = lowering.reshape(bias, &sizes![bias.count()])?;
        inputs.push(lowering.dense(&flat.broadcast(&sizes![&weights.columns]))?);
    }
    let (isa, has_bias, layout) = (lowering.isa(), bias.is_some(), weights.layout);
    let resize = move |shapes: &Shapes<'_>| {
        let (a, b, result) = (shapes.input(0), shapes.input(1), shapes.output(0));
        let ([rows, k], [columns]) = (a.last(), result.last());
        let a_stride = row_stride_of(&a).unsigned_abs();
        let kernel =
            Gemm { a_stride, activation, ..Weights::gemm_at(layout, &b, [rows, k, columns]) };
        let work = Work::Products(result.elements().saturating_mul(k));
        let partition = Partition::of_gemm([result.elements() / columns, columns], k);
        Ok(((kernel, matrices([&a, &b])), Needs::divided(work, partition)))
    };
    let count = (!batch.is_empty()).then(|| format!("{} of ", batch.iter().product::<Size>()));
    let times = count.unwrap_or_default();
    let mut label = format!("gemm {times}{rows}×{k}×{}", weights.columns);
    label.extend(bias.map(|_| " + bias"));
    label.extend(activation.map(|function| format!(", {function:?}")));
    lowering.resizable_step(label, &inputs, [&result], resize, move |(gemm, walk), io| {
        let (a, b, bias, mut c) =
            (io.input(0), io.input(1), has_bias.then(|| io.input(2)), io.block());
        let rows = gemm.rows;
        if c.size()[0] == rows {
            gemm.run_block(isa, a, b, bias, c);
            return Ok(());
        }
        let wanted = c.rows().start / rows..c.rows().end.div_ceil(rows);
        for (number, [a_start, b_start]) in wanted.clone().zip(walk.offsets_from(wanted.start)) {
            // If K is 0, the operands are empty.
            let (a, b) = (a.get(a_start..).unwrap_or(a), b.get(b_start..).unwrap_or(b));
            gemm.run_block(isa, a, b, bias, c.layer(number, rows));
        }
        Ok(())
    });
    Ok(result)
}

/// Where each matrix starts in operands that have the same batch axes.
pub fn matrices<const N: usize>(operands: [&Geometry; N]) -> Walk<N> {
    let (batch, _) = split_matrix(&operands[0].shape);
    Walk::new(batch, operands.map(|operand| &operand.strides[..batch.len()]))
}

/// The shape that two lists of batch axes broadcast to.
pub fn common_batch(a: &[Size], b: &[Size]) -> SizeList {
    let (mut long, short) = if a.len() >= b.len() { (SizeList::from(a), b) } else { (b.into(), a) };
    for (size, other) in long.iter_mut().rev().zip(short.iter().rev()) {
        *size = size.broadcast(other).expect("inference checked the batches");
    }
    long
}

fn row_stride_of(matrices: &Geometry) -> isize {
    matrices.strides[matrices.strides.len() - 2]
}

fn split_matrix<T: Clone>(axes: &[T]) -> (&[T], [T; 2]) {
    let (batch, matrix) = axes.split_last_chunk().expect("a matrix has two axes");
    (batch, matrix.clone())
}

/// A shape that has these batch axes and then a matrix.
pub fn with_matrix(batch: &[Size], height: impl Into<Size>, width: impl Into<Size>) -> SizeList {
    batch.iter().cloned().chain([height.into(), width.into()]).collect()
}
