//! Crowds, each in a world of its own.

use std::ffi::c_void;
use std::mem::{MaybeUninit, offset_of};

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Crowd, FrameNumber, Wiring, run_models};

use crate::agent::NervureAgent;
use crate::budget::NervureBudget;
use crate::foreign::{array, put, target};
use crate::growing::{self, Growing, Room};
use crate::handles::Table;
use crate::model::NervureModel;
use crate::status::{NervureStatus, Outcome, guard, invalid};
use crate::wiring::{NervureWiring, Record, Records};

/// A model that decides for many agents, in batches and within a budget.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureCrowd {
    /// Opaque.
    pub id: u64,
}

/// What a crowd did in one frame.
#[repr(C)]
pub struct NervureReport {
    /// The agents that got a decision.
    pub served: usize,
    /// The agents that got an error instead, and whose records and states are as they were.
    pub failed: usize,
    /// The first agent that failed, or all zeros.
    pub first_failure: NervureAgent,
    /// The most frames by which a decision was late, counting the first agent that is still waiting.
    pub longest_wait: u64,
}

/// cbindgen:ignore
// SAFETY: it has only numbers.
unsafe impl Growing for NervureReport {
    const NAME: &str = "the report";
    const FIRST_BYTES: usize = offset_of!(Self, longest_wait) + size_of::<u64>();
}

pub struct Hosted {
    pub world: World,
    pub crowd: Entity,
    /// An upper bound on the positions of the agents' records.
    pub last_record: Option<usize>,
    /// The buffer that an agent is serialised into, before it is copied to the caller.
    pub saved: Vec<u8>,
    wiring: Wiring,
    records: Records,
    places: QueryState<&'static Record>,
}

static CROWDS: Table<Hosted> = Table::new("crowd");

impl NervureCrowd {
    pub fn with(self, work: impl FnOnce(&mut Hosted) -> Outcome) -> NervureStatus {
        guard(|| CROWDS.change(self.id, work))
    }
}

impl Hosted {
    fn ensure_covered(&mut self, count: usize) -> Outcome {
        if self.last_record >= Some(count) {
            self.last_record = self.places.iter(&self.world).map(|&Record(at)| at).max();
        }
        self.last_record.filter(|&last| last >= count).map_or(Ok(()), |last| {
            Err(invalid(format_args!("an agent has record {last}, but there are only {count}")))
        })
    }
}

/// Checks a wiring against a model, and compiles for any number of agents. It reads the fields up to `seed`.
/// In C and C++, a macro makes this a call of `nervure_crowd_create_sized`, with all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_crowd_create(
    model: NervureModel,
    wiring: *const NervureWiring,
    crowd: Option<&mut MaybeUninit<NervureCrowd>>,
) -> NervureStatus {
    // SAFETY: passed on to the caller.
    unsafe { nervure_crowd_create_sized(model, wiring, crowd, NervureWiring::FIRST_BYTES) }
}

/// As `nervure_crowd_create`, for a struct of `wiring_bytes` bytes. Fields that this library lacks must be zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_crowd_create_sized(
    model: NervureModel,
    wiring: *const NervureWiring,
    crowd: Option<&mut MaybeUninit<NervureCrowd>>,
    wiring_bytes: usize,
) -> NervureStatus {
    guard(|| {
        // SAFETY: the header's conditions.
        let wiring = unsafe { growing::read(wiring, wiring_bytes)? };
        // SAFETY: the header's conditions, and only `nervure_crowd_run` runs the world.
        let ((wiring, records), mut world) = (unsafe { wiring.translate()? }, World::new());
        world.init_resource::<Budget>();
        world.init_resource::<FrameNumber>();
        let entity = world.spawn(Crowd::new(&model.get()?, &wiring)?).id();
        let (places, saved) = (world.query(), Vec::new());
        let hosted =
            Hosted { world, crowd: entity, last_record: None, saved, wiring, records, places };
        target(crowd)?.write(NervureCrowd { id: CROWDS.insert(hosted)? });
        Ok(())
    })
}

/// Does one frame's work: serves the agents that have waited longest, until the budget is spent.
///
/// It touches only the records of those that it serves. `report` may be null, and gets the fields up to
/// `longest_wait`. In C and C++, a macro makes this a call of `nervure_crowd_run_sized`, with all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_crowd_run(
    crowd: NervureCrowd,
    records: *mut c_void,
    record_count: usize,
    budget: NervureBudget,
    report: *mut NervureReport,
) -> NervureStatus {
    let bytes = NervureReport::FIRST_BYTES;
    // SAFETY: passed on to the caller.
    unsafe { nervure_crowd_run_sized(crowd, records, record_count, budget, report, bytes) }
}

/// As `nervure_crowd_run`, for a struct of `report_bytes` bytes. Fields that this library lacks become zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_crowd_run_sized(
    crowd: NervureCrowd,
    records: *mut c_void,
    record_count: usize,
    budget: NervureBudget,
    report: *mut NervureReport,
    report_bytes: usize,
) -> NervureStatus {
    crowd.with(|hosted| {
        // SAFETY: the header's conditions.
        let report =
            (!report.is_null()).then(|| unsafe { Room::new(report, report_bytes) }).transpose()?;
        let bytes = record_count.saturating_mul(hosted.records.stride);
        hosted.records.set(array::<u8>("the records", records.cast(), bytes)?.cast());
        hosted.ensure_covered(record_count)?;
        *hosted.world.resource_mut() = budget.checked()?;
        run_models(&mut hosted.world);
        // This is the upkeep that an app would do between frames.
        hosted.world.clear_trackers();
        hosted.world.check_change_ticks();

        let done = hosted.world.get::<Crowd>(hosted.crowd).expect("it is never despawned").report();
        let first = done.first_failure.as_ref().map(|&(agent, _)| NervureAgent::of(crowd, agent));
        if let Some(report) = report {
            report.fill(NervureReport {
                served: done.served,
                failed: done.failed,
                first_failure: first.unwrap_or(NervureAgent { crowd: 0, id: 0 }),
                longest_wait: done.longest_wait,
            });
        }
        Ok(())
    })
}

/// Gives the number of its next frame, which counts up from 0. Save it with the agents.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_crowd_frame(
    crowd: NervureCrowd,
    frame: Option<&mut MaybeUninit<u64>>,
) -> NervureStatus {
    crowd.with(|hosted| put(frame, hosted.world.resource::<FrameNumber>().0))
}

/// Sets the number of its next frame, as when its agents are loaded.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_crowd_set_frame(crowd: NervureCrowd, frame: u64) -> NervureStatus {
    crowd.with(|hosted| {
        hosted.world.insert_resource(FrameNumber(frame));
        Ok(())
    })
}

/// Frees the memory that the crowd keeps for its largest population so far. Some of it is freed
/// only in the next frame, which allocates again for the agents that remain.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_crowd_shrink(crowd: NervureCrowd) -> NervureStatus {
    crowd.with(|Hosted { world, crowd, .. }| {
        world.get_mut::<Crowd>(*crowd).expect("it is never despawned").shrink_to_fit();
        Ok(())
    })
}

/// Swaps in another model, wired in the same way. Agents keep each state that has the same name and
/// size there. If it fails, the old model stays.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_crowd_set_model(
    crowd: NervureCrowd,
    model: NervureModel,
) -> NervureStatus {
    crowd.with(|hosted| {
        let compiled = Crowd::new(&model.get()?, &hosted.wiring)?;
        hosted.world.entity_mut(hosted.crowd).insert(compiled);
        Ok(())
    })
}

/// Frees a crowd and its agents.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_crowd_destroy(crowd: NervureCrowd) -> NervureStatus {
    guard(|| CROWDS.remove(crowd.id))
}
