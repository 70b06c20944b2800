//! Keeps a population's columns and its compiled crowd in step with a node's properties.

use std::ops::Range;

use godot::prelude::*;
use nervure::ecs::{Budget, Report};
use nervure::{DType, Model, Port, Result};

use super::layout::Side;
use super::population::{Population, ensure_fits};
use super::settings::Settings;
use crate::error::invalid;
use crate::{model, values};

#[derive(Default)]
pub struct Tables {
    pub population: Population,
    /// What the population's layout was made for.
    settings: Option<Settings>,
    /// How compiling ended for those settings and that layout, if it has been tried.
    compiled: Option<Result<()>>,
    scratch: Vec<u8>,
}

/// Tables whose layout fits a model and some settings.
pub struct Current<'a> {
    tables: &'a mut Tables,
    model: Model,
    settings: Settings,
}

impl Tables {
    pub fn current(&mut self, model: Model, settings: Settings) -> Result<Current<'_>> {
        if self.settings.as_ref() != Some(&settings) {
            self.population.set_layout(settings.layout(&model, self.population.layout())?)?;
            (self.settings, self.compiled) = (Some(settings.detached()), None);
        }
        Ok(Current { tables: self, model, settings })
    }
}

impl Current<'_> {
    /// Sets an input of the agent in a row, or of all rows.
    pub fn set_input(&mut self, row: Option<i64>, key: &Variant, value: &Variant) -> Result<()> {
        let port = &model::input(&self.model, key)?.clone();
        let column = self.settings.column(&self.model, Side::Input, port)?;
        let len = values::read(value, port, &mut self.tables.scratch)?;
        let rows = match row {
            Some(row) => self.tables.population.entity(row).map(|_| 1)?,
            None => self.tables.population.row_count(),
        };
        let each = column.width / column.dtype.size();
        if len != each.saturating_mul(rows) {
            let needed =
                row.map_or(format!("{each} for each of {rows} rows"), |_| each.to_string());
            return Err(invalid(format_args!("{port} got {len} elements, but needs {needed}")));
        }
        if self.tables.population.layout().find(Side::Input, port).is_none() {
            let mut wanted = self.tables.population.layout().clone();
            wanted.0.push(column);
            let layout = self.settings.layout(&self.model, &wanted)?;
            if &layout != self.tables.population.layout() {
                self.tables.population.set_layout(layout)?;
                self.tables.compiled = None;
            }
        }
        let (_, place) = self.place(Side::Input, port, "is a state or a constant")?;
        let Tables { population, scratch, .. } = &mut *self.tables;
        match row {
            Some(row) => population.record_mut(row)?.bytes[place].copy_from_slice(scratch),
            None => population.scatter(place, scratch),
        }
        Ok(())
    }

    /// An output of the agent in a row, or of all rows.
    pub fn output(&mut self, row: Option<i64>, key: &Variant) -> Result<Variant> {
        let port = model::output(&self.model, key)?;
        let (dtype, place) = self.place(Side::Output, port, "isn't among the crowd's `outputs`")?;
        let Tables { population, scratch, .. } = &mut *self.tables;
        if let Some(row) = row {
            return values::packed(dtype, &population.record_mut(row)?.bytes[place]);
        }
        population.gather(place, scratch);
        values::packed(dtype, scratch)
    }

    fn place(&self, side: Side, port: &Port, otherwise: &str) -> Result<(DType, Range<usize>)> {
        let found = self.tables.population.layout().find(side, port);
        let (column, place) = found.ok_or_else(|| invalid(format_args!("{port} {otherwise}")))?;
        Ok((column.dtype, place))
    }

    pub fn compile(&mut self) -> Result<()> {
        let Tables { population, compiled, .. } = &mut *self.tables;
        let compile = || {
            population.set_crowd(self.settings.compile(&self.model, population.layout())?);
            Ok(())
        };
        compiled.get_or_insert_with(compile).clone()
    }

    pub fn step(&mut self, budget: Budget) -> Result<Report> {
        // Inputs are wired as they are set, so a crowd with no agents may not be ready to compile.
        if self.tables.population.agent_count() > 0 {
            self.compile()?;
        }
        Ok(self.tables.population.step(budget))
    }

    /// If it fails, nothing has changed.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let Tables { population, compiled, .. } = &mut *self.tables;
        let snapshot = population.decode(bytes)?;
        let layout = self.settings.layout(&self.model, &snapshot.layout)?;
        ensure_fits(snapshot.rows.len(), &layout)?;
        let is_same = &layout == population.layout() && compiled == &Some(Ok(()));
        let crowd = match is_same {
            true => population.check(&snapshot, None).map(|()| None)?,
            false => match self.settings.compile(&self.model, &layout) {
                Ok(crowd) => population.check(&snapshot, Some(&crowd)).map(|()| Some(crowd))?,
                // It may be from before the inputs were set.
                Err(_) if !snapshot.has_decisions() => None,
                Err(error) => return Err(error.context("the snapshot doesn't fit the crowd")),
            },
        };
        population.restore(snapshot);
        population.set_layout(layout)?;
        if !is_same {
            *compiled = crowd.map(|crowd| population.set_crowd(crowd)).map(Ok);
        }
        Ok(())
    }
}
