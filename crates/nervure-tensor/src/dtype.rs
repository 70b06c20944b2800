//! Element types.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};

use crate::{Result, Text, ensure};

/// A Rust type that a tensor can hold.
pub trait Element:
    NoUninit + CheckedBitPattern + Default + PartialOrd + fmt::Debug + Send + Sync + sealed::Sealed
{
    /// Its run-time tag.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! element_types {
    (
        elements { $($variant:ident = $code:literal, $name:literal, $type:ty;)+ }
        bytes { $($(#[$doc:meta])+ $other:ident = $other_code:literal, $other_name:literal;)+ }
    ) => {
        /// The type of a tensor's elements.
        ///
        /// Floats of 8 bits or fewer and integers of 4 or fewer have no Rust type, and take a byte
        /// each: a float's bits are the low ones, and a signed integer is extended to an `i8`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)+
            $($(#[$doc])+ $other,)+
        }

        impl DType {
            /// The bytes that one element takes in memory.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>(),)+
                    _ => 1,
                }
            }

            /// Its number in an operator's attributes, which is ONNX's.
            #[doc(hidden)]
            pub const fn code(self) -> i64 {
                match self {
                    $(Self::$variant => $code,)+
                    $(Self::$other => $other_code,)+
                }
            }

            #[doc(hidden)]
            pub const fn from_code(code: i64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    $($other_code => Some(Self::$other),)+
                    _ => None,
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)+
                    $(Self::$other => $other_name,)+
                })
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }
        )+
    };
}

element_types! {
    elements {
        F32 = 1, "f32", f32;
        F64 = 11, "f64", f64;
        F16 = 10, "f16", f16;
        BF16 = 16, "bf16", bf16;
        Bool = 9, "bool", bool;
        I8 = 3, "i8", i8;
        I16 = 5, "i16", i16;
        I32 = 6, "i32", i32;
        I64 = 7, "i64", i64;
        U8 = 2, "u8", u8;
        U16 = 4, "u16", u16;
        U32 = 12, "u32", u32;
        U64 = 13, "u64", u64;
        Text = 8, "text", Text;
    }
    bytes {
        /// A float with 4 bits of exponent and 3 of mantissa, and no infinity.
        F8E4M3Fn = 17, "f8e4m3fn";
        /// The same with no negative zero.
        F8E4M3FnUz = 18, "f8e4m3fnuz";
        /// A float with 5 bits of exponent and 2 of mantissa.
        F8E5M2 = 19, "f8e5m2";
        /// The same with no infinity and no negative zero.
        F8E5M2FnUz = 20, "f8e5m2fnuz";
        /// A power of two.
        F8E8M0 = 24, "f8e8m0";
        /// A finite float with 2 bits of exponent and 3 of mantissa.
        F6E2M3 = 27, "f6e2m3";
        /// A finite float with 3 bits of exponent and 2 of mantissa.
        F6E3M2 = 28, "f6e3m2";
        /// A finite float with 2 bits of exponent and 1 of mantissa.
        F4E2M1 = 23, "f4e2m1";
        /// From -8 to 7.
        I4 = 22, "i4";
        /// From 0 to 15.
        U4 = 21, "u4";
        /// From -2 to 1.
        I2 = 26, "i2";
        /// From 0 to 3.
        U2 = 25, "u2";
        /// A list of tensors, as [`Tensor::sequence`](crate::Tensor::sequence) makes.
        Sequence = 1000, "sequence";
        /// An optional value that is absent, as [`Tensor::absent`](crate::Tensor::absent) makes.
        Absent = 1001, "absent";
    }
}

impl DType {
    /// Whether this is a floating-point type of 16 bits or more.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type of 8 bits or more, signed or not.
    pub const fn is_integer(self) -> bool {
        use DType::*;
        matches!(self, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    /// The bits that one element needs, which are fewer than its size for the narrowest types.
    pub const fn bits(self) -> usize {
        match self {
            Self::I2 | Self::U2 => 2,
            Self::I4 | Self::U4 | Self::F4E2M1 => 4,
            Self::F6E2M3 | Self::F6E3M2 => 6,
            _ => 8 * self.size(),
        }
    }

    /// Checks that some bytes, if there are any, start where an element may.
    #[doc(hidden)]
    #[inline]
    pub fn check_alignment(self, bytes: &[u8]) -> Result<()> {
        let needed = if self == Self::Text { 1 } else { self.size() };
        let is_aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(needed);
        ensure!(is_aligned, InvalidInput, "{self} must start at a multiple of {needed} bytes");
        Ok(())
    }

    /// The byte in memory of an element of 8 bits or fewer, from its low bits.
    #[doc(hidden)]
    pub const fn extend(self, low_bits: u8) -> u8 {
        let unused = 8 - self.bits();
        match self {
            Self::I2 | Self::I4 => ((low_bits << unused).cast_signed() >> unused).cast_unsigned(),
            _ => low_bits << unused >> unused,
        }
    }
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
///
/// It covers a list, or `integers`, or `primitives` (numbers of a Rust type, and `bool`).
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident in primitives => $body:expr, else $otherwise:expr) => {
        $crate::with_element!($dtype, $T in [
            F32: f32, F64: f64, F16: $crate::f16, BF16: $crate::bf16, Bool: bool,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body, else $otherwise)
    };
    ($dtype:expr, $T:ident in integers => $body:expr, else $otherwise:expr) => {
        $crate::with_element!($dtype, $T in [
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body, else $otherwise)
    };
    ($dtype:expr, $T:ident in [$($variant:ident: $type:ty),+] => $body:expr, else $otherwise:expr) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => $otherwise,
        }
    };
}
