//! What an operator uses to turn itself into steps.

use std::sync::Arc;

use bevy_ecs::entity::EntityHashMap;
use nervure_exec::{
    Io, Kernel, Needs, Place, PlanBuilder, Shapes, Size, SizeList, StepSpec, Work, kernel,
};
use nervure_tensor::{DType, NodeLabel, RandomKey, Result, Tensor, ensure, error};

use crate::{
    AsSizes, Constant, Graph, Id, Node, OpId, RowAxis, Salt, ShapeValues, Sizes, TensorId, View,
};

/// A plan that is being built, with the view of each tensor that has been lowered so far.
pub struct LoweredGraph {
    /// The steps and the buffers so far.
    pub plan: PlanBuilder,
    views: EntityHashMap<View>,
}

impl LoweredGraph {
    /// Starts with no tensor bound to a view.
    pub fn new(plan: PlanBuilder) -> Self {
        Self { plan, views: EntityHashMap::default() }
    }

    /// Records the view that holds a tensor.
    pub fn bind(&mut self, tensor: TensorId, view: View) {
        self.views.insert(tensor.entity(), view);
    }

    /// The view of a tensor that is a constant, or has been bound or lowered.
    pub fn view(&mut self, graph: &Graph, tensor: TensorId) -> Result<View> {
        match graph.get::<Constant>(tensor) {
            Some(constant) if constant.is_deferred() => {
                self.plan.placeholder(constant.dtype(), constant.shape())
            }
            Some(constant) => self.plan.constant(constant.value()?),
            None => self.views.get(&tensor.entity()).cloned().ok_or_else(|| {
                error!(InvalidModel, "nothing computes tensor {}", graph.describe_tensor(tensor))
            }),
        }
    }

    /// Adds the steps of an operator whose inputs all have views.
    pub fn lower(&mut self, graph: &Graph, op: OpId) -> Result<()> {
        self.plan.is_for_each_row = graph.operator(op).is_random();
        let mut lowering =
            Lowering { lowered: self, node: graph.node(op), origin: graph.label(op) };
        lowering.run().map_err(|error| error.at(&lowering.origin))
    }
}

/// One operator's access to the plan that is being built.
///
/// It takes views of its inputs, adds steps that write new buffers, and names a view as each
/// output. One that only rearranges elements needs no step.
pub struct Lowering<'a> {
    lowered: &'a mut LoweredGraph,
    node: Node<'a>,
    origin: NodeLabel,
}

impl<'a> Lowering<'a> {
    fn run(&mut self) -> Result<()> {
        let Node { graph, op, outputs, .. } = self.node;
        outputs.iter().flatten().try_for_each(|&tensor| graph.open_type(tensor).map(drop))?;
        // Resizing computes a shape tensor's elements anyway, so one step just writes them out.
        if let &[Some(output)] = outputs
            && let Some(values) = graph.get(output).and_then(ShapeValues::exact)
            && let (dtype @ (DType::I64 | DType::I32 | DType::Bool), dims) =
                graph.open_type(output)?
        {
            let list = self.integers(dtype, &values)?;
            return self.reshape(&list, &dims).and_then(|view| self.set_output(0, view));
        }
        graph.operator(op).lower(self)
    }

    /// The plan builder, for what only the built-in operators do.
    #[doc(hidden)]
    pub fn plan(&mut self) -> &mut PlanBuilder {
        &mut self.lowered.plan
    }

    /// The operator's types and constant inputs.
    pub fn node(&self) -> Node<'a> {
        self.node
    }

    /// An input that must be given.
    pub fn input(&mut self, position: usize) -> Result<View> {
        self.optional(position)?.ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
    }

    /// An input that may be omitted.
    pub fn optional(&mut self, position: usize) -> Result<Option<View>> {
        let Some(tensor) = self.node.input_id(position) else { return Ok(None) };
        self.lowered.view(self.node.graph, tensor).map(Some)
    }

    /// Every input.
    pub fn inputs(&mut self) -> Result<Vec<View>> {
        (0..self.node.input_count()).map(|position| self.input(position)).collect()
    }

    /// The inferred shape of an output. This [pins](Size::pin) open sizes.
    pub fn output_shape(&self, position: usize) -> Result<Sizes> {
        Ok(self.output_dims(position)?.iter().map(Size::pin).collect())
    }

    /// The inferred shape of an output, with any open sizes left as expressions.
    pub fn output_dims(&self, position: usize) -> Result<SizeList> {
        let missing = || error!(InvalidModel, "output {position} is missing");
        let tensor = self.node.output_id(position).ok_or_else(missing)?;
        self.node.graph.open_type(tensor).map(|(_, dims)| dims)
    }

    /// Makes a view the output at `position`. It is ignored if the node omits that output.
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
        // Readers compare sizes as expressions, so the view must have the inferred ones.
        let view = match view.is_dense() {
            _ if view.dims() == &dims[..] => view,
            true => self.reshape(&view, &dims)?,
            false => view.with_axes(dims, view.open_strides().into()),
        };
        self.lowered.bind(tensor, view);
        Ok(())
    }

    /// A new dense buffer, for one step to write as a result or as scratch space.
    pub fn buffer(&mut self, dtype: DType, shape: &(impl AsSizes + ?Sized)) -> Result<View> {
        self.lowered.plan.buffer(Place::Arena, dtype, shape.to_sizes())
    }

    /// Scratch space for one step, which lists it as its last output. The step asks for its size
    /// with [`Needs::with_scratch`].
    pub fn scratch(&mut self) -> View {
        self.lowered.plan.scratch()
    }

    /// Adds a step that writes the values of some sizes as a list of `i64`, `i32` or `bool`.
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

    /// Adds a constant to the plan.
    pub fn constant(&mut self, value: Tensor) -> Result<View> {
        self.lowered.plan.constant(Arc::new(value))
    }

    /// The constant tensor that a view points into, if it points into one.
    #[doc(hidden)]
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        self.lowered.plan.constant_behind(view)
    }

    /// The value of a view that is one constant `f32`, perhaps broadcast.
    pub fn scalar(&self, view: &View) -> Option<f32> {
        let mut axes = view.dims().iter().zip(view.open_strides());
        let is_one = view.dtype() == DType::F32
            && !view.is_empty()
            && axes.all(|(size, stride)| *size == 1 || *stride == 0);
        let (elements, _) = self.constant_behind(view).filter(|_| is_one)?.as_bytes().as_chunks();
        elements.get(view.offset().known()? as usize).copied().map(f32::from_ne_bytes)
    }

    /// A dense, row-major view of the same elements. They are copied unless they are dense already.
    pub fn dense(&mut self, view: &View) -> Result<View> {
        if view.is_dense() { Ok(view.clone()) } else { self.lowered.plan.copy(view, &self.origin) }
    }

    /// Copies a view to a dense part of a buffer.
    pub fn copy_into(&mut self, source: &View, target: &View) {
        self.lowered.plan.copy_into(source, target, &self.origin);
    }

    /// Concatenates views without copying the first, if that is an in-place state.
    #[doc(hidden)]
    pub fn append_to_state(&mut self, parts: &[View], axis: usize) -> Option<View> {
        self.lowered.plan.append(parts, axis, &self.origin)
    }

    /// Reshapes a view. Its elements are copied only if strides can't express the new shape.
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
        let needs = Needs::whole(work);
        let resize = move |_: &Shapes<'_>| Ok(((), needs));
        self.resizable_step(label, inputs, outputs, resize, move |(), io| kernel(io));
    }

    /// Adds a step that follows open sizes, so that one plan serves inputs of any size.
    ///
    /// `resize` is called before the first run, and again when an operand's shape changes. It reads
    /// the [`Shapes`], and returns a state, such as loop bounds, and the step's [`Needs`]. `run`
    /// gets that state and the operands' memory, and must write all of its results. Neither may
    /// allocate, and neither is called while the first output is empty.
    ///
    /// Size the outputs from [`View::dims`] or [`Self::output_dims`], which don't pin open sizes.
    /// `examples/extension.rs` has a whole operator.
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

    /// Adds a step as [`Self::resizable_step`] does, with two additions. `resize` can read the
    /// values of `sizes` from [`Shapes::size`]. It also gets its last state, if any, so a state
    /// that holds a `Vec` can reuse the memory. It may allocate only for sizes larger than any
    /// before.
    pub fn open_step<'v, S: Send + Sync + 'static>(
        &mut self,
        label: impl Into<String>,
        inputs: impl IntoIterator<Item = &'v View>,
        outputs: impl IntoIterator<Item = &'v View>,
        sizes: &[Size],
        resize: impl Fn(&Shapes<'_>, Option<S>) -> Result<(S, Needs)> + Send + Sync + 'static,
        run: impl Fn(&S, &Io<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let (inputs, outputs) = (&mut inputs.into_iter(), &mut outputs.into_iter());
        self.push_step(label.into(), inputs, outputs, sizes, kernel(resize, run));
    }

    // This part isn't generic, so that it is compiled once rather than for each step's closures.
    fn push_step<'v>(
        &mut self,
        label: String,
        inputs: &mut dyn Iterator<Item = &'v View>,
        outputs: &mut dyn Iterator<Item = &'v View>,
        sizes: &[Size],
        kernel: Box<dyn Kernel>,
    ) {
        let step = StepSpec::new(label.into(), self.origin.clone(), inputs, outputs, kernel);
        self.lowered.plan.push(StepSpec { sizes: sizes.into(), ..step });
    }

    /// Whether a view differs from row to row, in a plan that lifts its graph to many rows.
    #[doc(hidden)]
    pub fn is_lifted(&self, view: &View) -> bool {
        self.lowered.plan.is_lifted(view)
    }

    /// Lowers all rows of a lifted plan at once. `emit` gets views with the rows as their first
    /// axis, and its result must have that axis too.
    #[doc(hidden)]
    pub fn across_rows(
        &mut self,
        views: &[View],
        emit: impl FnOnce(&mut Self, &[View]) -> Result<View>,
    ) -> Result<View> {
        let (views, rows) = self.lowered.plan.show_rows(views);
        let result = emit(self, &views);
        self.lowered.plan.hide_rows(result, rows)
    }

    /// Returns `[run length, rows]`: each run of that many output elements belongs to the next row
    /// in turn, and draws from that row's random stream.
    #[doc(hidden)]
    pub fn row_runs(&self, position: usize) -> Result<[Size; 2]> {
        let dims = self.output_dims(position)?;
        let rows = self.node.output_id(position).and_then(|tensor| self.node.graph.get(tensor));
        let Some(&RowAxis { axis, inner }) = rows else {
            return Ok([dims.iter().product(), Size::ONE]);
        };
        let run_length = dims[axis + 1..].iter().product::<Size>() * inner;
        Ok([run_length, self.lowered.plan.tile_rows.clone()])
    }

    /// The key that makes this operator's random numbers differ from those of other operators.
    #[doc(hidden)]
    pub fn random_key(&self) -> RandomKey {
        self.node.graph.component::<Salt>(self.node.op).0
    }
}
