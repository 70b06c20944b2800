//! Properties of the compiler, on random graphs.

mod attention;
mod fusions;
mod images;
mod signals;
mod size_algebra;
mod streams;

use nervure::graph::{Builder, Constant, Graph, Saver, TensorType, extract};
use nervure::{Dim, InstructionSet, Options, Outputs, Tensor};
use nervure_exec::{Lifetime, assign_offsets};
use nervure_tests::lifting::check_lifting;
use nervure_tests::random_graph::{ROWS, RandomGraph};
use nervure_tests::{assert_same_bits, noise, run, same_bits, seeded};
use proptest::prelude::*;

fn outputs(graph: &Graph, options: Options, inputs: &[Tensor]) -> Outputs {
    run(&options.compile(graph.clone()).unwrap(), inputs)
}

/// The graph with each tensor that an operator writes as an output, under its own name.
fn exposed(graph: &Graph) -> Graph {
    let mut g = Builder::edit(graph.clone());
    let written: Vec<_> =
        g.main().tensors().filter(|&tensor| g.uses(tensor).producer().is_some()).collect();
    for tensor in written {
        let name = g.names(tensor)[0].clone();
        g.output(&*name, tensor).unwrap();
    }
    g.finish()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn passes_and_tiles_change_no_bit(seed: u64, steps in 1..30usize) {
        let random = RandomGraph::new(seed, steps);
        let plain = outputs(&random.graph, Options::new().optimize(false), &random.inputs);
        for graph in [random.graph.clone(), random.with_open_rows()] {
            assert_same_bits(&outputs(&graph, Options::new(), &random.inputs), &plain, &graph);
        }
        let scalar = Options::new().simd(InstructionSet::Scalar).optimize(false);
        assert_same_bits(&outputs(&random.with_open_rows(), scalar, &random.inputs), &plain, &random.graph);
    }

    #[test]
    fn any_number_of_rows_has_the_bits_of_a_fixed_one(seed: u64, steps in 1..30usize, counts in prop::collection::vec(0..12usize, 5)) {
        let random = RandomGraph::new(seed, steps);
        // An operator that nothing reads is never checked.
        let random = RandomGraph { graph: exposed(&random.graph), ..random };
        let mut session = Options::new().compile(random.with_open_rows()).unwrap().session();
        for count in counts {
            let inputs = Vec::from_iter(random.inputs.iter().map(|input| noise(seed, &[&[count], &input.shape()[1..]].concat())));
            let fixed = Options::new().compile(random.with_rows(count.into())).and_then(|model| model.session().run(&inputs).cloned());
            if let Ok(expected) = fixed {
                assert_same_bits(session.run(&inputs).unwrap(), &expected, format_args!("{count} rows of {}", random.graph));
            } else {
                // With no rows, an open size can still settle a -1 that a fixed one leaves open.
                prop_assert!(count == 0 || session.run(&inputs).is_err(), "{count} rows of {}", random.graph);
            }
        }
    }

    #[test]
    fn lifting_changes_no_bit(seed: u64, steps in 1..30usize) {
        let random = RandomGraph::new(seed, steps);
        prop_assert_eq!(check_lifting(&exposed(&random.graph), &random.inputs), Ok(()));
    }

    #[test]
    fn inferred_shapes_are_the_real_ones(seed: u64, steps in 1..30usize) {
        let random = RandomGraph::new(seed, steps);
        let random = RandomGraph { graph: exposed(&random.graph), ..random };
        let model = Options::new().compile(random.with_open_rows()).unwrap();
        for (port, value) in &run(&model, &random.inputs) {
            let fixed = random.graph.main().outputs()[port.position()].tensor;
            prop_assert_eq!(random.graph.get(fixed), Some(&TensorType::of(value)));
            for (dim, &size) in port.shape().unwrap().iter().zip(value.shape()) {
                let scale = if dim.known().is_some() { 1 } else { ROWS };
                prop_assert!(*dim == Dim::Unknown || dim.least() * scale == size, "{port}: {dim} is {size}");
            }
        }
    }

    #[test]
    fn a_saved_graph_gives_the_same_bits(seed: u64, steps in 1..30usize, optimize: bool) {
        let random = RandomGraph::new(seed, steps);
        let bytes = Saver::new().optimize(optimize).to_bytes(&random.with_open_rows()).unwrap();
        let (saved, original) = (run(&Options::new().load_bytes(bytes).unwrap(), &random.inputs), outputs(&random.graph, Options::new(), &random.inputs));
        assert_same_bits(&saved, &original, &random.graph);
        prop_assert!(saved.keys().map(|port| port.name()).eq(original.keys().map(|port| port.name())));
    }

    #[test]
    fn a_swap_equals_a_compile_from_scratch(seed: u64, steps in 4..30usize, choices: [prop::sample::Index; 3]) {
        let random = RandomGraph::new(seed, steps);
        let mut g = Builder::edit(random.with_open_rows());
        let mut model = Options::new().compile(g.clone()).unwrap();
        let is_weight = |constant: &Constant| constant.dtype().is_float();
        let weights: Vec<_> = g.main().tensors().filter(|&tensor| g.get(tensor).is_some_and(is_weight)).collect();
        for (round, choice) in (0..).zip(choices).filter(|_| !weights.is_empty()) {
            run(&model, &random.inputs);
            let weight = *choice.get(&weights);
            g.set_constant(weight, noise(round, g.value(weight).unwrap().shape())).unwrap();
            model = Options::new().compile(g.clone()).unwrap();
            // A file shares nothing with the graph.
            let fresh = Options::new().load_bytes(Saver::new().to_bytes(&g).unwrap()).unwrap();
            assert_same_bits(&run(&model, &random.inputs), &run(&fresh, &random.inputs), &*g);
        }
    }

    #[test]
    fn a_part_gives_the_wholes_values(seed: u64, steps in 4..30usize, chosen: u64) {
        let RandomGraph { graph, inputs } = RandomGraph::new(seed, steps);
        let cut: Vec<_> = graph.main().operators().enumerate().filter(|(i, _)| chosen >> (i % 64) & 1 == 1).map(|(_, op)| op).collect();
        prop_assume!(!cut.is_empty());
        let mut values = outputs(&exposed(&graph), Options::new(), &inputs).to_map();
        values.extend(["a".to_owned(), "b".to_owned()].into_iter().zip(inputs));

        let part = Options::new().compile(extract(&graph, cut.iter().copied()).unwrap()).unwrap();
        let fed: Vec<_> = part.inputs().iter().map(|port| &values[port.name().unwrap()]).collect();
        let results = run(&part, fed);
        for (port, value) in &results {
            prop_assert!(same_bits(value, &values[port.name().unwrap()]), "{port}");
        }
        for &tensor in cut.iter().flat_map(|&op| graph.outputs(op).iter().flatten()) {
            let leaves = graph.uses(tensor).readers().any(|(reader, _)| !cut.contains(&reader));
            prop_assert!(!leaves || graph.uses(tensor).is_output() || results.get(&*graph.names(tensor)[0]).is_ok());
        }
    }

    #[test]
    fn live_buffers_never_overlap(buffers in prop::collection::vec((0..12usize, 0..6usize, 0..700usize), 0..60)) {
        let lifetimes: Vec<_> = buffers.iter().map(|&(first, span, bytes)| Lifetime { first, last: first + span, bytes }).collect();
        let (offsets, arena_bytes) = assign_offsets(&lifetimes);
        let placed: Vec<_> = lifetimes.iter().zip(offsets).filter(|(lifetime, _)| lifetime.bytes > 0).collect();
        for (number, &(a, start)) in placed.iter().enumerate() {
            prop_assert!(start % 64 == 0 && start + a.bytes <= arena_bytes);
            for &(b, other) in &placed[..number] {
                let are_live_together = a.first <= b.last && b.first <= a.last;
                prop_assert!(!are_live_together || start + a.bytes <= other || other + b.bytes <= start);
            }
        }
    }
}

#[test]
fn random_graphs_have_rows_of_both_kinds() {
    let is_tiled = |seed| {
        let random = RandomGraph::new(seed, 12);
        Options::new()
            .compile(random.with_open_rows())
            .unwrap()
            .compile(&random.inputs)
            .unwrap()
            .has_independent_rows()
    };
    let tiled = (0..100).filter(|&seed| is_tiled(seed)).count();
    assert!((20..=90).contains(&tiled), "{tiled} of 100 are tiled");
}
