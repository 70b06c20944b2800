//! Non-maximum suppression.
//!
//! A result has a fixed length however many boxes are kept. In intermediate results, -1 marks an
//! empty place.

use nervure_graph::{Attributes, Dim, TensorId, TensorType};
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::{Family, Results};
use crate::translator::{Call, Size, Translator, emit};

pub const ALL: Family = &[
    ("NON_MAX_SUPPRESSION_V4", |t, call| suppress(t, call, false)),
    ("NON_MAX_SUPPRESSION_V5", |t, call| suppress(t, call, true)),
];

/// Multiplying a positive `f32` by this gives the `f32` just below it.
const JUST_UNDER_ONE: f32 = 1f32.next_down();

/// The operands of a suppression. The thresholds are scalars.
pub struct Candidates {
    /// A row of two opposite corners for each box.
    pub boxes: TensorId,
    /// A score for each box, or a row of those for each class.
    pub scores: TensorId,
    /// The most boxes of one class to keep.
    pub most: Size,
    pub overlap_threshold: TensorId,
    pub score_threshold: TensorId,
}

impl Candidates {
    /// ONNX's suppression, which keeps scores above their threshold, and overlaps up to theirs. It
    /// gives `count` rows, each of a batch, a class and a box.
    pub fn kept(&self, t: &mut Translator<'_>, count: Size) -> Result<TensorId> {
        let boxes = emit!(t, "Unsqueeze", [self.boxes, [0]]);
        let scores = emit!(t, "Unsqueeze", [self.scores, [0]]);
        let overlap = emit!(t, "Unsqueeze", [self.overlap_threshold, [0]]);
        let score = emit!(t, "Unsqueeze", [self.score_threshold, [0]]);
        let most = t.list([self.most])?;
        let rows = emit!(t, "NonMaxSuppression", [boxes, scores, most, overlap, score]);
        let amounts = t.list([0.into(), 0.into(), count, 0.into()])?;
        let padded = emit!(t, "Pad", [rows, amounts, -1i64]);
        let first = emit!(t, "Slice", [padded, [0], t.list([count])?, [0]]);
        Ok(emit!(t, "Reshape", [first, t.list([count, 3.into()])?], allowzero = true))
    }
}

/// How many of some places hold a box.
pub fn count_filled(t: &mut Translator<'_>, places: TensorId, dtype: DType) -> Result<TensorId> {
    let is_filled = emit!(t, "GreaterOrEqual", [places, 0i64]);
    Ok(emit!(t, "ReduceSum", [t.cast(is_filled, DType::Bool, dtype)?], keepdims = false))
}

/// The fifth version takes a sigma too, and gives the scores.
fn suppress(t: &mut Translator<'_>, call: &Call<'_>, is_fifth: bool) -> Results {
    let (boxes, scores) = (call.input(0)?.of_rank(2)?, call.input(1)?.of_rank(1)?);
    for input in [0, 1, 3, 4, 5].into_iter().filter_map(|position| call.optional(position)) {
        ensure!(input.dtype == DType::F32, Unsupported, "on {}", input.dtype);
    }
    let agree = |a: Option<i64>, b: Option<i64>| a.zip(b).is_none_or(|(a, b)| a == b);
    ensure!(
        agree(boxes.size(1), Some(4)) && agree(boxes.size(0), scores.size(0)),
        InvalidModel,
        "it needs four numbers and a score for each box"
    );
    let most = t.sizes(call.input(2)?)?;
    let is_count = most.len() == 1 && !most[0].is_below(0);
    ensure!(is_count, InvalidModel, "it needs one count that isn't negative");
    let candidates = Candidates {
        boxes: boxes.tensor,
        scores: scores.tensor,
        most: most[0],
        overlap_threshold: t.as_scalar(call.input(3)?)?,
        score_threshold: t.as_scalar(call.input(4)?)?,
    };
    let mut sigma = None;
    if is_fifth {
        let known = t.value_of(call.input(5)?)?;
        let known = known.and_then(|value| value.as_slice::<f32>().ok()?.first().copied());
        ensure!(known.is_none_or(|sigma| sigma >= 0.0), InvalidModel, "its sigma is negative");
        sigma = (known != Some(0.0)).then(|| t.as_scalar(call.input(5)?)).transpose()?;
    }
    let [places, scores] = match sigma {
        Some(sigma) => soft(t, &candidates, sigma)?,
        None => hard(t, candidates)?,
    };
    let indices = emit!(t, "Cast", [emit!(t, "Max", [places, 0i64])], to = DType::I32);
    let count = count_filled(t, places, DType::I32)?;
    Ok(if is_fifth { vec![indices, scores, count] } else { vec![indices, count] })
}

/// The boxes that are kept, and their scores. Unlike ONNX, it drops an overlap that is at the threshold.
fn hard(t: &mut Translator<'_>, mut candidates: Candidates) -> Result<[TensorId; 2]> {
    let Candidates { scores, most, overlap_threshold, .. } = candidates;
    candidates.overlap_threshold = emit!(t, "Mul", [overlap_threshold, JUST_UNDER_ONE]);
    candidates.scores = emit!(t, "Unsqueeze", [scores, [0]]);
    let boxes = emit!(t, "Gather", [candidates.kept(t, most)?, 2i64], axis = 1);
    // At a threshold of 0 even boxes that don't touch overlap enough, which leaves only the best.
    let is_first = emit!(t, "Equal", [t.iota(most)?, 0i64]);
    let is_kept = emit!(t, "Or", [is_first, emit!(t, "Greater", [overlap_threshold, 0.0])]);
    let places = emit!(t, "Where", [is_kept, boxes, -1i64]);
    // An empty place has the index -1, so a 0 is appended for it to read.
    Ok([places, emit!(t, "Gather", [emit!(t, "Pad", [scores, vec![0, 1]]), places])])
}

/// The boxes' edges along one axis.
#[derive(Clone, Copy)]
struct Edges {
    low: TensorId,
    high: TensorId,
}

impl Edges {
    fn of(t: &mut Translator<'_>, boxes: TensorId, axis: i64) -> Result<Self> {
        let a = emit!(t, "Gather", [boxes, axis], axis = 1);
        let b = emit!(t, "Gather", [boxes, axis + 2], axis = 1);
        Ok(Self { low: emit!(t, "Min", [a, b]), high: emit!(t, "Max", [a, b]) })
    }

    /// The length that each box has in common with one of them.
    fn shared(self, t: &mut Translator<'_>, chosen: TensorId) -> Result<TensorId> {
        let low = emit!(t, "Max", [self.low, emit!(t, "Gather", [self.low, chosen])]);
        let high = emit!(t, "Min", [self.high, emit!(t, "Gather", [self.high, chosen])]);
        Ok(emit!(t, "Relu", [emit!(t, "Sub", [high, low])]))
    }
}

/// As [`hard`], but each box that is kept also lowers the scores of those that it overlaps.
/// ONNX has no such operator, so it is a loop whose every iteration keeps one box.
fn soft(t: &mut Translator<'_>, candidates: &Candidates, sigma: TensorId) -> Result<[TensorId; 2]> {
    let &Candidates { boxes, scores, most, overlap_threshold, score_threshold } = candidates;
    let (y, x) = (Edges::of(t, boxes, 0)?, Edges::of(t, boxes, 1)?);
    let areas =
        emit!(t, "Mul", [emit!(t, "Sub", [y.high, y.low]), emit!(t, "Sub", [x.high, x.low])]);
    let is_soft = emit!(t, "Greater", [sigma, 0.0]);
    let decay = emit!(t, "Where", [is_soft, emit!(t, "Div", [-0.5, sigma]), 0.0]);
    let is_candidate = emit!(t, "Greater", [scores, score_threshold]);
    let first_scores = emit!(t, "Where", [is_candidate, scores, f32::NEG_INFINITY]);
    let count = Size::Computed(emit!(t, "Shape", [scores]));
    let (indices, slots) = (t.iota(count)?, t.iota(most)?);

    let inputs = Translator::loop_inputs([DType::F32, DType::I64, DType::F32]);
    let body = t.body(&inputs, |t, inputs| {
        let [trip, scores, places, kept_scores] = [0, 2, 3, 4].map(|position| inputs[position]);
        // Decay raises a negative score, but a box is never ranked above its original score.
        let best = emit!(t, "ArgMax", [emit!(t, "Min", [scores, first_scores])], keepdims = false);
        let best_score = emit!(t, "Gather", [scores, best]);
        let is_found = emit!(t, "Greater", [best_score, score_threshold]);
        let is_slot = emit!(t, "And", [emit!(t, "Equal", [slots, trip]), is_found]);

        let common = emit!(t, "Mul", [y.shared(t, best)?, x.shared(t, best)?]);
        let both = emit!(t, "Add", [areas, emit!(t, "Gather", [areas, best])]);
        let share = emit!(t, "Div", [common, emit!(t, "Sub", [both, common])]);
        let overlap = emit!(t, "Where", [emit!(t, "Greater", [common, 0.0]), share, 0.0]);
        let exponent = emit!(t, "Mul", [emit!(t, "Mul", [decay, overlap]), overlap]);
        let lowered = emit!(t, "Mul", [scores, emit!(t, "Exp", [exponent])]);

        let is_apart = emit!(t, "Less", [overlap, overlap_threshold]);
        let is_good = emit!(t, "And", [is_apart, emit!(t, "Greater", [lowered, score_threshold])]);
        let is_other = emit!(t, "Not", [emit!(t, "Equal", [indices, best])]);
        let remains = emit!(t, "And", [is_good, is_other]);
        Ok(vec![
            is_found,
            emit!(t, "Where", [remains, lowered, f32::NEG_INFINITY]),
            emit!(t, "Where", [is_slot, best, places]),
            emit!(t, "Where", [is_slot, best_score, kept_scores]),
        ])
    })?;

    let (trips, shape) = (t.calculate("Min", most, count)?, t.list([most])?);
    let inputs = vec![
        emit!(t, "Squeeze", [t.list([trips])?]).into(),
        Tensor::scalar(true).into(),
        first_scores.into(),
        emit!(t, "Expand", [-1i64, shape]).into(),
        emit!(t, "Expand", [0.0, shape]).into(),
    ];
    let results = t.control("Loop", Attributes::new(), inputs, vec![("body", body)], 3)?;
    let places = emit!(t, "Reshape", [results[1], shape], allowzero = true);
    let scores = emit!(t, "Reshape", [results[2], shape], allowzero = true);
    let size = most.known().map_or(Dim::Unknown, |most| (most as usize).into());
    t.note_type(places, Some(TensorType::new(DType::I64, [size.clone()])));
    t.note_type(scores, Some(TensorType::new(DType::F32, [size])));
    Ok([places, scores])
}
