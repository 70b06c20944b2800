//! What an operator type must say about itself.

use std::any::{Any, TypeId};
use std::fmt::Debug;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use nervure_tensor::{Error, ErrorKind, Result, bail};
use smallvec::{SmallVec, smallvec};

use crate::{Lowering, Node, TensorType};

/// An operator's rules. The type that has them holds its attributes, and is a component.
///
/// Only inference and lowering are needed. Each of the other rules allows an optimisation, and its
/// default is the safe answer. To take `f16` and `bf16` as well as `f32`, require [`ComputesInF32`].
pub trait Operator: Debug + Send + Sync + 'static {
    /// What messages call it, such as `Softmax`. The default is the name of the Rust type.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit(':').next().unwrap_or(path)
    }

    /// The types of its outputs. It is called only when every input has a type, and must check
    /// all that [`Self::lower`] relies on.
    fn infer(&self, node: &Node<'_>) -> Result<Types>;

    /// Turns it into steps. Reading a size that is open, as [`View::shape`](crate::View::shape) does,
    /// has each value of that size compiled by itself.
    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()>;

    /// What it needs of the input at `position`.
    fn role(&self, _position: usize) -> Role {
        Role::Data
    }

    /// Where the rows of the input at `position` end up in an output, if each row there depends on
    /// that row alone. The caller checks the answer against the output's type.
    fn row_axis(
        &self,
        _node: &Node<'_>,
        _position: usize,
        _rows: RowAxis,
        _output: usize,
    ) -> Option<RowAxis> {
        None
    }

    /// Whether it only repeats values along an axis that none of its data has.
    fn repeats(&self) -> bool {
        false
    }

    /// Whether it draws random numbers, so that it is never folded or merged.
    fn is_random(&self) -> bool {
        false
    }

    /// Whether its first output is its first input, whatever the sizes turn out to be.
    fn is_identity(&self, _node: &Node<'_>) -> bool {
        false
    }
}

/// Has the compiler give an operator `f32` in place of `f16` or `bf16` data, and round the results that
/// would have had those types. Put `#[require(ComputesInF32)]` on the operator's type.
#[derive(Component, Clone, Copy, Debug, Default)]
pub struct ComputesInF32;

/// Makes the fused operators that a pass may put in this one's place, for [`crate::Graph::fused_operator`].
/// An operator's type requires this component, so a program links those only if it links the operator.
#[doc(hidden)]
#[derive(Component)]
pub struct FusedOperatorFactory(pub fn(&dyn Any) -> Option<AnyOperator>);

/// What an operator needs of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Its elements, during a run.
    Data,
    /// Its elements, before a run: they decide the shape of an output.
    Shape,
    /// Only its type.
    Type,
}

/// The result of inference: a type for each leading output, and none while the ranks are unknown.
#[derive(Clone, Debug, Default)]
pub struct Types(#[doc(hidden)] pub SmallVec<[TensorType; 1]>);

impl From<TensorType> for Types {
    fn from(ty: TensorType) -> Self {
        Self(smallvec![ty])
    }
}

impl FromIterator<TensorType> for Types {
    fn from_iter<I: IntoIterator<Item = TensorType>>(types: I) -> Self {
        Self(types.into_iter().collect())
    }
}

/// Where a tensor's rows lie. The axis may be several merged: it is `[outer, rows, inner]`.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowAxis {
    /// The axis whose size is a multiple of the row count.
    pub axis: usize,
    /// How many neighbours along it belong to one row.
    pub inner: usize,
}

impl RowAxis {
    /// The same rows, along another axis.
    pub fn at(self, axis: usize) -> Self {
        Self { axis, ..self }
    }
}

/// An operator of any type, on its way into a graph.
pub struct AnyOperator(Box<Attach>);

type Attach = dyn FnOnce(&mut EntityWorldMut<'_>);

impl AnyOperator {
    /// A copy of an operator, if it is a `T`.
    #[doc(hidden)]
    pub fn if_a<T: Into<Self> + Clone + 'static>(operator: &dyn Any) -> Option<Self> {
        operator.downcast_ref::<T>().map(|operator| operator.clone().into())
    }

    /// The kind must be that of `T`.
    pub(crate) fn of_kind<T: Component>(operator: T, kind: Kind) -> Self {
        Self(Box::new(move |entity| _ = entity.insert((operator, kind))))
    }

    pub(crate) fn attach(self, entity: &mut EntityWorldMut<'_>) {
        (self.0)(entity);
    }
}

impl<T: Operator + Component + Clone + PartialEq> From<T> for AnyOperator {
    fn from(operator: T) -> Self {
        Self::of_kind(operator, Kind::of::<T>())
    }
}

/// A copy of an operator, to tell later whether it has been changed.
pub(crate) type Snapshot = Box<dyn Any + Send + Sync>;

/// Finds an entity's operator component without knowing its type.
#[derive(Component, Clone, Copy)]
pub(crate) struct Kind {
    operator: fn(EntityRef<'_>) -> &dyn Operator,
    equal: fn(EntityRef<'_>, EntityRef<'_>) -> bool,
    duplicate: fn(EntityRef<'_>) -> AnyOperator,
    detach: fn(&mut EntityWorldMut<'_>),
    snapshot: fn(EntityRef<'_>) -> Snapshot,
    matches: fn(EntityRef<'_>, &Snapshot) -> bool,
    component: TypeId,
}

impl Kind {
    fn of<T: Operator + Component + Clone + PartialEq>() -> Self {
        fn typed<T: Component>(entity: EntityRef<'_>) -> &T {
            entity.get().expect("only the editor replaces an operator")
        }
        Self {
            operator: |entity| typed::<T>(entity),
            equal: |a, b| a.get::<T>() == b.get::<T>(),
            duplicate: |entity| typed::<T>(entity).clone().into(),
            detach: |entity| _ = entity.remove_with_requires::<T>(),
            snapshot: |entity| Box::new(typed::<T>(entity).clone()),
            matches: |entity, snapshot| {
                snapshot.downcast_ref::<T>().is_some_and(|old| same(old, typed(entity), T::eq))
            },
            component: TypeId::of::<T>(),
        }
    }

    pub fn operator(self, entity: EntityRef<'_>) -> &dyn Operator {
        (self.operator)(entity)
    }

    pub fn equal(self, a: EntityRef<'_>, b: EntityRef<'_>) -> bool {
        (self.equal)(a, b)
    }

    pub fn duplicate(self, entity: EntityRef<'_>) -> AnyOperator {
        (self.duplicate)(entity)
    }

    pub fn snapshot(self, entity: EntityRef<'_>) -> Snapshot {
        (self.snapshot)(entity)
    }

    pub fn matches(self, entity: EntityRef<'_>, snapshot: &Snapshot) -> bool {
        (self.matches)(entity, snapshot)
    }

    pub fn is_attached(self, entity: EntityRef<'_>) -> bool {
        entity.contains_type_id(self.component)
    }

    pub fn detach(self, entity: &mut EntityWorldMut<'_>) {
        (self.detach)(entity);
    }
}

/// An operator with a NaN among its attributes doesn't equal itself, so it goes by its text.
fn same<T: Debug>(old: &T, new: &T, equal: fn(&T, &T) -> bool) -> bool {
    equal(old, new) || (!equal(old, old) && format!("{old:?}") == format!("{new:?}"))
}

/// Stands in for a node that can't be run, so that the rest of its model can be inspected.
#[derive(Component, Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The type that the file gave it.
    pub name: Arc<str>,
    /// What about it isn't supported, unless that is the whole type.
    pub reason: Option<Arc<str>>,
    /// Whether the node breaks its operator's rules, rather than needing something that Nervure lacks.
    pub is_invalid: bool,
}

impl Unsupported {
    /// A stand-in for a node of type `name`.
    pub fn new(name: &str, reason: Option<&str>) -> Self {
        Self { name: name.into(), reason: reason.map(Arc::from), is_invalid: false }
    }

    /// A stand-in for a node of type `name` that couldn't be built.
    #[doc(hidden)]
    pub fn refused(name: &str, error: &Error) -> Self {
        let is_invalid = error.kind() != ErrorKind::Unsupported;
        Self { is_invalid, ..Self::new(name, Some(&error.to_string())) }
    }
}

impl Operator for Unsupported {
    fn name(&self) -> &str {
        &self.name
    }

    fn infer(&self, _: &Node<'_>) -> Result<Types> {
        Ok(Types::default())
    }

    // It may be, so it is never folded or merged.
    fn is_random(&self) -> bool {
        true
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        bail!(Unsupported, "it isn't supported")
    }
}
