//! One of the file's operators, as its translation sees it.

use nervure_graph::{Attribute, Dims, ListedOperator, Quantisation, TensorId};
use nervure_tensor::{DType, Result, ensure, error};

use super::{Frame, Resource, Translator};
use crate::tensors::StoredTensor;

#[derive(Clone)]
pub struct Call<'a> {
    pub listed: &'a ListedOperator,
    pub tensors: &'a [StoredTensor],
    inputs: Vec<Option<Operand<'a>>>,
}

/// An input of the operator that is being translated.
#[derive(Clone)]
pub struct Operand<'a> {
    pub tensor: TensorId,
    pub dtype: DType,
    /// Its shape, unless even its rank is unknown.
    pub dims: Option<Dims>,
    /// The scales and zero points that dequantise it.
    pub qparams: Option<Quantisation>,
    pub stored: &'a StoredTensor,
    /// The variable that it is, if operators update it in place.
    pub variable: Option<Resource>,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        t: &Translator<'a>,
        frame: &Frame<'a>,
        listed: &'a ListedOperator,
        inputs: &[Option<TensorId>],
    ) -> Result<Self> {
        let tensors = &frame.stored.tensors;
        let operand = |(index, tensor): (usize, TensorId)| {
            let (stored, inferred) = (&tensors[index], t.type_of(tensor));
            let dtype = stored.supported_dtype()?;
            let found = inferred.map_or(dtype, |ty| ty.dtype);
            ensure!(
                found == dtype,
                InvalidModel,
                "tensor {index} should hold {dtype}, not {found}"
            );
            let variable = Resource::Tensor { subgraph: frame.index, index };
            Ok(Operand {
                tensor,
                dtype,
                dims: inferred.map(|ty| ty.dims.clone()),
                qparams: stored.qparams().cloned(),
                stored,
                variable: stored.storage.is_variable.then_some(variable),
            })
        };
        let inputs = listed.inputs.iter().zip(inputs);
        let inputs = inputs.map(|(index, &tensor)| index.zip(tensor).map(operand).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        listed.outputs.iter().try_for_each(|&index| tensors[index].supported_dtype().map(drop))?;
        Ok(Self { listed, tensors, inputs })
    }

    pub fn optional(&self, position: usize) -> Option<&Operand<'a>> {
        self.inputs.get(position)?.as_ref()
    }

    pub fn input(&self, position: usize) -> Result<&Operand<'a>> {
        self.optional(position).ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
    }

    /// All of its inputs, of which it must have `N`.
    pub fn exactly<const N: usize>(&self) -> Result<[&Operand<'a>; N]> {
        let count = self.inputs.len();
        self.all()?
            .try_into()
            .map_err(|_| error!(InvalidModel, "it has {count} inputs, but takes {N}"))
    }

    /// All of its inputs, of which none may be omitted.
    pub fn all(&self) -> Result<Vec<&Operand<'a>>> {
        (0..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// The inputs that aren't omitted.
    pub fn inputs(&self) -> impl Iterator<Item = &Operand<'a>> {
        self.inputs.iter().flatten()
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Operand<'a>> {
        self.inputs.iter_mut().flatten()
    }

    pub fn outputs(&self) -> impl Iterator<Item = &'a StoredTensor> {
        self.listed.outputs.iter().map(|&index| &self.tensors[index])
    }

    /// The same call, with each input given the result's scale and zero point. LiteRT's kernels
    /// that only select or average quantised values ignore the inputs' parameters.
    pub fn with_output_qparams(&self) -> Result<Self> {
        let (mut call, result) = (self.clone(), self.output(0)?);
        for input in call.inputs_mut().filter(|input| result.dtype == Ok(input.dtype)) {
            input.qparams = result.qparams().cloned();
        }
        Ok(call)
    }

    pub fn has_complex(&self) -> bool {
        let inputs = self.inputs().map(|input| input.stored);
        inputs.chain(self.outputs()).any(|tensor| tensor.is_complex)
    }

    pub fn output(&self, position: usize) -> Result<&'a StoredTensor> {
        let stored = self.listed.outputs.get(position).map(|&index| &self.tensors[index]);
        stored.ok_or_else(|| error!(InvalidModel, "output {position} is missing"))
    }

    pub fn output_dtype(&self, position: usize) -> Result<DType> {
        self.output(position)?.supported_dtype()
    }

    /// An integer option. It is 0 if the operator has no table of options.
    pub fn int(&self, name: &str) -> i64 {
        if let Some(&Attribute::Int(value)) = self.listed.options.get(name) { value } else { 0 }
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name) != 0
    }

    pub fn float(&self, name: &str) -> f32 {
        if let Some(&Attribute::Float(value)) = self.listed.options.get(name) { value } else { 0.0 }
    }

    pub fn ints(&self, name: &str) -> Option<&'a [i64]> {
        if let Attribute::Ints(list) = self.listed.options.get(name)? { Some(list) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        if let Attribute::Text(text) = self.listed.options.get(name)? { Some(text) } else { None }
    }

    /// The name of the fused activation function.
    pub fn activation(&self) -> &'a str {
        self.text("fused_activation_function").unwrap_or("NONE")
    }
}

impl Operand<'_> {
    pub fn known_rank(&self) -> Option<usize> {
        self.dims.as_ref().map(|dims| dims.len())
    }

    /// Its rank, or an error if that is unknown.
    pub fn rank(&self) -> Result<usize> {
        self.known_rank().ok_or_else(|| error!(Unsupported, "on a tensor whose rank isn't known"))
    }

    /// Checks that it has this rank, if its rank is known.
    pub fn of_rank(&self, rank: usize) -> Result<&Self> {
        let found = self.known_rank().unwrap_or(rank);
        ensure!(
            found == rank,
            InvalidModel,
            "it needs a tensor of {rank} axes, not one of {found}"
        );
        Ok(self)
    }

    /// Resolves an axis, where a negative one counts from the end.
    pub fn axis(&self, given: i64) -> Result<usize> {
        let rank = self.rank()?;
        let axis = usize::try_from(if given < 0 { given + rank as i64 } else { given }).ok();
        let axis = axis.filter(|&axis| axis < rank);
        axis.ok_or_else(|| error!(InvalidModel, "axis {given} is out of range for {rank} axes"))
    }

    /// The size of an axis, if it is the same in every run.
    pub fn size(&self, axis: usize) -> Option<i64> {
        self.dims.as_ref()?.get(axis)?.known().map(|size| size as i64)
    }

    /// As [`Self::size`], but falls back on the size that the file declares. Use it only where a
    /// wrong size makes the run fail.
    pub fn likely_size(&self, axis: usize) -> Result<i64> {
        let size = self.size(axis).or_else(|| Some(self.stored.dims.get(axis)?.known()? as i64));
        size.ok_or_else(|| error!(Unsupported, "where the size of axis {axis} isn't known"))
    }

    /// The type that arithmetic on it is done in.
    pub fn real_dtype(&self) -> DType {
        if self.qparams.is_some() { DType::F32 } else { self.dtype }
    }
}
