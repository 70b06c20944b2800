use nervure_kernels::Isa;
use nervure_kernels::flush::{OPERAND, STATE};
use proptest::prelude::*;

use crate::support::{assert_same, flushed, key, on_every_isa, seeded, spiked};

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn only_numbers_below_the_threshold_are_flushed(len in 0..70usize, is_state: bool, key in key()) {
        let (threshold, power) = if is_state { (STATE, -40) } else { (OPERAND, -103) };
        let (mut values, least) = (spiked(key, len, 1.0, 0.1), 2f32.powi(power));
        if let Some(value) = values.get_mut((key.with(5).uniform(0) * 2.0 * len as f32) as usize) {
            *value = [least, -least, least.next_down(), -least.next_down()][len % 4];
        }
        let expected = Vec::from_iter(values.iter().map(|&x| flushed(x, power)));
        assert_same(&on_every_isa(len, |isa, out| threshold.copy(isa, &values, out)), &expected, "copied");
        let changes = values.iter().zip(&expected).any(|(a, b)| a.to_bits() != b.to_bits());
        prop_assert!(Isa::available().all(|isa| threshold.changes(isa, &values) == changes));
        threshold.apply_in_place(&mut values);
        assert_same(&values, &expected, "in place");
    }
}
