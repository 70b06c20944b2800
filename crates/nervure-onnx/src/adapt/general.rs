//! The older forms of the general operators.

use nervure_tensor::{Result, Tensor};

use super::NodeForm;

pub fn adapt(node: &mut NodeForm, opset: i64) -> Result<()> {
    match (node.key.as_str(), opset) {
        ("BatchNormalization", ..9) => {
            // Newer opsets lack the attribute, so it is kept only if it isn't the default.
            let is_spatial = node.attributes.take_or("spatial", true)?;
            if !is_spatial {
                node.attributes.insert("spatial", false);
            }
        }
        ("Clip", ..11) => {
            // These defaults are the same for every type of float.
            for (position, name, default) in [(1, "min", f32::MIN), (2, "max", f32::MAX)] {
                let bound = node.attributes.take_or(name, default)?;
                node.set_input(position, Some(Tensor::scalar(bound)))?;
            }
        }
        ("DFT", ..20) => {
            let axis = node.attributes.take_or("axis", 1i64)?;
            node.set_input(2, Some(Tensor::scalar(axis)))?;
        }
        ("Dropout", ..12) => {
            node.move_scalar::<f32>("ratio", 1)?;
            if opset < 10 && node.outputs > 1 {
                node.attributes.insert("legacy_typed_mask", true);
            }
        }
        ("DynamicSlice", _) => node.key = "Slice".into(),
        ("HammingWindow", ..29) => {
            node.attributes.insert("alpha", 25f32 / 46.0);
            node.attributes.insert("beta", 21f32 / 46.0);
        }
        ("Scatter", _) => node.key = "ScatterElements".into(),
        ("TopK", ..10) => {
            let count = node.attributes.require::<i64>("k")?;
            node.set_input(1, Some(Tensor::from_vec(&[1], vec![count])?))?;
        }
        ("Slice", ..10) => {
            node.move_list::<i64>("starts", 1)?;
            node.move_list::<i64>("ends", 2)?;
            node.move_list::<i64>("axes", 3)?;
        }
        ("Softmax" | "LogSoftmax" | "Hardmax", ..13) => {
            let axis = node.attributes.take_or("axis", 1i64)?;
            node.attributes.insert("axis", axis);
            node.attributes.insert("legacy_spans_later_axes", true);
        }
        ("Split", ..18) => {
            if opset < 13 && node.inputs.len() == 1 {
                node.move_list::<i64>("split", 1)?;
            }
            if node.inputs.len() == 1 {
                node.attributes.insert("num_outputs", node.outputs as i64);
            }
        }
        ("Squeeze" | "Unsqueeze" | "ReduceSum", ..13) => node.move_list::<i64>("axes", 1)?,
        (key, ..18) if key.starts_with("Reduce") && key != "ReduceSum" => {
            node.move_list::<i64>("axes", 1)?;
        }
        _ => {}
    }
    Ok(())
}
