//! A whole crowd as bytes, which every later release must load.
//!
//! Numbers are little-endian `u64`s, and a blob is its length and then its bytes. After [`MAGIC`] come:
//!
//! - The version, the frame's number, and the next agent's id.
//! - The number of columns. For each: 0 for an input or 1 for an output, ONNX's number for its type,
//!   its width, and its name as a blob.
//! - The number of rows. For each: 0 if it is free, and nothing more. Otherwise 1, or 2 if the agent
//!   has just decided, then `Agent::to_bytes` as a blob, and then its record.
//! - The CRC-32 of all that came before, in four bytes.

use nervure::ecs::Agent;
use nervure::ecs::bevy_ecs::entity::Entity;
use nervure::{DType, Error, Result};

use super::layout::{Column, Layout, Record, Side};
use crate::error::invalid;

const MAGIC: &[u8; 8] = b"NRVCROWD";
const VERSION: u64 = 1;

pub struct Snapshot {
    pub frame: u64,
    pub next_id: u64,
    pub layout: Layout,
    pub rows: Vec<Option<Member>>,
}

pub struct Member {
    pub agent: Agent,
    pub record: Record,
}

impl Snapshot {
    /// Whether any of its agents has had a decision.
    pub fn has_decisions(&self) -> bool {
        self.rows.iter().flatten().any(|member| member.agent.stream().step() > 0)
    }

    pub fn encode<'a>(
        frame: u64,
        next_id: u64,
        layout: &Layout,
        rows: impl ExactSizeIterator<Item = Option<(&'a Agent, &'a Record)>>,
    ) -> Vec<u8> {
        let (mut bytes, mut saved) = (MAGIC.to_vec(), Vec::new());
        put(&mut bytes, [VERSION, frame, next_id, layout.0.len() as u64]);
        for Column { side, name, dtype, width } in &layout.0 {
            let side = u64::from(*side == Side::Output);
            put(&mut bytes, [side, dtype.code() as u64, *width as u64, name.len() as u64]);
            bytes.extend(name.as_bytes());
        }
        put(&mut bytes, [rows.len() as u64]);
        for row in rows {
            let Some((agent, record)) = row else {
                put(&mut bytes, [0]);
                continue;
            };
            saved.clear();
            agent.write_bytes(&mut saved);
            put(&mut bytes, [1 + u64::from(record.has_decided), saved.len() as u64]);
            bytes.extend(&saved);
            bytes.extend(&record.bytes);
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Its agents become members of the crowd on this entity.
    pub fn decode(bytes: &[u8], crowd: Entity) -> Result<Self> {
        let foreign = || invalid("the bytes aren't a snapshot of a crowd");
        let (body, checksum) = bytes.split_last_chunk().ok_or_else(foreign)?;
        let mut reader = Reader(body.strip_prefix(MAGIC).ok_or_else(foreign)?);
        let version = reader.number()?;
        if version > VERSION {
            return Err(invalid(format_args!(
                "the snapshot has version {version}, of a later release"
            )));
        }
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return Err(damaged());
        }
        let (frame, next_id) = (reader.number()?, reader.number()?);
        let layout = Layout(Result::from_iter((0..reader.number()?).map(|_| reader.column()))?);
        let width = layout.width();
        let rows = Result::from_iter((0..reader.number()?).map(|_| reader.row(crowd, width)))?;
        if reader.0.is_empty() { Ok(Self { frame, next_id, layout, rows }) } else { Err(damaged()) }
    }
}

fn put<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    bytes.extend(numbers.map(u64::to_le_bytes).as_flattened());
}

fn damaged() -> Error {
    invalid("the snapshot is damaged")
}

/// The bytes that are left.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(damaged)
    }

    fn number(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().expect("it has eight bytes")))
    }

    fn size(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(|_| damaged())
    }

    fn blob(&mut self) -> Result<&'a [u8]> {
        self.size().and_then(|len| self.take(len))
    }

    fn column(&mut self) -> Result<Column> {
        let side = if self.number()? == 0 { Side::Input } else { Side::Output };
        let dtype = DType::from_code(self.number()? as i64).ok_or_else(damaged)?;
        let width = Some(self.size()?).filter(|width| width.is_multiple_of(dtype.size()));
        let name = str::from_utf8(self.blob()?).map_err(|_| damaged())?.into();
        Ok(Column { side, name, dtype, width: width.ok_or_else(damaged)? })
    }

    fn row(&mut self, crowd: Entity, width: usize) -> Result<Option<Member>> {
        let has_decided = match self.number()? {
            0 => return Ok(None),
            kind => kind == 2,
        };
        let agent = Agent::from_bytes(crowd, self.blob()?)?;
        Ok(Some(Member {
            agent,
            record: Record { bytes: self.take(width)?.to_vec(), has_decided },
        }))
    }
}
