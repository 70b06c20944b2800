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

/// A plan in the making, and where each tensor of its graph lies in it.
pub struct LoweredGraph {
    /// The steps and the buffers so far.
    pub plan: PlanBuilder,
    views: EntityHashMap<View>,
}

impl LoweredGraph {
    /// Starts with no tensor placed.
    pub fn new(plan: PlanBuilder) -> Self {
        Self { plan, views: EntityHashMap::default() }
    }

    /// Says where a tensor lies.
    pub fn bind(&mut self, tensor: TensorId, view: View) {
        self.views.insert(tensor.entity(), view);
    }

    /// Where a tensor lies that is constant, or has been bound or lowered.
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
        // Resizing has the values of a shape tensor anyway, so its operator needs no steps.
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

    /// The plan itself, for what only the built-in operators do.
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
        self.node
            .input_id(position)
            .map(|tensor| self.lowered.view(self.node.graph, tensor))
            .transpose()
    }

    /// Every input.
    pub fn inputs(&mut self) -> Result<Vec<View>> {
        (0..self.node.input_count()).map(|position| self.input(position)).collect()
    }

    /// The shape of an output that the node has.
    pub fn output_shape(&self, position: usize) -> Result<Sizes> {
        Ok(self.output_dims(position)?.iter().map(Size::pin).collect())
    }

    /// As [`Self::output_shape`], with the sizes left open.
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
        self.lowered.bind(tensor, view);
        Ok(())
    }

    /// A new dense buffer, for one step to write as a result or as scratch space.
    pub fn buffer(&mut self, dtype: DType, shape: &(impl AsSizes + ?Sized)) -> Result<View> {
        self.lowered.plan.buffer(Place::Arena, dtype, shape.to_sizes())
    }

    /// Scratch space for one step, as its last output. That step's [`Needs`] say how much there is.
    pub fn scratch(&mut self) -> View {
        self.lowered.plan.scratch()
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
        self.lowered.plan.constant(Arc::new(value))
    }

    /// The whole of the constant that a view is a part of, if it is.
    #[doc(hidden)]
    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        self.lowered.plan.constant_behind(view)
    }

    /// The one value that a view repeats, if it is a constant `f32`.
    pub fn scalar(&self, view: &View) -> Option<f32> {
        let mut axes = view.dims().iter().zip(view.open_strides());
        let is_one = view.dtype() == DType::F32
            && !view.is_empty()
            && axes.all(|(size, stride)| *size == 1 || *stride == 0);
        let elements = self.constant_behind(view).filter(|_| is_one)?.as_bytes().as_chunks().0;
        elements.get(view.offset().known()? as usize).copied().map(f32::from_ne_bytes)
    }

    /// The same elements side by side, copied only if they aren't yet.
    pub fn dense(&mut self, view: &View) -> Result<View> {
        if view.is_dense() { Ok(view.clone()) } else { self.lowered.plan.copy(view, &self.origin) }
    }

    /// Copies a view to a dense part of a buffer.
    pub fn copy_into(&mut self, source: &View, target: &View) {
        self.lowered.plan.copy_into(source, target, &self.origin);
    }

    /// Joins views along an axis without moving the first, if that is a state which stays in place.
    #[doc(hidden)]
    pub fn append_to_state(&mut self, parts: &[View], axis: usize) -> Option<View> {
        self.lowered.plan.append(parts, axis, &self.origin)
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
        let needs = Needs::whole(work);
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

    // Each step has closures of its own, so what they share isn't generic.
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

    /// Has `emit` serve all lifted rows at once. Its views and its result have the rows as a first axis.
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
                    self.lowered.plan.tile_rows.clone(),
                ],
                None => [dims.iter().product(), Size::ONE],
            },
        )
    }

    /// What sets this operator's random draws apart.
    #[doc(hidden)]
    pub fn random_key(&self) -> RandomKey {
        self.node.graph.component::<Salt>(self.node.op).0
    }
}
