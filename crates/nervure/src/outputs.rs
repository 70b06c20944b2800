//! The results of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, Range};
use std::sync::Arc;

use nervure_tensor::ensure;

use crate::in_place::InPlace;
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
pub struct Outputs {
    pub(crate) ports: Arc<Ports>,
    pub(crate) tensors: Vec<Tensor>,
    /// For each output, the in-place state to read instead of its tensor. It is empty if there is
    /// none.
    pub(crate) in_place: Vec<Option<InPlace>>,
}

impl Outputs {
    pub(crate) fn new(ports: Arc<Ports>) -> Self {
        Self { tensors: vec![Tensor::default(); ports.all.len()], ports, in_place: Vec::new() }
    }

    #[inline]
    pub(crate) fn at(&self, position: usize) -> &Tensor {
        match self.in_place.get(position) {
            Some(Some(state)) => state.tensor(),
            _ => &self.tensors[position],
        }
    }

    /// Whether the graph's input at a position is an in-place state.
    pub(crate) fn is_in_place(&self, input: usize) -> bool {
        self.in_place.iter().flatten().any(|state| state.ports.input == input)
    }

    /// One output. The error for an unknown key lists the valid ones.
    #[inline]
    pub fn get(&self, key: impl Key) -> Result<&Tensor> {
        Ok(self.at(self.ports.position(key.address())?))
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
        (0..self.len()).map(|position| self.at(position))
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
        Ok(std::array::from_fn(|position| self.at(position)))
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
    type IntoIter = std::iter::Zip<std::slice::Iter<'a, Port>, Tensors<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.ports.shown().iter().zip(Tensors { outputs: self, positions: 0..self.len() })
    }
}

/// The tensors of some [`Outputs`], in order.
#[derive(Clone, Debug)]
pub struct Tensors<'a> {
    outputs: &'a Outputs,
    positions: Range<usize>,
}

impl<'a> Iterator for Tensors<'a> {
    type Item = &'a Tensor;

    fn next(&mut self) -> Option<&'a Tensor> {
        self.positions.next().map(|position| self.outputs.at(position))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl ExactSizeIterator for Tensors<'_> {}

impl Clone for Outputs {
    fn clone(&self) -> Self {
        let tensors = (0..self.tensors.len()).map(|position| self.at(position).clone()).collect();
        Self { ports: self.ports.clone(), tensors, in_place: Vec::new() }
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
