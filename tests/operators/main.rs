//! Single operators in their older forms, their rarer types and their corner cases.

mod attention;
mod components;
mod corners;
mod harness;
mod older_forms;
