//! The operators that `Builder::sample` adds.

use nervure::graph::{Builder, Sampling};
use nervure::{DType, Dim, Options, Result, Stream, Tensor};
use nervure_tests::decoders::{Form, VOCABULARY, caches, prompt};
use nervure_tests::{assert_refused, tensor};

const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];
const DRAWS: usize = 20_000;

/// How often each token is chosen.
fn shares(sampling: Sampling) -> Result<Vec<f32>> {
    let mut g = Builder::new("sampling");
    let logits = g.input("logits", DType::F32, [Dim::named("batch"), 5.into()])?;
    g.sample(logits, sampling).and_then(|token| g.output("token", token))?;
    let logits = tensor(&[DRAWS, 5], &PROBABILITIES.map(f32::ln).repeat(DRAWS));
    let outputs = nervure_tests::run(&Options::new().compile(g.finish())?, logits);
    let tokens = outputs["token"].as_slice::<i64>()?;
    Ok((0..5)
        .map(|token| tokens.iter().filter(|&&drawn| drawn == token).count() as f32 / DRAWS as f32)
        .collect())
}

#[test]
fn tokens_are_drawn_in_the_stated_shares() {
    let all = Sampling::default();
    let cases = [
        (all, PROBABILITIES),
        (Sampling::GREEDY, [0.0, 1.0, 0.0, 0.0, 0.0]),
        (Sampling { temperature: 0.5, ..all }, PROBABILITIES.map(|p| p * p)),
        (Sampling { top_k: Some(2), ..all }, [0.0, 0.4, 0.0, 0.3, 0.0]),
        (Sampling { top_k: Some(99), ..all }, PROBABILITIES),
        (Sampling { top_p: 0.8, ..all }, [0.0, 0.4, 0.0, 0.3, 0.15]),
        (Sampling { top_k: Some(3), top_p: 0.8, ..all }, [0.0, 0.4, 0.0, 0.3, 0.0]),
    ];
    for (sampling, weights) in cases {
        let (shares, total) = (shares(sampling).unwrap(), weights.iter().sum::<f32>());
        let is_near = |(share, weight): (&f32, f32)| {
            (share - weight / total).abs() < 0.012 && (*share == 0.0) == (weight == 0.0)
        };
        assert!(shares.iter().zip(weights).all(is_near), "{sampling:?}: {shares:?}");
    }
    assert_refused(shares(Sampling { temperature: f32::NAN, ..all }), "temperature");
    assert_refused(shares(Sampling { top_k: Some(0), ..all }), "`top_k`");
    assert_refused(shares(Sampling { top_p: 0.0, ..all }), "`top_p`");
}

#[test]
fn only_the_last_step_has_its_logits_computed() {
    for form in Form::ALL {
        let inputs = form.inputs(&prompt(0, 30), 0);
        let [mut plain, mut greedy] =
            [form.graph(), form.sampling(Sampling::GREEDY)].map(|graph| {
                let mut session = Options::new().compile(graph).unwrap().session();
                caches().for_each(|[output, input]| session.feed_back(&*output, &*input).unwrap());
                session
            });
        let products = |session: &nervure::Session| -> u64 {
            session.clone().profile(&inputs, 1).unwrap().iter().map(|step| step.multiply_adds).sum()
        };
        assert_eq!(products(&plain) - products(&greedy), 29 * 64 * VOCABULARY as u64);
        let last =
            &plain.run(&inputs).unwrap()["logits"].as_slice::<f32>().unwrap()[29 * VOCABULARY..];
        let token = greedy.run(&inputs).unwrap()["token"].as_slice::<i64>().unwrap()[0];
        assert!(last.iter().all(|&logit| logit <= last[token as usize]));
    }
}

#[test]
fn a_batch_with_caches_draws_from_each_rows_stream() {
    let form = Form::Genai;
    let model = Options::new()
        .compile(form.sampling(Sampling { temperature: 9.0, ..Sampling::default() }))
        .unwrap();
    let draw = |streams: &[u64]| {
        let mut session = model.session();
        caches().for_each(|[output, input]| session.feed_back(&*output, &*input).unwrap());
        session.set_streams(streams.iter().map(|&id| Stream::new(id, 0)));
        let ones = Tensor::from_vec(&[streams.len(), 3], vec![1i64; 3 * streams.len()]).unwrap();
        let outputs = session.run([("input_ids", &ones), ("attention_mask", &ones)]).unwrap();
        outputs["token"].as_slice::<i64>().unwrap().to_vec()
    };
    let alone = [draw(&[7]), draw(&[8]), draw(&[9])].concat();
    assert!(alone[0] != alone[1] || alone[1] != alone[2]);
    assert_eq!(draw(&[7, 8, 9]), alone);
}
