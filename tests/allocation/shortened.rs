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

/// Axes that are shortened together, each after its input's position. All but the first have one size.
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
    let (groups, padded) = (|| plain().with("group", 2i64), || plain().with("pads", vec![1i64; 4]));
    let spread = || padded().with("strides", vec![2i64, 3]).with("dilations", vec![2i64, 1]);
    let heads = || plain().with("num_heads", 2i64);
    let (image, none) = (floats(&[&[1, 2, 9, 11]]), tensor::<f32>(&[0], &[]));
    let doubles = tensor(&[1, 9, 1], &numbers(noise(0, &[9]).view()));
    let cases = [
        ("Conv", same("SAME_LOWER"), floats(&[&[1, 2, 9, 11], &[2, 2, 2, 2]]), 3),
        (
            "ConvInteger",
            same("SAME_UPPER"),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 2, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        (
            "ConvInteger",
            same("SAME_LOWER").with("group", 2i64),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 1, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        ("MaxPool", pooling(same("SAME_UPPER")), vec![bytes(&[1, 2, 9, 11])], 3),
        ("AveragePool", pooling(same("SAME_LOWER")), image.clone(), 3),
        ("AveragePool", ceiling(), image.clone(), 3),
        ("AveragePool", ceiling().with("count_include_pad", 1i64), image.clone(), 3),
        (
            "Softmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            3,
        ),
        (
            "Hardmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            3,
        ),
        ("RandomNormalLike", plain(), image, 3),
        ("Multinomial", plain().with("sample_size", 3i64), floats(&[&[5, 7]]), 3),
        ("ArgMax", plain().with("select_last_index", 1i64), vec![tensor(&[5], &[i32::MIN; 5])], 1),
        ("LayerNormalization", plain(), floats(&[&[2, 40], &[1]]), 1),
        ("DFT", plain(), vec![doubles], 1),
        (
            "Resize",
            plain().with("mode", "linear").with("axes", vec![2i64, 3]),
            vec![bytes(&[1, 2, 9, 11]), none, tensor(&[2], &[1.5f32, 0.7])],
            3,
        ),
        ("Conv", plain(), floats(&[&[1, 5, 2, 2], &[7, 5, 1, 2], &[7]]), 2),
        ("Conv", groups(), floats(&[&[1, 8, 2, 2], &[12, 4, 1, 2], &[12]]), 1),
        ("ConvTranspose", groups(), floats(&[&[1, 8, 2, 2], &[8, 5, 1, 2]]), 2),
        (
            "Conv",
            same("SAME_UPPER").with("group", 2i64),
            floats(&[&[2, 4, 9, 2], &[2, 2, 5, 4], &[2]]),
            4,
        ),
        ("ConvTranspose", spread(), floats(&[&[2, 2, 2, 7], &[2, 2, 5, 4], &[2]]), 4),
        // On either side of the channels and the kernel with which Winograd's way is used.
        ("Conv", padded(), floats(&[&[2, 33, 2, 2], &[34, 33, 3, 3], &[34]]), 5),
        ("Conv", plain().with("auto_pad", "SAME_UPPER"), floats(&[&[1, 97, 2], &[96, 97, 4]]), 4),
        (
            "com.microsoft.FusedConv",
            padded().with("activation", "HardSigmoid").with("activation_params", vec![0.3f32, 0.4]),
            floats(&[&[1, 5, 2, 2], &[2, 5, 3, 3], &[2], &[1, 2, 2, 2]]),
            1,
        ),
        (
            "ConvInteger",
            padded(),
            vec![bytes(&[2, 5, 2, 2]), bytes(&[7, 5, 3, 3]), Tensor::scalar(7u8), bytes(&[7])],
            5,
        ),
        (
            "QLinearConv",
            padded().with("group", 2i64),
            vec![
                bytes(&[2, 8, 2, 2]),
                Tensor::scalar(0.02f32),
                Tensor::scalar(120u8),
                bytes(&[2, 4, 3, 3]),
                tensor(&[2], &[0.01f32, 0.03]),
                tensor(&[2], &[100u8, 140]),
                Tensor::scalar(0.3f32),
                Tensor::scalar(-3i8),
                tensor(&[2], &[500i32, -900]),
            ],
            3,
        ),
        (
            "DeformConv",
            padded(),
            floats(&[&[2, 5, 1, 1], &[7, 5, 3, 3], &[2, 18, 1, 1], &[7], &[2, 9, 1, 1]]),
            2,
        ),
        (
            "GroupNormalization",
            plain().with("num_groups", 2i64),
            floats(&[&[2, 12, 2, 2], &[12], &[12]]),
            1,
        ),
        ("Squeeze", plain(), floats(&[&[1, 7, 1, 5]]), 3),
        ("Div", plain(), vec![tensor(&[5], &[9i64; 5]), tensor(&[5], &[1i64, 2, 3, 4, 5])], 1),
        (
            "ai.onnx.ml.OneHotEncoder",
            plain().with("cats_int64s", vec![3i64, 4]).with("zeros", 0i64),
            vec![tensor(&[5], &[3i64, 4, 4, 3, 4])],
            1,
        ),
        (
            "MaxPool",
            pooling(plain()),
            vec![tensor(&[1, 1, 5, 6], &numbers(noise(0, &[30]).view()))],
            3,
        ),
        (
            "Einsum",
            plain().with("equation", "abc,bcd,ed->a"),
            floats(&[&[2, 5, 19], &[5, 19, 7], &[4, 7]]),
            4,
        ),
        ("Einsum", plain().with("equation", "abc->b"), floats(&[&[21, 2, 19]]), 3),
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

/// Each axis alone, with axes of its size in other inputs, and with each later one of its own input.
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
