//! The executor as a system, which spreads runs over frames.
//!
//! A [`Request`] is a component that holds one run. [`run_requests`] works through the pending ones
//! in a world until that frame's [`Budget`] is spent, and goes on in the next.
//!
//! ```
//! use nervure::ecs::{Budget, Request, bevy_ecs::prelude::*, run_requests};
//! # use nervure::{Model, TensorView};
//! # let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
//!
//! let mut request = Request::new(model.session());
//! request.submit(TensorView::new(&[1, 4], &[0.0f32, 0.0, 0.1, 0.5])?)?;
//!
//! let (mut world, mut frame) = (World::new(), Schedule::default());
//! world.insert_resource(Budget::time(std::time::Duration::from_millis(2)));
//! let agent = world.spawn(request).id();
//! frame.add_systems(run_requests);
//! let outputs = loop {
//!     frame.run(&mut world);
//!     if let Some(result) = world.get::<Request>(agent).unwrap().result() {
//!         break result?;
//!     }
//! };
//! assert_eq!(outputs["action"].as_slice::<i64>()?, [1]);
//! # Ok::<(), nervure::Error>(())
//! ```

mod budget;
mod request;

pub use bevy_ecs;
use bevy_ecs::prelude::*;
pub use budget::Budget;
pub use request::Request;

/// Runs pending requests, oldest first, within the world's [`Budget`] if it has one.
pub fn run_requests(
    mut requests: Query<(Entity, &mut Request)>,
    budget: Option<Res<Budget>>,
    mut queue: Local<Vec<(u64, Entity)>>,
) {
    let mut allowance = budget.as_deref().unwrap_or(&Budget::UNLIMITED).start();
    queue.clear();
    queue.extend(requests.iter().filter_map(|(entity, request)| Some((request.ticket()?, entity))));
    queue.sort_unstable();
    for &(_, entity) in &queue {
        let (_, mut request) = requests.get_mut(entity).expect("it was just listed");
        request.spend(&mut allowance);
        if allowance.is_spent() {
            break;
        }
    }
}
