//! Where a run's inputs say what an open size is.

use std::fmt;

use nervure_exec::Size;
use nervure_graph::{Dim, Graph, ShapeValues, TensorType};
use nervure_tensor::{DType, Escaped, NodeLabel};

use crate::InputView;

/// Where a run says what a size is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// The input's position.
    pub port: usize,
    /// The part of it.
    pub part: Part,
}

/// A part of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The size of this axis.
    Axis(usize),
    /// This element, of a short list of integers that decides a shape.
    Element(usize),
}

/// A size that a plan holds for only one value of.
#[derive(Clone, Debug)]
pub struct Pinned {
    /// The size.
    pub site: Site,
    /// The node that needs it as a plain number.
    pub node: NodeLabel,
}

impl Site {
    /// Its value in an input that has the right type and rank.
    #[inline]
    pub fn read(self, given: InputView<'_>) -> i64 {
        match self.part {
            Part::Axis(axis) => given.shape[axis] as i64,
            Part::Element(index) => element(given, index),
        }
    }

    /// The sizes of some inputs that could be left open.
    pub(crate) fn all(
        graph: &Graph,
        inputs: &[InputView<'_>],
        decides_shape: &[bool],
    ) -> Vec<Self> {
        let mut sites = Vec::new();
        for (port, (input, given)) in graph.main().inputs().iter().zip(inputs).enumerate() {
            let dims = input.declared.dims.as_deref().unwrap_or_default();
            let ty = TensorType::new(given.dtype, given.shape.iter().copied());
            match given.dtype {
                DType::I64 | DType::I32 if decides_shape[port] && ShapeValues::applies_to(&ty) => {
                    sites.extend(
                        (0..given.shape.iter().product())
                            .map(|index| Self { port, part: Part::Element(index) }),
                    );
                }
                DType::Sequence | DType::Absent => {}
                _ if decides_shape[port] => {}
                _ => {
                    let axes = (0..ty.rank())
                        .filter(|&axis| dims.get(axis).and_then(Dim::known).is_none());
                    sites.extend(axes.map(|axis| Self { port, part: Part::Axis(axis) }));
                }
            }
        }
        // A negative number in a list says what to do, as -1 does for `Reshape`.
        sites.retain(|site| (0..=Size::MOST).contains(&site.read(inputs[site.port])));
        sites
    }

    /// What the model calls it.
    pub fn name(self, graph: &Graph) -> impl fmt::Display {
        let input = &graph.main().inputs()[self.port];
        fmt::from_fn(move |f| {
            let port = input.names.first().map_or("input", |name| name);
            match self.part {
                Part::Axis(axis) => {
                    match input.declared.dims.as_ref().and_then(|dims| dims.get(axis)) {
                        Some(Dim::Named { name, factor: 1, .. }) => write!(f, "{}", Escaped(name)),
                        _ => write!(f, "{}:{axis}", Escaped(port)),
                    }
                }
                Part::Element(index) => write!(f, "{}[{index}]", Escaped(port)),
            }
        })
    }
}

/// An element of a list of `i64` or `i32`.
#[inline]
pub(crate) fn element(given: InputView<'_>, index: usize) -> i64 {
    match given.dtype {
        DType::I32 => i32::from_ne_bytes(given.bytes.as_chunks().0[index]).into(),
        _ => i64::from_ne_bytes(given.bytes.as_chunks().0[index]),
    }
}
