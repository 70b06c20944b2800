//! The world of one model, and the ways to read it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bevy_ecs::prelude::*;
use bevy_ecs::storage::SparseSetIndex;
use bytemuck::TransparentWrapper;
use nervure_exec::{Size, SizeList};
use nervure_tensor::{DType, NodeLabel, Result, Tensor, error};

use crate::operators::operator::{ErasedOperator, OperatorVtable};
use crate::structure::components::Owner;
use crate::{
    AnyOperator, Bodies, Body, Constant, Dim, Id, Inputs, Names, Node, Notes, OpId, Operator,
    Origin, Outputs, Recipe, Sizes, Subgraph, SubgraphId, TensorId, TensorType, Uses,
};

/// A model's subgraphs, operators and tensors, as the entities of a private world.
///
/// A clone has the same ids and entities. Methods that take an id panic if it comes from an
/// unrelated graph, or its entity has been removed.
#[derive(TransparentWrapper)]
#[repr(transparent)]
pub struct Graph {
    pub(crate) world: World,
}

/// What is known of the model as a whole.
#[derive(Resource, Clone, Default)]
pub(crate) struct ModelInfo {
    /// How many ids have been made, here or before it was cloned.
    pub serial_count: u32,
    pub subgraphs: Vec<SubgraphId>,
    pub model_notes: Notes,
    pub data_files: Arc<[PathBuf]>,
    /// For each component that a user wants kept, a function that copies it to another world.
    pub component_copiers: Vec<fn(EntityRef<'_>, &mut EntityWorldMut<'_>)>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::with_info(ModelInfo::default())
    }
}

impl Graph {
    pub(crate) fn with_info(info: ModelInfo) -> Self {
        let mut world = World::new();
        world.insert_resource(info);
        Self { world }
    }

    /// The world, for queries.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// The world, for systems and for components of your own. Change structure through the editor.
    pub fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    /// The subgraphs, in the file's order.
    pub fn subgraphs(&self) -> &[SubgraphId] {
        &self.world.resource::<ModelInfo>().subgraphs
    }

    /// What a subgraph holds.
    pub fn subgraph(&self, id: SubgraphId) -> &Subgraph {
        self.component(id)
    }

    /// The subgraph that a run enters.
    ///
    /// # Panics
    ///
    /// If there is no subgraph.
    pub fn main(&self) -> &Subgraph {
        self.subgraph(self.subgraphs()[0])
    }

    /// Finds a tensor of the main subgraph by name. The names of inputs and outputs take priority.
    pub fn tensor(&self, name: &str) -> Result<TensorId> {
        let main = self.main();
        let has_name = |names: &[Arc<str>]| names.iter().any(|other| **other == *name);
        let port = main.inputs().iter().chain(main.outputs()).find(|port| has_name(&port.names));
        let inner = || main.tensors().find(|&tensor| has_name(self.names(tensor)));
        let found = port.map(|port| port.tensor).or_else(inner);
        found.ok_or_else(|| error!(UnknownKey, "there is no tensor `{name}`"))
    }

    /// Each operator of the main subgraph that has a component, oldest first.
    pub fn each<C: Component>(&self) -> impl Iterator<Item = (OpId, &C)> {
        self.main().operators().filter_map(|op| Some((op, self.get_trusted(op)?)))
    }

    /// The subgraph that a tensor or an operator belongs to.
    pub fn owner(&self, member: impl Id) -> SubgraphId {
        self.component::<Owner>(member).0
    }

    /// The nested subgraphs that an operator runs.
    pub fn bodies(&self, op: OpId) -> &[Body] {
        self.get::<Bodies>(op).map_or(&[], |bodies| bodies)
    }

    /// The main subgraph, and those that its operators run, directly or not.
    pub fn reachable_subgraphs(&self) -> Vec<SubgraphId> {
        let (mut reached, mut next) = (self.subgraphs()[..1].to_vec(), 0);
        while let Some(&id) = reached.get(next) {
            let bodies = self.subgraph(id).operators().flat_map(|op| self.bodies(op));
            reached.extend(bodies.map(|body| self.subgraphs()[body.subgraph]));
            next += 1;
        }
        reached
    }

    /// A constant's value. If it is deferred this calls its maker, and an error names the constant.
    pub fn value(&self, tensor: TensorId) -> Result<Arc<Tensor>> {
        let constant = self.get::<Constant>(tensor);
        let constant = constant.ok_or_else(|| {
            error!(InvalidInput, "tensor {} isn't a constant", self.describe_tensor(tensor))
        })?;
        constant.value().map_err(|error| {
            error.context(format_args!("constant {}", self.describe_tensor(tensor)))
        })
    }

    /// What the file said of the model as a whole.
    #[doc(hidden)]
    pub fn model_notes(&self) -> &Notes {
        &self.world.resource::<ModelInfo>().model_notes
    }

    #[doc(hidden)]
    pub fn set_model_notes(&mut self, notes: Notes) {
        self.world.resource_mut::<ModelInfo>().model_notes = notes;
    }

    /// The files of external data that it was read with. Its deferred constants still need them.
    pub fn data_files(&self) -> &[PathBuf] {
        &self.world.resource::<ModelInfo>().data_files
    }

    #[doc(hidden)]
    pub fn set_data_files(&mut self, files: Vec<PathBuf>) {
        self.world.resource_mut::<ModelInfo>().data_files = files.into();
    }

    /// A subgraph's operators, by the name of their type.
    pub fn operators_by_type(&self, subgraph: SubgraphId) -> BTreeMap<&str, Vec<OpId>> {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for op in self.subgraph(subgraph).operators() {
            by_type.entry(self.type_name(op)).or_default().push(op);
        }
        by_type
    }

    /// A bound on every [`Id::serial`], for tables indexed by it.
    #[doc(hidden)]
    pub fn serial_count(&self) -> usize {
        self.world.resource::<ModelInfo>().serial_count as usize
    }

    /// Whether the entity is still there.
    pub fn contains(&self, id: impl Id) -> bool {
        self.entity_of(id).is_some()
    }

    /// A component of a tensor, an operator or a subgraph.
    pub fn get<C: Component>(&self, id: impl Id) -> Option<&C> {
        self.entity_of(id)?.get()
    }

    /// An id's entity, unless that has been removed or the id is of an unrelated graph.
    pub(crate) fn entity_of<I: Id>(&self, id: I) -> Option<EntityRef<'_>> {
        let is_ours = |entity: &EntityRef<'_>| {
            id.creator() == self.number() || entity.get::<I>() == Some(&id)
        };
        self.world.get_entity(id.entity()).ok().filter(is_ours)
    }

    /// Marks the ids that this graph makes. Each clone has a number of its own.
    pub(crate) fn number(&self) -> u32 {
        self.world.id().sparse_set_index() as u32
    }

    /// A component, without checking the id, which must have been read from this graph.
    pub(crate) fn get_trusted<C: Component>(&self, id: impl Id) -> Option<&C> {
        self.world.get(id.entity())
    }

    pub(crate) fn component<C: Component>(&self, id: impl Id) -> &C {
        self.get(id).expect("the id belongs to this graph")
    }

    /// An operator as a trait object. [`Self::get`] gives it as a concrete type.
    pub fn operator(&self, op: OpId) -> &dyn Operator {
        self.erased(op)
    }

    pub(crate) fn erased(&self, op: OpId) -> &dyn ErasedOperator {
        let entity = self.entity_of(op).expect("the id belongs to this graph");
        entity.get::<OperatorVtable>().expect("an operator has one").get(entity)
    }

    /// A copy of an operator, whatever its type.
    #[doc(hidden)]
    pub fn clone_operator(&self, op: OpId) -> AnyOperator {
        self.erased(op).duplicate()
    }

    /// The operators of every subgraph.
    #[doc(hidden)]
    pub fn all_operators(&self) -> impl Iterator<Item = OpId> {
        self.subgraphs().iter().flat_map(|&id| self.subgraph(id).operators())
    }

    /// Whether a tensor is a constant, deferred or not.
    #[doc(hidden)]
    pub fn is_constant(&self, tensor: TensorId) -> bool {
        self.get::<Constant>(tensor).is_some()
    }

    /// The name of an operator's type: its registry key, or [`Operator::name`] if a pass made it.
    pub fn type_name(&self, op: OpId) -> &str {
        self.get::<Recipe>(op).map_or_else(|| self.operator(op).name(), Recipe::key)
    }

    /// Whether two operators have the same type and attributes.
    pub fn same_operator(&self, a: OpId, b: OpId) -> bool {
        self.erased(a).equals(self.erased(b))
    }

    /// An operator with its operands, as [`Operator::infer`] sees it.
    pub fn node(&self, op: OpId) -> Node<'_> {
        Node::new(self, op)
    }

    /// What an operator reads.
    pub fn inputs(&self, op: OpId) -> &Inputs {
        self.component(op)
    }

    /// What an operator writes.
    pub fn outputs(&self, op: OpId) -> &Outputs {
        self.component(op)
    }

    /// Where a tensor comes from and goes.
    pub fn uses(&self, tensor: TensorId) -> &Uses {
        self.component(tensor)
    }

    /// What a tensor is called.
    pub fn names(&self, tensor: TensorId) -> &Names {
        self.component(tensor)
    }

    /// A tensor's element type and shape, which must be known by now. While a plan is compiled,
    /// this [pins](Size::pin) any open size.
    pub fn known_type(&self, tensor: TensorId) -> Result<(DType, Sizes)> {
        self.open_type(tensor).map(|(dtype, sizes)| (dtype, sizes.iter().map(Size::pin).collect()))
    }

    /// A tensor's element type and shape, with any open sizes left as expressions.
    #[doc(hidden)]
    pub fn open_type(&self, tensor: TensorId) -> Result<(DType, SizeList)> {
        let is_exact = |ty: &&TensorType| {
            ty.dims.iter().all(|dim| matches!(dim, Dim::Known(_) | Dim::Open(_)))
        };
        let exact = self.get::<TensorType>(tensor).filter(is_exact);
        exact.and_then(|ty| Some((ty.dtype, ty.open_sizes()?))).ok_or_else(|| {
            let tensor = self.describe_tensor(tensor);
            error!(
                Unsupported,
                "the shape of tensor {tensor} depends on values computed during the run"
            )
        })
    }

    /// The operator that writes the input at `position` of `op`, if it has no other output and only
    /// `op` reads that. This is when the two may be fused.
    pub fn sole_source(&self, op: OpId, position: usize) -> Option<OpId> {
        let uses = self.uses((*self.inputs(op).get(position)?)?);
        let is_private = !uses.is_output() && uses.readers().all(|(reader, _)| reader == op);
        uses.producer().filter(|&source| is_private && self.outputs(source).len() == 1)
    }

    /// Names an operator for a message, as in ``Gemm (node 4 `fc1`)``.
    pub fn describe(&self, op: OpId) -> String {
        self.label(op).to_string()
    }

    /// What errors and profiles call an operator.
    pub fn label(&self, op: OpId) -> NodeLabel {
        let origin = self.component::<Origin>(op);
        NodeLabel::new(self.operator(op).name(), &origin.file_nodes, &origin.ids)
    }

    /// The operators that an error or a profile refers to, if the model was compiled from this
    /// graph or from a clone of it.
    pub fn operators_at(&self, label: &NodeLabel) -> impl Iterator<Item = OpId> {
        let has_id = |origin: &Origin| origin.ids.iter().any(|id| label.ids().contains(id));
        self.all_operators().filter(move |&op| has_id(self.component(op)))
    }

    /// Names a tensor for a message.
    pub fn describe_tensor(&self, tensor: TensorId) -> String {
        let outputs = self.main().outputs().iter().filter(|output| output.tensor == tensor);
        let mut names = self.names(tensor).iter().chain(outputs.flat_map(|output| &output.names));
        names.next().map_or_else(|| format!("{tensor:?}"), |name| format!("`{name}`"))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
