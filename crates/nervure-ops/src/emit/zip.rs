//! Element-wise steps for the types that have no vector kernel.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use nervure_exec::{Io, Needs, Partition, Shapes, Size};
use nervure_graph::{Lowering, View};
use nervure_kernels::chain;
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_kernels::zip::{self, Zip};
use nervure_tensor::{DType, Result, Text, ensure};

use super::{LoweringExt, Number, with_number, with_wrapping};
use crate::Formula;

/// Roughly what one element of a plain loop costs, in vector multiply-adds.
const ELEMENT_WORK: usize = 8;

/// Applies a function to `N` views of `T` that broadcast to `shape`. `O` stores the result's type.
pub fn zip<T: Pod, O: Pod, const N: usize>(
    lowering: &mut Lowering<'_>,
    label: String,
    inputs: [&View; N],
    result: (DType, &[Size]),
    function: impl Fn([T; N]) -> Result<O> + Send + Sync + 'static,
) -> Result<View> {
    let body: Body<N> = Box::new(move |blocks, target| {
        let target: &mut [O] = cast_slice_mut(target);
        let blocks = blocks.map(|block| &cast_slice::<_, T>(block)[..target.len()]);
        for (i, result) in target.iter_mut().enumerate() {
            *result = function(blocks.map(|block| block[i]))?;
        }
        Ok(())
    });
    zip_blocks(lowering, label, inputs, result, body)
}

/// The loop of an element-wise step, which gets equally many adjacent elements of each input.
pub type Body<const N: usize> = Box<dyn Fn([&[u8]; N], &mut [u8]) -> Result<()> + Send + Sync>;

/// As [`zip`], for views of mixed types or for a loop that is shared between types.
pub fn zip_blocks<const N: usize>(
    lowering: &mut Lowering<'_>,
    label: String,
    inputs: [&View; N],
    (dtype, shape): (DType, &[Size]),
    body: Body<N>,
) -> Result<View> {
    let (result, scratch) = (lowering.buffer(dtype, shape)?, lowering.scratch());
    let inputs = inputs.map(|input| input.broadcast(shape));
    let resize = zip_resizer(&inputs, dtype);
    lowering.resizable_step(label, &inputs, [&result, &scratch], resize, move |zip, io| {
        run_zip(zip, io, &*body)
    });
    Ok(result)
}

/// The resize phase of a step that zips its first `N` inputs to a result of `dtype`. Its second
/// output is scratch space.
pub fn zip_resizer<const N: usize>(
    inputs: &[View; N],
    dtype: DType,
) -> impl Fn(&Shapes<'_>) -> Result<(Zip<N>, Needs)> + use<N> {
    let sizes = inputs.each_ref().map(|input| input.dtype().size());
    move |shapes| {
        let inputs: [_; N] = std::array::from_fn(|position| shapes.input(position));
        let operands = std::array::from_fn(|i| (sizes[i], &inputs[i].strides[..]));
        let result = shapes.output(0);
        let (zip, work) =
            (Zip::<N>::new(&result.shape, operands), ELEMENT_WORK * result.elements());
        let scratch = if shapes.is_open() { zip.max_scratch_len() } else { zip.scratch_len() };
        let partition = Partition::of_rows([result.elements(), dtype.size()], work);
        Ok((zip, Needs::divided(work, partition).with_scratch::<u64>(scratch)))
    }
}

/// The run phase of such a step.
pub fn run_zip<const N: usize>(zip: &Zip<N>, io: &Io<'_>, body: &zip::Body<'_, N>) -> Result<()> {
    let (inputs, block) = (std::array::from_fn(|position| io.input(position)), io.block());
    zip.run(inputs, block.rows(), block.into_slice(), io.output(1), body)
}

/// Combines two views of one numeric type that broadcast to `shape`.
pub fn scalar_arithmetic(
    lowering: &mut Lowering<'_>,
    op: Binary,
    inputs: [&View; 2],
    shape: &[Size],
) -> Result<View> {
    let dtype = inputs[0].dtype();
    type Combine = fn(Binary, [&[u8]; 2], &mut [u8]) -> Result<()>;
    let combine: Combine = match op {
        Binary::Add | Binary::Sub | Binary::Mul => {
            with_wrapping!(dtype, T => combine_wrapping::<T>)
        }
        _ => with_number!(dtype, T => combine::<T>),
    };
    let body = Box::new(move |blocks: [&[u8]; 2], target: &mut [u8]| combine(op, blocks, target));
    zip_blocks(lowering, format!("{dtype} {op:?}"), inputs, (dtype, shape), body)
}

// Each of the cheap functions has a loop to itself, so that it can be vectorised.
fn combine_wrapping<T: Number>(op: Binary, [a, b]: [&[u8]; 2], target: &mut [u8]) -> Result<()> {
    let pairs = cast_slice::<_, T>(a).iter().zip(cast_slice::<_, T>(b));
    let elements = cast_slice_mut::<_, T>(target).iter_mut().zip(pairs);
    match op {
        Binary::Add => elements.for_each(|(y, (&a, &b))| *y = T::combine(Binary::Add, a, b)),
        Binary::Sub => elements.for_each(|(y, (&a, &b))| *y = T::combine(Binary::Sub, a, b)),
        _ => elements.for_each(|(y, (&a, &b))| *y = T::combine(Binary::Mul, a, b)),
    }
    Ok(())
}

fn combine<T: Number>(op: Binary, [a, b]: [&[u8]; 2], target: &mut [u8]) -> Result<()> {
    let pairs = cast_slice::<_, T>(a).iter().zip(cast_slice::<_, T>(b));
    let mut elements = cast_slice_mut::<_, T>(target).iter_mut().zip(pairs);
    match op {
        Binary::Min => elements.for_each(|(y, (&a, &b))| *y = T::combine(Binary::Min, a, b)),
        Binary::Max => elements.for_each(|(y, (&a, &b))| *y = T::combine(Binary::Max, a, b)),
        _ => elements.try_for_each(|(y, (&a, &b))| T::apply(op, a, b).map(|result| *y = result))?,
    }
    Ok(())
}

fn map<T: Number>(op: Unary, source: &[u8], target: &mut [u8]) -> Result<()> {
    let elements = cast_slice_mut::<_, T>(target).iter_mut().zip(cast_slice(source));
    elements.for_each(|(y, &x)| *y = T::map(op, x));
    Ok(())
}

/// Evaluates a formula in the type of its inputs, with a step for each function.
pub(super) fn stepwise(
    lowering: &mut Lowering<'_>,
    formula: &Formula,
    inputs: &[View],
    shape: &[Size],
) -> Result<View> {
    let (dtype, mut values) = (inputs[0].dtype(), Vec::<View>::new());
    ensure!(
        inputs.iter().all(|input| input.dtype() == dtype),
        InvalidModel,
        "its inputs differ in type"
    );
    for &node in formula.nodes() {
        values.push(match node {
            chain::Node::Input(position) => inputs[position].clone(),
            chain::Node::Constant(value) => {
                let is_exact = !dtype.is_integer() || value == libm::trunc(value);
                ensure!(
                    is_exact,
                    Unsupported,
                    "it isn't supported for {dtype} with the factor {value}"
                );
                super::filled(lowering, dtype, value, &[])?
            }
            chain::Node::Unary(op, x) => {
                let (x, label) = (&values[x], format!("{dtype} {op:?}"));
                let map = with_number!(dtype, T => map::<T> as fn(Unary, &[u8], &mut [u8]) -> _);
                let isa = lowering.isa();
                let body: Body<1> = Box::new(move |[x], target| match dtype {
                    DType::F64 => {
                        op.apply_to_f64(isa, cast_slice(x), cast_slice_mut(target));
                        Ok(())
                    }
                    _ => map(op, x, target),
                });
                zip_blocks(lowering, label, [x], (dtype, x.dims()), body)?
            }
            chain::Node::Binary(op, a, b) => {
                scalar_arithmetic(lowering, op, [&values[a], &values[b]], shape)?
            }
        });
    }
    Ok(values[values.len() - 1].broadcast(shape))
}

/// Takes each element from `a` where a condition is true, and from `b` elsewhere.
pub fn select(
    lowering: &mut Lowering<'_>,
    [condition, a, b]: [&View; 3],
    shape: &[Size],
) -> Result<View> {
    fn choose<T: Pod>([conditions, a, b]: [&[u8]; 3], target: &mut [u8]) -> Result<()> {
        let choices = conditions.iter().zip(cast_slice::<_, T>(a).iter().zip(cast_slice(b)));
        for (result, (&condition, (&a, &b))) in cast_slice_mut(target).iter_mut().zip(choices) {
            *result = std::hint::select_unpredictable(condition != 0, a, b);
        }
        Ok(())
    }
    let body: Body<3> = match a.dtype().size() {
        1 => Box::new(choose::<u8>),
        2 => Box::new(choose::<u16>),
        4 => Box::new(choose::<u32>),
        8 => Box::new(choose::<u64>),
        _ => Box::new(choose::<Text>),
    };
    zip_blocks(lowering, "select".into(), [condition, a, b], (a.dtype(), shape), body)
}
