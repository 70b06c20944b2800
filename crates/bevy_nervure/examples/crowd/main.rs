//! Thousands of agents that can't see where they are going, and get there anyway.
//!
//! Each has a spot in a picture. All it is told is how near that is, and whether its last move made
//! it warmer or colder. A recurrent policy, which `assets/train_seeker.py` trained, works out the rest.
//!
//! `cargo run --release -p bevy_nervure --example crowd`

mod game;
mod pictures;
mod screen;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use bevy_app::TaskPoolOptions;
use bevy_app::prelude::*;
use bevy_asset::prelude::*;
use bevy_ecs::prelude::*;
use bevy_nervure::nervure::Options;
use bevy_nervure::{Agent, Budget, Crowd, CrowdModel, Inference, NervurePlugin};
use clap::Parser;

use crate::game::Body;

const ASSETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets");
const FRAME: Duration = Duration::from_millis(33);

#[derive(Parser)]
#[command(about = "Agents that find their places in a picture by playing hot and cold")]
struct Arguments {
    /// How many agents there are.
    #[arg(long, default_value_t = 6000)]
    agents: u32,
    /// How many frames to run for.
    #[arg(long, default_value_t = 900)]
    frames: u32,
    /// The time that inference may take of each frame. With none, every agent is served.
    #[arg(long, value_parser = milliseconds)]
    budget_ms: Option<Duration>,
    /// How many threads inference may use.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// Draw nothing, and print the figures as JSON.
    #[arg(long)]
    json: bool,
}

fn milliseconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? / 1e3)?)
}

/// When inference began in this frame, and how long it took in each so far.
#[derive(Resource)]
struct Stopwatch {
    started: Instant,
    times: Vec<Duration>,
}

fn main() -> ExitCode {
    // The older console of Windows prints escape codes unless it is asked to obey them.
    anstyle_query::windows::enable_ansi_colors();
    let arguments = Arguments::parse();
    let mut app = app(&arguments);
    let crowd = match load(&mut app) {
        Ok(crowd) => crowd,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    game::start(app.world_mut(), crowd, arguments.agents);
    app.world_mut().resource_mut::<Stopwatch>().times.clear();

    let mut longest_wait = 0;
    for frame in 0..arguments.frames {
        let started = Instant::now();
        app.update();
        let report = app.world().get::<Crowd>(crowd).expect("it has loaded").report().clone();
        longest_wait = report.longest_wait.max(longest_wait);
        if !arguments.json {
            if screen::draw(app.world_mut(), frame, &report).is_err() {
                return ExitCode::SUCCESS;
            }
            std::thread::sleep(FRAME.saturating_sub(started.elapsed()));
        }
    }

    let times = &mut app.world_mut().resource_mut::<Stopwatch>().into_inner().times;
    times.sort_unstable();
    let p99 =
        times.get((times.len() * 99).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default();
    if arguments.json {
        let figures = serde_json::json!({
            "p99_ms": p99.as_secs_f64() * 1e3,
            "max_wait_frames": longest_wait,
            "checksum": format!("{:016x}", checksum(app.world_mut())),
        });
        println!("{figures}");
    }
    ExitCode::SUCCESS
}

fn app(arguments: &Arguments) -> App {
    // The main thread is one of those that inference uses.
    let (mut pools, workers) =
        (TaskPoolOptions::default(), usize::from(arguments.threads - 1).max(1));
    (pools.compute.min_threads, pools.compute.max_threads) = (workers, workers);
    let nervure = match arguments.threads {
        1 => NervurePlugin::default().with_options(Options::new()),
        _ => NervurePlugin::default(),
    };
    let start = |mut watch: ResMut<Stopwatch>| watch.started = Instant::now();
    let stop = |watch: ResMut<Stopwatch>| {
        let Stopwatch { started, times } = watch.into_inner();
        times.push(started.elapsed());
    };
    let mut app = App::new();
    app.add_plugins(TaskPoolPlugin { task_pool_options: pools })
        .add_plugins((AssetPlugin { file_path: ASSETS.into(), ..Default::default() }, nervure))
        .insert_resource(arguments.budget_ms.map_or(Budget::UNLIMITED, Budget::time))
        .insert_resource(Stopwatch { started: Instant::now(), times: Vec::new() })
        .add_systems(Update, (game::choose_spots, game::advance, start).chain().before(Inference))
        .add_systems(Update, stop.after(Inference));
    app
}

/// Waits for the model to load, so that every run of the example starts in the same state.
fn load(app: &mut App) -> Result<Entity, String> {
    let model = app.world().resource::<AssetServer>().load("seeker.onnx");
    let crowd = app.world_mut().spawn(CrowdModel::new(model.clone(), game::wiring())).id();
    while app.world().get::<Crowd>(crowd).is_none() {
        if let bevy_asset::LoadState::Failed(error) =
            app.world().resource::<AssetServer>().load_state(&model)
        {
            return Err(error.to_string());
        }
        if let Some(error) = app.world().get::<CrowdModel>(crowd).and_then(CrowdModel::error) {
            return Err(error.to_string());
        }
        app.update();
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(crowd)
}

/// The sum of an FNV-1a hash of each agent, which doesn't depend on their order.
fn checksum(world: &mut World) -> u64 {
    let hash = |(agent, body): (&Agent, &Body)| {
        let counts = [agent.stream().id(), agent.stream().step()];
        let parts = [bytemuck::bytes_of(&counts), bytemuck::bytes_of(&body.place), agent.state()];
        let bytes = parts.into_iter().flatten();
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    };
    world.query::<(&Agent, &Body)>().iter(world).map(hash).fold(0, u64::wrapping_add)
}
