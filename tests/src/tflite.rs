//! Small TFLite files, written field by field.

use nervure::{DType, Tensor};

/// The codes of some operators.
#[allow(missing_docs)]
pub mod code {
    pub const ADD: i32 = 0;
    pub const CONV_2D: i32 = 3;
    pub const FULLY_CONNECTED: i32 = 9;
    pub const LOGISTIC: i32 = 14;
    pub const RELU: i32 = 19;
    pub const RESHAPE: i32 = 22;
    pub const RESIZE_BILINEAR: i32 = 23;
    pub const RNN: i32 = 24;
    pub const CUSTOM: i32 = 32;
    pub const PAD: i32 = 34;
    pub const MEAN: i32 = 40;
    pub const SUB: i32 = 41;
    pub const STRIDED_SLICE: i32 = 45;
    pub const MAXIMUM: i32 = 55;
    pub const NEG: i32 = 59;
    pub const SELECT: i32 = 64;
    pub const ONE_HOT: i32 = 85;
    pub const RANGE: i32 = 96;
    pub const RESIZE_NEAREST_NEIGHBOR: i32 = 97;
    pub const QUANTIZE: i32 = 114;
    pub const IF: i32 = 118;
    pub const NON_MAX_SUPPRESSION_V4: i32 = 120;
    pub const NON_MAX_SUPPRESSION_V5: i32 = 121;
    pub const BATCH_MATMUL: i32 = 126;
    pub const CALL_ONCE: i32 = 129;
    pub const RFFT2D: i32 = 131;
    pub const COMPLEX_ABS: i32 = 135;
    pub const VAR_HANDLE: i32 = 142;
    pub const READ_VARIABLE: i32 = 143;
    pub const ASSIGN_VARIABLE: i32 = 144;
}

/// A value in a FlatBuffers table.
#[derive(Clone)]
pub enum Field {
    /// A number of up to four bytes.
    Number(i32),
    /// A count, and the items' bytes.
    List(usize, Vec<u8>),
    /// One table.
    Table(Table),
    /// A list of tables.
    Tables(Vec<Table>),
    /// A list that has one table so many times.
    Repeated(Table, usize),
}

/// Fields, each after its number. Of two with one number, the later counts.
pub type Table = Vec<(usize, Field)>;

/// A list of numbers.
pub fn list<T: bytemuck::Pod>(items: &[T]) -> Field {
    Field::List(items.len(), bytemuck::cast_slice(items).to_vec())
}

/// A string.
pub fn text(text: &str) -> Field {
    list(text.as_bytes())
}

fn point(bytes: &mut [u8], from: usize, to: usize) {
    bytes[from..from + 4].copy_from_slice(&((to - from) as u32).to_le_bytes());
}

/// Writes a table with all that it refers to, and gives where it starts.
fn write(table: &Table, bytes: &mut Vec<u8>) -> usize {
    let mut vtable = vec![0u16; 2 + table.iter().map(|(slot, _)| slot + 1).max().unwrap_or(0)];
    (vtable[0], vtable[1]) = (2 * vtable.len() as u16, 4 + 4 * table.len() as u16);
    (1..).zip(table).for_each(|(place, (slot, _))| vtable[2 + slot] = 4 * place);
    bytes.extend(bytemuck::cast_slice(&vtable));
    let start = bytes.len();
    bytes.extend(i32::from(vtable[0]).to_le_bytes());
    bytes.resize(start + usize::from(vtable[1]), 0);
    for (at, (_, field)) in (start + 4..).step_by(4).zip(table) {
        let mut target = bytes.len();
        let mut tables = |tables: &[Table], times: usize| {
            bytes.extend(((tables.len() * times) as u32).to_le_bytes());
            bytes.resize(bytes.len() + 4 * tables.len() * times, 0);
            for (number, table) in tables.iter().enumerate() {
                let start = write(table, bytes);
                (0..times).for_each(|copy| point(bytes, target + 4 * (1 + number + copy), start));
            }
        };
        match field {
            Field::Number(number) => {
                bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
                continue;
            }
            Field::List(count, items) => {
                bytes.extend((*count as u32).to_le_bytes().iter().chain(items))
            }
            Field::Table(table) => target = write(table, bytes),
            Field::Tables(all) => tables(all, 1),
            Field::Repeated(table, times) => tables(std::slice::from_ref(table), *times),
        }
        point(bytes, at, target);
    }
    start
}

/// One subgraph's tables.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Subgraph {
    pub tensors: Vec<Table>,
    pub operators: Vec<Table>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
}

/// A file's tables. Tensors and operators are added to its last subgraph.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct File {
    pub codes: Vec<Table>,
    pub buffers: Vec<Table>,
    pub subgraphs: Vec<Subgraph>,
    /// Any more fields of the model.
    pub rest: Table,
}

impl Default for File {
    fn default() -> Self {
        let (codes, rest) = Default::default();
        Self { codes, buffers: vec![Vec::new()], subgraphs: vec![Subgraph::default()], rest }
    }
}

impl File {
    /// The subgraph that is being added to.
    pub fn last(&mut self) -> &mut Subgraph {
        self.subgraphs.last_mut().unwrap()
    }

    /// Adds a tensor, and gives its index.
    pub fn tensor(&mut self, name: &str, dtype: DType, shape: &[i32]) -> i32 {
        let codes = [(DType::F32, 0), (DType::I32, 2), (DType::Bool, 6), (DType::I8, 9)];
        let (_, code) = codes.into_iter().find(|&(known, _)| known == dtype).unwrap();
        let tensors = &mut self.last().tensors;
        tensors.push(vec![(0, list(shape)), (1, Field::Number(code)), (3, text(name))]);
        tensors.len() as i32 - 1
    }

    /// Sets a field of a tensor.
    pub fn set(&mut self, tensor: i32, slot: usize, field: Field) {
        self.last().tensors[tensor as usize].push((slot, field));
    }

    /// Gives a tensor a scale and a zero point.
    pub fn quantise(&mut self, tensor: i32, scale: f32, zero: i64) {
        self.set(tensor, 4, Field::Table(vec![(2, list(&[scale])), (3, list(&[zero]))]));
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[i32]) -> i32 {
        let tensor = self.tensor(name, dtype, shape);
        self.last().inputs.push(tensor);
        tensor
    }

    /// Adds an output, which an operator must then write.
    pub fn output(&mut self, name: &str, dtype: DType, shape: &[i32]) -> i32 {
        let tensor = self.tensor(name, dtype, shape);
        self.last().outputs.push(tensor);
        tensor
    }

    /// Adds a tensor with a buffer.
    pub fn constant(&mut self, name: &str, value: &Tensor) -> i32 {
        let shape = Vec::from_iter(value.shape().iter().map(|&size| size as i32));
        let tensor = self.tensor(name, value.dtype(), &shape);
        self.set(tensor, 2, Field::Number(self.buffers.len() as i32));
        self.buffers.push(vec![(0, list(value.as_bytes()))]);
        tensor
    }

    /// Adds an operator with a code of its own, and gives its table.
    pub fn operator(&mut self, code: i32, inputs: &[i32], outputs: &[i32]) -> &mut Table {
        let table = vec![
            (0, Field::Number(self.codes.len() as i32)),
            (1, list(inputs)),
            (2, list(outputs)),
        ];
        self.codes.push(vec![(0, Field::Number(code.min(127))), (3, Field::Number(code))]);
        self.last().operators.push(table);
        self.last().operators.last_mut().unwrap()
    }

    /// Gives the last operator a table of options, which has this tag.
    pub fn options(&mut self, tag: i32, options: Table) {
        let operator = self.last().operators.last_mut().unwrap();
        operator.extend([(3, Field::Number(tag)), (4, Field::Table(options))]);
    }

    /// Adds a handle to the variable of some name.
    pub fn handle(&mut self, name: &str) -> i32 {
        let handle = self.tensor("", DType::I32, &[]);
        self.set(handle, 1, Field::Number(13));
        self.operator(code::VAR_HANDLE, &[], &[handle]);
        self.options(111, vec![(1, text(name))]);
        handle
    }

    /// The file's bytes.
    pub fn bytes(&self) -> Vec<u8> {
        let subgraph = |subgraph: &Subgraph| {
            let (tensors, operators) = (
                Field::Tables(subgraph.tensors.clone()),
                Field::Tables(subgraph.operators.clone()),
            );
            vec![
                (0, tensors),
                (1, list(&subgraph.inputs)),
                (2, list(&subgraph.outputs)),
                (3, operators),
            ]
        };
        let model = vec![
            (0, Field::Number(3)),
            (1, Field::Tables(self.codes.clone())),
            (2, Field::Tables(self.subgraphs.iter().map(subgraph).collect())),
            (4, Field::Tables(self.buffers.clone())),
        ];
        let mut bytes = b"\0\0\0\0TFL3".to_vec();
        let start = write(&[model, self.rest.clone()].concat(), &mut bytes);
        point(&mut bytes, 0, start);
        bytes
    }
}

/// A dense layer with no bias, from `x` to `y`: `[1, 2]` to `[1, 1]`, with the weights 3 and -1.
pub fn dense() -> File {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::F32, &[1, 2]), file.output("y", DType::F32, &[1, 1]));
    let weights = file.constant("weights", &crate::tensor(&[1, 2], &[3.0f32, -1.0]));
    file.operator(code::FULLY_CONNECTED, &[x, weights, -1], &[y]);
    file
}

/// Adds `x` to the variable `total`, which starts as `[10, 20]`, and gives the sum as `y`.
pub fn accumulator() -> File {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::F32, &[1, 2]), file.output("y", DType::F32, &[1, 2]));
    file.operator(code::CALL_ONCE, &[], &[]);
    file.options(103, vec![(0, Field::Number(1))]);
    let (total, before) = (file.handle("total"), file.tensor("before", DType::F32, &[1, 2]));
    file.operator(code::READ_VARIABLE, &[total], &[before]);
    file.operator(code::ADD, &[before, x], &[y]);
    file.operator(code::ASSIGN_VARIABLE, &[total, y], &[]);

    file.subgraphs.push(Subgraph::default());
    let (total, start) =
        (file.handle("total"), file.constant("start", &crate::tensor(&[1, 2], &[10f32, 20.0])));
    file.operator(code::ASSIGN_VARIABLE, &[total, start], &[]);
    file
}

/// Two subgraphs from `x` to `y`, with the signatures `keep` (a ReLU) and `negate`. Those call the
/// ports `given` and `result`.
pub fn two_ways_in() -> File {
    let (mut file, mut signatures) =
        (File { subgraphs: Vec::new(), ..File::default() }, Vec::new());
    for (index, (name, code)) in (0..).zip([("keep", code::RELU), ("negate", code::NEG)]) {
        file.subgraphs.push(Subgraph::default());
        let (x, y) = (file.input("x", DType::F32, &[2]), file.output("y", DType::F32, &[2]));
        file.operator(code, &[x], &[y]);
        let port =
            |name, tensor| Field::Tables(vec![vec![(0, text(name)), (1, Field::Number(tensor))]]);
        signatures.push(vec![
            (0, port("given", x)),
            (1, port("result", y)),
            (2, text(name)),
            (4, Field::Number(index)),
        ]);
    }
    file.rest.push((7, Field::Tables(signatures)));
    file
}
