//! Putting the elements of windows back into an image.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Dims, Lowering, Node, Operator, Role, RowAxis, Sizes, TensorType, Types,
};
use nervure_kernels::spatial::Direction;
use nervure_kernels::walk::{Strides, Walk};
use nervure_tensor::{DType, Result, bail, ensure, error};

use super::layout::dense_f32;
use super::window::{Window, image_axes};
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

impl Operator for MaxUnpool {
    fn name(&self) -> &str {
        "MaxUnpool"
    }

    fn role(&self, position: usize) -> Role {
        if position == 2 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (values, indices) = (node.input(0)?, node.input(1)?);
        let fits = values.dims.iter().zip(&indices.dims).all(|(a, b)| a.merge(b).is_some());
        let fits = fits && values.rank() == indices.rank() && indices.dtype == DType::I64;
        ensure!(fits, InvalidModel, "{indices} can't be the indices of {values}");
        let axes = self.0.output_dims(image_axes(values)?, &self.0.own_kernel())?;
        let dims = match node.has_input(2) {
            true => rules::listed_dims(node, 2)?,
            false => Some(values.dims[..2].iter().cloned().chain(axes).collect()),
        };
        Ok(dims.map(|dims| TensorType { dtype: values.dtype, dims }.into()).unwrap_or_default())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (values, indices) = (lowering.input(0)?, lowering.input(1)?);
        let inputs = [lowering.dense(&values)?, lowering.dense(&indices)?];
        let result = lowering.buffer(values.dtype(), &lowering.output_shape(0)?)?;
        let (size, len) = (values.dtype().size(), result.elements());
        lowering.step("unpool", 16 * len, &inputs, [&result], move |io| {
            let target = io.output::<u8>(0);
            target.fill(0);
            for (value, &index) in io.input::<u8>(0).chunks_exact(size).zip(io.input::<i64>(1)) {
                let is_inside = (0..len as i64).contains(&index);
                ensure!(
                    is_inside,
                    InvalidInput,
                    "index {index} is out of range for {len} elements"
                );
                target[index as usize * size..][..size].copy_from_slice(value);
            }
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

/// Adds up windows, given as `[batch, channels * taps, windows]`. Its other inputs are the sizes of
/// the image and of a window.
#[derive(Component, Clone, Debug, PartialEq)]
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

impl Operator for Col2Im {
    fn name(&self) -> &str {
        "Col2Im"
    }

    fn role(&self, position: usize) -> Role {
        if position == 0 { Role::Data } else { Role::Shape }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let columns = node.input(0)?;
        let [batch, depth, count] = &columns.dims[..] else {
            bail!(InvalidModel, "{columns} must have 3 axes")
        };
        let Some((image, kernel)) = Self::sizes(node)? else { return Ok(Types::default()) };
        let (windows, taps) =
            (Dim::product(&self.0.output_dims(&image, &kernel)?), Dim::product(&kernel));
        let channels = depth.over(&taps);
        let divides = channels.is_some() || depth.known().and(taps.known()).is_none();
        let fits = divides && count.merge(&windows).is_some();
        ensure!(fits, InvalidModel, "{columns} isn't {windows} windows of {taps} taps");
        let dims = [batch.clone(), channels.unwrap_or(Dim::Unknown)].into_iter().chain(image);
        Ok(TensorType::new(columns.dtype, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0 && rows.axis == 0).then_some(rows)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (columns, shape) = (dense_f32(lowering, 0)?, lowering.output_shape(0)?);
        let kernel = Self::sizes(&lowering.node())?;
        let kernel =
            kernel.and_then(|(_, own)| own.iter().map(Dim::known).collect::<Option<Sizes>>());
        let kernel = kernel.ok_or_else(|| error!(InvalidModel, "its window isn't known"))?;
        let slides = self.0.slides(&shape[2..], &kernel)?;

        // The windows are added into the image with its padding, which is then cut off.
        let padded =
            slides.iter().map(|slide| slide.input + (slide.pads[0] + slide.pads[1]) as usize);
        let whole = lowering
            .buffer(DType::F32, &shape[..2].iter().copied().chain(padded).collect::<Sizes>())?;
        let (mut sizes, mut strides) =
            (Sizes::from(&shape[..2]), Strides::from(&whole.strides()[..2]));
        let taps = slides.iter().map(|slide| (slide.kernel, slide.dilation));
        let windows = slides.iter().map(|slide| (slide.output, slide.stride));
        for ((size, step), stride) in taps.chain(windows).zip(whole.strides()[2..].iter().cycle()) {
            sizes.push(size);
            strides.push(if size > 1 && columns.elements() > 0 {
                step as isize * stride
            } else {
                0
            });
        }
        let walk = (columns.elements() > 0).then(|| Walk::new(&sizes, [&strides]));
        lowering.step("add windows", 32 * columns.elements(), [&columns], [&whole], move |io| {
            let image = io.output::<f32>(0);
            image.fill(0.0);
            let offsets = walk.iter().flat_map(Walk::offsets);
            offsets.zip(io.input::<f32>(0)).for_each(|([at], value)| image[at] += value);
            Ok(())
        });
        let result = slides.iter().enumerate().fold(whole, |view, (axis, slide)| {
            view.sliced(axis + 2, slide.pads[0] as usize, slide.input, 1)
        });
        lowering.set_output(0, result)
    }
}
