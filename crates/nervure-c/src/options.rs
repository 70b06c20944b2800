//! How to load a model, as a list.

use std::ffi::c_char;

use nervure::Options;

use crate::foreign::{slice, text};
use crate::jobs::NervureJobs;
use crate::status::{Outcome, invalid};

/// What an option sets.
pub type NervureOptionKey = i32;

/// A number: how many threads a run may use, the caller's included. The default is 1.
pub const NERVURE_THREADS: NervureOptionKey = 1;
/// A text: "avx512", "avx2", "neon", "simd128" or "scalar". The default is the fastest.
pub const NERVURE_SIMD: NervureOptionKey = 2;
/// A number: unless it is 0, weights are rounded to 16 bits, which is faster and less exact.
pub const NERVURE_HALF_WEIGHTS: NervureOptionKey = 3;
/// A text: the signature to enter a TFLite model by.
pub const NERVURE_ENTRY_POINT: NervureOptionKey = 4;
/// A number: the most bytes of weights, working memory or outputs.
pub const NERVURE_MEMORY_LIMIT: NervureOptionKey = 5;
/// A number: how deep subgraphs and functions may nest.
pub const NERVURE_NESTING_LIMIT: NervureOptionKey = 6;
/// A number: the most nodes that inlining may make.
pub const NERVURE_INLINING_LIMIT: NervureOptionKey = 7;
/// A number: the most iterations of all loops in one run.
pub const NERVURE_LOOP_LIMIT: NervureOptionKey = 8;
/// A number: how many signatures' plans are kept.
pub const NERVURE_MAX_SIGNATURES: NervureOptionKey = 9;
/// A number: unless it is 0, a model that was exported for a batch of 1 takes any number of rows.
pub const NERVURE_ANY_BATCH: NervureOptionKey = 10;
/// A number: unless it is 0, large dense layers are computed in 8 bits, which is faster and less exact.
pub const NERVURE_INT8_WEIGHTS: NervureOptionKey = 11;
/// A number: the `id` of a job system, whose threads a run uses. It and NERVURE_THREADS replace each other.
pub const NERVURE_JOBS: NervureOptionKey = 12;

/// One choice about how to load a model.
#[repr(C)]
pub struct NervureOption {
    /// What it sets.
    pub key: NervureOptionKey,
    /// The value, if the key takes a number.
    pub number: u64,
    /// The value, if the key takes a text.
    pub text: *const c_char,
}

/// # Safety
///
/// As for [`slice`], and as for [`text`] where a key takes one.
pub unsafe fn gather(listed: *const NervureOption, count: usize) -> Outcome<Options> {
    // SAFETY: passed on to the caller.
    let listed = unsafe { slice("the options", listed, count)? };
    listed.iter().try_fold(defaults(), |options, option| {
        // SAFETY: likewise.
        let text = || unsafe { text("an option's text", option.text) };
        let size = option.number.try_into().unwrap_or(usize::MAX);
        Ok(match option.key {
            NERVURE_THREADS => options.threads(size),
            NERVURE_JOBS => options.parallel(NervureJobs { id: option.number }.get()?),
            NERVURE_SIMD => options.simd(text()?.parse()?),
            NERVURE_HALF_WEIGHTS => options.half_weights(size > 0),
            NERVURE_INT8_WEIGHTS => options.int8_weights(size > 0),
            NERVURE_ENTRY_POINT => options.entry_point(text()?),
            NERVURE_MEMORY_LIMIT => options.memory_limit(size),
            NERVURE_NESTING_LIMIT => options.nesting_limit(size),
            NERVURE_INLINING_LIMIT => options.inlining_limit(size),
            NERVURE_LOOP_LIMIT => options.loop_limit(option.number),
            NERVURE_MAX_SIGNATURES => options.max_signatures(size),
            NERVURE_ANY_BATCH => options.any_batch(size > 0),
            key => return Err(invalid(format_args!("{key} isn't the key of an option"))),
        })
    })
}

fn defaults() -> Options {
    cfg_select! {
        feature = "operators" => Options::new(),
        _ => Options::new().target(nervure::graph::Target::new(|| {
            include!(env!("NERVURE_REGISTRY", "enable `operators`, or set NERVURE_REGISTRY"))
        })),
    }
}
