//! Element types.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};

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
    ($($variant:ident: $type:ident),+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`")] $variant),+
        }

        impl DType {
            /// The bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>()),+
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($type)),+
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

element_types!(
    F32: f32, F64: f64, F16: f16, BF16: bf16, Bool: bool,
    I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
);

impl DType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type, signed or not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
///
/// The first form covers every type. The second covers a list, or `integers`, and has a fallback.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!($dtype, $T in [
            F32: f32, F64: f64, F16: $crate::f16, BF16: $crate::bf16, Bool: bool,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => $body, else unreachable!("every element type is listed"))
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
