//! An agent as bytes. Every later release must read what this writes.
//!
//! Numbers are little-endian, and so are the elements of states and inputs. A list has a `u64` count.
//!
//! | Version 1 | |
//! |---|---|
//! | `NRVA`, `u16` | The version |
//! | `u8`, `u32` | The cadence: 0 every, 1 on demand, 2 staggered, and its frames |
//! | `u16`, `u8` | The priority, and whether it has asked |
//! | 3 × `u64` | Its id, its step, and the frame in which it is due |
//! | `u8`, then 3 × `u32` if that is 1 | Its model's fingerprint |
//! | A list of spans | Its states. A span is a `u8` element size and a list of bytes |
//! | `u8`, then 3 × `u64` and a list of spans if that is 1 | Its paused run |
//! | `u8`, then a list of bytes unless that is 0 | The kind and the message of its error |
//! | `u32` | The CRC-32 of all the above |

use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_tensor::{ensure, error};

use super::{Agent, AgentState, Cadence};
use crate::ecs::fingerprint::Fingerprint;
use crate::ecs::memory::{Memory, Progress};
use crate::ecs::state_layout::{Format, Span};
use crate::{Error, ErrorKind, Result, Stream};

const MAGIC: &[u8; 4] = b"NRVA";
const VERSION: u16 = 1;

/// Each is stored as its position here, plus 1.
const ERROR_KINDS: [ErrorKind; 7] = [
    ErrorKind::InvalidInput,
    ErrorKind::Io,
    ErrorKind::InvalidModel,
    ErrorKind::Unsupported,
    ErrorKind::UnknownKey,
    ErrorKind::Unplanned,
    ErrorKind::Limit,
];

/// Saved games and late joining.
impl<Role> Agent<Role> {
    /// Serialises the whole agent except its crowd's entity, as bytes that are the same on every
    /// target. They have a version, and every later release reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128 + self.state().len());
        self.write_bytes(&mut bytes);
        bytes
    }

    /// Appends what [`Self::to_bytes`] gives to a buffer.
    pub fn write_bytes(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        Writer(bytes).agent(&self.inner);
        let checksum = crc32fast::hash(&bytes[start..]);
        bytes.extend(checksum.to_le_bytes());
    }

    /// As [`Agent::from_bytes`], for a crowd that is wired to this role.
    pub fn from_bytes_in_role(crowd: Entity, bytes: &[u8]) -> Result<Self> {
        load(crowd, bytes).map(Self::of).map_err(|error| error.context("can't load the agent"))
    }
}

impl Agent {
    /// The agent that gave these [bytes](Self::to_bytes), as a member of the crowd on the entity `crowd`.
    ///
    /// Damaged bytes are refused here. Those of another model are refused by
    /// [`Crowd::check`](crate::ecs::Crowd::check), and give the agent an [error](Self::error) instead of
    /// decisions until its state is set or reset.
    pub fn from_bytes(crowd: Entity, bytes: &[u8]) -> Result<Self> {
        Self::from_bytes_in_role(crowd, bytes)
    }
}

/// Turns little-endian elements into this machine's, or back.
fn swap_order(bytes: &mut [u8], element_bytes: u8) {
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(element_bytes.into()).for_each(<[u8]>::reverse);
    }
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn agent(&mut self, agent: &AgentState) {
        let (kind, frames) = match agent.cadence {
            Cadence::Every(frames) => (0, frames),
            Cadence::OnDemand => (1, 0),
            Cadence::Staggered(frames) => (2, frames),
        };
        self.0.extend(MAGIC);
        self.0.extend(VERSION.to_le_bytes());
        self.0.push(kind);
        self.0.extend(frames.to_le_bytes());
        self.0.extend(agent.priority.to_le_bytes());
        self.0.push(agent.has_asked.into());
        self.numbers([agent.stream.id(), agent.stream.step(), agent.due]);

        let (format, state) = (agent.memory.format(), agent.memory.bytes());
        self.0.push(format.is_some().into());
        if let Some(Format { fingerprint: Fingerprint { ports, compiler, graph }, .. }) = format {
            self.0.extend([ports, compiler, graph].map(|hash| hash.to_le_bytes()).as_flattened());
        }
        let untyped = [Span { element_bytes: 1, bytes: state.len() }];
        self.spans(format.map_or(&untyped, |format| &format.states), state);

        let paused = format.zip(agent.memory.progress());
        self.0.push(paused.is_some().into());
        if let Some((format, progress)) = paused {
            self.numbers([progress.paid, progress.slices, progress.waits_from]);
            self.spans(&format.inputs, &progress.inputs);
        }

        // A missing crowd is a fact about this world, so that error isn't saved.
        match agent.error.as_ref().filter(|_| !agent.is_orphan) {
            None => self.0.push(0),
            Some(error) => {
                let kind = ERROR_KINDS.iter().position(|&kind| kind == error.kind());
                self.0.push(kind.unwrap_or(0) as u8 + 1);
                self.list(error.to_string().as_bytes());
            }
        }
    }

    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        self.0.extend(numbers.map(u64::to_le_bytes).as_flattened());
    }

    fn list(&mut self, bytes: &[u8]) {
        self.numbers([bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }

    fn spans(&mut self, spans: &[Span], mut bytes: &[u8]) {
        let spans = if bytes.is_empty() { &[] } else { spans };
        self.numbers([spans.len() as u64]);
        for span in spans {
            self.0.push(span.element_bytes);
            self.list(bytes.split_off(..span.bytes).expect("the spans describe the bytes"));
            let start = self.0.len() - span.bytes;
            swap_order(&mut self.0[start..], span.element_bytes);
        }
    }
}

fn load(crowd: Entity, bytes: &[u8]) -> Result<AgentState> {
    ensure!(bytes.starts_with(MAGIC), InvalidInput, "the bytes aren't those of an agent");
    let damaged = || error!(InvalidInput, "its bytes are damaged");
    let (body, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
    let mut reader = Reader(body.get(MAGIC.len()..).ok_or_else(damaged)?);
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return Err(damaged());
    }
    let version = reader.array().map(u16::from_le_bytes).ok_or_else(damaged)?;
    ensure!(
        version == VERSION,
        Unsupported,
        "its bytes have version {version}, and this release reads up to {VERSION}"
    );
    reader.agent(crowd).filter(|_| reader.0.is_empty()).ok_or_else(damaged)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn agent(&mut self, crowd: Entity) -> Option<AgentState> {
        let cadence = match (self.byte()?, self.word()?) {
            (0, frames) => Cadence::Every(frames),
            (1, _) => Cadence::OnDemand,
            (2, frames) => Cadence::Staggered(frames),
            _ => return None,
        };
        let (priority, has_asked) = (self.array().map(u16::from_le_bytes)?, self.flag()?);
        let (stream, due) = (Stream::new(self.number()?, self.number()?), self.number()?);

        let mut fingerprint = None;
        if self.flag()? {
            let (ports, compiler, graph) = (self.word()?, self.word()?, self.word()?);
            fingerprint = Some(Fingerprint { ports, compiler, graph });
        }
        let mut state = Vec::new();
        let states = self.spans(&mut state)?;
        let mut format =
            fingerprint.map(|fingerprint| Format { fingerprint, states, inputs: Vec::new() });

        let mut progress = None;
        if self.flag()? {
            let (paid, slices, waits_from) = (self.number()?, self.number()?, self.number()?);
            let mut inputs = Vec::new();
            format.as_mut()?.inputs = self.spans(&mut inputs)?;
            progress = Some(Progress { paid, slices, waits_from, inputs });
        }

        let mut error = None;
        if let Some(kind) = self.byte()?.checked_sub(1) {
            let kind = *ERROR_KINDS.get(usize::from(kind))?;
            error = Some(Arc::new(Error::new(kind, str::from_utf8(self.list()?).ok()?)));
        }
        let memory = Memory::loaded(&state, format, progress);
        let new = Agent::new(crowd, stream.id()).inner;
        Some(AgentState { stream, cadence, priority, due, has_asked, memory, error, ..new })
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn list(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..len)
    }

    /// Appends the spans' contents to `bytes`.
    fn spans(&mut self, bytes: &mut Vec<u8>) -> Option<Vec<Span>> {
        let mut spans = Vec::new();
        for _ in 0..self.number()? {
            let (element_bytes, list) = (self.byte().filter(|&size| size > 0)?, self.list()?);
            let start = bytes.len();
            bytes.extend_from_slice(list);
            swap_order(&mut bytes[start..], element_bytes);
            spans.push(Span { element_bytes, bytes: list.len() });
        }
        Some(spans)
    }
}
