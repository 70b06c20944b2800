//! Conversion between a file's quantised values and the real numbers that operators compute with.
//!
//! A quantised operator becomes its float version between `DequantizeLinear` and `QuantizeLinear`.
//! The compiler turns those into integer kernels and tables.

use std::collections::HashMap;

use nervure_graph::{Constant, Dim, Quantisation, TensorId};
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Call, Operand, Translator, emit, scalar};
use crate::tensors::StoredTensor;

/// The scale and zero-point constants of each of the file's tensors, keyed by the address of its
/// scales. Layers that share weights then share these too, and the compiler prepares them once.
pub(super) type Parameters = HashMap<(*const f32, DType), [Constant; 2]>;

fn parameters(qparams: &Quantisation, dtype: DType) -> Result<[Tensor; 2]> {
    let (count, least) = (qparams.scales.len(), -1 << (dtype.bits() - 1));
    let range = if dtype == DType::U8 { 0..256 } else { least..-least };
    let mut zeros = Vec::new();
    for zero in &*qparams.zero_points {
        ensure!(range.contains(zero), InvalidModel, "a zero point of {zero} doesn't fit {dtype}");
        zeros.extend(&zero.to_le_bytes()[..dtype.size()]);
    }
    let shape = if count == 1 { &[][..] } else { &[count] };
    Ok([Tensor::from_slice(shape, &qparams.scales)?, Tensor::from_bytes(dtype, shape, &zeros)?])
}

impl<'a> Translator<'a> {
    fn parameters(&mut self, qparams: &Quantisation, dtype: DType) -> Result<[TensorId; 2]> {
        let key = (qparams.scales.as_ptr(), dtype);
        let constants = match self.parameters.get(&key) {
            Some(known) => known.clone(),
            None => parameters(qparams, dtype)?.map(Constant::new),
        };
        self.parameters.insert(key, constants.clone());
        Ok(constants.map(|constant| self.constant(constant)))
    }

    /// Dequantises an operand, if it is quantised.
    pub fn real(&mut self, operand: &Operand<'_>) -> Result<TensorId> {
        let Some(qparams) = &operand.qparams else { return Ok(operand.tensor) };
        let [scale, zero] = self.parameters(qparams, operand.dtype)?;
        Ok(emit!(self, "DequantizeLinear", [operand, scale, zero], axis = qparams.axis as i64))
    }

    /// A layer's weights, in the type that its input is computed in.
    pub fn weights(&mut self, weights: &Operand<'_>, input: &Operand<'_>) -> Result<TensorId> {
        let signed = if input.qparams.is_none() { self.signed(weights)? } else { weights.clone() };
        let (real, from, to) = (self.real(&signed)?, weights.real_dtype(), input.real_dtype());
        ensure!(from.is_float() || from == to, Unsupported, "with weights of {from} and no scale");
        self.cast(real, from, to)
    }

    /// Reinterprets the `u8` weights of a float layer as `i8`, if their zero point is 0. Converters
    /// wrote signed weights so before the format had `i8`.
    pub fn signed<'b>(&mut self, weights: &Operand<'b>) -> Result<Operand<'b>> {
        let is_symmetric =
            weights.qparams.as_ref().is_some_and(|qparams| qparams.zero_points[0] == 0);
        if weights.dtype != DType::U8 || !is_symmetric {
            return Ok(weights.clone());
        }
        let tensor = self.cast(weights.tensor, DType::U8, DType::I8)?;
        Ok(Operand { tensor, dtype: DType::I8, ..weights.clone() })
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
        let both = input.qparams.as_ref().zip(weights.qparams.as_ref());
        let Some((first, second)) = both.filter(|_| bias.dtype.is_integer()) else {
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

    /// Quantises real numbers with the parameters of `stored`, if it has any.
    pub fn quantised(&mut self, real: TensorId, stored: &StoredTensor) -> Result<TensorId> {
        let Some(qparams) = stored.qparams() else { return Ok(real) };
        ensure!(!qparams.scales.contains(&0.0), InvalidModel, "its result has a scale of 0");
        let [scale, zero] = self.parameters(qparams, stored.supported_dtype()?)?;
        Ok(emit!(self, "QuantizeLinear", [real, scale, zero], axis = qparams.axis as i64))
    }

    /// Requantises an operand to the parameters of `stored`, if they differ.
    pub fn requantised(
        &mut self,
        operand: &Operand<'_>,
        stored: &StoredTensor,
    ) -> Result<TensorId> {
        let is_same =
            operand.qparams.as_ref() == stored.qparams() && stored.dtype == Ok(operand.dtype);
        if is_same || operand.qparams.is_none() || stored.qparams().is_none() {
            return Ok(operand.tensor);
        }
        let real = self.real(operand)?;
        self.quantised(real, stored)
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

    /// Applies the operator's fused activation to its real result, and quantises that.
    pub fn finish(&mut self, call: &Call<'_>, real: TensorId) -> Result<Vec<TensorId>> {
        let (stored, name) = (call.output(0)?, call.activation());
        // Only recurrent layers apply a fused tanh. LiteRT's other kernels refuse or ignore it.
        ensure!(name != "TANH", Unsupported, "with the activation TANH");
        let dtype =
            if stored.qparams().is_some() { DType::F32 } else { stored.supported_dtype()? };
        let activated = self.activated(real, name, dtype)?;
        Ok(vec![self.quantised(activated, stored)?])
    }

    /// Transposes an operand, and moves its axis of quantisation to match.
    pub fn transposed(&mut self, operand: &Operand<'a>, order: &[usize]) -> Result<Operand<'a>> {
        let mut result = operand.of_rank(order.len())?.clone();
        let perm = Vec::from_iter(order.iter().map(|&axis| axis as i64));
        result.tensor = emit!(self, "Transpose", [operand], perm = perm);
        let dim =
            |&axis: &usize| operand.dims.as_ref().map_or(Dim::Unknown, |dims| dims[axis].clone());
        result.dims = Some(order.iter().map(dim).collect());
        if let Some(qparams) = result.qparams.as_mut().filter(|qparams| qparams.scales.len() > 1) {
            qparams.axis = order.iter().position(|&axis| axis == qparams.axis).unwrap_or(0);
        }
        Ok(result)
    }
}
