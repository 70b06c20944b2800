//! The sizes of a signature that are left open.

use crate::signature::site::element;
use crate::{Part, Pinned, Site};
use nervure_compile::ROWS;
use nervure_tensor::NodeLabel;
use std::sync::Arc;

use nervure_exec::{Scope, Size};
use nervure_graph::{Graph, Int, ShapeValues};

use crate::PortSignature;
use nervure_compile::InputBinding;

/// The symbols of one compilation.
pub(crate) struct Symbols {
    pub scope: Arc<Scope>,
    pub sites: Vec<Site>,
    /// By number.
    pub sizes: Vec<Size>,
}

impl Symbols {
    /// One for the rows, and one for each site.
    pub fn new(graph: &Graph, inputs: &[PortSignature], sites: Vec<Site>) -> Self {
        let scope = Arc::<Scope>::default();
        let symbol = |(number, site): (usize, &Site)| {
            scope.symbol(
                number,
                site.name(graph).to_string().into(),
                0,
                site.read(inputs[site.port].example()),
            )
        };
        let rows = scope.symbol(ROWS, "rows".into(), 1, 1);
        let sizes = [rows].into_iter().chain((ROWS + 1..).zip(&sites).map(symbol)).collect();
        Self { scope, sites, sizes }
    }

    /// The inputs in terms of the symbols. The rows are a symbol too, unless they are given.
    pub fn signature(&self, inputs: &[PortSignature], rows: Option<usize>) -> Vec<InputBinding> {
        let rows = rows.map_or(self.sizes[ROWS].clone(), Size::from);
        let fixed = |input: &PortSignature| InputBinding {
            ty: input.type_with(&rows),
            value: input.value.clone(),
            followed: None,
        };
        let mut signature = Vec::from_iter(inputs.iter().map(fixed));
        for (site, size) in self.sites.iter().zip(&self.sizes[ROWS + 1..]) {
            let InputBinding { ty, value, followed } = &mut signature[site.port];
            match site.part {
                Part::Axis(axis) => ty.dims[axis] = size.clone().into(),
                Part::Element(index) => {
                    if let Some(value) = value.take() {
                        let known = (0..value.shape().iter().product())
                            .map(|index| Int::Known(element((&value).into(), index)));
                        *followed = Some(ShapeValues(known.collect()));
                    }
                    followed.iter_mut().for_each(|values| values.0[index] = size.clone().into());
                }
            }
        }
        signature
    }

    /// The sites that have been pinned so far, and the node that has pinned the rows, if one has.
    pub fn pinned(&self) -> (Vec<Pinned>, Option<NodeLabel>) {
        let (rows, others): (Vec<_>, Vec<_>) =
            self.scope.pins().into_iter().partition(|pin| pin.symbol == ROWS);
        let others = others
            .into_iter()
            .map(|pin| Pinned { site: self.sites[pin.symbol - ROWS - 1], node: pin.node });
        (others.collect(), rows.into_iter().next().map(|pin| pin.node))
    }
}
