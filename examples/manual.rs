//! Has the tests compile every snippet of the manual.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/running.md")]
mod running {}

#[doc = include_str!("../docs/bevy.md")]
mod bevy {}

#[doc = include_str!("../docs/talking.md")]
mod talking {}

#[doc = include_str!("../docs/rollback.md")]
mod rollback {}

#[doc = include_str!("../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../docs/remap.md")]
mod remap {}

#[doc = include_str!("../docs/deferred.md")]
mod deferred {}

#[doc = include_str!("../docs/editing.md")]
mod editing {}

#[doc = include_str!("../docs/saving.md")]
mod saving {}

#[doc = include_str!("../docs/tflite.md")]
mod tflite {}
