//! Making sessions, and what they keep so that a warm call allocates nothing.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ops::Range;

use nervure::ecs::Request;
use nervure::{AxisKey, Model, OutputBuffer, Port, Tensor, TensorView};

use crate::foreign::{overlap, slice, target, text};
use crate::handles::Table;
use crate::model::NervureModel;
use crate::status::{NervureStatus, Outcome, guard, invalid};
use crate::tensor::NervureTensor;

/// The memory, the outputs and the state of one run at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureSession {
    /// Opaque.
    pub id: u64,
}

pub struct Running {
    pub model: Model,
    pub request: Request,
    pub loans: Loans,
    /// Scratch lists, which are empty between calls.
    pub inputs: Vec<(&'static Port, TensorView<'static>)>,
    pub buffers: Vec<(usize, OutputBuffer<'static>)>,
}

/// The ranges of the session's memory that the caller has pointers into, and so could pass back.
pub struct Loans(Vec<Range<usize>>);

static SESSIONS: Table<Running> = Table::new("session");

impl NervureSession {
    #[inline]
    pub fn with(self, work: impl FnOnce(&mut Running) -> Outcome) -> NervureStatus {
        guard(|| SESSIONS.change(self.id, work))
    }
}

impl Loans {
    pub fn lend(&mut self, lent: &mut NervureTensor, port: &Port, tensor: &Tensor) -> Outcome {
        lent.point_at(port, tensor)?;
        if !self.0.contains(&lent.span()) {
            self.0.push(lent.span());
        }
        Ok(())
    }

    /// Ends the loans before a call writes over them. It is an error if an argument overlaps one.
    pub fn end(&mut self, mut given: impl Iterator<Item = Range<usize>>) -> Outcome {
        if given.any(|given| self.0.iter().any(|lent| overlap(lent, &given))) {
            return Err(invalid(
                "an argument is the session's own memory: copy it, or feed it back",
            ));
        }
        self.0.clear();
        Ok(())
    }
}

/// Starts a session. Make one for each thread.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_create(
    model: NervureModel,
    session: Option<&mut MaybeUninit<NervureSession>>,
) -> NervureStatus {
    guard(|| {
        let model = model.get()?;
        let (inputs, outputs) = (model.inputs().len(), model.outputs().len());
        let running = Running {
            request: Request::new(model.session()),
            loans: Loans(Vec::with_capacity(inputs + outputs + model.variables().len())),
            inputs: Vec::with_capacity(inputs),
            buffers: Vec::with_capacity(outputs),
            model,
        };
        target(session)?.write(NervureSession { id: SESSIONS.insert(running)? });
        Ok(())
    })
}

/// Compiles and allocates now, so that no run of up to `max_rows` rows does.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_reserve(
    session: NervureSession,
    max_rows: usize,
) -> NervureStatus {
    session.with(|live| {
        live.loans.end(std::iter::empty())?;
        Ok(live.request.reserve(max_rows)?)
    })
}

/// The largest size that an open axis will have.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureBound {
    /// The model's name for the axis, or with `is_of_input` the input's name.
    pub name: *const c_char,
    /// Whether the bound is for one axis of an input, rather than for every axis with a name.
    pub is_of_input: bool,
    /// With `is_of_input`, the position of that axis.
    pub axis: usize,
    /// The bound.
    pub most: usize,
}

/// Compiles and allocates now, so that no run within some bounds does. It is an error, which names the
/// node, if a node pins one of those axes or data decides a size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_session_reserve_sizes(
    session: NervureSession,
    bounds: *const NervureBound,
    bound_count: usize,
) -> NervureStatus {
    session.with(|live| {
        live.loans.end(std::iter::empty())?;
        let mut named = Vec::new();
        // SAFETY: the header's conditions.
        for bound in unsafe { slice("the bounds", bounds, bound_count)? } {
            // SAFETY: the header's conditions.
            let name = unsafe { text("a name", bound.name)? };
            let key: Box<dyn AxisKey> =
                if bound.is_of_input { Box::new((name, bound.axis)) } else { Box::new(name) };
            named.push((key, bound.most));
        }
        Ok(live.request.reserve_sizes(named)?)
    })
}

/// Frees a session.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_session_destroy(session: NervureSession) -> NervureStatus {
    guard(|| SESSIONS.remove(session.id))
}
