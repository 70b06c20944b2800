//! Nervure for Godot 4: a GDExtension whose classes GDScript uses.
//!
//! The comments on those classes and their members become the editor's help.

mod crowd;
mod error;
mod export;
mod loader;
mod model;
mod session;
mod shape;
mod values;

use godot::prelude::*;

struct Nervure;

// SAFETY: the classes use Godot only through its safe bindings.
#[gdextension(entry_symbol = nervure_godot_init)]
unsafe impl ExtensionLibrary for Nervure {
    fn on_stage_init(stage: InitStage) {
        if stage == InitStage::Scene {
            loader::register();
        }
    }

    fn on_stage_deinit(stage: InitStage) {
        if stage == InitStage::Scene {
            loader::unregister();
        }
    }
}
