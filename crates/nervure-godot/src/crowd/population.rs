//! A crowd's agents, in a world of their own. Each has a row, which stays the same while it lives.

use std::collections::BTreeSet;
use std::ops::Range;

use nervure::Result;
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Agent, Budget, Crowd, FrameNumber, Report, run_models};

use super::layout::{Layout, Record};
use super::snapshot::{Member, Snapshot};
use crate::error::invalid;

// These keep a wrong count or length from exhausting memory, which would end the game.
const MAX_ROWS: usize = 1 << 22;
const MAX_BYTES: u64 = 4 << 30;

/// Checks that a crowd may have this many rows of a layout.
pub fn ensure_fits(rows: usize, layout: &Layout) -> Result<()> {
    let width = layout.width() as u64;
    if rows > MAX_ROWS {
        Err(invalid(format_args!("a crowd holds at most {MAX_ROWS} agents")))
    } else if width.saturating_mul(rows as u64) > MAX_BYTES {
        Err(invalid(format_args!("{rows} rows of {width} bytes pass a crowd's limit of 4 GiB")))
    } else {
        Ok(())
    }
}

pub struct Population {
    world: World,
    crowd: Entity,
    rows: Vec<Option<Entity>>,
    free_rows: BTreeSet<usize>,
    /// One more than the highest id so far.
    next_id: u64,
    layout: Layout,
    records: QueryState<(&'static Row, &'static mut Record)>,
}

#[derive(Component)]
struct Row(usize);

impl Default for Population {
    fn default() -> Self {
        let mut world = World::new();
        world.init_resource::<FrameNumber>();
        let (crowd, records) = (world.spawn_empty().id(), world.query());
        let (rows, free_rows, layout) = Default::default();
        Self { world, crowd, rows, free_rows, next_id: 0, layout, records }
    }
}

impl Population {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn agent_count(&self) -> usize {
        self.rows.len() - self.free_rows.len()
    }

    pub fn ensure_room(&self, agents: usize) -> Result<()> {
        ensure_fits(self.agent_count().saturating_add(agents), &self.layout)
    }

    /// Adds an agent in the first free row, and returns that.
    pub fn add(&mut self, id: Option<u64>) -> usize {
        let id = id.unwrap_or(self.next_id);
        self.next_id = self.next_id.max(id.saturating_add(1));
        let row = self.free_rows.pop_first().unwrap_or(self.rows.len());
        self.rows.resize(self.rows.len().max(row + 1), None);
        let record = Record { bytes: vec![0; self.layout.width()], has_decided: false };
        self.rows[row] =
            Some(self.world.spawn((Agent::new(self.crowd, id), Row(row), record)).id());
        row
    }

    pub fn remove(&mut self, row: i64) -> Result<()> {
        self.world.despawn(self.entity(row)?);
        self.rows[row as usize] = None;
        self.free_rows.insert(row as usize);
        Ok(())
    }

    pub fn clear(&mut self) {
        self.rows.drain(..).flatten().for_each(|entity| _ = self.world.despawn(entity));
        self.free_rows.clear();
        self.next_id = 0;
    }

    pub fn entity(&self, row: i64) -> Result<Entity> {
        let entity = usize::try_from(row).ok().and_then(|row| *self.rows.get(row)?);
        entity.ok_or_else(|| invalid(format_args!("there is no agent in row {row}")))
    }

    pub fn row_of(&self, entity: Entity) -> Option<usize> {
        self.world.get::<Row>(entity).map(|row| row.0)
    }

    pub fn agent(&self, row: i64) -> Result<&Agent> {
        Ok(self.world.get(self.entity(row)?).expect("each row's entity is an agent"))
    }

    pub fn agent_mut(&mut self, row: i64) -> Result<Mut<'_, Agent>> {
        Ok(self.world.get_mut(self.entity(row)?).expect("each row's entity is an agent"))
    }

    pub fn record_mut(&mut self, row: i64) -> Result<&mut Record> {
        Ok(self
            .world
            .get_mut::<Record>(self.entity(row)?)
            .expect("each agent has a record")
            .into_inner())
    }

    fn for_each_record(&mut self, mut work: impl FnMut(usize, &mut Record)) {
        self.records
            .iter_mut(&mut self.world)
            .for_each(|(row, mut record)| work(row.0, &mut record));
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Agents keep the columns that stay the same.
    pub fn set_layout(&mut self, layout: Layout) -> Result<()> {
        if layout != self.layout {
            ensure_fits(self.rows.len(), &layout)?;
            let old = std::mem::replace(&mut self.layout, layout.clone());
            self.for_each_record(|_, record| layout.adapt(&old, record));
        }
        Ok(())
    }

    /// Copies each row of a table to a place in its agent's record.
    pub fn scatter(&mut self, place: Range<usize>, table: &[u8]) {
        self.for_each_record(|row, record| {
            record.bytes[place.clone()].copy_from_slice(&table[row * place.len()..][..place.len()]);
        });
    }

    /// Makes a table of a place in each record. Free rows are zeros.
    pub fn gather(&mut self, place: Range<usize>, table: &mut Vec<u8>) {
        table.clear();
        table.resize(self.rows.len() * place.len(), 0);
        self.for_each_record(|row, record| {
            table[row * place.len()..][..place.len()].copy_from_slice(&record.bytes[place.clone()]);
        });
    }

    /// The rows that got a decision in the last step, in order.
    pub fn decided(&mut self) -> Vec<i32> {
        let mut rows = Vec::new();
        self.for_each_record(|row, record| rows.extend(record.has_decided.then_some(row as i32)));
        rows.sort_unstable();
        rows
    }

    /// Swaps in a crowd that is wired to the current layout.
    pub fn set_crowd(&mut self, crowd: Crowd) {
        self.world.entity_mut(self.crowd).insert(crowd);
    }

    pub fn forget_decisions(&mut self) {
        self.for_each_record(|_, record| record.has_decided = false);
    }

    /// Does one frame's work. Unless there are no agents, the crowd must have been set.
    pub fn step(&mut self, budget: Budget) -> Report {
        self.world.insert_resource(budget);
        run_models(&mut self.world);
        // This is the upkeep that an app would do between frames.
        self.world.clear_trackers();
        self.world.check_change_ticks();
        self.world.get::<Crowd>(self.crowd).map(|crowd| crowd.report().clone()).unwrap_or_default()
    }

    pub fn save(&self) -> Vec<u8> {
        let members = self.rows.iter().map(|&entity| {
            let entity = self.world.entity(entity?);
            entity.get::<Agent>().zip(entity.get::<Record>())
        });
        Snapshot::encode(
            self.world.resource::<FrameNumber>().0,
            self.next_id,
            &self.layout,
            members,
        )
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<Snapshot> {
        Snapshot::decode(bytes, self.crowd)
    }

    /// Whether a crowd, or else the current one, can serve all the agents of a snapshot.
    pub fn check(&self, snapshot: &Snapshot, crowd: Option<&Crowd>) -> Result<()> {
        let Some(crowd) = crowd.or(self.world.get(self.crowd)) else { return Ok(()) };
        snapshot.rows.iter().flatten().try_for_each(|member| crowd.check(&member.agent))
    }

    /// Replaces all the agents. Those that lived on keep their entities, so a paused run can resume.
    pub fn restore(&mut self, Snapshot { frame, next_id, layout, rows }: Snapshot) {
        let mut old = std::mem::take(&mut self.rows).into_iter();
        self.free_rows.clear();
        for (row, member) in rows.into_iter().enumerate() {
            let entity = old.next().flatten();
            self.rows.push(match member {
                Some(Member { agent, record }) => {
                    let entity = entity.unwrap_or_else(|| self.world.spawn(Row(row)).id());
                    Some(self.world.entity_mut(entity).insert((agent, record)).id())
                }
                None => {
                    entity.into_iter().for_each(|entity| _ = self.world.despawn(entity));
                    self.free_rows.insert(row);
                    None
                }
            });
        }
        old.flatten().for_each(|entity| _ = self.world.despawn(entity));
        self.world.insert_resource(FrameNumber(frame));
        (self.next_id, self.layout) = (next_id, layout);
    }
}
