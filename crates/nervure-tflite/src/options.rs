//! An operator's options, as attributes.

use nervure_graph::{Attribute, Attributes};
use nervure_tensor::{Result, error};

use crate::flatbuffer::{Scalar, Table};
use crate::flexbuffer;
use crate::tensors::TYPE_NAMES;

/// The attribute that holds the number of a field whose meaning isn't known.
pub const UNKNOWN: &str = "unknown_field";

#[derive(Clone, Copy)]
enum Kind {
    /// An integer, with its default.
    Int(i32),
    /// A boolean, with its default.
    Flag(bool),
    Float,
    Ints,
    Text,
    Choice(&'static [&'static str]),
    /// A field that doesn't affect results.
    Unused,
    /// A list whose meaning isn't known, unless it is empty.
    Opaque,
}

use Kind::{Choice, Flag, Float, Int, Ints, Opaque, Text, Unused};

type Field = (&'static str, Kind);

const ACTIVATION: Field = (
    "fused_activation_function",
    Choice(&["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]),
);
const PADDING: Field = ("padding", Choice(&["SAME", "VALID"]));
const STRIDE_D: Field = ("stride_d", Int(0));
const STRIDE_H: Field = ("stride_h", Int(0));
const STRIDE_W: Field = ("stride_w", Int(0));
const DILATION_D: Field = ("dilation_d_factor", Int(1));
const DILATION_H: Field = ("dilation_h_factor", Int(1));
const DILATION_W: Field = ("dilation_w_factor", Int(1));
const ASYMMETRIC: Field = ("asymmetric_quantize_inputs", Flag(false));
const TIME_MAJOR: Field = ("time_major", Flag(false));
const MERGE: Field = ("merge_outputs", Flag(false));
const CELL_CLIP: Field = ("cell_clip", Float);
const PROJECTION_CLIP: Field = ("proj_clip", Float);
const ALIGN: Field = ("align_corners", Flag(false));
const HALF_PIXEL: Field = ("half_pixel_centers", Flag(false));
const AXIS: Field = ("axis", Int(0));
const TYPE: Kind = Choice(&TYPE_NAMES);
const SKIP: Field = ("", Unused);

/// The tag of an operator's table of options, and that table's fields in order.
#[rustfmt::skip]
fn layout(operator: &str) -> Option<(u8, &'static [Field])> {
    Some(match operator {
        "CONV_2D" => (1, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, SKIP]),
        "DEPTHWISE_CONV_2D" => (2, &[
            PADDING, STRIDE_W, STRIDE_H, ("depth_multiplier", Int(0)), ACTIVATION,
            DILATION_W, DILATION_H,
        ]),
        "AVERAGE_POOL_2D" | "L2_POOL_2D" | "MAX_POOL_2D" => (5, &[
            PADDING, STRIDE_W, STRIDE_H, ("filter_width", Int(0)), ("filter_height", Int(0)),
            ACTIVATION,
        ]),
        "SVDF" => (6, &[("rank", Int(0)), ACTIVATION, ASYMMETRIC]),
        "RNN" => (7, &[ACTIVATION, ASYMMETRIC]),
        "FULLY_CONNECTED" => (8, &[
            ACTIVATION, ("weights_format", Choice(&["DEFAULT", "SHUFFLED4x16INT8"])),
            ("keep_num_dims", Flag(false)), ASYMMETRIC, SKIP, ("quant_spec", Opaque),
        ]),
        "SOFTMAX" => (9, &[("beta", Float)]),
        "CONCATENATION" => (10, &[AXIS, ACTIVATION]),
        "ADD" => (11, &[ACTIVATION, SKIP]),
        "L2_NORMALIZATION" => (12, &[ACTIVATION]),
        "LOCAL_RESPONSE_NORMALIZATION" => (13, &[
            ("radius", Int(0)), ("bias", Float), ("alpha", Float), ("beta", Float),
        ]),
        "LSTM" => (14, &[
            ACTIVATION, CELL_CLIP, PROJECTION_CLIP, ("kernel_type", Choice(&["FULL", "BASIC"])),
            ASYMMETRIC,
        ]),
        "RESIZE_BILINEAR" => (15, &[SKIP, SKIP, ALIGN, HALF_PIXEL]),
        "RESHAPE" => (17, &[("new_shape", Ints)]),
        "SPACE_TO_DEPTH" => (19, &[("block_size", Int(0))]),
        "MUL" => (21, &[ACTIVATION]),
        "GATHER" => (23, &[AXIS, ("batch_dims", Int(0))]),
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN"
        | "REDUCE_PROD" => (27, &[("keep_dims", Flag(false))]),
        "SUB" => (28, &[ACTIVATION, SKIP]),
        "DIV" => (29, &[ACTIVATION]),
        "SQUEEZE" => (30, &[("squeeze_dims", Ints)]),
        "UNIDIRECTIONAL_SEQUENCE_RNN" => (31, &[TIME_MAJOR, ACTIVATION, ASYMMETRIC]),
        "STRIDED_SLICE" => (32, &[
            ("begin_mask", Int(0)), ("end_mask", Int(0)), ("ellipsis_mask", Int(0)),
            ("new_axis_mask", Int(0)), ("shrink_axis_mask", Int(0)), ("offset", Flag(false)),
        ]),
        "SPLIT" => (35, &[("num_splits", Int(0))]),
        "CAST" => (37, &[("in_data_type", TYPE), ("out_data_type", TYPE)]),
        "ARG_MAX" => (40, &[("output_type", TYPE)]),
        "TRANSPOSE_CONV" => (49, &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, SKIP]),
        "SHAPE" => (55, &[("out_type", TYPE)]),
        "ARG_MIN" => (57, &[("output_type", TYPE)]),
        "FAKE_QUANT" => (58, &[
            ("min", Float), ("max", Float), ("num_bits", Int(0)), ("narrow_range", Flag(false)),
        ]),
        "PACK" => (59, &[("values_count", Int(0)), AXIS]),
        "ONE_HOT" => (61, &[AXIS]),
        "UNPACK" => (64, &[("num", Int(0)), AXIS]),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => (69, &[
            ACTIVATION, CELL_CLIP, PROJECTION_CLIP, MERGE, ("time_major", Flag(true)), ASYMMETRIC,
        ]),
        "BIDIRECTIONAL_SEQUENCE_RNN" => (70, &[TIME_MAJOR, ACTIVATION, MERGE, ASYMMETRIC]),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (71, &[
            ACTIVATION, CELL_CLIP, PROJECTION_CLIP, TIME_MAJOR, ASYMMETRIC,
            ("diagonal_recurrent_tensors", Flag(false)),
        ]),
        "RESIZE_NEAREST_NEIGHBOR" => (74, &[ALIGN, HALF_PIXEL]),
        "LEAKY_RELU" => (75, &[("alpha", Float)]),
        "MIRROR_PAD" => (77, &[("mode", Choice(&["REFLECT", "SYMMETRIC"]))]),
        "SPLIT_V" => (79, &[("num_splits", Int(0))]),
        "REVERSE_SEQUENCE" => (87, &[("seq_dim", Int(0)), ("batch_dim", Int(0))]),
        "IF" => (92, &[("then_subgraph_index", Int(0)), ("else_subgraph_index", Int(0))]),
        "WHILE" => (93, &[("cond_subgraph_index", Int(0)), ("body_subgraph_index", Int(0))]),
        "DEPTH_TO_SPACE" => (94, &[("block_size", Int(0))]),
        "BATCH_MATMUL" => (101, &[("adj_x", Flag(false)), ("adj_y", Flag(false)), ASYMMETRIC]),
        "CUMSUM" => (102, &[("exclusive", Flag(false)), ("reverse", Flag(false))]),
        "CALL_ONCE" => (103, &[("init_subgraph_index", Int(0))]),
        "CONV_3D" | "CONV_3D_TRANSPOSE" => (106, &[
            PADDING, STRIDE_D, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_D, DILATION_W, DILATION_H,
        ]),
        "HASHTABLE" => (107, &[("table_id", Int(0)), ("key_dtype", TYPE), ("value_dtype", TYPE)]),
        "VAR_HANDLE" => (111, &[("container", Text), ("shared_name", Text)]),
        "GELU" => (116, &[("approximate", Flag(false))]),
        "STABLEHLO_COMPOSITE" => (21, &[
            ("name", Text), ("decomposition_subgraph_index", Int(0)), SKIP, SKIP, SKIP,
        ]),
        _ => return None,
    })
}

/// Decodes a built-in operator's options. It has none if its table is absent or of another kind.
pub fn builtin(name: &str, operator: Table<'_>) -> Result<Attributes> {
    let mut options = Attributes::new();
    let Some((tag, fields)) = layout(name) else { return Ok(options) };
    // The schema's first union of options ran out of tags, so StableHLO's are in a second.
    let slot = if name.starts_with("STABLEHLO") { 11 } else { 3 };
    let has_tag = operator.get::<u8>(slot)? == tag;
    let Some(table) = operator.table(slot + 1)?.filter(|_| has_tag) else { return Ok(options) };
    for (slot, &(name, kind)) in fields.iter().enumerate() {
        let value: Attribute = match kind {
            Int(default) => table.get_or(slot, default)?.into(),
            Flag(default) => (table.get_or(slot, u8::from(default))? != 0).into(),
            Float => table.get::<f32>(slot)?.into(),
            Ints => Vec::from_iter(table.list::<i32>(slot)?.into_iter().map(i64::from)).into(),
            Text => table.name(slot)?.into(),
            Choice(names) => choice(names, table.get::<u8>(slot)?.into()),
            Opaque if !table.span(slot, 1)?.is_empty() => {
                options.insert(UNKNOWN, slot as i64);
                continue;
            }
            Opaque | Unused => continue,
        };
        options.insert(name, value);
    }
    table.first_from(fields.len())?.inspect(|&slot| options.insert(UNKNOWN, slot as i64));
    Ok(options)
}

fn choice(names: &[&str], number: usize) -> Attribute {
    names.get(number).map_or_else(|| number.to_string(), |&name| name.into()).into()
}

const DETECTION_COUNTS: [&str; 5] = [
    "max_detections",
    "max_classes_per_detection",
    "detections_per_class",
    "num_classes",
    "use_regular_nms",
];

const DETECTION_FLOATS: [&str; 6] =
    ["nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"];

/// Decodes the detector's options. Converters write an integer or a float for any of them.
fn detection(bytes: &[u8]) -> Option<Attributes> {
    let given = flexbuffer::numbers(bytes, &[&DETECTION_COUNTS[..], &DETECTION_FLOATS].concat())?;
    let mut options = Attributes::new();
    for (name, value) in given.iter() {
        match (value, DETECTION_FLOATS.contains(&name)) {
            (&Attribute::Int(value), true) => options.insert(name, value as f32),
            (&Attribute::Float(value), false) => options.insert(name, value as i64),
            _ => options.insert(name, value.clone()),
        }
    }
    Some(options)
}

pub fn custom(name: &str, bytes: &[u8]) -> Result<Attributes> {
    let mut options = Attributes::new();
    let mut words = bytes.chunks_exact(4).map(i32::decode);
    match (name, [words.next(), words.next(), words.next()]) {
        // Its options are the raw bytes of a C struct.
        ("Convolution2DTransposeBias", [Some(padding), Some(width), Some(height)]) => {
            options.insert("padding", choice(&["UNKNOWN", "SAME", "VALID"], padding as usize));
            options.insert("stride_w", width);
            options.insert("stride_h", height);
        }
        _ if bytes.is_empty() => {}
        ("TFLite_Detection_PostProcess", _) => {
            options = detection(bytes).ok_or_else(|| {
                error!(InvalidModel, "the options of {name} aren't a FlexBuffers map of numbers")
            })?;
        }
        _ => options.insert("bytes", Vec::from_iter(bytes.iter().copied().map(i64::from))),
    }
    Ok(options)
}
