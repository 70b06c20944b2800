//! The results of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use nervure_tensor::ensure;

use crate::port::Ports;
use crate::{Key, Port, Result, Tensor};

/// A run's results: an immutable map in the model's order, addressed by any [`Key`].
///
/// Outputs are equal when their tensors have the same types, shapes and bits.
///
/// ```
/// # use nervure::{Model, Tensor};
/// # let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
/// # let mut session = model.session();
/// let outputs = session.run(Tensor::from_slice(&[1, 4], &[0.0f32; 4])?)?;
/// let [probabilities, action] = outputs.to_array()?;
/// assert_eq!(outputs.get("action")?, action);
/// assert_eq!(&outputs[0], probabilities);
/// # Ok::<(), nervure::Error>(())
/// ```
#[derive(Clone)]
pub struct Outputs {
    pub(crate) ports: Arc<Ports>,
    pub(crate) tensors: Vec<Tensor>,
}

impl Outputs {
    pub(crate) fn new(ports: Arc<Ports>) -> Self {
        Self { tensors: vec![Tensor::default(); ports.all.len()], ports }
    }

    /// One output. The error for an unknown key lists the valid ones.
    #[inline]
    pub fn get(&self, key: impl Key) -> Result<&Tensor> {
        Ok(&self.tensors[self.ports.position(key.address())?])
    }

    /// The number of outputs.
    pub fn len(&self) -> usize {
        self.ports.shown().len()
    }

    /// Whether the model has no outputs.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The ports, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Port> {
        self.ports.shown().iter()
    }

    /// The tensors, in order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.tensors[..self.len()].iter()
    }

    /// Each port with its tensor, in order.
    pub fn items(&self) -> impl ExactSizeIterator<Item = (&Port, &Tensor)> {
        self.into_iter()
    }

    /// Every name of every output, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys().flat_map(Port::names)
    }

    /// The tensors as an array to destructure. It is an error unless there are exactly `N`.
    pub fn to_array<const N: usize>(&self) -> Result<[&Tensor; N]> {
        ensure!(
            self.len() == N,
            InvalidInput,
            "{N} outputs were asked for: {}",
            self.ports.listed()
        );
        Ok(std::array::from_fn(|position| &self.tensors[position]))
    }

    /// Copies each tensor under its first name, or under its position if it has none.
    pub fn to_map(&self) -> BTreeMap<String, Tensor> {
        let key = |port: &Port| port.name().map_or(port.position().to_string(), str::to_owned);
        self.items().map(|(port, tensor)| (key(port), tensor.clone())).collect()
    }
}

/// Panics on an unknown key. [`Outputs::get`] gives an error instead.
impl<K: Key> Index<K> for Outputs {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, key: K) -> &Tensor {
        match self.get(key) {
            Ok(tensor) => tensor,
            Err(error) => panic!("{error}"),
        }
    }
}

impl<'a> IntoIterator for &'a Outputs {
    type Item = (&'a Port, &'a Tensor);
    type IntoIter = std::iter::Zip<std::slice::Iter<'a, Port>, std::slice::Iter<'a, Tensor>>;

    fn into_iter(self) -> Self::IntoIter {
        self.ports.shown().iter().zip(&self.tensors)
    }
}

impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        self.values().eq(other.values())
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}
