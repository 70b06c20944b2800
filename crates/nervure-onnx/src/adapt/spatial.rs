//! The older forms of the operators on signals and images.

use nervure_graph::Attributes;
use nervure_tensor::{Result, Tensor, bail, ensure};

use super::{NodeForm, Operand};

pub fn adapt(node: &mut NodeForm, opset: i64) -> Result<()> {
    match (node.key.as_str(), opset) {
        ("Crop", _) => crop(node)?,
        ("GridSample", ..20) => {
            rename_mode(&mut node.attributes, "bilinear", "linear")?;
            rename_mode(&mut node.attributes, "bicubic", "cubic")?;
        }
        ("GroupNormalization", ..21) => node.attributes.insert("legacy_scales_groups", true),
        ("MeanVarianceNormalization", ..9) => {
            if node.attributes.take_or("across_channels", false)? {
                node.attributes.insert("axes", vec![0i64, 1, 2, 3]);
            }
            if !node.attributes.take_or("normalize_variance", true)? {
                node.attributes.insert("legacy_only_centres", true);
            }
        }
        ("Pad", ..11) => {
            node.move_list::<i64>("pads", 1)?;
            node.move_scalar::<f32>("value", 2)?;
        }
        ("Resize", ..11) => {
            scale_asymmetrically(node)?;
            node.attributes.insert("legacy_rounds_by_scale", true);
        }
        ("RoiAlign", ..16) => {
            // Some exporters wrote this attribute before opset 16 added it.
            let name = "coordinate_transformation_mode";
            let mode = node.attributes.take_or(name, "output_half_pixel".to_owned())?;
            node.attributes.insert(name, mode);
        }
        ("Upsample", _) => {
            if opset < 9 {
                node.move_list::<f32>("scales", 1)?;
            }
            scale_asymmetrically(node)?;
            node.attributes.insert("nearest_mode", "floor");
            node.key = "Resize".into();
        }
        _ => {}
    }
    Ok(())
}

/// Rewrites a `Crop` as a `Slice`. `scale` gives the size to keep, or else all four borders are cut.
fn crop(node: &mut NodeForm) -> Result<()> {
    let border = node.attributes.require::<Vec<i64>>("border")?;
    let [left @ (0..), top @ (0..), right @ (0..), bottom @ (0..)] = border[..] else {
        bail!(InvalidModel, "`border` must list four sizes")
    };
    let ends = match node.attributes.take_or("scale", Vec::<i64>::new())?[..] {
        [] => [bottom, right].map(|border| if border == 0 { i64::MAX } else { -border }),
        [height @ (0..), width @ (0..)] => [top.saturating_add(height), left.saturating_add(width)],
        _ => bail!(InvalidModel, "`scale` must list a height and a width"),
    };
    for (position, list) in [(1, [top, left]), (2, ends), (3, [2, 3])] {
        node.set_input(position, Some(Tensor::from_slice(&[2], &list)?))?;
    }
    node.key = "Slice".into();
    Ok(())
}

/// Rewrites a node whose inputs are an image and its scales as a `Resize`.
fn scale_asymmetrically(node: &mut NodeForm) -> Result<()> {
    ensure!(node.inputs.len() == 2, InvalidModel, "it needs an image and its scales");
    node.inputs.insert(1, Operand::Omitted);
    node.attributes.insert("coordinate_transformation_mode", "asymmetric");
    rename_mode(&mut node.attributes, "bilinear", "linear")
}

fn rename_mode(attributes: &mut Attributes, old: &str, new: &str) -> Result<()> {
    if let Some(mode) = attributes.take::<String>("mode")? {
        attributes.insert("mode", if mode == old { new } else { &mode });
    }
    Ok(())
}
