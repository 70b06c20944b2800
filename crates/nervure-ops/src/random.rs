//! Operators that draw random numbers.
//!
//! A draw depends on the seed, the operator's salt, its row's stream and step, and its
//! position within the row. So a row draws the same numbers in any batch.

mod distributions;
mod draws;
mod multinomial;

use nervure_graph::Arity;

use self::distributions::{Bernoulli, Random};
use self::multinomial::Multinomial;
use crate::catalogue::{ONE, catalogue};

catalogue! {
    "Bernoulli": ONE, Bernoulli::new;
    "Multinomial": ONE, Multinomial::new;
    "RandomNormal": Arity::inputs(0), |attributes| Random::normal(attributes)?.shaped(attributes);
    "RandomNormalLike": ONE, Random::normal;
    "RandomUniform": Arity::inputs(0), |attributes| Random::uniform(attributes)?.shaped(attributes);
    "RandomUniformLike": ONE, Random::uniform;
}
