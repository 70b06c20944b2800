//! Whole frames of crowds in a Bevy app, on one thread, as a table.
//!
//! `NERVURE_CORPUS=FOLDER cargo bench -p nervure-benches --bench crowds`, after
//! `scripts/large_cases.py target/large-cases`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bevy_app::prelude::*;
use bevy_asset::AssetPlugin;
use bevy_nervure::{Agent, Budget, Crowd, NervurePlugin, Request, Wiring};
use bytemuck::{Pod, Zeroable};
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::graph::Builder;
use nervure::{DType, Model, Options, Port, Result, Tensor};

const BUDGET: Duration = Duration::from_millis(2);
const FRAMES: usize = 3000;

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Floats<const N: usize>([f32; N]);

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Choice(i64);

impl<const N: usize> Floats<N> {
    fn random() -> Self {
        Self(std::array::from_fn(|_| fastrand::f32()))
    }
}

fn main() -> Result<()> {
    let Some(corpus) = std::env::var_os("NERVURE_CORPUS").map(PathBuf::from) else {
        eprintln!("skipped: NERVURE_CORPUS isn't set");
        return Ok(());
    };
    fastrand::seed(0);
    overhead(corpus.join("policies/mlagents-3dball/model.onnx"))?;
    println!("| Work | 99th percentile | Mean share used | Longest wait over a fair turn |");
    println!("|---|--:|--:|--:|");
    many_agents(&Model::load(corpus.join("policies/mlagents-hallway/model.onnx"))?)?;
    one_large_run(&Model::load(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../target/large-cases/resnet-50/model.onnx"
    ))?)
}

fn app(budget: Budget) -> App {
    let mut app = App::new();
    app.add_plugins((TaskPoolPlugin::default(), AssetPlugin::default(), NervurePlugin::default()));
    app.insert_resource(budget);
    app
}

/// Times the schedule that holds the inference systems, and nothing else of the user's.
fn frame(app: &mut App) -> f64 {
    let started = Instant::now();
    app.world_mut().run_schedule(Update);
    started.elapsed().as_secs_f64()
}

fn percentile(mut samples: Vec<f64>, share: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * share).div_ceil(100) - 1]
}

/// Takes turns between a frame and a bare run of the one output that is wired.
fn overhead(file: PathBuf) -> Result<()> {
    const AGENTS: usize = 10_000;
    let (mut app, model) = (app(Budget::UNLIMITED), Model::load(&file)?);
    let wiring =
        Wiring::new().input::<Floats<8>>("obs_0").output::<Floats<2>>("continuous_actions");
    let crowd = app.world_mut().spawn(Crowd::new(&model, &wiring)?).id();
    let senses: Vec<_> = (0..AGENTS).map(|_| Floats::<8>::random()).collect();
    let agents =
        (0..).zip(&senses).map(|(id, &own)| (Agent::new(crowd, id), own, Floats::<2>::zeroed()));
    app.world_mut().spawn_batch(agents);

    let mut graph = Builder::edit(Options::new().read(&file)?);
    for name in model.outputs().iter().filter_map(Port::name) {
        if name != "continuous_actions" {
            graph.remove_output(name)?;
        }
    }
    let mut session = Options::new().compile(graph.finish())?.session();
    let rows = Tensor::from_bytes(DType::F32, &[AGENTS, 8], bytemuck::cast_slice(&senses))?;
    let (mut frames, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..FRAMES / 3 {
        frames.push(frame(&mut app));
        let started = Instant::now();
        session.run(&rows)?;
        runs.push(started.elapsed().as_secs_f64());
    }
    let [frame, run] = [frames, runs].map(|times| 1e3 * percentile(times, 50));
    println!(
        "{AGENTS} agents take {frame:.2} ms, and a bare run {run:.2} ms: {:.3}×\n",
        frame / run
    );
    Ok(())
}

fn many_agents(model: &Model) -> Result<()> {
    const AGENTS: u64 = 100_000;
    let wiring = Wiring::new().input::<Floats<105>>("obs_0").input::<Floats<3>>("obs_1");
    let wiring = wiring.input::<Floats<5>>("action_masks").output::<Choice>("discrete_actions");
    let wiring = wiring.state("recurrent_out", "recurrent_in");
    let mut app = app(Budget::time(BUDGET));
    let crowd = app.world_mut().spawn(Crowd::new(model, &wiring)?).id();
    let senses = || (Floats::<105>::random(), Floats::<3>::random(), Floats([1.0; 5]));
    app.world_mut().spawn_batch((0..AGENTS).map(|id| (Agent::new(crowd, id), senses(), Choice(0))));

    // The decisions made before each frame.
    let (mut times, mut served) = (Vec::new(), vec![0]);
    let (mut turn, mut most_served_meanwhile) = (0, 0);
    for ended in 1..=FRAMES {
        times.push(frame(&mut app));
        let report = app.world().get::<Crowd>(crowd).expect("it was spawned").report();
        served.push(served[ended - 1] + report.served);
        let frames = report.longest_wait as usize + 1;
        turn = turn.max(frames);
        most_served_meanwhile = most_served_meanwhile.max(served[ended] - served[ended - frames]);
    }
    let fair_turn = AGENTS as f64 * FRAMES as f64 / served[FRAMES] as f64;
    // The second ratio leaves out changes in the machine's speed.
    let ratios = [turn as f64 / fair_turn, most_served_meanwhile as f64 / AGENTS as f64];
    let wait = format!("{:.2}× in frames, {:.2}× in decisions", ratios[0], ratios[1]);
    row("100,000 `mlagents-hallway` agents", times, &wait);
    Ok(())
}

/// Starts the run again whenever it ends. The frames in which it does so count too.
fn one_large_run(model: &Model) -> Result<()> {
    let (mut app, image) =
        (app(Budget::time(BUDGET)), Tensor::zeros(DType::F32, &[1, 3, 224, 224])?);
    let request = app.world_mut().spawn(Request::new(model.session())).id();
    let mut times = Vec::new();
    for _ in 0..FRAMES {
        let mut request = app.world_mut().get_mut::<Request>(request).expect("it was spawned");
        if !request.is_pending() {
            request.submit(&image)?;
        }
        times.push(frame(&mut app));
    }
    row("One ResNet-50", times, "");
    Ok(())
}

fn row(work: &str, times: Vec<f64>, wait: &str) {
    let budget = BUDGET.as_secs_f64();
    let used = times.iter().map(|time| time.min(budget)).sum::<f64>() / budget / times.len() as f64;
    println!("| {work} | {:.2} ms | {:.0}% | {wait} |", 1e3 * percentile(times, 99), 1e2 * used);
}
