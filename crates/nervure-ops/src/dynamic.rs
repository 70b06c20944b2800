//! Operators whose shapes or whose work depend on data.

use crate::catalogue::catalogue;

catalogue! {}
