//! Models as resources.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use godot::prelude::*;
use nervure::{Model, Options, Port, Result};

use crate::error::{self, invalid};
use crate::session::NervureSession;
use crate::{shape, values};

/// A neural network from an ONNX or TFLite file.
///
/// Load a `.onnx` or `.tflite` file as any other resource, with `load` or `preload`. Run it with a
/// session from `create_session`, or for many agents with a `NervureCrowd`. When the editor reloads
/// the file, those go on with the new model.
///
/// Changing an option compiles the model again for all its users. To keep two forms, `duplicate` it.
#[derive(GodotClass)]
#[class(tool, init, base = Resource)]
pub struct NervureModel {
    /// The bytes of its file under the key `""`, and those of any external weights under their
    /// paths. Use `from_bytes` rather than setting this.
    #[var(set, usage_flags = [STORAGE])]
    files: VarDictionary,

    /// Its inputs and outputs as text, for the inspector.
    #[var(get, no_set, hint = MULTILINE_TEXT, usage_flags = [EDITOR, READ_ONLY])]
    summary: PhantomVar<GString>,

    /// How many threads a large run may use, including the one that calls it. No result changes.
    #[var(set, usage_flags = [NONE])]
    #[init(val = 1)]
    threads: i64,

    /// Whether to round weights to 16 bits, which is faster for one agent and less exact.
    #[var(set, usage_flags = [NONE])]
    half_weights: bool,

    /// Whether to compute large dense layers in 8-bit integers, which is faster and less exact.
    #[var(set, usage_flags = [NONE])]
    int8_weights: bool,

    /// The signature to enter a TFLite model by. If it is empty, the first subgraph is used.
    #[var(set, usage_flags = [NONE])]
    entry_point: GString,

    compiled: OnceLock<Compiled>,
    base: Base<Resource>,
}

/// What a resource's files and options compiled to.
#[derive(Clone)]
pub struct Compiled {
    /// Tells it from every other, so that sessions and crowds notice a change.
    pub revision: u64,
    pub model: Result<Model>,
}

impl NervureModel {
    /// The key of the model's file among the `files`.
    pub const MAIN_FILE: &str = "";

    pub fn from_files(files: VarDictionary) -> Result<Gd<Self>> {
        let mut resource = Self::new_gd();
        resource.bind_mut().files = files;
        let checked = resource.bind().compiled().model.clone();
        checked.map(|_| resource)
    }

    pub fn compiled(&self) -> &Compiled {
        static NEXT_REVISION: AtomicU64 = AtomicU64::new(0);
        let revision = || NEXT_REVISION.fetch_add(1, Relaxed);
        self.compiled.get_or_init(|| Compiled { revision: revision(), model: self.compile() })
    }

    fn compile(&self) -> Result<Model> {
        let (mut main, mut external) = (None, Vec::new());
        for (name, bytes) in self.files.iter_shared() {
            let name = values::name(&name);
            let refusal = |_| invalid(format_args!("the file `{name}` isn't a PackedByteArray"));
            let bytes = bytes.try_to::<PackedByteArray>().map_err(refusal)?.to_vec();
            match name == Self::MAIN_FILE {
                true => main = Some(bytes),
                false => external.push((name, bytes)),
            }
        }
        let main = main.ok_or_else(|| invalid("the model is empty: load it from a file"))?;
        let mut options = Options::new()
            .threads(self.threads.max(1) as usize)
            .half_weights(self.half_weights)
            .int8_weights(self.int8_weights);
        if !self.entry_point.is_empty() {
            options = options.entry_point(self.entry_point.to_string());
        }
        options.load_bytes_with(main, external)
    }

    fn invalidate(&mut self) {
        self.compiled.take();
        self.base_mut().emit_changed();
    }

    fn describe(&self, ports: fn(&Model) -> &[Port]) -> Array<VarDictionary> {
        let describe = |port: &Port| {
            let mut entry = VarDictionary::new();
            entry.set("name", &key(port));
            entry.set("type", &port.dtype().map_or(Variant::nil(), |t| t.to_string().to_variant()));
            let sizes = port.shape().map(|dims| PackedInt64Array::from(shape::sizes(dims)));
            entry.set("shape", &sizes.map_or(Variant::nil(), |sizes| sizes.to_variant()));
            entry
        };
        self.compiled().model.iter().flat_map(ports).map(describe).collect()
    }
}

/// A port's name, or its position if it has none.
pub fn key(port: &Port) -> Variant {
    port.name().map_or((port.position() as i64).to_variant(), |name| name.to_variant())
}

/// Finds an input by its name or its position.
pub fn input<'a>(model: &'a Model, key: &Variant) -> Result<&'a Port> {
    position(key).map_or_else(|| model.input(&*values::name(key)), |at| model.input(at))
}

/// Finds an output by its name or its position.
pub fn output<'a>(model: &'a Model, key: &Variant) -> Result<&'a Port> {
    position(key).map_or_else(|| model.output(&*values::name(key)), |at| model.output(at))
}

fn position(key: &Variant) -> Option<usize> {
    (key.get_type() == VariantType::INT).then(|| key.to::<i64>().try_into().ok()).flatten()
}

#[godot_api]
impl NervureModel {
    /// Loads a model from the bytes of its file, such as one that was downloaded. If it fails, it
    /// logs why and returns `null`.
    #[func]
    fn from_bytes(bytes: PackedByteArray) -> Option<Gd<Self>> {
        Self::from_bytes_with(bytes, VarDictionary::new().upcast_any_dictionary())
    }

    /// As `from_bytes`, with the bytes of each file of external weights, by the path that the model
    /// gives it.
    #[func]
    fn from_bytes_with(bytes: PackedByteArray, external_files: AnyDictionary) -> Option<Gd<Self>> {
        let mut files = VarDictionary::new();
        external_files.iter_shared().for_each(|(name, bytes)| files.set(&name, &bytes));
        files.set(Self::MAIN_FILE, &bytes);
        Self::from_files(files).inspect_err(error::log).ok()
    }

    /// Starts a session, which holds the memory and the state of one run at a time.
    #[func(gd_self)]
    fn create_session(this: Gd<Self>) -> Gd<NervureSession> {
        Gd::from_object(NervureSession::new(this))
    }

    /// Lists its inputs, each with a `name`, a `type` such as `"f32"`, and a `shape` in which -1 is
    /// a size that may change.
    #[func]
    fn get_inputs(&self) -> Array<VarDictionary> {
        self.describe(Model::inputs)
    }

    /// Lists its outputs, as `get_inputs` does. A type or shape that only a run tells is `null`.
    #[func]
    fn get_outputs(&self) -> Array<VarDictionary> {
        self.describe(Model::outputs)
    }

    /// Says why it can't run with its options. It is empty if it can.
    #[func]
    fn get_error(&self) -> GString {
        error::message(self.compiled().model.as_ref().err())
    }

    #[func]
    fn get_summary(&self) -> GString {
        let Ok(model) = &self.compiled().model else { return self.get_error() };
        let line = |port: &Port| {
            let dtype = port.dtype().map_or("?".into(), |dtype| dtype.to_string());
            let sizes = port.shape().map(|dims| format!("{:?}", shape::sizes(dims)));
            format!("{port}: {dtype}{}\n", sizes.unwrap_or_default())
        };
        GString::from(&String::from_iter(model.inputs().iter().chain(model.outputs()).map(line)))
    }

    #[func]
    fn set_files(&mut self, files: VarDictionary) {
        self.files = files;
        self.invalidate();
    }

    #[func]
    fn set_threads(&mut self, threads: i64) {
        self.threads = threads;
        self.invalidate();
    }

    #[func]
    fn set_half_weights(&mut self, enabled: bool) {
        self.half_weights = enabled;
        self.invalidate();
    }

    #[func]
    fn set_int8_weights(&mut self, enabled: bool) {
        self.int8_weights = enabled;
        self.invalidate();
    }

    #[func]
    fn set_entry_point(&mut self, signature: GString) {
        self.entry_point = signature;
        self.invalidate();
    }
}
