"""Models that skl2onnx exports, against scikit-learn's own predictions."""

import warnings

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import compose, ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import tinykiln
from tinykiln import ops
from tinykiln.errors import UnsupportedError
from tinykiln.formats.models import plain_model

X = np.float32(np.random.default_rng(0).normal(size=(120, 4)) * [1, 10, 0.1, 3] + [0, 50, 0, 1])
SCORE = X[:, 0] + X[:, 2] * 8
THIRDS = np.digitize(SCORE, [-0.5, 0.5])
TARGETS = {
    "names": np.array(["walk", "idle", "run"])[THIRDS],
    "from 1": THIRDS + 1,
    "two": np.where(SCORE > 0, 7, 3),
    "two names": np.where(SCORE > 0, "yes", "no"),
}
COLUMNS = [("a", preprocessing.RobustScaler(), [0, 2]), ("b", preprocessing.Binarizer(threshold=1), [3])]
CLASSIFIERS = {
    "logistic": lambda: make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    "columns": lambda: make_pipeline(compose.ColumnTransformer(COLUMNS), linear_model.LogisticRegression()),
    "svm": svm.LinearSVC,
    "mlp": lambda: make_pipeline(preprocessing.Normalizer(), neural_network.MLPClassifier(6, max_iter=9)),
    "tree": tree.DecisionTreeClassifier,
    "forest": lambda: make_pipeline(preprocessing.MinMaxScaler(), ensemble.RandomForestClassifier(5)),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=4),
}
OTHERS = {
    "linear": lambda: make_pipeline(impute.SimpleImputer(), linear_model.Ridge()),
    "forest": lambda: ensemble.RandomForestRegressor(3),
    "boosting": lambda: ensemble.GradientBoostingRegressor(n_estimators=5),
    "isolation": lambda: ensemble.IsolationForest(n_estimators=2),
}


def exported(estimator, y, folder, x=X):
    estimator.set_params(**{key: 0 for key in estimator.get_params() if key.endswith("random_state")})
    with warnings.catch_warnings(action="ignore"):
        made = to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    onnx.save(made, folder / "m.onnx")
    return folder / "m.onnx"


def results(plain, rows=X):
    graph = plain.imported().graph
    return [
        np.concatenate(each) for each in zip(*(ops.execute(graph, [x[None]]) for x in rows[:30]), strict=True)
    ]


@pytest.mark.sampled
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_its_label_and_its_scores(tmp_path, name, target):
    plain = plain_model(exported(estimator := CLASSIFIERS[name](), TARGETS[target], tmp_path))
    labels, scores = results(plain)
    named = np.array(plain.class_names)[labels] if "names" in target else labels
    np.testing.assert_array_equal(named, estimator.predict(X[:30]))
    if hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(scores, estimator.predict_proba(X[:30]), atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_a_regressor_or_a_detector_gives_its_prediction(tmp_path, name):
    values, *_ = results(plain_model(exported(estimator := OTHERS[name](), SCORE, tmp_path)))
    np.testing.assert_allclose(values.ravel(), estimator.predict(X[:30]), atol=1e-5)


def test_integer_categories_are_encoded(tmp_path):
    estimator, x = make_pipeline(preprocessing.OneHotEncoder(), linear_model.Ridge()), X.astype("i8") % 3
    (values,) = results(plain_model(exported(estimator, SCORE, tmp_path, x)), x)
    np.testing.assert_allclose(values.ravel(), estimator.predict(x[:30]), atol=1e-5)


def test_a_float64_export_is_told_what_to_give(tmp_path):
    with pytest.raises(UnsupportedError) as caught:
        plain_model(exported(linear_model.Ridge(), SCORE, tmp_path, np.float64(X))).imported()
    assert 'astype("float32")' in caught.value.remedy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "quantized"), [("forest", "from 1", False), ("logistic", "names", True)]
)
def test_it_is_deployed_with_its_accuracy(tmp_path, name, target, quantized):
    path, data = exported(estimator := CLASSIFIERS[name](), TARGETS[target], tmp_path), tmp_path / "x.npz"
    np.savez(data, x=X, y=TARGETS[target])
    result = tinykiln.deploy(path, data=data, calibration=data if quantized else None)
    assert result.verdict == "pass"
    assert result.accuracy == pytest.approx(estimator.score(X, TARGETS[target]), abs=0.03 * quantized + 1e-9)


def test_trees_refuse_calibration(tmp_path):
    path = exported(CLASSIFIERS["forest"](), TARGETS["two"], tmp_path)
    np.savez(tmp_path / "x.npz", x=X)
    with pytest.raises(UnsupportedError, match="trees are not quantized"):
        tinykiln.deploy(path, calibration=tmp_path / "x.npz")
