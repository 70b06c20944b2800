//! Editing a single edge.

use crate::{Graph, OpId, TensorId};

impl Graph {
    /// Has `op` read `tensor` at `position`. Other readers of its former input are unaffected.
    pub fn reconnect(&mut self, op: OpId, position: usize, tensor: TensorId) {
        let mut inputs = self.unlink_inputs(op);
        let former = inputs.0[position].replace(tensor);
        self.set(op, inputs);
        self.link_inputs(op);
        former.inspect(|&former| self.remove_if_orphaned(former));
    }
}
