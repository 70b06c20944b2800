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
}

use sealed::Address;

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
