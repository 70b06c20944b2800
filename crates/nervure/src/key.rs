//! The ways to say which input or output is meant.

use crate::Port;

/// Says which input or output is meant: a position, any of its names, or its [`Port`].
pub trait Key: sealed::Key {}

impl<K: sealed::Key + ?Sized> Key for K {}

pub(crate) mod sealed {
    #[derive(Clone, Copy)]
    pub enum Address<'a> {
        Position(usize),
        Name(&'a str),
        Port(&'a crate::Port),
    }

    pub trait Key {
        fn address(&self) -> Address<'_>;
    }

    #[derive(Clone, Copy)]
    pub enum Axis<'a> {
        Named(&'a str),
        Of(Address<'a>, usize),
    }

    pub trait AxisKey {
        fn axis(&self) -> Axis<'_>;
    }
}

use sealed::{Address, Axis};

impl sealed::Key for usize {
    fn address(&self) -> Address<'_> {
        Address::Position(*self)
    }
}

impl sealed::Key for str {
    fn address(&self) -> Address<'_> {
        Address::Name(self)
    }
}

impl sealed::Key for String {
    fn address(&self) -> Address<'_> {
        Address::Name(self)
    }
}

impl sealed::Key for Port {
    fn address(&self) -> Address<'_> {
        Address::Port(self)
    }
}

impl<K: sealed::Key + ?Sized> sealed::Key for &K {
    fn address(&self) -> Address<'_> {
        (**self).address()
    }
}

/// Says which open axes are meant: all that the model gives some name, or an input's [`Key`] and an axis.
pub trait AxisKey: sealed::AxisKey {}

impl<K: sealed::AxisKey> AxisKey for K {}

impl sealed::AxisKey for &str {
    fn axis(&self) -> Axis<'_> {
        Axis::Named(self)
    }
}

impl sealed::AxisKey for String {
    fn axis(&self) -> Axis<'_> {
        Axis::Named(self)
    }
}

impl<K: Key> sealed::AxisKey for (K, usize) {
    fn axis(&self) -> Axis<'_> {
        let (input, axis) = self;
        Axis::Of(input.address(), *axis)
    }
}

/// For a list that has keys of both kinds.
impl sealed::AxisKey for Box<dyn AxisKey + '_> {
    fn axis(&self) -> Axis<'_> {
        (**self).axis()
    }
}
