//! Between a file's integers and the real numbers that operators compute with.
//!
//! A quantised operator is spelled as its real one between `DequantizeLinear` and `QuantizeLinear`.
//! The compiler turns those into integer kernels and tables.

use std::collections::HashMap;

use nervure_graph::{Constant, Dim, Quantisation, TensorId};
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Call, Operand, Translator, emit, scalar};
use crate::tensors::StoredTensor;

/// The scales and the zero points of each of the file's tensors, by where its scales lie. Layers that
/// share weights then share these too, and the compiler can prepare them once.
pub(super) type Parameters = HashMap<(*const f32, DType), [Constant; 2]>;

fn parameters(coding: &Quantisation, dtype: DType) -> Result<[Tensor; 2]> {
    let (count, least) = (coding.scales.len(), -1 << (dtype.bits() - 1));
    let range = if dtype == DType::U8 { 0..256 } else { least..-least };
    let mut zeros = Vec::new();
    for zero in &*coding.zero_points {
        ensure!(range.contains(zero), InvalidModel, "a zero point of {zero} doesn't fit {dtype}");
        zeros.extend(&zero.to_le_bytes()[..dtype.size()]);
    }
    let shape = if count == 1 { &[][..] } else { &[count] };
    Ok([Tensor::from_slice(shape, &coding.scales)?, Tensor::from_bytes(dtype, shape, &zeros)?])
}

impl<'a> Translator<'a> {
    fn parameters(&mut self, coding: &Quantisation, dtype: DType) -> Result<[TensorId; 2]> {
        let key = (coding.scales.as_ptr(), dtype);
        let known = self.parameters.get(&key).cloned();
        let own = known
            .map_or_else(|| parameters(coding, dtype).map(|own| own.map(Constant::new)), Ok)?;
        self.parameters.insert(key, own.clone());
        Ok(own.map(|own| self.constant(own)))
    }

    /// An operand as the numbers that it stands for.
    pub fn real(&mut self, operand: &Operand<'_>) -> Result<TensorId> {
        let Some(coding) = &operand.coding else { return Ok(operand.tensor) };
        let [scale, zero] = self.parameters(coding, operand.dtype)?;
        Ok(emit!(self, "DequantizeLinear", [operand, scale, zero], axis = coding.axis as i64))
    }

    /// A layer's weights, in the type that its input is computed in.
    pub fn weights(&mut self, weights: &Operand<'_>, input: &Operand<'_>) -> Result<TensorId> {
        let signed = if input.coding.is_none() { self.signed(weights)? } else { weights.clone() };
        let (real, from, to) = (self.real(&signed)?, weights.real_dtype(), input.real_dtype());
        ensure!(from.is_float() || from == to, Unsupported, "with weights of {from} and no scale");
        self.cast(real, from, to)
    }

    /// The weights of a layer that computes in floats. Before the format had `i8`, converters wrote
    /// signed bytes as `u8` with no zero point.
    pub fn signed<'b>(&mut self, weights: &Operand<'b>) -> Result<Operand<'b>> {
        let mut own = weights.clone();
        if own.dtype == DType::U8 && own.coding.as_ref().is_some_and(|own| own.zero_points[0] == 0)
        {
            (own.tensor, own.dtype) = (self.cast(own.tensor, DType::U8, DType::I8)?, DType::I8);
        }
        Ok(own)
    }

    /// A layer's bias. An integer one is in units of the product of its operands' scales.
    pub fn bias(
        &mut self,
        bias: Option<&Operand<'_>>,
        input: &Operand<'_>,
        weights: &Operand<'_>,
    ) -> Result<Option<TensorId>> {
        let Some(bias) = bias.filter(|bias| bias.size(0) != Some(0)) else { return Ok(None) };
        let list = if bias.known_rank() == Some(1) {
            bias.tensor
        } else {
            emit!(self, "Reshape", [bias, [-1]])
        };
        let codings = input.coding.as_ref().zip(weights.coding.as_ref());
        let Some((first, second)) = codings.filter(|_| bias.dtype.is_integer()) else {
            return self.weights(&Operand { tensor: list, ..bias.clone() }, input).map(Some);
        };
        self.spend_on_elements(second.scales.len())?;
        let scales = Vec::from_iter(second.scales.iter().map(|scale| scale * first.scales[0]));
        let scales = match scales[..] {
            [only] => Tensor::scalar(only),
            _ => Tensor::from_vec(&[scales.len()], scales)?,
        };
        Ok(Some(match bias.dtype {
            DType::I32 => emit!(self, "DequantizeLinear", [list, scales], axis = 0),
            _ => emit!(self, "Mul", [emit!(self, "Cast", [list], to = DType::F32), scales]),
        }))
    }

    /// Real numbers as a tensor of the file holds them.
    pub fn coded(&mut self, real: TensorId, stored: &StoredTensor) -> Result<TensorId> {
        let Some(coding) = stored.coding() else { return Ok(real) };
        ensure!(!coding.scales.contains(&0.0), InvalidModel, "its result has a scale of 0");
        let [scale, zero] = self.parameters(coding, stored.supported_dtype()?)?;
        Ok(emit!(self, "QuantizeLinear", [real, scale, zero], axis = coding.axis as i64))
    }

    /// An operand as a tensor of the file would hold it.
    pub fn recoded(&mut self, operand: &Operand<'_>, stored: &StoredTensor) -> Result<TensorId> {
        let is_coded = operand.coding.is_some() && stored.coding().is_some();
        if !is_coded
            || (operand.coding.as_ref() == stored.coding() && stored.dtype == Ok(operand.dtype))
        {
            return Ok(operand.tensor);
        }
        let real = self.real(operand)?;
        self.coded(real, stored)
    }

    /// Applies one of the activations that an option can name.
    pub fn activated(&mut self, x: TensorId, name: &str, dtype: DType) -> Result<TensorId> {
        let [least, most] = match name {
            "NONE" => return Ok(x),
            "RELU" => return Ok(emit!(self, "Relu", [x])),
            "TANH" => return Ok(emit!(self, "Tanh", [x])),
            "RELU6" => [0.0, 6.0],
            "RELU_0_TO_1" => [0.0, 1.0],
            "RELU_N1_TO_1" => [-1.0, 1.0],
            _ => bail!(Unsupported, "with the activation {name}"),
        };
        Ok(emit!(self, "Clip", [x, scalar(dtype, least)?, scalar(dtype, most)?]))
    }

    /// An operator's one result, from its real one: activated, if its options say so, and coded.
    pub fn finish(&mut self, call: &Call<'_>, real: TensorId) -> Result<Vec<TensorId>> {
        let (stored, name) = (call.output(0)?, call.text("fused_activation_function"));
        // Only a recurrent layer applies it: LiteRT's other kernels refuse it or leave it out.
        ensure!(name != Some("TANH"), Unsupported, "with the activation TANH");
        let dtype =
            if stored.coding().is_some() { DType::F32 } else { stored.supported_dtype()? };
        let activated = self.activated(real, name.unwrap_or("NONE"), dtype)?;
        Ok(vec![self.coded(activated, stored)?])
    }

    /// An operand with its axes in another order, and its scales still along the right one.
    pub fn transposed(&mut self, operand: &Operand<'a>, order: &[usize]) -> Result<Operand<'a>> {
        let mut turned = operand.of_rank(order.len())?.clone();
        let perm = Vec::from_iter(order.iter().map(|&axis| axis as i64));
        turned.tensor = emit!(self, "Transpose", [operand], perm = perm);
        let dim =
            |&axis: &usize| operand.dims.as_ref().map_or(Dim::Unknown, |dims| dims[axis].clone());
        turned.dims = Some(order.iter().map(dim).collect());
        if let Some(coding) = turned.coding.as_mut().filter(|own| own.scales.len() > 1) {
            coding.axis = order.iter().position(|&axis| axis == coding.axis).unwrap_or(0);
        }
        Ok(turned)
    }
}
