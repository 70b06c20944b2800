//! Loading models.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use nervure::{Model, Tensor};

use crate::foreign::{put, slice, target, text};
use crate::handles::Table;
use crate::options::{NervureOption, gather};
use crate::port::Description;
use crate::status::{NervureStatus, Outcome, guard};
use crate::tensor::{NervureTensor, dtype_of, find_input};

/// A model's weights and plans.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureModel {
    /// Opaque.
    pub id: u64,
}

/// A file of external weights, for a host that reads files for itself.
#[repr(C)]
pub struct NervureFile {
    /// Its path from the model's folder.
    pub name: *const c_char,
    /// Its contents.
    pub data: *const c_void,
    /// Their size.
    pub bytes: usize,
}

pub struct Loaded {
    pub model: Model,
    /// Its inputs, outputs and variables.
    pub ports: [Vec<Description>; 3],
}

pub(crate) static MODELS: Table<Loaded> = Table::new("model");

impl NervureModel {
    pub fn keep(model: Model) -> Outcome<Self> {
        let ports = [model.inputs(), model.outputs(), model.variables()]
            .map(|ports| ports.iter().map(Description::of).collect());
        Ok(Self { id: MODELS.insert(Loaded { model, ports })? })
    }

    pub fn get(self) -> Outcome<Model> {
        MODELS.read(self.id, |loaded| Ok(loaded.model.clone()))
    }
}

/// Loads an ONNX or a TFLite file, and any external weights beside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_model_load(
    path: *const c_char,
    options: *const NervureOption,
    option_count: usize,
    model: Option<&mut MaybeUninit<NervureModel>>,
) -> NervureStatus {
    guard(|| {
        // SAFETY: the header's conditions.
        let (path, options) = unsafe { (text("the path", path)?, gather(options, option_count)?) };
        target(model)?.write(NervureModel::keep(options.load(path)?)?);
        Ok(())
    })
}

/// Loads a model from its file's bytes, and those of any files of external weights. It copies them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_model_load_bytes(
    data: *const c_void,
    bytes: usize,
    files: *const NervureFile,
    file_count: usize,
    options: *const NervureOption,
    option_count: usize,
    model: Option<&mut MaybeUninit<NervureModel>>,
) -> NervureStatus {
    guard(|| {
        // SAFETY: the header's conditions.
        let loaded = unsafe {
            let copy = |&NervureFile { name, data, bytes }| {
                let contents = slice::<u8>("a file", data.cast(), bytes)?;
                Ok((text("a file's name", name)?.to_owned(), contents.to_vec()))
            };
            let files = slice("the files", files, file_count)?.iter().map(copy);
            let files = files.collect::<Outcome<Vec<_>>>()?;
            let contents = slice::<u8>("the model", data.cast(), bytes)?;
            gather(options, option_count)?.load_bytes_with(contents, files)?
        };
        target(model)?.write(NervureModel::keep(loaded)?);
        Ok(())
    })
}

/// Compiles now every plan for inputs like these, so that no session's run on such inputs does. Any thread
/// may call it, also while others run the model.
///
/// The plans serve every size of an open axis, unless a node pins it. An example with null `data` and 0
/// `bytes` stands for zeros. If shapes or branches depend on data, it compiles for where the example leads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_model_compile(
    model: NervureModel,
    examples: *const NervureTensor,
    example_count: usize,
) -> NervureStatus {
    guard(|| {
        let (model, mut inputs) = (model.get()?, Vec::new());
        // SAFETY: the header's conditions.
        unsafe {
            for (position, example) in
                slice("the examples", examples, example_count)?.iter().enumerate()
            {
                let port = find_input(&model, example.name, position)?;
                let value = match example.data.is_null() && example.bytes == 0 {
                    true => Tensor::zeros(
                        dtype_of(example.dtype)?,
                        slice("a shape", example.shape, example.rank)?,
                    ),
                    false => example.view(port)?.to_tensor(),
                };
                inputs.push((port, value.map_err(|error| error.context(port))?));
            }
        }
        Ok(model.compile(inputs).map(drop)?)
    })
}

/// Gives how many plans a model has compiled so far. A rise during play shows a hitch.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_model_plans_compiled(
    model: NervureModel,
    count: Option<&mut MaybeUninit<usize>>,
) -> NervureStatus {
    guard(|| put(count, model.get()?.plans_compiled()))
}

/// Completes a model's plans, and has it compile no more: other shapes then fail as unplanned.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_model_freeze(model: NervureModel) -> NervureStatus {
    guard(|| Ok(model.get()?.freeze()?))
}

/// Releases a model's handle. Its sessions and crowds go on working, and the last of them frees it.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_model_destroy(model: NervureModel) -> NervureStatus {
    guard(|| MODELS.remove(model.id))
}
