//! Reading any of a model's tensors, inner ones too.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use nervure::graph::{Builder, Graph, OpId, TensorId, Terminal};
use nervure::{Error, ErrorKind, Model, Options, Port, Result, Session, Tensor, TensorView};

use crate::dependence::{Dependence, Dependences};
use crate::names::{Candidate, Spelling, nearest, suggestion};

/// Which of a model's tensors are meant, besides its outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tensors {
    /// No others.
    Outputs,
    /// Each named tensor of the main subgraph that carries data to an output. Inputs, weights and
    /// arithmetic on shapes are left out.
    All,
    /// Those with these names, or these indices in the file.
    Named(Vec<String>),
}

/// A model whose inner tensors can be read.
///
/// Outputs come from the model as it would be shipped. Inner tensors come from a second run, of a
/// copy that has them as outputs too. That stops operators from being fused around them, so the copy may
/// round differently.
pub struct Probe {
    graph: Graph,
    order: Vec<OpId>,
    options: Options,
    model: Model,
    seed: u64,
}

/// A tensor, and the name that it was asked for by.
#[derive(Clone)]
pub(crate) struct Tap {
    pub name: String,
    pub tensor: TensorId,
    /// Its position among the model's outputs, if it is one.
    pub output: Option<usize>,
}

impl Probe {
    /// Compiles a graph. One from [`Options::read`] has every tensor of its file.
    pub fn new(graph: Graph, options: Options) -> Result<Self> {
        let model = options.compile(graph.clone())?;
        Ok(Self { order: graph.order()?, graph, options, model, seed: 0 })
    }

    /// Sets the seed of random operators, which is 0 by default.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The model, with no outputs but its own.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Runs the model once. It returns the chosen inner tensors in the graph's order, and then the
    /// outputs. A port that has no name goes by its position, as text.
    pub fn run(
        &self,
        inputs: &[(&str, TensorView<'_>)],
        tensors: &Tensors,
    ) -> Result<Vec<(String, Tensor)>> {
        let taps = self.taps(tensors)?;
        let values = self.read(&taps, inputs)?;
        Ok(taps.into_iter().map(|tap| tap.name).zip(values).collect())
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The main subgraph's operators, in topological order.
    pub(crate) fn order(&self) -> &[OpId] {
        &self.order
    }

    /// The values of some tensors, in one run from a new session.
    pub(crate) fn read(
        &self,
        taps: &[Tap],
        inputs: &[(&str, TensorView<'_>)],
    ) -> Result<Vec<Tensor>> {
        self.read_with(taps, &|session| {
            let keyed = |&(name, value)| Ok((input_port(session.model(), name)?.clone(), value));
            let inputs = inputs.iter().map(keyed).collect::<Result<Vec<_>>>()?;
            Ok(session.run(&inputs)?.values().cloned().collect())
        })
    }

    /// As [`Self::read`], where `run` takes a new session to the values of all its outputs.
    pub(crate) fn read_with(
        &self,
        taps: &[Tap],
        run: &dyn Fn(&mut Session) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let run = |model: &Model| {
            let mut session = model.session();
            session.set_seed(self.seed);
            run(&mut session)
        };
        let outputs = run(&self.model)?;
        let inner = match taps.iter().any(|tap| tap.output.is_none()) {
            true => run(&self.exposing(taps)?)?.split_off(outputs.len()),
            false => Vec::new(),
        };
        let mut inner = inner.into_iter();
        let value = |tap: &Tap| match tap.output {
            Some(position) => outputs[position].clone(),
            None => inner.next().expect("each inner tensor was made an output"),
        };
        Ok(taps.iter().map(value).collect())
    }

    /// A copy of the model that has one more output for each inner tensor.
    fn exposing(&self, taps: &[Tap]) -> Result<Model> {
        let mut builder = Builder::edit(self.graph.clone());
        for Tap { name, tensor, .. } in taps.iter().filter(|tap| tap.output.is_none()) {
            // The name only serves messages, and a port may have it already.
            builder.output(name.as_str(), *tensor).or_else(|_| builder.output(None, *tensor))?;
        }
        self.options.compile(builder.finish())
    }

    /// The chosen inner tensors in the graph's order, and then the outputs.
    pub(crate) fn taps(&self, tensors: &Tensors) -> Result<Vec<Tap>> {
        let mut taps = match tensors {
            Tensors::Outputs => Vec::new(),
            Tensors::All => self.data_taps(),
            Tensors::Named(keys) => {
                let directory = self.directory();
                keys.iter().map(|key| directory.require(key)).collect::<Result<_>>()?
            }
        };
        let mut seen = HashSet::new();
        taps.retain(|tap| tap.output.is_none() && seen.insert(tap.tensor));
        let places = self.places();
        taps.sort_by_key(|tap| places.get(&tap.tensor));
        taps.extend(self.output_taps());
        Ok(taps)
    }

    /// Each computed tensor's place in the order of computing.
    pub(crate) fn places(&self) -> HashMap<TensorId, usize> {
        let computed = self.order.iter().flat_map(|&op| self.graph.outputs(op).iter().flatten());
        computed.copied().zip(0..).collect()
    }

    fn output_ports(&self) -> impl Iterator<Item = &Terminal> {
        self.graph.main().outputs().iter().filter(|port| port.variable.is_none())
    }

    pub(crate) fn output_taps(&self) -> impl Iterator<Item = Tap> {
        self.output_ports().enumerate().map(|(position, port)| Tap {
            name: port.names.first().map_or(position.to_string(), |name| name.to_string()),
            tensor: port.tensor,
            output: Some(position),
        })
    }

    fn data_taps(&self) -> Vec<Tap> {
        let (graph, dependences) = (&self.graph, Dependences::new(&self.graph, &self.order));
        let outputs = HashSet::<_>::from_iter(self.output_ports().map(|port| port.tensor));
        let mut needed = HashSet::<_>::from_iter(graph.main().outputs().iter().map(|o| o.tensor));
        let mut taps = Vec::new();
        for &op in self.order.iter().rev() {
            let written = graph.outputs(op).iter().flatten().copied();
            let written = Vec::from_iter(written.filter(|tensor| needed.contains(tensor)));
            if !written.is_empty() {
                needed.extend(graph.inputs(op).iter().flatten());
            }
            if dependences.of_operator(op) == Dependence::Data {
                let inner = written.into_iter().filter(|tensor| !outputs.contains(tensor));
                taps.extend(inner.filter_map(|tensor| {
                    let name = graph.names(tensor).iter().find(|name| !name.is_empty())?;
                    Some(Tap { name: name.to_string(), tensor, output: None })
                }));
            }
        }
        taps
    }

    pub(crate) fn directory(&self) -> Directory<'_> {
        let (graph, main) = (&self.graph, self.graph.main());
        let outputs =
            self.output_ports().enumerate().map(|(position, port)| (port.tensor, position));
        let mut directory = Directory {
            graph,
            outputs: outputs.collect(),
            entries: Vec::new(),
            by_name: HashMap::new(),
            spellings: OnceCell::new(),
        };
        // A port's name wins over a tensor's.
        for (position, port) in self.output_ports().enumerate() {
            directory.add(&port.names, port.tensor, Some(position));
        }
        for port in main.inputs().iter().chain(main.outputs()) {
            directory.add(&port.names, port.tensor, None);
        }
        main.tensors().for_each(|tensor| directory.add(graph.names(tensor), tensor, None));
        directory
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").field("model", &self.model).finish_non_exhaustive()
    }
}

/// The input that has a name, or else the one whose position that spells.
pub(crate) fn input_port<'a>(model: &'a Model, name: &str) -> Result<&'a Port> {
    let unnamed =
        || model.inputs().get(name.parse::<usize>().ok()?).filter(|port| port.name().is_none());
    model.input(name).or_else(|error| unnamed().ok_or(error))
}

/// The main subgraph's tensors, by every name that they have.
pub(crate) struct Directory<'a> {
    graph: &'a Graph,
    /// The position of each tensor that is an output.
    outputs: HashMap<TensorId, usize>,
    entries: Vec<Tap>,
    by_name: HashMap<&'a str, usize>,
    /// That of each entry. They are made when a name is first missed.
    spellings: OnceCell<Vec<Spelling>>,
}

impl<'a> Directory<'a> {
    fn add(&mut self, names: &'a [Arc<str>], tensor: TensorId, output: Option<usize>) {
        let output = output.or_else(|| self.outputs.get(&tensor).copied());
        for name in names.iter().filter(|name| !name.is_empty()) {
            self.by_name.entry(name).or_insert_with(|| {
                self.entries.push(Tap { name: name.to_string(), tensor, output });
                self.entries.len() - 1
            });
        }
    }

    pub fn get(&self, name: &str) -> Option<Tap> {
        self.by_name.get(name).map(|&entry| self.entries[entry].clone())
    }

    /// Finds a tensor by its name or its index in the file.
    fn require(&self, key: &str) -> Result<Tap> {
        let by_index = || {
            let tensor = self.graph.main().tensor_at(key.parse().ok()?)?;
            let name = self.graph.names(tensor).iter().find(|name| !name.is_empty());
            let (name, output) = (name.map_or(key, |name| name), self.outputs.get(&tensor));
            Some(Tap { name: name.to_owned(), tensor, output: output.copied() })
        };
        self.get(key).or_else(by_index).ok_or_else(|| {
            let nearest = suggestion(&self.nearest(key, None));
            Error::new(ErrorKind::UnknownKey, format_args!("there is no tensor `{key}`: {nearest}"))
        })
    }

    /// The names that are most like `key`. A tensor that may have `shape` is preferred.
    pub fn nearest(&self, key: &str, shape: Option<&[usize]>) -> Vec<String> {
        let spell = || self.entries.iter().map(|entry| Spelling::new(&entry.name)).collect();
        let fits = |tensor| {
            let dims = self.graph.get::<nervure::graph::TensorType>(tensor).map(|ty| &ty.dims);
            dims.zip(shape).is_some_and(|(dims, shape)| {
                let mut pairs = dims.iter().zip(shape);
                dims.len() == shape.len()
                    && pairs.all(|(dim, &size)| dim.known().is_none_or(|known| known == size))
            })
        };
        let entries = self.entries.iter().zip(self.spellings.get_or_init(spell));
        nearest(
            key,
            entries.map(|(entry, spelling)| Candidate {
                name: &entry.name,
                spelling,
                fits: fits(entry.tensor),
            }),
        )
    }
}
