//! Finding where the largest or the smallest element is.

use bevy_ecs::prelude::*;
use bytemuck::Pod;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::extremes::Extreme;
use nervure_kernels::reduce::{Axis, each_line};
use nervure_tensor::{DType, Result, ensure};

use super::reduce::{reduced_dims, reduced_rows};
use crate::emit::layout::Order;
use crate::emit::{LoweringExt, with_number};
use crate::{emit, rules};

/// The position of the extreme element along an axis.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct ArgExtreme {
    /// Whether that is the largest, rather than the smallest.
    pub largest: bool,
    /// The axis. A negative one counts from the end.
    pub axis: i64,
    /// Whether the axis stays, with a size of 1.
    pub keep_dims: bool,
    /// Whether the last of several equal extremes wins, rather than the first.
    pub last: bool,
}

impl ArgExtreme {
    pub(crate) const FIRST_LARGEST: Self =
        Self { largest: true, axis: 0, keep_dims: true, last: false };

    pub(crate) fn new(largest: bool, attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            largest,
            axis: attributes.take_or("axis", 0)?,
            keep_dims: attributes.take_or("keepdims", true)?,
            last: attributes.take_or("select_last_index", false)?,
        })
    }

    fn resolve(self, node: &Node<'_>) -> Result<[usize; 1]> {
        Ok([rules::axis(self.axis, node.input(0)?.rank())?])
    }

    /// The row-major positions within the sorted `axes`, which stay with a size of 1.
    pub(crate) fn emit(
        self,
        lowering: &mut Lowering<'_>,
        input: &View,
        axes: &[usize],
    ) -> Result<View> {
        let (source, shape) = emit::lines(lowering, input, axes)?;
        let search = with_number!(input.dtype(), T => Self::search::<T> as fn(_, _, &[u8], &mut _));
        let result = lowering.buffer(DType::I64, &shape)?;
        let label = format!("{} of {}", self.name(), source.dims()[1]);
        let (is_f32, isa) = (input.dtype() == DType::F32, lowering.isa());
        let resize = move |shapes: &Shapes<'_>| {
            let (axis, each) = (emit::axis_of(shapes), if is_f32 { 4 } else { 32 });
            Ok((axis, Needs::of_rows(shapes, axis.inner, each * shapes.input(0).elements())))
        };
        let size = input.dtype().size();
        lowering.resizable_step(label, [&source], [&result], resize, move |&axis, io| {
            let (block, bytes) = (io.block(), axis.len * axis.inner * size);
            let source = &io.input(0)[block.rows().start * bytes..block.rows().end * bytes];
            if is_f32 && u32::try_from(axis.len).is_ok_and(|len| len > 0) {
                let extreme = Extreme { largest: self.largest, last: self.last };
                extreme.find(isa, axis, bytemuck::cast_slice(source), block.into_slice());
            } else {
                search(self, axis, source, block.into_slice());
            }
            Ok(())
        });
        Ok(result)
    }

    fn search<T: Pod + PartialOrd>(self, axis: Axis, source: &[u8], positions: &mut [i64]) {
        let beats = |next: T, best: T| {
            (if self.largest { next > best } else { next < best }) | (self.last & (next == best))
        };
        // An empty slice may be misaligned.
        let source: &[T] = if source.is_empty() { &[] } else { bytemuck::cast_slice(source) };
        each_line(axis, source, positions, |line| {
            let better = |best @ (_, extreme), next @ (_, value)| {
                std::hint::select_unpredictable(beats(value, extreme), next, best)
            };
            (0..).zip(line).reduce(better).map_or(0, |(position, _)| position)
        });
    }
}

impl Operator for ArgExtreme {
    fn name(&self) -> &str {
        if self.largest { "ArgMax" } else { "ArgMin" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, [axis]) = (node.input(0)?, self.resolve(node)?);
        ensure!(
            input.dims[axis].size().is_none_or(|len| len.must_reach(1)),
            InvalidModel,
            "axis {axis} of {input} is empty"
        );
        Ok(TensorType::new(DType::I64, reduced_dims(input, &[axis], self.keep_dims)).into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        reduced_rows(rows, &self.resolve(node).ok()?, self.keep_dims)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, [axis]) = (lowering.input(0)?, self.resolve(&lowering.node())?);
        let order = Order::of(&input);
        let positions =
            order.within(&input, |view| self.emit(lowering, view, &[order.position(axis)]))?;
        let result = lowering.reshape(&positions, &lowering.output_dims(0)?)?;
        lowering.set_output(0, result)
    }
}
