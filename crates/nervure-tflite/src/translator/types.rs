//! The types of tensors after control flow, where the graph's inference stops.
//!
//! Many translations depend on a rank, and a file needn't give one. So the translator goes on
//! inferring types in a table of its own. The graph keeps only the types that the compiler would
//! infer itself.

use nervure_graph::{Dim, Id, OpId, TensorId, TensorType};

use super::Translator;

/// The most specific type that covers both `a` and `b`.
pub fn either(a: &TensorType, b: &TensorType) -> Option<TensorType> {
    let dim = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Dim::Unknown };
    let dims = a.dims.iter().zip(&b.dims).map(dim);
    (a.rank() == b.rank()).then(|| TensorType::new(a.dtype, dims))
}

/// A type with its rank kept, and all of its sizes open.
pub fn opened(ty: &TensorType) -> TensorType {
    TensorType::new(ty.dtype, ty.dims.iter().map(|_| Dim::Unknown))
}

impl Translator<'_> {
    /// A tensor's type, unless even its rank is unknown.
    pub fn type_of(&self, tensor: TensorId) -> Option<&TensorType> {
        self.graph.get(tensor).or_else(|| self.types.get(&tensor))
    }

    /// Records the type of a tensor that has none yet.
    pub fn note_type(&mut self, tensor: TensorId, ty: Option<TensorType>) {
        if let Some(ty) = ty.filter(|_| self.type_of(tensor).is_none()) {
            self.types.insert(tensor, ty);
        }
    }

    /// Infers an operator's outputs from the recorded types, which are put in the graph just for
    /// this call.
    pub(super) fn infer_privately(&mut self, op: OpId) {
        let inputs = self.graph.inputs(op).iter().flatten().copied();
        let untyped = inputs.filter(|&input| self.graph.get::<TensorType>(input).is_none());
        let lent = untyped.map(|input| Some((input, self.types.get(&input)?.clone())));
        let Some(lent) = lent.collect::<Option<Vec<_>>>().filter(|lent| !lent.is_empty()) else {
            return;
        };
        lent.iter().for_each(|(input, ty)| self.graph.set(*input, ty.clone()));
        // An error is left for the run to report, since the run may never take this branch.
        let types = self.graph.operator(op).infer(&self.graph.node(op)).unwrap_or_default();
        for (input, _) in lent {
            self.graph.world_mut().entity_mut(input.entity()).remove::<TensorType>();
        }
        let outputs = self.graph.outputs(op).iter().flatten().copied();
        self.types.extend(outputs.zip(types.0).filter(|(_, ty)| ty.check_limits().is_ok()));
    }
}
