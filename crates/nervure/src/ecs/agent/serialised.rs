//! An agent in any of serde's formats: the entity of its crowd, and its bytes.

use std::fmt;

use bevy_ecs::prelude::*;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Agent;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Agent")]
struct Stored {
    /// As bits, which is how Bevy stores an entity too.
    crowd: u64,
    bytes: Bytes,
}

/// Serialises as bytes rather than as a list of numbers, which is far quicker in binary formats.
struct Bytes(Vec<u8>);

impl<Role> Serialize for Agent<Role> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored { crowd: self.crowd().to_bits(), bytes: Bytes(self.to_bytes()) }
            .serialize(serializer)
    }
}

impl<'de, Role> Deserialize<'de> for Agent<Role> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { crowd, bytes } = Stored::deserialize(deserializer)?;
        let crowd = Entity::try_from_bits(crowd)
            .ok_or_else(|| D::Error::custom("the agent's crowd isn't an entity"))?;
        Self::from_bytes_in_role(crowd, &bytes.0).map_err(D::Error::custom)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_byte_buf(BytesVisitor)
    }
}

struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the bytes of an agent")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Bytes, E> {
        Ok(Bytes(bytes.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Bytes, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Bytes)
    }
}
