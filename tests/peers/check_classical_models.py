"""Fits scikit-learn's estimators, exports them, and holds Nervure's outputs to ONNX Runtime's."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from peer import check_all, compare, run_nervure, run_peer
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    decomposition,
    ensemble,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 5)).astype(np.float32)
SCORE = X @ RANDOM.normal(size=5) + np.sin(3 * X[:, 0])
THIRDS = np.digitize(SCORE, np.quantile(SCORE, [1 / 3, 2 / 3]))
KERNELS = ("linear", "poly", "rbf", "sigmoid")


def classifiers() -> Iterator[Any]:
    yield from (svm.SVC(kernel=it, probability=on) for it in KERNELS for on in (False, True))
    yield from [
        svm.LinearSVC(),
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(loss="log_loss"),
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(7),
        ensemble.GradientBoostingClassifier(n_estimators=7),
        ensemble.AdaBoostClassifier(n_estimators=5),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(8),
    ]


def regressors() -> Iterator[Any]:
    yield from (svm.SVR(kernel=it) for it in KERNELS)
    yield from [
        linear_model.Ridge(),
        ensemble.ExtraTreesRegressor(7),
        ensemble.GradientBoostingRegressor(n_estimators=7),
        neighbors.KNeighborsRegressor(weights="distance"),
        svm.OneClassSVM(),
        cluster.KMeans(3),
        mixture.GaussianMixture(2),
        ensemble.IsolationForest(n_estimators=3),
        decomposition.PCA(2),
        preprocessing.StandardScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Binarizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.KBinsDiscretizer(encode="onehot-dense"),
        *(preprocessing.Normalizer(it) for it in ("l1", "l2", "max")),
    ]


def jobs() -> Iterator[tuple[Any, Any, Any]]:
    """Each estimator, with the inputs and the targets to fit it to."""
    for labels in (THIRDS, THIRDS // 2, np.array(["low", "mid", "high"])[THIRDS]):
        yield from ((it, X, labels) for it in classifiers())
    yield from ((it, X, SCORE) for it in regressors())
    yield impute.SimpleImputer(), np.where(X > 1, np.nan, X), None
    for kinds in (THIRDS[:, None], np.array(["a", "bb", "ç"])[THIRDS, None]):
        yield preprocessing.OneHotEncoder(), kinds, None
        yield preprocessing.OrdinalEncoder(), kinds, None


def check(name: str) -> None:
    estimator, inputs, targets = JOBS[name]
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    estimator.fit(inputs[:100], None if targets is None else targets[:100])
    exported = to_onnx(estimator, inputs[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    with tempfile.TemporaryDirectory() as folder:
        model, given = Path(folder, "model.onnx"), {"X": inputs[100:]}
        model.write_bytes(exported.SerializeToString())
        expected = run_peer(model, given)
        bounds = {name: 1e-4 if it.dtype.kind == "f" else 0 for name, it in expected.items()}
        compare(run_nervure(model, given), expected, bounds)


JOBS = {f"{number} {job[0]}": job for number, job in enumerate(jobs())}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    check_all("classical models", JOBS, check)
