//! Class probabilities from those of each pair, by the second method of Wu, Lin and Weng (2004).

/// Each pair of classes, in the order that a model lists them.
pub fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| (i, j)))
}

/// Finds the distribution that best fits `wins`, the chance of the first class of each pair.
/// `scratch` holds `classes * (classes + 1)` elements.
pub fn couple(wins: impl Iterator<Item = f32>, scratch: &mut [f32], shares: &mut [f32]) {
    let classes = shares.len();
    scratch.fill(0.0);
    // The objective to minimise is the quadratic form of this matrix.
    let (form, slopes) = scratch.split_at_mut(classes * classes);
    for ((i, j), win) in pairs(classes).zip(wins) {
        let win = win.clamp(1e-7, 1.0 - 1e-7);
        let loss = 1.0 - win;
        form[i * classes + i] += loss * loss;
        form[j * classes + j] += win * win;
        form[i * classes + j] = -win * loss;
        form[j * classes + i] = -win * loss;
    }

    // The start, the tolerance and the bound are LIBSVM's, whose early stop shows in the result.
    shares.fill(1.0 / classes as f32);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    for _ in 0..100 {
        slopes
            .iter_mut()
            .zip(form.chunks(classes))
            .for_each(|(slope, row)| *slope = dot(row, shares));
        let mut objective = dot(slopes, shares);
        if slopes.iter().all(|slope| (slope - objective).abs() < 0.005 / classes as f32) {
            return;
        }
        for (class, row) in form.chunks(classes).enumerate() {
            let change = (objective - slopes[class]) / row[class];
            let total = 1.0 + change;
            shares[class] += change;
            objective = (objective + change * (change * row[class] + 2.0 * slopes[class]))
                / (total * total);
            slopes
                .iter_mut()
                .zip(row)
                .for_each(|(slope, entry)| *slope = (*slope + change * entry) / total);
            shares.iter_mut().for_each(|share| *share /= total);
        }
    }
}
