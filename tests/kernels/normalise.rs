use nervure_kernels::normalise::{Group, Normalisation};
use nervure_kernels::reduce::Reduction;
use proptest::prelude::*;

use crate::reduce::in_order;
use crate::support::{assert_same, key, on_every_isa, seeded, transposed, values};

/// The mean of some values and the root of their variance. Each plane is summed by itself first.
fn statistics(values: &[f32], plane: usize) -> [f32; 2] {
    let mean_of = |term: &dyn Fn(f32) -> f32| {
        let sums = values
            .chunks(plane)
            .map(|plane| in_order(Reduction::Sum, plane.iter().map(|&x| term(x))));
        in_order(Reduction::Sum, sums) / values.len() as f32
    };
    let mean = mean_of(&|x| x);
    [mean, (mean_of(&|x| (x - mean) * (x - mean)) + 1e-5).sqrt()]
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn norms_have_the_bits_of_their_steps(rows in 1..40usize, len in 1..70usize, key in key()) {
        let source = values(key, rows * len, 3.0);
        let [scale, bias] = [1, 2].map(|seed| values(key.with(seed), 70, 2.0));

        let mut expected = Vec::new();
        for row in source.chunks(len) {
            let [mean, spread] = statistics(row, len);
            expected.extend((0..len).map(|i| (row[i] - mean) / spread * scale[i] + bias[i]));
        }
        let layer = Normalisation { len, epsilon: 1e-5, scale: Some(&scale[..len]), bias: Some(&bias[..len]) };
        assert_same(&on_every_isa(source.len(), |isa, out| layer.run(isa, &source, out)), &expected, "rows");
        let columns = transposed(&source, len);
        let actual = on_every_isa(source.len(), |isa, out| layer.run_on_columns(isa, rows, &columns, out));
        assert_same(&transposed(&actual, rows), &expected, "columns");

        let [mean, spread] = statistics(&source, len);
        let each = |i: usize| (source[i] - mean) * spread.recip() * scale[i / len] + bias[i / len];
        let group = Group { epsilon: 1e-5, scale: &scale[..rows], bias: &bias[..rows] };
        let actual = on_every_isa(source.len(), |isa, out| group.run(isa, &source, out));
        assert_same(&actual, &Vec::from_iter((0..source.len()).map(each)), "group");
    }
}
