//! Operator types by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use nervure_tensor::{Result, ensure};

use crate::{AnyOperator, Attributes, TensorId};

/// How many inputs and outputs an operator type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arity {
    required: usize,
    /// Unset if any number is allowed, in which case none may be omitted.
    most_inputs: Option<usize>,
    most_outputs: usize,
}

impl Arity {
    /// One or more inputs, and one output.
    pub const VARIADIC: Self = Self { required: 1, most_inputs: None, most_outputs: 1 };

    /// That many inputs, and one output.
    pub const fn inputs(required: usize) -> Self {
        Self { required, most_inputs: Some(required), most_outputs: 1 }
    }

    /// Allows `count` optional inputs after the others.
    pub const fn optional(self, count: usize) -> Self {
        Self { most_inputs: Some(self.required + count), ..self }
    }

    /// Allows up to `count` outputs.
    pub const fn outputs(self, count: usize) -> Self {
        Self { most_outputs: count, ..self }
    }

    fn check(self, inputs: &[Option<TensorId>], outputs: usize) -> Result<()> {
        let (count, most) = (inputs.len(), self.most_inputs.unwrap_or(usize::MAX));
        ensure!(count <= most, InvalidModel, "it has {count} inputs, but takes at most {most}");
        let required =
            if self.most_inputs.is_some() { self.required } else { count.max(self.required) };
        for position in 0..required {
            let is_present = inputs.get(position).is_some_and(Option::is_some);
            ensure!(is_present, InvalidModel, "input {position} is missing");
        }
        let most = self.most_outputs;
        ensure!(
            outputs <= most,
            InvalidModel,
            "it has {outputs} outputs, but gives at most {most}"
        );
        Ok(())
    }
}

type Build = dyn Fn(&mut Attributes) -> Result<AnyOperator> + Send + Sync;

/// Makes the operators of one type from their attributes.
pub struct OperatorType {
    arity: Arity,
    build: Box<Build>,
}

impl OperatorType {
    /// A type whose operators `build` makes. It takes the attributes that it knows, and fails with
    /// [`ErrorKind::Unsupported`](nervure_tensor::ErrorKind) for a value that it doesn't implement.
    pub fn new<T: Into<AnyOperator>>(
        arity: Arity,
        build: impl Fn(&mut Attributes) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { arity, build: Box::new(move |attributes| build(attributes).map(Into::into)) }
    }

    /// Makes an operator for a node with these attributes and operands.
    #[doc(hidden)]
    pub fn build(
        &self,
        mut attributes: Attributes,
        inputs: &[Option<TensorId>],
        outputs: usize,
    ) -> Result<AnyOperator> {
        let operator = (self.build)(&mut attributes)?;
        attributes.finish()?;
        self.arity.check(inputs, outputs)?;
        Ok(operator)
    }
}

type Maker = Box<dyn FnOnce() -> OperatorType + Send>;

/// The operator types that loading may use. Importers reach operators only through it.
///
/// A key is an ONNX operator's name, after its domain and a dot unless that is the default one.
#[derive(Default)]
pub struct Registry(BTreeMap<String, LazyLock<OperatorType, Maker>>);

/// One line of a registry's listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// What it is registered under.
    pub key: &'a str,
    /// Whether its maker has yet to run.
    pub is_pending: bool,
}

impl Registry {
    /// Adds a type. A second one under the same key is an error.
    pub fn insert(&mut self, key: &str, value: OperatorType) -> Result<()> {
        self.insert_with(key, || value)?;
        self.get(key);
        Ok(())
    }

    /// Adds a type that `maker` makes at the first lookup, once, whichever threads ask.
    pub fn insert_with(
        &mut self,
        key: &str,
        maker: impl FnOnce() -> OperatorType + Send + 'static,
    ) -> Result<()> {
        ensure!(!self.0.contains_key(key), InvalidInput, "operator `{key}` is already registered");
        self.0.insert(key.to_owned(), LazyLock::new(Box::new(maker)));
        Ok(())
    }

    /// Looks a type up.
    pub fn get(&self, key: &str) -> Option<&OperatorType> {
        self.0.get(key).map(LazyLock::force)
    }

    /// Every entry, in the order of the keys. It runs no maker.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0.iter().map(|(key, value)| Entry { key, is_pending: LazyLock::get(value).is_none() })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::Unsupported;

    fn stand_in() -> OperatorType {
        OperatorType::new(Arity::inputs(0), |_| Ok(Unsupported::new("Frob", None)))
    }

    #[test]
    fn a_maker_runs_once_at_the_first_lookup() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let mut registry = Registry::default();
        registry.insert("Eager", stand_in()).unwrap();
        let counted = || {
            CALLS.fetch_add(1, Relaxed);
            stand_in()
        };
        registry.insert_with("Lazy", counted).unwrap();
        let listing =
            || registry.entries().map(|entry| (entry.key, entry.is_pending)).collect::<Vec<_>>();
        assert_eq!((listing(), CALLS.load(Relaxed)), (vec![("Eager", false), ("Lazy", true)], 0));

        std::thread::scope(|scope| {
            (0..8).for_each(|_| drop(scope.spawn(|| registry.get("Lazy").unwrap())))
        });
        assert_eq!((listing(), CALLS.load(Relaxed)), (vec![("Eager", false), ("Lazy", false)], 1));
    }

    #[test]
    fn a_key_is_taken_even_while_pending() {
        let mut registry = Registry::default();
        registry.insert_with("Frob", stand_in).unwrap();
        let error = registry.insert("Frob", stand_in()).unwrap_err();
        assert_eq!(error.to_string(), "operator `Frob` is already registered");
    }
}
