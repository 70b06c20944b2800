//! Operators along axes whose sizes depend on data. After a run at full size, a shorter one must
//! allocate nothing, and have the bits of a model that knows its sizes ahead.

use std::collections::BTreeSet;
use std::path::PathBuf;

use libtest_mimic::Trial;
use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Model, Options, Outputs, Result, Tensor};
use nervure_tests::onnx::case_values;
use nervure_tests::skips::{Skipped, Skips};
use nervure_tests::{assert_same_bits, tensor};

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
    let trial = |name: String| {
        let case = folder.join(&name);
        let graph = Options::new().read(case.join("model.onnx")).unwrap();
        (graph.main().operators().count() == 1 && !name.contains("expanded")).then_some(())?;
        static SKIPS: Skips = Skips::expecting(242);
        Some(SKIPS.trial(format!("shortened::{name}"), move || {
            let graph = Options::new().read(case.join("model.onnx")).unwrap();
            let ways = check(&graph, &case_values(&case, "input_").unwrap());
            (ways > 0).then_some(()).ok_or(Skipped("no axis of it can be shortened"))
        }))
    };
    BTreeSet::from_iter(names).into_iter().filter_map(trial).collect()
}

/// Shortens the inputs of a graph of one operator in each way that it takes, and counts those.
pub fn check(graph: &Graph, inputs: &[Tensor]) -> usize {
    let counts =
        ways(inputs).into_iter().filter_map(|axes| Some((shorten(graph, inputs, &axes)?, axes)));
    let counts = Vec::from_iter(counts);
    let faults = Vec::from_iter(counts.iter().filter(|own| own.0 > 0).map(|own| &own.1));
    let shapes = Vec::from_iter(inputs.iter().map(|own| (own.dtype(), own.shape())));
    assert!(faults.is_empty(), "it allocates along {faults:?} of {shapes:?}");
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
    let (sizes, given) = (
        sizes(inputs, axes),
        Vec::from_iter(ports(axes).into_iter().map(|own| inputs[own].clone())),
    );
    let exact =
        |counts| model(graph, inputs, axes, Cut::Ahead(counts))?.session().run(&given).cloned();
    let shorter = |size: usize| [size - 1, size - 2, size / 2, size.saturating_sub(4), 1, 0];
    let mut runs = BTreeSet::from_iter((0..6).map(|own| sizes.map(|size| shorter(size)[own])));
    // Where only 1 will do, it broadcasts, which is another operation.
    runs.iter().find(|own| own[0] > 1 && own[1] > 1 && exact(**own).is_ok())?;
    if axes.len() > 1 {
        runs.extend([[sizes[0] - 1, sizes[1]], [sizes[0], sizes[1] - 1]]);
    }
    if axes.len() > ports(axes).len() {
        // A plan checks no index if its result is empty, so one axis is emptied at a time.
        runs.retain(|own| !own.contains(&0));
        runs.extend([[0, sizes[1]], [sizes[0], 0]]);
    }
    let (taken, refused): (Vec<_>, Vec<_>) =
        runs.into_iter().rev().map(|counts| (counts, exact(counts))).partition(|own| own.1.is_ok());

    let with_masks = |counts: [usize; 2]| {
        let mask = |own: usize| {
            tensor(&[sizes[own]], &Vec::from_iter((0..sizes[own]).map(|at| at < counts[own])))
        };
        Vec::from_iter(given.iter().cloned().chain([0, 1].map(mask)))
    };
    let mut total = 0;
    for cut in [Cut::InRun, Cut::WithoutTiles] {
        let mut session = model(graph, inputs, axes, cut).unwrap().session();
        let bytes =
            |outputs: &Outputs| outputs.values().map(|own| own.as_bytes().len()).sum::<usize>();
        let most = bytes(session.run(with_masks(sizes)).unwrap());
        for (counts, expected) in &taken {
            let (inputs, expected, mut outputs) =
                (with_masks(*counts), expected.as_ref().unwrap(), None);
            session.set_step(0);
            let made = allocations(|| outputs = Some(session.run(&inputs).unwrap()));
            assert_same_bits(
                outputs.unwrap(),
                expected,
                format_args!("{axes:?} cut to {counts:?}"),
            );
            total += if bytes(expected) <= most { made } else { 0 };
        }
        for &(counts, _) in &refused {
            session.run(with_masks(sizes)).unwrap();
            assert!(
                session.run(with_masks(counts)).is_err(),
                "{axes:?} cut to {counts:?} is taken"
            );
        }
    }
    Some(total)
}

/// How the axes are shortened.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// The first to the first count, and the rest to the second.
    Ahead([usize; 2]),
    /// By two masks, which are the last inputs.
    InRun,
    /// The same, after work across each axis, so that even independent rows take margins.
    WithoutTiles,
}

/// The same numbers. A margin starts as zeros, and here becomes NaNs, which spoil any result that reads
/// them, or else integers that are no index.
fn spoilt(
    g: &mut Builder,
    (operand, dtype): (TensorId, DType),
    ones: TensorId,
) -> Result<TensorId> {
    let large = g.scalar(1000f32);
    match dtype {
        DType::F32 => g.div(ones, ones).and_then(|factors| g.mul(operand, factors)),
        DType::I32 | DType::I64 => {
            let terms = g.mul(ones, large).and_then(|own| g.sub(large, own))?;
            g.op("Cast", Attributes::new().with("to", dtype.code()), [terms])
                .and_then(|own| g.add(operand, own))
        }
        _ => Ok(operand),
    }
}

/// The graph, with its inputs as constants but for those that are shortened.
fn model(graph: &Graph, inputs: &[Tensor], axes: &Axes, how: Cut) -> Result<Model> {
    let (mut g, sizes) = (Builder::new("shortened"), sizes(inputs, axes));
    let mut operands = Vec::from_iter(inputs.iter().map(|own| g.constant(None, own.clone())));
    for port in ports(axes) {
        let (dtype, shape) = (inputs[port].dtype(), inputs[port].shape());
        operands[port] = g.input(&format!("x{port}"), dtype, shape.iter().copied())?;
    }
    let first = |count: usize| tensor(&[count], &Vec::from_iter(0..count as i64));
    let (key, kept) = match how {
        Cut::Ahead(counts) => ("Gather", counts.map(|count| g.constant(None, first(count)))),
        _ => (
            "Compress",
            [0, 1].map(|own| g.input(&format!("mask{own}"), DType::Bool, [sizes[own]]).unwrap()),
        ),
    };
    let cut = |g: &mut Builder, whole: TensorId, axis: usize, number: usize| {
        g.op(key, Attributes::new().with("axis", axis as i64), [whole, kept[number.min(1)]])
    };
    for (number, &(port, axis)) in axes.iter().enumerate() {
        operands[port] = cut(&mut g, operands[port], axis, number)?;
    }
    for (number, &(port, axis)) in axes.iter().enumerate() {
        let (size, input) = (sizes[number.min(1)], &inputs[port]);
        let mut shape = vec![1; input.shape().len()];
        shape[axis] = size;
        let ones = g.constant(None, tensor(&shape, &vec![1f32; size]));
        let (ones, along, one) =
            (cut(&mut g, ones, axis, number)?, g.scalar(axis as i64), g.scalar(1f32));
        // Either is one node, since random draws depend on a node's place.
        let totals = match how {
            Cut::WithoutTiles => g.op("CumSum", Attributes::new(), [ones, along])?,
            _ => g.add(ones, one)?,
        };
        let ones = g.op("Min", Attributes::new(), [totals, ones])?;
        operands[port] = spoilt(&mut g, (operands[port], input.dtype()), ones)?;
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
