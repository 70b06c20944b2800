//! Remapping ids through a lookup table.

use crate::catalogue::catalogue;

catalogue! {}
