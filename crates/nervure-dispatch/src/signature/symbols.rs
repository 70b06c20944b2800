//! The sizes of a signature that are left open.

use std::sync::Arc;

use nervure_compile::{InputBinding, ROWS};
use nervure_exec::{Scope, Size};
use nervure_graph::{Graph, Int, ShapeValues};
use nervure_tensor::NodeLabel;

use crate::signature::size_source::element;
use crate::{InputPart, Pinned, PortSignature, SizeSource};

/// The symbols of one compilation.
pub(crate) struct Symbols {
    pub scope: Arc<Scope>,
    pub sources: Vec<SizeSource>,
    /// Each symbol, by its number.
    pub sizes: Vec<Size>,
}

impl Symbols {
    /// Makes a symbol for the row count, and one for each of `sources`.
    pub fn new(graph: &Graph, inputs: &[PortSignature], sources: Vec<SizeSource>) -> Self {
        let scope = Arc::<Scope>::default();
        let symbol = |(number, source): (usize, &SizeSource)| {
            let example = source.read(inputs[source.port].example());
            scope.symbol(number, source.name(graph).to_string().into(), 0, example)
        };
        let rows = scope.symbol(ROWS, "rows".into(), 1, 1);
        let sizes = [rows].into_iter().chain((ROWS + 1..).zip(&sources).map(symbol)).collect();
        Self { scope, sources, sizes }
    }

    /// The inputs in terms of the symbols. The rows are a symbol too, unless they are given.
    pub fn signature(&self, inputs: &[PortSignature], rows: Option<usize>) -> Vec<InputBinding> {
        let rows = rows.map_or(self.sizes[ROWS].clone(), Size::from);
        let fixed = |input: &PortSignature| InputBinding {
            ty: input.type_with(&rows),
            value: input.value.clone(),
            shape_values: None,
        };
        let mut signature = Vec::from_iter(inputs.iter().map(fixed));
        for (source, size) in self.sources.iter().zip(&self.sizes[ROWS + 1..]) {
            let InputBinding { ty, value, shape_values } = &mut signature[source.port];
            match source.part {
                InputPart::Axis(axis) => ty.dims[axis] = size.clone().into(),
                InputPart::Element(index) => {
                    if let Some(value) = value.take() {
                        let known = (0..value.shape().iter().product())
                            .map(|index| Int::Known(element((&value).into(), index)));
                        *shape_values = Some(ShapeValues(known.collect()));
                    }
                    shape_values
                        .iter_mut()
                        .for_each(|values| values.0[index] = size.clone().into());
                }
            }
        }
        signature
    }

    /// The symbol for a size, if that is open.
    pub fn size_of(&self, source: SizeSource) -> Option<Size> {
        Some(self.sizes[ROWS + 1 + self.sources.iter().position(|&open| open == source)?].clone())
    }

    /// The sizes, other than the row count, that have been pinned so far.
    pub fn pinned(&self) -> Vec<Pinned> {
        let pins = self.scope.pins().into_iter().filter(|pin| pin.symbol != ROWS);
        pins.map(|pin| Pinned { source: self.sources[pin.symbol - ROWS - 1], node: pin.node })
            .collect()
    }

    /// The node that has pinned the row count, if one has.
    pub fn node_pinning_rows(&self) -> Option<NodeLabel> {
        self.scope.pins().into_iter().find(|pin| pin.symbol == ROWS).map(|pin| pin.node)
    }
}
