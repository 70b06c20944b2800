//! A run that can outlast a frame.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bevy_ecs::prelude::*;

use super::Budget;
use super::budget::Allowance;
use crate::session::Bounds;
use crate::{AxisKey, Error, Inputs, Outputs, Result, Session, Tensor};

/// A session with a run that can pause. It keeps a copy of its inputs, since a borrow can't outlive
/// a frame, and reuses those buffers from one run to the next.
#[derive(Component, Debug)]
pub struct Request {
    session: Session,
    inputs: Vec<Tensor>,
    state: State,
}

#[derive(Debug)]
enum State {
    Idle,
    /// Submitted, with its ticket in the queue.
    Pending(u64),
    Finished,
    Failed(Error),
}

impl Request {
    /// A request with nothing to do yet.
    pub fn new(session: Session) -> Self {
        let ports = &session.model().0.inputs;
        let inputs = vec![Tensor::default(); ports.all.len() + ports.optional.len()];
        Self { session, inputs, state: State::Idle }
    }

    /// As [`Session::reserve`], for its copies of the inputs too. It drops any run or result.
    pub fn reserve(&mut self, max_rows: usize) -> Result<()> {
        self.state = State::Idle;
        self.session.reserve_with(Bounds::Rows(max_rows), &mut self.inputs)
    }

    /// As [`Session::reserve_sizes`], for its copies of the inputs too. It drops any run or result.
    pub fn reserve_sizes(
        &mut self,
        bounds: impl IntoIterator<Item = (impl AxisKey, usize)>,
    ) -> Result<()> {
        self.state = State::Idle;
        self.session.reserve_sizes_with(bounds, &mut self.inputs)
    }

    /// Copies some inputs, and joins the back of the queue. It drops any earlier run or result.
    pub fn submit(&mut self, inputs: impl Inputs) -> Result<()> {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        self.state = State::Idle;
        self.session.submit(inputs, &mut self.inputs)?;
        self.state = State::Pending(NEXT_TICKET.fetch_add(1, Relaxed));
        Ok(())
    }

    /// Whether a run has been submitted and hasn't ended.
    pub fn is_pending(&self) -> bool {
        self.ticket().is_some()
    }

    /// How the last run ended, once it has.
    pub fn result(&self) -> Option<Result<&Outputs>> {
        match &self.state {
            State::Idle | State::Pending(_) => None,
            State::Finished => Some(Ok(self.session.outputs())),
            State::Failed(error) => Some(Err(error.clone())),
        }
    }

    /// Works on a pending run without any world, and then gives [`Self::result`].
    pub fn advance(&mut self, budget: &Budget) -> Option<Result<&Outputs>> {
        if self.is_pending() {
            self.spend(&mut budget.start());
        }
        self.result()
    }

    /// The session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The session, to set its seed or streams. It drops any run or result.
    pub fn session_mut(&mut self) -> &mut Session {
        self.state = State::Idle;
        &mut self.session
    }

    pub(super) fn ticket(&self) -> Option<u64> {
        if let State::Pending(ticket) = self.state { Some(ticket) } else { None }
    }

    pub(super) fn spend(&mut self, allowance: &mut Allowance) {
        match allowance.pace(|control| self.session.resume(&self.inputs, control)) {
            Ok(false) => {}
            Ok(true) => self.state = State::Finished,
            Err(error) => self.state = State::Failed(error),
        }
    }
}
