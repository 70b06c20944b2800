use nervure::graph::Attributes;
use nervure::{DType, Tensor};
use proptest::prelude::*;

use crate::harness::run;
use crate::support::{key, seeded, spiked};
use crate::{bytes, integers};

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn quantising_rounds_to_even_and_saturates(
        channels in 1..20usize, is_signed: bool, key in key(),
    ) {
        let (dtype, least) = if is_signed { (DType::I8, -128f32) } else { (DType::U8, 0.0) };
        // Quarters over halves make many ties.
        let values = spiked(key, 2 * channels * 7, 300.0, 0.1);
        let values: Vec<_> = values.iter().map(|x| (x * 4.0).round() / 4.0).collect();
        let scales: Vec<_> = (1..=channels).map(|channel| channel as f32 / 2.0).collect();
        let zeros = bytes(key, dtype, &[channels]);
        let quantise = |(i, x): (usize, &f32)| {
            let (scale, zero) = (scales[i / 7 % channels], integers(&zeros)[i / 7 % channels]);
            // NaN gives the lowest value.
            ((x / scale).round_ties_even() + zero as f32).max(least).min(least + 255.0) as i32
        };
        let expected: Vec<_> = values.iter().enumerate().map(quantise).collect();
        let inputs = [Tensor::from_vec(&[2, channels, 7], values)?, Tensor::from_vec(&[channels], scales)?, zeros];
        prop_assert_eq!(integers(&run("QuantizeLinear", &Attributes::new(), &inputs)), expected);
    }

    #[test]
    fn unpacking_undoes_packing(
        (radix, group, len) in (2..=256i64, 1..8i64, 0..40usize), is_wide: bool, key in key(),
    ) {
        let digits = (0..2 * len * 3).map(|i| (key.uniform(i) * radix as f32) as u8);
        let digits = Tensor::from_vec(&[2, len, 3], digits.collect())?;
        let attributes = Attributes::new().with("radix", radix).with("group_size", group).with("axis", 1);
        let word = if is_wide { DType::U32 } else { DType::U8 };
        let words = run("Pack", &attributes.clone().with("output_type", word), std::slice::from_ref(&digits));
        prop_assert_eq!(run("Unpack", &attributes, &[words, Tensor::scalar(len as i64)]), digits);
    }
}
