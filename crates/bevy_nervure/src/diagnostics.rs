//! Telling the host what the crowds did.

use std::time::Duration;

use bevy_diagnostic::Diagnostics;
use bevy_ecs::prelude::*;
use nervure::ecs::Crowd;

use crate::NervurePlugin;

/// What all crowds have done in this frame, in which a fixed schedule may run any number of times.
#[derive(Resource, Default)]
pub(crate) struct Totals {
    time: Duration,
    served: usize,
    staleness: u64,
}

pub(crate) fn add_up(
    crowds: Query<(Entity, &Crowd)>,
    mut totals: ResMut<Totals>,
    mut was_failing: Local<bool>,
) {
    let mut failure = None;
    for (entity, report) in crowds.iter().map(|(entity, crowd)| (entity, crowd.report())) {
        totals.time += report.time;
        totals.served += report.served;
        totals.staleness = totals.staleness.max(report.longest_wait);
        failure = failure.or(report.first_failure.as_ref().map(|first| (entity, first)));
    }
    // A failing agent usually fails in every frame, so only the first such frame is logged.
    if let Some((crowd, (agent, error))) = failure.filter(|_| !*was_failing) {
        tracing::warn!("agent {agent} of crowd {crowd} got no decision: {error}");
    }
    *was_failing = failure.is_some();
}

pub(crate) fn publish(mut totals: ResMut<Totals>, mut diagnostics: Diagnostics) {
    let Totals { time, served, staleness } = std::mem::take(&mut *totals);
    diagnostics.add_measurement(&NervurePlugin::TIME, || time.as_secs_f64() * 1e3);
    diagnostics.add_measurement(&NervurePlugin::SERVED, || served as f64);
    diagnostics.add_measurement(&NervurePlugin::STALENESS, || staleness as f64);
}
