//! A round: one pass over a model's weights, in which each of some speakers reads a piece or says a token.
//!
//! A round may span frames. Its members are those whose turn is running, and nobody joins it halfway.

use std::cmp::Reverse;
use std::sync::Arc;

use nervure_exec::{Advanced, MAX_IN_LOCKSTEP, advance_in_lockstep};
use smallvec::SmallVec;

use super::{Speaker, Turn};
use crate::Error;
use crate::ecs::budget::Allowance;

type Members<T> = SmallVec<[T; MAX_IN_LOCKSTEP]>;

impl Speaker {
    /// Its place in the queue. The least goes first.
    fn rank(&self) -> impl Ord + use<> {
        let is_running = matches!(self.turn, Turn::Running { .. });
        (!is_running, self.turn == Turn::Waiting, Reverse(self.waited), self.id)
    }

    fn end_turn(&mut self, error: Option<Error>) {
        (self.turn, self.waited, self.error) = (Turn::Waiting, 0, error);
    }
}

/// Goes on with the round that is under way, or with a new one. It returns whether the frame has room for
/// another. With no budget, a frame has one round.
pub(in crate::ecs) fn serve<'a>(
    speakers: impl Iterator<Item = &'a mut Speaker>,
    allowance: &mut Allowance,
) -> bool {
    let mut members = choose(speakers);
    let Some(model) = members.first().map(|first| first.decoder.model.clone()) else {
        return false;
    };
    for speaker in members.iter_mut().filter(|speaker| speaker.turn == Turn::Waiting) {
        // Resizing a plan can't pause, so the clock is read before each.
        if allowance.is_spent() {
            return false;
        }
        match speaker.start() {
            Ok(end) => speaker.turn = Turn::Started { end },
            Err(error) => speaker.end_turn(Some(error)),
        }
        allowance.deduct(1);
    }
    if allowance.is_spent() {
        return false;
    }
    members.retain(|speaker| speaker.turn != Turn::Waiting);

    let (mut runs, mut failures) = (Members::new(), Members::new());
    for Speaker { session, inputs, .. } in members.iter_mut().map(|speaker| &mut **speaker) {
        failures.push(session.bind(inputs).map(|run| runs.push(run)).err());
    }
    _ = allowance.pace(|control| {
        Ok(Advanced {
            finished: true,
            work: advance_in_lockstep(&mut runs, model.0.parallel.as_deref(), control),
        })
    });
    let mut bound = runs.into_iter().map(|run| run.outcome());
    let outcomes = failures
        .into_iter()
        .map(|failure| failure.map_or_else(|| bound.next().expect("it was bound"), Err));
    let outcomes = Members::from_iter(outcomes);
    drop(bound);

    for (speaker, outcome) in members.into_iter().zip(outcomes) {
        let (Turn::Started { end } | Turn::Running { end }) = speaker.turn else { continue };
        match outcome {
            Ok(false) => speaker.turn = Turn::Running { end },
            ended => {
                let error = ended.and_then(|_| speaker.finish(end)).err();
                speaker.end_turn(error);
            }
        }
    }
    (allowance.time().is_some() || allowance.work().is_some()) && !allowance.is_spent()
}

/// The speakers that go first, and have the same model.
fn choose<'a>(speakers: impl Iterator<Item = &'a mut Speaker>) -> Members<&'a mut Speaker> {
    let mut members = Members::<&mut Speaker>::new();
    for speaker in speakers.filter(|speaker| speaker.is_busy()) {
        speaker.waited += 1;
        let place = members.partition_point(|member| member.rank() <= speaker.rank());
        if place < MAX_IN_LOCKSTEP {
            members.truncate(MAX_IN_LOCKSTEP - 1);
            members.insert(place, speaker);
        }
    }
    let key = |speaker: &Speaker| {
        (Arc::as_ptr(&speaker.decoder.model.0), matches!(speaker.turn, Turn::Running { .. }))
    };
    let first = members.first().map(|first| key(first));
    members.retain(|member| Some(key(member)) == first);
    members
}
