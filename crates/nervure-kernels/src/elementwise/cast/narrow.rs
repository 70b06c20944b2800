//! The floats of 8 bits or fewer, and the integers of 4 or fewer.

use nervure_tensor::DType;

/// How a value that a narrow float can't hold is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    /// Whether a value out of range gives the nearest finite value, rather than an infinity or NaN.
    pub saturates: bool,
    /// How `f8e8m0` rounds to a power of two. The other formats round to nearest, ties to even.
    pub toward: Toward,
}

/// Which power of two a magnitude between two of them becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toward {
    /// The larger.
    Up,
    /// The smaller.
    Down,
    /// The nearer, or the larger on a tie.
    Nearest,
}

impl Rounding {
    /// ONNX's default.
    pub const DEFAULT: Self = Self { saturates: true, toward: Toward::Up };
}

/// An element type with no Rust equivalent.
#[derive(Clone, Copy, Debug)]
pub enum NarrowType {
    Integer(DType),
    Float(Format),
    PowerOfTwo,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    sign: u8,
    fraction_bits: i32,
    bias: i32,
    /// The encoding of the largest finite value.
    largest: u8,
    specials: Specials,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Specials {
    None,
    /// Encodings above the largest value are NaN.
    Nan,
    /// The encoding after the largest value is infinite, and later ones are NaN.
    Infinity,
    /// The encoding of negative zero is NaN.
    UnsignedZero,
}

impl NarrowType {
    pub fn of(dtype: DType) -> Option<Self> {
        let (fraction_bits, bias, largest, specials) = match dtype {
            DType::I2 | DType::U2 | DType::I4 | DType::U4 => return Some(Self::Integer(dtype)),
            DType::F8E8M0 => return Some(Self::PowerOfTwo),
            DType::F8E4M3Fn => (3, 7, 0x7e, Specials::Nan),
            DType::F8E4M3FnUz => (3, 8, 0x7f, Specials::UnsignedZero),
            DType::F8E5M2 => (2, 15, 0x7b, Specials::Infinity),
            DType::F8E5M2FnUz => (2, 16, 0x7f, Specials::UnsignedZero),
            DType::F6E2M3 => (3, 1, 0x1f, Specials::None),
            DType::F6E3M2 => (2, 3, 0x1f, Specials::None),
            DType::F4E2M1 => (1, 1, 0x7, Specials::None),
            _ => return None,
        };
        let sign = 1 << (dtype.bits() - 1);
        Some(Self::Float(Format { sign, fraction_bits, bias, largest, specials }))
    }

    pub fn decode(self, encoded: u8) -> f64 {
        match self {
            Self::Integer(_) => encoded.cast_signed().into(),
            Self::Float(format) => format.decode(encoded),
            Self::PowerOfTwo if encoded == u8::MAX => f64::NAN,
            Self::PowerOfTwo => libm::ldexp(1.0, i32::from(encoded) - 127),
        }
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u8 {
        match self {
            // ONNX leaves a float that is out of range undefined, and its reference gives 0.
            Self::Integer(dtype) => match i8::try_from(value as i64).map(i8::cast_unsigned) {
                Ok(encoded) if dtype.extend(encoded) == encoded => encoded,
                _ => 0,
            },
            Self::Float(format) => format.encode(value, rounding.saturates),
            Self::PowerOfTwo => power_of_two(value.abs(), rounding),
        }
    }
}

impl Format {
    fn decode(self, encoded: u8) -> f64 {
        let magnitude = encoded & (self.sign - 1);
        let value = match self.specials {
            Specials::UnsignedZero if encoded == self.sign => f64::NAN,
            Specials::Infinity if magnitude == self.largest + 1 => f64::INFINITY,
            _ if magnitude > self.largest => f64::NAN,
            _ => {
                let exponent = i32::from(magnitude >> self.fraction_bits).max(1);
                let significand = i32::from(magnitude) - ((exponent - 1) << self.fraction_bits);
                libm::ldexp(significand.into(), exponent - self.bias - self.fraction_bits)
            }
        };
        if encoded & self.sign == 0 { value } else { -value }
    }

    fn encode(self, value: f64, saturates: bool) -> u8 {
        let sign = if value.is_sign_negative() { self.sign } else { 0 };
        let nan = match self.specials {
            Specials::Nan => sign | (self.sign - 1),
            Specials::Infinity => sign | (self.largest + 1) | 1 << (self.fraction_bits - 1),
            // A format with no NaN gives a zero.
            Specials::UnsignedZero | Specials::None => self.sign,
        };
        if value.is_nan() {
            return nan;
        }
        let magnitude = value.abs().min(f32::MAX.into());
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023 + self.bias).max(1);
        // A significand that rounds up to the next power of two carries into the exponent.
        let significand = libm::ldexp(magnitude, self.fraction_bits + self.bias - exponent);
        let encoded = ((exponent - 1) << self.fraction_bits) + libm::rint(significand) as i32;
        match self.specials {
            Specials::UnsignedZero if encoded == 0 => 0,
            _ if encoded <= self.largest.into() => sign | encoded as u8,
            specials if saturates || specials == Specials::None => sign | self.largest,
            Specials::Infinity => sign | (self.largest + 1),
            _ => nan,
        }
    }
}

fn power_of_two(magnitude: f64, Rounding { saturates, toward }: Rounding) -> u8 {
    let (bits, half) = (magnitude.to_bits(), 1 << 51);
    let carry = match toward {
        Toward::Up => 2 * half - 1,
        Toward::Down => 0,
        Toward::Nearest => half,
    };
    match ((bits + carry) >> 52) as i32 - 1023 + 127 {
        _ if magnitude.is_nan() => u8::MAX,
        encoded @ 0..255 => encoded as u8,
        encoded if saturates => encoded.clamp(0, 254) as u8,
        _ => u8::MAX,
    }
}
