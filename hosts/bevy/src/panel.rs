//! The budget, the keys that change it, and the diagnostics on screen.

use std::time::Duration;

use bevy::asset::AssetLoadFailedEvent;
use bevy::diagnostic::{Diagnostic, DiagnosticPath, DiagnosticsStore};
use bevy::prelude::*;
use bevy::sprite::Anchor;
use bevy_nervure::{Budget, ModelAsset, NervurePlugin};

use crate::AGENTS;

/// The time that inference may take of each frame.
#[derive(Resource)]
struct Allowed(Duration);

/// What has happened to the policy's file.
#[derive(Resource, Default)]
struct PolicyFile {
    reloads: usize,
    is_broken: bool,
}

pub fn plugin(app: &mut App) {
    app.insert_resource(Allowed(Duration::from_millis(4)))
        .init_resource::<PolicyFile>()
        .add_systems(Startup, setup)
        .add_systems(Update, (change_budget, watch_policy, show).chain());
}

fn setup(mut commands: Commands) {
    let place = Transform::from_xyz(-515.0, 308.0, 1.0);
    commands.spawn((Text2d::default(), TextFont::from_font_size(16.0), Anchor::TOP_LEFT, place));
}

fn change_budget(
    mut commands: Commands,
    keys: Res<ButtonInput<KeyCode>>,
    mut allowed: ResMut<Allowed>,
) {
    if keys.just_pressed(KeyCode::ArrowUp) && allowed.0 < Duration::from_millis(64) {
        allowed.0 *= 2;
    }
    if keys.just_pressed(KeyCode::ArrowDown) && allowed.0 > Duration::from_micros(50) {
        allowed.0 /= 2;
    }
    if allowed.is_changed() {
        commands.insert_resource(Budget::time(allowed.0));
    }
}

fn watch_policy(
    mut events: MessageReader<AssetEvent<ModelAsset>>,
    mut failures: MessageReader<AssetLoadFailedEvent<ModelAsset>>,
    mut file: ResMut<PolicyFile>,
) {
    for _ in events.read().filter(|event| matches!(event, AssetEvent::Modified { .. })) {
        *file = PolicyFile { reloads: file.reloads + 1, is_broken: false };
    }
    file.is_broken |= failures.read().count() > 0;
}

fn show(
    diagnostics: Res<DiagnosticsStore>,
    allowed: Res<Allowed>,
    file: Res<PolicyFile>,
    mut text: Single<&mut Text2d>,
) {
    let smoothed = |path: DiagnosticPath| diagnostics.get(&path).and_then(Diagnostic::smoothed);
    let [served, time, wait] =
        [NervurePlugin::SERVED, NervurePlugin::TIME, NervurePlugin::STALENESS]
            .map(|path| smoothed(path).unwrap_or(0.0));
    let policy = match *file {
        PolicyFile { is_broken: true, .. } => "seeker.onnx can't be loaded: see the log.".into(),
        PolicyFile { reloads, .. } => format!("Reloads of seeker.onnx: {reloads}."),
    };
    text.0 = format!(
        "{served:.0} of {AGENTS} agents decide in each frame, in {time:.2} ms of {}. \
         Longest wait, in frames: {wait:.0}.\n\
         Up and Down change the budget, and Space the picture. {policy}",
        allowed.0.as_secs_f64() * 1e3
    );
}
