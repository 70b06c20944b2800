//! Puts models' external weights in an exported game. Godot exports the models themselves, as resources.

use std::collections::BTreeSet;

use godot::classes::{EditorExportPlugin, EditorPlugin, IEditorExportPlugin, IEditorPlugin};
use godot::prelude::*;
use nervure::{Model, Result};

use crate::{error, loader};

#[derive(GodotClass)]
#[class(tool, init, internal, base = EditorPlugin)]
struct NervureEditorPlugin {
    exporter: Option<Gd<NervureExportPlugin>>,
    base: Base<EditorPlugin>,
}

#[godot_api]
impl IEditorPlugin for NervureEditorPlugin {
    fn enter_tree(&mut self) {
        let exporter = NervureExportPlugin::new_gd();
        self.base_mut().add_export_plugin(&exporter);
        self.exporter = Some(exporter);
    }

    fn exit_tree(&mut self) {
        if let Some(exporter) = self.exporter.take() {
            self.base_mut().remove_export_plugin(&exporter);
        }
    }
}

#[derive(GodotClass)]
#[class(tool, init, internal, base = EditorExportPlugin)]
struct NervureExportPlugin {
    /// The files in this export so far, since models may share one.
    added: BTreeSet<String>,
    base: Base<EditorExportPlugin>,
}

impl NervureExportPlugin {
    fn add_weights(&mut self, model: &GString) -> Result<()> {
        for name in Model::external_files(loader::read(model)?.as_slice()) {
            let path = loader::beside(model, &name);
            if self.added.insert(path.to_string()) {
                self.base_mut().add_file(&path, &loader::read(&path)?, false);
            }
        }
        Ok(())
    }
}

#[godot_api]
impl IEditorExportPlugin for NervureExportPlugin {
    fn get_name(&self) -> GString {
        "Nervure".into()
    }

    fn export_begin(&mut self, _: PackedStringArray, _: bool, _: GString, _: u32) {
        self.added.clear();
    }

    fn export_file(&mut self, path: GString, _: GString, _: PackedStringArray) {
        if loader::is_model(&path)
            && let Err(error) = self.add_weights(&path)
        {
            error::log(&error.context(format_args!("can't export `{path}`")));
        }
    }

    // The bindings require these three, which Godot calls only for a plugin that customises.

    fn customize_resource(&mut self, _: Gd<Resource>, _: GString) -> Option<Gd<Resource>> {
        None
    }

    fn customize_scene(&mut self, _: Gd<Node>, _: GString) -> Option<Gd<Node>> {
        None
    }

    fn get_customization_configuration_hash(&self) -> u64 {
        0
    }
}
