//! The plugin.

use std::sync::Arc;

use bevy_app::prelude::*;
use bevy_asset::{AssetApp, AssetEventSystems};
use bevy_diagnostic::{Diagnostic, DiagnosticPath, RegisterDiagnostic};
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{InternedScheduleLabel, ScheduleLabel};
use nervure::Options;
use nervure::ecs::{FrameNumber, RenderedFrame, run_models};

use crate::asset::ModelLoader;
use crate::crowd_model::compile_crowds;
use crate::diagnostics::{Totals, add_up, publish};
use crate::{ComputePool, ModelAsset};

/// Loads models as assets, and runs crowds and requests within the [`Budget`](crate::Budget) resource,
/// if there is one. Add it after Bevy's `TaskPoolPlugin` and `AssetPlugin`.
#[derive(Debug)]
#[must_use]
pub struct NervurePlugin {
    schedule: InternedScheduleLabel,
    options: Options,
}

/// The systems that read agents' inputs, run the models and write the outputs. Sense before it, and
/// act after it.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inference;

impl NervurePlugin {
    /// The milliseconds that crowds took of a frame.
    pub const TIME: DiagnosticPath = DiagnosticPath::const_new("nervure/time");
    /// The agents that got a decision in a frame.
    pub const SERVED: DiagnosticPath = DiagnosticPath::const_new("nervure/served");
    /// The most frames by which a decision was late.
    pub const STALENESS: DiagnosticPath = DiagnosticPath::const_new("nervure/staleness");

    /// Puts [`Inference`] in a schedule other than `Update`. Each run of that schedule counts as
    /// one frame for cadences and for a budget of work. A budget of time is shared by all its runs
    /// in one rendered frame.
    pub fn in_schedule(self, schedule: impl ScheduleLabel) -> Self {
        Self { schedule: schedule.intern(), ..self }
    }

    /// Loads models with these options. The default ones spread runs over the [`ComputePool`].
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }
}

impl Default for NervurePlugin {
    fn default() -> Self {
        Self { schedule: Update.intern(), options: Options::new().parallel(Arc::new(ComputePool)) }
    }
}

impl Plugin for NervurePlugin {
    fn build(&self, app: &mut App) {
        let begin_frame = |mut frame: ResMut<RenderedFrame>| frame.begin();
        let end_frame = |mut frame: ResMut<RenderedFrame>| frame.end();
        app.init_asset::<ModelAsset>()
            .register_asset_loader(ModelLoader(self.options.clone()))
            .register_diagnostic(Diagnostic::new(Self::TIME).with_suffix("ms"))
            .register_diagnostic(Diagnostic::new(Self::SERVED))
            .register_diagnostic(Diagnostic::new(Self::STALENESS).with_suffix(" frames"))
            .init_resource::<FrameNumber>()
            .init_resource::<Totals>()
            .init_resource::<RenderedFrame>()
            .add_systems(First, begin_frame.before(Inference))
            .add_systems(self.schedule, (run_models, add_up).chain().in_set(Inference))
            .add_systems(
                Last,
                (compile_crowds.after(AssetEventSystems), publish, end_frame).after(Inference),
            );
        #[cfg(feature = "reflect")]
        app.register_type::<crate::Agent>()
            .register_type::<crate::Cadence>()
            .register_type::<FrameNumber>();
    }
}
