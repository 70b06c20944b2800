//! One step of one row. The usual cells have fused kernels, and the others go gate by gate.

use nervure_kernels::flush::STATE;
use nervure_kernels::{Isa, gru, lstm, sequence};

use super::gate::Gate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Rnn,
    /// With `linear_before_reset`, the reset gate scales the hidden state after its matmul, not
    /// before.
    Gru {
        linear_before_reset: bool,
    },
    /// If `coupled`, the forget gate is 1 minus the input gate.
    Lstm {
        coupled: bool,
    },
}

impl Kind {
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The activations of one direction, unless others are listed.
    pub fn standard_activations(self) -> &'static [Gate] {
        match self {
            Self::Rnn => &[Gate::TANH],
            Self::Gru { .. } => &[Gate::SIGMOID, Gate::TANH],
            Self::Lstm { .. } => &[Gate::SIGMOID, Gate::TANH, Gate::TANH],
        }
    }
}

/// Computes one step. Its methods may overwrite the gates' terms that come from the hidden state.
#[derive(Clone)]
pub struct Cell {
    pub kind: Kind,
    pub isa: Isa,
    activations: Vec<Gate>,
    /// The input of each gate's activation is clamped to ± this.
    clip: f32,
    is_standard: bool,
}

impl Cell {
    pub fn new(kind: Kind, isa: Isa, activations: &[Gate], clip: f32) -> Self {
        let is_standard = activations == kind.standard_activations() && clip == f32::INFINITY;
        Self { kind, isa, activations: activations.into(), clip, is_standard }
    }

    /// The kernel that runs many steps of this cell, if it has one and there are no peepholes.
    pub fn in_sequence(&self) -> Option<sequence::Cell> {
        match self.kind {
            _ if !self.is_standard => None,
            Kind::Lstm { coupled: false } => Some(sequence::Cell::Lstm),
            Kind::Gru { linear_before_reset: true } => Some(sequence::Cell::Gru),
            _ => None,
        }
    }

    /// Adds the input's terms to some gates, and applies the activation numbered `which`.
    fn activate(&self, which: usize, from_input: &[f32], gates: &mut [f32]) {
        for (gate, term) in gates.iter_mut().zip(from_input) {
            *gate = (*gate + term).clamp(-self.clip, self.clip);
        }
        self.activations[which].apply(self.isa, gates);
    }

    pub fn rnn(&self, from_input: &[f32], from_hidden: &[f32], hidden: &mut [f32]) {
        hidden.copy_from_slice(from_hidden);
        self.activate(0, from_input, hidden);
        STATE.apply_in_place(hidden);
    }

    /// The gates are input, output, forget and cell. The first three have peepholes, if any do.
    pub fn lstm(
        &self,
        from_input: &[f32],
        gates: &mut [f32],
        peepholes: &[f32],
        [cell, hidden]: [&mut [f32]; 2],
    ) {
        let (units, coupled) = (hidden.len(), self.kind == Kind::Lstm { coupled: true });
        if self.is_standard && !coupled && peepholes.is_empty() {
            return lstm::cell(self.isa, from_input, gates, cell, hidden);
        }
        let open = |number: usize, which, gates: &mut [f32], cell: &[f32]| {
            let gate = &mut gates[number * units..][..units];
            let weights = peepholes.get(number * units..).unwrap_or_default();
            gate.iter_mut()
                .zip(weights.iter().zip(cell))
                .for_each(|(x, (weight, c))| *x += weight * c);
            self.activate(which, &from_input[number * units..], gate);
        };
        [(0, 0), (2, 0), (3, 1)]
            .into_iter()
            .for_each(|(number, which)| open(number, which, gates, cell));
        for (i, cell) in cell.iter_mut().enumerate() {
            let kept = if coupled { 1.0 - gates[i] } else { gates[2 * units + i] };
            *cell = STATE.of(kept * *cell + gates[i] * gates[3 * units + i]);
        }
        open(1, 0, gates, cell);
        hidden.copy_from_slice(cell);
        self.activations[2].apply(self.isa, hidden);
        hidden.iter_mut().zip(&gates[units..]).for_each(|(hidden, gate)| *hidden *= gate);
        STATE.apply_in_place(hidden);
    }

    /// A whole step of a GRU with `linear_before_reset`. The gates are update, reset and candidate.
    pub fn gru(&self, from_input: &[f32], gates: &mut [f32], hidden: &mut [f32]) {
        if self.is_standard {
            return gru::cell(self.isa, from_input, gates, hidden);
        }
        let units = hidden.len();
        let (gates, candidate) = gates.split_at_mut(2 * units);
        self.activate(0, &from_input[units..], &mut gates[units..]);
        candidate.iter_mut().zip(&gates[units..]).for_each(|(term, reset)| *term *= reset);
        self.gru_update(from_input, gates, candidate, hidden);
    }

    /// Writes the hidden state times the reset gate to `target`.
    pub fn gru_reset(
        &self,
        from_input: &[f32],
        gates: &mut [f32],
        hidden: &[f32],
        target: &mut [f32],
    ) {
        let units = hidden.len();
        let (from_input, gate) = (&from_input[units..][..units], &mut gates[units..][..units]);
        if self.is_standard {
            return gru::reset(self.isa, [from_input, gate], hidden, target);
        }
        self.activate(0, from_input, gate);
        target.iter_mut().zip(hidden.iter().zip(gate)).for_each(|(y, (x, reset))| *y = x * *reset);
    }

    /// Ends a step, given the candidate's term from the hidden state with the reset applied.
    pub fn gru_update(
        &self,
        from_input: &[f32],
        gates: &mut [f32],
        candidate: &mut [f32],
        hidden: &mut [f32],
    ) {
        let units = hidden.len();
        let update = &mut gates[..units];
        let terms = [&from_input[..units], &from_input[2 * units..]];
        if self.is_standard {
            return gru::update(self.isa, [terms[0], update], [terms[1], candidate], hidden);
        }
        self.activate(0, terms[0], update);
        self.activate(1, terms[1], candidate);
        for (hidden, (&kept, &candidate)) in hidden.iter_mut().zip(update.iter().zip(&*candidate)) {
            *hidden = STATE.of((1.0 - kept) * candidate + kept * *hidden);
        }
    }
}
