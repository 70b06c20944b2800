//! Remapping ids through a lookup table.

mod gather;
mod ids;
mod table;

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Needs, Shapes, Size, sizes};
use nervure_graph::{
    AnyOperator, Attribute, Attributes, Dim, Dims, Lowering, Node, Operator, RowAxis, TensorType,
    Types, View,
};
use nervure_tensor::{DType, Result, ensure, error};

use self::ids::Ids;
use self::table::chosen_column;
use crate::catalogue::{ONE, catalogue};
use crate::emit::LoweringExt;

pub use gather::RemapGather;
pub use table::RemapTable;

catalogue! {
    "ai.onnx.ml.LabelEncoder": ONE, label_encoder;
}

/// Maps integer ids to `i64` through a table.
#[derive(Component, Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Remap {
    /// The table.
    pub table: RemapTable,
    /// Which ids it takes.
    pub reads: Reads,
}

/// Which of its input's ids a [`Remap`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// All of them, keeping their shape.
    All,
    /// Those of a 1-D input, or the chosen column of a 2-D one, giving `[n, 1]`.
    Column(Option<i64>),
}

impl Remap {
    /// An operator from its parts.
    pub fn new(table: RemapTable, reads: Reads) -> Self {
        Self { table, reads }
    }

    fn dims(&self, ids: &TensorType) -> Result<Dims> {
        Ids::new(ids.dtype, 0, 1)?;
        let Reads::Column(column) = self.reads else { return Ok(ids.dims.clone()) };
        chosen_column(ids.rank(), ids.dims.get(1).and_then(Dim::known), column)?;
        Ok(Dims::from_iter([ids.dims[0].clone(), Dim::Known(1)]))
    }

    /// The ids as one axis, left in place if they are evenly spaced.
    fn ids(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let mut view = lowering.input(0)?;
        if let Reads::Column(column @ Some(_)) = self.reads {
            view = view.indexed(1, chosen_column(2, Some(view.dims()[1].pin()), column)?);
        }
        view = lowering.reshape(&view, &sizes![view.count()])?;
        if view.open_strides()[0].is_at_least(&Size::ZERO) {
            Ok(view)
        } else {
            lowering.dense(&view)
        }
    }
}

/// The ids that are a step's first input, and the work of looking them up.
fn ids_of(dtype: DType, shapes: &Shapes<'_>) -> Result<(Ids, usize)> {
    let Geometry { shape, strides } = shapes.input(0);
    Ok((Ids::new(dtype, shape[0], strides[0].unsigned_abs())?, 64 * shape[0]))
}

impl Operator for Remap {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType { dtype: DType::I64, dims: self.dims(node.input(0)?)? }.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (self.reads == Reads::All || rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let view = self.ids(lowering)?;
        let result = lowering.buffer(DType::I64, &lowering.output_dims(0)?)?;
        let (table, dtype, isa) = (self.table.clone(), view.dtype(), lowering.isa());
        let label = format!("{} remap", table.lookup(dtype)?.layout());
        let resize = move |shapes: &Shapes<'_>| {
            ids_of(dtype, shapes).map(|(ids, work)| (ids, Needs::whole(work)))
        };
        lowering.resizable_step(label, [&view], [&result], resize, move |ids, io| {
            ids.remap(isa, table.lookup(dtype)?, io.input(0), io.output(0));
            Ok(())
        });
        lowering.set_output(0, result)
    }
}

/// A `LabelEncoder` from integers to `i64` is a [`Remap`].
fn label_encoder(attributes: &mut Attributes) -> Result<AnyOperator> {
    let integers = |list, tensor| match (attributes.get(list), attributes.get(tensor)) {
        (Some(Attribute::Ints(ints)), None) => Some(ints.clone()),
        (None, Some(Attribute::Tensor(tensor))) => tensor.as_slice().ok().map(<[i64]>::to_vec),
        _ => None,
    };
    let keys_and_values =
        integers("keys_int64s", "keys_tensor").zip(integers("values_int64s", "values_tensor"));
    // A file may have an empty list of integers beside the list of another type that it means.
    let is_meant = |(keys, values): &(Vec<_>, Vec<_>)| {
        let has_others = attributes
            .iter()
            .any(|(name, _)| name.ends_with("_strings") || name.ends_with("_floats"));
        !has_others || !(keys.is_empty() || values.is_empty())
    };
    let Some((keys, values)) = keys_and_values.filter(is_meant) else {
        return crate::ml::label_encoder(attributes);
    };
    let (count, other) = (keys.len(), values.len());
    ensure!(count == other, InvalidModel, "it has {count} keys, but {other} values");
    let mut default = attributes.take_or("default_int64", -1i64)?;
    if let Some(tensor) = attributes.take::<nervure_tensor::Tensor>("default_tensor")? {
        let Ok(&[only]) = tensor.as_slice() else {
            return Err(error!(InvalidModel, "its default must be one i64"));
        };
        default = only;
    }
    // The other defaults are for values of other types.
    let unused = ["default_float", "default_string"];
    let read = ["keys_int64s", "keys_tensor", "values_int64s", "values_tensor"];
    unused.into_iter().chain(read).for_each(|name| attributes.remove(name));
    for names in [["keys_strings", "keys_floats"], ["values_strings", "values_floats"]] {
        let is_alone = crate::ml::lists::optional(attributes, &names)?.is_none();
        ensure!(is_alone, InvalidModel, "it has lists of integers and of another type");
    }
    // If a key is repeated the last one counts, and a stable sort of the reversed pairs puts it
    // first.
    let mut pairs = Vec::from_iter(keys.into_iter().zip(values).rev());
    pairs.sort_by_key(|&(key, _)| key);
    pairs.dedup_by_key(|&mut (key, _)| key);
    let table = RemapTable::new(pairs).map_err(|error| error!(Unsupported, "where {error}"))?;
    Ok(Remap::new(table.with_default(default), Reads::All).into())
}
