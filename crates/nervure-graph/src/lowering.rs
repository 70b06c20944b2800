//! What an operator uses to turn itself into steps.

mod parts;

use std::sync::Arc;

use nervure_exec::{Grid, Io, Place, Step};
use nervure_kernels::Isa;
use nervure_kernels::random::Key;
use nervure_tensor::{DType, Result, Tensor, ensure, error};

use crate::draft::{Draft, accesses};
use crate::forms::Packed;
use crate::{Extents, Id, Node, PackedInputs, Packing, RowAxis, Salt, Sizes, View};

/// What a step costs, which decides whether it is worth a thread. A bare number is a rough one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Work {
    /// About as much as this many multiply-adds.
    Roughly(usize),
    /// Exactly this many multiply-adds, which a profile reports.
    Products(usize),
}

impl From<usize> for Work {
    fn from(work: usize) -> Self {
        Self::Roughly(work)
    }
}

/// One operator's access to the plan being drafted.
///
/// It takes views of its inputs, adds steps that write new buffers, and names a view as each
/// output. One that only rearranges elements needs no step.
pub struct Lowering<'a> {
    draft: &'a mut Draft,
    node: Node<'a>,
    origin: Arc<str>,
    /// The inputs whose parts have been spread out, by position. The first entry for each holds.
    spread: Vec<(usize, View)>,
    /// What stands in for the first input's extents.
    stand_in: Option<Extents>,
}

impl<'a> Lowering<'a> {
    pub(crate) fn run(draft: &'a mut Draft, node: Node<'a>) -> Result<()> {
        for &tensor in node.outputs.iter().flatten() {
            node.graph.known_type(tensor)?;
        }
        let origin = node.graph.describe(node.op).into();
        let mut lowering = Self { draft, node, origin, spread: Vec::new(), stand_in: None };
        lowering.spread_inputs()?;
        node.graph.operator(node.op).lower(&mut lowering)
    }

    /// The operator's types and constant inputs.
    pub fn node(&self) -> Node<'a> {
        self.node
    }

    /// The instruction set for kernels.
    #[doc(hidden)]
    pub fn isa(&self) -> Isa {
        self.draft.isa
    }

    /// An input that must be given.
    pub fn input(&mut self, position: usize) -> Result<View> {
        self.optional(position)?.ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
    }

    /// An input that may be omitted.
    pub fn optional(&mut self, position: usize) -> Result<Option<View>> {
        if let Some((_, view)) = self.spread.iter().find(|own| own.0 == position) {
            return Ok(Some(view.clone()));
        }
        self.node
            .input_id(position)
            .map(|tensor| self.draft.view(self.node.graph, tensor))
            .transpose()
    }

    /// Every input.
    pub fn inputs(&mut self) -> Result<Vec<View>> {
        (0..self.node.input_count()).map(|position| self.input(position)).collect()
    }

    /// An input as `[matrices, panels, depth, 16]`, if it has been packed ahead of time. Matrices
    /// that are kept as `f16`s have half as many `f32`s in a line.
    #[doc(hidden)]
    pub fn packed(&mut self, position: usize) -> Result<Option<View>> {
        let packed = self.node.graph.get::<PackedInputs>(self.node.op);
        let found = packed.and_then(|packed| packed.0.iter().find(|(own, _)| *own == position));
        found.map(|(_, packed)| self.view_of(packed)).transpose()
    }

    /// An input in a packing that only some plans want, if it is a constant to which that applies.
    /// Those plans share it.
    #[doc(hidden)]
    pub fn packed_as(&mut self, position: usize, packing: Packing) -> Result<Option<View>> {
        let weights = self.node.constant(position);
        let weights = weights.filter(|own| packing.applies_to(own.dtype(), own.shape()));
        weights.map(|weights| self.view_of(&weights.packed(packing)?)).transpose()
    }

    fn view_of(&mut self, packed: &Packed) -> Result<View> {
        match packed {
            Packed::Made(value) => self.draft.constant(value.clone()),
            Packed::Unmade(dtype, shape) => self.draft.unmade(*dtype, shape),
        }
    }

    /// The shape of an output that the node has.
    pub fn output_shape(&self, position: usize) -> Result<Sizes> {
        let tensor = self
            .node
            .output_id(position)
            .ok_or_else(|| error!(InvalidModel, "output {position} is missing"))?;
        Ok(self.node.graph.known_type(tensor)?.1)
    }

    /// Names the view that is an output. It is ignored if the node omits that output.
    pub fn set_output(&mut self, position: usize, view: View) -> Result<()> {
        let Some(tensor) = self.node.output_id(position) else { return Ok(()) };
        let (dtype, shape) = self.node.graph.known_type(tensor)?;
        ensure!(
            (view.dtype(), view.shape()) == (dtype, &shape[..]),
            InvalidModel,
            "output {position} was inferred as {dtype}{shape:?}, but computed as {}{:?}",
            view.dtype(),
            view.shape()
        );
        let view = self.close_output(position, view)?;
        self.draft.views.insert(tensor.entity(), view);
        Ok(())
    }

    /// A new dense buffer, for one step to write as a result or as scratch space.
    pub fn buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        self.draft.buffer(Place::Arena, dtype, shape)
    }

    /// A view of a value.
    pub fn constant(&mut self, value: Tensor) -> Result<View> {
        self.draft.constant(Arc::new(value))
    }

    /// The whole of the constant that a view is a part of, if it is.
    #[doc(hidden)]
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        let Place::Constant(value) = &self.draft.buffers[view.buffer].place else { return None };
        Some(value)
    }

    /// The one value that a view repeats, if it is a constant `f32`.
    pub fn scalar(&self, view: &View) -> Option<f32> {
        let bytes = self.constant_behind(view)?.as_bytes()[view.bytes()].try_into().ok()?;
        (view.dtype() == DType::F32).then(|| f32::from_ne_bytes(bytes))
    }

    /// The same elements side by side, copied only if they aren't yet.
    pub fn dense(&mut self, view: &View) -> Result<View> {
        if view.is_dense() { Ok(view.clone()) } else { self.draft.copy(view, self.origin.clone()) }
    }

    /// Copies a view to a dense part of a buffer.
    #[doc(hidden)]
    pub fn copy_into(&mut self, source: &View, target: &View) {
        self.draft.copy_into(source, target, self.origin.clone());
    }

    /// The same elements in another shape, copied only if strides can't express it.
    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> Result<View> {
        match view.reshaped(shape) {
            Some(view) => Ok(view),
            None => Ok(self.dense(view)?.reshaped(shape).expect("a dense view takes any shape")),
        }
    }

    /// Adds a step. Its kernel must not allocate, and must write all of its results.
    /// It is dropped if its first output is empty.
    pub fn step<'v>(
        &mut self,
        label: impl Into<String>,
        work: impl Into<Work>,
        inputs: impl IntoIterator<Item = &'v View>,
        outputs: impl IntoIterator<Item = &'v View>,
        kernel: impl Fn(&Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.divided_step(label, work, None, inputs, outputs, kernel);
    }

    /// As [`Self::step`]. With a grid, its kernel computes [`Io::block`], and each output after the
    /// first is scratch space with a share for each cell.
    #[doc(hidden)]
    pub fn divided_step<'v>(
        &mut self,
        label: impl Into<String>,
        work: impl Into<Work>,
        grid: impl Into<Option<Grid>>,
        inputs: impl IntoIterator<Item = &'v View>,
        outputs: impl IntoIterator<Item = &'v View>,
        kernel: impl Fn(&Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let (work, multiply_adds) = match work.into() {
            Work::Roughly(work) => (work as u64, 0),
            Work::Products(count) => (count as u64, count as u64),
        };
        self.draft.push(Step {
            inputs: accesses(inputs),
            outputs: accesses(outputs),
            multiply_adds,
            grid: grid.into(),
            ..Step::new(label.into(), self.origin.clone(), work, Box::new(kernel))
        });
    }

    /// Whether a view differs from row to row, in a plan that lifts its graph to many rows.
    #[doc(hidden)]
    pub fn is_lifted(&self, view: &View) -> bool {
        self.draft.is_lifted(view)
    }

    /// Has `emit` serve all lifted rows at once. Its views and its result have the rows as a first axis.
    #[doc(hidden)]
    pub fn across_rows(
        &mut self,
        views: &[View],
        emit: impl FnOnce(&mut Self, &[View]) -> Result<View>,
    ) -> Result<View> {
        let (views, rows) = self.draft.show_rows(views);
        let result = emit(self, &views);
        self.draft.hide_rows(result, rows)
    }

    /// The axes of an input that have a margin.
    #[doc(hidden)]
    pub fn extents(&self, position: usize) -> Extents {
        let stand_in = self.stand_in.clone().filter(|_| position == 0);
        stand_in.unwrap_or_else(|| self.node.extents(position))
    }

    /// Has `emit` take the first input to have these margins, so that it serves another view instead.
    #[doc(hidden)]
    pub fn with_extents<T>(&mut self, extents: Extents, emit: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.stand_in.replace(extents);
        let result = emit(self);
        self.stand_in = outer;
        result
    }

    /// The same view, with `value` in the margin of an axis. That comes with what gives its length.
    #[doc(hidden)]
    pub fn fill_margin(
        &mut self,
        view: View,
        margin: (usize, impl Fn(&Io<'_>) -> usize + Send + Sync + 'static),
        value: f64,
    ) -> Result<View> {
        let element = self.number(value, view.dtype())?;
        self.draft.fill_margin(view, margin, usize::MAX, &element, self.origin.clone())
    }

    /// One element. An infinity stands for a type's extreme.
    #[doc(hidden)]
    pub fn number(&mut self, value: f64, dtype: DType) -> Result<View> {
        self.draft.number(value, dtype)
    }

    /// How an output divides among random streams: into runs of the first number of elements,
    /// which belong to each of the second number of rows in turn.
    #[doc(hidden)]
    pub fn row_runs(&self, position: usize) -> Result<(usize, usize)> {
        let shape = self.output_shape(position)?;
        Ok(
            match self
                .node
                .output_id(position)
                .and_then(|tensor| self.node.graph.get::<RowAxis>(tensor))
            {
                Some(rows) => (
                    rows.inner * shape[rows.axis + 1..].iter().product::<usize>(),
                    self.draft.tile_rows,
                ),
                None => (shape.iter().product(), 1),
            },
        )
    }

    /// What sets this operator's random draws apart.
    #[doc(hidden)]
    pub fn random_key(&self) -> Key {
        self.node.graph.component::<Salt>(self.node.op).0
    }
}
