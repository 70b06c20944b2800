//! An agent in any of serde's formats: the entity of its crowd, and its bytes.

use bevy_ecs::prelude::*;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Agent;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Agent")]
struct Stored {
    /// As bits, which is how Bevy stores an entity too.
    crowd: u64,
    /// Stored as bytes rather than as a list of numbers, which is far quicker in binary formats.
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl<Role> Serialize for Agent<Role> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored { crowd: self.crowd().to_bits(), bytes: self.to_bytes() }.serialize(serializer)
    }
}

impl<'de, Role> Deserialize<'de> for Agent<Role> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored { crowd, bytes } = Stored::deserialize(deserializer)?;
        let crowd = Entity::try_from_bits(crowd)
            .ok_or_else(|| D::Error::custom("the agent's crowd isn't an entity"))?;
        Self::from_bytes_in_role(crowd, &bytes).map_err(D::Error::custom)
    }
}
