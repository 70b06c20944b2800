//! A file's contents, decoded, with every index checked.

use std::sync::Arc;

use nervure_graph::ListedOperator;
use nervure_tensor::{Result, ensure, error};

use crate::buffers::Buffer;
use crate::flatbuffer::{Reader, Table};
use crate::tensors::StoredTensor;
use crate::{builtins, options};

/// The only version of the schema since 2017.
const VERSION: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Tflite,
    Circle,
}

impl Flavour {
    fn of(start: &[u8]) -> Option<Self> {
        match start.get(4..8)? {
            b"TFL3" => Some(Self::Tflite),
            b"CIR0" => Some(Self::Circle),
            _ => None,
        }
    }
}

pub struct File {
    pub subgraphs: Vec<StoredSubgraph>,
    pub signatures: Vec<Signature>,
}

pub struct StoredSubgraph {
    pub name: String,
    pub tensors: Vec<StoredTensor>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Arc<[ListedOperator]>,
    /// Whether images are NCHW, which only a Circle file can say.
    pub is_channel_first: bool,
}

/// A named entry point: a subgraph, with names for its inputs and outputs.
pub struct Signature {
    pub name: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

impl File {
    /// Whether its converter was new enough to tell a scalar from a tensor of unknown rank.
    pub fn marks_ranks(&self) -> bool {
        self.subgraphs.iter().flat_map(|subgraph| &subgraph.tensors).any(|tensor| tensor.is_marked)
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Self> {
        let flavour = Flavour::of(&bytes);
        let flavour = flavour.ok_or_else(|| error!(InvalidModel, "it isn't a TFLite model"))?;
        let bytes = Arc::new(bytes);
        let reader = Reader::new(&bytes);
        let model = reader.root()?;
        let version = model.get::<u32>(0)?;
        ensure!(
            version == VERSION || flavour == Flavour::Circle,
            Unsupported,
            "it has version {version} of the schema, and Nervure reads {VERSION}"
        );
        let codes = model.each(1, "operator code", |code| decode_type(code, flavour))?;
        let buffers = model.each(4, "buffer", |buffer| Buffer::decode(buffer, &bytes))?;
        let subgraphs = model.each(2, "subgraph", |table| {
            StoredSubgraph::decode(table, flavour, &codes, &buffers)
        })?;
        ensure!(!subgraphs.is_empty(), InvalidModel, "it has no subgraph");
        let signatures =
            model.each(7, "signature", |table| Signature::decode(table, &subgraphs))?;
        Ok(Self { subgraphs, signatures })
    }
}

/// Checks an index into a list of `count` of `what`.
pub fn index(given: impl Into<i64>, count: usize, what: &str) -> Result<usize> {
    let given = given.into();
    let index = usize::try_from(given).ok().filter(|&index| index < count);
    index.ok_or_else(|| error!(InvalidModel, "it refers to {what} {given}, but there are {count}"))
}

/// Decodes an entry in the file's table of operator types, as an operator with no operands yet.
fn decode_type(table: Table<'_>, flavour: Flavour) -> Result<ListedOperator> {
    // Old files store the code in one byte. New ones add a 32-bit field, and cap the byte at 127.
    let (old, new) = (i32::from(table.get::<i8>(0)?), table.get::<i32>(3)?);
    let number = if old.min(new) < 0 { old.min(new) } else { old.max(new) };
    let mut operator = ListedOperator::default();
    (operator.type_name, operator.is_custom) = match builtins::name(number, flavour) {
        Some("CUSTOM") => (table.name(1)?.into(), true),
        Some(name) => (name.into(), false),
        None => (format!("BUILTIN_{number}").into(), false),
    };
    Ok(operator)
}

fn tensor_indices(table: Table<'_>, slot: usize, count: usize) -> Result<Vec<usize>> {
    table.list::<i32>(slot)?.into_iter().map(|given| index(given, count, "tensor")).collect()
}

impl StoredSubgraph {
    fn decode(
        table: Table<'_>,
        flavour: Flavour,
        codes: &[ListedOperator],
        buffers: &[Buffer],
    ) -> Result<Self> {
        let tensors =
            table.each(0, "tensor", |tensor| StoredTensor::decode(tensor, flavour, buffers))?;
        let operators =
            table.each(3, "operator", |table| decode_operator(table, codes, tensors.len()))?;
        Ok(Self {
            name: table.name(4)?,
            inputs: tensor_indices(table, 1, tensors.len())?,
            outputs: tensor_indices(table, 2, tensors.len())?,
            operators: operators.into(),
            is_channel_first: flavour == Flavour::Circle && table.get::<i8>(5)? == 1,
            tensors,
        })
    }
}

fn decode_operator(
    table: Table<'_>,
    codes: &[ListedOperator],
    tensors: usize,
) -> Result<ListedOperator> {
    let mut operator = codes[index(table.get::<u32>(0)?, codes.len(), "operator code")?].clone();
    operator.options = match operator.is_custom {
        true => options::custom(&operator.type_name, &table.list(5)?)?,
        false => options::builtin(&operator.type_name, table)?,
    };
    let input = |given: i32| (given != -1).then(|| index(given, tensors, "tensor")).transpose();
    operator.inputs = table.list(1)?.into_iter().map(input).collect::<Result<_>>()?;
    operator.outputs = tensor_indices(table, 2, tensors)?;
    operator.intermediates = tensor_indices(table, 8, tensors)?;
    Ok(operator)
}

impl Signature {
    fn decode(table: Table<'_>, subgraphs: &[StoredSubgraph]) -> Result<Self> {
        let subgraph = index(table.get::<u32>(4)?, subgraphs.len(), "subgraph")?;
        let count = subgraphs[subgraph].tensors.len();
        let entry =
            |map: Table<'_>| Ok((map.text(0)?, index(map.get::<u32>(1)?, count, "tensor")?));
        Ok(Self {
            name: table.text(2)?,
            subgraph,
            inputs: table.each(0, "input", entry)?,
            outputs: table.each(1, "output", entry)?,
        })
    }
}
