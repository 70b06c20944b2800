//! Teaches Godot to load models' files.

use std::sync::Mutex;

use godot::classes::{FileAccess, IResourceFormatLoader, ResourceLoader};
use godot::global::Error as Code;
use godot::prelude::*;
use nervure::{Error, ErrorKind, Model, Result};

use crate::error;
use crate::model::NervureModel;

const EXTENSIONS: [&str; 2] = ["onnx", "tflite"];

/// Godot keeps the loader alive while it is registered.
static REGISTERED: Mutex<Option<InstanceId>> = Mutex::new(None);

pub fn register() {
    let loader = NervureModelLoader::new_gd();
    ResourceLoader::singleton().add_resource_format_loader(&loader);
    *REGISTERED.lock().expect("nothing panics with it") = Some(loader.instance_id());
}

pub fn unregister() {
    let id = REGISTERED.lock().expect("nothing panics with it").take();
    if let Some(Ok(loader)) = id.map(Gd::<NervureModelLoader>::try_from_instance_id) {
        ResourceLoader::singleton().remove_resource_format_loader(&loader);
    }
}

pub fn is_model(path: &GString) -> bool {
    EXTENSIONS.contains(&&*path.get_extension().to_string().to_lowercase())
}

/// Reads through Godot, which finds a file in an exported game's pack too.
pub fn read(path: &GString) -> Result<PackedByteArray> {
    if !FileAccess::file_exists(path) {
        return Err(Error::new(ErrorKind::Io, format_args!("there is no file `{path}`")));
    }
    let bytes = FileAccess::get_file_as_bytes(path);
    if bytes.is_empty() {
        return Err(Error::new(ErrorKind::Io, format_args!("`{path}` is empty or can't be read")));
    }
    Ok(bytes)
}

/// The path of one of a model's external files.
pub fn beside(model: &GString, name: &str) -> GString {
    model.get_base_dir().path_join(name).simplify_path()
}

fn load(path: &GString) -> Result<Gd<NervureModel>> {
    let (bytes, mut files) = (read(path)?, VarDictionary::new());
    for name in Model::external_files(bytes.as_slice()) {
        files.set(&*name, &read(&beside(path, &name))?);
    }
    files.set(NervureModel::MAIN_FILE, &bytes);
    NervureModel::from_files(files)
}

#[derive(GodotClass)]
#[class(tool, init, internal, base = ResourceFormatLoader)]
struct NervureModelLoader;

#[godot_api]
impl IResourceFormatLoader for NervureModelLoader {
    fn get_recognized_extensions(&self) -> PackedStringArray {
        EXTENSIONS.into_iter().map(GString::from).collect()
    }

    fn handles_type(&self, name: StringName) -> bool {
        name == "NervureModel" || name == "Resource"
    }

    fn get_resource_type(&self, path: GString) -> GString {
        GString::from(if is_model(&path) { "NervureModel" } else { "" })
    }

    fn load(&self, path: GString, _original: GString, _threads: bool, _cache: i32) -> Variant {
        match load(&path) {
            Ok(model) => model.to_variant(),
            Err(error) => {
                let is_io = error.kind() == ErrorKind::Io;
                error::log(&error.context(format_args!("`{path}`")));
                if is_io { Code::ERR_FILE_CANT_READ } else { Code::ERR_FILE_CORRUPT }.to_variant()
            }
        }
    }
}
