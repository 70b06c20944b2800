//! The random operators within real policies.

use nervure::graph::Builder;
use nervure::{Options, Tensor};
use nervure_tests::corpus::{Case, pick_rows};
use nervure_tests::numbers;

const ROWS: usize = 500;
const RUNS: usize = 20;

/// Each random operator's samples follow its distribution, and a masked action is never drawn.
pub fn draws_fairly(case: &Case) {
    let mut g = Builder::edit(Options::new().read(case.model()).unwrap());
    let random: Vec<_> = g.main().operators().filter(|&op| g.operator(op).is_random()).collect();
    if random.is_empty() {
        return;
    }
    let first_added = g.main().outputs().len();
    for &op in &random {
        for tensor in [g.inputs(op)[0], g.outputs(op)[0]] {
            g.output(None, tensor.unwrap()).unwrap();
        }
    }
    let model = Options::new().compile(g.clone()).unwrap();
    let mut inputs = case.inputs();
    let mut mask = Vec::new();
    for (name, value) in &mut inputs {
        if name == "action_masks" {
            // Every branch has two actions or more, so each keeps one.
            mask = (0..value.shape()[1]).map(|action| (action % 2) as f32).collect();
            *value = Tensor::from_slice(&[1, mask.len()], &mask).unwrap();
        }
        *value = pick_rows(
            value,
            model.input(&*name).unwrap().shape().unwrap(),
            std::iter::repeat_n(0, ROWS),
        );
    }

    let mut session = model.session();
    let runs: Vec<_> = (0..RUNS).map(|_| session.run(&inputs).unwrap().clone()).collect();
    let mut masks = &mask[..];
    for (number, &op) in random.iter().enumerate() {
        let (source, drawn) = (&runs[0][first_added + 2 * number], first_added + 2 * number + 1);
        let samples: Vec<_> =
            runs.iter().flat_map(|outputs| numbers(outputs[drawn].view())).collect();
        match g.type_name(op) {
            "Multinomial" => {
                let scores = &numbers(source.view())[..source.shape()[1]];
                assert_follows_scores(&samples, scores);
                let mask = masks.split_off(..scores.len()).unwrap_or_default();
                assert!(samples.iter().all(|&class| mask.get(class as usize) != Some(&0.0)));
            }
            "RandomNormalLike" => assert_standard_normal(samples),
            other => panic!("{other} has no test"),
        }
    }
}

fn assert_follows_scores(samples: &[f64], scores: &[f64]) {
    let most = scores.iter().copied().fold(f64::MIN, f64::max);
    let (total, draws) =
        (scores.iter().map(|score| (score - most).exp()).sum::<f64>(), samples.len() as f64);
    for (class, score) in scores.iter().enumerate() {
        let (chance, count) = (
            (score - most).exp() / total,
            samples.iter().filter(|&&sample| sample == class as f64).count(),
        );
        let deviation = (draws * chance * (1.0 - chance)).sqrt();
        assert!(
            (count as f64 - draws * chance).abs() <= 5.0 * deviation + 1.0,
            "class {class}, at {chance}: {count} of {draws}"
        );
    }
}

/// The Kolmogorov-Smirnov test, at a significance of 0.1%.
fn assert_standard_normal(mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let count = samples.len() as f64;
    let gap = |(rank, &sample): (usize, &f64)| {
        (0.5 * libm::erfc(-sample / 2f64.sqrt()) - rank as f64 / count).abs()
    };
    let largest = samples.iter().enumerate().map(gap).fold(0.0, f64::max);
    assert!(largest * count.sqrt() < 1.95, "the distributions are {largest} apart");
}
