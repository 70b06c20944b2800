//! The ways in which a model's inputs might be read as rows.

use nervure_graph::{Dim, Terminal};

/// How many of the model's named sizes are tried as the row count.
const MAX_NAMES_TRIED: usize = 3;

/// Each input's row axis, if it has one.
pub type Candidate = Vec<Option<usize>>;

/// Lists the candidates in the order to try them. First comes the first open axis of every input,
/// since files often give one size several names. Then comes each named size, for models that put
/// time before the batch. Last come the unnamed sizes, such as those that depend on data.
pub fn row_candidates(inputs: &[Terminal], decides_shape: &[bool]) -> Vec<Candidate> {
    let axes = |is_rows: &dyn Fn(&Dim) -> bool| -> Candidate {
        let axis = |input: &Terminal| {
            input.declared.dims.as_deref().unwrap_or(&[Dim::Unknown]).iter().position(is_rows)
        };
        let inputs = inputs.iter().zip(decides_shape);
        inputs.map(|(input, &decides)| axis(input).filter(|_| !decides)).collect()
    };
    let mut sizes = Vec::new();
    for dim in inputs.iter().filter_map(|input| input.declared.dims.as_deref()).flatten() {
        let is_new_name = matches!(dim, Dim::Named { .. }) && !sizes.contains(&dim);
        if is_new_name && sizes.len() < MAX_NAMES_TRIED {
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
