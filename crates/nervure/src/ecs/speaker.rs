//! A character that a language model speaks for.

mod decoder;
pub(super) mod round;

use std::fmt;
use std::ops::Range;

use bevy_ecs::prelude::*;
pub use decoder::Decoder;
use nervure_tensor::{ensure, error};

use super::Budget;
use crate::{DType, Error, ErrorKind, Key, Result, Session, Stream, Tensor, TensorView};

/// The most tokens that a speaker reads in one round. More would hold up those that share the round.
const PIECE: usize = 48;

/// One conversation with a [`Decoder`]: its tokens, its cache and its random stream.
///
/// [`run_models`](super::run_models) serves the speakers that have something to read or say within the frame's
/// budget. They share each pass over the weights, and each gets the tokens that it would get alone. A speaker
/// reserves all of its memory when it is made, so that allocates nothing.
///
/// A clone has a copy of the cache, so many can share the cost of one prompt. Give each [its own id](Self::set_id).
#[derive(Component)]
pub struct Speaker {
    decoder: Decoder,
    session: Session,
    /// The decoder's token inputs, and then any others, each after its position.
    inputs: Vec<(usize, Tensor)>,
    id: u64,
    tokens: Vec<i64>,
    /// How many of the tokens the cache holds.
    cached: usize,
    /// How many more it may say.
    unsaid: usize,
    turn: Turn,
    /// How often it has been passed over since its last turn.
    waited: u64,
    error: Option<Error>,
}

/// How far a speaker has got with its next run, which takes the cache to `end` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Turn {
    Waiting,
    Started { end: usize },
    Running { end: usize },
}

impl Speaker {
    /// A speaker with no tokens. The `id` chooses its random stream. The first one of a model compiles it.
    pub fn new(decoder: &Decoder, id: u64) -> Result<Self> {
        let mut speaker = Self {
            decoder: decoder.clone(),
            session: decoder.session()?,
            inputs: decoder
                .token_inputs()
                .map(|port| (port.position(), Tensor::default()))
                .collect(),
            id,
            tokens: Vec::new(),
            cached: 0,
            unsaid: 0,
            turn: Turn::Waiting,
            waited: 0,
            error: None,
        };
        speaker.reserve().map(|()| speaker)
    }

    /// Adds tokens to the conversation, which it reads when it is served. If they would pass the limit, it
    /// adds none.
    pub fn listen(&mut self, tokens: &[i64]) -> Result<()> {
        self.ensure_room(tokens.len())?;
        self.tokens.extend_from_slice(tokens);
        self.error = None;
        Ok(())
    }

    /// Has it add up to `most` tokens of its own, and stop after an end token. With 0, it falls silent.
    pub fn speak(&mut self, most: usize) {
        (self.unsaid, self.error) = (most, None);
    }

    /// The conversation so far, with what it has said.
    pub fn tokens(&self) -> &[i64] {
        &self.tokens
    }

    /// Whether it has anything left to read or to say.
    pub fn is_busy(&self) -> bool {
        self.error.is_none() && (self.unsaid > 0 || self.cached < self.readable())
    }

    /// Why it stopped, if it failed or reached the limit. Its tokens and its cache are as they were before that.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Cuts the conversation back to its first `len` tokens, and falls silent. It needn't read those again.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        let cached = self.cached.min(len.saturating_sub(1));
        match cached {
            _ if cached == self.cached => {}
            0 => self.session.reset_state(),
            _ => self.session.truncate_state(cached)?,
        }
        self.tokens.truncate(len);
        (self.cached, self.unsaid, self.turn, self.error) = (cached, 0, Turn::Waiting, None);
        Ok(())
    }

    /// The number that chooses its random stream. A draw depends on that, the seed and the token's position.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Moves it to another random stream.
    pub fn set_id(&mut self, id: u64) {
        (self.id, self.turn) = (id, Turn::Waiting);
    }

    /// Sets one of the model's other inputs, such as what an encoder gave, for all later tokens.
    pub fn set_input<'a>(
        &mut self,
        input: impl Key,
        value: impl Into<TensorView<'a>>,
    ) -> Result<()> {
        let port = self.decoder.model.input(input)?;
        if !self.decoder.is_extra(port) {
            return Err(
                port.blame(error!(InvalidInput, "{port} isn't one that a speaker is given"))
            );
        }
        let (position, value) = (port.position(), value.into().to_tensor()?);
        self.inputs.retain(|(other, _)| *other != position);
        self.inputs.push((position, value));
        self.reserve()
    }

    /// Serves some speakers as [`run_models`](super::run_models) does, without any world.
    pub fn advance_all(speakers: &mut [Self], budget: &Budget) {
        let allowance = &mut budget.start();
        while round::serve(speakers.iter_mut(), allowance) {}
    }

    /// The last token is read only to answer it, so that its logits are never needed later.
    fn readable(&self) -> usize {
        self.tokens.len().saturating_sub(usize::from(self.unsaid == 0))
    }

    fn ensure_room(&self, count: usize) -> Result<()> {
        let (len, limit) = (self.tokens.len(), self.decoder.limit);
        ensure!(
            count <= limit - len,
            Limit,
            "the conversation has {len} tokens, and {count} more would pass its limit of {limit}"
        );
        Ok(())
    }

    /// Compiles and allocates for every run, once it has all of its inputs.
    fn reserve(&mut self) -> Result<()> {
        self.turn = Turn::Waiting;
        let (Decoder { model, limit, .. }, given) = (self.decoder.clone(), self.inputs.len());
        self.tokens.reserve(limit - self.tokens.len());
        let extra = model.inputs().iter().filter(|port| self.decoder.is_extra(port)).count();
        if given < self.decoder.token_inputs().count() + extra {
            return Ok(());
        }
        self.session.set_streams([Stream::default()]);
        let mut warm = |cached: usize, count: usize| {
            self.fill_inputs(cached..cached + count)?;
            self.session.warm_for(&self.inputs, cached)
        };
        // These sizes cover all others at once, but are past the limit, which the model may refuse.
        let piece = PIECE.min(limit - 1);
        warm(limit, piece).or_else(|error| {
            if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
        })?;
        // Any size that takes another plan is one of the smallest.
        [piece, 1].into_iter().try_for_each(|count| {
            [limit - count, 1, 0].into_iter().try_for_each(|cached| warm(cached, count))
        })
    }

    /// Fills the inputs for reading the tokens at some positions. Those past the last token are zeros.
    fn fill_inputs(&mut self, positions: Range<usize>) -> Result<()> {
        let (decoder, tokens) = (&self.decoder, &self.tokens);
        for (port, (_, tensor)) in decoder.token_inputs().zip(&mut self.inputs) {
            let is_mask = decoder.mask.as_ref() == Some(port);
            let range = if is_mask { 0..positions.end } else { positions.clone() };
            let values = range.clone().map(|position| match () {
                _ if is_mask => 1,
                _ if *port == decoder.ids => tokens.get(position).copied().unwrap_or(0),
                _ => position as i64,
            });
            tensor.resize(port.dtype().unwrap_or(DType::I64), &[1, range.len()])?;
            match tensor.dtype() {
                DType::I64 => tensor
                    .as_mut_slice()?
                    .iter_mut()
                    .zip(values)
                    .for_each(|(slot, value): (&mut i64, _)| *slot = value),
                _ => {
                    for (slot, value) in tensor.as_mut_slice::<i32>()?.iter_mut().zip(values) {
                        *slot = value
                            .try_into()
                            .map_err(|_| error!(InvalidInput, "{port} can't hold {value}"))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Starts its next run, and returns how many tokens that takes the cache to.
    fn start(&mut self) -> Result<usize> {
        ensure!(!self.tokens.is_empty(), InvalidInput, "a speaker needs a token to start from");
        let end = self.readable().min(self.cached + PIECE);
        self.ensure_room(usize::from(end == self.tokens.len()))?;
        self.fill_inputs(self.cached..end)?;
        self.session.set_streams([Stream::new(self.id, end as u64)]);
        self.session.begin(&self.inputs).map(|()| end)
    }

    /// Takes in a finished run, which has read up to `end`.
    fn finish(&mut self, end: usize) -> Result<()> {
        let is_last = end == self.tokens.len();
        // It has been silenced meanwhile, and must leave the last token unread.
        if is_last && self.unsaid == 0 {
            return Ok(());
        }
        if is_last {
            let chosen = self.session.outputs().at(self.decoder.token.position());
            let token = match chosen.dtype() {
                DType::I32 => chosen.as_slice::<i32>()?.last().map(|&token| token.into()),
                _ => chosen.as_slice::<i64>()?.last().copied(),
            };
            let token =
                token.ok_or_else(|| error!(InvalidModel, "{} has no token", self.decoder.token))?;
            self.tokens.push(token);
            self.unsaid =
                if self.decoder.end_tokens.contains(&token) { 0 } else { self.unsaid - 1 };
        }
        self.cached = end;
        self.session.finish()
    }
}

impl Clone for Speaker {
    fn clone(&self) -> Self {
        let mut copy = Self {
            decoder: self.decoder.clone(),
            session: self.session.clone(),
            inputs: self.inputs.clone(),
            tokens: self.tokens.clone(),
            error: self.error.clone(),
            ..*self
        };
        if let Err(error) = copy.reserve() {
            copy.error = Some(error);
        }
        copy
    }
}

impl fmt::Debug for Speaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Speaker");
        fields
            .field("id", &self.id)
            .field("tokens", &self.tokens.len())
            .field("error", &self.error);
        fields.finish_non_exhaustive()
    }
}
