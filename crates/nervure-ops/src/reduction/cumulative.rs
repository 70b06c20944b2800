//! Running totals along an axis.

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, Role, RowAxis, Types, Work,
};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::reduce::Axis;
use nervure_tensor::{DType, Result};

use crate::emit::{Number, with_wrapping};
use crate::{emit, rules};

/// Running sums or products along the axis that its second input names.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Cumulative {
    op: Binary,
    /// Whether an element is left out of its own total.
    pub exclusive: bool,
    /// Whether totals run from the end.
    pub reverse: bool,
}

impl Cumulative {
    pub(crate) fn new(op: Binary, attributes: &mut Attributes) -> Result<Self> {
        let exclusive = attributes.take_or("exclusive", false)?;
        Ok(Self { op, exclusive, reverse: attributes.take_or("reverse", false)? })
    }

    fn axis(node: &Node<'_>) -> Result<Option<usize>> {
        let rank = node.input(0)?.rank();
        rules::integer(node, 1)?.map(|axis| rules::axis(axis, rank)).transpose()
    }

    fn run<T: Number>(self, axis: Axis, source: &[u8], target: &mut [u8]) {
        let (source, target) = (cast_slice(source), cast_slice_mut(target));
        // With the operation known, the loops are vectorised.
        match self.op {
            Binary::Add => {
                self.accumulate(axis, source, target, |a, b| T::combine(Binary::Add, a, b))
            }
            _ => self.accumulate(axis, source, target, |a, b| T::combine(Binary::Mul, a, b)),
        }
    }

    fn accumulate<T: Number>(
        self,
        Axis { len, inner }: Axis,
        source: &[T],
        target: &mut [T],
        combine: impl Fn(T, T) -> T,
    ) {
        let line = |count| inner * if self.reverse { len - 1 - count } else { count };
        for (source, target) in source.chunks(len * inner).zip(target.chunks_mut(len * inner)) {
            let first = &mut target[line(0)..][..inner];
            match self.exclusive {
                true => first.fill(if self.op == Binary::Add { T::ZERO } else { T::ONE }),
                false => first.copy_from_slice(&source[line(0)..][..inner]),
            }
            let term = |count| line(count - usize::from(self.exclusive));
            if let [mut total] = *first {
                for count in 1..len {
                    total = combine(total, source[term(count)]);
                    target[line(count)] = total;
                }
                continue;
            }
            for count in 1..len {
                let lines = [count - 1, count].map(|count| line(count)..line(count) + inner);
                let [last, next] = target.get_disjoint_mut(lines).expect("they are two lines");
                for ((total, &last), &term) in
                    next.iter_mut().zip(&*last).zip(&source[term(count)..])
                {
                    *total = combine(last, term);
                }
            }
        }
    }
}

impl Operator for Cumulative {
    fn name(&self) -> &str {
        if self.op == Binary::Add { "CumSum" } else { "CumProd" }
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Self::axis(node)?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (Self::axis(node).ok()?? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axis, operator) =
            (lowering.input(0)?, rules::known(Self::axis(&lowering.node())?)?, *self);
        let (source, _) = emit::lines(lowering, &input, &[axis])?;
        let result = lowering.buffer(input.dtype(), input.dims())?;
        let run = with_wrapping!(input.dtype(), T => Self::run::<T> as fn(_, _, &[u8], &mut [u8]));
        let label = format!("running {:?}", self.op);
        lowering.resizable_step(label, [&source], [&result], emit::by_lines, move |&axis, io| {
            run(operator, axis, io.input(0), io.output(0));
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

/// The logarithm of the running sum of exponentials along an axis, accumulated in `f64`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct LogCumSumExp {
    /// The axis. A negative one counts from the end.
    pub axis: i64,
}

impl LogCumSumExp {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axis: attributes.take_or("axis", 0)? })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    // The difference of equal infinities would be NaN.
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    (if a > b { a } else { b }) + libm::log1p(libm::exp(-gap))
}

impl Operator for LogCumSumExp {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        self.resolve(node)?;
        rules::same_float(node.inputs())?;
        Ok(node.input(0)?.clone().into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, wide) = (lowering.node(), emit::input_as(lowering, 0, DType::F64)?);
        let (source, _) = emit::lines(lowering, &wide, &[self.resolve(&node)?])?;
        let totals = lowering.buffer(DType::F64, wide.dims())?;
        let resize =
            |shapes: &Shapes<'_>| Ok((shapes.input(0).last(), Needs::whole(Work::PerElement(512))));
        lowering.resizable_step(
            "running log-sum-exp",
            [&source],
            [&totals],
            resize,
            |&[len, inner], io| {
                let totals = io.output(0);
                totals.copy_from_slice(io.input(0));
                for block in totals.chunks_mut(len * inner) {
                    (inner..block.len())
                        .for_each(|i| block[i] = log_add_exp(block[i - inner], block[i]));
                }
                Ok(())
            },
        );
        emit::set_converted(lowering, &totals)
    }
}
