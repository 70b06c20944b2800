//! Comparisons, whose results are bytes of 0 or 1.

use bytemuck::{Pod, cast_slice};

use crate::simd::Isa;

/// How the first operand must stand to the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Relation {
    Equal,
    Less,
    AtMost,
}

impl Relation {
    /// Tests each pair of `T`s, with the instructions that every CPU of the target has.
    #[inline(always)]
    pub fn test<T: Pod + PartialOrd>(self, _: Isa, [a, b]: [&[u8]; 2], target: &mut [u8]) {
        let pairs = target.iter_mut().zip(cast_slice::<_, T>(a).iter().zip(cast_slice(b)));
        // Each test gets a loop to itself, so that it can be vectorised.
        macro_rules! each {
            ($test:path) => {
                for (result, (a, b)) in pairs {
                    *result = $test(a, b).into();
                }
            };
        }
        match self {
            Self::Equal => each!(T::eq),
            Self::Less => each!(T::lt),
            Self::AtMost => each!(T::le),
        }
    }

    /// As [`Self::test`], with the widest vectors. It is compiled for each instruction set, so it is
    /// for the common types.
    pub fn test_widely<T: Pod + PartialOrd>(
        self,
        isa: Isa,
        operands: [&[u8]; 2],
        target: &mut [u8],
    ) {
        dispatch!(isa, _simd => self.test::<T>(isa, operands, target));
    }
}
