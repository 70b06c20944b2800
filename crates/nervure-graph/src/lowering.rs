//! What an operator uses to turn itself into steps.

use std::sync::Arc;

use nervure_exec::draft::DraftStep;
use nervure_exec::{Grid, Io, Needs, Place, Shapes, Size, SizeList, Work, kernel};
use nervure_kernels::Isa;
use nervure_kernels::random::Key;
use nervure_tensor::{DType, Result, Tensor, ensure, error};

use crate::draft::{Draft, accesses, new_step};
use crate::forms::Packed;
use crate::{AsSizes, Followed, Id, Node, PackedInputs, Packing, RowAxis, Salt, Sizes, View};

/// One operator's access to the plan being drafted.
///
/// It takes views of its inputs, adds steps that write new buffers, and names a view as each
/// output. One that only rearranges elements needs no step.
pub struct Lowering<'a> {
    draft: &'a mut Draft,
    node: Node<'a>,
    origin: Arc<str>,
}

impl<'a> Lowering<'a> {
    pub(crate) fn run(draft: &'a mut Draft, node: Node<'a>) -> Result<()> {
        for &tensor in node.outputs.iter().flatten() {
            node.graph.open_type(tensor)?;
        }
        let mut lowering = Self { draft, node, origin: node.graph.describe(node.op).into() };
        // Resizing has the values of a shape tensor anyway, so its operator needs no steps.
        if let &[Some(output)] = node.outputs
            && let Some(values) = node.graph.get(output).and_then(Followed::exact)
            && let (dtype @ (DType::I64 | DType::I32 | DType::Bool), dims) =
                node.graph.open_type(output)?
        {
            let list = lowering.integers(dtype, &values)?;
            return lowering.reshape(&list, &dims).and_then(|view| lowering.set_output(0, view));
        }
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
        Ok(self.output_dims(position)?.iter().map(Size::pin).collect())
    }

    /// As [`Self::output_shape`], with the sizes left open.
    #[doc(hidden)]
    pub fn output_dims(&self, position: usize) -> Result<SizeList> {
        let tensor = self
            .node
            .output_id(position)
            .ok_or_else(|| error!(InvalidModel, "output {position} is missing"))?;
        Ok(self.node.graph.open_type(tensor)?.1)
    }

    /// Names the view that is an output. It is ignored if the node omits that output.
    pub fn set_output(&mut self, position: usize, view: View) -> Result<()> {
        let Some(tensor) = self.node.output_id(position) else { return Ok(()) };
        let (dtype, dims) = self.node.graph.open_type(tensor)?;
        let agrees = view.rank() == dims.len()
            && view.dims().iter().zip(&dims).all(|(a, b)| a.merge(b).is_some());
        ensure!(
            view.dtype() == dtype && agrees,
            InvalidModel,
            "output {position} was inferred as {dtype}{dims:?}, but computed as {}{:?}",
            view.dtype(),
            view.dims()
        );
        // Readers expect the inferred expressions, which need only be equal to these in each run.
        let view = match view.is_dense() {
            _ if view.dims() == &dims[..] => view,
            true => self.reshape(&view, &dims)?,
            false => view.with_axes(dims, view.open_strides().into()),
        };
        self.draft.views.insert(tensor.entity(), view);
        Ok(())
    }

    /// A new dense buffer, for one step to write as a result or as scratch space.
    pub fn buffer(&mut self, dtype: DType, shape: &(impl AsSizes + ?Sized)) -> Result<View> {
        self.draft.buffer(Place::Arena, dtype, shape.to_sizes())
    }

    /// Scratch space for one step, as its last output. That step's [`Needs`] say how much there is.
    #[doc(hidden)]
    pub fn scratch(&mut self) -> View {
        self.draft.scratch()
    }

    /// A list of the values that some sizes have in a run, as `i64`, `i32` or `bool`.
    #[doc(hidden)]
    pub fn integers(&mut self, dtype: DType, values: &[Size]) -> Result<View> {
        let (result, size) = (self.buffer(dtype, &[values.len()])?, dtype.size());
        let resize = move |shapes: &Shapes<'_>, bytes: Option<Vec<u8>>| {
            let mut bytes = bytes.unwrap_or_default();
            bytes.clear();
            for value in shapes.sizes() {
                match size {
                    8 => bytes.extend(value.to_ne_bytes()),
                    4 => bytes.extend((value as i32).to_ne_bytes()),
                    _ => bytes.push((value != 0).into()),
                }
            }
            Ok((bytes, Needs::whole(1)))
        };
        self.open_step("sizes", [], [&result], values, resize, |bytes, io| {
            io.output(0).copy_from_slice(bytes);
            Ok(())
        });
        Ok(result)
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
        let mut axes = view.dims().iter().zip(view.open_strides());
        let is_one = view.dtype() == DType::F32
            && !view.is_empty()
            && axes.all(|(size, stride)| *size == 1 || *stride == 0);
        let elements = self.constant_behind(view).filter(|_| is_one)?.as_bytes().as_chunks().0;
        elements.get(view.offset.known()? as usize).copied().map(f32::from_ne_bytes)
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

    /// Joins views along an axis without moving the first, if that is a state which stays in place.
    #[doc(hidden)]
    pub fn append_to_state(&mut self, parts: &[View], axis: usize) -> Option<View> {
        self.draft.append(parts, axis, &self.origin)
    }

    /// The same elements in another shape, copied only if strides can't express it.
    pub fn reshape(&mut self, view: &View, shape: &(impl AsSizes + ?Sized)) -> Result<View> {
        self.reshape_to(view, &shape.to_sizes())
    }

    fn reshape_to(&mut self, view: &View, dims: &[Size]) -> Result<View> {
        match view.reshaped(dims) {
            Some(view) => Ok(view),
            None => Ok(self.dense(view)?.reshaped(dims).expect("a dense view takes any shape")),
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
        let needs = Needs { grid: grid.into(), ..Needs::whole(work) };
        self.resizable_step(
            label,
            inputs,
            outputs,
            move |_| Ok(((), needs)),
            move |(), io| kernel(io),
        );
    }

    /// Adds a step whose operands' sizes may be open. Whenever they change, `resize` works out the
    /// plain data that `run` needs, without allocating.
    #[doc(hidden)]
    pub fn resizable_step<'v, S: Send + Sync + 'static>(
        &mut self,
        label: impl Into<String>,
        inputs: impl IntoIterator<Item = &'v View>,
        outputs: impl IntoIterator<Item = &'v View>,
        resize: impl Fn(&Shapes<'_>) -> Result<(S, Needs)> + Send + Sync + 'static,
        run: impl Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.open_step(label, inputs, outputs, &[], move |shapes, _| resize(shapes), run);
    }

    /// As [`Self::resizable_step`], where `resize` may read other sizes too, and is given its last
    /// result to reuse the memory of.
    #[doc(hidden)]
    pub fn open_step<'v, S: Send + Sync + 'static>(
        &mut self,
        label: impl Into<String>,
        inputs: impl IntoIterator<Item = &'v View>,
        outputs: impl IntoIterator<Item = &'v View>,
        sizes: &[Size],
        resize: impl Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
        run: impl Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let operands = [accesses(inputs), accesses(outputs)];
        let step =
            new_step(label.into().into(), self.origin.clone(), operands, kernel(resize, run));
        self.draft.push(DraftStep { sizes: sizes.into(), ..step });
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

    /// How an output divides among random streams: into runs of the first number of elements,
    /// which belong to each of the second number of rows in turn.
    #[doc(hidden)]
    pub fn row_runs(&self, position: usize) -> Result<[Size; 2]> {
        let dims = self.output_dims(position)?;
        Ok(
            match self
                .node
                .output_id(position)
                .and_then(|tensor| self.node.graph.get::<RowAxis>(tensor))
            {
                Some(rows) => [
                    dims[rows.axis + 1..].iter().product::<Size>() * rows.inner,
                    self.draft.tile_rows.clone(),
                ],
                None => [dims.iter().product(), Size::ONE],
            },
        )
    }

    /// What sets this operator's random draws apart.
    #[doc(hidden)]
    pub fn random_key(&self) -> Key {
        self.node.graph.component::<Salt>(self.node.op).0
    }
}
