//! The ways in which a model's inputs might be read as rows.

use nervure_graph::{Dim, Terminal};

/// How many of the model's named sizes are tried as the row count.
const MOST_NAMES_TRIED: usize = 3;

/// Each input's row axis, if it has one.
pub type Candidate = Vec<Option<usize>>;

/// The first open axis of every input, since files often name one size in several ways. After that,
/// each named size in turn, for models that put time before the batch, and the nameless ones, which
/// is what a size that depends on data is.
pub fn row_candidates(inputs: &[Terminal], decides_shape: &[bool]) -> Vec<Candidate> {
    let axes = |is_rows: &dyn Fn(&Dim) -> bool| -> Candidate {
        let axis = |input: &Terminal| {
            input.declared.dims.as_deref().unwrap_or(&[Dim::Unknown]).iter().position(is_rows)
        };
        inputs
            .iter()
            .zip(decides_shape)
            .map(|(input, &decides)| axis(input).filter(|_| !decides))
            .collect()
    };
    let mut sizes = Vec::new();
    for dim in inputs.iter().filter_map(|input| input.declared.dims.as_deref()).flatten() {
        if matches!(dim, Dim::Named { .. })
            && sizes.len() < MOST_NAMES_TRIED
            && !sizes.contains(&dim)
        {
            sizes.push(dim);
        }
    }
    sizes.push(&Dim::Unknown);
    let mut candidates = Vec::new();
    let by_size = sizes.iter().map(|&size| axes(&|dim| dim == size));
    for candidate in [axes(&|dim| dim.known().is_none())].into_iter().chain(by_size) {
        if candidate.iter().any(Option::is_some) && !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    candidates
}
