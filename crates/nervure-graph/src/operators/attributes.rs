//! An operator's attributes, in a form that is independent of file formats.

use std::sync::Arc;

use nervure_tensor::{DType, Result, Tensor, bail, ensure, error};

/// Attributes by name. An operator takes those that it knows, and one left over is refused.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Vec<(String, Attribute)>);

/// A Rust type that an attribute can be read as.
pub trait FromAttribute: Sized {
    /// What it is called in messages.
    const DESCRIPTION: &str;

    /// Converts an attribute of the matching kind.
    fn from_attribute(attribute: Attribute) -> Option<Self>;
}

macro_rules! attributes {
    ($($variant:ident($type:ty): $description:literal,)+) => {
        /// The value of an attribute.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Attribute {
            $(#[doc = concat!("It holds ", $description, ".")] $variant($type)),+
        }

        $(
            impl From<$type> for Attribute {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl FromAttribute for $type {
                const DESCRIPTION: &str = $description;

                fn from_attribute(attribute: Attribute) -> Option<Self> {
                    if let Attribute::$variant(value) = attribute { Some(value) } else { None }
                }
            }
        )+
    };
}

attributes! {
    Int(i64): "an integer",
    Float(f32): "a float",
    Text(String): "text",
    Ints(Vec<i64>): "a list of integers",
    Floats(Vec<f32>): "a list of floats",
    Texts(Vec<String>): "a list of texts",
    Tensor(Tensor): "a tensor",
    Opaque(Arc<[u8]>): "a kind that only its file format knows, kept for saving",
}

impl FromAttribute for bool {
    const DESCRIPTION: &str = i64::DESCRIPTION;

    fn from_attribute(attribute: Attribute) -> Option<Self> {
        i64::from_attribute(attribute).map(|value| value != 0)
    }
}

impl FromAttribute for DType {
    const DESCRIPTION: &str = "a real element type";

    fn from_attribute(attribute: Attribute) -> Option<Self> {
        i64::from_attribute(attribute)
            .filter(|&code| code < Self::Sequence.code())
            .and_then(Self::from_code)
    }
}

macro_rules! conversions {
    ($($type:ty: |$value:ident| $converted:expr;)+) => {$(
        impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                $converted.into()
            }
        }
    )+};
}

conversions! {
    i32: |value| i64::from(value);
    bool: |value| i64::from(value);
    DType: |value| value.code();
    &str: |value| value.to_owned();
    &[i64]: |value| value.to_vec();
    &[f32]: |value| value.to_vec();
}

impl Attributes {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an attribute, and returns the set.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Attribute>) -> Self {
        self.insert(name, value);
        self
    }

    /// Each name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Looks at an attribute without taking it.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// Adds an attribute.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Attribute>) {
        self.0.push((name.into(), value.into()));
    }

    /// Drops an attribute that has no bearing on the result.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| key != name);
    }

    /// Takes an attribute that may be absent.
    pub fn take<T: FromAttribute>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(position) = self.0.iter().position(|(key, _)| key == name) else {
            return Ok(None);
        };
        let (_, value) = self.0.remove(position);
        ensure!(!matches!(value, Attribute::Opaque(_)), Unsupported, "with that kind of `{name}`");
        let mismatch = || error!(InvalidModel, "attribute `{name}` must be {}", T::DESCRIPTION);
        T::from_attribute(value).map(Some).ok_or_else(mismatch)
    }

    /// Takes an attribute that has a default.
    pub fn take_or<T: FromAttribute>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.take(name)?.unwrap_or(default))
    }

    /// Takes an attribute that must be there.
    pub fn require<T: FromAttribute>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.ok_or_else(|| error!(InvalidModel, "attribute `{name}` is missing"))
    }

    /// Takes an attribute of which only the default is implemented.
    pub fn only<T: FromAttribute + PartialEq + std::fmt::Debug>(
        &mut self,
        name: &str,
        default: T,
    ) -> Result<()> {
        match self.take::<T>(name)? {
            Some(value) if value != default => bail!(Unsupported, "with `{name}` = {value:?}"),
            _ => Ok(()),
        }
    }

    /// Fails if any attribute has not been taken.
    #[doc(hidden)]
    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.0.first() else { return Ok(()) };
        bail!(Unsupported, "with attribute `{name}`")
    }
}
