//! The members of a crowd.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use nervure::Stream;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Cadence, Crowd};

use crate::crowd::{Hosted, NervureCrowd};
use crate::foreign::{array, put, slice, target};
use crate::state::NervureStream;
use crate::status::{Failure, NERVURE_OK, NERVURE_STALE, NervureStatus, Outcome, invalid};
use crate::wiring::Record;

/// A member of a crowd. Using it counts as using the crowd.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NervureAgent {
    /// Opaque.
    pub crowd: u64,
    /// Opaque.
    pub id: u64,
}

impl NervureAgent {
    pub fn of(crowd: NervureCrowd, entity: Entity) -> Self {
        Self { crowd: crowd.id, id: entity.to_bits() }
    }

    fn with_entity(self, work: impl FnOnce(&mut Hosted, Entity) -> Outcome) -> NervureStatus {
        NervureCrowd { id: self.crowd }.with(|hosted| {
            let stale = || Failure::new(NERVURE_STALE, "the agent was destroyed, or never made");
            let entity = Entity::try_from_bits(self.id);
            let entity = entity.filter(|&entity| hosted.world.get::<Agent>(entity).is_some());
            work(hosted, entity.ok_or_else(stale)?)
        })
    }

    fn read(self, work: impl FnOnce(&Agent) -> Outcome) -> NervureStatus {
        self.with_entity(|hosted, entity| {
            work(hosted.world.get(entity).expect("it was just found"))
        })
    }

    fn change(self, work: impl FnOnce(&mut Agent) -> Outcome) -> NervureStatus {
        self.with_entity(|hosted, entity| {
            work(&mut hosted.world.get_mut::<Agent>(entity).expect("it was just found"))
        })
    }

    fn set(self, work: impl FnOnce(&mut Agent)) -> NervureStatus {
        self.change(|agent| {
            work(agent);
            Ok(())
        })
    }
}

/// Adds an agent that decides every frame, and whose record is at this position in your array.
///
/// The `id` chooses its random stream. Give each agent its own, and the same one on every machine.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_create(
    crowd: NervureCrowd,
    id: u64,
    record: usize,
    agent: Option<&mut MaybeUninit<NervureAgent>>,
) -> NervureStatus {
    crowd.with(|hosted| {
        let agent = target(agent)?;
        hosted.last_record = hosted.last_record.max(Some(record));
        let entity = hosted.world.spawn((Agent::new(hosted.crowd, id), Record(record))).id();
        agent.write(NervureAgent::of(crowd, entity));
        Ok(())
    })
}

/// Says that the agent's record has moved, as when the last record of an array fills a gap.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_set_record(agent: NervureAgent, record: usize) -> NervureStatus {
    agent.with_entity(|hosted, entity| {
        hosted.last_record = hosted.last_record.max(Some(record));
        hosted.world.entity_mut(entity).insert(Record(record));
        Ok(())
    })
}

/// Makes the agent decide once every `frames` frames, or only on request if that is 0.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_set_cadence(agent: NervureAgent, frames: u32) -> NervureStatus {
    let cadence = if frames == 0 { Cadence::OnDemand } else { Cadence::Every(frames) };
    agent.set(|agent| agent.set_cadence(cadence))
}

/// Makes the agent decide once in `frames` frames: whenever the frame's number and its id are equal
/// modulo `frames`. Consecutive ids are therefore spread evenly over the frames.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_set_staggered(agent: NervureAgent, frames: u32) -> NervureStatus {
    agent.set(|agent| agent.set_cadence(Cadence::Staggered(frames)))
}

/// Gives it a head start of that many frames in the queue.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_set_priority(agent: NervureAgent, frames: u16) -> NervureStatus {
    agent.set(|agent| agent.set_priority(frames))
}

/// Asks for a decision as soon as the budget allows.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_request(agent: NervureAgent) -> NervureStatus {
    agent.set(Agent::request)
}

/// Returns the error of the agent's last turn, if that gave no decision.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_check(agent: NervureAgent) -> NervureStatus {
    agent.read(|agent| agent.error().map_or(Ok(()), |error| Err(error.clone().into())))
}

/// Gives its random stream, whose step counts its decisions.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_stream(
    agent: NervureAgent,
    stream: Option<&mut MaybeUninit<NervureStream>>,
) -> NervureStatus {
    agent.read(|agent| {
        let current = agent.stream();
        put(stream, NervureStream { id: current.id(), step: current.step() })
    })
}

/// Moves it to another random stream, or to another step of the same stream.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_set_stream(
    agent: NervureAgent,
    stream: NervureStream,
) -> NervureStatus {
    agent.set(|agent| agent.set_stream(Stream::new(stream.id, stream.step)))
}

/// Gives the size of its states, and copies them to `data` unless that is null. They are in the order
/// that they were wired, and then come the model's variables. A new agent has no bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_agent_state(
    agent: NervureAgent,
    data: *mut c_void,
    capacity: usize,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> NervureStatus {
    // SAFETY: the header's conditions.
    agent.read(|agent| unsafe { give("the state", agent.state(), data, capacity, bytes) })
}

/// Gives the size of `source`, and copies it to `data` unless that is null.
///
/// # Safety
///
/// Unless `data` is null, it must have room for `capacity` bytes.
unsafe fn give(
    what: &str,
    source: &[u8],
    data: *mut c_void,
    capacity: usize,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> Outcome {
    let (bytes, len) = (target(bytes)?, source.len());
    if !data.is_null() {
        if capacity < len {
            return Err(invalid(format_args!("{what} has {len} bytes, not {capacity}")));
        }
        let room = array::<u8>(what, data.cast(), len)?;
        // SAFETY: the caller vouches for the room.
        unsafe { source.as_ptr().copy_to(room.cast(), len) };
    }
    bytes.write(len);
    Ok(())
}

/// Sets its states, as from a saved game. A size of 0 resets them. With the wrong size, its turns fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_agent_set_state(
    agent: NervureAgent,
    data: *const c_void,
    bytes: usize,
) -> NervureStatus {
    agent.change(|agent| {
        // SAFETY: the header's conditions.
        agent.set_state(unsafe { slice("the state", data.cast(), bytes)? });
        Ok(())
    })
}

/// Gives the size of a snapshot of it, and copies that to `data` unless it is null. The size may change
/// with each frame.
///
/// A snapshot holds all but the record: the id, cadence, priority, states, place in the queue, and any run
/// that a budget of multiply-adds has paused. It is the same on every target, and every later release
/// loads it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_agent_save(
    agent: NervureAgent,
    data: *mut c_void,
    capacity: usize,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> NervureStatus {
    agent.with_entity(|Hosted { world, saved, .. }, entity| {
        saved.clear();
        world.get::<Agent>(entity).expect("it was just found").write_bytes(saved);
        // SAFETY: the header's conditions.
        unsafe { give("the snapshot", saved, data, capacity, bytes) }
    })
}

/// Restores the agent from a snapshot, made in this process or another. It keeps its record.
/// Damaged bytes, or those of another model, are an error and change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nervure_agent_load(
    agent: NervureAgent,
    data: *const c_void,
    bytes: usize,
) -> NervureStatus {
    agent.with_entity(|Hosted { world, crowd, .. }, entity| {
        // SAFETY: the header's conditions.
        let loaded =
            Agent::from_bytes(*crowd, unsafe { slice("the snapshot", data.cast(), bytes)? })?;
        world.get::<Crowd>(*crowd).expect("it is never despawned").check(&loaded)?;
        *world.get_mut::<Agent>(entity).expect("it was just found") = loaded;
        Ok(())
    })
}

/// Removes an agent, even in the middle of its decision.
#[unsafe(no_mangle)]
pub extern "C" fn nervure_agent_destroy(agent: NervureAgent) -> NervureStatus {
    if (agent.crowd, agent.id) == (0, 0) {
        return NERVURE_OK;
    }
    agent.with_entity(|hosted, entity| {
        hosted.world.despawn(entity);
        Ok(())
    })
}
