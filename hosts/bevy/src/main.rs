//! Sprites that can't see where they are going, and get there anyway.
//!
//! Each has a spot in a picture. All it is told is how near that is, and whether its last move made it
//! warmer. A recurrent policy works out the rest. Replace `seeker.onnx` while it runs, and the new
//! policy takes over.
//!
//! `cargo run --release --manifest-path hosts/bevy/Cargo.toml [FOLDER]`, where the folder has
//! the policy. It is `assets` by default.

mod panel;
#[path = "../../../crates/bevy_nervure/examples/crowd/pictures.rs"]
mod pictures;

use bevy::input::common_conditions::input_just_pressed;
use bevy::prelude::*;
use bevy_nervure::{Agent, CrowdModel, Inference, NervurePlugin, Wiring};

const ASSETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets");
const AGENTS: u64 = 4000;
const SHADES: u64 = 4;
/// How far a full move goes. The field is 2 wide.
const SPEED: f32 = 0.03;
const PIXELS_A_UNIT: f32 = 500.0;

/// All that the policy is told: how much warmer it has got, how near it is, and its last move.
#[derive(Component, Default)]
struct Senses([f32; 4]);

/// What it decides.
#[derive(Component, Default)]
struct Move([f32; 2]);

/// Where it belongs, in pixels.
#[derive(Component)]
struct Spot(Vec2);

impl Spot {
    fn new(picture: u64, agent: u64) -> Self {
        Self(PIXELS_A_UNIT * Vec2::from(pictures::spot(picture, agent)))
    }

    /// In the policy's units.
    fn distance(&self, transform: &Transform) -> f32 {
        transform.translation.xy().distance(self.0) / PIXELS_A_UNIT
    }
}

fn main() -> AppExit {
    // Bevy would take a relative path from the manifest's folder, rather than from the current one.
    let given = std::env::args().nth(1).and_then(|folder| std::path::absolute(folder).ok());
    let file_path = given.map_or(ASSETS.into(), |folder| folder.display().to_string());
    let window = Window { title: "Seekers".into(), resolution: (1060, 560).into(), ..default() };
    App::new()
        .add_plugins((
            DefaultPlugins
                .set(AssetPlugin { file_path, ..default() })
                .set(WindowPlugin { primary_window: Some(window), ..default() }),
            NervurePlugin::default(),
            panel::plugin,
        ))
        .insert_resource(ClearColor(Color::srgb(0.05, 0.07, 0.1)))
        .add_systems(Startup, setup)
        .add_systems(Update, next_picture.run_if(input_just_pressed(KeyCode::Space)))
        .add_systems(Update, advance.after(Inference))
        .run()
}

fn setup(mut commands: Commands, assets: Res<AssetServer>) {
    commands.spawn((Camera2d, Msaa::Off, Transform::from_xyz(0.0, 40.0, 0.0)));
    let wiring = Wiring::new()
        .read("senses", |senses: &Senses| &senses.0)
        .write("move", |chosen: &mut Move| &mut chosen.0)
        .state("next_memory", "memory");
    let crowd = commands.spawn(CrowdModel::new(assets.load("seeker.onnx"), wiring)).id();
    commands.spawn_batch((0..AGENTS).map(move |id| {
        let [x, y] = [1.0, pictures::HEIGHT].map(|reach| reach * (2.0 * fastrand::f32() - 1.0));
        // Bevy draws sprites together if they have one colour and are next to each other in depth.
        let shade = (id % SHADES) as f32 / SHADES as f32;
        let color = Color::hsl(90.0 + 140.0 * shade, 0.7, 0.65);
        (
            (Agent::new(crowd, id), Senses::default(), Move::default(), Spot::new(0, id)),
            Sprite::from_color(color, Vec2::new(6.0, 2.0)),
            Transform::from_xyz(PIXELS_A_UNIT * x, PIXELS_A_UNIT * y, shade),
        )
    }));
}

fn next_picture(mut picture: Local<u64>, mut agents: Query<(&Agent, &mut Spot)>) {
    *picture += 1;
    for (agent, mut spot) in &mut agents {
        *spot = Spot::new(*picture, agent.stream().id());
    }
}

/// Makes each move once. An agent that is waiting for its turn stands still.
fn advance(mut agents: Query<(&mut Transform, &mut Senses, &Spot, &Move), Changed<Move>>) {
    for (mut transform, mut senses, spot, &Move([x, y])) in &mut agents {
        let before = spot.distance(&transform);
        transform.translation += PIXELS_A_UNIT * SPEED * Vec3::new(x, y, 0.0);
        transform.rotation = Quat::from_rotation_z(y.atan2(x));
        let now = spot.distance(&transform);
        senses.0 = [(before - now) / SPEED, 0.1 / (0.1 + now), x, y];
    }
}
