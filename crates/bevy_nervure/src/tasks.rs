//! Using the host's threads.

use bevy_tasks::{AsyncComputeTaskPool, ComputeTaskPool};
use nervure::Parallel;
use nervure::ecs::Job;

/// Spreads a model's runs over Bevy's [`ComputeTaskPool`]. Models that load as assets use it already.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComputePool;

impl Parallel for ComputePool {
    fn threads(&self) -> usize {
        let workers = ComputeTaskPool::try_get().filter(|_| cfg!(feature = "multi_threaded"));
        workers.map_or(0, |pool| pool.thread_num()) + 1
    }

    fn share(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        let Some(pool) = ComputeTaskPool::try_get() else { return work() };
        pool.scope(|scope| {
            (1..threads.min(self.threads())).for_each(|_| scope.spawn(async { work() }));
            work();
        });
    }
}

/// For [`Wiring::background`](crate::Wiring::background): runs a job on Bevy's [`AsyncComputeTaskPool`].
pub fn in_background(job: Job) {
    AsyncComputeTaskPool::get().spawn(async { job.run() }).detach();
}
