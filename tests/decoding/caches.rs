//! Sessions that keep a decoder's caches.

use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, InstructionSet, Model, Options, Session, Tensor};
use nervure_tests::decoders::{Form, VOCABULARY, caches, prompt};
use nervure_tests::{assert_refused, noise, shortened, tensor};

fn compile(form: Form, options: Options) -> Model {
    options.compile(form.graph()).unwrap()
}

fn feeding(model: &Model) -> Session {
    let mut session = model.session();
    caches().for_each(|[output, input]| session.feed_back(&*output, &*input).unwrap());
    session
}

/// The bits of the logits for tokens that follow `cached` others, and are read in pieces of these lengths.
fn read(
    session: &mut Session,
    form: Form,
    tokens: &[i64],
    cached: usize,
    pieces: &[usize],
) -> Vec<u8> {
    let (mut logits, mut done) = (Vec::new(), 0);
    for &len in pieces {
        let outputs = session.run(form.inputs(&tokens[done..done + len], cached + done)).unwrap();
        logits.extend(outputs["logits"].as_bytes());
        done += len;
    }
    assert_eq!(logits.len(), tokens.len() * VOCABULARY * size_of::<f32>());
    logits
}

#[test]
fn logits_have_the_same_bits_however_a_prompt_is_read() {
    let tokens = prompt(0, 90);
    for form in Form::ALL {
        let expected = read(
            &mut feeding(&compile(form, Options::new().optimize(false))),
            form,
            &tokens,
            0,
            &[90],
        );
        let sets = InstructionSet::available().map(|set| Options::new().simd(set));
        for options in sets.chain([Options::new().threads(3)]) {
            let model = compile(form, options);
            for pieces in [&[90][..], &[1; 90], &[17, 1, 2, 49, 1, 20]] {
                let logits = read(&mut feeding(&model), form, &tokens, 0, pieces);
                assert!(
                    logits == expected,
                    "{form:?} on {} in {pieces:?}",
                    model.instruction_set()
                );
            }
        }
    }
}

/// The working memory of the one plan that a model has, at the sizes that it was compiled for.
fn arena_bytes(model: &Model) -> usize {
    assert_eq!(model.plans_compiled(), 1);
    model.signatures()[0].arena_bytes(1).unwrap()
}

#[test]
fn a_token_compiles_nothing_and_copies_no_cache() {
    for form in Form::ALL {
        let (model, cache) = (compile(form, Options::new()), noise(0, &[1, 2, 400, 16]));
        let mut session = feeding(&model);
        caches().for_each(|[_, input]| session.set_state(&*input, &cache).unwrap());
        read(&mut session, form, &prompt(1, 40), 400, &[1, 1, 30, 1, 7]);
        // No buffer could hold a copy of one cache.
        assert!(
            arena_bytes(&model) < cache.as_bytes().len() / 2,
            "{form:?}: {}",
            arena_bytes(&model)
        );
        let plan = model.signatures()[0].plan_text(1).unwrap();
        assert!(plan.contains("attention") && !plan.contains("concat"), "{plan}");
    }
}

#[test]
fn a_cache_can_be_cut_back_and_cloned() {
    let (tokens, other) = (prompt(2, 40), prompt(3, 10));
    for form in Form::ALL {
        let model = compile(form, Options::new());
        let (mut session, mut fresh) = (feeding(&model), feeding(&model));
        read(&mut fresh, form, &tokens[..25], 0, &[25]);
        let expected = read(&mut fresh, form, &other, 25, &[10]);

        read(&mut session, form, &tokens, 0, &[40]);
        let whole = session.state("past_key_values.1.key").unwrap().unwrap().clone();
        let (mut clone, mut dense) = (session.clone(), feeding(&model));
        for [_, input] in caches() {
            dense.set_state(&*input, session.state(&*input).unwrap().unwrap()).unwrap();
        }
        for cut in [&mut clone, &mut dense] {
            cut.truncate_state(99).and_then(|()| cut.truncate_state(25)).unwrap();
            assert_eq!(
                cut.state("past_key_values.1.key").unwrap(),
                Some(&shortened(&whole, 2, 25))
            );
            assert!(read(cut, form, &other, 25, &[1, 9]) == expected);
        }
        assert_eq!(session.state("past_key_values.1.key").unwrap(), Some(&whole));
        assert_refused(model.session().truncate_state(0), "an input that grows");
    }
}

#[test]
fn a_mask_of_the_wrong_length_is_refused_and_loses_nothing() {
    let (form, tokens) = (Form::Genai, prompt(4, 12));
    let model = compile(form, Options::new());
    let (mut session, expected) =
        (feeding(&model), read(&mut feeding(&model), form, &tokens, 0, &[12]));
    let mut logits = read(&mut session, form, &tokens[..8], 0, &[8]);
    assert_refused(
        session.run(form.inputs(&tokens[8..], 3)),
        "comes to 12 tokens, but the inputs say 7",
    );
    logits.extend(read(&mut session, form, &tokens[8..], 8, &[4]));
    assert!(logits == expected);
}

#[test]
fn rows_of_different_lengths_get_what_they_would_alone() {
    let (form, long, short) = (Form::Genai, prompt(5, 9), prompt(6, 5));
    let model = compile(form, Options::new());
    let mut session = feeding(&model);
    let mask = |len: usize, ones: [usize; 2]| {
        tensor(
            &[2, len],
            &ones.map(|ones| Vec::from_iter((0..len).map(|at| i64::from(at < ones)))).concat(),
        )
    };
    let ids = tensor(&[2, 8], &[&long[..8], &short[..4], &[0; 4]].concat());
    session.run([("input_ids", ids), ("attention_mask", mask(8, [8, 4]))]).unwrap();
    let ids = tensor(&[2, 1], &[long[8], short[4]]);
    let logits =
        &session.run([("input_ids", ids), ("attention_mask", mask(9, [9, 5]))]).unwrap()["logits"];
    for (row, tokens) in logits.as_bytes().chunks(4 * VOCABULARY).zip([long, short]) {
        assert!(read(&mut feeding(&model), form, &tokens, 0, &[tokens.len()]).ends_with(row));
    }
}

#[test]
fn the_stacked_cache_of_the_contrib_attention_stays_in_place() {
    let mut g = Builder::new("attention");
    let x = g.input("x", DType::F32, [1.into(), Dim::named("steps"), 32.into()]).unwrap();
    let past = g
        .input("past", DType::F32, [2.into(), 1.into(), 2.into(), Dim::named("cached"), 16.into()])
        .unwrap();
    let (weights, bias) =
        (g.constant(None, noise(0, &[32, 96])), g.constant(None, noise(1, &[96])));
    let attributes = Attributes::new().with("num_heads", 2i64).with("unidirectional", true);
    let inputs = [Some(x), Some(weights), Some(bias), None, Some(past)];
    let outputs = g.op_with_outputs("com.microsoft.Attention", attributes, inputs, 2).unwrap();
    g.output("y", outputs[0]).and_then(|()| g.output("present", outputs[1])).unwrap();
    let model = Options::new().compile(g.finish()).unwrap();

    let (mut session, mut past) =
        (model.session(), Tensor::zeros(DType::F32, &[2, 1, 2, 0, 16]).unwrap());
    session.feed_back("present", "past").unwrap();
    for (seed, steps) in (2..).zip([300, 1, 1, 4]) {
        let x = noise(seed, &[1, steps, 32]);
        let expected = nervure_tests::run(&model, [&x, &past]);
        assert_eq!(session.run(&x).unwrap(), &expected);
        past = expected["present"].clone();
    }
    let plans = model.signatures().into_iter().filter_map(|signature| signature.plan_text(1));
    let in_place = Vec::from_iter(plans.filter(|plan| !plan.contains("in1[")));
    assert!(in_place.len() == 1 && !in_place[0].contains("pack"), "{in_place:?}");
}
