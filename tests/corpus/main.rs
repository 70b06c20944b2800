//! Real models, end to end.

mod crowds;
mod draws;

use libtest_mimic::Arguments;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Request, run_models};
use nervure::graph::Saver;
use nervure::{InstructionSet, Model, Options, Outputs, Stream, Tensor};
use nervure_tests::corpus::{Case, GROUPS, pick_rows, trials};
use nervure_tests::{assert_same_bits, run, same_bits};

fn main() {
    let all = [
        trials("is_right", &GROUPS, is_right),
        trials("has_the_same_bits_everywhere", &GROUPS, has_the_same_bits_everywhere),
        trials("is_right_once_saved", &GROUPS, is_right_once_saved),
        trials("has_independent_rows", &["policies"], has_independent_rows),
        crowds::all(),
        trials("draws_fairly", &["policies"], draws::draws_fairly),
        trials("feeds_state_back", &GROUPS[..4], feeds_state_back),
    ];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}

fn is_right(case: &Case) {
    let outputs = run(&Model::load(case.model()).unwrap(), case.inputs());
    case.check(|name| &outputs[name]);
}

fn has_the_same_bits_everywhere(case: &Case) {
    let (model, inputs) = (Model::load(case.model()).unwrap(), case.inputs());
    let expected = run(&model, &inputs);
    let sets = InstructionSet::available().skip(1).map(|set| Options::new().simd(set));
    for options in sets.chain([Options::new().threads(2), Options::new().optimize(false)]) {
        assert_same_bits(
            &run(&options.load(case.model()).unwrap(), &inputs),
            &expected,
            format!("with {options:?}"),
        );
    }
    let (paused, _) = step_by_step(&model, &inputs);
    assert_same_bits(&paused, &expected, "when paused");
}

/// Runs through the executor system, at one step a frame. Also gives the number of frames.
fn step_by_step(model: &Model, inputs: &[(String, Tensor)]) -> (Outputs, usize) {
    let (mut world, mut schedule, mut request) =
        (World::new(), Schedule::default(), Request::new(model.session()));
    request.submit(inputs).unwrap();
    let entity = world.spawn(request).id();
    world.insert_resource(Budget::work(1));
    schedule.add_systems(run_models);
    for frames in 1.. {
        schedule.run(&mut world);
        if let Some(result) = world.get::<Request>(entity).unwrap().result() {
            return (result.unwrap().clone(), frames);
        }
    }
    unreachable!()
}

fn is_right_once_saved(case: &Case) {
    let (graph, folder) =
        (Options::new().read(case.model()).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("saved.onnx");
    for saver in [Saver::new(), Saver::new().optimize(true).external_data(true)] {
        saver.save(&graph, &path).unwrap();
        let outputs = run(&Model::load(&path).unwrap(), case.inputs());
        case.check(|name| &outputs[name]);
    }
}

fn has_independent_rows(case: &Case) {
    const ROWS: usize = 200;
    let (model, recorded) = (Model::load(case.model()).unwrap(), case.inputs());
    let signature = model.compile(&recorded).unwrap();
    let has_batch = model.inputs()[0].shape().unwrap().iter().any(|dim| dim.known().is_none());
    assert_eq!(signature.has_independent_rows(), has_batch, "{:?}", signature.row_obstacle());
    if !has_batch {
        return;
    }
    let (inputs, outputs) = (signature.inputs(), signature.outputs().unwrap());
    let dims = |name: &String| {
        let (_, dims) = &inputs[model.input(name).unwrap().position()];
        dims
    };
    let pick = |from: &[(String, Tensor)], rows: std::ops::Range<usize>| -> Vec<_> {
        from.iter()
            .map(|(name, value)| (name.clone(), pick_rows(value, dims(name), rows.clone())))
            .collect()
    };
    let crowd = pick(&recorded, 0..ROWS);
    let together = run(&model, &crowd);

    let threaded = Options::new().threads(2).load(case.model()).unwrap();
    assert_same_bits(&run(&threaded, &crowd), &together, "on two threads");
    let (paused, frames) = step_by_step(&threaded, &crowd);
    assert_same_bits(&paused, &together, "paused on two threads");
    assert!(frames > 4);

    let mut session = model.session();
    for row in 0..ROWS {
        session.set_streams([Stream::new(row as u64, 0)]);
        for ((port, alone), (_, dims)) in
            session.run(pick(&crowd, row..row + 1)).unwrap().items().zip(&outputs)
        {
            assert!(
                same_bits(alone, &pick_rows(&together[port], dims, row..row + 1)),
                "row {row} of {port}"
            );
        }
    }
}

fn feeds_state_back(case: &Case) {
    let (pairs, mut inputs) = (case.state(), case.inputs());
    if pairs.is_empty() {
        return;
    }
    let model = Model::load(case.model()).unwrap();
    let (mut by_hand, mut by_itself) = (model.session(), model.session());
    for (output, input) in &pairs {
        by_itself.feed_back(output, input).unwrap();
        let (_, start) = inputs.iter().find(|(name, _)| name == input).unwrap();
        by_itself.set_state(input, start).unwrap();
    }
    let is_state = |name: &String| pairs.iter().any(|(_, input)| input == name);
    let others: Vec<_> = inputs.iter().filter(|(name, _)| !is_state(name)).cloned().collect();
    for step in 0..4 {
        let expected = by_hand.run(&inputs).unwrap();
        assert_same_bits(by_itself.run(&others).unwrap(), expected, format!("at step {step}"));
        for (output, input) in &pairs {
            let (_, state) = inputs.iter_mut().find(|(name, _)| name == input).unwrap();
            *state = expected[output].clone();
        }
    }
}
