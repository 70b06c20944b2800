//! Reading and checking attributes.

use nervure_graph::Attributes;
use nervure_tensor::{Result, ensure, error};

/// The largest size that an attribute may give.
pub const MAX_ATTRIBUTE_SIZE: i64 = i32::MAX as i64;

/// Checks that the attribute called `name` isn't negative.
pub fn size(name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!(InvalidModel, "`{name}` can't be {value}"))
}

/// Checks that the attribute called `name` is from `least` to [`MAX_ATTRIBUTE_SIZE`].
pub fn bounded_size(name: &str, value: i64, least: i64) -> Result<usize> {
    ensure!(value >= least, InvalidModel, "`{name}` must be at least {least}, not {value}");
    ensure!(
        value <= MAX_ATTRIBUTE_SIZE,
        Limit,
        "`{name}` is {value}, and the limit is {MAX_ATTRIBUTE_SIZE}"
    );
    Ok(value as usize)
}

/// Takes a list of sizes, which is empty if it is absent.
pub fn take_sizes(attributes: &mut Attributes, name: &str, least: i64) -> Result<Vec<usize>> {
    let list = attributes.take_or::<Vec<i64>>(name, Vec::new())?;
    list.into_iter().map(|value| bounded_size(name, value, least)).collect()
}

/// Takes an attribute that names one of some choices. The first is the default.
pub fn take_choice<T: Copy>(
    attributes: &mut Attributes,
    name: &str,
    choices: &[(&str, T)],
) -> Result<T> {
    let (_, choice) =
        choices[take_index(attributes, name, &mut choices.iter().map(|&(name, _)| name))?];
    Ok(choice)
}

fn take_index(
    attributes: &mut Attributes,
    name: &str,
    choices: &mut dyn Iterator<Item = &str>,
) -> Result<usize> {
    let Some(given) = attributes.take::<String>(name)? else { return Ok(0) };
    let found = choices.enumerate().find_map(|(index, choice)| (choice == given).then_some(index));
    found.ok_or_else(|| error!(Unsupported, "with `{name}` = {given:?}"))
}
