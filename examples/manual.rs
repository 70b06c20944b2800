//! Has the tests compile every snippet of the manual.

#![cfg(doctest)]
