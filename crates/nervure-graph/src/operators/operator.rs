//! What an operator type must say about itself.

use std::any::{Any, TypeId};
use std::fmt::Debug;
use std::sync::Arc;

use bevy_ecs::component::ComponentId;
use bevy_ecs::prelude::*;
use bevy_ecs::ptr::OwningPtr;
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

    /// Adds the steps that compute it. Reading an open size as a plain number, as
    /// [`View::shape`](crate::View::shape) does, makes each value of it need a plan of its own.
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

    /// Whether it may get a row axis that none of its data inputs has, by repeating their values.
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

/// Has the compiler widen an operator's `f16` and `bf16` inputs to `f32`, and round its results
/// back. Put `#[require(ComputesInF32)]` on the operator's type.
#[derive(Component, Clone, Copy, Debug, Default)]
#[component(storage = "SparseSet")]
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
    /// The elements are needed during a run.
    Data,
    /// The elements are needed before a run, since they decide the shape of an output.
    Shape,
    /// Only the type and the shape are needed.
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
#[component(storage = "SparseSet")]
pub struct RowAxis {
    /// The axis whose size is a multiple of the row count.
    pub axis: usize,
    /// How many neighbours along it belong to one row.
    pub inner: usize,
}

impl RowAxis {
    /// Moves the rows to another axis.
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

    /// Wraps an operator with a vtable, which must be that of `T`.
    pub(crate) fn with_vtable<T: Component>(operator: T, vtable: OperatorVtable) -> Self {
        Self(Box::new(move |entity| {
            let id = entity.world_scope(World::register_component::<T>);
            // SAFETY: the id is that of `T` in the entity's world.
            #[allow(unsafe_code)]
            OwningPtr::make(operator, |operator| unsafe { vtable.attach(entity, id, operator) });
        }))
    }

    pub(crate) fn attach(self, entity: &mut EntityWorldMut<'_>) {
        (self.0)(entity);
    }
}

impl<T: Operator + Component + Clone + PartialEq> From<T> for AnyOperator {
    fn from(operator: T) -> Self {
        Self::with_vtable(operator, OperatorVtable::of::<T>())
    }
}

/// A copy of an operator, to tell later whether it has been changed.
pub(crate) type Snapshot = Box<dyn ErasedOperator>;

/// What the graph does with an operator whose type it doesn't know.
pub(crate) trait ErasedOperator: Operator + Any {
    fn equals(&self, other: &dyn Any) -> bool;
    fn duplicate(&self) -> AnyOperator;
    fn snapshot(&self) -> Snapshot;
}

impl<T: Operator + Component + Clone + PartialEq> ErasedOperator for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn duplicate(&self) -> AnyOperator {
        self.clone().into()
    }

    fn snapshot(&self) -> Snapshot {
        Box::new(self.clone())
    }
}

/// Functions that reach an entity's operator component without knowing its type.
///
/// It attaches and detaches the component by id. Bevy's typed `insert` and `remove` would be
/// compiled again for each operator type, and would be about a fifth of the code in `nervure-ops`.
#[derive(Component, Clone, Copy)]
#[component(storage = "SparseSet")]
pub(crate) struct OperatorVtable {
    find: fn(EntityRef<'_>) -> Option<&dyn ErasedOperator>,
    component: TypeId,
}

impl OperatorVtable {
    fn of<T: ErasedOperator + Component>() -> Self {
        fn find<T: ErasedOperator + Component>(
            entity: EntityRef<'_>,
        ) -> Option<&dyn ErasedOperator> {
            Some(entity.get::<T>()?)
        }
        Self { find: find::<T>, component: TypeId::of::<T>() }
    }

    pub fn get(self, entity: EntityRef<'_>) -> &dyn ErasedOperator {
        (self.find)(entity).expect("only the editor replaces an operator")
    }

    pub fn is_attached(self, entity: EntityRef<'_>) -> bool {
        entity.contains_type_id(self.component)
    }

    /// Inserts an operator, the components that it requires, and this vtable.
    ///
    /// # Safety
    ///
    /// `operator` must point to a value of the component that has this id in the entity's world.
    #[allow(unsafe_code)]
    unsafe fn attach(
        self,
        entity: &mut EntityWorldMut<'_>,
        id: ComponentId,
        operator: OwningPtr<'_>,
    ) {
        let ids = [id, entity.world_scope(World::register_component::<Self>)];
        OwningPtr::make(self, |vtable| {
            // SAFETY: the caller vouches for the first pointer, and the second is to a `Self`.
            unsafe { entity.insert_by_ids(&ids, [operator, vtable].into_iter()) };
        });
    }

    /// Removes the operator, the components that it requires, and its recipe.
    pub fn detach(self, entity: &mut EntityWorldMut<'_>) {
        let components = entity.world().components();
        let id = components.get_valid_id(self.component).expect("the operator was attached");
        let info = components.get_info(id).expect("a valid id has a description");
        let ids = info.required_components().iter_ids().chain([id]);
        let ids = ids.chain(components.get_valid_id(TypeId::of::<crate::Recipe>()));
        entity.remove_by_ids(&SmallVec::<[_; 6]>::from_iter(ids));
    }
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

    // An unknown operator may be random, so it is never folded or merged.
    fn is_random(&self) -> bool {
        true
    }

    fn lower(&self, _: &mut Lowering<'_>) -> Result<()> {
        bail!(Unsupported, "it isn't supported")
    }
}
