use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_kernels::Isa;
use nervure_kernels::cast::{Conversion, Rounding, converter, decode};
use nervure_tensor::RandomKey;
use nervure_tensor::{DType, Element, Tensor, Text, bf16, f16};

use crate::support::{edges, values};

fn convert<A: Element, B: Element + Pod>(source: &[A]) -> Vec<B> {
    let mut target = vec![B::default(); source.len()];
    converter(A::DTYPE, B::DTYPE).unwrap()(cast_slice(source), cast_slice_mut(&mut target));
    target
}

/// Tells -0 from 0, and takes all NaNs as equal.
#[track_caller]
fn assert_prints_same<T: Element>(actual: &[T], expected: &[T], from: DType) {
    assert_eq!(format!("{actual:?}"), format!("{expected:?}"), "{from} to {}", T::DTYPE);
}

#[test]
fn primitives_convert_as_rust_does() {
    let floats = [edges(), values(RandomKey::new(0), 50, 300.0)].concat();
    let integers: Vec<i128> =
        (0..=64).flat_map(|n| [1 << n, (1 << n) - 1, -(1 << n) - 1]).collect();
    macro_rules! check {
        ($values:ident as $($from:ty),+) => {$({
            let source: Vec<$from> = $values.iter().map(|&x| x as $from).collect();
            check!(source: $from => i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

            let mut truths = vec![9; source.len()];
            converter(<$from>::DTYPE, DType::Bool).unwrap()(cast_slice(&source), &mut truths);
            assert!(source.iter().map(|&x| u8::from(x != 0 as $from)).eq(truths));
            assert_eq!(convert::<bool, $from>(&[false, true]), [0 as $from, 1 as $from]);
        })+};
        ($source:ident: $from:ty => $($to:ty),+) => {$(
            let expected: Vec<$to> = $source.iter().map(|&x| x as $to).collect();
            assert_prints_same(&convert(&$source), &expected, <$from>::DTYPE);
        )+};
    }
    check!(floats as f32, f64);
    check!(integers as i8, i16, i32, i64, u8, u16, u32, u64);
}

/// Checks each finite value of a 16-bit format, and both sides of the midpoint after it.
fn check_half<H: Element + Pod>(fraction_bits: u16, bias: i32) {
    let narrowed = |wide: &[f64]| cast_slice::<H, u16>(&convert(wide)).to_vec();
    let value = |bits: u16| {
        let (exponent, fraction) = (bits >> fraction_bits, bits % (1 << fraction_bits));
        let significand = fraction + (exponent.min(1) << fraction_bits);
        libm::ldexp(
            significand.into(),
            i32::from(exponent.max(1)) - bias - i32::from(fraction_bits),
        )
    };
    let infinity = 0x7fff >> fraction_bits << fraction_bits;
    for bits in 0..infinity {
        let (x, middle) = (value(bits), value(bits).midpoint(value(bits + 1)));
        assert_eq!(convert::<H, f64>(cast_slice(&[bits, bits | 0x8000])), [x, -x]);
        let (points, expected) = (
            [x, middle.next_down(), middle, middle.next_up()],
            [bits, bits, bits + bits % 2, bits + 1],
        );
        assert_eq!(narrowed(&points), expected, "{points:?}");
        assert_eq!(narrowed(&points.map(|x| -x)), expected.map(|bits| bits | 0x8000));
        let middle = middle as f32;
        let singles = [x as f32, middle.next_down(), middle, middle.next_up()];
        assert_eq!(cast_slice::<H, u16>(&convert(&singles)), expected, "{singles:?}");
    }
    assert_eq!(narrowed(&[1e300, f64::INFINITY, 1e-300, -1e-300]), [infinity, infinity, 0, 0x8000]);
    assert!(narrowed(&[f64::NAN])[0] & 0x7fff > infinity);
}

#[test]
fn halves_round_once_to_nearest_even() {
    check_half::<f16>(10, 15);
    check_half::<bf16>(7, 127);
}

#[test]
fn wide_integers_round_once_to_bf16() {
    let (middle, step) = ((1i64 << 60) + (1 << 52), 1 << 53);
    let rounded = convert::<i64, bf16>(&[middle - 1, middle, middle + 1, -middle - 1]);
    let (down, up) = (1 << 60, (1 << 60) + step);
    assert_eq!(convert::<bf16, i64>(&rounded), [down, down, up, -up]);
    assert_eq!(convert::<bf16, i64>(&convert::<u64, bf16>(&[middle as u64 + 1])), [up]);
}

#[test]
fn an_empty_conversion_needs_no_alignment() {
    let mut bytes = [7u8; 2];
    for at in 0..2 {
        converter(DType::F32, DType::I64).unwrap()(&[], &mut bytes[at..at]);
    }
    assert_eq!(bytes, [7; 2]);
}

fn run(isa: Isa, [from, to]: [DType; 2], source: &[u8]) -> nervure_tensor::Result<Tensor> {
    let mut target = Tensor::zeros(to, &[source.len() / from.size()])?;
    Conversion::new(from, to, Rounding::DEFAULT).unwrap().run(isa, source, target.bytes_mut()?)?;
    Ok(target)
}

#[test]
fn vector_conversions_match_the_plain_ones() {
    fn check<A: Element, B: Element + Pod>(source: &[A]) {
        for isa in Isa::available() {
            let actual = run(isa, [A::DTYPE, B::DTYPE], cast_slice(source)).unwrap();
            assert_prints_same(actual.as_slice().unwrap(), &convert::<A, B>(source), A::DTYPE);
        }
    }
    let halves: Vec<_> = (0..=u16::MAX).map(f16::from_bits).collect();
    let mut floats =
        [edges(), values(RandomKey::new(0), 500, 300.0), vec![65_519.99, 65_520.0]].concat();
    for pair in convert::<f16, f32>(&halves).windows(2).step_by(3) {
        let middle = pair[0].midpoint(pair[1]);
        floats.extend([pair[0], middle.next_down(), middle, middle.next_up()]);
    }
    check::<f16, f32>(&halves);
    check::<f32, f16>(&floats);
    check::<f32, u8>(&floats);
    check::<f32, i8>(&floats);
    check::<u8, f32>(&convert(&floats[..600]));
    check::<i8, f32>(&convert(&floats[..600]));
    check::<i32, f32>(&convert(&floats[..600]));
    check::<bool, f32>(&[true, false, false].repeat(50));
    let ends = [2f32.powi(31), 2f32.powi(63)].map(|end| [end.next_down(), end, end.next_up()]);
    floats.splice(..0, ends.as_flattened().iter().flat_map(|&end| [end, -end]));
    check::<f32, i32>(&floats[..600]);
    check::<f32, i64>(&floats[..600]);
    check::<i64, f32>(&convert(&floats[..600]));
}

#[test]
fn narrow_floats_round_once_to_nearest_even() {
    use DType::*;
    let formats = [
        (F8E4M3Fn, 448.0),
        (F8E4M3FnUz, 240.0),
        (F8E5M2, 57_344.0),
        (F8E5M2FnUz, 57_344.0),
        (F6E2M3, 7.5),
        (F6E3M2, 28.0),
        (F4E2M1, 6.0),
    ];
    for (dtype, largest) in formats {
        let encode = |wide: &[f64]| run(Isa::best(), [F64, dtype], cast_slice(wide)).unwrap();
        let (sign, value) =
            (1 << (dtype.bits() - 1), |code| f64::from(decode(dtype, code).unwrap()));
        let last = (0..sign).rfind(|&code| value(code).is_finite()).unwrap();
        assert_eq!(value(last), largest);
        assert_eq!(encode(&[1e300, f64::NEG_INFINITY]).as_bytes(), [last, sign | last]);
        for code in 0..last {
            let middle = value(code).midpoint(value(code + 1));
            let points =
                [value(code), middle.next_down(), middle, middle.next_up(), -value(code + 1)];
            let expected = [code, code, code + code % 2, code + 1, sign | (code + 1)];
            assert_eq!(encode(&points).as_bytes(), expected, "{dtype} {points:?}");
        }
    }
}

#[test]
fn numbers_survive_as_text() {
    fn check<T: Element>(numbers: &[T]) {
        let text = run(Isa::best(), [T::DTYPE, DType::Text], cast_slice(numbers)).unwrap();
        let read = run(Isa::best(), [DType::Text, T::DTYPE], text.as_bytes()).unwrap();
        assert_prints_same(read.as_slice().unwrap(), numbers, DType::Text);
    }
    check(&edges());
    check(&[f64::MAX, -5e-324, 0.1, f64::NAN]);
    check(&[i64::MIN, 0, i64::MAX]);
    check(&[u64::MAX]);
    let words = [Text::new("twelve").unwrap()];
    let error = run(Isa::best(), [DType::Text, DType::F32], cast_slice(&words)).unwrap_err();
    assert_eq!(error.to_string(), "\"twelve\" isn't a number");
}
