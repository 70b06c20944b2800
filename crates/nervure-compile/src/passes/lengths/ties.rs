//! Finding the lengths that an operator needs to be equal.
//!
//! Inference lets two open sizes pass for each other. So it is asked again with numbers, of which
//! some are changed, to see which can't change alone.

use nervure_graph::{Dim, Followed, Graph, Int, OpId, TensorId, TensorType};

use super::{Proof, named_axes};
use crate::lengths::Lengths;

/// More equal lengths than this, in one operator that ties some, are all tied.
const MOST_TOLD_APART: usize = 6;

/// What inference knows of an operator's inputs.
struct Facts(Vec<(TensorId, TensorType, Option<Followed>)>);

impl Facts {
    fn of(graph: &Graph, op: OpId) -> Self {
        let facts =
            |&own| Some((own, graph.get::<TensorType>(own)?.clone(), graph.get(own).cloned()));
        Self(graph.inputs(op).iter().flatten().filter_map(facts).collect())
    }

    fn dims(&self) -> impl Iterator<Item = Dim> {
        self.0.iter().flat_map(|(_, ty, followed)| {
            let values = followed.iter().flat_map(|own| &own.0).filter_map(Int::to_dim);
            ty.dims.iter().cloned().chain(values)
        })
    }

    /// Puts them in the graph, with each length as `dim` says.
    fn write(&self, graph: &mut Graph, dim: impl Fn(usize) -> Dim) {
        let changed = |own: &Dim| match Lengths::in_dim(own) {
            Some((length, factor)) => Dim::product([&dim(length), &factor.into()]),
            None => own.clone(),
        };
        let value = |own: &Int| match own {
            Int::Size(own) => changed(own).into(),
            known => known.clone(),
        };
        for (tensor, ty, followed) in &self.0 {
            graph.set(*tensor, TensorType::new(ty.dtype, ty.dims.iter().map(changed)));
            if let Some(Followed(values)) = followed {
                graph.set(*tensor, Followed(values.iter().map(value).collect()));
            }
        }
    }
}

/// What an operator makes of one of its inputs' lengths.
#[derive(Clone, Copy)]
struct Outcome {
    source: usize,
    result: usize,
    /// Its axis in the first output.
    axis: Option<usize>,
    /// Whether the result is only the input's own length, of which the source is the unit.
    is_multiple: bool,
}

impl Proof<'_> {
    /// Ties the lengths that an operator needs to be equal, and gives those one name in its inputs.
    /// The error is a length that it needs to be something else.
    pub(super) fn tie(&mut self, op: OpId) -> Result<(), usize> {
        let facts = Facts::of(self.graph, op);
        let lengths = Vec::from_iter(facts.dims().filter_map(|own| Some(Lengths::in_dim(&own)?.0)));
        while !lengths.is_empty() {
            facts.write(self.graph, |length| self.lengths.dim(length));
            let outcomes = self.outcomes(op);
            let derived =
                Vec::from_iter(outcomes.iter().copied().filter(|own| own.result != own.source));
            let name = |length| self.lengths.name(length);
            let units = derived.iter().map(|own| own.source);
            let mut stuck = Vec::from_iter(lengths.iter().copied().chain(units).map(name));
            // A length that is tied to a result follows that, unless it is that result's source too.
            stuck
                .retain(|&own| derived.iter().all(|it| name(it.result) != own || it.source == own));
            stuck.sort_unstable();
            stuck.dedup();
            stuck.retain(|&own| !self.lets_change(op, &facts, &derived, &[own]));
            let Some(&first) = stuck.first() else { break };

            let follows = |own: &Outcome, lengths: &mut Lengths| {
                let mut alike = derived.iter().filter(|it| it.axis == own.axis && !it.is_multiple);
                stuck.contains(&own.result) && alike.any(|it| lengths.tie(own.result, it.result))
            };
            let followers = outcomes.iter().filter(|own| follows(own, self.lengths)).count();
            if followers == 0 && !self.tie_equals(op, &facts, &derived, first, &stuck) {
                return Err(first);
            }
        }
        Ok(())
    }

    fn outcomes(&mut self, op: OpId) -> Vec<Outcome> {
        let (operator, node, mut outcomes) =
            (self.graph.operator(op), self.graph.node(op), Vec::new());
        for position in 0..node.input_count() {
            for (axis, length) in node.optional(position).map(named_axes).unwrap_or_default().0 {
                let Some(margin) = operator.margin(&node, position, axis, 0) else { continue };
                let Some([source, whole]) = self.lengths.divided(length, margin.multiple) else {
                    continue;
                };
                let made = super::result_of(self.lengths, &node, (position, source), margin);
                let outcome =
                    |result| Outcome { source, result, axis: margin.axis, is_multiple: false };
                outcomes.extend(made.map(outcome));
                if margin.multiple > 1 {
                    outcomes.push(Outcome { is_multiple: true, ..outcome(whole) });
                }
            }
        }
        let name = |length| self.lengths.name(length);
        let named = |own: Outcome| match own.source == own.result {
            true => Outcome { source: name(own.source), result: name(own.result), ..own },
            false => Outcome { source: name(own.source), ..own },
        };
        outcomes.into_iter().map(named).collect()
    }

    /// Ties `first` to the fewest of the others that it can change with. Says whether there are any.
    fn tie_equals(
        &mut self,
        op: OpId,
        facts: &Facts,
        derived: &[Outcome],
        first: usize,
        stuck: &[usize],
    ) -> bool {
        let is_equal = |&&own: &&usize| self.lengths.size(own) == self.lengths.size(first);
        let equals = Vec::from_iter(stuck.iter().filter(is_equal).copied());
        let subset = |bits: u32| {
            Vec::from_iter(
                (0..).zip(&equals).filter(|own| bits >> own.0 & 1 == 1).map(|own| *own.1),
            )
        };
        let mut choices = match equals.len() {
            count @ ..=MOST_TOLD_APART => Vec::from_iter((3..1 << count).step_by(2).map(subset)),
            _ => vec![equals.clone()],
        };
        choices.sort_by_key(Vec::len);
        let chosen = choices.iter().find(|own| self.lets_change(op, facts, derived, own));
        chosen.into_iter().flatten().filter(|&&own| self.lengths.tie(first, own)).count() > 0
    }

    /// Whether an operator takes its inputs when some equal lengths outgrow all of their other sizes.
    fn lets_change(
        &mut self,
        op: OpId,
        facts: &Facts,
        derived: &[Outcome],
        changed: &[usize],
    ) -> bool {
        let lengths = &*self.lengths;
        let now = |dim: Dim| Lengths::in_dim(&dim).map_or(dim.least(), |own| lengths.size(own.0));
        let shapes = facts.0.iter().flat_map(|own| own.1.dims.iter().cloned());
        let large = shapes.map(now).fold(lengths.size(changed[0]), usize::max) + 2;
        let free = |own| if changed.contains(&own) { large } else { lengths.size(own) };
        let size = |length| {
            let name = lengths.name(length);
            match derived.iter().find(|own| lengths.name(own.result) == name && own.source != name)
            {
                Some(own) => lengths.size_from(own.result, free),
                None => free(name),
            }
        };
        facts.write(self.graph, |length| size(length).into());
        let is_taken = self.graph.operator(op).infer(&self.graph.node(op)).is_ok();
        facts.write(self.graph, |length| lengths.dim(length));
        is_taken
    }
}
