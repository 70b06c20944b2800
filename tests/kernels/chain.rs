use nervure_kernels::Isa;
use nervure_kernels::chain::{Chain, Node};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::RandomKey;
use nervure_tensor::{Span, Strides, dense_strides};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::pointwise::{BINARIES, UNARIES, binary};
use crate::support::{assert_same, key, offsets, on_every_isa, seeded, shape, spiked, strides};

const INPUTS: usize = 3;

/// Compares a chain with evaluating each node over the whole shape.
fn check(shape: &[usize], strides: &[Strides], nodes: &[Node], key: RandomKey) {
    let elements = shape.iter().product();
    let inputs: Vec<Vec<f32>> = (10..)
        .zip(strides)
        .map(|(i, strides)| spiked(key.with(i), Span::of(shape, strides).len, 2.0, 0.02))
        .collect();
    let mut values = Vec::<Vec<f32>>::new();
    for &node in nodes {
        values.push(match node {
            Node::Input(i) => offsets(shape, &strides[i]).iter().map(|&at| inputs[i][at]).collect(),
            Node::Constant(value) => vec![value; elements],
            Node::Unary(op, x) => {
                let mut results = values[x].clone();
                op.apply_in_place(Isa::best(), &mut results);
                results
            }
            Node::Binary(op, a, b) => {
                values[a].iter().zip(&values[b]).map(|(&a, &b)| binary(op, a, b)).collect()
            }
        });
    }

    let mut chain = Chain::new(nodes);
    // Resizing first to another shape checks that nothing is left over from it.
    chain.resize(&[700], strides.iter().map(|_| [0]));
    chain.resize(shape, strides);
    let output = on_every_isa(elements, |isa, output| {
        let mut scratch = vec![f32::NAN; chain.scratch_len() + 32];
        let (scratch, beyond) = scratch.split_at_mut(chain.scratch_len());
        chain.run(isa, |i| &inputs[i], 0, output, scratch);
        assert!(beyond.iter().all(|x| x.to_bits() == f32::NAN.to_bits()));
    });
    let (mut parts, mut scratch) = (vec![0.0; elements], vec![0.0; chain.scratch_len()]);
    for (first, part) in (0..).step_by(1100).zip(parts.chunks_mut(1100)) {
        chain.run(Isa::best(), |i| &inputs[i], first, part, &mut scratch);
    }
    assert_same(&parts, &output, "in parts");
    assert_same(&output, &values[nodes.len() - 1], nodes);
}

/// Expressions with shared, repeated and unused values, and leaves anywhere.
fn nodes() -> impl Strategy<Value = Vec<Node>> {
    // Mostly arithmetic, or nearly every result would be NaN.
    let binary = prop_oneof![select(&BINARIES[..3]), select(&BINARIES[..])];
    let node = (0..8, any::<[Index; 2]>(), select(&UNARIES[..]), binary);
    prop::collection::vec(node, 1..14).prop_map(|choices| {
        let (last, mut nodes) = (choices.len(), vec![Node::Input(0)]);
        for (kind, [a, b], unary, binary) in choices {
            let len = nodes.len();
            let recent = len - 1 - a.index(len.min(2));
            nodes.push(match kind {
                0 | 1 if len < last => Node::Input(a.index(INPUTS)),
                2 if len < last => Node::Constant(*a.get(&[2.0, -0.75, 0.0])),
                3 | 4 => Node::Unary(unary, recent),
                5 => Node::Binary(binary, b.index(len), recent),
                _ => Node::Binary(binary, recent, b.index(len)),
            });
        }
        nodes
    })
}

/// Sequences that may fuse into one loop, with the constants whose ties and signs matter.
fn affine_clamps() -> impl Strategy<Value = Vec<Node>> {
    let ops = select(&[Binary::Mul, Binary::Mul, Binary::Add, Binary::Max, Binary::Min]);
    let constants = select(&[0.0, -0.0, 1.0, -0.3, 3.0, f32::INFINITY, f32::NAN]);
    let earlier = prop::option::weighted(0.25, any::<Index>());
    let link = (ops, constants, earlier, prop::bool::weighted(0.2));
    prop::collection::vec(link, 2..9).prop_map(|links| {
        let mut nodes = vec![Node::Input(1), Node::Input(0)];
        for (op, constant, earlier, is_swapped) in links {
            let (last, len) = (nodes.len() - 1, nodes.len());
            let other = earlier.map_or(len, |choice| choice.index(len));
            let [a, b] = if is_swapped { [other, last] } else { [last, other] };
            nodes.extend([Node::Constant(constant), Node::Binary(op, a, b)]);
        }
        nodes
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn chains_match_their_nodes_one_by_one(
        (shape, strides) in shape().prop_flat_map(|shape| {
            (Just(shape.clone()), [(); INPUTS].map(|()| strides(&shape, true)))
        }),
        nodes in prop_oneof![nodes(), affine_clamps()],
        key in key(),
    ) {
        check(&shape, &strides, &nodes, key);
    }
}

#[test]
fn broadcasts_continue_across_blocks() {
    // Registers come free both before and after the second input's load.
    let nodes = [
        Node::Input(0),
        Node::Unary(Unary::Neg, 0),
        Node::Unary(Unary::Abs, 0),
        Node::Binary(Binary::Mul, 1, 2),
        Node::Input(1),
        Node::Binary(Binary::Sub, 3, 4),
        Node::Unary(Unary::Neg, 0),
        Node::Binary(Binary::Add, 5, 6),
    ];
    for shape in [[700, 3], [300, 8], [130, 16], [70, 39], [3, 1024], [2, 2500]] {
        let row = shape[1] as isize;
        for strides in [[0, 1], [1, 0], [0, 0], [0, -1], [-row, 1], [row + 1, 1]] {
            check(&shape, &[dense_strides(&shape), strides[..].into()], &nodes, RandomKey::new(0));
        }
    }
}

#[test]
fn a_constant_exponent_changes_no_bit() {
    for exponent in [-1.0, 0.5, 2.0, 2.2, 3.0, 4.0] {
        let nodes = [Node::Input(0), Node::Constant(exponent), Node::Binary(Binary::Pow, 0, 1)];
        check(&[5000], &[dense_strides(&[5000])], &nodes, RandomKey::new(0));
    }
}

#[test]
fn operands_may_change_at_each_channel_and_each_image() {
    let inputs = [0, 1, 2].map(Node::Input);
    let nodes =
        [&inputs[..], &[Node::Binary(Binary::Mul, 0, 1), Node::Binary(Binary::Add, 2, 3)]].concat();
    for plane in [511, 515, 1024, 2500] {
        for other in [[1, 0, 0], [0, -1, 0], [0, 0, 1], [0, 0, 0]] {
            let shape = [2, 3, plane];
            let strides = [dense_strides(&shape), [0, 1, 0][..].into(), other[..].into()];
            check(&shape, &strides, &nodes, RandomKey::new(0));
        }
    }
}

#[test]
fn a_longer_line_of_functions_needs_no_more_scratch() {
    let scratch_len = |len| {
        let functions = (0..len).map(|x| Node::Unary(Unary::Tanh, x));
        let nodes: Vec<Node> = [Node::Input(0)].into_iter().chain(functions).collect();
        let mut chain = Chain::new(&nodes);
        chain.resize(&[5000], [dense_strides(&[5000])]);
        chain.scratch_len()
    };
    assert_eq!([scratch_len(1), scratch_len(30)], [0, scratch_len(2)]);
}
