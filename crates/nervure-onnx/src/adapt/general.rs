//! The older forms of the general operators.

use nervure_tensor::Result;

use super::Spelling;

pub fn adapt(node: &mut Spelling, opset: i64) -> Result<()> {
    match (node.key.as_str(), opset) {
        ("Clip", ..11) => {
            node.move_scalar::<f32>("min", 1)?;
            node.move_scalar::<f32>("max", 2)?;
        }
        ("Slice", ..10) => {
            node.move_list::<i64>("starts", 1)?;
            node.move_list::<i64>("ends", 2)?;
            node.move_list::<i64>("axes", 3)?;
        }
        ("Softmax" | "LogSoftmax", ..13) => {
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
