//! Tiny language models with seeded weights, in the forms that exporters give them.

use nervure::graph::{Attributes, Builder, Graph, Sampling, TensorId};
use nervure::{DType, Dim, Result, Tensor};

use crate::{noise, tensor};

/// The number of tokens.
pub const VOCABULARY: usize = 200;

/// The most positions.
pub const POSITIONS: usize = 512;

/// The layers, each of which has a cache of keys and one of values.
pub const LAYERS: usize = 2;

const HEADS: usize = 4;
const GROUPS: usize = 2;
const HEAD: usize = 16;
const WIDTH: usize = HEADS * HEAD;
const BLOCK: usize = 32;

/// An exporter's way of writing a decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// 4-bit weights and `GroupQueryAttention`, as onnxruntime-genai writes. The second layer has a window.
    Genai,
    /// Floats that `bf16` holds and attention that is spelled out, as optimum writes.
    Optimum,
}

impl Form {
    /// Both forms.
    pub const ALL: [Self; 2] = [Self::Genai, Self::Optimum];

    /// The model, whose first output is `logits`.
    pub fn graph(self) -> Graph {
        let mut writer =
            Writer { g: Builder::new("decoder"), form: self, seed: 0, caches: Vec::new() };
        writer.model().unwrap();
        writer.g.finish()
    }

    /// The model with an output `token` in place of its logits.
    pub fn sampling(self, sampling: Sampling) -> Graph {
        let mut g = Builder::edit(self.graph());
        let token = g.sample(g.tensor("logits").unwrap(), sampling).unwrap();
        g.output("token", token).and_then(|()| g.remove_output("logits")).unwrap();
        g.finish()
    }

    /// The inputs for one row that reads `tokens` after `cached` others.
    pub fn inputs(self, tokens: &[i64], cached: usize) -> Vec<(&'static str, Tensor)> {
        let (row, total) =
            (|values: &[i64]| tensor(&[1, values.len()], values), cached + tokens.len());
        let mut inputs = vec![("input_ids", row(tokens)), ("attention_mask", row(&vec![1; total]))];
        if self == Self::Optimum {
            inputs.push(("position_ids", row(&Vec::from_iter(cached as i64..total as i64))));
        }
        inputs
    }
}

/// The name of each output that is fed back, and of its input.
pub fn caches() -> impl Iterator<Item = [String; 2]> {
    let names =
        (0..LAYERS).flat_map(|layer| ["key", "value"].map(|side| format!("{layer}.{side}")));
    names.map(|name| [format!("present.{name}"), format!("past_key_values.{name}")])
}

/// Seeded tokens.
pub fn prompt(seed: u64, len: usize) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.i64(0..VOCABULARY as i64)).collect()
}

struct Writer {
    g: Builder,
    form: Form,
    seed: u64,
    caches: Vec<TensorId>,
}

impl Writer {
    fn model(&mut self) -> Result<()> {
        let [batch, steps, total] =
            ["batch_size", "sequence_length", "total_sequence_length"].map(Dim::named);
        let ids = self.g.input("input_ids", DType::I64, [batch.clone(), steps.clone()])?;
        let mask = self.g.input("attention_mask", DType::I64, [batch.clone(), total])?;
        let (mut x, context) = match self.form {
            Form::Genai => {
                let (table, scales) = (
                    self.bytes(&[VOCABULARY, WIDTH / 2]),
                    self.floats(&[VOCABULARY, WIDTH / BLOCK], 0.2),
                );
                let blocks = Attributes::new().with("block_size", BLOCK as i64);
                (
                    self.g.op(
                        "com.microsoft.GatherBlockQuantized",
                        blocks,
                        [table, ids, scales],
                    )?,
                    self.lengths(mask)?,
                )
            }
            Form::Optimum => {
                let positions = self.g.input("position_ids", DType::I64, [batch.clone(), steps])?;
                let [words, places] =
                    [VOCABULARY, POSITIONS].map(|rows| self.floats(&[rows, WIDTH], 1.0));
                let (words, places) =
                    (self.g.gather(words, ids, 0)?, self.g.gather(places, positions, 0)?);
                (self.g.add(words, places)?, [self.causal_bias(mask, positions)?; 2])
            }
        };
        let width = if self.form == Form::Genai { Dim::named("kv_cache_dim") } else { HEAD.into() };
        let cache = [batch, GROUPS.into(), Dim::named("past_sequence_length"), width];
        let past = caches().map(|[_, name]| self.g.input(&name, DType::F32, cache.clone()));
        for (layer, past) in past.collect::<Result<Vec<_>>>()?.chunks(2).enumerate() {
            let attended = match self.form {
                Form::Genai => self.group_query(x, past, context, layer)?,
                Form::Optimum => self.spelled_out(x, past, context[0])?,
            };
            x = self.g.add(x, attended)?;
            let hidden = self.dense(x, [WIDTH, 96]).and_then(|hidden| self.g.tanh(hidden))?;
            x = self.dense(hidden, [96, WIDTH]).and_then(|change| self.g.add(x, change))?;
        }
        let logits = self.dense(x, [WIDTH, VOCABULARY])?;
        self.g.output("logits", logits)?;
        caches().zip(&self.caches).try_for_each(|([name, _], &cache)| self.g.output(&*name, cache))
    }

    fn floats(&mut self, shape: &[usize], scale: f32) -> TensorId {
        self.seed += 1;
        let mut values = noise(self.seed, shape);
        for value in values.as_mut_slice::<f32>().unwrap() {
            *value =
                nervure::bf16::from_f32(*value * (*value * *value) * (*value * *value) * scale)
                    .to_f32();
        }
        self.g.constant(None, values)
    }

    fn bytes(&mut self, shape: &[usize]) -> TensorId {
        self.seed += 1;
        let mut random = fastrand::Rng::with_seed(self.seed);
        let bytes = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.u8(..)));
        self.g.constant(None, tensor(shape, &bytes))
    }

    fn list(&mut self, values: &[i64]) -> TensorId {
        self.g.constant(None, tensor(&[values.len()], values))
    }

    fn plain<const N: usize>(&mut self, key: &str, inputs: [TensorId; N]) -> Result<TensorId> {
        self.g.op(key, Attributes::new(), inputs)
    }

    /// A layer of `[inputs, outputs]` on normalised inputs.
    fn dense(&mut self, x: TensorId, [k, columns]: [usize; 2]) -> Result<TensorId> {
        let ones = self.g.constant(None, tensor(&[k], &vec![1f32; k]));
        let x = self.plain("RMSNormalization", [x, ones])?;
        if self.form == Form::Optimum {
            let weights = self.floats(&[k, columns], 0.5);
            return self.g.matmul(x, weights);
        }
        let (values, scales) =
            (self.bytes(&[columns, k / BLOCK, BLOCK / 2]), self.floats(&[columns, k / BLOCK], 0.1));
        let sizes = [("K", k), ("N", columns), ("block_size", BLOCK), ("accuracy_level", 4)];
        let attributes =
            sizes.iter().fold(Attributes::new(), |all, &(name, size)| all.with(name, size as i64));
        self.g.op("com.microsoft.MatMulNBits", attributes, [x, values, scales])
    }

    /// The size of an axis, as a scalar.
    fn size(&mut self, x: TensorId, axis: i64) -> Result<TensorId> {
        let (shape, axis) = (self.plain("Shape", [x])?, self.g.scalar(axis));
        self.g.gather(shape, axis, 0)
    }

    /// Each row's last position, and the number of all tokens.
    fn lengths(&mut self, mask: TensorId) -> Result<[TensorId; 2]> {
        let one = self.list(&[1]);
        let counts =
            self.g.op("ReduceSum", Attributes::new().with("keepdims", false), [mask, one])?;
        let (last, total) = (self.g.sub(counts, one)?, self.size(mask, 1)?);
        Ok([self.g.cast(last, DType::I32)?, self.g.cast(total, DType::I32)?])
    }

    fn group_query(
        &mut self,
        x: TensorId,
        past: &[TensorId],
        [last, total]: [TensorId; 2],
        layer: usize,
    ) -> Result<TensorId> {
        let packed = self.dense(x, [WIDTH, WIDTH + 2 * GROUPS * HEAD])?;
        let angles = self.floats(&[POSITIONS, HEAD / 2], 9.0);
        let (cosines, sines) = (self.plain("Cos", [angles])?, self.plain("Sin", [angles])?);
        let attributes =
            Attributes::new().with("num_heads", HEADS as i64).with("kv_num_heads", GROUPS as i64);
        let attributes = attributes
            .with("do_rotary", true)
            .with("local_window_size", if layer == 1 { 21i64 } else { -1 });
        let inputs = [Some(packed), None, None]
            .into_iter()
            .chain([past[0], past[1], last, total, cosines, sines].map(Some));
        let outputs =
            self.g.op_with_outputs("com.microsoft.GroupQueryAttention", attributes, inputs, 3)?;
        self.caches.extend(&outputs[1..]);
        Ok(outputs[0])
    }

    /// 0 where a query sees a key, and minus infinity elsewhere.
    fn causal_bias(&mut self, mask: TensorId, positions: TensorId) -> Result<TensorId> {
        let (zero, total, one) = (self.g.scalar(0i64), self.size(mask, 1)?, self.g.scalar(1i64));
        let (keys, axes) = (self.plain("Range", [zero, total, one])?, self.list(&[1, 3]));
        let queries = self.plain("Unsqueeze", [positions, axes])?;
        let is_seen = self.plain("LessOrEqual", [keys, queries])?;
        let (seen, hidden) = (self.g.scalar(0f32), self.g.scalar(f32::NEG_INFINITY));
        self.plain("Where", [is_seen, seen, hidden])
    }

    fn heads(&mut self, x: TensorId, count: usize) -> Result<TensorId> {
        let packed = self.dense(x, [WIDTH, count * HEAD])?;
        let split = self.g.reshape(packed, &[0, 0, count as i64, HEAD as i64])?;
        self.g.transpose(split, &[0, 2, 1, 3])
    }

    /// The cache with the new keys or values, repeated for each head of a group.
    fn repeated(&mut self, x: TensorId, past: TensorId) -> Result<TensorId> {
        let all = self.heads(x, GROUPS).and_then(|new| self.g.concat(&[past, new], -2))?;
        self.caches.push(all);
        let (axis, repeats) = (self.list(&[2]), self.list(&[1, 1, (HEADS / GROUPS) as i64, 1, 1]));
        let repeated = self
            .plain("Unsqueeze", [all, axis])
            .and_then(|x| self.plain("Expand", [x, repeats]))?;
        let shape = self.plain("Shape", [all])?;
        let factors = self.list(&[1, (HEADS / GROUPS) as i64, 1, 1]);
        let shape = self.g.mul(shape, factors)?;
        self.plain("Reshape", [repeated, shape])
    }

    fn spelled_out(&mut self, x: TensorId, past: &[TensorId], bias: TensorId) -> Result<TensorId> {
        let (queries, keys, values) =
            (self.heads(x, HEADS)?, self.repeated(x, past[0])?, self.repeated(x, past[1])?);
        let (keys, factor) = (self.g.transpose(keys, &[0, 1, 3, 2])?, self.g.scalar(0.47f32));
        let (queries, keys) = (self.g.mul(queries, factor)?, self.g.mul(keys, factor)?);
        let scores =
            self.g.matmul(queries, keys).and_then(|products| self.g.add(products, bias))?;
        let mixed =
            self.g.softmax(scores, -1).and_then(|weights| self.g.matmul(weights, values))?;
        let mixed = self.g.transpose(mixed, &[0, 2, 1, 3])?;
        self.g.reshape(mixed, &[0, 0, WIDTH as i64])
    }
}
