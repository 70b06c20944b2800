//! The operators that come with Nervure.

use nervure_graph::{Arity, Attributes, OperatorType, Registry};
use nervure_tensor::Result;

pub(crate) const ONE: Arity = Arity::inputs(1);
pub(crate) const TWO: Arity = Arity::inputs(2);
pub(crate) const THREE: Arity = Arity::inputs(3);

/// An operator's key, and the maker of its type.
type BuiltIn = (&'static str, fn() -> OperatorType);

pub(crate) type Catalogue = &'static [BuiltIn];

/// Defines a family's `CATALOGUE`, with a line for each operator.
macro_rules! catalogue {
    ($($key:literal: $arity:expr, $build:expr;)*) => {
        pub(crate) const CATALOGUE: $crate::catalogue::Catalogue =
            &[$(($key, || nervure_graph::OperatorType::new($arity, $build))),*];
    };
}

pub(crate) use catalogue;

const FAMILIES: [Catalogue; 15] = [
    crate::attention::CATALOGUE,
    crate::dynamic::CATALOGUE,
    crate::elementwise::CATALOGUE,
    crate::indexing::CATALOGUE,
    crate::linalg::CATALOGUE,
    crate::ml::CATALOGUE,
    crate::normalisation::CATALOGUE,
    crate::quantised::CATALOGUE,
    crate::random::CATALOGUE,
    crate::recurrent::CATALOGUE,
    crate::reduction::CATALOGUE,
    crate::remap::CATALOGUE,
    crate::shape::CATALOGUE,
    crate::signal::CATALOGUE,
    crate::spatial::CATALOGUE,
];

/// A registry of every built-in operator. Each is made when a model first uses it.
pub fn standard_registry() -> Registry {
    registry_of(FAMILIES.into_iter().flatten().copied())
}

/// Makes a registry of the built-in operators with these keys, and links no others.
///
/// A key that isn't built in fails the build. `nervure inspect` lists those that a model uses.
#[macro_export]
macro_rules! registry {
    ($($key:expr),* $(,)?) => {
        $crate::registry_of([$(const { $crate::built_in($key) }),*])
    };
}

#[doc(hidden)]
pub fn registry_of(entries: impl IntoIterator<Item = BuiltIn>) -> Registry {
    let mut registry = Registry::default();
    for (key, maker) in entries {
        // A key that is listed twice is the same operator.
        _ = registry.insert_with(key, maker);
    }
    registry
}

/// Looks an operator up while the program is compiled, so that the tables aren't linked.
#[doc(hidden)]
pub const fn built_in(key: &str) -> BuiltIn {
    let mut families = FAMILIES.as_slice();
    while let [family, later @ ..] = families {
        let mut entries = *family;
        while let [(name, maker), rest @ ..] = entries {
            if is_same(name.as_bytes(), key.as_bytes()) {
                return (name, *maker);
            }
            entries = rest;
        }
        families = later;
    }
    panic!("no built-in operator has this key")
}

const fn is_same(a: &[u8], b: &[u8]) -> bool {
    match (a, b) {
        ([a, a_rest @ ..], [b, b_rest @ ..]) => *a == *b && is_same(a_rest, b_rest),
        _ => a.len() == b.len(),
    }
}

/// Builds an operator that has no attributes.
pub(crate) fn plain<T: Clone>(operator: T) -> impl Fn(&mut Attributes) -> Result<T> {
    move |_| Ok(operator.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_differ() {
        assert_eq!(standard_registry().entries().count(), FAMILIES.concat().len());
    }
}
