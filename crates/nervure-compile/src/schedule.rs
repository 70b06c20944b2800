//! Runs passes as the systems of a schedule.
//!
//! Building a schedule takes longer than running it on a small model, and ties it to one world. So
//! each has a world of its own, to which graphs are lent, and is kept for the next graph.

use std::sync::{Mutex, PoisonError};

use bevy_ecs::prelude::*;
use bevy_ecs::schedule::SingleThreadedExecutor;
use nervure_graph::Graph;
use nervure_tensor::Result;

use crate::pipeline::{AddedPass, Pass};

/// The schedules of built-in passes that nothing is running.
static IDLE: Mutex<Vec<Built>> = Mutex::new(Vec::new());

struct Built {
    names: Vec<&'static str>,
    optimize: bool,
    schedule: Schedule,
    world: World,
}

/// The graph that the systems work on. After an error, the rest of them do nothing.
#[derive(Resource)]
struct Lent {
    graph: Graph,
    outcome: Result<()>,
}

pub fn run(graph: &mut Graph, passes: &[Pass], optimize: bool, added: &[AddedPass]) -> Result<()> {
    if added.iter().any(|added| passes.iter().any(|pass| pass.phase == added.phase)) {
        return Built::new(passes, optimize, added).run(graph);
    }
    let idle = || IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = idle().extract_if(.., |built| built.is_for(passes, optimize)).next();
    let mut built = kept.unwrap_or_else(|| Built::new(passes, optimize, &[]));
    let outcome = built.run(graph);
    idle().push(built);
    outcome
}

impl Built {
    fn new(passes: &[Pass], optimize: bool, added: &[AddedPass]) -> Self {
        let mut systems = Vec::new();
        for in_phase in passes.chunk_by(|a, b| a.phase == b.phase) {
            let phase = in_phase[0].phase;
            for AddedPass { run, .. } in added.iter().filter(|added| added.phase == phase).cloned()
            {
                systems.push(system("an added pass", move |graph| run(graph)).in_set(phase));
            }
            let wanted = in_phase.iter().filter(|pass| optimize || !pass.is_optional);
            systems.extend(wanted.map(|pass| system(pass.name, pass.run).in_set(phase)));
        }
        let mut schedule = Schedule::default();
        // A host's `multi_threaded` feature would change the default.
        schedule.set_executor(SingleThreadedExecutor::new());
        if let Some(chain) = systems.into_iter().reduce(|earlier, later| (earlier, later).chain()) {
            schedule.add_systems(chain);
        }
        let mut world = World::new();
        world.insert_resource(Lent { graph: Graph::default(), outcome: Ok(()) });
        Self { names: passes.iter().map(|pass| pass.name).collect(), optimize, schedule, world }
    }

    fn is_for(&self, passes: &[Pass], optimize: bool) -> bool {
        self.optimize == optimize && passes.iter().map(|pass| &pass.name).eq(&self.names)
    }

    fn run(&mut self, graph: &mut Graph) -> Result<()> {
        std::mem::swap(graph, &mut self.world.resource_mut::<Lent>().graph);
        self.schedule.run(&mut self.world);
        let mut lent = self.world.resource_mut::<Lent>();
        std::mem::swap(graph, &mut lent.graph);
        std::mem::replace(&mut lent.outcome, Ok(()))
    }
}

fn system(
    name: &'static str,
    run: impl Fn(&mut Graph) -> Result<()> + Send + Sync + 'static,
) -> impl FnMut(ResMut<Lent>) {
    move |mut lent| {
        let Lent { graph, outcome: outcome @ Ok(()) } = &mut *lent else { return };
        *outcome = run(graph).and_then(|()| match cfg!(debug_assertions) {
            true => graph.verify().map_err(|error| error.context(format_args!("after {name}"))),
            false => Ok(()),
        });
    }
}
