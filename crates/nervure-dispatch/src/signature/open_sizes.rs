//! Evaluating a run's open sizes, to check a signature's guards and find its ports' shapes.

use nervure_compile::ROWS;
use nervure_exec::{Guard, GuardKind, SizeProgram, SizeProgramBuilder, Slot};
use nervure_tensor::{Error, NodeLabel, error};

use crate::signature::symbols::Symbols;
use crate::{InputView, SizeSource};

/// The guards of a signature, and the sizes that its ports have, as one program.
#[derive(Default)]
pub struct OpenSizes {
    sources: Vec<SizeSource>,
    program: SizeProgram,
    guards: Vec<Check>,
}

struct Check {
    condition: Slot,
    /// The error message and its two sizes. It is unset if another plan can serve a run that fails.
    message: Option<(&'static str, [Slot; 2])>,
    node: NodeLabel,
}

/// The values of one run's open sizes, and of the sizes that are computed from them.
#[derive(Clone, Debug, Default)]
pub struct SizeValues {
    /// The value of each symbol, by its number. The row count is taken as 1.
    pub(crate) symbols: Vec<i64>,
    pub(crate) values: Vec<i64>,
}

/// How a run's sizes suit a signature that has its types and ranks.
pub enum Fit<'a> {
    /// The signature's plans serve these sizes.
    Served,
    /// This node does something else for them, which takes another plan.
    Other(&'a NodeLabel),
    /// The model can't take them.
    Refused(Error),
}

impl OpenSizes {
    /// Adds the guards to `program`, which may compute other sizes already.
    pub(crate) fn new(symbols: &Symbols, mut program: SizeProgramBuilder) -> Self {
        let check = |Guard { condition, kind, node }| Check {
            condition: program.slot(&condition),
            message: match kind {
                GuardKind::Requirement(message, shown) => {
                    Some((message, shown.map(|size| program.slot(&size))))
                }
                GuardKind::Assumption => None,
            },
            node,
        };
        let guards = symbols.scope.guards().into_iter().map(check).collect();
        Self { sources: symbols.sources.clone(), program: program.finish(), guards }
    }

    /// The sizes that are open, apart from the rows of tiles.
    #[inline]
    pub fn sources(&self) -> &[SizeSource] {
        &self.sources
    }

    /// The first node that does something else for some sizes.
    pub fn first_assumption(&self) -> Option<&NodeLabel> {
        self.guards.iter().find(|guard| guard.message.is_none()).map(|guard| &guard.node)
    }

    /// Whether some inputs have the open sizes that were last evaluated.
    #[inline]
    pub fn is_unchanged<'a>(
        &self,
        size_values: &SizeValues,
        input: impl Fn(usize) -> InputView<'a>,
    ) -> bool {
        let mut sources = self.sources.iter().zip(size_values.symbols.iter().skip(ROWS + 1));
        sources.all(|(source, &earlier)| source.read(input(source.port)) == earlier)
    }

    /// Evaluates a run's sizes, and checks the guards in the graph's order. Only the first call,
    /// and a refusal, allocate.
    pub fn evaluate<'a>(
        &self,
        input: impl Fn(usize) -> InputView<'a>,
        size_values: &mut SizeValues,
    ) -> Fit<'_> {
        let SizeValues { symbols, values } = size_values;
        symbols.clear();
        let open = self.sources.iter().map(|source| source.read(input(source.port)));
        symbols.extend([1].into_iter().chain(open));
        self.program.run(symbols, values);
        match self.guards.iter().find(|guard| guard.condition.get(values) == 0) {
            None => Fit::Served,
            Some(Check { message: None, node, .. }) => Fit::Other(node),
            Some(Check { message: Some((template, shown)), node, .. }) => {
                let mut message = (*template).to_owned();
                for slot in shown {
                    message = message.replacen("{}", &slot.get(values).to_string(), 1);
                }
                Fit::Refused(error!(InvalidInput, "{message}").at(node))
            }
        }
    }
}
