//! Operators on signals and images.

use crate::catalogue::catalogue;

catalogue! {}
