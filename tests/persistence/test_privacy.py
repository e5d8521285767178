import copy
import io
import pickle
import zipfile

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import stepwise as sw

N_PATIENTS = 613
CLINICAL, GENES, Y = sw.datasets.make_cohort(
    N_PATIENTS, n_genes=40, molecular_strength=3, random_state=0
)
CLINICAL = CLINICAL.assign(size=CLINICAL["size"] + np.random.default_rng(0).random(N_PATIENTS))
SMALL_COHORT = CLINICAL[:80], GENES.iloc[:80, :4], Y[:80]


@pytest.mark.parametrize(
    ("molecular", "options"),
    [
        (GENES, {}),
        ({"a": GENES.iloc[:, :5], "b": GENES.iloc[:, 5:]}, {"max_tests": None}),
        (GENES, {"clinical_model": "lssvm", "molecular_model": "logistic_l2"}),
    ],
    ids=["default", "sequence", "linear"],
)
def test_saved_model_excludes_patient_data(molecular, options, tmp_path):
    model = sw.fit(CLINICAL, molecular, Y, random_state=0, **options)
    model.save(path := tmp_path / "model")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert not any(name.encode() in members["model.json"] for name in CLINICAL.index)
    patient_values = np.append(GENES, CLINICAL["size"])
    for array in (np.load(io.BytesIO(data)) for name, data in members.items() if ".npy" in name):
        is_reference = np.array_equal(array, model.reference_scores)
        assert is_reference or N_PATIENTS not in array.shape
        assert array.dtype.kind != "U"
        assert array.dtype != np.float64 or not np.isin(array, patient_values).any()
    loaded = sw.load(path)
    assert_array_equal(*(m.predict_proba(CLINICAL, molecular) for m in (loaded, model)))
    assert loaded.with_fraction(0.2).cutoff == model.with_fraction(0.2).cutoff
    assert (
        len(loaded.explain(CLINICAL[:1]).neighbors),
        len(model.explain(CLINICAL[:1]).neighbors),
    ) == (0, 5)
    with pytest.raises(ValueError, match="patient_data=True"):
        sw.plot_neighborhoods(loaded)


def test_default_forest_leaves_have_five_patients():
    groups = np.arange(N_PATIENTS) // 3
    forest = sw.BlendClassifier().fit(CLINICAL, groups % 2, groups=groups).neighbor_forest_
    pairs = np.unique(np.column_stack([forest.apply(CLINICAL)[:, 0], groups]), axis=0)
    assert np.bincount(pairs[:, 0]).min() >= 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"rule": "rank", "n_trees": 10}, "nearest neighbors"),
        ({"molecular_model": sw.LSSVMClassifier("rbf")}, "nonlinear kernel"),
        ({"molecular_model": "svm"}, "nonlinear kernel"),
        ({"molecular_model": sw.ForestClassifier(10)}, "leaves of fewer than 5"),
        (
            {"molecular_model": make_pipeline(StandardScaler(), KNeighborsClassifier())},
            "KNeighbors",
        ),
        ({"molecular_model": SVC()}, "SVC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_patient_level_model_requires_patient_data_flag(options, reason, tmp_path):
    model = sw.fit(*SMALL_COHORT, random_state=0, **options)
    with pytest.raises(ValueError, match=f"{reason}.*patient_data=True"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    model.save(tmp_path / "model", patient_data=True)
    assert list(tmp_path.iterdir())


def test_linear_pipeline_saves_without_patient_data(tmp_path):
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    model = sw.fit(*SMALL_COHORT, molecular_model=linear, random_state=0)
    model.save(tmp_path / "model")
    assert sw.load(tmp_path / "model").cutoff == model.cutoff


def test_pickle_omits_patient_data():
    X, views = sw.join_views(clinical=CLINICAL, molecular=GENES)
    estimator = sw.StepwiseClassifier(views, random_state=0).fit(X, Y)
    joblib.dump(estimator, stream := io.BytesIO())
    shapes = []

    class ShapeRecorder(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray) and not np.array_equal(value, model.reference_scores):
                shapes.extend(value.shape)

    model = estimator.model_
    ShapeRecorder(io.BytesIO()).dump(estimator)
    assert shapes
    assert N_PATIENTS not in shapes
    for codec in ("utf-8", "utf-32-le"):
        assert CLINICAL.index[7].encode(codec) not in stream.getvalue()
    restored = joblib.load(io.BytesIO(stream.getvalue()))
    assert_array_equal(restored.predict_proba(X), estimator.predict_proba(X))
    assert not len(restored.model_.explain(CLINICAL[:1]).neighbors)
    for copied in (model, copy.copy(model), copy.deepcopy(model), model.with_fraction(0.2)):
        assert len(copied.explain(CLINICAL[:1]).neighbors) == 5


@pytest.mark.parametrize(
    "options",
    [{"rule": "rank", "n_trees": 10}, {"molecular_model": SVC()}, {"molecular_model": "svm"}],
)
def test_patient_level_model_survives_pickling(options):
    model = sw.fit(*SMALL_COHORT, random_state=0, **options)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(*(m.predict_proba(*SMALL_COHORT[:2]) for m in (restored, model)))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": 44, "b": 30, "rare1": 3, "rare2": 3}, ["a", "b", "(other)"]),
        ({"a": 48, "b": 30, "rare1": 2}, ["a", "b + (other)"]),
    ],
)
def test_small_subgroups_pooled(sizes, expected):
    by = np.repeat(list(sizes), list(sizes.values()))
    model = sw.fit(CLINICAL[80:], GENES.iloc[80:, :4], Y[80:], random_state=0)
    study = model.validate(*SMALL_COHORT, by=by)
    assert list(study.groups) == expected
    assert "rare" not in repr(study)
    is_correct = model.predict(*SMALL_COHORT[:2]) == SMALL_COHORT[2].to_numpy()
    accuracy = study.groups[expected[-1]].deployed["accuracy"].value
    assert accuracy == pytest.approx(is_correct[~np.isin(by, expected)].mean())
