//! Nervure, as a crowd of entities in a world.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Agent, Crowd, Wiring, run_models};
use nervure::{Model, Tensor};

use super::Runner;
use crate::timing::time_calls;
use crate::workload::Workload;

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Senses([f32; 48]);

#[derive(Component, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Joints([f32; 12]);

/// Agents that all sense the workload's one row.
pub struct Quadrupeds(World);

impl Quadrupeds {
    pub fn new(model: &Model, workload: &Workload, agents: u32) -> Result<Self> {
        let (mut world, wiring) =
            (World::new(), Wiring::new().input::<Senses>(0).output::<Joints>(0));
        let crowd = world.spawn(Crowd::new(model, &wiring)?).id();
        let (_, row) = &workload.inputs[0];
        let senses = Senses(row.as_slice()?.try_into()?);
        world.spawn_batch(
            (0..agents).map(|id| (Agent::new(crowd, id.into()), senses, Joints::zeroed())),
        );
        Ok(Self(world))
    }
}

impl Runner for Quadrupeds {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        run_models(&mut self.0);
        let all: Vec<_> = self.0.query::<&Joints>().iter(&self.0).map(|joints| joints.0).collect();
        ensure!(all.iter().all(|joints| *joints == all[0]), "its agents disagree");
        Ok(vec![Tensor::from_slice(&[1, all[0].len()], &all[0])?])
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        time_calls(calls, || {
            run_models(&mut self.0);
            Ok(())
        })
    }
}
