//! Running an operator whose shapes depend on data, outside any plan.

use bevy_ecs::prelude::*;
use nervure_graph::{Graph, Id, OpId};
use nervure_kernels::Isa;
use nervure_tensor::{DType, Result, Shape, Tensor, TensorView, ensure, error};

/// Computes an operator's outputs, shapes included, in buffers that are kept from run to run.
/// The last argument is scratch space, which is kept too. It must not allocate in any other way.
pub type Evaluator =
    Box<dyn Fn(&Operands<'_>, &mut Results<'_>, &mut Vec<usize>) -> Result<()> + Send + Sync>;

/// An operator's inputs during a run.
pub struct Operands<'a> {
    /// How many there are, omitted ones included.
    pub count: usize,
    /// Gives the one at a position below `count`.
    pub get: &'a dyn Fn(usize) -> Option<TensorView<'a>>,
}

impl<'a> Operands<'a> {
    /// An input that may be omitted.
    pub fn optional(&self, position: usize) -> Option<TensorView<'a>> {
        (position < self.count).then(|| (self.get)(position)).flatten()
    }

    /// An input that must be given, which may be a sequence or absent.
    pub fn any(&self, position: usize) -> Result<TensorView<'a>> {
        self.optional(position).ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
    }

    /// An input that must be a plain tensor.
    pub fn tensor(&self, position: usize) -> Result<TensorView<'a>> {
        let (input, dtype) = self.any(position).map(|input| (input, input.dtype()))?;
        let is_plain = !matches!(dtype, DType::Sequence | DType::Absent);
        ensure!(is_plain, InvalidInput, "input {position} must be a tensor, not {dtype}");
        Ok(input)
    }

    /// The elements of an input of integers, which may be omitted.
    pub fn integers(
        &self,
        position: usize,
    ) -> Result<Option<impl ExactSizeIterator<Item = i64> + Clone + use<'a>>> {
        let Some(input) = self.optional(position) else { return Ok(None) };
        let (narrow, wide): (&[i32], &[i64]) = if input.dtype() == DType::I32 {
            (input.as_slice()?, &[])
        } else {
            (&[], input.as_slice()?)
        };
        let at = move |i: usize| narrow.get(i).map_or_else(|| wide[i], |&value| value.into());
        Ok(Some((0..narrow.len() + wide.len()).map(at)))
    }

    /// An input of one integer, which may be omitted.
    pub fn integer(&self, position: usize) -> Result<Option<i64>> {
        let Some(mut integers) = self.integers(position)? else { return Ok(None) };
        ensure!(integers.len() == 1, InvalidInput, "input {position} must be one integer");
        Ok(integers.next())
    }
}

/// An operator's outputs during a run.
pub struct Results<'a> {
    /// One for each output that the node lists.
    pub tensors: &'a mut [Tensor],
    /// The most bytes that one may take.
    pub memory_limit: usize,
    /// The instruction set to compute them with.
    pub isa: Isa,
}

impl Results<'_> {
    /// Gives an output a type and a shape, and returns its bytes to be filled in.
    pub fn shaped(&mut self, position: usize, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        self.ensure_fits(Shape::new(shape)?.elements() * dtype.size())?;
        self.tensor(position)?.resize(dtype, shape)
    }

    /// Makes an output a copy of a value.
    pub fn copy(&mut self, position: usize, value: TensorView<'_>) -> Result<()> {
        self.tensor(position)?.assign(value)
    }

    /// Adds an item to an output that is a sequence, and returns its bytes to be filled in.
    pub fn pushed(&mut self, position: usize, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        let held = self.tensor(position)?.as_bytes().len();
        self.ensure_fits(held + Shape::new(shape)?.elements() * dtype.size())?;
        self.tensor(position)?.push_blank(dtype, shape)
    }

    /// Checks a size against the memory limit.
    pub fn ensure_fits(&self, bytes: usize) -> Result<()> {
        let limit = self.memory_limit;
        ensure!(
            bytes <= limit,
            Limit,
            "a result would take {bytes} bytes, and the memory limit is {limit}"
        );
        Ok(())
    }

    fn tensor(&mut self, position: usize) -> Result<&mut Tensor> {
        self.tensors
            .get_mut(position)
            .ok_or_else(|| error!(InvalidModel, "output {position} is missing"))
    }
}

/// How an operator runs between plans, if data decides the shapes of its results. The operator's type
/// requires this component, and it is never lowered.
#[derive(Component)]
pub struct Evaluated(Box<dyn Fn(EntityRef<'_>) -> Evaluator + Send + Sync>);

type Evaluate<T> = fn(T, &Operands<'_>, &mut Results<'_>, &mut Vec<usize>) -> Result<()>;

impl Evaluated {
    /// For operators of type `T`.
    pub fn by<T: Component + Copy>(evaluate: Evaluate<T>) -> Self {
        Self(Box::new(move |entity| {
            let operator = *entity.get::<T>().expect("it came with its operator");
            Box::new(move |operands, results, scratch| {
                evaluate(operator, operands, results, scratch)
            })
        }))
    }

    /// How an operator runs between plans, if it does.
    pub fn evaluator(graph: &Graph, op: OpId) -> Option<Evaluator> {
        Some(graph.get::<Self>(op)?.0(graph.world().entity(op.entity())))
    }
}
