//! Where the value of an open size is read from.

use std::fmt;

use nervure_exec::Size;
use nervure_graph::{Dim, Graph, ShapeValues, TensorType};
use nervure_tensor::{DType, Escaped, NodeLabel};

use crate::InputView;

/// The axis or the element of an input that gives an open size its value in each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeSource {
    /// The input's position.
    pub port: usize,
    /// The axis or the element.
    pub part: InputPart,
}

/// A part of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputPart {
    /// The size of this axis.
    Axis(usize),
    /// This element, of a short list of integers that decides a shape.
    Element(usize),
}

/// A size that is fixed to one value in a plan, although the model leaves it open.
#[derive(Clone, Debug)]
pub struct Pinned {
    /// Where the size comes from.
    pub source: SizeSource,
    /// The node that needs it as a plain number.
    pub node: NodeLabel,
}

impl Pinned {
    /// Pins each of some sizes, for the sake of one node.
    pub(crate) fn all(sources: &[SizeSource], node: &NodeLabel) -> Vec<Self> {
        sources.iter().map(|&source| Self { source, node: node.clone() }).collect()
    }
}

impl SizeSource {
    /// The size of an axis of the input at `port`.
    pub fn axis(port: usize, axis: usize) -> Self {
        Self { port, part: InputPart::Axis(axis) }
    }

    /// Reads the size from an input that has the right type and rank.
    #[inline]
    pub fn read(self, view: InputView<'_>) -> i64 {
        match self.part {
            InputPart::Axis(axis) => view.shape[axis] as i64,
            InputPart::Element(index) => element(view, index),
        }
    }

    /// The sizes of some inputs that could be left open.
    pub(crate) fn all(
        graph: &Graph,
        inputs: &[InputView<'_>],
        decides_shape: &[bool],
    ) -> Vec<Self> {
        let mut sources = Vec::new();
        for (port, (input, view)) in graph.main().inputs().iter().zip(inputs).enumerate() {
            let dims = input.declared.dims.as_deref().unwrap_or_default();
            let ty = TensorType::new(view.dtype, view.shape.iter().copied());
            match view.dtype {
                DType::I64 | DType::I32 if decides_shape[port] && ShapeValues::applies_to(&ty) => {
                    let indices = 0..view.shape.iter().product();
                    sources.extend(
                        indices.map(|index| Self { port, part: InputPart::Element(index) }),
                    );
                }
                DType::Sequence | DType::Absent => {}
                _ if decides_shape[port] => {}
                _ => {
                    let is_open = |&axis: &usize| dims.get(axis).and_then(Dim::known).is_none();
                    sources
                        .extend((0..ty.rank()).filter(is_open).map(|axis| Self::axis(port, axis)));
                }
            }
        }
        // A negative number in a list says what to do, as -1 does for `Reshape`.
        sources.retain(|source| (0..=Size::MOST).contains(&source.read(inputs[source.port])));
        sources
    }

    /// The model's name for the size, or else one made from the input's name.
    pub fn name(self, graph: &Graph) -> impl fmt::Display {
        let input = &graph.main().inputs()[self.port];
        let port = Escaped(input.names.first().map_or("input", |name| name));
        let dims = input.declared.dims.as_deref().unwrap_or_default();
        fmt::from_fn(move |f| match self.part {
            InputPart::Axis(axis) => match dims.get(axis) {
                Some(Dim::Named { name, factor: 1, .. }) => write!(f, "{}", Escaped(name)),
                _ => write!(f, "{port}:{axis}"),
            },
            InputPart::Element(index) => write!(f, "{port}[{index}]"),
        })
    }
}

/// An element of a list of `i64` or `i32`.
#[inline]
pub(crate) fn element(view: InputView<'_>, index: usize) -> i64 {
    match view.dtype {
        DType::I32 => i32::from_ne_bytes(view.bytes.as_chunks().0[index]).into(),
        _ => i64::from_ne_bytes(view.bytes.as_chunks().0[index]),
    }
}
