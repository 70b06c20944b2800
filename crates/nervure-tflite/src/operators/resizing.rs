//! Resizing an image.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Family, Results};
use crate::translator::{Call, Size, Translator, emit};

pub const ALL: Family = &[("RESIZE_BILINEAR", bilinear), ("RESIZE_NEAREST_NEIGHBOR", nearest)];

/// One pixel, in the fixed-point positions that LiteRT uses for 8-bit images.
const PIXEL: i64 = 1 << 16;

fn new_sizes(t: &mut Translator<'_>, call: &Call<'_>) -> Result<Vec<Size>> {
    call.input(0)?.of_rank(4)?;
    let sizes = t.sizes(call.input(1)?)?;
    let fits = sizes.len() == 2 && !sizes.iter().any(|size| size.is_below(1));
    ensure!(fits, InvalidModel, "it needs a height and a width");
    Ok(sizes)
}

fn bilinear(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let mapping = match (call.flag("align_corners"), call.flag("half_pixel_centers")) {
        (true, true) => bail!(Unsupported, "with both corners and centres aligned"),
        (true, _) => "align_corners",
        (_, true) => "half_pixel",
        _ => "asymmetric",
    };
    let (sizes, omitted) = (new_sizes(t, call)?, None::<TensorId>);
    let call = &call.with_output_qparams()?;
    let resized = emit!(
        t,
        "Resize",
        [t.real(call.input(0)?)?, omitted, omitted, t.list(sizes)?],
        axes = vec![1i64, 2],
        mode = "linear",
        coordinate_transformation_mode = mapping,
    );
    t.finish(call, resized)
}

/// Where a new pixel falls on the edge between two old ones, rounding decides. So the positions are
/// computed with LiteRT's arithmetic, which the compiler folds once for each size.
fn nearest(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (x, sizes) = (call.input(0)?, new_sizes(t, call)?);
    let is_aligned = call.flag("align_corners") || call.flag("half_pixel_centers");
    let mut image = x.tensor;
    for axis in [2, 1] {
        let (old, new) = (t.extent(x, axis)?, sizes[axis - 1]);
        let sources = match x.dtype.size() == 1 && !is_aligned {
            true => fixed_point_sources(t, old, new)?,
            false => float_sources(t, call, old, new)?,
        };
        let last = t.calculate("Sub", old, 1)?;
        let sources = emit!(t, "Min", [sources, t.list([last])?]);
        image = emit!(t, "Gather", [image, sources], axis = axis as i64);
    }
    Ok(vec![image])
}

fn fixed_point_sources(t: &mut Translator<'_>, old: Size, new: Size) -> Result<TensorId> {
    let length = t.calculate("Mul", old, PIXEL)?;
    let step = t.calculate("Div", length, new)?;
    let step = t.calculate("Add", step, 1)?;
    Ok(emit!(t, "Div", [emit!(t, "Mul", [t.iota(new)?, t.list([step])?]), PIXEL]))
}

fn float_sources(
    t: &mut Translator<'_>,
    call: &Call<'_>,
    old: Size,
    new: Size,
) -> Result<TensorId> {
    let (has_corners, mut lengths) = (call.flag("align_corners"), [old, new]);
    if has_corners {
        // A lone pixel has no two corners to align.
        let gaps = t.calculate("Sub", new, 1)?;
        let corner = t.calculate("Min", gaps, 1)?;
        lengths = [t.calculate("Sub", old, corner)?, t.calculate("Sub", new, corner)?];
    }
    let from = emit!(t, "Cast", [t.list([lengths[0]])?], to = DType::F32);
    let to = emit!(t, "Cast", [t.list([lengths[1]])?], to = DType::F32);
    let mut places = emit!(t, "Cast", [t.iota(new)?], to = DType::F32);
    if call.flag("half_pixel_centers") {
        places = emit!(t, "Add", [places, 0.5]);
    }
    places = emit!(t, "Mul", [places, emit!(t, "Div", [from, to])]);
    if has_corners {
        // This sum is exact in `f64`, so halves and only halves round up.
        places =
            emit!(t, "Add", [emit!(t, "Cast", [places], to = DType::F64), Tensor::scalar(0.5f64)]);
    }
    Ok(emit!(t, "Cast", [places], to = DType::I64))
}
