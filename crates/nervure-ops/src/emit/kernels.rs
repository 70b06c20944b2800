//! Lowering's access to the kernels: the instruction set, packed weights, and the copy kernel.

use bevy_ecs::prelude::*;
use nervure_exec::{CopyKernel, Needs, Partition, Shapes, kernel};
use nervure_graph::{Graph, Lowering, Sizes, View};
use nervure_kernels::walk::Walk;
use nervure_kernels::{Isa, copy};
use nervure_tensor::Result;

use crate::capabilities::packing::{Packed, PackedInputs, Packing};

/// The instruction set that a graph is being lowered for.
#[derive(Resource)]
pub struct TargetIsa(pub Isa);

/// The methods of [`Lowering`] that only built-in operators have.
pub(crate) trait LoweringExt {
    fn isa(&self) -> Isa;

    /// An input as `[matrices, panels, K, 16]`, if it has been packed ahead of time. Matrices that are
    /// [kept in 16 bits](crate::capabilities::halves) have shorter lines.
    fn packed(&mut self, position: usize) -> Result<Option<View>>;

    /// An input packed on demand, for a packing that only some plans want. It is `None` unless the
    /// input is a constant to which the packing applies.
    fn packed_as(&mut self, position: usize, packing: Packing) -> Result<Option<View>>;
}

impl LoweringExt for Lowering<'_> {
    fn isa(&self) -> Isa {
        self.node().graph().world().resource::<TargetIsa>().0
    }

    fn packed(&mut self, position: usize) -> Result<Option<View>> {
        let inputs = self.node().graph().get::<PackedInputs>(self.node().id());
        let found =
            inputs.and_then(|inputs| inputs.0.iter().find(|(packed, _)| *packed == position));
        found.map(|(_, packed)| view_of(self, packed)).transpose()
    }

    fn packed_as(&mut self, position: usize, packing: Packing) -> Result<Option<View>> {
        let weights = self.node().constant(position);
        let weights =
            weights.filter(|weights| packing.applies_to(weights.dtype(), weights.shape()));
        weights.map(|weights| view_of(self, &packing.apply(weights)?)).transpose()
    }
}

fn view_of(lowering: &mut Lowering<'_>, packed: &Packed) -> Result<View> {
    match packed {
        Packed::Made(value) => lowering.plan().constant(value.clone()),
        Packed::Unmade(dtype, shape) => lowering.plan().placeholder(*dtype, shape),
    }
}

/// Makes the kernels that copy strided elements to a dense output, in plans for `graph`.
pub fn copy_kernel(graph: &Graph) -> CopyKernel {
    let isa = graph.world().resource::<TargetIsa>().0;
    Box::new(move |size| {
        let resize = move |shapes: &Shapes<'_>, _| {
            let (source, target) = (shapes.input(0), shapes.output(0));
            let walk = Walk::new(&target.shape, [&source.strides, &target.strides]);
            let work = 4 * target.elements();
            Ok((walk, Needs::divided(work, Partition::of_rows([target.elements(), size], work))))
        };
        kernel(resize, move |walk, io| {
            copy::to_block(isa, walk, io.input(0), io.block());
            Ok(())
        })
    })
}

/// Lays out weights that weren't packed ahead of time.
pub fn pack(lowering: &mut Lowering<'_>, view: &View, packing: Packing) -> Result<View> {
    let view = &super::flushed(lowering, view)?;
    let (source, dtype, shape) = (lowering.dense(view)?, view.dtype(), Sizes::from(view.shape()));
    let (packed_type, packed_shape) =
        packing.result(dtype, &shape).expect("inference checked the weights");
    let packed = lowering.buffer(packed_type, &packed_shape)?;
    lowering.step("pack weights", 16 * packed.elements(), [&source], [&packed], move |io| {
        packing.pack((dtype, &shape), io.input(0), io.output(0));
        Ok(())
    });
    Ok(packed)
}
