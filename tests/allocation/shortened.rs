//! Operators along open axes. After a run at full size, a shorter one must have the bits of a model whose
//! sizes are fixed and, unless the operator pins that axis, allocate nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use libtest_mimic::Trial;
use nervure::graph::{Builder, Graph};
use nervure::{DType, Dim, Model, Options, Outputs, Result, Tensor};
use nervure_tests::onnx::case_values;
use nervure_tests::skips::{Skipped, Skips};
use nervure_tests::{assert_same_bits, shortened};

use crate::allocations;

/// Axes that are shortened together, each after its input's position. All but the first have one size.
type Axes = Vec<(usize, usize)>;

/// Those of ONNX's operator tests that are one node.
pub fn trials() -> Vec<Trial> {
    let Some(folder) = std::env::var_os("NERVURE_ONNX_CASES").map(PathBuf::from) else {
        return vec![Trial::test("needs_NERVURE_ONNX_CASES", || Ok(())).with_ignored_flag(true)];
    };
    let names =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_one_node = |case: &PathBuf| {
        Options::new().read(case.join("model.onnx")).unwrap().main().operators().count() == 1
    };
    let cases = Vec::from_iter(
        BTreeSet::from_iter(names)
            .into_iter()
            .filter(|name| !name.contains("expanded"))
            .map(|name| folder.join(name))
            .filter(is_one_node),
    );
    let trial = |case: PathBuf| {
        static SKIPS: Skips = Skips::expecting(242);
        SKIPS.trial(format!("shortened::{}", case.file_name().unwrap().display()), move || {
            let graph = Options::new().read(case.join("model.onnx")).unwrap();
            let ways = check(&graph, &case_values(&case, "input_").unwrap());
            (ways > 0).then_some(()).ok_or(Skipped("no axis of it can be shortened"))
        })
    };
    let mut trials = Vec::from_iter(cases.iter().cloned().map(trial));
    trials.push(Trial::test("pins_are_listed", move || {
        pins_are_listed(&cases);
        Ok(())
    }));
    trials
}

/// Shortens the inputs of a graph of one operator in each way that it takes, and counts those.
pub fn check(graph: &Graph, inputs: &[Tensor]) -> usize {
    let counts =
        ways(inputs).into_iter().filter_map(|axes| Some((shorten(graph, inputs, &axes)?, axes)));
    let counts = Vec::from_iter(counts);
    let faults = Vec::from_iter(counts.iter().filter(|own| own.0 > 0).map(|own| &own.1));
    let shapes = Vec::from_iter(inputs.iter().map(|own| (own.dtype(), own.shape())));
    assert!(faults.is_empty(), "it allocates along {faults:?} of {shapes:?} in {graph}");
    counts.len()
}

/// Each axis alone, with axes of its size in other inputs, and with each later one of its own input.
fn ways(inputs: &[Tensor]) -> BTreeSet<Axes> {
    let mut ways = BTreeSet::<Axes>::new();
    for (port, input) in inputs.iter().enumerate().take(8) {
        if matches!(input.dtype(), DType::Sequence | DType::Absent) {
            continue;
        }
        let earlier = ways.clone();
        for (axis, &size) in input.shape().iter().enumerate().filter(|own| *own.1 > 2) {
            let alike = earlier.iter().filter(|own| inputs[own[0].0].shape()[own[0].1] == size);
            ways.extend(alike.chain([&Vec::new()]).map(|own| [&own[..], &[(port, axis)]].concat()));
        }
    }
    let alone = Vec::from_iter(ways.iter().filter(|own| own.len() == 1).map(|own| own[0]));
    let later = |&a: &(usize, usize)| {
        alone.iter().filter(move |b| a.0 == b.0 && a < **b).map(move |&b| vec![a, b])
    };
    ways.extend(alone.iter().flat_map(later));
    ways
}

/// The sizes of the first of some axes, and of the rest.
fn sizes(inputs: &[Tensor], axes: &Axes) -> [usize; 2] {
    [axes[0], axes[axes.len() - 1]].map(|(port, axis)| inputs[port].shape()[axis])
}

/// The ports that have some of the axes.
fn ports(axes: &Axes) -> BTreeSet<usize> {
    axes.iter().map(|own| own.0).collect()
}

/// The allocations of shorter runs, if the graph takes any.
fn shorten(graph: &Graph, inputs: &[Tensor], axes: &Axes) -> Option<usize> {
    let sizes = sizes(inputs, axes);
    let given = |counts: [usize; 2]| {
        let cut = |port: usize| {
            let own = axes.iter().enumerate().filter(|(_, own)| own.0 == port);
            own.fold(inputs[port].clone(), |input, (number, own)| {
                shortened(&input, own.1, counts[number.min(1)])
            })
        };
        Vec::from_iter(ports(axes).into_iter().map(cut))
    };
    let fixed = |counts: [usize; 2]| {
        model(graph, inputs, axes, counts.map(Dim::Known))?.session().run(given(counts)).cloned()
    };
    let shorter = |size: usize| [size - 1, size - 2, size / 2, size.saturating_sub(4), 1, 0];
    let mut runs = BTreeSet::from_iter((0..6).map(|own| sizes.map(|size| shorter(size)[own])));
    // Where only 1 will do, it broadcasts, which is another operation.
    runs.iter().find(|own| own[0] > 1 && own[1] > 1 && fixed(**own).is_ok())?;
    if axes.len() > 1 {
        runs.extend([[sizes[0] - 1, sizes[1]], [sizes[0], sizes[1] - 1]]);
    }
    let open = model(graph, inputs, axes, ["first", "rest"].map(Dim::named)).unwrap();
    let (mut session, mut total) = (open.session(), 0);
    let bytes = |outputs: &Outputs| outputs.values().map(|own| own.as_bytes().len()).sum::<usize>();
    let most = bytes(session.run(given(sizes)).unwrap());
    // A node may also do something else at some size, as a `Squeeze` does at 1.
    let is_warm = |compiled| open.plans_compiled() == compiled;
    let is_free = open.signatures().iter().all(|signature| signature.pinned_axes().is_empty());
    for counts in runs.into_iter().rev() {
        let (inputs, compiled, mut outputs) = (given(counts), open.plans_compiled(), None);
        session.set_step(0);
        let made = allocations(|| outputs = Some(session.run(&inputs)));
        match (outputs.unwrap(), fixed(counts)) {
            (Ok(actual), Ok(expected)) => {
                // Rows draw from a stream each, and a fixed axis has none.
                let draws = graph.main().operators().any(|op| graph.operator(op).is_random());
                if !draws || !open.signatures()[0].has_independent_rows() {
                    assert_same_bits(actual, &expected, format_args!("{axes:?} cut to {counts:?}"));
                }
                total +=
                    if is_free && is_warm(compiled) && bytes(&expected) <= most { made } else { 0 };
            }
            (Ok(_), Err(_)) if counts.contains(&0) => {}
            (Err(_), Err(_)) => _ = session.run(given(sizes)).unwrap(),
            (actual, expected) => {
                panic!("{axes:?} cut to {counts:?} gives {actual:?}, not {expected:?}")
            }
        }
    }
    Some(total)
}

/// The graph, with its inputs as constants but for those that have some of the axes. The first of those
/// gets the first size, and the rest the second.
fn model(graph: &Graph, inputs: &[Tensor], axes: &Axes, sizes: [Dim; 2]) -> Result<Model> {
    let mut g = Builder::new("shortened");
    let mut operands = Vec::from_iter(inputs.iter().map(|own| g.constant(None, own.clone())));
    for port in ports(axes) {
        let size = |(axis, &size): (usize, &usize)| {
            axes.iter()
                .position(|&own| own == (port, axis))
                .map_or(size.into(), |number| sizes[number.min(1)].clone())
        };
        operands[port] = g.input(
            &format!("x{port}"),
            inputs[port].dtype(),
            inputs[port].shape().iter().enumerate().map(size),
        )?;
    }
    let mut open = graph.clone();
    open.edit_ports(open.subgraphs()[0], |inputs, outputs| {
        inputs.iter_mut().chain(outputs).for_each(|port| port.declared.dims = None);
    });
    for output in g.inline(&open, &operands)? {
        g.output(None, output)?;
    }
    Options::new().compile(g.finish())
}

/// Opens each axis of each input of ONNX's tests in turn, and checks the manual's table against the
/// operators that pin one which may have another size.
fn pins_are_listed(cases: &[PathBuf]) {
    let mut pins = BTreeMap::<String, BTreeMap<usize, BTreeSet<usize>>>::new();
    for case in cases {
        let (graph, inputs) = (
            Options::new().read(case.join("model.onnx")).unwrap(),
            case_values(case, "input_").unwrap(),
        );
        let name =
            graph.main().operators().map(|op| graph.operator(op).name().to_owned()).next().unwrap();
        for axes in ways(&inputs).into_iter().filter(|axes| axes.len() == 1) {
            let (port, axis) = axes[0];
            let Ok(model) = model(&graph, &inputs, &axes, [Dim::Unknown, Dim::Unknown]) else {
                continue;
            };
            let is_pinned = model
                .compile(&inputs[port])
                .is_ok_and(|signature| !signature.pinned_axes().is_empty());
            if is_pinned
                && model
                    .compile(shortened(&inputs[port], axis, inputs[port].shape()[axis] - 1))
                    .is_ok()
            {
                pins.entry(name.clone()).or_default().entry(port).or_default().insert(axis);
            }
        }
    }
    let row = |(name, ports): (&String, &BTreeMap<usize, BTreeSet<usize>>)| {
        let axes = |(port, axes): (&usize, &BTreeSet<usize>)| {
            format!("{port}: {}", Vec::from_iter(axes.iter().map(usize::to_string)).join(", "))
        };
        format!("| `{name}` | {} |\n", Vec::from_iter(ports.iter().map(axes)).join("; "))
    };
    let (head, path) = (
        "| Operator | Input: axes |\n|---|---|\n",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/limits.md"),
    );
    let page = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(head).unwrap();
    let after =
        String::from_iter(rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')));
    let made = format!("{before}{head}{}{after}", String::from_iter(pins.iter().map(row)));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, made).unwrap();
    }
    assert!(made == page, "run this test with UPDATE_DOCS=1");
}
