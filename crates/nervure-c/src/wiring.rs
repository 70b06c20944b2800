//! How a model connects to the fields of the caller's records.

use std::ffi::c_char;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use nervure::ecs::Wiring;
use nervure::ecs::bevy_ecs::{self, prelude::*};

use crate::foreign::{slice, text};
use crate::growing::Growing;
use crate::status::{Outcome, invalid};
use crate::tensor::NervureTensor;

/// A field of each agent's record, which holds the agent's row of one port, byte for byte.
#[repr(C)]
pub struct NervureField {
    /// The name of the input or the output.
    pub port: *const c_char,
    /// Where it starts in a record.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
}

/// An output that becomes each agent's next input, starting from zeros.
#[repr(C)]
pub struct NervureFeedback {
    /// The name of the output.
    pub output: *const c_char,
    /// The name of the input.
    pub input: *const c_char,
}

/// How a model connects to agents, each of which has a record in an array of yours.
#[repr(C)]
pub struct NervureWiring {
    /// The size of a record.
    pub record_bytes: usize,
    /// The fields that the model reads.
    pub inputs: *const NervureField,
    /// How many there are.
    pub input_count: usize,
    /// The fields that it writes. Other outputs aren't computed.
    pub outputs: *const NervureField,
    /// How many there are.
    pub output_count: usize,
    /// The states that the crowd keeps for each agent.
    pub states: *const NervureFeedback,
    /// How many there are.
    pub state_count: usize,
    /// Named inputs that are the same for every agent, in the shape that one agent would give.
    pub constants: *const NervureTensor,
    /// How many there are.
    pub constant_count: usize,
    /// Chooses the random numbers that the model draws.
    pub seed: u64,
}

/// cbindgen:ignore
// SAFETY: it has only numbers and raw pointers.
unsafe impl Growing for NervureWiring {
    const NAME: &str = "the wiring";
    const FIRST_BYTES: usize = offset_of!(Self, seed) + size_of::<u64>();
}

/// The position of an agent's record.
#[derive(Component)]
pub struct Record(pub usize);

/// The caller's array. It is set before each run of the crowd, and checked to cover every agent's
/// record.
#[derive(Clone)]
pub struct Records {
    start: Arc<AtomicPtr<u8>>,
    pub stride: usize,
}

impl Records {
    pub fn set(&self, start: *mut u8) {
        self.start.store(start, Relaxed);
    }

    fn field(&self, record: &Record, offset: usize) -> *mut u8 {
        self.start.load(Relaxed).wrapping_add(record.0 * self.stride + offset)
    }
}

impl NervureWiring {
    /// # Safety
    ///
    /// The header's conditions hold for it, and a crowd runs with it only while the records are set.
    pub unsafe fn translate(&self) -> Outcome<(Wiring, Records)> {
        let records = Records { start: Arc::default(), stride: self.record_bytes };
        let mut wiring = Wiring::new().seed(self.seed);
        // SAFETY: the caller vouches for the lists. Each field lies within its record, and a row has
        // its field's size.
        unsafe {
            for field in slice("the inputs", self.inputs, self.input_count)? {
                let (array, offset) = (records.clone(), field.offset);
                let read = move |record: &Record, row: &mut [u8]| {
                    array.field(record, offset).copy_to(row.as_mut_ptr(), row.len());
                };
                wiring = wiring.input_with(self.port(field)?, field.bytes, read);
            }
            for field in slice("the outputs", self.outputs, self.output_count)? {
                let (array, offset) = (records.clone(), field.offset);
                let write = move |record: &mut Record, row: &[u8]| {
                    array.field(record, offset).copy_from(row.as_ptr(), row.len());
                };
                wiring = wiring.output_with(self.port(field)?, field.bytes, write);
            }
            for state in slice("the states", self.states, self.state_count)? {
                wiring = wiring.state(text("a name", state.output)?, text("a name", state.input)?);
            }
            for constant in slice("the constants", self.constants, self.constant_count)? {
                let name = text("a constant's name", constant.name)?;
                wiring = wiring.constant(name, constant.view(name)?.to_tensor()?);
            }
        }
        Ok((wiring, records))
    }

    /// The name of a field's port, if the field lies within a record.
    unsafe fn port(&self, &NervureField { port, offset, bytes }: &NervureField) -> Outcome<&str> {
        // SAFETY: passed on to the caller.
        let (name, size) = (unsafe { text("a field's port", port)? }, self.record_bytes);
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            return Err(invalid(format_args!(
                "the field for `{name}` has {bytes} bytes from {offset} on, but a record has {size}"
            )));
        }
        Ok(name)
    }
}
