//! Whole frames of crowds in a Bevy app, on one thread, as a table.
//!
//! `NERVURE_CORPUS=FOLDER cargo bench -p nervure-benches --bench crowds`, after
//! `tests/peers/large_cases.py target/large-cases`. Any of `overhead`, `spawning`, `snapshots`, `population` and
//! `budgets` after `--` choose those parts.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bevy_app::prelude::*;
use bevy_asset::AssetPlugin;
use bevy_nervure::{
    Agent, Budget, ComputePool, Crowd, FrameNumber, NervurePlugin, Request, Wiring,
};
use bytemuck::{Pod, Zeroable};
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::graph::{Builder, TensorId};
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
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|word| word == part);
    let hallway = corpus.join("policies/mlagents-hallway/model.onnx");
    if wants("overhead") {
        overhead(corpus.join("policies/mlagents-3dball/model.onnx"))?;
    }
    if wants("spawning") {
        spawning(&hallway)?;
    }
    if wants("snapshots") {
        snapshots(&Model::load(&hallway)?)?;
    }
    if wants("population") {
        population()?;
    }
    if !wants("budgets") {
        return Ok(());
    }
    println!("| Work | 99th percentile | Mean share used | Longest wait over a fair turn |");
    println!("|---|--:|--:|--:|");
    many_agents(&Model::load(hallway)?)?;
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

/// Alternates a frame of a crowd with a plain run of the one output that is wired.
fn overhead(file: PathBuf) -> Result<()> {
    const AGENTS: usize = 10_000;
    let (mut app, model) = (app(Budget::UNLIMITED), Model::load(&file)?);
    let wiring =
        Wiring::new().input::<Floats<8>>("obs_0").output::<Floats<2>>("continuous_actions");
    let crowd = app.world_mut().spawn(Crowd::new(&model, &wiring)?).id();
    let senses: Vec<_> = (0..AGENTS).map(|_| Floats::<8>::random()).collect();
    let agents =
        (0..).zip(&senses).map(|(id, &row)| (Agent::new(crowd, id), row, Floats::<2>::zeroed()));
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

/// Spawns a crowd of `mlagents-hallway` agents, each of which has 512 bytes of state.
fn hallway(app: &mut App, model: &Model, agents: u64) -> Result<(Entity, Vec<Entity>)> {
    let wiring = Wiring::new().input::<Floats<105>>("obs_0").input::<Floats<3>>("obs_1");
    let wiring = wiring.input::<Floats<5>>("action_masks").output::<Choice>("discrete_actions");
    let wiring = wiring.state("recurrent_out", "recurrent_in");
    let crowd = app.world_mut().spawn(Crowd::new(model, &wiring)?).id();
    let senses = || (Floats::<105>::random(), Floats::<3>::random(), Floats([1.0; 5]));
    // The app's first frame builds its schedule.
    frame(app);
    let agents = (0..agents).map(|id| (Agent::new(crowd, id), senses(), Choice(0)));
    Ok((crowd, app.world_mut().spawn_batch(agents).collect()))
}

/// The longest of the frames that follow a spawn. Each frame's time is its median over several apps.
fn spawning(file: &Path) -> Result<()> {
    let pooled = Options::new().parallel(Arc::new(ComputePool));
    let cases = [
        ("2 ms, on one thread", Budget::time(BUDGET), Options::new()),
        ("2 ms, on the compute pool", Budget::time(BUDGET), pooled),
        ("60 million multiply-adds, on one thread", Budget::work(60_000_000), Options::new()),
    ];
    // Every app is kept alive, so that none reuses pages that another has touched.
    let mut apps = Vec::new();
    for (case, budget, options) in cases {
        let (model, mut times) = (options.load(file)?, [const { Vec::new() }; 30]);
        for _ in 0..5 {
            let mut app = app(budget.clone());
            hallway(&mut app, &model, 100_000)?;
            times.iter_mut().for_each(|times| times.push(frame(&mut app)));
            apps.push(app);
        }
        let longest =
            1e3 * times.map(|times| percentile(times, 50)).into_iter().fold(0.0, f64::max);
        println!("After 100,000 agents spawn under {case}, the longest frame is {longest:.2} ms");
    }
    println!();
    Ok(())
}

fn timed<T>(times: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    times.push(started.elapsed().as_secs_f64());
    result
}

fn snapshots(model: &Model) -> Result<()> {
    let mut app = app(Budget::UNLIMITED);
    let (crowd, entities) = hallway(&mut app, model, 10_000)?;
    frame(&mut app);
    app.insert_resource(Budget::work(1_000_000));
    let mut agents = app.world_mut().query::<&mut Agent>();
    let (mut clones, mut bytes, mut times) = (Vec::new(), Vec::new(), [const { Vec::new() }; 6]);
    let [cloning, restoring, next_frame, usual_frame, writing, reading] = &mut times;
    for _ in 0..200 {
        let (world, number) = (app.world(), *app.world().resource::<FrameNumber>());
        timed(cloning, || clones.extend(agents.iter(world).cloned()));
        usual_frame.push(frame(&mut app));
        let world = app.insert_resource(number).world_mut();
        timed(restoring, || {
            agents
                .iter_mut(world)
                .zip(clones.drain(..))
                .for_each(|(mut agent, clone)| *agent = clone)
        });
        next_frame.push(frame(&mut app));
    }
    let mut ends = Vec::new();
    for _ in 0..20 {
        bytes.clear();
        ends = timed(writing, || {
            let write = |agent: &Agent| {
                let start = bytes.len();
                agent.write_bytes(&mut bytes);
                start..bytes.len()
            };
            agents.iter(app.world()).map(write).collect()
        });
        let read = |range: &Range<usize>| Agent::from_bytes(crowd, &bytes[range.clone()]);
        timed(reading, || ends.iter().map(read).collect::<Result<Vec<_>>>())?;
    }
    let [cloning, restoring, next_frame, usual_frame, writing, reading] =
        times.map(|times| 1e3 * percentile(times, 50));
    println!(
        "For {} agents: cloning {cloning:.2} ms, restoring {restoring:.2} ms, and {:.2} ms more in the next \
         frame; {} bytes each, written in {writing:.2} ms and read in {reading:.2} ms\n",
        entities.len(),
        next_frame - usual_frame,
        bytes.len() / ends.len()
    );
    Ok(())
}

/// The weights of a network of 16, 32 and 4 units.
#[derive(Component)]
struct Genome {
    hidden: [f32; 16 * 32],
    head: [f32; 32 * 4],
}

fn network(
    mut weights: impl FnMut(&mut Builder, &str, [usize; 2]) -> Result<TensorId>,
) -> Result<Model> {
    let mut g = Builder::new("network");
    let senses = g.input("senses", DType::F32, [1, 16])?;
    let (hidden, head) = (weights(&mut g, "hidden", [16, 32])?, weights(&mut g, "head", [32, 4])?);
    let thought = g.matmul(senses, hidden).and_then(|sums| g.tanh(sums))?;
    g.matmul(thought, head).and_then(|action| g.output("action", action))?;
    Options::new().compile(g.finish())
}

/// One crowd whose weights are inputs, against a model and a crowd for each agent.
fn population() -> Result<()> {
    const AGENTS: u64 = 1000;
    let wiring = Wiring::new()
        .read("senses", |senses: &Floats<16>| &senses.0)
        .write("action", |action: &mut Floats<4>| &mut action.0);
    let with_genome = (wiring.clone())
        .read("hidden", |genome: &Genome| &genome.hidden)
        .read("head", |genome: &Genome| &genome.head);
    let [mut together, mut apart] = [(); 2].map(|()| app(Budget::UNLIMITED));
    let shared = network(|g, name, shape| g.input(name, DType::F32, shape))?;
    let shared = together.world_mut().spawn(Crowd::new(&shared, &with_genome)?).id();
    let mut sessions = Vec::new();
    for id in 0..AGENTS {
        let genome = Genome { hidden: Floats::random().0, head: Floats::random().0 };
        let model = network(|g, name, shape| {
            let values = if name == "hidden" { &genome.hidden[..] } else { &genome.head };
            Ok(g.constant(None, Tensor::from_slice(&shape, values)?))
        })?;
        let crowd = apart.world_mut().spawn(Crowd::new(&model, &wiring)?).id();
        let senses = Floats::<16>::random();
        let components = (senses, Floats::<4>::zeroed());
        apart.world_mut().spawn((Agent::new(crowd, id), components));
        together.world_mut().spawn((Agent::new(shared, id), components, genome));
        sessions.push((model.session(), Tensor::from_slice(&[1, 16], &senses.0)?));
    }
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..100 {
        times[0].push(frame(&mut together));
        times[1].push(frame(&mut apart));
        timed(&mut times[2], || {
            sessions.iter_mut().try_for_each(|(session, senses)| session.run(&*senses).map(drop))
        })?;
    }
    let [together, crowds, sessions] = times.map(|times| 1e3 * percentile(times, 50));
    println!(
        "{AGENTS} genomes take {together:.2} ms as inputs, {crowds:.2} ms as a crowd each ({:.1}×), and \
         {sessions:.2} ms as a session each ({:.1}×)\n",
        crowds / together,
        sessions / together
    );
    Ok(())
}

fn many_agents(model: &Model) -> Result<()> {
    const AGENTS: u64 = 100_000;
    let mut app = app(Budget::time(BUDGET));
    let (crowd, _) = hallway(&mut app, model, AGENTS)?;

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
