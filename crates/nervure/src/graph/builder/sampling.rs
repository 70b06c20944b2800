//! Choosing a language model's next token, with standard operators.

use nervure_tensor::{ensure, error};

use super::Builder;
use crate::graph::{Attributes, TensorId, TensorType};
use crate::{DType, Result, Tensor};

/// How [`Builder::sample`] chooses among logits. The default draws from all of them as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// What the logits are divided by. With 0, the likeliest token is always chosen.
    pub temperature: f32,
    /// Only this many of the likeliest tokens can be drawn.
    pub top_k: Option<usize>,
    /// Of those, only the fewest whose probabilities add up to this. With no `top_k`, it sorts all tokens.
    pub top_p: f32,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: None, top_p: 1.0 };
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, ..Self::GREEDY }
    }
}

/// Sampling.
impl Builder {
    /// Chooses a token for each row of `[batch, vocabulary]` logits, or after the last step of
    /// `[batch, steps, vocabulary]` ones. The result is `i64[batch]`.
    ///
    /// Remove the logits from the outputs if you don't need them. Only the last step's are then computed.
    #[track_caller]
    pub fn sample(&mut self, logits: TensorId, sampling: Sampling) -> Result<TensorId> {
        let Sampling { temperature, top_k, top_p } = sampling;
        let ty = self.located(|builder| {
            builder.check(logits)?;
            ensure!(
                (0.0..f32::INFINITY).contains(&temperature),
                InvalidInput,
                "the temperature can't be {temperature}"
            );
            ensure!(top_k != Some(0), InvalidInput, "`top_k` can't be 0");
            ensure!(
                top_p > 0.0 && top_p <= 1.0,
                InvalidInput,
                "`top_p` must be over 0 and at most 1, not {top_p}"
            );
            let ty = builder
                .declaration(logits)
                .to_type()
                .filter(|ty| matches!(ty.rank(), 2 | 3) && ty.dtype.is_float());
            let ty = ty.ok_or_else(|| {
                error!(InvalidInput, "logits must be floats with two or three axes")
            })?;
            let is_sized = ty.dims[ty.rank() - 1].known().is_some();
            ensure!(
                is_sized || top_k.is_some() || top_p == 1.0,
                InvalidInput,
                "`top_p` needs a `top_k` for logits of {ty}"
            );
            Ok(ty)
        })?;
        let mut scores = if ty.rank() == 3 { self.last_step(logits)? } else { logits };
        if temperature == 0.0 {
            return self.argmax(scores, 1);
        }
        if ty.dtype != DType::F32 {
            scores = self.cast(scores, DType::F32)?;
        }
        let mut candidates = None;
        if top_k.is_some() || top_p < 1.0 {
            let count = top_k
                .into_iter()
                .chain(ty.dims[ty.rank() - 1].known())
                .min()
                .expect("it has been checked");
            let count = self.constant(
                None,
                Tensor::from_slice(&[1], &[i64::try_from(count).unwrap_or(i64::MAX)])?,
            );
            let best = self.op_with_outputs("TopK", Attributes::new(), [scores, count], 2)?;
            (scores, candidates) = (best[0], Some(best[1]));
        }
        let temperature = self.scalar(temperature);
        scores = self.div(scores, temperature)?;
        if top_p < 1.0 {
            let (probabilities, axis) = (self.softmax(scores, 1)?, self.scalar(1i64));
            let likelier = self.op(
                "CumSum",
                Attributes::new().with("exclusive", true),
                [probabilities, axis],
            )?;
            let (enough, never) = (self.scalar(top_p), self.scalar(f32::NEG_INFINITY));
            let is_kept = self.op("Less", Attributes::new(), [likelier, enough])?;
            scores = self.op("Where", Attributes::new(), [is_kept, scores, never])?;
        }
        let mut chosen =
            self.op("Multinomial", Attributes::new().with("dtype", DType::I64), [scores])?;
        if let Some(candidates) = candidates {
            chosen = self.op(
                "GatherElements",
                Attributes::new().with("axis", 1i64),
                [candidates, chosen],
            )?;
        }
        let first = self.scalar(0i64);
        self.gather(chosen, first, 1)
    }

    /// The last step of some logits. If a dense layer makes them, this applies it to that step alone.
    #[track_caller]
    fn last_step(&mut self, logits: TensorId) -> Result<TensorId> {
        let rank = |tensor: Option<TensorId>| Some(self.get::<TensorType>(tensor?)?.rank());
        let layer = self.uses(logits).producer().and_then(|op| {
            let (recipe, inputs) = (self.current_recipe(op)?, self.inputs(op).to_vec());
            let is_dense = match recipe.key() {
                "MatMul" => rank(inputs[1]) == Some(2),
                key => key == "com.microsoft.MatMulNBits",
            };
            is_dense.then(|| (recipe.clone(), inputs))
        });
        let last = self.scalar(-1i64);
        let Some((recipe, mut inputs)) = layer else { return self.gather(logits, last, 1) };
        inputs[0] = inputs[0].map(|steps| self.gather(steps, last, 1)).transpose()?;
        self.op(recipe.key(), recipe.attributes().clone(), inputs)
    }
}
