//! How much one call may do.

use std::time::Duration;

use nervure::ecs::Budget;

use crate::status::{Outcome, invalid};

/// What a budget is counted in.
pub type NervureUnit = i32;

/// No limit: all work runs to its end.
pub const NERVURE_UNLIMITED: NervureUnit = 0;
/// Time.
pub const NERVURE_NANOSECONDS: NervureUnit = 1;
/// Work, which runs out at the same point on any machine. A core does some 30 million in a millisecond.
pub const NERVURE_MULTIPLY_ADDS: NervureUnit = 2;

/// How much one call may do. It always does a little, so runs finish.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureBudget {
    /// What it is counted in.
    pub unit: NervureUnit,
    /// How many of that unit.
    pub amount: u64,
}

impl NervureBudget {
    pub fn checked(self) -> Outcome<Budget> {
        match self.unit {
            NERVURE_UNLIMITED => Ok(Budget::UNLIMITED),
            NERVURE_NANOSECONDS => Ok(timed(Duration::from_nanos(self.amount))),
            NERVURE_MULTIPLY_ADDS => Ok(Budget::work(self.amount)),
            unit => Err(invalid(format_args!("{unit} isn't the unit of a budget"))),
        }
    }
}

fn timed(time: Duration) -> Budget {
    cfg_select! {
        all(target_family = "wasm", target_os = "unknown") => {
            Budget::time(time).with_clock(crate::web::clock)
        }
        _ => Budget::time(time),
    }
}
