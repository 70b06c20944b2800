use bytemuck::{cast_slice, cast_slice_mut};
use nervure_kernels::Isa;
use nervure_kernels::copy::{fill, gather, strided, to_block};
use nervure_kernels::walk::Walk;
use nervure_tensor::{Block, Span, Strides, dense_strides};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{offsets, seeded, shape, strides};

/// Words whose bytes look random, aligned for any element.
fn words(bytes: usize, salt: u64) -> Vec<u64> {
    let mixed = |i: u64| (i + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..bytes.div_ceil(8) as u64).map(mixed).collect()
}

fn check_strided(shape: &[usize], [from, to]: [&[isize]; 2], size: usize) {
    let [source_len, target_len] = [from, to].map(|s| Span::of(shape, s).len * size);
    let (source, before) = (words(source_len, 1), words(target_len, 1 << 40));
    let source: &[u8] = &cast_slice(&source)[..source_len];
    let mut expected = cast_slice::<_, u8>(&before)[..target_len].to_vec();
    for (from, to) in offsets(shape, from).into_iter().zip(offsets(shape, to)) {
        expected[to * size..][..size].copy_from_slice(&source[from * size..][..size]);
    }
    for isa in Isa::available() {
        let mut target = before.clone();
        let target: &mut [u8] = &mut cast_slice_mut(&mut target)[..target_len];
        strided(isa, &Walk::new(shape, [from, to]), size, source, target);
        assert!(target == expected, "{}", isa.set());
    }
}

/// Enough elements for vectors: two long axes, or a very long one among short ones.
fn large_shape() -> impl Strategy<Value = Vec<usize>> {
    let matrices = (1..3usize, 4..80usize, 4..80usize).prop_map(|(a, b, c)| vec![a, b, c]);
    let pixels = (1..4usize, 1..5usize, 250..500usize).prop_map(|(a, b, c)| vec![a, b, c]);
    prop_oneof![matrices, pixels].prop_shuffle()
}

/// The strides of a dense tensor whose axes lie in any order.
fn permuted(shape: &[usize]) -> impl Strategy<Value = Strides> + use<> {
    let shape = shape.to_vec();
    Just(Vec::from_iter(0..shape.len())).prop_shuffle().prop_map(move |order| {
        let (mut strides, mut step) = (Strides::from_elem(0, shape.len()), 1);
        for axis in order {
            (strides[axis], step) = (step, step * shape[axis] as isize);
        }
        strides
    })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn strided_copies_move_their_elements_and_no_others(
        (shape, from, to) in shape().prop_flat_map(|shape| {
            (Just(shape.clone()), strides(&shape, true), strides(&shape, false))
        }),
        size in select(&[1usize, 2, 4, 8][..]),
    ) {
        check_strided(&shape, [&from, &to], size);
    }

    #[test]
    fn transposes_and_shuffles_move_their_elements_and_no_others(
        (shape, from, to) in large_shape().prop_flat_map(|shape| {
            let to = (permuted(&shape), 0..3isize).prop_map(|(strides, gap)| {
                // A part of a concatenation leaves a gap after each run.
                let run = strides.iter().copied().filter(|&stride| stride > 1).min().unwrap_or(1);
                Strides::from_iter(strides.iter().map(|&s| if s > 1 { s / run * (run + gap) } else { s }))
            });
            (Just(shape.clone()), prop_oneof![permuted(&shape), strides(&shape, true)], to)
        }),
        size in select(&[1usize, 2, 4, 4, 8][..]),
    ) {
        check_strided(&shape, [&from, &to], size);
    }

    #[test]
    fn blocks_make_up_a_whole_copy(
        (shape, from) in large_shape().prop_flat_map(|shape| (Just(shape.clone()), permuted(&shape))),
        block in 1..3000usize,
    ) {
        let source = Vec::from_iter(0..shape.iter().product::<usize>() as u32);
        let expected = Vec::from_iter(offsets(&shape, &from).into_iter().map(|at| source[at]));
        let walk = Walk::new(&shape, [&from, &dense_strides(&shape)]);
        for isa in Isa::available() {
            let mut target = vec![u32::MAX; source.len()];
            let mut whole = Block::whole(cast_slice_mut(&mut target), 4);
            for first in (0..source.len()).step_by(block).rev() {
                to_block(isa, &walk, cast_slice(&source), whole.within(first..first + block, 0..4));
            }
            prop_assert!(target == expected, "{}", isa.set());
        }
    }

    #[test]
    fn gathers_copy_entries_or_name_the_first_bad_index(
        tables in 0..4usize,
        entries in 0..9i64,
        entry_bytes in 0..40usize,
        indices in prop::collection::vec(
            prop_oneof![30 => -4..4i64, 2 => -10..10i64, 1 => select(&[i64::MIN, i64::MAX][..])],
            0..6,
        ),
    ) {
        let table_bytes = entries as usize * entry_bytes;
        let source = words(tables * table_bytes, 1);
        let source: &[u8] = &cast_slice(&source)[..tables * table_bytes];
        let mut target = vec![0; tables * indices.len() * entry_bytes];
        let outcome = gather(source, entries as usize, entry_bytes, &indices, &mut target);

        let bad = indices.iter().find(|index| !(-entries..entries).contains(index));
        assert_eq!(outcome.err().as_ref(), bad);
        if bad.is_none() {
            let mut expected = Vec::<u8>::new();
            for table in 0..tables {
                for index in &indices {
                    let entry = index.rem_euclid(entries) as usize;
                    expected.extend(&source[table * table_bytes + entry * entry_bytes..][..entry_bytes]);
                }
            }
            assert_eq!(target, expected);
        }
    }
}

#[test]
fn a_fill_repeats_an_element_of_any_size() {
    for size in 1..=9 {
        let (element, mut target) = (&b"abcdefghi"[..size], vec![0; 1 + 5 * size]);
        fill(element, &mut target[1..]);
        assert_eq!(target, [&[0], &element.repeat(5)[..]].concat());
    }
}

#[test]
fn narrow_indices_count_from_the_end_too() {
    let mut target = [0; 4];
    assert_eq!(gather(b"aabbcc", 3, 2, &[-1i32, 0], &mut target), Ok(()));
    assert_eq!(&target, b"ccaa");
}

#[test]
fn an_empty_copy_needs_no_alignment() {
    let mut bytes = [7u8; 2];
    for at in 0..2 {
        strided(Isa::best(), &Walk::new(&[0], [&[1], &[1]]), 8, &[], &mut bytes[at..at]);
    }
    assert_eq!(bytes, [7; 2]);
}
