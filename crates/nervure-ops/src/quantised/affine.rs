//! Scales and zero points, and the steps that apply them.

use nervure_exec::Size;
use nervure_graph::{AsSizes, Lowering, Node, View};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::{DType, Result, ensure};

use crate::emit::convert;
use crate::{Formula, emit};

/// Collects the `f32` views that a formula reads, while the formula is built.
#[derive(Default)]
pub struct FormulaBuilder(Vec<View>);

impl FormulaBuilder {
    /// Adds a view of any numeric type as an input of the formula.
    pub fn read(&mut self, lowering: &mut Lowering<'_>, view: &View) -> Result<Formula> {
        self.0.push(convert(lowering, view, DType::F32)?);
        Ok(Formula::input(self.0.len() - 1))
    }

    /// Adds the operator's scalar input at `position`. If it is omitted, the result is zero.
    pub fn scalar(&mut self, lowering: &mut Lowering<'_>, position: usize) -> Result<Formula> {
        // As a constant, a zero point takes no step to convert.
        match lowering
            .node()
            .value(position)
            .as_deref()
            .map(|value| (value.dtype(), value.as_bytes()))
        {
            Some((DType::U8, &[byte])) => return Ok(f32::from(byte).into()),
            Some((DType::I8, &[byte])) => return Ok(f32::from(byte.cast_signed()).into()),
            _ => {}
        }
        let Some(view) = lowering.optional(position)? else { return Ok(0.0.into()) };
        let scalar = lowering.reshape(&view, &[])?;
        self.read(lowering, &scalar)
    }

    /// The real values of the input at `position`, whose scale and zero point follow it.
    pub fn real(&mut self, lowering: &mut Lowering<'_>, position: usize) -> Result<Formula> {
        let quantised = lowering.input(position)?;
        let centred = self.read(lowering, &quantised)? - self.scalar(lowering, position + 2)?;
        Ok(centred * self.scalar(lowering, position + 1)?)
    }

    /// Evaluates a formula of the operands.
    pub fn emit(
        &self,
        lowering: &mut Lowering<'_>,
        formula: &Formula,
        shape: &(impl AsSizes + ?Sized),
    ) -> Result<View> {
        emit::formula(lowering, formula, &self.0, shape)
    }

    /// Rounds values that have been scaled, adds the zero point, and saturates to an integer type.
    /// NaN gives the smallest value.
    pub fn quantise(
        &self,
        lowering: &mut Lowering<'_>,
        [scaled, zero]: [Formula; 2],
        (dtype, shape): (DType, &[Size]),
    ) -> Result<View> {
        let mut quantised = scaled.map(Unary::Round) + zero;
        if let Some([least @ ..0.0, _]) = integer_range(dtype) {
            // Unlike a maximum, a threshold doesn't pass NaN on.
            quantised = (quantised - least).map(Unary::ThresholdedRelu { alpha: 0.0 }) + least;
        }
        // A conversion to a type that Rust has saturates by itself.
        if let Some([least, greatest]) = integer_range(dtype).filter(|_| !dtype.is_integer()) {
            quantised = quantised.zip(Binary::Max, least).zip(Binary::Min, greatest);
        }
        let quantised = self.emit(lowering, &quantised, shape)?;
        convert(lowering, &quantised, dtype)
    }
}

/// The least and the greatest value of an integer type that numbers can be quantised to.
pub fn integer_range(dtype: DType) -> Option<[f32; 2]> {
    let count = |dtype: DType| (1 << dtype.bits()) as f32;
    match dtype {
        DType::U2 | DType::U4 | DType::U8 | DType::U16 => Some([0.0, count(dtype) - 1.0]),
        DType::I2 | DType::I4 | DType::I8 | DType::I16 => {
            Some([-count(dtype) / 2.0, count(dtype) / 2.0 - 1.0])
        }
        _ => None,
    }
}

/// Checks that the input at `position` is `i8` or `u8`, and returns its type.
pub fn int8_type(node: &Node<'_>, position: usize) -> Result<DType> {
    let dtype = node.input(position)?.dtype;
    ensure!(matches!(dtype, DType::I8 | DType::U8), Unsupported, "it isn't supported for {dtype}");
    Ok(dtype)
}

/// Checks that a scale is a float, and that a zero point, if it is given, has the quantised type.
pub fn check_types(
    node: &Node<'_>,
    quantised: DType,
    [scale, zero]: [Option<usize>; 2],
) -> Result<()> {
    if let Some(scale) = scale.map(|position| node.input(position)).transpose()? {
        ensure!(scale.dtype.is_float(), InvalidModel, "a scale can't be {scale}");
    }
    if let Some(zero) = zero.and_then(|position| node.optional(position)) {
        ensure!(
            zero.dtype == quantised,
            InvalidModel,
            "{zero} can't be the zero point of {quantised}"
        );
    }
    Ok(())
}

/// As [`check_types`], for a scale and a zero point that must each be one number.
pub fn check_scalars(
    node: &Node<'_>,
    quantised: DType,
    positions: [Option<usize>; 2],
) -> Result<()> {
    for position in positions.into_iter().flatten() {
        let is_scalar = node.optional(position).and_then(|ty| ty.elements()).is_none_or(|n| n == 1);
        ensure!(is_scalar, Unsupported, "with more than one number as input {position}");
    }
    check_types(node, quantised, positions)
}
