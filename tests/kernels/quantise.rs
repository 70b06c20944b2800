use nervure_kernels::Isa;
use nervure_kernels::quantised::{Quantisation, lookup, range};
use proptest::prelude::*;

use crate::support::{assert_same, key, on_every_isa, seeded, spiked};

/// An empty `Vec` points at no memory. A CPU allows a load there with every lane masked, but QEMU faults.
fn allocated(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let values = Vec::from_iter(values);
    if values.is_empty() { Vec::with_capacity(16) } else { values }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn quantising_rounds_the_quotient(
        len in 0..100usize, zero_point: u8, is_signed: bool,
        scale in prop::sample::select(&[1.0f32, 0.5, 0.37, 9.0][..]), key in key(),
    ) {
        // Quarters make many ties.
        let values = allocated(spiked(key, len, 600.0, 0.05).iter().map(|x| x.round() / 4.0));
        let number = |byte: u8| if is_signed { f32::from(byte.cast_signed()) } else { f32::from(byte) };
        let quantise = |x: &f32| match (x / scale).round_ties_even() + number(zero_point) {
            sum if is_signed && sum.is_nan() => i8::MIN.cast_unsigned(),
            sum if is_signed => (sum as i8).cast_unsigned(),
            sum => sum as u8,
        };
        let (quantisation, expected) = (Quantisation { scale, zero_point, is_signed }, Vec::from_iter(values.iter().map(quantise)));
        let finite = allocated(values.iter().copied().filter(|x| !x.is_nan()));
        for isa in Isa::available() {
            let mut quantised = vec![0; len];
            quantisation.quantise(isa, &values, &mut quantised);
            prop_assert_eq!(&quantised, &expected);
            prop_assert_eq!(range(isa, &finite), [f32::min, f32::max].map(|pick| finite.iter().copied().fold(0.0, pick)));
            prop_assert_eq!(range(isa, &values)[1].is_nan(), finite.len() < len);
        }
        let real = Vec::from_iter(expected.iter().map(|&value| (number(value) - number(zero_point)) * scale));
        assert_same(&on_every_isa(len, |isa, out| quantisation.dequantise(isa, &expected, out)), &real, quantisation);
    }

    #[test]
    fn a_lookup_finds_each_entry(table in prop::collection::vec(any::<u8>(), 256), source in prop::collection::vec(any::<u8>(), 0..300)) {
        for isa in Isa::available() {
            let mut found = vec![0; source.len()];
            lookup(isa, table.as_array().unwrap(), &source, &mut found);
            prop_assert!(source.iter().map(|&byte| table[usize::from(byte)]).eq(found));
        }
    }
}
