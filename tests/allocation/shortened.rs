//! Operators along axes whose sizes depend on data. After a run at full size, a shorter one must
//! allocate nothing, and have the bits of a model that knows its sizes ahead.

use std::collections::BTreeSet;
use std::path::PathBuf;

use libtest_mimic::Trial;
use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Model, Options, Outputs, Result, Tensor};
use nervure_tests::onnx::case_values;
use nervure_tests::{assert_same_bits, noise, numbers, tensor};

use crate::allocations;

/// Axes of one size that are shortened together, each after its input's position.
type Axes = Vec<(usize, usize)>;

/// Those of ONNX's operator tests that are one node, and that Nervure doesn't refuse.
pub fn trials() -> Vec<Trial> {
    let Some(folder) = std::env::var_os("NERVURE_ONNX_CASES").map(PathBuf::from) else {
        return vec![Trial::test("needs_NERVURE_ONNX_CASES", || Ok(())).with_ignored_flag(true)];
    };
    let names =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let trial = |name: String| {
        let case = folder.join(&name);
        let graph = Options::new().read(case.join("model.onnx")).ok()?;
        (graph.main().operators().count() == 1 && !name.contains("expanded")).then_some(())?;
        Some(Trial::test(format!("shortened::{name}"), move || {
            check(
                &name,
                &Options::new().read(case.join("model.onnx"))?,
                &case_values(&case, "input_")?,
            );
            Ok(())
        }))
    };
    BTreeSet::from_iter(names).into_iter().filter_map(trial).collect()
}

/// Forms that ONNX's tests lack, each with how many ways there are to shorten it.
pub fn other_operators_shorten_too() {
    let (plain, floats) = (Attributes::new, |shapes: &[&[usize]]| {
        Vec::from_iter((0..).zip(shapes).map(|(seed, shape)| noise(seed, shape)))
    });
    let bytes = |shape: &[usize]| {
        let codes = (0..shape.iter().product()).map(|i: usize| (i * 37 % 251) as u8);
        tensor(shape, &Vec::from_iter(codes))
    };
    let same = |side| plain().with("auto_pad", side).with("strides", vec![2i64, 3]);
    let pooling = |attributes: Attributes| attributes.with("kernel_shape", vec![3i64, 4]);
    let ceiling = || {
        pooling(plain())
            .with("ceil_mode", 1i64)
            .with("strides", vec![2i64, 3])
            .with("pads", vec![1i64, 2, 1, 0])
    };
    let heads = || plain().with("num_heads", 2i64);
    let (image, none) = (floats(&[&[1, 2, 9, 11]]), tensor::<f32>(&[0], &[]));
    let doubles = tensor(&[1, 9, 1], &numbers(noise(0, &[9]).view()));
    let cases = [
        ("Conv", same("SAME_LOWER"), floats(&[&[1, 2, 9, 11], &[2, 2, 2, 2]]), 2),
        (
            "ConvInteger",
            same("SAME_UPPER"),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 2, 2, 2]), Tensor::scalar(7u8)],
            2,
        ),
        (
            "ConvInteger",
            same("SAME_LOWER").with("group", 2i64),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 1, 2, 2]), Tensor::scalar(7u8)],
            2,
        ),
        ("MaxPool", pooling(same("SAME_UPPER")), vec![bytes(&[1, 2, 9, 11])], 2),
        ("AveragePool", pooling(same("SAME_LOWER")), image.clone(), 2),
        ("AveragePool", ceiling(), image.clone(), 2),
        ("AveragePool", ceiling().with("count_include_pad", 1i64), image.clone(), 2),
        (
            "Softmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            2,
        ),
        (
            "Hardmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            2,
        ),
        ("RandomNormalLike", plain(), image, 2),
        ("Multinomial", plain().with("sample_size", 3i64), floats(&[&[5, 7]]), 2),
        ("ArgMax", plain().with("select_last_index", 1i64), vec![tensor(&[5], &[i32::MIN; 5])], 1),
        ("LayerNormalization", plain(), floats(&[&[2, 40], &[1]]), 1),
        ("DFT", plain(), vec![doubles], 1),
        (
            "Resize",
            plain().with("mode", "linear").with("axes", vec![2i64, 3]),
            vec![bytes(&[1, 2, 9, 11]), none, tensor(&[2], &[1.5f32, 0.7])],
            2,
        ),
        ("Conv", plain(), floats(&[&[1, 5, 2, 2], &[7, 5, 1, 2], &[7]]), 2),
        (
            "MaxPool",
            pooling(plain()),
            vec![tensor(&[1, 1, 5, 6], &numbers(noise(0, &[30]).view()))],
            2,
        ),
        (
            "Einsum",
            plain().with("equation", "abc,bcd,ed->a"),
            floats(&[&[2, 5, 19], &[5, 19, 7], &[4, 7]]),
            4,
        ),
        ("Einsum", plain().with("equation", "abc->b"), floats(&[&[21, 2, 19]]), 2),
        (
            "DeformConv",
            plain().with("strides", vec![2i64, 1]),
            floats(&[&[1, 1, 7, 5], &[1, 1, 1, 1], &[1, 2, 4, 5]]),
            1,
        ),
        ("ReverseSequence", plain(), vec![noise(0, &[7, 2]), tensor(&[2], &[2i64, 3])], 1),
        ("com.microsoft.FusedMatMul", plain().with("transA", 1i64), floats(&[&[5, 3], &[5, 4]]), 3),
        (
            "com.microsoft.Attention",
            heads().with("unidirectional", 1i64),
            floats(&[&[1, 7, 2], &[2, 6]]),
            1,
        ),
        (
            "com.microsoft.MultiHeadAttention",
            heads(),
            floats(&[&[1, 5, 2], &[1, 7, 2], &[1, 7, 2]]),
            2,
        ),
    ];
    for (key, attributes, inputs, ways) in cases {
        let mut g = Builder::new(key);
        let open = |(port, own): (usize, &Tensor)| {
            g.input(&format!("x{port}"), own.dtype(), own.shape().iter().copied()).unwrap()
        };
        let operands = Vec::from_iter(inputs.iter().enumerate().map(open));
        g.op(key, attributes, operands).and_then(|y| g.output("y", y)).unwrap();
        assert_eq!(check(key, &g.finish(), &inputs), ways, "{key}");
    }
}

/// Shortens the inputs of a graph of one operator in each way that it takes, and counts those.
pub fn check(case: &str, graph: &Graph, inputs: &[Tensor]) -> usize {
    let op = graph.main().operators().next().unwrap();
    let rules = include_str!("compiled-axes.txt").lines().filter_map(|line| line.split_once(' '));
    let applies = |key: &str| {
        let (name, part) = key.split_once('/').unwrap_or((key, ""));
        name == graph.operator(op).name() && case.contains(part)
    };
    let listed = rules.filter(|own| applies(own.0)).flat_map(|own| own.1.split_whitespace());
    let ports = graph.main().inputs();
    let is_listed = |&(port, axis): &(usize, usize)| {
        let position = graph.inputs(op).iter().position(|&own| own == Some(ports[port].tensor));
        let (position, from_end) = (position.unwrap(), inputs[port].shape().len() - axis);
        let names = [
            format!("{position}"),
            format!("{position}:{axis}"),
            format!("{position}:-{from_end}"),
        ];
        listed.clone().any(|own| names.iter().any(|name| name == own))
    };
    let counts =
        ways(inputs).into_iter().filter_map(|axes| Some((shorten(graph, inputs, &axes)?, axes)));
    let counts = Vec::from_iter(counts.filter(|(_, axes)| !axes.iter().any(is_listed)));
    let faults = Vec::from_iter(counts.iter().filter(|own| own.0 > 0).map(|own| &own.1));
    let shapes = Vec::from_iter(inputs.iter().map(|own| (own.dtype(), own.shape())));
    assert!(faults.is_empty(), "it allocates along {faults:?} of {shapes:?}");
    counts.len()
}

/// Each axis alone, and with axes of its size in other inputs.
fn ways(inputs: &[Tensor]) -> BTreeSet<Axes> {
    let mut ways = BTreeSet::<Axes>::new();
    for (port, input) in inputs.iter().enumerate().take(6) {
        if matches!(input.dtype(), DType::Sequence | DType::Absent) {
            continue;
        }
        let earlier = ways.clone();
        for (axis, &size) in input.shape().iter().enumerate().filter(|own| *own.1 > 2) {
            let alike = earlier.iter().filter(|own| inputs[own[0].0].shape()[own[0].1] == size);
            ways.extend(alike.chain([&Vec::new()]).map(|own| [&own[..], &[(port, axis)]].concat()));
        }
    }
    ways
}

/// The allocations of shorter runs, if the graph takes any.
fn shorten(graph: &Graph, inputs: &[Tensor], axes: &Axes) -> Option<usize> {
    let (size, given) =
        (inputs[axes[0].0].shape()[axes[0].1], axes.iter().map(|own| inputs[own.0].clone()));
    let exact = |counts| {
        let model = model(graph, inputs, axes, Some(counts))?;
        model.session().run(Vec::from_iter(given.clone())).cloned()
    };
    let counts = BTreeSet::from([size - 1, size - 2, size / 2, size.saturating_sub(4), 1, 0]);
    let apart = [[size - 1, size], [size, size - 1]].into_iter().filter(|_| axes.len() > 1);
    let runs = counts.into_iter().rev().map(|count| [count; 2]).chain(apart);
    let (taken, refused): (Vec<_>, Vec<_>) =
        runs.map(|counts| (counts, exact(counts))).partition(|own| own.1.is_ok());
    taken.iter().find(|own| own.0[0] > 1)?;

    let with_masks = |counts: [usize; 2]| {
        let mask = |count| tensor(&[size], &Vec::from_iter((0..size).map(|at| at < count)));
        Vec::from_iter(given.clone().chain(counts.map(mask)))
    };
    let mut session = model(graph, inputs, axes, None).unwrap().session();
    let bytes = |outputs: &Outputs| outputs.values().map(|own| own.as_bytes().len()).sum::<usize>();
    let most = bytes(session.run(with_masks([size; 2])).unwrap());
    let mut total = 0;
    for (counts, expected) in taken {
        let (inputs, expected, mut outputs) = (with_masks(counts), expected.unwrap(), None);
        session.set_step(0);
        let made = allocations(|| outputs = Some(session.run(&inputs).unwrap()));
        assert_same_bits(outputs.unwrap(), &expected, format_args!("{axes:?} cut to {counts:?}"));
        total += if bytes(&expected) <= most { made } else { 0 };
    }
    for (counts, _) in refused {
        session.run(with_masks([size; 2])).unwrap();
        assert!(session.run(with_masks(counts)).is_err(), "{axes:?} cut to {counts:?} is taken");
    }
    Some(total)
}

/// The graph, with its inputs as constants but for those that are shortened. The first of those has
/// the first of `counts`, and the rest the second. Without counts, two masks come last.
fn model(
    graph: &Graph,
    inputs: &[Tensor],
    axes: &Axes,
    counts: Option<[usize; 2]>,
) -> Result<Model> {
    let (mut g, size) = (Builder::new("shortened"), inputs[axes[0].0].shape()[axes[0].1]);
    let mut operands = Vec::from_iter(inputs.iter().map(|own| g.constant(None, own.clone())));
    for &(port, _) in axes {
        let (dtype, shape) = (inputs[port].dtype(), inputs[port].shape());
        operands[port] = g.input(&format!("x{port}"), dtype, shape.iter().copied())?;
    }
    let first = |count: usize| tensor(&[count], &Vec::from_iter(0..count as i64));
    let (key, kept) = match counts {
        Some(counts) => ("Gather", counts.map(|count| g.constant(None, first(count)))),
        None => {
            ("Compress", ["first", "rest"].map(|name| g.input(name, DType::Bool, [size]).unwrap()))
        }
    };
    for (number, &(port, axis)) in axes.iter().enumerate() {
        let cut = |g: &mut Builder, whole: TensorId, axis: usize| {
            g.op(key, Attributes::new().with("axis", axis as i64), [whole, kept[number.min(1)]])
        };
        operands[port] = cut(&mut g, operands[port], axis)?;
        if inputs[port].dtype() == DType::F32 {
            // A margin starts as zeros. As NaNs, it spoils any result that reads it.
            let ones = g.constant(None, tensor(&[size], &vec![1f32; size]));
            let later = Vec::from_iter(1..(inputs[port].shape().len() - axis) as i64);
            let later = g.constant(None, tensor(&[later.len()], &later));
            let ones = cut(&mut g, ones, 0).and_then(|ones| g.div(ones, ones))?;
            let factors = g.op("Unsqueeze", Attributes::new(), [ones, later])?;
            operands[port] = g.mul(operands[port], factors)?;
        }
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
