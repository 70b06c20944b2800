//! Attention as a recurrence over a matrix for each head.

use bevy_ecs::prelude::*;
use nervure_exec::{Io, Needs, Shapes, Size, sizes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, Work,
};
use nervure_kernels::pointwise::Unary;
use nervure_tensor::{DType, Result, bail, ensure};

use super::heads;
use crate::rules::fit;
use crate::{Formula, emit, rules};

const PAST: usize = 3;
const DECAY: usize = 4;
const RATE: usize = 5;

/// Writes each step's value into a state under its key, and reads the state with its query. It
/// gives the results, the last state, and optionally the state after every step.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct LinearAttention {
    query_heads: usize,
    key_heads: usize,
    value_heads: usize,
    scale: Option<f32>,
    /// Whether the state fades before each step.
    decays: bool,
    /// Whether it uses the delta rule, in which a step writes only a share of the state's error.
    corrects: bool,
}

/// The operator, with the sizes of the current run.
#[derive(Clone, Copy)]
struct Recurrence {
    operator: LinearAttention,
    steps: usize,
    key_width: usize,
    value_width: usize,
}

impl LinearAttention {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        // It is a hint that changes no result.
        attributes.take::<i64>("chunk_size")?;
        let (decays, corrects) = match attributes.take::<String>("update_rule")?.as_deref() {
            Some("linear") => (false, false),
            Some("gated") => (true, false),
            Some("delta") => (false, true),
            None | Some("gated_delta") => (true, true),
            Some(other) => bail!(InvalidModel, "`update_rule` can't be {other:?}"),
        };
        let query_heads = heads::required_count(attributes, "q_num_heads")?;
        let key_heads = heads::required_count(attributes, "kv_num_heads")?;
        let stated = heads::count(attributes, "v_num_heads")?;
        let fits = stated.map_or(query_heads % key_heads == 0, |stated| {
            query_heads == key_heads && stated % key_heads == 0
        });
        ensure!(fits, InvalidModel, "its numbers of heads don't fit each other");
        let scale = attributes.take("scale")?.filter(|&scale| scale != 0.0);
        let value_heads = stated.unwrap_or(key_heads);
        Ok(Self { query_heads, key_heads, value_heads, scale, decays, corrects })
    }

    fn result_heads(self) -> usize {
        self.query_heads.max(self.value_heads)
    }
}

impl Recurrence {
    /// The decay factors and the rates are empty if the update rule has none.
    fn run(self, io: &Io<'_>) {
        let Self { operator, steps, key_width, value_width } = self;
        let (heads, results_heads, size) =
            (operator.value_heads, operator.result_heads(), key_width * value_width);
        let [queries, keys, values, past, factors, rates] =
            [0, 1, 2, 3, 4, 5].map(|position| io.input::<f32>(position));
        let [states, results, history, update] =
            [0, 1, 2, 3].map(|position| io.output::<f32>(position));
        let scale = heads::scale(operator.scale, key_width) as f32;
        let readers = results_heads / heads;
        states.copy_from_slice(past);
        for (number, state) in states.chunks_mut(size).enumerate() {
            let (row, head) = (number / heads, number % heads);
            for token in row * steps..(row + 1) * steps {
                let token_head = token * heads + head;
                let key =
                    &keys[token_head / (heads / operator.key_heads) * key_width..][..key_width];
                let value = &values[token_head * value_width..][..value_width];
                if operator.decays {
                    for (line, factor) in
                        state.chunks_mut(value_width).zip(&factors[token_head * key_width..])
                    {
                        line.iter_mut().for_each(|x| *x *= factor);
                    }
                }
                if operator.corrects {
                    read(state, key, update);
                    let rate = rates[token_head];
                    update.iter_mut().zip(value).for_each(|(x, value)| *x = rate * (value - *x));
                } else {
                    update.copy_from_slice(value);
                }
                for (line, weight) in state.chunks_mut(value_width).zip(key) {
                    line.iter_mut().zip(&*update).for_each(|(x, update)| *x += weight * update);
                }
                for reader in token_head * readers..(token_head + 1) * readers {
                    let result = &mut results[reader * value_width..][..value_width];
                    let query = reader / (results_heads / operator.query_heads);
                    read(state, &queries[query * key_width..][..key_width], result);
                    result.iter_mut().for_each(|x| *x *= scale);
                }
                if !history.is_empty() {
                    history[token_head * size..][..size].copy_from_slice(state);
                }
            }
        }
    }
}

/// Multiplies a vector of weights by a state matrix.
fn read(state: &[f32], weights: &[f32], sums: &mut [f32]) {
    sums.fill(0.0);
    for (line, weight) in state.chunks(sums.len()).zip(weights) {
        sums.iter_mut().zip(line).for_each(|(sum, x)| *sum += weight * x);
    }
}

impl Operator for LinearAttention {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let any = || Dim::Unknown;
        let times = |width: &Dim, count: usize| Dim::product([width, &count.into()]);
        let dtype = rules::same_float_at(node, &[0, 1, 2, DECAY, RATE])?;
        ensure!(dtype != DType::F64, Unsupported, "it isn't supported for f64");
        ensure!(
            (node.has_input(DECAY), node.has_input(RATE)) == (self.decays, self.corrects),
            InvalidModel,
            "its inputs don't fit its `update_rule`"
        );
        let [batch, steps, packed] = fit(node, 0, [any(), any(), any()])?;
        let key_width = heads::width(&packed, self.query_heads)?;
        let [batch, steps, _] = fit(node, 1, [batch, steps, times(&key_width, self.key_heads)])?;
        let [batch, steps, packed] = fit(node, 2, [batch, steps, any()])?;
        let value_width = heads::width(&packed, self.value_heads)?;
        ensure!(
            ![&key_width, &value_width].contains(&&Dim::Known(0)),
            InvalidModel,
            "its heads are empty"
        );
        let [batch, steps, decays] = fit(node, DECAY, [batch, steps, any()])?;
        let [batch, steps, rates] = fit(node, RATE, [batch, steps, any()])?;
        let heads = Dim::Known(self.value_heads);
        let fits = |width: &Dim, other: Dim| {
            let is_per_head =
                width.size().and_then(|width| width.equals(self.value_heads).decide());
            is_per_head != Some(false) || width.merge(&other).is_some()
        };
        ensure!(
            fits(&decays, times(&key_width, self.value_heads)) && fits(&rates, 1.into()),
            InvalidModel,
            "its decay or its rate doesn't fit its heads"
        );
        let state = fit(node, PAST, [batch, heads, key_width, value_width])?;
        let state_type = rules::same_float([node.optional(PAST).unwrap_or(node.input(0)?)])?;
        let mut history = TensorType::new(state_type, state.clone());
        history.dims.insert(1, steps.clone());
        let width = times(&state[3], self.result_heads());
        let result = TensorType::new(dtype, [state[0].clone(), steps, width]);
        Ok(Types::from_iter([result, TensorType::new(state_type, state), history]))
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut inputs =
            (0..3).map(|position| lowering.input(position)).collect::<Result<Vec<_>>>()?;
        let [batch, steps, packed] = &std::array::from_fn(|axis| inputs[0].dims()[axis].clone());
        let heads = self.value_heads;
        let key_width = packed.pin() / self.query_heads;
        let value_width = inputs[2].dims()[2].pin() / self.value_heads;
        let states = lowering.buffer(DType::F32, &sizes![batch, heads, key_width, value_width])?;
        let past = emit::input_or_zeros(lowering, PAST, DType::F32, states.dims())?;
        let unused = emit::filled(lowering, DType::F32, 0.0, &[0])?;
        let factors = match lowering.optional(DECAY)? {
            Some(decay) => {
                let decay = lowering
                    .reshape(&decay, &sizes![batch, steps, heads, decay.dims()[2].over(heads)])?;
                let shape = sizes![batch, steps, heads, key_width];
                emit::formula(lowering, &Formula::input(0).map(Unary::Exp), &[decay], &shape)?
            }
            None => unused.clone(),
        };
        let rates = lowering
            .optional(RATE)?
            .map_or(unused, |rates| rates.broadcast(&sizes![batch, steps, heads]));
        let state_type = past.dtype();
        inputs.extend([past, factors, rates]);
        for input in &mut inputs {
            *input = emit::dense_as(lowering, input, DType::F32)?;
        }
        let results = lowering
            .buffer(DType::F32, &sizes![batch, steps, self.result_heads() * value_width])?;
        let recorded = if lowering.node().has_output(2) { steps } else { &Size::ZERO };
        let history =
            lowering.buffer(DType::F32, &sizes![batch, recorded, heads, key_width, value_width])?;
        let scratch = lowering.buffer(DType::F32, &[value_width])?;
        let operator = *self;
        let resize = move |shapes: &Shapes<'_>| {
            let steps = shapes.input(0).shape[1];
            let needs = Needs::whole(Work::PerElement(16 * steps));
            Ok((Recurrence { operator, steps, key_width, value_width }, needs))
        };
        let outputs = [&states, &results, &history, &scratch];
        lowering.resizable_step("linear attention", &inputs, outputs, resize, |recurrence, io| {
            recurrence.run(io);
            Ok(())
        });
        for (position, view) in [(1, states), (2, history)] {
            let view = emit::cast(lowering, &view, state_type)?;
            lowering.set_output(position, view)?;
        }
        lowering.set_output(0, results)
    }
}
