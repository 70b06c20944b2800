//! Language models, token by token.

use nervure::Options;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Decoder, Speaker, run_models};
use nervure::graph::Sampling;
use nervure_tests::decoders::{Form, prompt};

use crate::allocations;

fn decoder(form: Form) -> Decoder {
    let sampling = Sampling { top_k: Some(20), top_p: 0.9, ..Sampling::default() };
    Decoder::new(&Options::new().compile(form.sampling(sampling)).unwrap(), 120).unwrap()
}

pub fn reserved_tokens_allocate_nothing() {
    for form in Form::ALL {
        let (mut session, tokens) = (decoder(form).session().unwrap(), prompt(0, 100));
        let bounds = [
            ("batch_size", 1),
            ("sequence_length", 20),
            ("past_sequence_length", 100),
            ("total_sequence_length", 120),
        ];
        session.reserve_sizes(bounds).unwrap();
        let mut cached = 0;
        for len in [20, 1, 1, 7].into_iter().chain([1; 70]) {
            let inputs = form.inputs(&tokens[cached..cached + len], cached);
            assert_eq!(
                allocations(|| _ = session.run(&inputs).unwrap()),
                0,
                "{form:?} after {cached}"
            );
            cached += len;
        }
        assert_eq!(allocations(|| session.truncate_state(10).unwrap()), 0);
    }
}

pub fn speakers_allocate_nothing() {
    for form in Form::ALL {
        let (decoder, mut world) = (decoder(form), World::new());
        world.insert_resource(Budget::work(500_000));
        let first = Speaker::new(&decoder, 0).unwrap();
        world.spawn_batch([first.clone(), first.clone(), first]);
        let (mut speakers, tokens) = (world.query::<&mut Speaker>(), prompt(1, 100));
        run_models(&mut world);
        let talk = || {
            for (mut speaker, len) in speakers.iter_mut(&mut world).zip([1, 50, 100]) {
                speaker.listen(&tokens[..len]).unwrap();
                speaker.speak(120 - len);
            }
            while speakers.iter(&world).any(Speaker::is_busy) {
                run_models(&mut world);
            }
        };
        assert_eq!(allocations(talk), 0, "{form:?}");
        assert!(speakers.iter(&world).all(|speaker| speaker.tokens().len() == 120));
    }
}
