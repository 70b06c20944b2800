//! Emitting the finished plan.

use bevy_ecs::prelude::*;
use nervure_exec::{Operand, Plan, PortLayout, Step};
use nervure_graph::draft::{Access, Draft};
use nervure_graph::{Graph, Terminal};
use nervure_tensor::Result;

use super::memory::Memory;
use super::stage::Stages;
use crate::Job;

/// The pipeline's result.
#[derive(Resource)]
pub struct Emitted(pub Plan);

/// Gives each step its addresses, and puts it in its stage.
pub fn emit(graph: &mut Graph) -> Result<()> {
    let mut draft: Draft = graph.world_mut().remove_resource().expect("lowering comes first");
    if Job::of(graph).is_dry {
        draft.steps.clear();
    }
    let (inputs, outputs) = match &Job::of(graph).tile {
        Some(tile) => {
            let bytes =
                |ports: &[PortLayout]| ports.iter().map(|port| port.bytes(tile.rows)).collect();
            (bytes(&tile.inputs), bytes(&tile.outputs))
        }
        None => (
            whole_bytes(graph, graph.main().inputs())?,
            whole_bytes(graph, graph.main().outputs())?,
        ),
    };
    let plan =
        assemble(draft, graph.world().resource(), graph.world().resource(), inputs, outputs)?;
    graph.world_mut().insert_resource(Emitted(plan));
    Ok(())
}

fn whole_bytes(graph: &Graph, ports: &[Terminal]) -> Result<Vec<usize>> {
    let bytes = |port: &Terminal| {
        graph
            .known_type(port.tensor)
            .map(|(dtype, shape)| shape.iter().product::<usize>() * dtype.size())
    };
    ports.iter().map(bytes).collect()
}

pub fn assemble(
    draft: Draft,
    stages: &Stages,
    memory: &Memory,
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
) -> Result<Plan> {
    let Draft { buffers, steps, .. } = draft;
    let mut staged = Vec::<Vec<Step>>::new();
    for (step, &stage) in steps.into_iter().zip(&stages.0) {
        let Some(stage) = stage else { continue };
        staged.resize_with(staged.len().max(stage + 1), Vec::new);
        let operand = |&Access { buffer, ref bytes }: &Access| {
            let (offset, buffer) = (memory.offsets[buffer], &buffers[buffer]);
            let bytes = offset + bytes.start..offset + bytes.end;
            Operand { place: buffer.place.clone(), bytes, stride: buffer.row_bytes }
        };
        let operands = [&step.inputs, &step.outputs].map(|own| own.iter().map(operand).collect());
        staged[stage].push(step.exchange(operands).0);
    }
    Plan::new(staged, memory.arena_bytes, input_bytes, output_bytes)
}
