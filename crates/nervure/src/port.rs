//! A model's inputs and outputs.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use nervure_dispatch::Dispatcher;
use nervure_graph::{Declared, Graph, TensorType, Terminal};
use nervure_ops::ZipMap;
use nervure_tensor::{error, join};

use crate::key::sealed::Address;
use crate::{DType, Dim, Error, Escaped, Quantisation, Result, Tensor};

/// One input or output of one model. As a [`Key`](crate::Key), it is the fastest to look up.
#[derive(Clone)]
pub struct Port(Arc<PortDetails>);

struct PortDetails {
    side: Side,
    position: usize,
    names: Vec<Arc<str>>,
    ty: Declared,
    item_dtype: Option<DType>,
    labels: Option<Tensor>,
    quantisation: Option<Quantisation>,
    is_variable: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Input { "input" } else { "output" })
    }
}

impl Port {
    /// Its place among the model's inputs, or among its outputs.
    pub fn position(&self) -> usize {
        self.0.position
    }

    /// The name that the file gave it, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.names().next()
    }

    /// Every name that it goes by. The file's own comes first.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.names.iter().map(|name| &**name)
    }

    /// The type of its elements. That of an input is always known.
    pub fn dtype(&self) -> Option<DType> {
        self.0.ty.dtype
    }

    /// For a sequence, the type of its items' elements, if the file says.
    pub fn item_dtype(&self) -> Option<DType> {
        self.0.item_dtype
    }

    /// The size of each axis, unless even their number depends on the run.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.0.ty.dims.as_deref()
    }

    /// The class of each column, as `i64` or text, if the file gives this output as a map for each
    /// row. That is how scikit-learn's classifiers give their probabilities.
    pub fn labels(&self) -> Option<&Tensor> {
        self.0.labels.as_ref()
    }

    /// The scale and the zero point that its integers have, if the file says. TFLite files do.
    pub fn quantisation(&self) -> Option<&Quantisation> {
        self.0.quantisation.as_ref()
    }

    /// Attaches this port to an error, so that [`Error::port`] returns it.
    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.with_port(self.0.side == Side::Input, self.position(), self.0.names.first())
    }

    fn title(&self) -> String {
        self.name().map_or(self.position().to_string(), |name| format!("`{}`", Escaped(name)))
    }
}

impl PartialEq for Port {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Port {}

impl Hash for Port {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// Shows ``input `obs_0` ``, or the position if it has no name.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_variable {
            true => write!(f, "variable {}", self.title()),
            false => write!(f, "{} {}", self.0.side, self.title()),
        }
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// All of a model's inputs, or all of its outputs.
pub(crate) struct Ports {
    side: Side,
    /// Every port that isn't optional. The variables' ports come last.
    pub all: Vec<Port>,
    /// The inputs that have defaults. Their positions follow all others.
    pub optional: Vec<Port>,
    shown: usize,
    by_name: BTreeMap<Arc<str>, usize>,
}

impl Ports {
    pub fn new(graph: &Graph, side: Side) -> Self {
        let main = graph.main();
        let terminals = if side == Side::Input { main.inputs() } else { main.outputs() };
        let shown = terminals.iter().filter(|port| port.variable.is_none()).count();
        let mut ports =
            Self { side, all: Vec::new(), optional: Vec::new(), shown, by_name: BTreeMap::new() };
        for (position, terminal) in terminals.iter().enumerate() {
            let Terminal { tensor, names, declared, quantisation, .. } = terminal;
            // A file's output shapes are only hints.
            let mut ty = declared.clone();
            match graph.get::<TensorType>(*tensor) {
                _ if side == Side::Input => {}
                Some(inferred) => ty = inferred.clone().into(),
                None => ty.dims = None,
            }
            let is_variable = position >= shown;
            for name in names {
                ports.by_name.entry(name.clone()).or_insert(position);
            }
            let zip_map = graph.uses(*tensor).producer().and_then(|op| graph.get::<ZipMap>(op));
            let (names, labels) = (names.clone(), zip_map.map(|zip_map| zip_map.labels.clone()));
            let quantisation = quantisation.clone();
            let item_dtype = cfg_select! {
                feature = "onnx" => nervure_onnx::item_type(declared),
                _ => None,
            };
            let details = PortDetails {
                side,
                position,
                names,
                ty,
                item_dtype,
                labels,
                quantisation,
                is_variable,
            };
            ports.all.push(Port(Arc::new(details)));
        }
        ports
    }

    /// Adds the row axis of a model that takes any batch. The ports mustn't be shared yet.
    pub fn with_rows(mut self) -> Self {
        for port in self.all.iter_mut().chain(&mut self.optional) {
            Dispatcher::declare_rows(&mut Arc::get_mut(&mut port.0).expect("it is new").ty);
        }
        self
    }

    /// Adds the inputs that have defaults in a graph.
    pub fn add_optional(&mut self, graph: &Graph) {
        for (position, (tensor, input)) in (self.all.len()..).zip(graph.overridable()) {
            let names = graph.names(tensor).to_vec();
            names.iter().for_each(|name| _ = self.by_name.entry(name.clone()).or_insert(position));
            self.optional.push(Port(Arc::new(PortDetails {
                side: self.side,
                position,
                names,
                ty: input.declared.clone(),
                item_dtype: None,
                labels: None,
                quantisation: None,
                is_variable: false,
            })));
        }
    }

    /// The port at a position that [`Self::position`] gave.
    pub fn at(&self, position: usize) -> &Port {
        self.all.get(position).unwrap_or_else(|| &self.optional[position - self.all.len()])
    }

    /// The ports that callers see, which are all but those of variables.
    #[inline]
    pub fn shown(&self) -> &[Port] {
        &self.all[..self.shown]
    }

    #[inline]
    pub fn position(&self, address: Address<'_>) -> Result<usize> {
        let found = match address {
            Address::Position(position) => (position < self.shown).then_some(position),
            Address::Name(name) => self.by_name.get(name).copied(),
            Address::Port(port) => {
                let optional = || self.optional.get(port.position() - self.all.len());
                (self.all.get(port.position()).or_else(optional) == Some(port))
                    .then(|| port.position())
            }
        };
        found.ok_or_else(|| self.unknown(address))
    }

    /// Says which ports there are, for a message.
    pub fn listed(&self) -> String {
        match self.shown() {
            [] => format!("the model has no {}s", self.side),
            [only] => format!("the model's {} is {}", self.side, only.title()),
            all => format!("the model's {}s are {}", self.side, join(all.iter().map(Port::title))),
        }
    }

    #[cold]
    fn unknown(&self, address: Address<'_>) -> Error {
        let (side, listed) = (self.side, self.listed());
        match address {
            Address::Position(position) => {
                error!(UnknownKey, "there is no {side} at position {position}: {listed}")
            }
            Address::Name(name) => error!(UnknownKey, "there is no {side} `{name}`: {listed}"),
            Address::Port(port) if port.0.side != side => {
                error!(UnknownKey, "{port} isn't an {side}: {listed}")
            }
            Address::Port(port) => error!(UnknownKey, "{port} belongs to another model"),
        }
    }
}
