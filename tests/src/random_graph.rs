//! Seeded graphs, heavy on what rewrites get wrong: second readers, broadcasts, transposes, repeats,
//! constant subexpressions, and rows that depend on each other.

use fastrand::Rng;
use nervure::graph::{Attributes, Builder, Declared, Graph, TensorId, TensorType};
use nervure::{DType, Dim, RemapTable, Result, Tensor};

use crate::{noise, tensor};

/// The rows of the inputs. It is three tiles, and no other axis has this size or a multiple of it.
pub const ROWS: usize = 7;

/// A graph whose shapes are all fixed, and inputs for it.
pub struct RandomGraph {
    /// The graph. Each tensor that an operator writes has a name.
    pub graph: Graph,
    /// The inputs, in order.
    pub inputs: Vec<Tensor>,
}

struct Grower {
    g: Builder,
    random: Rng,
    pool: Vec<TensorId>,
}

impl RandomGraph {
    /// Tries `steps` times to add something.
    pub fn new(seed: u64, steps: usize) -> Self {
        let mut grower =
            Grower { g: Builder::new("random"), random: Rng::with_seed(seed), pool: Vec::new() };
        let mut inputs = Vec::new();
        for name in ["a", "b"] {
            let shape =
                [&[ROWS, 4][..], &[ROWS, 18], &[ROWS, 3, 4], &[ROWS, 1]][grower.random.usize(..4)];
            grower.pool.push(grower.g.input(name, DType::F32, shape.iter().copied()).unwrap());
            inputs.push(noise(grower.random.u64(..), shape));
        }
        for _ in 0..steps {
            // One that doesn't fit is refused, and leaves the graph valid.
            if let Ok(tensor) = grower.step()
                && grower.shape(tensor).iter().product::<usize>() < 4096
            {
                grower.pool.push(tensor);
            }
        }
        let mut outputs = vec![grower.pool[grower.pool.len() - 1]];
        outputs.extend((0..grower.random.usize(..3)).map(|_| grower.pick()));
        for (number, output) in outputs.into_iter().enumerate() {
            grower.g.output(format!("out{number}").as_str(), output).unwrap();
        }
        let mut graph = grower.g.finish();
        for (number, tensor) in Vec::from_iter(graph.main().tensors()).into_iter().enumerate() {
            if graph.names(tensor).is_empty() {
                graph.set_names(tensor, [format!("t{number}").into()]);
            }
        }
        Self { graph, inputs }
    }

    /// The same graph, declared for any number of rows.
    pub fn with_open_rows(&self) -> Graph {
        self.with_rows(Dim::named("batch"))
    }

    /// The same graph, declared for other rows.
    pub fn with_rows(&self, rows: Dim) -> Graph {
        let mut graph = self.graph.clone();
        graph.forget_types();
        let mut opened = graph.main().inputs().to_vec();
        for (input, value) in opened.iter_mut().zip(&self.inputs) {
            let mut ty = TensorType::of(value);
            ty.dims[0] = rows.clone();
            graph.set(input.tensor, ty.clone());
            input.declared = Declared::from(ty);
        }
        graph.edit_ports(graph.subgraphs()[0], |inputs, outputs| {
            *inputs = opened;
            outputs.iter_mut().for_each(|output| output.declared.dims = None);
        });
        graph
    }
}

impl Grower {
    /// Mostly a recent tensor, so that chains form.
    fn pick(&mut self) -> TensorId {
        let back = if self.random.bool() { 0 } else { self.random.usize(..self.pool.len()) };
        self.pool[self.pool.len() - 1 - back]
    }

    fn shape(&self, tensor: TensorId) -> Vec<usize> {
        let (_, shape) = self.g.known_type(tensor).unwrap();
        shape.to_vec()
    }

    fn weights(&mut self, shape: &[usize]) -> Result<TensorId> {
        let weights = self.g.constant(None, noise(self.random.u64(..), shape));
        if self.random.u8(..4) == 0 { self.g.tanh(weights) } else { Ok(weights) }
    }

    fn list(&mut self, values: &[i64]) -> TensorId {
        self.g.constant(None, tensor(&[values.len()], values))
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn step(&mut self) -> Result<TensorId> {
        let (x, other, none) = (self.pick(), self.pick(), Attributes::new());
        let shape = self.shape(x);
        let (rank, last) = (shape.len(), shape.last().copied().unwrap_or(1));
        // The rows' axis is chosen less often, so that many graphs keep their rows independent.
        let axis = self.random.usize(..rank.max(1)).max(self.random.usize(..rank.max(1))) as i64;
        let binary = self.one_of(&["Add", "Sub", "Mul", "Div", "Max", "Min"]);
        let width = self.one_of(&[1, 4, 18]);
        match self.random.u8(..19) {
            0 | 1 => {
                let key = self.one_of(&[
                    "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Elu", "Identity", "Softplus",
                ]);
                self.g.op(key, none, [x])
            }
            2 | 3 => self.g.op(binary, none, [x, other]),
            4 => {
                let shapes = [&[][..], &[1], &[last], &[1, last], &[1, 1, last], &[2, 1, 1]];
                let sizes = self.one_of(&shapes);
                let operand = self.weights(sizes)?;
                self.g.op(
                    binary,
                    none,
                    if self.random.bool() { [x, operand] } else { [operand, x] },
                )
            }
            5 | 6 => {
                let (matrix, bias) = (self.weights(&[last, width])?, self.weights(&[width])?);
                let product = self.g.matmul(x, matrix)?;
                self.pool.push(product);
                self.g.add(product, bias)
            }
            7 => {
                let (matrix, bias) = (self.weights(&[width, last])?, self.weights(&[1, width])?);
                let attributes =
                    none.with("transB", true).with("beta", self.one_of(&[1.0f32, 0.5]));
                self.g.op("Gemm", attributes, [x, matrix, bias])
            }
            8 => {
                let mut order = Vec::from_iter(0..rank as i64);
                self.random.shuffle(&mut order);
                self.g.transpose(x, &order)
            }
            9 => {
                let sizes = self.one_of(&[&[0, -1][..], &[-1, 2], &[0, 2, -1], &[-1], &[0, -1, 1]]);
                self.g.reshape(x, sizes)
            }
            10 => {
                let (key, axes) =
                    (self.one_of(&["ReduceSum", "ReduceMean", "ReduceMax"]), self.list(&[axis]));
                self.g.op(key, none.with("keepdims", self.random.bool()), [x, axes])
            }
            11 => self.g.softmax(x, axis),
            12 => self.g.concat(&[x, other], axis),
            13 => {
                let [start, end, step] = self.one_of(&[
                    [1, i64::MAX, 1],
                    [0, -1, 2],
                    [-1, i64::MIN, -1],
                    [0, i64::MAX, 1],
                ]);
                let [starts, ends, axes, steps] =
                    [start, end, axis, step].map(|only| self.list(&[only]));
                self.g.op("Slice", none, [x, starts, ends, axes, steps])
            }
            14 => {
                let gate = self.g.sigmoid(x)?;
                self.pool.push(gate);
                self.g.mul(x, gate)
            }
            15 => self.g.matmul(x, other),
            16 => {
                let sizes = self.g.op("Shape", none.clone(), [other])?;
                let key = self.one_of(&["Reshape", "Expand"]);
                self.g.op(key, none, [x, sizes])
            }
            17 => {
                let is_less = self.g.op("Less", none.clone(), [x, other])?;
                self.g.op("Where", none, [is_less, other, x])
            }
            _ => {
                let (best, entries) = (self.g.argmax(x, -1)?, self.weights(&[3, width])?);
                let once = self.g.remap(best, &RemapTable::new([(0, 5), (1, 9), (3, 2)])?, None)?;
                let twice = self.g.remap(once, &RemapTable::new([(5, 2), (0, 1)])?, Some(0))?;
                self.g.gather(entries, twice, 0)
            }
        }
    }
}
