//! Which instruction set the kernels use.

use std::fmt;
use std::str::FromStr;

use fearless_simd::Fallback;
use nervure_tensor::{Error, Result, error, join};

/// A family of vector instructions. All of them give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// AVX-512 as on Ice Lake, Zen 4 and later.
    Avx512,
    /// AVX2 with FMA.
    Avx2,
    /// 64-bit ARM's NEON.
    Neon,
    /// WebAssembly's vectors, in a build that enables them. It emulates fused multiply-add, unless
    /// the build has the feature `fused-wasm`. Such a build has this set only on an engine that fuses.
    Simd128,
    /// Plain code for any CPU. It emulates fused multiply-add, on x86-64 with SSE2, which is slow.
    Scalar,
}

impl InstructionSet {
    const FASTEST_FIRST: [Self; 5] =
        [Self::Avx512, Self::Avx2, Self::Neon, Self::Simd128, Self::Scalar];

    /// The sets that this CPU has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Isa::available().map(Isa::set)
    }

    fn token(self) -> Option<Token> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => fearless_simd::Level::new().as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => fearless_simd::Level::new().as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => fearless_simd::Level::new().as_neon().map(Token::Neon),
            #[cfg(all(
                target_feature = "simd128",
                feature = "fused-wasm",
                not(feature = "fast-wasm")
            ))]
            Self::Simd128 if !super::relaxed::is_fused() => None,
            #[cfg(target_feature = "simd128")]
            Self::Simd128 => fearless_simd::Level::new().as_wasm_simd128().map(Token::Simd128),
            Self::Scalar => Some(Token::Scalar(Fallback::new())),
            _ => None,
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Simd128 => "simd128",
            Self::Scalar => "scalar",
        })
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::FASTEST_FIRST.into_iter().find(|set| set.to_string() == name).ok_or_else(|| {
            error!(InvalidInput, "`{name}` isn't one of {}", join(Self::FASTEST_FIRST))
        })
    }
}

/// An instruction set, with proof that this CPU has it.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    set: InstructionSet,
    pub(crate) token: Token,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(target_feature = "simd128")]
    Simd128(fearless_simd::WasmSimd128),
    Scalar(Fallback),
}

impl Isa {
    /// Checks that this CPU has `set`.
    pub fn new(set: InstructionSet) -> Result<Self> {
        Self::available().find(|isa| isa.set == set).ok_or_else(|| {
            error!(Unsupported, "this CPU has {}, but not {set}", join(InstructionSet::available()))
        })
    }

    /// The fastest set that this CPU has.
    pub fn best() -> Self {
        Self::available().next().expect("every CPU runs scalar code")
    }

    /// The sets that this CPU has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        InstructionSet::FASTEST_FIRST
            .into_iter()
            .filter_map(|set| Some(Self { set, token: set.token()? }))
    }

    /// Which set this is.
    pub fn set(self) -> InstructionSet {
        self.set
    }
}

/// Compiles `$body` once per instruction set, and runs the one that `$isa` names.
///
/// Whatever `$body` calls must be `#[inline(always)]` or `inlined!`, or it won't use the set.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        with_token!($isa, $simd => vectorized!($simd, $body))
    };
}

/// As `dispatch!`, for a body that only chooses among functions that use `vectorized!` themselves.
macro_rules! with_token {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.token {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon($simd) => $body,
            #[cfg(target_feature = "simd128")]
            $crate::simd::Token::Simd128($simd) => $body,
            $crate::simd::Token::Scalar($simd) => $crate::simd::out_of_line(|| $body),
        }
    };
}

/// Compiles `$body` as a separate function with the instructions of `$simd` enabled.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $crate::simd::vectorize($simd, inlined!(|| $body))
    };
}

/// A closure that is always inlined, and so gets the instruction set of its caller.
macro_rules! inlined {
    ($($closure:tt)+) => {{
        #[inline(always)]
        $($closure)+
    }};
}

/// Evaluates `$body` in place, except that scalar code calls one copy of it.
///
/// In scalar code, each vector operation expands to hundreds of instructions before it is
/// optimised. Inlining those into every kernel makes this crate much slower to compile.
macro_rules! shared_in_scalar_code {
    ($set:ty, $body:expr) => {
        if const { <$set>::IS_SCALAR } {
            $crate::simd::out_of_line(inlined!(|| $body))
        } else {
            $body
        }
    };
}

/// Wraps the body of a vector function that compiles to a few instructions and is used everywhere.
///
/// It becomes a separate function, which LLVM simplifies once and then inlines. That is much
/// quicker to compile than simplifying it again at each use.
macro_rules! primitive {
    ($simd:expr, $body:expr) => {
        if cfg!(target_arch = "x86_64") {
            fearless_simd::Simd::vectorize($simd, inlined!(move || $body))
        } else {
            $body
        }
    };
}

/// Runs `body` as a function that is never inlined.
#[inline(never)]
pub(crate) fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// The function behind `vectorized!`.
#[inline(always)]
pub(crate) fn vectorize<S: fearless_simd::Simd, T>(simd: S, body: impl FnOnce() -> T) -> T {
    cfg_select! {
        all(target_feature = "simd128", feature = "fused-wasm", not(feature = "fast-wasm")) => {
            let _ = simd;
            super::relaxed::enabled(body)
        }
        _ => simd.vectorize(body),
    }
}
