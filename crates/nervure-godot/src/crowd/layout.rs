//! Where an agent's inputs and outputs lie in its record.

use std::ops::Range;

use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::{DType, Port};

/// The inputs that an agent was last given, and the outputs of its last decision.
#[derive(Component)]
pub struct Record {
    pub bytes: Vec<u8>,
    /// Whether it got a decision in the last step.
    pub has_decided: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Input,
    Output,
}

/// One port's part of each record.
#[derive(Clone, PartialEq)]
pub struct Column {
    pub side: Side,
    /// The port's name, which a new model keeps even if it moves the port.
    pub name: String,
    pub dtype: DType,
    /// The bytes for one agent.
    pub width: usize,
}

/// The name of a port's column.
pub fn name(port: &Port) -> String {
    port.name().map_or_else(|| format!("#{}", port.position()), String::from)
}

/// Columns, side by side.
#[derive(Clone, Default, PartialEq)]
pub struct Layout(pub Vec<Column>);

impl Layout {
    /// The bytes of a record.
    pub fn width(&self) -> usize {
        self.0.iter().map(|column| column.width).fold(0, usize::saturating_add)
    }

    /// Each column, with its place in a record.
    pub fn places(&self) -> impl Iterator<Item = (&Column, Range<usize>)> {
        self.0.iter().scan(0, |end, column| {
            let start = std::mem::replace(end, *end + column.width);
            Some((column, start..*end))
        })
    }

    /// A port's column and its place.
    pub fn find(&self, side: Side, port: &Port) -> Option<(&Column, Range<usize>)> {
        let name = name(port);
        self.places().find(|(column, _)| column.side == side && column.name == name)
    }

    /// Rearranges a record that had an old layout. New columns start as zeros.
    pub fn adapt(&self, old: &Self, record: &mut Record) {
        let mut bytes = vec![0; self.width()];
        for (column, place) in self.places() {
            if let Some((_, source)) = old.places().find(|&(other, _)| other == column) {
                bytes[place].copy_from_slice(&record.bytes[source]);
            }
        }
        record.bytes = bytes;
    }
}
