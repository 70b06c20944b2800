//! Operators on quantised tensors.

use crate::catalogue::catalogue;

catalogue! {}
