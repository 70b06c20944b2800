//! Balances a simulated cart-pole at 1 kHz, and reports how long the policy took at worst.
//!
//! `cargo run --release -p nervure-examples --example control_loop [SECONDS]`

use std::time::{Duration, Instant};

use nervure::{Model, TensorView};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../assets/cartpole.onnx");
const TICK: Duration = Duration::from_millis(1);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let seconds: u32 = std::env::args().nth(1).map_or(Ok(5), |text| text.parse())?;
    balance(&Model::load(POLICY)?, seconds.clamp(1, 3600) * 1000)
}

fn balance(model: &Model, ticks: u32) -> Result<(), Box<dyn std::error::Error>> {
    let (mut session, action) = (model.session(), model.output("action")?);
    // From here on nothing compiles, allocates or locks.
    session.reserve(1)?;
    let mut latencies = Vec::with_capacity(ticks as usize);

    let (mut state, mut push, mut widest) = ([0.0f32, 0.0, 0.1, 0.0], [0i64], 0f32);
    let start = Instant::now();
    for tick in 0..ticks {
        std::thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
        let woken = Instant::now();
        session.run_into(TensorView::new(&[1, 4], &state)?, [(action, &mut push)])?;
        latencies.push(woken.elapsed());
        state = stepped(state, if push == [1] { 10.0 } else { -10.0 });
        widest = widest.max(state[2].abs());
    }

    latencies.sort_unstable();
    let [median, p99, worst] =
        [50, 99, 100].map(|share| latencies[(latencies.len() - 1) * share / 100]);
    println!("{ticks} ticks, with the pole within {:.1}° of upright", widest.to_degrees());
    println!("latency: median {median:.1?}, 99th percentile {p99:.1?}, worst {worst:.1?}");
    if widest < 0.2 { Ok(()) } else { Err("the pole fell".into()) }
}

/// The cart's place and speed, and the pole's angle and spin, a tick later.
fn stepped([place, speed, angle, spin]: [f32; 4], force: f32) -> [f32; 4] {
    const GRAVITY: f32 = 9.8;
    const HALF_POLE: f32 = 0.5;
    const POLE_MASS: f32 = 0.1;
    const MASS: f32 = 1.1;
    let ((sin, cos), time) = (angle.sin_cos(), TICK.as_secs_f32());
    let shove = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / MASS;
    let turn =
        (GRAVITY * sin - cos * shove) / (HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / MASS));
    let acceleration = shove - POLE_MASS * HALF_POLE * turn * cos / MASS;
    [place + time * speed, speed + time * acceleration, angle + time * spin, spin + time * turn]
}

#[test]
fn the_pole_stays_up() {
    balance(&Model::load(POLICY).unwrap(), 1000).unwrap();
}

/// The policy is too small to be rounded. With each hidden unit repeated, it computes the same and isn't.
#[test]
fn the_pole_stays_up_with_8_bit_weights() -> Result<(), Box<dyn std::error::Error>> {
    use nervure::graph::{Builder, operators::Gemm};
    use nervure::{DType, Options, Tensor};

    let (small, mut g) = (Options::new().read(POLICY)?, Builder::new("wide"));
    let mut x = g.input("observation", DType::F32, [1, 4])?;
    for ((op, _), [down, across]) in small.each::<Gemm>().zip([[1, 8], [8, 8], [8, 1]]) {
        let [weights, bias] =
            [1, 2].map(|position| small.value(small.inputs(op)[position].unwrap()).unwrap());
        let &[k, columns] = weights.shape() else { panic!("a Gemm's weights have two axes") };
        let rows = weights.as_slice::<f32>()?.chunks(columns).flat_map(|row| row.repeat(across));
        let wide = Vec::from_iter(rows.map(|weight| weight / down as f32)).repeat(down);
        let weights = g.constant(None, Tensor::from_vec(&[k * down, columns * across], wide)?);
        let bias = g.constant(
            None,
            Tensor::from_vec(&[columns * across], bias.as_slice::<f32>()?.repeat(across))?,
        );
        x = g.matmul(x, weights).and_then(|sums| g.add(sums, bias))?;
        x = if across > 1 { g.tanh(x)? } else { g.argmax(x, 1)? };
    }
    g.output("action", x)?;
    let model = Options::new().int8_weights(true).compile(g.finish())?;
    assert!(model.graph().to_string().contains("Int8MatMul"));
    balance(&model, 3000)
}
