//! Sampling an image on a grid of points, whose coordinates run from -1 to 1, last axis first.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types,
    Work,
};
use nervure_kernels::spatial::{Border, Filter, GridSampling};
use nervure_tensor::{DType, Result, ensure, error};

use super::window::image_axes;
use crate::emit::LoweringExt;
use crate::emit::layout::{Order, dense_f32};
use crate::rules::{self, PerAxis, take_choice};

/// The most axes of an image that is sampled between its pixels.
pub const MAX_AXES: usize = GridSampling::MAX_AXES;

/// Reads its first input at each point of its second.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct GridSample(GridSampling);

impl GridSample {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        use {Border::*, Filter::*};
        let aligns_corners = attributes.take_or("align_corners", false)?;
        let mirror = if aligns_corners { MirrorAtCentres } else { MirrorAtEdges };
        let borders = [("zeros", Zeros), ("border", Edge), ("reflection", mirror)];
        let filters = [("linear", Linear), ("nearest", Nearest), ("cubic", Cubic)];
        let filter = take_choice(attributes, "mode", &filters)?;
        let border = take_choice(attributes, "padding_mode", &borders)?;
        Ok(Self(GridSampling { filter, border, aligns_corners }))
    }
}

impl Operator for GridSample {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, grid) = (node.input(0)?, node.input(1)?);
        let axes = image_axes(image)?.len();
        ensure!(axes <= MAX_AXES, Unsupported, "with an image of more than {MAX_AXES} axes");
        let fits = grid.rank() == image.rank() && grid.dims[axes + 1].merge(&axes.into()).is_some();
        let batch = fits.then(|| grid.dims[0].merge(&image.dims[0])).flatten();
        let batch = batch.ok_or_else(|| error!(InvalidModel, "{grid} isn't a grid for {image}"))?;
        let dims = [&batch, &image.dims[1]].into_iter().chain(&grid.dims[1..=axes]);
        Ok(TensorType::new(image.dtype, dims.cloned()).into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        match (input, rows.axis) {
            (_, 0) | (0, 1) => Some(rows),
            (0, _) => None,
            (_, axis) => (axis + 1 < node.optional(1)?.rank()).then_some(rows.at(axis + 1)),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, grid, Self(sampling)) = (lowering.input(0)?, dense_f32(lowering, 1)?, *self);
        rules::require_f32(image.dtype())?;
        let (shape, order) = (lowering.output_dims(0)?, Order::channel_last(image.rank()));
        let (image, isa) = (lowering.dense(&order.apply(&image))?, lowering.isa());
        let result = lowering.buffer(DType::F32, &order.sizes(&shape))?;
        let resize = |shapes: &Shapes<'_>| {
            let (image, result) = (shapes.input(0).shape, shapes.output(0));
            let ([channels], elements) = (result.last(), result.elements());
            let work = (elements / channels).saturating_mul(8 * channels.next_multiple_of(32));
            let points = elements / channels / image[0];
            Ok(((image, points), Needs::of_rows(shapes, channels, work)))
        };
        let (inputs, outputs) = ([&image, &grid], [&result]);
        lowering.resizable_step("sample grid", inputs, outputs, resize, move |state, io| {
            let (&(ref shape, points), mut block) = (state, io.block());
            let (sizes, len) = (&shape[1..shape.len() - 1], shape[1..].iter().product::<usize>());
            for number in block.rows().start / points..block.rows().end.div_ceil(points) {
                let image = &io.input(0)[number * len..][..len];
                let grid = &io.input(1)[number * points * sizes.len()..];
                sampling.run(isa, sizes, image, grid, block.layer(number, points));
            }
            Ok(())
        });
        lowering.set_output(0, order.undo(&result))
    }
}

/// The points that affine maps take the pixels of an image to. Its second input is the image's shape.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct AffineGrid {
    aligns_corners: bool,
}

impl AffineGrid {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { aligns_corners: attributes.take_or("align_corners", false)? })
    }

    fn coordinate(self, size: usize, pixel: usize) -> f32 {
        match self.aligns_corners {
            true => (2 * pixel) as f32 / (size - 1).max(1) as f32 - 1.0,
            false => (2 * pixel + 1) as f32 / size as f32 - 1.0,
        }
    }

    fn dims(maps: &TensorType, image: &[Dim]) -> Result<PerAxis<Dim>> {
        ensure!(matches!(image.len(), 4 | 5), InvalidModel, "its size must list 4 or 5 numbers");
        let axes = image.len() - 2;
        let needed =
            TensorType::new(maps.dtype, [image[0].clone(), axes.into(), (axes + 1).into()]);
        let merged = rules::merged(&maps.dims, &needed.dims);
        let merged = merged.ok_or_else(|| error!(InvalidModel, "it needs {needed}, not {maps}"))?;
        let dims = [&merged[0]].into_iter().chain(&image[2..]).chain([&merged[1]]);
        Ok(dims.cloned().collect())
    }

    /// Writes a grid of `shape`.
    fn write(self, maps: &[f32], shape: &[usize], grid: &mut [f32]) {
        let axes = shape.len() - 2;
        for (mut number, point) in grid.chunks_exact_mut(axes).enumerate() {
            let mut place = [1.0; MAX_AXES + 1];
            for (x, &size) in place.iter_mut().zip(shape[1..=axes].iter().rev()) {
                (*x, number) = (self.coordinate(size, number % size), number / size);
            }
            let rows = maps.chunks_exact(axes + 1).skip(number * axes);
            for (x, row) in point.iter_mut().zip(rows) {
                *x = row.iter().zip(place).fold(0.0, |sum, (weight, x)| sum + weight * x);
            }
        }
    }
}

impl Operator for AffineGrid {
    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let Some(image) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        let maps = node.input(0)?;
        Ok(TensorType::new(maps.dtype, Self::dims(maps, &image)?).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 0 && rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (maps, shape, operator) = (dense_f32(lowering, 0)?, lowering.output_dims(0)?, *self);
        let grid = lowering.buffer(DType::F32, &shape)?;
        let resize =
            |shapes: &Shapes<'_>| Ok((shapes.output(0).shape, Needs::whole(Work::PerElement(128))));
        lowering.resizable_step("affine grid", [&maps], [&grid], resize, move |shape, io| {
            operator.write(io.input(0), shape, io.output(0));
            Ok(())
        });
        lowering.set_output(0, grid)
    }
}
