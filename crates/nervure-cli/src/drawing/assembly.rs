//! Turning operators into boxes, and tensors into the wires between them.

use std::collections::{BTreeMap, HashMap, HashSet};

use nervure::graph::{Constant, Graph, OpId, Subgraph, TensorId};

use super::labels::{Labeller, is_commutative, plain, tensor_name};
use super::repeats::{self, Item, Run};
use super::{Drawing, Frame, Reader, Shape, Wire};
use crate::dependence::Dependences;
use crate::facts::declared_type;

pub struct Assembly<'a> {
    graph: &'a Graph,
    subgraph: &'a Subgraph,
    labeller: Labeller<'a>,
    /// The operators to draw, in topological order.
    operators: &'a [OpId],
    positions: HashMap<OpId, usize>,
    runs: Vec<Run>,
    /// The names of the outputs that each tensor is.
    output_names: HashMap<TensorId, Vec<&'a str>>,
    drawing: Drawing,
    /// The box that each computed tensor comes from.
    sources: HashMap<TensorId, usize>,
    wires: HashMap<TensorId, usize>,
}

/// The place of an operand or a result within a block: its operator's offset, and its position there.
type Socket = [usize; 2];

impl<'a> Assembly<'a> {
    /// With `dependences`, what the other operators compute is described where it is read. Without, it
    /// is drawn as an input.
    pub fn new(
        graph: &'a Graph,
        subgraph: &'a Subgraph,
        operators: &'a [OpId],
        dependences: Option<&'a Dependences<'a>>,
    ) -> Self {
        let mut output_names = HashMap::<_, Vec<_>>::new();
        for port in subgraph.outputs() {
            let name = port.names.first().map_or("", |name| name);
            output_names.entry(port.tensor).or_default().push(name);
        }
        Self {
            graph,
            subgraph,
            labeller: Labeller { graph, dependences },
            operators,
            positions: operators.iter().copied().zip(0..).collect(),
            runs: Vec::new(),
            output_names,
            drawing: Drawing::default(),
            sources: HashMap::new(),
            wires: HashMap::new(),
        }
    }

    /// Finds the repeated blocks, and returns how many operators that hides.
    pub fn fold(&mut self) -> usize {
        let mut kinds = HashMap::new();
        let item = |&op: &OpId| {
            let inputs = self.graph.inputs(op).iter().flatten().copied();
            let wired = Vec::from_iter(inputs.clone().map(|input| self.is_wired(input)));
            let is_supported = self.graph.get::<nervure::graph::Unsupported>(op).is_none();
            let count = kinds.len();
            let kind =
                *kinds.entry((self.graph.type_name(op), wired, is_supported)).or_insert(count);
            Item { kind, sources: inputs.map(|input| self.source_position(input)).collect() }
        };
        self.runs = repeats::find(&Vec::from_iter(self.operators.iter().map(item)));
        self.runs.iter().map(|run| run.repeats().len()).sum()
    }

    /// With `all_ports`, it also draws the inputs and outputs that no drawn operator touches.
    pub fn finish(mut self, all_ports: bool) -> Drawing {
        let runs = std::mem::take(&mut self.runs);
        self.add_range(0..self.operators.len(), &mut runs.iter().copied().peekable());
        if all_ports {
            self.subgraph.inputs().iter().for_each(|port| _ = self.wire(port.tensor));
            self.subgraph.outputs().iter().for_each(|port| self.add_outputs(&[port.tensor]));
        }
        self.drawing
    }

    fn source_position(&self, tensor: TensorId) -> Option<usize> {
        self.positions.get(&self.graph.uses(tensor).producer()?).copied()
    }

    fn is_wired(&self, tensor: TensorId) -> bool {
        match self.graph.uses(tensor).producer() {
            Some(op) => self.labeller.dependences.is_none() || self.positions.contains_key(&op),
            None => self.graph.get::<Constant>(tensor).is_none(),
        }
    }

    fn add_range(
        &mut self,
        range: std::ops::Range<usize>,
        runs: &mut std::iter::Peekable<impl Iterator<Item = Run>>,
    ) {
        let mut position = range.start;
        while position < range.end {
            let Some(run) = runs.next_if(|run| run.start == position) else {
                self.add_operator(self.operators[position]);
                position += 1;
                continue;
            };
            self.add_shared_inputs(run);
            let (number, first) = (self.drawing.frames.len(), self.drawing.boxes.len());
            let name = format!("block {}", letters(number));
            let label = [name.clone(), format!("1 of {}", run.count)];
            self.drawing.frames.push(Frame { boxes: first..first, label });
            self.add_range(run.first_block(), runs);
            self.drawing.frames[number].boxes.end = self.drawing.boxes.len();
            self.add_repeats(run, &name);
            position = run.repeats().end;
        }
    }

    /// Draws, above a run's frame, the inputs that aren't only its first block's.
    fn add_shared_inputs(&mut self, run: Run) {
        let block = run.first_block();
        for &op in &self.operators[block.clone()] {
            for &input in self.graph.inputs(op).iter().flatten() {
                let is_input = self.is_wired(input) && self.source_position(input).is_none();
                let is_first = self.drawing.boxes.is_empty();
                if is_input
                    && !self.wires.contains_key(&input)
                    && (is_first || self.is_read_from(input, block.end))
                {
                    self.wire(input);
                }
            }
        }
    }

    /// Whether an operator at or after a position reads a tensor.
    fn is_read_from(&self, tensor: TensorId, start: usize) -> bool {
        let mut readers = self.graph.uses(tensor).readers();
        readers.any(|(reader, _)| self.positions.get(&reader).is_some_and(|&at| at >= start))
    }

    fn add_operator(&mut self, op: OpId) {
        let graph = self.graph;
        let inputs = graph.inputs(op).iter().enumerate();
        let inputs = inputs.filter_map(|(position, input)| Some((position, (*input)?)));
        let inputs = Vec::from_iter(inputs.filter(|&(_, input)| self.is_wired(input)));
        let wires =
            Vec::from_iter(inputs.iter().map(|&(position, input)| (position, self.wire(input))));
        let to = self.add_box(self.labeller.operator(op, &|tensor| self.is_wired(tensor)));
        let is_numbered = wires.len() > 1 && !is_commutative(graph, op);
        for (position, wire) in wires {
            let operand = is_numbered.then_some(position);
            self.drawing.wires[wire].readers.push(Reader { to, operand });
        }
        let outputs = graph.outputs(op).iter().flatten();
        self.sources.extend(outputs.clone().map(|&output| (output, to)));
        // Wires leave a box in the order that they were made.
        outputs.clone().for_each(|&output| _ = self.wire(output));
        outputs.for_each(|&output| self.add_outputs(&[output]));
    }

    /// Draws all the blocks of a run but the first as one box. Ports that play one part in those blocks,
    /// such as each layer's state, share a box too.
    fn add_repeats(&mut self, run: Run, name: &str) {
        let (graph, range) = (self.graph, run.repeats());
        let (mut read, mut seen) = (Vec::new(), HashSet::new());
        let (mut inputs, mut outputs) =
            (BTreeMap::<Socket, Vec<_>>::new(), BTreeMap::<Socket, Vec<_>>::new());
        let (mut written, mut results) = (Vec::new(), Vec::new());
        for (offset, &op) in self.operators[range.clone()].iter().enumerate() {
            for (position, &input) in graph.inputs(op).iter().flatten().enumerate() {
                let source = self.source_position(input);
                if !self.is_wired(input) || source >= Some(range.start) || !seen.insert(input) {
                    continue;
                }
                read.push(input);
                if source.is_none()
                    && !self.wires.contains_key(&input)
                    && !self.is_read_from(input, range.end)
                {
                    inputs.entry([offset % run.period, position]).or_default().push(input);
                }
            }
            for (position, &output) in graph.outputs(op).iter().flatten().enumerate() {
                written.push(output);
                let is_read_later = self.is_read_from(output, range.end);
                if is_read_later {
                    results.push(output);
                }
                if graph.uses(output).is_output() {
                    outputs
                        .entry([offset % run.period, position])
                        .or_default()
                        .push((output, is_read_later));
                }
            }
        }
        inputs.into_values().for_each(|tensors| _ = self.add_inputs(&tensors));
        let mut wires = Vec::from_iter(read.into_iter().map(|tensor| self.wire(tensor)));
        wires.sort_unstable();
        wires.dedup();

        let blocks = Vec::from_iter(self.operators[run.start..range.end].chunks(run.period));
        let to =
            self.add_box(self.labeller.repeats(&blocks, name, &results, &|it| self.is_wired(it)));
        wires
            .iter()
            .for_each(|&wire| self.drawing.wires[wire].readers.push(Reader { to, operand: None }));
        self.sources.extend(written.into_iter().map(|tensor| (tensor, to)));
        results.into_iter().for_each(|tensor| _ = self.wire(tensor));
        for group in outputs.into_values() {
            let (shared, private): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|&(_, is_read)| is_read);
            self.add_outputs(&Vec::from_iter(private.into_iter().map(|(tensor, _)| tensor)));
            shared.into_iter().for_each(|(tensor, _)| self.add_outputs(&[tensor]));
        }
    }

    /// Draws one box for some inputs, and returns the wire that they share.
    fn add_inputs(&mut self, tensors: &[TensorId]) -> usize {
        let ports = Vec::from_iter(tensors.iter().map(|&it| (tensor_name(self.graph, it), it)));
        let side = if self.is_wired(tensors[0]) { "input" } else { "constant" };
        let from = self.add_box(self.labeller.ports(&ports, side));
        let wire = self.add_wire(from, tensors[0]);
        self.wires.extend(tensors.iter().map(|&tensor| (tensor, wire)));
        wire
    }

    /// Draws one box for the outputs that some tensors are, unless they have been drawn.
    fn add_outputs(&mut self, tensors: &[TensorId]) {
        let mut ports = Vec::new();
        for &tensor in tensors {
            let names = self.output_names.remove(&tensor).unwrap_or_default();
            ports.extend(names.into_iter().map(|name| (name, tensor)));
        }
        let per_box = if tensors.len() == 1 { 1 } else { ports.len().max(1) };
        for ports in ports.chunks(per_box) {
            let wire = self.wire(tensors[0]);
            let to = self.add_box(self.labeller.ports(ports, "output"));
            self.drawing.wires[wire].readers.push(Reader { to, operand: None });
        }
    }

    /// A tensor's wire. One that isn't computed in the drawing gets a box to come from.
    fn wire(&mut self, tensor: TensorId) -> usize {
        match (self.wires.get(&tensor), self.sources.get(&tensor)) {
            (Some(&wire), _) => wire,
            (None, Some(&from)) => self.add_wire(from, tensor),
            (None, None) => self.add_inputs(&[tensor]),
        }
    }

    fn add_wire(&mut self, from: usize, tensor: TensorId) -> usize {
        let name = plain(tensor_name(self.graph, tensor));
        let tensor_type = plain(&declared_type(self.graph, tensor));
        self.wires.insert(tensor, self.drawing.wires.len());
        self.drawing.wires.push(Wire { from, readers: Vec::new(), name, tensor_type });
        self.drawing.wires.len() - 1
    }

    fn add_box(&mut self, shape: Shape) -> usize {
        self.drawing.boxes.push(shape);
        self.drawing.boxes.len() - 1
    }
}

/// Counts A to Z, and then AA, as a spreadsheet's columns do.
fn letters(number: usize) -> String {
    let last = char::from(b'A' + (number % 26) as u8);
    if number < 26 { last.into() } else { format!("{}{last}", letters(number / 26 - 1)) }
}
