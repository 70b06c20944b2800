//! An operator's attributes in a form that no file format owns.

use nervure_tensor::{DType, Result, Tensor, bail, error};

/// Attributes by name. An operator takes those that it knows, and one left over is refused.
#[derive(Clone, Debug, Default)]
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
    DType(DType): "an element type",
}

impl FromAttribute for bool {
    const DESCRIPTION: &str = i64::DESCRIPTION;

    fn from_attribute(attribute: Attribute) -> Option<Self> {
        i64::from_attribute(attribute).map(|value| value != 0)
    }
}

impl Attributes {
    /// Adds an attribute.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Attribute>) {
        self.0.push((name.into(), value.into()));
    }

    /// Takes an attribute that may be absent.
    pub fn take<T: FromAttribute>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(position) = self.0.iter().position(|(own, _)| own == name) else {
            return Ok(None);
        };
        let value = T::from_attribute(self.0.remove(position).1);
        value
            .map(Some)
            .ok_or_else(|| error!(InvalidModel, "attribute `{name}` must be {}", T::DESCRIPTION))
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

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<()> {
        self.0
            .first()
            .map_or(Ok(()), |(name, _)| Err(error!(Unsupported, "with attribute `{name}`")))
    }
}
