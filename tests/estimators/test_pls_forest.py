import json
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import roc_auc_score

import stepwise as sw
from stepwise._data import read_labels
from stepwise._estimators.pls_forest import fit_components
from stepwise._estimators.registry import PRESETS
from stepwise._persistence.migrations import migrate_document
from stepwise._stats.splitting import make_stratified_splits


def simulate_cohort(n_samples=60, **options):
    clinical, genes, y = sw.datasets.make_cohort(n_samples, as_frame=False, **options)
    folds = make_stratified_splits(read_labels(y, "y"), 10, np.random.default_rng(0))
    return clinical, genes - genes.mean(axis=0), y, folds


def simulate_noise_cohort(seed, **options):
    return simulate_cohort(
        100, n_genes=1000, molecular_strength=0, correlation=0, random_state=seed, **options
    )


def test_components_match_sklearn_up_to_scale():
    _, genes, y, folds = simulate_cohort(random_state=0)
    in_sample, prevalidated = (
        fit_components(genes, read_labels(y, "y"), 3, splits) for splits in ([], folds)
    )
    np.testing.assert_allclose(prevalidated.weights, in_sample.weights, atol=1e-12)
    for (train, test), actual in [
        ((slice(None),) * 2, in_sample),
        *((f, prevalidated) for f in folds),
    ]:
        reference = PLSRegression(3, scale=False).fit(genes[train], y[train])
        scales = np.linalg.norm(reference.x_rotations_, axis=0) * np.sign(reference.y_loadings_[0])
        np.testing.assert_allclose(actual.scores[test], reference.transform(genes[test]) / scales)


def test_multiclass_components_are_orthogonal_and_first_matches_sklearn():
    _, genes, y, _ = simulate_cohort(n_classes=3, random_state=0)
    scores = fit_components(genes, read_labels(y, "y"), 3, []).scores
    np.testing.assert_allclose(np.corrcoef(scores.T), np.eye(3), atol=1e-9)
    reference = PLSRegression(1, scale=False, tol=1e-14).fit(genes, np.eye(3)[y])
    np.testing.assert_allclose(np.abs(scores[:, :1]), np.abs(reference.x_scores_), atol=1e-5)


def test_prevalidation_removes_optimism_of_noise_components():
    in_sample, prevalidated = [], []
    for seed in range(20):
        _, genes, y, folds = simulate_noise_cohort(seed)
        in_sample.append(
            roc_auc_score(y, fit_components(genes, read_labels(y, "y"), 1, []).scores[:, 0])
        )
        prevalidated.append(
            roc_auc_score(y, fit_components(genes, read_labels(y, "y"), 1, folds).scores[:, 0])
        )
    assert min(in_sample) > 0.99
    assert np.mean(prevalidated) == pytest.approx(0.5, abs=0.05)


def test_prevalidation_reduces_importance_of_noise_components():
    clinical, genes, y, _ = simulate_noise_cohort(0, clinical_strength=2.5)
    X, views = sw.join_views(clinical=clinical, molecular=genes)
    in_sample, prevalidated = (
        sw.PLSForestClassifier(1, prevalidate=prevalidate, views=views, random_state=0).fit(X, y)
        for prevalidate in (False, True)
    )
    assert in_sample.forest_.feature_importances_[-1] > 0.4
    assert prevalidated.forest_.feature_importances_[-1] < 0.1


def test_selects_smallest_count_with_min_error():
    _, genes, y, _ = simulate_noise_cohort(0)
    model = sw.PLSForestClassifier(random_state=0).fit(genes, y)
    assert model.oob_errors_ == {1: 0, 2: 0, 3: 0}
    assert model.n_components_ == 1


@pytest.mark.parametrize("name", ["plsrf_x", "plsrf_x_pv"])
def test_x_presets_ignore_clinical_columns(name):
    clinical, genes, y, _ = simulate_cohort(random_state=0)
    X, views = sw.join_views(clinical=clinical, molecular=genes)
    joint_model = PRESETS[name]().set_params(views=views, random_state=0).fit(X, y)
    molecular_model = PRESETS[name]().set_params(random_state=0).fit(genes, y)
    np.testing.assert_array_equal(
        joint_model.predict_proba(X), molecular_model.predict_proba(genes)
    )


@pytest.mark.parametrize("name", ["plsrf_xz", "plsrf_xz_pv"])
def test_xz_presets_require_clinical_columns(name):
    _, genes, y, _ = simulate_cohort(random_state=0)
    with pytest.raises(ValueError, match="second_stage='joint'"):
        PRESETS[name]().fit(genes, y)


def test_zero_components_match_clinical_forest():
    clinical, genes, y, _ = simulate_cohort(random_state=0)
    X, views = sw.join_views(clinical=clinical, molecular=genes)
    model = sw.PLSForestClassifier(0, views=views, random_state=0).fit(X, y)
    forest = sw.ForestClassifier(**model.forest_.get_params()).fit(clinical, y)
    np.testing.assert_array_equal(model.predict_proba(X), forest.predict_proba(clinical))


def test_standardization_limits_high_variance_columns():
    _, genes, y, _ = simulate_cohort(400, n_genes=100, molecular_strength=3, random_state=0)
    genes[:, -3:] *= 1000
    standardized_auc, unscaled_auc = (
        roc_auc_score(y[200:], model.fit(genes[:200], y[:200]).predict_proba(genes[200:])[:, 1])
        for model in (
            sw.PLSForestClassifier(random_state=0),
            PRESETS["plsrf_x"](random_state=0),
        )
    )
    assert unscaled_auc < 0.65 < 0.85 < standardized_auc


def test_version_1_migration_disables_standardization():
    state = {"class": "PLSForestClassifier", "number": -1, "state": {}}
    with ZipFile(Path(__file__).parents[1] / "models/version_1/default.stepwise") as file:
        document = json.loads(file.read("model.json"))
    document["model"]["state"]["unused"] = state
    nodes = migrate_document(document)["objects"]
    (fields,) = (node["fields"] for node in nodes if node.get("tag") == "pls forest classifier")
    assert fields == {"standardize": False}


def test_version_1_encoder_without_scales_preserves_predictions():
    _, genes, y, _ = simulate_cohort(random_state=0)
    model = PRESETS["plsrf_x"](random_state=0).fit(genes + 9, y)
    expected = model.predict_proba(genes + 9)
    model.encoder_ = replace(model.encoder_, scales=None)
    np.testing.assert_array_equal(model.predict_proba(genes + 9), expected)
