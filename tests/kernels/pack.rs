use nervure_kernels::pack::{Matrix, PANEL};
use nervure_tensor::Span;
use proptest::prelude::*;

use crate::support::{assert_same, key, offsets, on_every_isa, seeded, spiked, strides};

fn matrix() -> impl Strategy<Value = Matrix> {
    (0..40usize, 0..70usize).prop_flat_map(|(k, columns)| {
        strides(&[k, columns], true).prop_map(move |strides| Matrix {
            k,
            columns,
            strides: [strides[0], strides[1]],
        })
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn panels_hold_the_columns_and_unpack_to_them(matrix in matrix(), key in key()) {
        let Matrix { k, columns, strides } = matrix;
        let span = Span::of(&[k, columns], &strides);
        let source = spiked(key, span.len, 1.0, 0.1);
        let mut expected = vec![0.0; columns.next_multiple_of(PANEL) * k];
        let mut restored = vec![7.0; span.len];
        for (i, offset) in offsets(&[k, columns], &strides).into_iter().enumerate() {
            let (row, column) = (i / columns, i % columns);
            expected[(column / PANEL * k + row) * PANEL + column % PANEL] = source[offset];
            restored[offset] = source[offset];
        }

        let len = matrix.packed_shape().iter().product();
        let packed = on_every_isa(len, |isa, packed| matrix.pack(isa, &source, span.origin, packed));
        assert_same(&packed, &expected, "packed");

        let mut unpacked = vec![7.0; span.len];
        matrix.unpack(&packed, &mut unpacked, span.origin);
        assert_same(&unpacked, &restored, "unpacked");
    }
}
