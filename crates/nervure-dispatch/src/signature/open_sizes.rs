//! What a signature works out from a run's open sizes: whether it serves them, and its ports' shapes.

use nervure_tensor::NodeLabel;

use nervure_exec::{Guard, GuardKind, SizeProgram, SizeProgramBuilder, Slot};
use nervure_tensor::{Error, error};

use crate::InputView;
use crate::Site;
use crate::signature::symbols::Symbols;
use nervure_compile::ROWS;

/// The guards of a signature, and the sizes that its ports have, as one program.
#[derive(Default)]
pub struct OpenSizes {
    sites: Vec<Site>,
    program: SizeProgram,
    guards: Vec<Check>,
}

struct Check {
    condition: Slot,
    /// Unset if another plan can serve a run that fails it.
    complaint: Option<(&'static str, [Slot; 2])>,
    node: NodeLabel,
}

/// The open sizes of one run, and what follows from them.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    /// By number. The rows are 1.
    pub(crate) symbols: Vec<i64>,
    pub(crate) values: Vec<i64>,
}

/// How a run's sizes suit a signature that has its types and ranks.
pub enum Fit<'a> {
    /// It serves them.
    Served,
    /// This node does something else for them, which takes another plan.
    Other(&'a NodeLabel),
    /// The model can't take them.
    Refused(Error),
}

impl OpenSizes {
    /// `program` may have other sizes to work out already.
    pub(crate) fn new(symbols: &Symbols, mut program: SizeProgramBuilder) -> Self {
        let check = |Guard { condition, kind, node }| Check {
            condition: program.slot(&condition),
            complaint: match kind {
                GuardKind::Requirement(complaint, shown) => {
                    Some((complaint, shown.map(|size| program.slot(&size))))
                }
                GuardKind::Assumption => None,
            },
            node,
        };
        let guards = symbols.scope.guards().into_iter().map(check).collect();
        Self { sites: symbols.sites.clone(), program: program.finish(), guards }
    }

    /// The sizes that are open, apart from the rows of tiles.
    #[inline]
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The first node that does something else for some sizes.
    pub fn first_assumption(&self) -> Option<&NodeLabel> {
        self.guards.iter().find(|guard| guard.complaint.is_none()).map(|guard| &guard.node)
    }

    /// Whether some inputs have the sizes that were measured.
    #[inline]
    pub fn is_unchanged<'a>(
        &self,
        measured: &Measured,
        input: impl Fn(usize) -> InputView<'a>,
    ) -> bool {
        let mut sites = self.sites.iter().zip(measured.symbols.iter().skip(ROWS + 1));
        sites.all(|(site, &earlier)| site.read(input(site.port)) == earlier)
    }

    /// Measures a run, and checks the guards in the graph's order. Only the first call, and a
    /// refusal, allocate.
    pub fn measure<'a>(
        &self,
        input: impl Fn(usize) -> InputView<'a>,
        measured: &mut Measured,
    ) -> Fit<'_> {
        let Measured { symbols, values } = measured;
        symbols.clear();
        symbols.extend(
            [1].into_iter().chain(self.sites.iter().map(|site| site.read(input(site.port)))),
        );
        self.program.run(symbols, values);
        match self.guards.iter().find(|guard| guard.condition.get(values) == 0) {
            None => Fit::Served,
            Some(Check { complaint: None, node, .. }) => Fit::Other(node),
            Some(Check { complaint: Some((complaint, shown)), node, .. }) => {
                let fill = |text: String, slot: &Slot| {
                    text.replacen("{}", &slot.get(values).to_string(), 1)
                };
                let complaint = shown.iter().fold((*complaint).to_owned(), fill);
                Fit::Refused(error!(InvalidInput, "{complaint}").at(node))
            }
        }
    }
}
