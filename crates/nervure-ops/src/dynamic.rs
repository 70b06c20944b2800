//! Operators whose shapes or whose work depend on data. They run between plans, not in one.

mod axis;
mod control;
mod evaluation;
mod filter;
mod optional;
mod sequence;
mod suppression;
mod unique;

pub use axis::Along;
pub use control::{Control, ScanAxes};
pub use evaluation::{Evaluated, Evaluator, Operands, Results};
use nervure_graph::Arity;

use self::filter::{Compress, NonZero};
use self::optional::Optional;
use self::sequence::Sequence;
use self::suppression::NonMaxSuppression;
use self::unique::Unique;
use crate::catalogue::{ONE, TWO, catalogue, plain};

const ANY: usize = usize::MAX / 2;

catalogue! {
    "Compress": TWO, Compress::new;
    "ConcatFromSequence": ONE, Sequence::concat;
    "If": ONE.outputs(ANY), plain(Control::If);
    "Loop": Arity::inputs(0).optional(ANY).outputs(ANY), plain(Control::Loop);
    "NonMaxSuppression": TWO.optional(3), NonMaxSuppression::new;
    "NonZero": ONE, plain(NonZero);
    "Optional": Arity::inputs(0).optional(1), Optional::wrap;
    "OptionalGetElement": ONE, plain(Optional::Get);
    "OptionalHasElement": Arity::inputs(0).optional(1), plain(Optional::Has);
    "Scan": Arity::VARIADIC.outputs(ANY), Control::scan;
    "SequenceAt": TWO, plain(Sequence::At);
    "SequenceConstruct": Arity::VARIADIC, plain(Sequence::Construct);
    "SequenceEmpty": Arity::inputs(0), Sequence::empty;
    "SequenceErase": ONE.optional(1), plain(Sequence::Erase);
    "SequenceInsert": TWO.optional(1), plain(Sequence::Insert);
    "SequenceLength": ONE, plain(Sequence::Length);
    "SequenceMap": Arity::VARIADIC.outputs(ANY), plain(Control::Map);
    "SplitToSequence": ONE.optional(1), Sequence::split;
    "Unique": ONE.outputs(4), Unique::new;
}

/// The `lower` method of an operator that runs between plans, and so is never lowered.
macro_rules! evaluated {
    () => {
        fn lower(&self, _: &mut nervure_graph::Lowering<'_>) -> Result<()> {
            nervure_tensor::bail!(Unsupported, "it depends on values computed during the run")
        }
    };
}

use evaluated;
