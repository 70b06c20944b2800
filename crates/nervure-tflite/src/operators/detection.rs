//! The post-processing of an SSD detector, which decodes boxes from their anchors and keeps the best.

use nervure_graph::{Attributes, TensorId};
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::suppression::{Candidates, count_filled};
use super::{Family, Results};
use crate::translator::{Call, Translator, emit};

pub const CUSTOM: Family = &[("TFLite_Detection_PostProcess", detect)];

/// The most detections that a result may have room for.
const MAX_DETECTIONS: i64 = 1 << 20;

/// LiteRT's default for `detections_per_class`.
const DEFAULT_PER_CLASS: i64 = 100;

/// An option that counts something.
fn count(call: &Call<'_>, name: &str, least: i64) -> Result<i64> {
    let count = call.int(name);
    ensure!(count >= least, InvalidModel, "its `{name}` is {count}, but must be at least {least}");
    Ok(count)
}

/// The boxes that are kept, best first.
struct Detections {
    /// The index of each box, or -1 where there is none.
    places: TensorId,
    /// A row for each box, of `width` classes or scores.
    classes: TensorId,
    scores: TensorId,
    width: i64,
}

fn detect(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (most, per_box) =
        (count(call, "max_detections", 0)?, count(call, "max_classes_per_detection", 1)?);
    let room = most.saturating_mul(per_box);
    ensure!(
        room.max(per_box) <= MAX_DETECTIONS,
        Limit,
        "it has room for {most} × {per_box} detections, and the limit is {MAX_DETECTIONS}"
    );
    let (overlap, least) = (call.float("nms_iou_threshold"), call.float("nms_score_threshold"));
    ensure!(
        overlap > 0.0 && overlap <= 1.0,
        InvalidModel,
        "its `nms_iou_threshold` is {overlap}, but must be above 0 and at most 1"
    );
    for input in call.exactly::<3>()? {
        ensure!(input.real_dtype() == DType::F32, Unsupported, "on {}", input.dtype);
    }
    let classes = count(call, "num_classes", 1)?;
    let candidates = Candidates {
        boxes: decoded(t, call)?,
        scores: class_scores(t, call, classes)?,
        most: most.into(),
        overlap_threshold: t.constant(Tensor::scalar(overlap)),
        // Unlike ONNX, it keeps a score that is at the threshold.
        score_threshold: t.constant(Tensor::scalar(least.next_down())),
    };
    let (boxes, is_regular) = (candidates.boxes, call.flag("use_regular_nms"));
    let found = match is_regular {
        true => by_class(t, call, candidates, classes, most)?,
        false => by_best_class(t, candidates, most, per_box.min(classes))?,
    };

    // Unused places are zeros. They follow each box in the fast form, and all boxes in the regular one.
    let (spare_rows, spare_columns) =
        if is_regular { (room - most, 0) } else { (0, per_box - found.width) };
    let is_filled = emit!(t, "GreaterOrEqual", [found.places, 0i64]);
    let is_filled = emit!(t, "Unsqueeze", [is_filled, vec![1, 2]]);
    let boxes = emit!(t, "Gather", [boxes, found.places]);
    let mut listed = |values: TensorId, new_axis: i64, item: &[i64]| -> Result<_> {
        let values =
            emit!(t, "Where", [is_filled, emit!(t, "Unsqueeze", [values, [new_axis]]), 0.0]);
        let values = emit!(t, "Expand", [values, vec![1, found.width, 1]]);
        let padded = emit!(t, "Pad", [values, vec![0, 0, 0, spare_rows, spare_columns, 0]]);
        Ok(emit!(t, "Reshape", [padded, [&[1, room], item].concat()], allowzero = true))
    };
    let boxes = listed(boxes, 1, &[4])?;
    let (classes, scores) = (listed(found.classes, 2, &[])?, listed(found.scores, 2, &[])?);
    let total = emit!(t, "Unsqueeze", [count_filled(t, found.places, DType::F32)?, [0]]);
    Ok(vec![boxes, classes, scores, total])
}

/// The corners of each box, decoded from how its centre and size differ from its anchor's.
fn decoded(t: &mut Translator<'_>, call: &Call<'_>) -> Result<TensorId> {
    let (deltas, anchors) = (call.input(0)?.of_rank(3)?, call.input(2)?.of_rank(2)?);
    let fits = deltas.size(0).is_none_or(|batch| batch == 1)
        && deltas.size(2).is_none_or(|len| len >= 4)
        && anchors.size(1).is_none_or(|len| len == 4)
        && deltas.size(1).zip(anchors.size(0)).is_none_or(|(boxes, anchors)| boxes == anchors);
    ensure!(fits, InvalidModel, "it needs one image, and four numbers and an anchor for each box");
    let mut scales = Vec::new();
    for name in ["y_scale", "x_scale", "h_scale", "w_scale"] {
        let scale = call.float(name);
        ensure!(scale.is_normal(), InvalidModel, "it can't divide by its `{name}` of {scale}");
        scales.push(f64::from(scale));
    }
    // Any numbers after a box's first four are key points. LiteRT works in `f64` here too.
    let deltas = emit!(t, "Slice", [emit!(t, "Squeeze", [t.real(deltas)?, [0]]), [0], [4], [1]]);
    let deltas = emit!(t, "Cast", [deltas], to = DType::F64);
    let deltas = emit!(t, "Div", [deltas, Tensor::from_vec(&[4], scales)?]);
    let anchors = emit!(t, "Cast", [t.real(anchors)?], to = DType::F64);
    let (deltas, anchors) = (t.split(deltas, 1, 2)?, t.split(anchors, 1, 2)?);
    let centres = emit!(t, "Add", [emit!(t, "Mul", [deltas[0], anchors[1]]), anchors[0]]);
    let sizes = emit!(t, "Mul", [emit!(t, "Exp", [deltas[1]]), anchors[1]]);
    let centres = emit!(t, "Cast", [centres], to = DType::F32);
    let halves = emit!(t, "Mul", [emit!(t, "Cast", [sizes], to = DType::F32), 0.5]);
    let corners = vec![emit!(t, "Sub", [centres, halves]), emit!(t, "Add", [centres, halves])];
    t.concat(corners, 1)
}

/// A row of scores for each box, without the first column if that is for the background.
fn class_scores(t: &mut Translator<'_>, call: &Call<'_>, classes: i64) -> Result<TensorId> {
    let scores = call.input(1)?.of_rank(3)?;
    let columns = scores.likely_size(2)?;
    ensure!(
        matches!(columns - classes, 0 | 1),
        InvalidModel,
        "its `num_classes` is {classes}, but each box has {columns} scores"
    );
    let boxes = t.extent(call.input(0)?, 1)?;
    let shape = t.list([boxes, columns.into()])?;
    let rows = emit!(t, "Reshape", [t.real(scores)?, shape], allowzero = true);
    Ok(emit!(t, "Slice", [rows, [-classes], [columns], [1]]))
}

/// The fast form: all boxes compete by their best scores, and each gives its `width` best classes.
fn by_best_class(
    t: &mut Translator<'_>,
    candidates: Candidates,
    most: i64,
    width: i64,
) -> Result<Detections> {
    let best = emit!(t, "ReduceMax", [candidates.scores, [1]], keepdims = false);
    let scores = emit!(t, "Unsqueeze", [best, [0]]);
    let rows = Candidates { scores, ..candidates }.kept(t, most.into())?;
    let places = emit!(t, "Gather", [rows, 2i64], axis = 1);
    let inputs = [emit!(t, "Gather", [candidates.scores, places]), t.list([width.into()])?];
    let top = t.operator("TopK", Attributes::new(), inputs, 2)?;
    let classes = emit!(t, "Cast", [top[1]], to = DType::F32);
    Ok(Detections { places, classes, scores: top[0], width })
}

/// The regular form: boxes compete within each class, and the best of all classes are kept.
fn by_class(
    t: &mut Translator<'_>,
    call: &Call<'_>,
    candidates: Candidates,
    classes: i64,
    most: i64,
) -> Result<Detections> {
    let per_class = match call.listed.options.get("detections_per_class") {
        Some(_) => count(call, "detections_per_class", 1)?,
        None => DEFAULT_PER_CLASS,
    };
    // No class can keep more boxes than there are.
    let per_class = per_class.min(most).min(call.input(0)?.size(1).unwrap_or(most));
    let scores = emit!(t, "Transpose", [candidates.scores]);
    let rows = Candidates { scores, most: per_class.into(), ..candidates }
        .kept(t, per_class.saturating_mul(classes).max(most).into())?;
    let pairs = emit!(t, "Slice", [rows, [1], [3], [1]]);
    let is_filled = emit!(t, "GreaterOrEqual", [emit!(t, "Gather", [rows, 2i64], axis = 1), 0i64]);
    let scores = emit!(t, "GatherND", [scores, pairs]);
    let inputs =
        [emit!(t, "Where", [is_filled, scores, f32::NEG_INFINITY]), t.list([most.into()])?];
    let top = t.operator("TopK", Attributes::new(), inputs, 2)?;
    let pairs = emit!(t, "Gather", [pairs, top[1]]);
    Ok(Detections {
        places: emit!(t, "Gather", [pairs, 1i64], axis = 1),
        classes: emit!(t, "Cast", [emit!(t, "Gather", [pairs, [0]], axis = 1)], to = DType::F32),
        scores: emit!(t, "Unsqueeze", [top[0], [1]]),
        width: 1,
    })
}
