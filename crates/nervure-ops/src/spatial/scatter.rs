//! Putting the elements of windows back into an image.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Dims, Lowering, Node, Operator, Role, RowAxis, Sizes,
    TensorType, Types, Work,
};
use nervure_kernels::spatial::{Direction, WindowAxis};
use nervure_tensor::{DType, Result, bail, ensure, error};

use super::window::{Window, image_axes};
use crate::emit::layout::dense_f32;
use crate::rules;

/// Puts each element at the flat index that `MaxPool` gave it, among zeros. An optional third input
/// is the result's shape.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct MaxUnpool(Window);

impl MaxUnpool {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Window::new(Direction::Transposed, attributes).map(Self)
    }
}

/// The loop of [`MaxUnpool`], for elements of `size` bytes.
fn unpool(size: usize, values: &[u8], indices: &[i64], target: &mut [u8]) -> Result<()> {
    let len = target.len() / size;
    target.fill(0);
    for (value, &index) in values.chunks_exact(size).zip(indices).filter(|_| len > 0) {
        let is_inside = (0..len as i64).contains(&index);
        ensure!(is_inside, InvalidInput, "index {index} is out of range for {len} elements");
        target[index as usize * size..][..size].copy_from_slice(value);
    }
    Ok(())
}

impl Operator for MaxUnpool {
    fn role(&self, position: usize) -> Role {
        if position == 2 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (values, indices) = (node.input(0)?, node.input(1)?);
        let fits =
            rules::merged(&values.dims, &indices.dims).is_some() && indices.dtype == DType::I64;
        ensure!(fits, InvalidModel, "{indices} can't be the indices of {values}");
        let axes = self.0.output_dims(image_axes(values)?, &self.0.kernel_dims())?;
        let dims = match node.has_input(2) {
            true => rules::listed_dims(node, 2)?,
            false => Some(values.dims[..2].iter().cloned().chain(axes).collect()),
        };
        Ok(dims.map(|dims| TensorType { dtype: values.dtype, dims }.into()).unwrap_or_default())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (values, indices) = (lowering.input(0)?, lowering.input(1)?);
        let inputs = [lowering.dense(&values)?, lowering.dense(&indices)?];
        let result = lowering.buffer(values.dtype(), &lowering.output_dims(0)?)?;
        let size = values.dtype().size();
        lowering.step("unpool", Work::PerElement(16), &inputs, [&result], move |io| {
            unpool(size, io.input(0), io.input(1), io.output(0))
        });
        lowering.set_output(0, result)
    }
}

/// Adds up windows, given as `[batch, channels * taps, windows]`. Its other inputs are the sizes of
/// the image and of a window.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct Col2Im(Window);

impl Col2Im {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Window::new(Direction::Forward, attributes).map(Self)
    }

    /// The sizes of the image and of a window, if their number is known.
    fn sizes(node: &Node<'_>) -> Result<Option<(Dims, Dims)>> {
        let sizes = rules::listed_dims(node, 1)?.zip(rules::listed_dims(node, 2)?);
        for dims in sizes.iter().flat_map(|(image, kernel)| [image, kernel]) {
            TensorType { dtype: DType::F32, dims: dims.clone() }.check_limits()?;
        }
        Ok(sizes)
    }
}

/// The loop of [`Col2Im`], for images that aren't empty.
fn add_windows(window_axes: &[WindowAxis], columns: &[f32], images: &mut [f32]) {
    let size = |of: fn(&WindowAxis) -> usize| window_axes.iter().map(of).product::<usize>();
    let (taps, pixels) = (size(|axis| axis.kernel), size(|axis| axis.input));
    images.fill(0.0);
    for (line, values) in columns.chunks(size(|axis| axis.output).max(1)).enumerate() {
        add_tap(
            window_axes,
            (line % taps, taps),
            values,
            &mut images[line / taps * pixels..][..pixels],
        );
    }
}

/// Adds tap number `tap`, out of `taps`, of each window to an image.
fn add_tap(
    window_axes: &[WindowAxis],
    (tap, taps): (usize, usize),
    values: &[f32],
    image: &mut [f32],
) {
    let (along, later) = window_axes.split_first().expect("an image has an axis");
    let (taps, len) = (taps / along.kernel, image.len() / along.input);
    let first = (tap / taps) as i64 * along.dilation as i64 - along.pads[0];
    for (at, part) in
        (first..).step_by(along.stride).zip(values.chunks(values.len() / along.output))
    {
        match usize::try_from(at).ok().filter(|&at| at < along.input) {
            Some(at) if later.is_empty() => image[at] += part[0],
            Some(at) => add_tap(later, (tap % taps, taps), part, &mut image[at * len..][..len]),
            None => {}
        }
    }
}

impl Operator for Col2Im {
    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let columns = node.input(0)?;
        let [batch, height, count] = &columns.dims[..] else {
            bail!(InvalidModel, "{columns} must have 3 axes")
        };
        let Some((image, kernel)) = Self::sizes(node)? else { return Ok(Types::default()) };
        let windows = Dim::product(&self.0.output_dims(&image, &kernel)?);
        let taps = Dim::product(&kernel);
        let channels = height.over(&taps);
        let divides = channels.is_some() || height.known().and(taps.known()).is_none();
        let fits = divides && count.merge(&windows).is_some();
        ensure!(fits, InvalidModel, "{columns} isn't {windows} windows of {taps} taps");
        let dims = [batch.clone(), channels.unwrap_or(Dim::Unknown)].into_iter().chain(image);
        Ok(TensorType::new(columns.dtype, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0 && rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (columns, shape) = (dense_f32(lowering, 0)?, lowering.output_dims(0)?);
        let kernel = Self::sizes(&lowering.node())?;
        let kernel =
            kernel.and_then(|(_, kernel)| kernel.iter().map(Dim::known).collect::<Option<Sizes>>());
        let kernel = kernel.ok_or_else(|| error!(InvalidModel, "its window isn't known"))?;
        let (sliding, result) = (self.0.with_kernel(&kernel), lowering.buffer(DType::F32, &shape)?);
        let resize = move |shapes: &Shapes<'_>| {
            let needs = Needs::whole(32 * shapes.input(0).elements());
            Ok((sliding.window_axes(&shapes.output(0).shape[2..])?, needs))
        };
        lowering.resizable_step("add windows", [&columns], [&result], resize, |window_axes, io| {
            add_windows(window_axes, io.input(0), io.output(0));
            Ok(())
        });
        lowering.set_output(0, result)
    }
}
