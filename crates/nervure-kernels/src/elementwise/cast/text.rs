//! Numbers to and from decimal text.

use std::fmt::Arguments;
use std::io::Write;

use nervure_tensor::{Result, Text, error};

use super::Wide;

/// Reads an integer exactly, or else a float.
pub(super) fn parse(text: &Text) -> Result<Wide> {
    let text = text.as_str().trim();
    let integer = text.parse().map(Wide::Signed).or_else(|_| text.parse().map(Wide::Unsigned));
    // An integer has no negative zero.
    let integer = integer.ok().filter(|value| !matches!(value, Wide::Signed(0)));
    let number = integer.or_else(|| text.parse().map(Wide::Float).ok());
    number.ok_or_else(|| error!(InvalidInput, "{text:?} isn't a number"))
}

/// Writes the fewest digits that read back as the same `f64`, or `f32` if `is_single`.
pub(super) fn print(value: Wide, is_single: bool) -> Result<Text> {
    match value {
        Wide::Signed(value) => text(format_args!("{value}")),
        Wide::Unsigned(value) => text(format_args!("{value}")),
        Wide::Float(f64::INFINITY) => Text::new("INF"),
        Wide::Float(f64::NEG_INFINITY) => Text::new("-INF"),
        Wide::Float(value) if is_single => text(format_args!("{}", value as f32)),
        Wide::Float(value) if value == 0.0 || (1e-99..1e99).contains(&value.abs()) => {
            text(format_args!("{value}"))
        }
        Wide::Float(value) => text(format_args!("{value:e}")),
    }
}

fn text(arguments: Arguments<'_>) -> Result<Text> {
    let mut bytes = [0; Text::MAX_BYTES];
    let mut rest = &mut bytes[..];
    rest.write_fmt(arguments).expect("no number has that many digits");
    let len = Text::MAX_BYTES - rest.len();
    Text::new(str::from_utf8(&bytes[..len]).expect("digits are ASCII"))
}
