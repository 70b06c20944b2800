//! Language models, token by token.

mod caches;
mod sampling;
mod speakers;
