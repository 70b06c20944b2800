//! Describing a model's inputs, outputs and variables.

use std::ffi::{CString, c_char};
use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::AtomicPtr;

use nervure::{Dim, Port};

use crate::foreign::{c_text, put};
use crate::growing::{Growing, Room};
use crate::model::{Loaded, MODELS, NervureModel};
use crate::status::{Failure, NERVURE_UNKNOWN_KEY, NervureStatus, Outcome, guard, invalid};
use crate::tensor::{NERVURE_OTHER, NervureType, number_of};

/// Which of a model's ports are meant.
pub type NervureSide = i32;

/// What a run takes.
pub const NERVURE_INPUTS: NervureSide = 0;
/// What a run gives.
pub const NERVURE_OUTPUTS: NervureSide = 1;
/// What a TFLite model keeps from one run to the next.
pub const NERVURE_VARIABLES: NervureSide = 2;

/// An input, an output or a variable. Its pointers last until the model's handle is destroyed.
#[repr(C)]
pub struct NervurePort {
    /// Its name in the file, or an empty text.
    pub name: *const c_char,
    /// The type of its elements.
    pub dtype: NervureType,
    /// How many axes it has, or -1 if that depends on the run.
    pub rank: i32,
    /// The size of each, or -1 for one that is open, such as the batch.
    pub shape: *const i64,
    /// How many scales its integers have: none, one, or one for each position along `scale_axis`.
    pub scale_count: usize,
    /// The axis along which the scales differ.
    pub scale_axis: usize,
    /// A quantised value `q` stands for `scale * (q - zero_point)`.
    pub scales: *const f32,
    /// One for each scale.
    pub zero_points: *const i64,
    /// The model's name for the size of each axis, such as "batch", which a NervureBound can use. It is
    /// an empty text for a fixed size, and for an open one that has no name.
    pub axis_names: *const *const c_char,
}

/// cbindgen:ignore
// SAFETY: it has only numbers and raw pointers.
unsafe impl Growing for NervurePort {
    const NAME: &str = "the port";
    const FIRST_BYTES: usize = offset_of!(Self, axis_names);
}

/// A port, with its name and shape converted for C.
pub struct Description {
    port: Port,
    name: CString,
    shape: Vec<i64>,
    /// It owns the text that `axis_name_pointers` point to.
    _axis_names: Vec<CString>,
    /// These never change. They are atomic only since raw pointers can't be shared among threads.
    axis_name_pointers: Vec<AtomicPtr<c_char>>,
}

impl Description {
    pub fn of(port: &Port) -> Self {
        let size = |dim: &Dim| dim.known().map_or(-1, |size| size as i64);
        let size_name = |dim: &Dim| match dim {
            Dim::Named { name, factor: 1, .. } => c_text(name),
            _ => CString::default(),
        };
        let dims = port.shape().unwrap_or_default();
        let axis_names = Vec::from_iter(dims.iter().map(size_name));
        Self {
            port: port.clone(),
            name: c_text(port.name().unwrap_or_default()),
            shape: dims.iter().map(size).collect(),
            axis_name_pointers: axis_names
                .iter()
                .map(|name| name.as_ptr().cast_mut().into())
                .collect(),
            _axis_names: axis_names,
        }
    }

    fn lend(&self) -> NervurePort {
        let qparams = self.port.quantisation();
        NervurePort {
            name: self.name.as_ptr(),
            dtype: self.port.dtype().map_or(NERVURE_OTHER, number_of),
            rank: self.port.shape().map_or(-1, |dims| dims.len() as i32),
            shape: self.shape.as_ptr(),
            scale_count: qparams.map_or(0, |q| q.scales.len()),
            scale_axis: qparams.map_or(0, |q| q.axis),
            scales: qparams.map_or(std::ptr::null(), |q| q.scales.as_ptr()),
            zero_points: qparams.map_or(std::ptr::null(), |q| q.zero_points.as_ptr()),
            axis_names: self.axis_name_pointers.as_ptr().cast(),
        }
    }
}

fn ports(loaded: &Loaded, side: NervureSide) -> Outcome<&[Description]> {
    match side {
        NERVURE_INPUTS | NERVURE_OUTPUTS | NERVURE_VARIABLES => Ok(&loaded.ports[side as usize]),
        _ => Err(invalid(format_args!("{side} isn't a side of a model"))),
    }
}

/// Counts a model's inputs, outputs or variables.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_model_port_count(
    model: NervureModel,
    side: NervureSide,
    count: Option<&mut MaybeUninit<usize>>,
) -> NervureStatus {
    guard(|| put(count, MODELS.read(model.id, |loaded| Ok(ports(loaded, side)?.len()))?))
}

/// Describes one of a model's inputs, outputs or variables, in the fields before `axis_names`. In C and C++,
/// a macro makes this a call of `nervure_model_port_sized`, with all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_model_port(
    model: NervureModel,
    side: NervureSide,
    position: usize,
    port: *mut NervurePort,
) -> NervureStatus {
    // SAFETY: passed on to the caller.
    unsafe { nervure_model_port_sized(model, side, position, port, NervurePort::FIRST_BYTES) }
}

/// As `nervure_model_port`, for a struct of `port_bytes` bytes. Fields that this library lacks become zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_model_port_sized(
    model: NervureModel,
    side: NervureSide,
    position: usize,
    port: *mut NervurePort,
    port_bytes: usize,
) -> NervureStatus {
    let describe = |loaded: &Loaded| {
        let all = ports(loaded, side)?;
        all.get(position).map(Description::lend).ok_or_else(|| {
            let message = format!("there is no port at position {position} of {}", all.len());
            Failure::new(NERVURE_UNKNOWN_KEY, message)
        })
    };
    guard(|| {
        let description = MODELS.read(model.id, describe)?;
        // SAFETY: the header's conditions.
        unsafe { Room::new(port, port_bytes) }.map(|room| room.fill(description))
    })
}
