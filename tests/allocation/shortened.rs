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

/// One axis of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Axis {
    port: usize,
    axis: usize,
}

impl Axis {
    fn size(self, inputs: &[Tensor]) -> usize {
        inputs[self.port].shape()[self.axis]
    }
}

/// Axes that are shortened together. All but the first have the same size.
type Axes = Vec<Axis>;

/// A test for each of ONNX's operator tests that is one node.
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

/// Shortens the inputs of a one-operator graph in each way that it accepts, and counts those ways.
pub fn check(graph: &Graph, inputs: &[Tensor]) -> usize {
    let counts =
        ways(inputs).into_iter().filter_map(|axes| Some((shorten(graph, inputs, &axes)?, axes)));
    let counts = Vec::from_iter(counts);
    let faults = Vec::from_iter(counts.iter().filter(|&&(made, _)| made > 0).map(|(_, axes)| axes));
    let shapes = Vec::from_iter(inputs.iter().map(|input| (input.dtype(), input.shape())));
    assert!(faults.is_empty(), "it allocates along {faults:?} of {shapes:?} in {graph}");
    counts.len()
}

/// The sets of axes to try: each axis alone, with axes of the same size in other inputs, and with
/// each later axis of the same input.
fn ways(inputs: &[Tensor]) -> BTreeSet<Axes> {
    let mut ways = BTreeSet::<Axes>::new();
    for (port, input) in inputs.iter().enumerate().take(8) {
        if matches!(input.dtype(), DType::Sequence | DType::Absent) {
            continue;
        }
        let earlier = ways.clone();
        for (axis, &size) in input.shape().iter().enumerate().filter(|&(_, &size)| size > 2) {
            let alike = earlier.iter().filter(|axes| axes[0].size(inputs) == size);
            ways.extend(
                alike.chain([&Vec::new()]).map(|axes| [&axes[..], &[Axis { port, axis }]].concat()),
            );
        }
    }
    let alone = Vec::from_iter(ways.iter().filter(|axes| axes.len() == 1).map(|axes| axes[0]));
    let later = |&a: &Axis| {
        alone.iter().filter(move |b| a.port == b.port && a < **b).map(move |&b| vec![a, b])
    };
    ways.extend(alone.iter().flat_map(later));
    ways
}

/// The size of the first axis, and that of the others.
fn sizes(inputs: &[Tensor], axes: &Axes) -> [usize; 2] {
    [axes[0], axes[axes.len() - 1]].map(|axis| axis.size(inputs))
}

/// The ports that have some of the axes.
fn ports(axes: &Axes) -> BTreeSet<usize> {
    axes.iter().map(|axis| axis.port).collect()
}

/// The allocations of shorter runs, if the graph takes any.
fn shorten(graph: &Graph, inputs: &[Tensor], axes: &Axes) -> Option<usize> {
    let sizes = sizes(inputs, axes);
    let given = |counts: [usize; 2]| {
        let cut = |port: usize| {
            let of_port = axes.iter().enumerate().filter(|(_, axis)| axis.port == port);
            of_port.fold(inputs[port].clone(), |input, (number, axis)| {
                shortened(&input, axis.axis, counts[number.min(1)])
            })
        };
        Vec::from_iter(ports(axes).into_iter().map(cut))
    };
    let fixed = |counts: [usize; 2]| {
        model(graph, inputs, axes, counts.map(Dim::Known))?.session().run(given(counts)).cloned()
    };
    let shorter = |size: usize| [size - 1, size - 2, size / 2, size.saturating_sub(4), 1, 0];
    let mut runs = BTreeSet::from_iter((0..6).map(|run| sizes.map(|size| shorter(size)[run])));
    // An axis that accepts only size 1 is being broadcast, which is a different operation.
    runs.iter().find(|counts| counts[0] > 1 && counts[1] > 1 && fixed(**counts).is_ok())?;
    if axes.len() > 1 {
        runs.extend([[sizes[0] - 1, sizes[1]], [sizes[0], sizes[1] - 1]]);
    }
    let open = model(graph, inputs, axes, ["first", "rest"].map(Dim::named)).unwrap();
    let (mut session, mut total) = (open.session(), 0);
    let bytes =
        |outputs: &Outputs| outputs.values().map(|output| output.as_bytes().len()).sum::<usize>();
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
                // Independent rows each draw from a stream of their own, which a model of fixed
                // size doesn't do.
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
    let mut operands = Vec::from_iter(inputs.iter().map(|input| g.constant(None, input.clone())));
    for port in ports(axes) {
        let size = |(axis, &size): (usize, &usize)| {
            axes.iter()
                .position(|&open| open == Axis { port, axis })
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

/// Opens each axis of each input of ONNX's tests in turn, and checks the manual's table of the
/// operators that pin an axis whose size could vary.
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
            let Axis { port, axis } = axes[0];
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
