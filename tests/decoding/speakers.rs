//! Speakers in a crowd, against the same ones alone.

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Decoder, Request, Speaker, run_models};
use nervure::graph::Sampling;
use nervure::{DType, ErrorKind, Model, Options, Stream, Tensor};
use nervure_tests::decoders::{Form, VOCABULARY, prompt};
use nervure_tests::{CARTPOLE, assert_refused};

const LIMIT: usize = 150;

fn decoder(form: Form, options: Options) -> Decoder {
    let sampling = Sampling { temperature: 1.5, top_k: Some(40), top_p: 0.95 };
    Decoder::new(&options.compile(form.sampling(sampling)).unwrap(), LIMIT).unwrap().with_seed(3)
}

/// What a session says after a prompt, which it reads at once.
fn by_hand(decoder: &Decoder, form: Form, id: u64, mut tokens: Vec<i64>, count: usize) -> Vec<i64> {
    let (mut session, mut cached) = (decoder.session().unwrap(), 0);
    for _ in 0..count {
        session.set_streams([Stream::new(id, tokens.len() as u64)]);
        let outputs = session.run(form.inputs(&tokens[cached..], cached)).unwrap();
        cached = tokens.len();
        tokens.extend(outputs["token"].as_slice::<i64>().unwrap());
    }
    tokens
}

fn asked(decoder: &Decoder, id: u64, prompt: &[i64], count: usize) -> Speaker {
    let mut speaker = Speaker::new(decoder, id).unwrap();
    speaker.listen(prompt).unwrap();
    speaker.speak(count);
    speaker
}

fn finish(speakers: &mut [Speaker]) {
    while speakers.iter().any(Speaker::is_busy) {
        Speaker::advance_all(speakers, &Budget::UNLIMITED);
    }
}

#[test]
fn each_speaker_says_what_it_would_alone() {
    let budgets = [
        Budget::UNLIMITED,
        Budget::work(200_000),
        Budget::time(std::time::Duration::from_micros(300)),
    ];
    for (budget, threads) in budgets.into_iter().zip([3, 1, 2]) {
        let decoders = Form::ALL.map(|form| decoder(form, Options::new().threads(threads)));
        let (mut world, mut expected) = (World::new(), Vec::new());
        world.insert_resource(budget);
        // They have two models, outnumber a round, and join while others are halfway.
        for id in 0..80 {
            let (which, tokens) =
                (usize::from(id % 8 == 0), prompt(id, 1 + id as usize * 37 % 110));
            let entity = world.spawn(asked(&decoders[which], id, &tokens, 6)).id();
            expected.push((entity, by_hand(&decoders[which], Form::ALL[which], id, tokens, 6)));
            (0..usize::from(id % 30 > 24)).for_each(|_| run_models(&mut world));
        }
        while world.query::<&Speaker>().iter(&world).any(Speaker::is_busy) {
            run_models(&mut world);
        }
        for (entity, tokens) in expected {
            assert_eq!(world.get::<Speaker>(entity).unwrap().tokens(), tokens);
        }
    }
}

#[test]
fn a_round_pauses_and_is_shared() {
    let decoder = decoder(Form::Genai, Options::new());
    let mut speakers = Vec::from_iter((0..4).map(|id| asked(&decoder, id, &prompt(id, 5), 1)));
    let mut first_answers = Vec::new();
    for frame in 0.. {
        Speaker::advance_all(&mut speakers, &Budget::work(1));
        first_answers.resize(speakers.iter().filter(|speaker| !speaker.is_busy()).count(), frame);
        if first_answers.len() == speakers.len() {
            break;
        }
    }
    // Served one after another, the first would finish in a quarter of the time.
    assert!(first_answers[0] > 100 && first_answers[3] - first_answers[0] < 8, "{first_answers:?}");
}

#[test]
fn clones_share_a_prompt_and_draw_from_their_own_streams() {
    for form in Form::ALL {
        let (decoder, tokens) = (decoder(form, Options::new()), prompt(0, 70));
        let mut base = [asked(&decoder, 0, &tokens, 0)];
        finish(&mut base);
        let plans = decoder.model().plans_compiled();
        let mut clones = [1, 2].map(|id| {
            let mut clone = base[0].clone();
            clone.set_id(id);
            clone.speak(12);
            clone
        });
        finish(&mut clones);
        assert_eq!(decoder.model().plans_compiled(), plans);
        assert_ne!(clones[0].tokens(), clones[1].tokens());
        for clone in &mut clones {
            assert_eq!(clone.tokens(), by_hand(&decoder, form, clone.id(), tokens.clone(), 12));
            for len in [30, 1] {
                clone.truncate(len).unwrap();
                clone.speak(5);
                finish(std::slice::from_mut(clone));
                assert_eq!(
                    clone.tokens(),
                    by_hand(&decoder, form, clone.id(), tokens[..len].to_vec(), 5)
                );
            }
        }
    }
}

#[test]
fn a_speaker_may_be_changed_halfway_through_a_round() {
    let (form, tokens) = (Form::Genai, prompt(1, 12));
    let decoder = decoder(form, Options::new());
    let mut speakers = [(); 4].map(|()| asked(&decoder, 0, &tokens[..8], 3));
    (0..30).for_each(|_| Speaker::advance_all(&mut speakers, &Budget::work(1)));
    speakers[0].listen(&tokens[8..]).unwrap();
    speakers[1].speak(0);
    speakers[2].set_id(5);
    speakers[3] = speakers[3].clone();
    finish(&mut speakers);
    assert_eq!(speakers[1].tokens(), &tokens[..8]);
    speakers[1].speak(3);
    finish(&mut speakers);
    for (speaker, len) in speakers.iter().zip([12, 8, 8, 8]) {
        assert_eq!(
            speaker.tokens(),
            by_hand(&decoder, form, speaker.id(), tokens[..len].to_vec(), 3)
        );
    }
}

#[test]
fn one_that_fails_or_reaches_its_limit_stops_alone() {
    let form = Form::Optimum;
    let decoder = decoder(form, Options::new());
    let mut speakers = [
        asked(&decoder, 0, &prompt(0, LIMIT - 2), 9),
        asked(&decoder, 1, &[3, VOCABULARY as i64, 4], 9),
        asked(&decoder, 2, &[], 9),
        asked(&decoder, 3, &prompt(3, 4), 9),
    ];
    finish(&mut speakers);
    let errors = speakers.each_ref().map(|speaker| speaker.error().cloned().map_or(Ok(()), Err));
    assert_eq!(errors[0].as_ref().unwrap_err().kind(), ErrorKind::Limit);
    for (error, part) in
        errors.into_iter().zip(["its limit of 150", "index 200 is out of range", "needs a token"])
    {
        assert_refused(error, part);
    }
    assert_eq!(speakers[0].tokens(), by_hand(&decoder, form, 0, prompt(0, LIMIT - 2), 2));
    assert_eq!(speakers[3].tokens(), by_hand(&decoder, form, 3, prompt(3, 4), 9));
    assert_refused(speakers[0].listen(&[1]), "its limit of 150");

    speakers[1].truncate(1).unwrap();
    speakers[1].speak(2);
    finish(&mut speakers);
    assert_eq!(speakers[1].tokens(), by_hand(&decoder, form, 1, vec![3], 2));
}

#[test]
fn an_end_token_ends_an_answer() {
    let (form, tokens) = (Form::Genai, prompt(2, 5));
    let decoder = decoder(form, Options::new());
    let said = by_hand(&decoder, form, 0, tokens.clone(), 3);
    let mut speaker = [asked(&decoder.with_end_tokens([said[7]]), 0, &tokens, 50)];
    finish(&mut speaker);
    assert_eq!(speaker[0].tokens(), said);
}

#[test]
fn requests_and_speakers_both_get_turns() {
    let decoder = decoder(Form::Genai, Options::new());
    let mut request = Request::new(Model::load(CARTPOLE).unwrap().session());
    request.submit(Tensor::zeros(DType::F32, &[100_000, 4]).unwrap()).unwrap();
    let mut world = World::new();
    world.insert_resource(Budget::work(1_000_000));
    let (request, speaker) =
        (world.spawn(request).id(), world.spawn(asked(&decoder, 0, &[1], 140)).id());
    let said = |world: &World| world.get::<Speaker>(speaker).unwrap().tokens().len();
    (0..4).for_each(|_| run_models(&mut world));
    assert!(
        said(&world) > 1
            && said(&world) < 141
            && world.get::<Request>(request).unwrap().is_pending()
    );
}

#[test]
fn a_model_that_cannot_decode_is_refused() {
    assert_refused(Decoder::new(&Model::load(CARTPOLE).unwrap(), 10), "no input `input_ids`");
    let unsampled = Options::new().compile(Form::Genai.graph()).unwrap();
    assert_refused(Decoder::new(&unsampled, 10), "`Builder::sample`");
    let mut speaker = Speaker::new(&decoder(Form::Genai, Options::new()), 0).unwrap();
    assert_refused(
        speaker.set_input("attention_mask", &Tensor::scalar(0i64)),
        "isn't one that a speaker is given",
    );
}
