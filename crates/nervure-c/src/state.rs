//! A session's recurrent and random state.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use nervure::Stream;

use crate::foreign::{put, slice, text};
use crate::session::NervureSession;
use crate::status::{NervureStatus, invalid};
use crate::tensor::{NERVURE_OTHER, NervureTensor, find_input};

/// One row's or agent's place in the random numbers. Equal streams draw equal numbers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureStream {
    /// Which stream it is.
    pub id: u64,
    /// How many runs it has been through.
    pub step: u64,
}

/// Feeds each run's `output` back as the next run's `input`, which starts as zeros, or empty if its
/// length is open. Runs then leave that input out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_feed_back(
    session: NervureSession,
    output: *const c_char,
    input: *const c_char,
) -> NervureStatus {
    session.with(|live| {
        // SAFETY: the header's conditions.
        let (output, input) = unsafe { (text("a name", output)?, text("a name", input)?) };
        Ok(live.request.session_mut().feed_back(output, input)?)
    })
}

/// Points `state` at what the next run will feed the input or the variable that it names. It lasts as
/// an output does. Before the first run and after a reset, it gets the type NERVURE_OTHER and no data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_state(
    session: NervureSession,
    state: Option<&mut NervureTensor>,
) -> NervureStatus {
    session.with(|live| {
        let state = state.ok_or_else(|| invalid("the pointer to the state is null"))?;
        // SAFETY: the header's conditions.
        let port = unsafe { find_input(&live.model, state.name, 0)? };
        if let Some(value) = live.request.session().state(port)? {
            return live.loans.lend(state, port, value);
        }
        (state.dtype, state.rank, state.bytes) = (NERVURE_OTHER, 0, 0);
        (state.shape, state.data) = (std::ptr::null(), std::ptr::null());
        Ok(())
    })
}

/// Copies what the next run is to feed the input or the variable that `state` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_set_state(
    session: NervureSession,
    state: Option<&NervureTensor>,
) -> NervureStatus {
    session.with(|live| {
        let state = state.ok_or_else(|| invalid("the pointer to the state is null"))?;
        // SAFETY: the header's conditions.
        let port = unsafe { find_input(&live.model, state.name, 0)? };
        live.loans.end([state.span()].into_iter())?;
        // SAFETY: likewise, and it isn't the memory that it is copied to.
        Ok(live.request.session_mut().set_state(port, unsafe { state.view(port)? })?)
    })
}

/// Resets every state to zeros, and every variable to its initial value.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_reset_state(session: NervureSession) -> NervureStatus {
    session.with(|live| {
        live.request.session_mut().reset_state();
        Ok(())
    })
}

/// Chooses the random numbers that the model draws, and the step to go on from. Both start as 0.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_set_seed(
    session: NervureSession,
    seed: u64,
    step: u64,
) -> NervureStatus {
    session.with(|live| {
        live.request.session_mut().set_seed(seed);
        live.request.session_mut().set_step(step);
        Ok(())
    })
}

/// Gives the step, which rises by one with each run that finishes.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_step(
    session: NervureSession,
    step: Option<&mut MaybeUninit<u64>>,
) -> NervureStatus {
    session.with(|live| put(step, live.request.session().step()))
}

/// Gives each row a random stream. By default a row's stream is its index, at the session's step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_set_streams(
    session: NervureSession,
    streams: *const NervureStream,
    count: usize,
) -> NervureStatus {
    session.with(|live| {
        // SAFETY: the header's conditions.
        let streams = unsafe { slice("the streams", streams, count)? };
        let streams = streams.iter().map(|stream| Stream::new(stream.id, stream.step));
        live.request.session_mut().set_streams(streams);
        Ok(())
    })
}
