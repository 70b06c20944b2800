//! Element-wise kernels on pairs of blocks, and the traversal that gives them those.

use bytemuck::cast_slice;
use nervure_kernels::Isa;
use nervure_kernels::compare::Relation;
use nervure_kernels::pointwise::Binary;
use nervure_kernels::quantised::{Int8Binary, Quantisation};
use nervure_kernels::zip::Zip;
use nervure_tensor::Span;
use proptest::prelude::*;
use proptest::sample::select;

use crate::pointwise::{BINARIES, binary};
use crate::support::{key, offsets, seeded, spiked, strides};

fn quantisation() -> impl Strategy<Value = Quantisation> {
    (select(&[0.02, 0.37, 1.0, -0.1][..]), any::<u8>(), any::<bool>())
        .prop_map(|(scale, zero_point, is_signed)| Quantisation { scale, zero_point, is_signed })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_part_of_a_zip_sees_its_elements(
        (shape, strides) in [1..5usize, 1..60usize, 1..40usize]
            .prop_flat_map(|shape| (Just(shape), [(); 2].map(|()| strides(&shape, true)))),
        part in prop_oneof![1..3000usize, Just(10_000)],
    ) {
        let inputs = strides.each_ref().map(|strides| Vec::from_iter(0..Span::of(&shape, strides).len as u64));
        let zip = Zip::new(&shape, strides.each_ref().map(|strides| (8, &strides[..])));
        let (mut pairs, mut scratch) = (vec![[0u64; 2]; shape.iter().product()], vec![0; zip.scratch_len()]);
        let body = |blocks: [&[u8]; 2], target: &mut [u8]| {
            for (i, pair) in bytemuck::cast_slice_mut(target).iter_mut().enumerate() {
                *pair = blocks.map(|block| cast_slice::<_, u64>(block)[i]);
            }
            Ok(())
        };
        for (first, part) in (0..).step_by(part).zip(pairs.chunks_mut(part)) {
            let (inputs, elements) = (inputs.each_ref().map(|input| cast_slice(input)), first..first + part.len());
            zip.run(inputs, elements, bytemuck::cast_slice_mut(part), &mut scratch, &body).unwrap();
        }
        for (side, strides) in strides.iter().enumerate() {
            assert!(pairs.iter().map(|pair| pair[side] as usize).eq(offsets(&shape, strides)));
        }
    }

    #[test]
    fn comparisons_are_those_of_rust(len in 1..300usize, key in key()) {
        let [a, b] = [0, 1].map(|side| spiked(key.with(side), len, 0.0, 0.5));
        let tests = [(Relation::Equal, f32::eq as fn(&f32, &f32) -> bool), (Relation::Less, f32::lt), (Relation::AtMost, f32::le)];
        for (isa, (relation, test)) in Isa::available().flat_map(|isa| tests.map(|test| (isa, test))) {
            let mut actual = vec![9; len];
            relation.test_widely::<f32>(isa, [cast_slice(&a), cast_slice(&b)], &mut actual);
            assert!(a.iter().zip(&b).map(|(a, b)| u8::from(test(a, b))).eq(actual));
        }
    }

    #[test]
    fn int8_arithmetic_has_the_bits_of_its_steps(
        function in select(&BINARIES[..]).prop_filter("it has no kernel", |op| *op != Binary::Pow),
        operands in [prop::option::weighted(0.8, quantisation()), prop::option::weighted(0.8, quantisation())],
        bounds in select(&[[f32::NEG_INFINITY, f32::INFINITY], [0.0, 6.0], [1.0, -1.0]][..]),
        result in quantisation(),
        (len, key, is_alike) in (1..150usize, key(), any::<bool>()),
    ) {
        let operands = if is_alike { [Some(result); 2] } else { operands };
        let stored = [0, 1].map(|side| spiked(key.with(side), len, 5.0, 0.1));
        let bytes = [0, 1].map(|side| &cast_slice(&stored[side])[..len * if operands[side].is_some() { 1 } else { 4 }]);
        let [a, b] = [0, 1].map(|side| {
            let mut real = stored[side].clone();
            operands[side].inspect(|quantisation| quantisation.dequantise(Isa::best(), bytes[side], &mut real));
            real
        });
        let clamp = |x| binary(Binary::Min, binary(Binary::Max, x, bounds[0]), bounds[1]);
        let real = Vec::from_iter(a.iter().zip(b).map(|(&a, b)| clamp(binary(function, a, b))));
        let mut expected = vec![0; len];
        result.quantise(Isa::best(), &real, &mut expected);
        for isa in Isa::available() {
            let mut actual = vec![0; len];
            Int8Binary { function, operands, bounds, result }.run(isa, bytes, &mut actual);
            assert_eq!(actual, expected, "{}", isa.set());
        }
    }
}
