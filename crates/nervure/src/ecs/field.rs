//! The types of a component's fields that can be wired to a port.

use crate::{Element, bf16, f16};

/// What [`Wiring::read`](super::Wiring::read) and [`Wiring::write`](super::Wiring::write) take from a
/// component: an [`Element`], an array of them that may be nested, or a slice or a `Vec` of either.
pub trait Field: sealed::Field {}

impl<T: sealed::Field + ?Sized> Field for T {}

pub(super) mod sealed {
    use crate::Element;

    pub trait Field: 'static {
        type Element: Element;
        /// How many elements it has, if its type says.
        const LEN: Option<usize>;

        fn elements(&self) -> &[Self::Element];
        fn elements_mut(&mut self) -> &mut [Self::Element];
    }

    /// An element, or an array of a fixed number of them.
    pub trait Fixed: Sized + 'static {
        type Element: Element;
        const LEN: usize;

        fn flatten(items: &[Self]) -> &[Self::Element];
        fn flatten_mut(items: &mut [Self]) -> &mut [Self::Element];
    }
}

use sealed::Fixed;

macro_rules! elements {
    ($($type:ty),+) => {$(
        impl Fixed for $type {
            type Element = Self;
            const LEN: usize = 1;

            #[inline]
            fn flatten(items: &[Self]) -> &[Self] {
                items
            }

            #[inline]
            fn flatten_mut(items: &mut [Self]) -> &mut [Self] {
                items
            }
        }
    )+};
}

elements!(f32, f64, f16, bf16, bool, i8, i16, i32, i64, u8, u16, u32, u64);

impl<T: Fixed, const N: usize> Fixed for [T; N] {
    type Element = T::Element;
    const LEN: usize = N * T::LEN;

    fn flatten(items: &[Self]) -> &[T::Element] {
        T::flatten(items.as_flattened())
    }

    fn flatten_mut(items: &mut [Self]) -> &mut [T::Element] {
        T::flatten_mut(items.as_flattened_mut())
    }
}

impl<T: Fixed> sealed::Field for T {
    type Element = T::Element;
    const LEN: Option<usize> = Some(T::LEN);

    fn elements(&self) -> &[T::Element] {
        T::flatten(std::slice::from_ref(self))
    }

    fn elements_mut(&mut self) -> &mut [T::Element] {
        T::flatten_mut(std::slice::from_mut(self))
    }
}

macro_rules! lists {
    ($($type:ty),+) => {$(
        impl<T: Fixed> sealed::Field for $type {
            type Element = T::Element;
            const LEN: Option<usize> = None;

            fn elements(&self) -> &[T::Element] {
                T::flatten(self)
            }

            fn elements_mut(&mut self) -> &mut [T::Element] {
                T::flatten_mut(self)
            }
        }
    )+};
}

lists!([T], Vec<T>, Box<[T]>);

/// Views a row of a batch as elements of `E`. It fails only for a `bool` that is neither 0 nor 1.
pub(super) fn typed<E: Element>(row: &[u8]) -> Result<&[E], String> {
    bytemuck::checked::try_cast_slice(row).map_err(|_| format!("a value isn't a {}", E::DTYPE))
}

/// Views a row of a batch as elements of `E`, zeroed so that no earlier agent's input is left in it.
pub(super) fn zeroed<E: Element>(row: &mut [u8]) -> &mut [E] {
    row.fill(0);
    bytemuck::checked::cast_slice_mut(row)
}
