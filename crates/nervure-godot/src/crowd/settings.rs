//! Turns a crowd node's properties into a compiled crowd.

use godot::prelude::*;
use nervure::ecs::{Crowd, Wiring};
use nervure::{Model, Port, Result, Tensor};

use super::layout::{self, Column, Layout, Record, Side};
use crate::error::invalid;
use crate::{model, shape, values};

/// All that a crowd is compiled from, but for its inputs' columns. A script can change a dictionary
/// with no call to a setter, so each step compares these with a copy.
#[derive(PartialEq)]
pub struct Settings {
    pub revision: u64,
    pub states: VarDictionary,
    pub constants: VarDictionary,
    pub outputs: PackedStringArray,
    pub lengths: VarDictionary,
    pub seed: i64,
}

impl Settings {
    /// A copy that shares no dictionary with the node.
    pub fn detached(&self) -> Self {
        Self {
            states: self.states.duplicate_deep(),
            constants: self.constants.duplicate_deep(),
            outputs: self.outputs.clone(),
            lengths: self.lengths.duplicate_deep(),
            ..*self
        }
    }

    /// How many elements an agent has of a port, if `lengths` says.
    fn stated_len(&self, port: &Port) -> Result<Option<usize>> {
        let Some(len) = self.lengths.get(&model::key(port)) else { return Ok(None) };
        let refusal = |_| invalid(format_args!("the length of {port} can't be {len}"));
        Ok(Some(len.try_to::<u32>().map_err(refusal)? as usize))
    }

    pub fn column(&self, model: &Model, side: Side, port: &Port) -> Result<Column> {
        let open = || invalid(format_args!("{port} has an open size, so give it in `lengths`"));
        let len =
            self.stated_len(port)?.or_else(|| shape::row_len(model, port)).ok_or_else(open)?;
        let dtype = values::dtype(port)?;
        Ok(Column {
            side,
            name: layout::name(port),
            dtype,
            width: len.saturating_mul(dtype.size()),
        })
    }

    fn state_ports<'a>(&self, model: &'a Model) -> Result<Vec<[&'a Port; 2]>> {
        let ports =
            |(output, input)| Ok([model::output(model, &output)?, model::input(model, &input)?]);
        self.states.iter_shared().map(ports).collect()
    }

    /// The columns of the wanted outputs, and those of an old layout's inputs that still fit.
    pub fn layout(&self, model: &Model, old: &Layout) -> Result<Layout> {
        let states = self.state_ports(model)?;
        let constants = self.constants.keys_shared().map(|key| model::input(model, &key));
        let constants = Result::<Vec<_>>::from_iter(constants)?;
        let mut columns = Vec::new();
        for port in model.inputs().iter().chain(model.optional_inputs()) {
            let is_taken = constants.contains(&port) || states.iter().any(|&[_, fed]| fed == port);
            let column = self.column(model, Side::Input, port).ok();
            columns.extend(column.filter(|column| !is_taken && old.0.contains(column)));
        }
        let named = self.outputs.as_slice().iter().map(|name| model.output(&*name.to_string()));
        let named = Result::<Vec<_>>::from_iter(named)?;
        for port in model.outputs() {
            let is_state = states.iter().any(|&[output, _]| output == port);
            if if named.is_empty() { !is_state } else { named.contains(&port) } {
                columns.push(self.column(model, Side::Output, port)?);
            }
        }
        Ok(Layout(columns))
    }

    pub fn compile(&self, model: &Model, layout: &Layout) -> Result<Crowd> {
        let mut wiring = Wiring::new().seed(self.seed as u64);
        for port in model.inputs().iter().chain(model.optional_inputs()) {
            if let Some((column, place)) = layout.find(Side::Input, port) {
                wiring = wiring.input_with(port, column.width, move |record: &Record, row| {
                    row.copy_from_slice(&record.bytes[place.clone()]);
                });
            }
        }
        for port in model.outputs() {
            if let Some((column, place)) = layout.find(Side::Output, port) {
                wiring = wiring.output_with(port, column.width, move |record: &mut Record, row| {
                    record.bytes[place.clone()].copy_from_slice(row);
                    record.has_decided = true;
                });
            }
        }
        for [output, input] in self.state_ports(model)? {
            wiring = wiring.state(output, input);
            if let Some(len) = self.stated_len(input)? {
                wiring = wiring.input_len(input, len);
            }
        }
        for (key, value) in self.constants.iter_shared() {
            let (port, mut tensor) = (model::input(model, &key)?, Tensor::default());
            shape::read(&value, port, &mut Vec::new(), &mut tensor)?;
            wiring = wiring.constant(port, tensor);
        }
        Crowd::new(model, &wiring)
    }
}
