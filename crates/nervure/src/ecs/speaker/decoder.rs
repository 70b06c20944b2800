//! A language model's ports, and what its speakers have in common.

use std::sync::Arc;

use nervure_tensor::{ensure, error};

use crate::{DType, Model, Port, Result, Session};

/// A model that reads tokens and chooses the next, made ready for [`Speaker`](super::Speaker)s.
///
/// Its ports must be named as optimum and onnxruntime-genai name them: `input_ids`, perhaps `attention_mask`
/// and `position_ids`, and a `past_key_values.…` for each `present.…`. Its first output of integers is the
/// chosen token, which [`Builder::sample`](crate::graph::Builder::sample) can add.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub(super) model: Model,
    pub(super) ids: Port,
    pub(super) mask: Option<Port>,
    pub(super) positions: Option<Port>,
    pub(super) token: Port,
    /// Each output that is fed back, and its input.
    caches: Arc<[[Port; 2]]>,
    pub(super) limit: usize,
    pub(super) end_tokens: Arc<[i64]>,
    seed: u64,
}

impl Decoder {
    /// Finds a model's ports. A conversation may have up to `limit` tokens, for which each speaker reserves a cache.
    pub fn new(model: &Model, limit: usize) -> Result<Self> {
        let is_integer = |port: &&Port| matches!(port.dtype(), Some(DType::I32 | DType::I64));
        let input = |name| model.input(name).ok().filter(is_integer).cloned();
        let cache = |output: &Port| {
            let name = output.names().find_map(|name| name.strip_prefix("present."))?;
            Some([output.clone(), model.input(&*format!("past_key_values.{name}")).ok()?.clone()])
        };
        let lacks = |what: &str| error!(InvalidInput, "the model can't decode: it has no {what}");
        let ids = input("input_ids").ok_or_else(|| lacks("input `input_ids` of integers"))?;
        let caches = Arc::from_iter(model.outputs().iter().filter_map(cache));
        if caches.is_empty() {
            return Err(lacks(
                "input `past_key_values.…` with an output `present.…`, so export it with its cache",
            ));
        }
        let token = model.outputs().iter().find(is_integer).cloned();
        let token =
            token.ok_or_else(|| lacks("output of a token, which `Builder::sample` can add"))?;
        ensure!(
            model.0.dispatcher.specialisations().iter().all(|cached| cached.plans().is_some()),
            Unsupported,
            "the model can't decode: its branches or shapes depend on data, as those of a merged export do"
        );
        ensure!(
            (2..=i32::MAX as usize / 2).contains(&limit),
            InvalidInput,
            "a conversation can't have a limit of {limit} tokens"
        );
        let (mask, positions) = (input("attention_mask"), input("position_ids"));
        Ok(Self {
            model: model.clone(),
            ids,
            mask,
            positions,
            token,
            caches,
            limit,
            end_tokens: Arc::default(),
            seed: 0,
        })
    }

    /// With the tokens that end a speaker's answer.
    #[must_use]
    pub fn with_end_tokens(self, tokens: impl IntoIterator<Item = i64>) -> Self {
        Self { end_tokens: tokens.into_iter().collect(), ..self }
    }

    /// With another seed for the speakers' random streams.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The most tokens in a conversation.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// A session with its caches fed back, for decoding by hand.
    pub fn session(&self) -> Result<Session> {
        let mut session = self.model.session();
        session.set_seed(self.seed);
        self.caches.iter().try_for_each(|[output, input]| session.feed_back(output, input))?;
        Ok(session)
    }

    /// The inputs that a speaker fills in from its tokens.
    pub(super) fn token_inputs(&self) -> impl Iterator<Item = &Port> {
        [&self.ids].into_iter().chain(&self.mask).chain(&self.positions)
    }

    /// Whether an input is one that a speaker's owner must give.
    pub(super) fn is_extra(&self, port: &Port) -> bool {
        let caches = self.caches.iter().map(|[_, input]| input);
        self.model.inputs().contains(port)
            && self.token_inputs().chain(caches).all(|other| other != port)
    }
}
