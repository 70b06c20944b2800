//! The largest or smallest few elements.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, sizes};
use nervure_graph::{
    Attributes, ComputesInF32, Lowering, Node, Operator, Role, RowAxis, TensorType, Types, View,
};
use nervure_kernels::extremes;
use nervure_tensor::{DType, Result, ensure};

use super::gather_along;
use crate::emit::LoweringExt;
use crate::{emit, rules};

const SIGN: u64 = 1 << 63;

/// The extreme elements along an axis, as many as its second input says, and their positions.
///
/// They are always sorted. Of equal ones the earlier comes first, and NaN counts as the largest.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct TopK {
    /// The axis. A negative one counts from the end.
    pub axis: i64,
    /// Whether it takes the largest, rather than the smallest.
    pub largest: bool,
}

impl TopK {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        // If `sorted` is false any order will do, so the results are always sorted.
        attributes.take::<bool>("sorted")?;
        Ok(Self {
            axis: attributes.take_or("axis", -1)?,
            largest: attributes.take_or("largest", true)?,
        })
    }

    fn resolve(self, node: &Node<'_>) -> Result<usize> {
        rules::axis(self.axis, node.input(0)?.rank())
    }

    /// An integer key whose ascending order is the wanted order of the floats.
    fn float_key(self, x: f64) -> u64 {
        // Adding 0 turns -0 into +0.
        let bits = if x.is_nan() { !SIGN } else { (x + 0.0).to_bits() };
        self.unsigned_key(if bits & SIGN == 0 { bits | SIGN } else { !bits })
    }

    fn signed_key(self, x: i64) -> u64 {
        self.unsigned_key(x.cast_unsigned() ^ SIGN)
    }

    fn unsigned_key(self, x: u64) -> u64 {
        if self.largest { !x } else { x }
    }

    fn keys(self, lowering: &mut Lowering<'_>, values: &View) -> Result<View> {
        let (label, result) = ("sort keys".to_owned(), (DType::U64, values.dims()));
        match values.dtype() {
            DType::F64 => {
                emit::zip(lowering, label, [values], result, move |[x]| Ok(self.float_key(x)))
            }
            DType::U64 => {
                emit::zip(lowering, label, [values], result, move |[x]| Ok(self.unsigned_key(x)))
            }
            dtype if dtype.is_integer() => {
                let wide = emit::cast(lowering, values, DType::I64)?;
                emit::zip(lowering, label, [&wide], result, move |[x]| Ok(self.signed_key(x)))
            }
            dtype => Err(rules::unsupported(dtype)),
        }
    }
}

impl Operator for TopK {
    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut values, axis) = (node.input(0)?.clone(), self.resolve(node)?);
        let count = rules::length(node, 1)?;
        let fits = rules::at_most(&count, &values.dims[axis]);
        ensure!(fits, InvalidModel, "it can't take {count} along axis {axis} of {values}");
        values.dims[axis] = count;
        Ok(Types::from_iter([values.clone(), TensorType { dtype: DType::I64, ..values }]))
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.resolve(node).ok()? != rows.axis).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, axis) = (lowering.input(0)?, self.resolve(&lowering.node())?);
        let (last, len) = (input.rank() - 1, &input.dims()[axis]);
        let count = rules::known(rules::length(&lowering.node(), 1)?.size())?;
        // The vector kernel makes its own keys, with a position in the low half of each.
        let is_f32 = input.dtype() == DType::F32;
        let (rows, isa) = (input.swapped(axis, last), lowering.isa());
        let keys = if is_f32 { rows } else { self.keys(lowering, &rows)? };
        let keys = lowering.dense(&keys)?;
        let positions = lowering
            .buffer(DType::I64, &[&keys.dims()[..last], std::slice::from_ref(&count)].concat())?;
        let scratch = lowering.buffer(DType::U64, &sizes![len, if is_f32 { 1usize } else { 2 }])?;
        let resize = move |shapes: &Shapes<'_>| {
            let (keys, each) = (shapes.input(0), if is_f32 { 16 } else { 128 });
            let [len] = keys.last();
            ensure!(!is_f32 || u32::try_from(len).is_ok(), Limit, "its axis has {len} elements");
            Ok(([[len], shapes.output(0).last()], Needs::whole(each * keys.elements())))
        };
        let largest = self.largest;
        let label = format!("top {count} of {len}");
        let (inputs, outputs) = ([&keys], [&positions, &scratch]);
        lowering.resizable_step(label, inputs, outputs, resize, move |&[[len], [count]], io| {
            if is_f32 {
                let scratch = io.output(1);
                for (row, positions) in io.input(0).chunks(len).zip(io.output(0).chunks_mut(count))
                {
                    extremes::top(isa, largest, row, scratch, positions);
                }
                return Ok(());
            }
            let pairs = io.output::<[u64; 2]>(1);
            for (keys, positions) in io.input(0).chunks(len).zip(io.output(0).chunks_mut(count)) {
                (0..).zip(keys).zip(&mut *pairs).for_each(|((i, &key), pair)| *pair = [key, i]);
                // No two pairs are equal, so the unstable sorts, which don't allocate, are
                // deterministic.
                let (before, ..) = pairs.select_nth_unstable(count - 1);
                before.sort_unstable();
                positions.iter_mut().zip(&*pairs).for_each(|(y, &[_, index])| *y = index);
            }
            Ok(())
        });
        let positions = positions.swapped(axis, last);
        let values = gather_along(lowering, &input, &positions, axis)?;
        emit::set_outputs(lowering, &[values, positions])
    }
}
