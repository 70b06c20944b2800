//! Running a session: at one go, or within a budget.

use std::mem::MaybeUninit;

use nervure::ecs::Request;
use nervure::{Model, OutputBuffer, Outputs, Port, TensorView};

use crate::budget::NervureBudget;
use crate::foreign::{overlap, slice, slice_mut, span, target};
use crate::session::{Loans, NervureSession, Running};
use crate::status::{NervureStatus, Outcome, invalid};
use crate::tensor::{NervureBuffer, NervureTensor, dtype_of, find_input, find_output};

/// Empties a list, and keeps its memory for items of another lifetime.
fn recycled<A, B>(list: &mut Vec<A>) -> Vec<B> {
    std::mem::take(list).into_iter().filter_map(|_| None).collect()
}

/// The parts of a session that a run uses while its inputs borrow the model's ports.
struct Run<'a> {
    model: &'a Model,
    request: &'a mut Request,
    loans: &'a mut Loans,
    buffers: &'a mut Vec<(usize, OutputBuffer<'static>)>,
}

/// Calls `work` with views of the caller's inputs, each paired with its port. A position wouldn't do,
/// since none names an optional input.
///
/// # Safety
///
/// The header's conditions hold for each of them.
#[inline]
unsafe fn with_inputs<R>(
    live: &mut Running,
    given: &[NervureTensor],
    work: impl FnOnce(Run<'_>, &[(&Port, TensorView<'_>)]) -> Outcome<R>,
) -> Outcome<R> {
    live.loans.end(given.iter().map(NervureTensor::span))?;
    let Running { model, request, loans, buffers, .. } = live;
    let (mut inputs, model) = (recycled(&mut live.inputs), &*model);
    let listed = given.iter().enumerate().try_for_each(|(position, tensor)| {
        // SAFETY: passed on to the caller.
        unsafe {
            let port = find_input(model, tensor.name, position)?;
            inputs.push((port, tensor.view(port)?));
        }
        Ok(())
    });
    let result = listed.and_then(|()| work(Run { model, request, loans, buffers }, &inputs));
    live.inputs = recycled(&mut inputs);
    result
}

/// Points each tensor that is wanted at the output that it names.
///
/// # Safety
///
/// The header's conditions hold for the list and its names.
#[inline]
unsafe fn lend_outputs(
    model: &Model,
    loans: &mut Loans,
    outputs: &Outputs,
    wanted: *mut NervureTensor,
    count: usize,
) -> Outcome {
    // SAFETY: passed on to the caller. The run is over, so the list may be that of the inputs.
    let wanted = unsafe { slice_mut("the outputs", wanted, count)? };
    wanted.iter_mut().enumerate().try_for_each(|(position, tensor)| {
        // SAFETY: passed on to the caller.
        let port = unsafe { find_output(model, tensor.name, position)? };
        loans.lend(tensor, port, outputs.get(port)?)
    })
}

/// Checks that each output that is wanted exists, before a run changes any state.
///
/// # Safety
///
/// As for [`lend_outputs`].
unsafe fn check_names(model: &Model, wanted: *mut NervureTensor, count: usize) -> Outcome {
    // SAFETY: passed on to the caller.
    unsafe {
        for (position, tensor) in slice("the outputs", wanted, count)?.iter().enumerate() {
            find_output(model, tensor.name, position)?;
        }
    }
    Ok(())
}

/// Runs a model, and points each of `outputs` at the result that it names. Set only the name of
/// each, and zero the rest. The results belong to the session, and last until it next runs,
/// reserves or has its state set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_run(
    session: NervureSession,
    inputs: *const NervureTensor,
    input_count: usize,
    outputs: *mut NervureTensor,
    output_count: usize,
) -> NervureStatus {
    // SAFETY: the header's conditions.
    session.with(|live| unsafe {
        check_names(&live.model, outputs, output_count)?;
        with_inputs(live, slice("the inputs", inputs, input_count)?, |live, inputs| {
            let results = live.request.session_mut().run(inputs)?;
            lend_outputs(live.model, live.loans, results, outputs, output_count)
        })
    })
}

/// Runs a model, and writes the outputs that you want straight into your own buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_run_into(
    session: NervureSession,
    inputs: *const NervureTensor,
    input_count: usize,
    outputs: *const NervureBuffer,
    output_count: usize,
) -> NervureStatus {
    // SAFETY: the header's conditions, and no buffer overlaps anything else.
    session.with(|live| unsafe {
        let given = slice("the inputs", inputs, input_count)?;
        let wanted = slice("the outputs", outputs, output_count)?;
        let spans = || wanted.iter().map(|buffer| span(buffer.data, buffer.bytes));
        for (position, room) in spans().enumerate() {
            let mut others = spans().take(position).chain(given.iter().map(NervureTensor::span));
            if others.any(|other| overlap(&other, &room)) {
                return Err(invalid(format_args!("buffer {position} overlaps another argument")));
            }
        }
        live.loans.end(spans().chain(given.iter().map(NervureTensor::span)))?;
        with_inputs(live, given, |live, inputs| {
            let (mut buffers, model) = (recycled(live.buffers), live.model);
            let result = wanted.iter().enumerate().try_for_each(|(position, buffer)| {
                let port = find_output(model, buffer.name, position)?;
                let room = slice_mut("a buffer", buffer.data.cast(), buffer.bytes)?;
                let room = OutputBuffer::from_bytes(dtype_of(buffer.dtype)?, room);
                buffers.push((port.position(), room.map_err(|error| error.context(port))?));
                Ok(())
            });
            let run = |()| Ok(live.request.session_mut().run_into(inputs, buffers.drain(..))?);
            let result = result.and_then(run);
            *live.buffers = recycled(&mut buffers);
            result
        })
    })
}

/// Copies some inputs for a run that can outlast a frame. Any call that changes the session drops it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_submit(
    session: NervureSession,
    inputs: *const NervureTensor,
    input_count: usize,
) -> NervureStatus {
    // SAFETY: the header's conditions.
    session.with(|live| unsafe {
        let given = slice("the inputs", inputs, input_count)?;
        with_inputs(live, given, |live, inputs| Ok(live.request.submit(inputs)?))
    })
}

/// Goes on with the run that was submitted. Once it is finished, `outputs` are as for a plain run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_advance(
    session: NervureSession,
    budget: NervureBudget,
    outputs: *mut NervureTensor,
    output_count: usize,
    is_finished: Option<&mut MaybeUninit<bool>>,
) -> NervureStatus {
    session.with(|live| {
        let (is_finished, budget) = (target(is_finished)?, budget.checked()?);
        let is_pending = live.request.is_pending();
        if !is_pending && live.request.result().is_none() {
            return Err(invalid("no run has been submitted"));
        }
        if is_pending {
            live.loans.end(std::iter::empty())?;
        }
        let results = live.request.advance(&budget).transpose()?;
        if let Some(results) = results {
            // SAFETY: the header's conditions.
            unsafe { lend_outputs(&live.model, &mut live.loans, results, outputs, output_count)? }
        }
        is_finished.write(results.is_some());
        Ok(())
    })
}
