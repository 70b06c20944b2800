//! A model lifted to several rows, against each row run alone.

use nervure::graph::Graph;
use nervure::{DType, Options, Tensor};
use nervure_compile::{Job, Settings};
use nervure_dispatch::{Dispatcher, InputView};
use nervure_exec::{Bindings, Context, Control, Randomness, Runner};
use nervure_kernels::Isa;

use crate::same_bits;
use crate::skips::Skipped;

/// Lifts a graph to several rows, which alternate between `inputs` and the same with their floats
/// reversed. It panics if a row's results aren't those that it gets alone.
#[track_caller]
pub fn check_lifting(graph: &Graph, inputs: &[Tensor]) -> Result<(), Skipped> {
    check_lifting_with(false, graph, inputs)
}

/// As [`check_lifting`], with or without 8-bit weights.
#[track_caller]
pub fn check_lifting_with(
    int8_weights: bool,
    graph: &Graph,
    inputs: &[Tensor],
) -> Result<(), Skipped> {
    const ROWS: usize = 5;
    let settings = Settings {
        half_weights: false,
        int8_weights,
        isa: Isa::best(),
        optimize: true,
        memory_limit: u32::MAX as usize,
        max_signatures: 4,
        loop_limit: 0,
    };
    let dispatcher = Dispatcher::new(graph.clone(), Job::new(settings, [].into())).unwrap();
    let together =
        dispatcher.for_agents(&Vec::from_iter(inputs.iter().map(InputView::from))).unwrap();
    if graph.main().operators().any(|op| graph.operator(op).is_random()) {
        return Err(Skipped("it draws"));
    }
    let lifted = together.ok_or(Skipped("it depends on data, or has no input"))?;
    if lifted.inputs[0].shape(1).unwrap().len() == inputs[0].shape().len() {
        return Err(Skipped("it has rows already"));
    }

    // Variables are given and compared as any port is.
    let mut plain = graph.clone();
    plain.edit_ports(plain.subgraphs()[0], |inputs, outputs| {
        inputs.iter_mut().chain(outputs).for_each(|port| port.variable = None);
    });
    let mut session = Options::new().int8_weights(int8_weights).compile(plain).unwrap().session();
    let rows = [inputs.to_vec(), inputs.iter().map(reversed).collect()];
    let Ok(expected) =
        rows.iter().map(|row| session.run(row).cloned()).collect::<Result<Vec<_>, _>>()
    else {
        return Err(Skipped("it refuses the reversed inputs"));
    };
    let stacked = |port: usize| {
        let bytes =
            Vec::from_iter((0..ROWS).flat_map(|row| rows[row % 2][port].as_bytes()).copied());
        let mut tensor = Tensor::default();
        tensor.resize(DType::U8, &[bytes.len()]).unwrap().copy_from_slice(&bytes);
        tensor
    };
    let (given, plans) = (Vec::from_iter((0..inputs.len()).map(stacked)), lifted.plans().unwrap());
    let mut results = Vec::from_iter(
        plans
            .outputs()
            .iter()
            .map(|output| Tensor::zeros(DType::U8, &[output.bytes(ROWS)]).unwrap()),
    );

    let (program, mut runner, mut bindings) =
        (plans.program(), Runner::default(), Bindings::new(given.len(), results.len()));
    runner.reserve(program, program.tiles(ROWS)).unwrap();
    runner.start(program.tiles(ROWS));
    let mut bound = bindings.bind();
    given.iter().enumerate().for_each(|(port, input)| bound.set_input(port, input.as_bytes()));
    results
        .iter_mut()
        .enumerate()
        .for_each(|(port, result)| bound.set_output(port, result.bytes_mut().unwrap()));
    let randomness = &Randomness::default();
    runner
        .advance(
            &mut bound,
            Context { program, randomness, parallel: None, control: Control::Free },
        )
        .unwrap();

    for row in 0..ROWS {
        for (result, (port, expected)) in results.iter().zip(expected[row % 2].items()) {
            let (mut actual, len) = (Tensor::default(), expected.as_bytes().len());
            actual
                .resize(expected.dtype(), expected.shape())
                .unwrap()
                .copy_from_slice(&result.as_bytes()[row * len..][..len]);
            assert!(
                same_bits(&actual, expected),
                "in lifted row {row}, {port} is {actual:?}, not {expected:?}"
            );
        }
    }
    Ok(())
}

fn reversed(tensor: &Tensor) -> Tensor {
    let Ok(elements) = tensor.as_slice::<f32>() else { return tensor.clone() };
    Tensor::from_vec(tensor.shape(), elements.iter().rev().copied().collect()).unwrap()
}
