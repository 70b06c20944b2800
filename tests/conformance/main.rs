//! ONNX's own operator tests, as `tests/conformance/onnx_cases.py` writes them to `NERVURE_ONNX_CASES`.
//!
//! A case in `known-failures.txt` must fail in the way that it says. Any other must pass, optimised
//! or not, with the same bits on every instruction set, and when it is lifted to many rows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Failed, Trial};
use nervure::{DType, ErrorKind, InstructionSet, Options, Outputs, TensorView};
use nervure_tests::lifting::check_lifting;
use nervure_tests::numbers;
use nervure_tests::onnx::case_values;
use nervure_tests::skips::{Skipped, Skips};

type Check = fn(&Path) -> Result<(), Failed>;

fn main() {
    let trials = match std::env::var_os("NERVURE_ONNX_CASES") {
        Some(folder) => trials(folder.as_ref()),
        None => vec![Trial::test("needs_NERVURE_ONNX_CASES", || Ok(())).with_ignored_flag(true)],
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trials(folder: &Path) -> Vec<Trial> {
    let lines = include_str!("known-failures.txt").lines();
    let known: HashMap<_, _> = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| match line.split_once(' ') {
            Some(("refused", name)) => (name, is_refused as Check),
            Some(("rounding", name)) => (name, misses_by_rounding as Check),
            _ => panic!("the line {line:?} names no kind of failure"),
        })
        .collect();
    assert!(known.keys().all(|name| folder.join(name).exists()), "a listed case doesn't exist");
    let mut cases: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    let trials = |case: PathBuf| {
        static SKIPS: Skips = Skips::expecting(452);
        let name = case.file_name().unwrap().to_string_lossy().into_owned();
        let (failure, lifted) = (known.get(name.as_str()).copied(), case.clone());
        let lifted = failure
            .is_none()
            .then(|| SKIPS.trial(format!("lifted::{name}"), move || lifts(&lifted)));
        [Trial::test(name, move || failure.unwrap_or(passes)(&case))].into_iter().chain(lifted)
    };
    cases.into_iter().flat_map(trials).collect()
}

fn run(case: &Path, options: Options) -> nervure::Result<Outputs> {
    let model = options.load(case.join("model.onnx"))?;
    model.session().run(case_values(case, "input_")?).cloned()
}

fn is_refused(case: &Path) -> Result<(), Failed> {
    match run(case, Options::new()) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
        Err(error) => Err(format!("it fails for another reason: {error:?}").into()),
        Ok(_) => Err("it is listed as a known failure, but it runs".into()),
    }
}

/// It misses the case's bound, but by no more than the rounding of its largest numbers.
fn misses_by_rounding(case: &Path) -> Result<(), Failed> {
    if passes(case).is_ok() {
        return Err("it is listed as a known failure, but it passes".into());
    }
    for (actual, expected) in run(case, Options::new())?.values().zip(case_values(case, "output_")?)
    {
        let largest = numbers(expected.view()).into_iter().map(f64::abs).fold(1.0, f64::max);
        compare(
            actual.view(),
            expected.view(),
            Some([0.0, 2.0 * f64::from(f32::EPSILON) * largest]),
        )?;
    }
    Ok(())
}

fn passes(case: &Path) -> Result<(), Failed> {
    let facts: serde_json::Value = serde_json::from_slice(&std::fs::read(case.join("case.json"))?)?;
    let tolerance = (facts["is_random"] == false)
        .then(|| ["rtol", "atol"].map(|key| facts[key].as_f64().unwrap()));
    let (outputs, expected) = (run(case, Options::new())?, case_values(case, "output_")?);
    if outputs.len() != expected.len() {
        return Err(format!("{} outputs, not {}", outputs.len(), expected.len()).into());
    }
    for ((port, actual), expected) in outputs.items().zip(&expected) {
        compare(actual.view(), expected.view(), tolerance)
            .map_err(|fault| format!("{port}: {fault}"))?;
    }
    let others = InstructionSet::available().skip(1).map(|set| Options::new().simd(set));
    for options in others.chain([Options::new().optimize(false)]) {
        for (other, first) in run(case, options.clone())?.values().zip(outputs.values()) {
            let same = compare(other.view(), first.view(), Some([0.0; 2]));
            same.map_err(|fault| format!("with {options:?}: {fault}"))?;
        }
    }
    Ok(())
}

fn lifts(case: &Path) -> Result<(), Skipped> {
    let graph = Options::new().read(case.join("model.onnx")).unwrap();
    check_lifting(&graph, &case_values(case, "input_").unwrap())
}

/// With no tolerance, as for a random value, only the type and the shape are compared.
fn compare(
    actual: TensorView<'_>,
    expected: TensorView<'_>,
    tolerance: Option<[f64; 2]>,
) -> Result<(), String> {
    let mismatch = || Err(format!("{actual:?} isn't {expected:?}"));
    if let (Ok(actual), Ok(expected)) = (actual.items(), expected.items()) {
        if actual.clone().count() != expected.clone().count() {
            return mismatch();
        }
        return actual.zip(expected).try_for_each(|(a, b)| compare(a, b, tolerance));
    }
    let dtype = actual.dtype();
    if (dtype, actual.shape()) != (expected.dtype(), expected.shape()) {
        return mismatch();
    }
    let Some([mut relative, absolute]) = tolerance.filter(|_| actual != expected) else {
        return Ok(());
    };
    if dtype.is_integer() || matches!(dtype, DType::Text | DType::Bool) {
        return mismatch();
    }
    if dtype == DType::BF16 && relative > 0.0 {
        // As in ONNX's own runner, since one unit in the last place is more than the stated bound.
        relative = relative.max(1.0 / 64.0);
    }
    for (position, (a, b)) in numbers(actual).into_iter().zip(numbers(expected)).enumerate() {
        let is_close = b.is_finite() && (a - b).abs() <= absolute + relative * b.abs();
        if !(is_close || a == b || (a.is_nan() && b.is_nan())) {
            return Err(format!(
                "element {position} of {dtype}{:?} is {a}, not {b}",
                actual.shape()
            ));
        }
    }
    Ok(())
}
