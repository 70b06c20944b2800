//! Streaming audio models: a sample has the same bits in any block and any batch.

use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Dim, InstructionSet, Options, Result};
use nervure_tests::{noise, seeded, tensor};
use proptest::prelude::*;

const SAMPLES: usize = 70;

fn weights(g: &mut Builder, shape: &[usize]) -> TensorId {
    g.constant(None, noise(g.serial_count() as u64, shape))
}

fn conv(g: &mut Builder, x: TensorId, shape: [usize; 3], dilation: usize) -> Result<TensorId> {
    let inputs = [x, weights(g, &shape), weights(g, &shape[..1])];
    g.op("Conv", Attributes::new().with("dilations", vec![dilation as i64]), inputs)
}

/// Three layers of a WaveNet, whose histories are ports.
fn wavenet(batch: usize, channels: usize, taps: usize, is_gated: bool) -> Result<Graph> {
    let mut g = Builder::new("wavenet");
    let x = g.input("x", DType::F32, [batch.into(), 1.into(), Dim::named("samples")])?;
    let mut stream = conv(&mut g, x, [channels, 1, 1], 1)?;
    for dilation in [1, 4, 20] {
        let len = (taps - 1) * dilation;
        let history = g.input(&format!("{dilation}"), DType::F32, [batch, channels, len])?;
        let all = g.concat(&[history, stream], 2)?;
        let [start, end, axis] =
            [-(len as i64), i64::MAX, 2].map(|bound| g.constant(None, tensor(&[1], &[bound])));
        let tail = g.op("Slice", Attributes::new(), [all, start, end, axis])?;
        g.output(&*format!("next {dilation}"), tail)?;
        let width = if is_gated { 2 * channels } else { channels };
        let (a, b) = (
            conv(&mut g, all, [width, channels, taps], dilation)?,
            conv(&mut g, x, [width, 1, 1], 1)?,
        );
        let sum = g.add(a, b)?;
        let activated = if is_gated {
            let halves = Attributes::new().with("axis", 1i64).with("num_outputs", 2i64);
            let parts = g.op_with_outputs("Split", halves, [sum], 2)?;
            let (signal, gate) = (g.tanh(parts[0])?, g.sigmoid(parts[1])?);
            g.mul(signal, gate)?
        } else {
            g.tanh(sum)?
        };
        let mixed = conv(&mut g, activated, [channels, channels, 1], 1)?;
        stream = g.add(stream, mixed)?;
    }
    let y = conv(&mut g, stream, [1, channels, 1], 1)?;
    g.output("y", y)?;
    Ok(g.finish())
}

fn recurrent(batch: usize, units: usize, is_lstm: bool) -> Result<Graph> {
    let mut g = Builder::new("recurrent");
    let x = g.input("x", DType::F32, [batch.into(), 1.into(), Dim::named("samples")])?;
    let (width, states) =
        if is_lstm { (4 * units, &["h", "c"][..]) } else { (3 * units, &["h"][..]) };
    let mut inputs = vec![Some(g.transpose(x, &[2, 0, 1])?)];
    for shape in [&[1, width, 1][..], &[1, width, units], &[1, 2 * width]] {
        inputs.push(Some(weights(&mut g, shape)));
    }
    inputs.push(None);
    for &state in states {
        inputs.push(Some(g.input(state, DType::F32, [1, batch, units])?));
    }
    let outputs = match is_lstm {
        true => g.op_with_outputs("LSTM", Attributes::new(), inputs, 3)?,
        false => g.op_with_outputs(
            "GRU",
            Attributes::new().with("linear_before_reset", 1i64),
            inputs,
            2,
        )?,
    };
    for (state, &output) in states.iter().zip(&outputs[1..]) {
        g.output(&*format!("next {state}"), output)?;
    }
    let head = weights(&mut g, &[units, 1]);
    let y = g.matmul(outputs[0], head).and_then(|y| g.transpose(y, &[2, 1, 3, 0]))?;
    g.output("y", y)?;
    Ok(g.finish())
}

/// The bits of the last row's output, when the signal comes in blocks of these sizes in turn.
fn streamed(graph: Graph, options: Options, batch: usize, blocks: &[usize]) -> Vec<u32> {
    let model = options.compile(graph).unwrap();
    let (mut session, mut bits) = (model.session(), Vec::new());
    for state in model.inputs()[1..].iter().map(|port| port.name().unwrap()) {
        session.feed_back(&*format!("next {state}"), state).unwrap();
    }
    let signals = Vec::from_iter((0..batch as u64).rev().map(|row| noise(row, &[SAMPLES])));
    for &block in blocks.iter().cycle() {
        let (start, len) = (bits.len(), block.min(SAMPLES - bits.len()));
        if len == 0 {
            break;
        }
        let rows = signals.iter().map(|signal| &signal.as_slice::<f32>().unwrap()[start..][..len]);
        let outputs =
            session.run(tensor(&[batch, 1, len], &Vec::from_iter(rows).concat())).unwrap();
        let y = outputs["y"].as_slice::<f32>().unwrap();
        bits.extend(y[(batch - 1) * len..].iter().map(|sample| sample.to_bits()));
    }
    bits
}

fn check(graph: impl Fn(usize) -> Result<Graph>, batch: usize, blocks: &[usize]) {
    let plain = Options::new().optimize(false).simd(InstructionSet::Scalar);
    let expected = streamed(graph(1).unwrap(), plain, 1, &[1]);
    assert_eq!(streamed(graph(1).unwrap(), Options::new(), 1, &[SAMPLES]), expected);
    assert_eq!(streamed(graph(batch).unwrap(), Options::new(), batch, blocks), expected);
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn wavenets_stream(
        (channels, taps, is_gated) in (1..20usize, 2..5usize, any::<bool>()),
        batch in 1..4usize,
        blocks in prop::collection::vec(1..40usize, 1..4),
    ) {
        check(|batch| wavenet(batch, channels, taps, is_gated), batch, &blocks);
    }

    #[test]
    fn recurrent_cells_stream(
        (units, is_lstm) in (1..45usize, any::<bool>()),
        batch in 1..5usize,
        blocks in prop::collection::vec(1..40usize, 1..4),
    ) {
        check(|batch| recurrent(batch, units, is_lstm), batch, &blocks);
    }
}
