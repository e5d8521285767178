import io
import json
import sys
import zipfile
from contextlib import suppress

import format_recipe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import stepwise as sw
from stepwise._estimators.registry import _CLASSIFIER_FACTORIES
from stepwise._persistence.archive import FORMAT_VERSION

COHORT = sw.datasets.make_cohort(80, n_genes=35, random_state=0)
FOREST = sw.ForestClassifier(5)


def predict_outputs(model, cohort=COHORT):
    triage = model.triage(cohort.clinical)
    return np.column_stack([triage.score, triage.refer, model.predict_proba(*cohort[:2])])


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.stepwise"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rule": "rank", "n_trees": 20},
        {"rule": "random", "price": 1, "error_costs": {0: 5, 1: 9}},
        {"rule": "uncertainty", "fraction": 0},
        {
            "clinical_model": sw.LSSVMClassifier("clinical"),
            "molecular_model": sw.LSSVMClassifier("polynomial"),
        },
        {"molecular_model": sw.KernelIntegrationClassifier(), "second_stage": "joint"},
        {"clinical_model": FrozenEstimator(sw.ForestClassifier(5).fit(COHORT.clinical, COHORT.y))},
        *({"molecular_model": name, "second_stage": "joint"} for name in _CLASSIFIER_FACTORIES),
    ],
    ids=str,
)
def test_builtin_models_round_trip_as_arrays(options, path):
    model = sw.fit(*COHORT, random_state=0, **options)
    model.save(path, patient_data=True)
    loaded = sw.load(path)
    assert_array_equal(predict_outputs(loaded), predict_outputs(model))
    assert repr(loaded.explain(COHORT.clinical[:1])) == repr(model.explain(COHORT.clinical[:1]))
    assert all(name.endswith((".json", ".npy")) for name in read_members(path))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_released_format_versions_load(version, path):
    directory = format_recipe.MODEL_DIRECTORY / f"version_{version}"
    recorded = json.loads((directory / "answers.json").read_text())
    for name, expected in recorded["answers"].items():
        model = sw.load(directory / f"{name}.stepwise")
        assert_allclose(
            format_recipe.predict_outputs(model, recorded["patients"]), expected, rtol=1e-7
        )
        explanation = json.loads((directory / "explanations.json").read_text())[name]
        explanation["gain"] = pytest.approx(explanation["gain"])
        assert format_recipe.get_explanation(model, recorded["patients"]) == explanation
        model.save(path, patient_data=True)
        assert_allclose(
            format_recipe.predict_outputs(sw.load(path), recorded["patients"]), expected
        )


def test_saved_fields_match_format_version(tmp_path):
    def read_field_names(file):
        nodes = json.loads(read_members(file)["model.json"])["objects"]
        return {(node["tag"], field) for node in nodes for field in node.get("fields", ())}

    for name, model in format_recipe.fit_models()[0].items():
        format_recipe.save_model(model, path := tmp_path / f"{name}.stepwise")
        assert read_field_names(path) == read_field_names(
            format_recipe.MODEL_DIRECTORY / f"version_{FORMAT_VERSION}/{name}.stepwise"
        )


def test_interval_categories_and_date_ids_round_trip(path):
    clinical, molecular, y = (view.set_axis(pd.date_range("2020", periods=80)) for view in COHORT)
    cohort = sw.datasets.Cohort(clinical.assign(age=pd.cut(clinical["age"], 3)), molecular, y > 0)
    model = sw.fit(*cohort, random_state=0)
    model.save(path)
    assert_array_equal(predict_outputs(sw.load(path), cohort), predict_outputs(model, cohort))


class AgeClassifier:
    def predict(self, table):
        return (table["age"] > 60).astype(int)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(max_iter=999), RandomForestClassifier(5), AgeClassifier()],
    ids=type,
)
def test_third_party_classifiers_round_trip_with_skops(estimator, path):
    model = sw.fit(*COHORT, clinical_model=estimator, random_state=0)
    model.save(path, patient_data=isinstance(estimator, RandomForestClassifier))
    trusted = ["sklearn.tree._tree.Tree", f"{__name__}.AgeClassifier"]
    assert_array_equal(predict_outputs(sw.load(path, trusted=trusted)), predict_outputs(model))
    if isinstance(estimator, AgeClassifier):
        with pytest.raises(TypeError, match=r"trusted=.*AgeClassifier"):
            sw.load(path)


def test_missing_class_raises_import_error(path, monkeypatch):
    sw.fit(*COHORT, clinical_model=AgeClassifier(), random_state=0).save(path)
    monkeypatch.delattr(sys.modules[__name__], "AgeClassifier")
    with pytest.raises(ImportError, match=r"requires .*AgeClassifier, which cannot be imported"):
        sw.load(path, trusted=[f"{__name__}.AgeClassifier"])


def test_manifest_describes_model(path):
    (model := sw.fit(*COHORT, price=3, budget=1, random_state=0)).save(path)
    manifest = json.loads(read_members(path)["model.json"])["manifest"]
    assert (manifest["library"], manifest["classes"]) == (sw.__version__, [0, 1])
    assert manifest["columns"]["clinical"] == list(COHORT.clinical)
    assert manifest["policy"]["prices"] == {"molecular": 3}
    assert manifest["policy"]["fraction"] == model.fraction


def test_missing_parameter_takes_default(path):
    sw.fit(*COHORT, clinical_model=FOREST, random_state=0).save(path, patient_data=True)
    contents = read_members(path)
    document = json.loads(contents["model.json"])
    for node in document["objects"]:
        node.get("fields", {}).pop("max_depth", None)
    write_members(path, contents | {"model.json": json.dumps(document)})
    assert "n_estimators=5" in repr(sw.load(path)._pipeline.clinical.classifier.estimator)


@pytest.mark.parametrize(("suffix", "message"), [(".npy", "declares an"), (".json", "decompress")])
def test_padded_member_is_rejected_before_decompression(suffix, message, path):
    sw.fit(*COHORT, random_state=0).save(path)
    contents = read_members(path)
    padded = next(name for name in contents if name.endswith(suffix))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data + b" " * 2**25 * (name == padded))
    with pytest.raises(ValueError, match=message):
        sw.load(path)


def test_failed_save_preserves_existing_file(path):
    sw.fit(*COHORT, random_state=0).save(path)
    original = path.read_bytes()
    with pytest.raises(TypeError, match="cannot be saved"):
        sw.fit(*COHORT, rule=lambda clinical, proba: proba[:, 0]).save(path)
    assert path.read_bytes() == original
    assert list(path.parent.iterdir()) == [path]


def test_save_rejects_missing_registered_attribute(path):
    model = sw.fit(*COHORT, clinical_model=FOREST, random_state=0)
    del model._pipeline.clinical.classifier.estimator.classes_
    with pytest.raises(AttributeError, match=r"ForestClassifier.*'classes_'.*is missing"):
        model.save(path, patient_data=True)
    assert not path.exists()


def test_load_rejects_corrupted_truncated_and_newer_files(path):
    model = sw.fit(*COHORT, random_state=0)
    model.save(path)
    original, contents, rng = path.read_bytes(), read_members(path), np.random.default_rng(0)
    for size in (0, 10, len(original) // 2, len(original) - 1):
        path.write_bytes(original[:size])
        with pytest.raises(ValueError, match="corrupted, truncated"):
            sw.load(path)
    for offset in rng.integers(len(original), size=40):
        path.write_bytes(
            original[:offset] + bytes([original[offset] ^ 0x10]) + original[offset + 1 :]
        )
        with suppress(ValueError):  # some bits, such as a timestamp's, do not affect the model
            assert_array_equal(predict_outputs(sw.load(path)), predict_outputs(model))
    write_members(path, contents | {"model.json": json.dumps({"version": 99})})
    with pytest.raises(ValueError, match=r"version 99, which is newer.*Upgrade"):
        sw.load(path)


def test_load_does_not_execute_code(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    sw.fit(*COHORT, random_state=0).save(path)
    contents, pickled = read_members(path), io.BytesIO()
    np.save(pickled, np.array([Payload()]))
    first_array = next(name for name in contents if name.endswith(".npy"))
    other_class = contents["model.json"].replace(b'"trees"', b'"subprocess.Popen"')
    for change in ({first_array: pickled.getvalue()}, {"model.json": other_class}):
        write_members(path, contents | change)
        with pytest.raises(
            ValueError, match=r"corrupted|'subprocess.Popen', unknown to this release"
        ):
            sw.load(path)
    assert not (tmp_path / "ran").exists()


def generate_mutations(array, rng):
    yield from (
        array[:-1],
        array[..., :-1],
        array[None],
        array.astype(np.int8),
        np.repeat(array, 2, axis=-1),
    )
    if array.dtype.kind in "iu":
        for value in (-1, 2**31 - 1, -(2**31), array.max() + 1, 0):
            for _ in range(6 if array.ndim == 2 else 1):
                changed = array.copy()
                changed.flat[rng.integers(min(array.size, 40))] = np.int64(value).astype(
                    array.dtype
                )
                yield changed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rule", ["gain", "rank"])
def test_mutated_arrays_with_valid_checksums_do_not_crash(rule, path):
    cohort = COHORT._replace(molecular=COHORT.molecular.iloc[:, :2])
    sw.fit(
        *cohort, clinical_model=FOREST, molecular_model=FOREST, rule=rule, n_trees=5, random_state=0
    ).save(path, patient_data=True)
    contents, rng, error_messages = read_members(path), np.random.default_rng(0), []
    subset = sw.datasets.Cohort(*(view[:20] for view in cohort))
    for name, data in contents.items():
        if name.endswith(".npy") and (array := np.load(io.BytesIO(data))).ndim:
            for mutant in generate_mutations(array, rng):
                np.save(buffer := io.BytesIO(), mutant)
                write_members(path, contents | {name: buffer.getvalue()})
                try:
                    predict_outputs(sw.load(path), subset)
                except (ValueError, IndexError, TypeError) as error:
                    error_messages.append(str(error))
    assert sum("points outside" in message for message in error_messages) > 20
