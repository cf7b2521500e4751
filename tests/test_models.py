"""Trained models, compiled for both targets, on real captures."""

import functools
import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score
from sklearn.preprocessing import MinMaxScaler
from xgboost import XGBClassifier

import canc
import canc_runtime
from canc.cli import main
from canc.operators.networks import Classify

INJECTIONS = ["correlated_signal_3.csv.gz", "fuzzing_2.csv.gz", "reverse_light_off_1.csv.gz"]
LEARNERS = {
    "xgboost": "xgboost(rounds = 12, depth = 5)",
    "forest": "forest(trees = 6, depth = 8)",
    "network": "impute(mean) |> minmax() |> classify([dense(23), relu, dropout(0.1), dense(7), tanh], epochs = 2)",
}


@pytest.fixture(scope="module")
def default_for(shared, tmp_path_factory):
    """The folder in which the commands have written a vehicle's `a.canspec` and built it as `out`."""

    @functools.cache
    def build(vehicle):
        folder, logs = tmp_path_factory.mktemp(vehicle), sorted((shared / "vehicles" / vehicle / "train").iterdir())
        assert main(["init", *map(str, logs), "-o", f"{folder}/a.canspec"]) == 0
        assert main(["build", f"{folder}/a.canspec", "--target", "x86-64", "-o", f"{folder}/out"]) == 0
        return folder

    return build


def test_init_build_and_run_catch_road_injections(shared, default_for, tmp_path, command):
    road, built = shared / "vehicles/road", default_for("road") / "out"
    for name in INJECTIONS:
        printed = command("run", built, road / "test" / name, "--verdicts", tmp_path / "v.csv", "--json").out
        truth, verdicts = (pl.read_csv(path, infer_schema=False) for path in (road / "test" / name, tmp_path / "v.csv"))
        assert verdicts.select("time", "id").equals(truth.select("time", "id"))
        assert f1_score(truth["label"] != "normal", verdicts["verdict"] != "normal") >= 0.99
        attack_times = set(truth.filter(pl.col("label") != "normal")["time"].cast(float))
        events = [json.loads(line) for line in printed.splitlines()]
        assert any(event["kind"] == "alarm" and event["time"] in attack_times for event in events)


@pytest.fixture
def library_models(monkeypatch):
    """The function of each step that a build fits, straight from its library."""
    predictors = []

    def record(owner, name, predictor_of):
        original = getattr(owner, name)

        def recording(*arguments, **named):
            result = original(*arguments, **named)
            predictors.append(predictor_of(result))
            return result

        monkeypatch.setattr(owner, name, recording)

    record(XGBClassifier, "fit", lambda model: model.predict_proba)
    record(RandomForestClassifier, "fit", lambda model: model.predict_proba)
    record(SimpleImputer, "fit", lambda model: model.transform)
    record(MinMaxScaler, "fit", lambda model: model.transform)
    record(Classify, "fit", lambda predictor: predictor)
    return predictors


def awkward_rows(frames, model_path):
    """Real frames' features, then copies with missing values and with values on and beside each split threshold."""
    random = np.random.default_rng(0)
    frames = frames[random.choice(len(frames), 300)]
    gaps = random.integers(0, 3000, 300)
    rows = np.column_stack([gaps, frames.id, np.full(300, -1), frames.length, frames.data]).astype(np.float32)
    holes = rows.copy()
    holes[:, 4:][random.random((300, 8)) < 0.3] = np.nan
    parts = [rows, holes]
    split = {field.name: field for field in onnx.load(model_path).graph.node[-1].attribute}
    if "nodes_values" in split:
        features, thresholds = np.array(split["nodes_featureids"].ints), np.float32(split["nodes_values"].floats)
        for values in (
            thresholds,
            np.nextafter(thresholds, np.float32(np.inf)),
            np.nextafter(thresholds, np.float32(-np.inf)),
        ):
            edge = rows[random.choice(300, len(values))]
            edge[np.arange(len(values)), features] = values
            parts.append(edge)
    return np.concatenate(parts)


@pytest.mark.parametrize("learner", LEARNERS)
def test_targets_libraries_and_onnxruntime_agree(shared, write_spec, tmp_path, library_models, learner):
    road = shared / "vehicles/road"
    rules = learner == "xgboost"  # what follows a model does not depend on its learner
    spec = write_spec(
        f'data {{ train = "{road}/train/*" }}\n'
        f"detector model = fields([gap, id, length, payload]) |> {LEARNERS[learner]}\n"
        + "detector rules = profile()\n" * rules
        + f"cascade {{ model: alert if score > 0.5{', rules: alert if broken' * rules} }}"
    )
    host, device = (canc.build(spec, target, tmp_path / target) for target in ("x86-64", "cortex-m7"))
    by_model = 0
    for name in INJECTIONS:
        frames = canc_runtime.read_log(road / "test" / name)
        on_host, on_device = host.run(frames), device.run(frames)
        assert np.array_equal(on_host.verdicts, on_device.verdicts)
        assert np.array_equal(on_host.score, on_device.score)
        assert on_host.events == on_device.events
        by_model += np.isin(on_host.verdicts, ["spoof", "fuzz"]).sum()
    assert by_model > 1000

    path = tmp_path / "x86-64/models/model.onnx"
    rows = awkward_rows(frames, path)
    compiled = host.predict(rows)
    assert np.array_equal(compiled, device.predict(rows))
    (by_onnxruntime,) = onnxruntime.InferenceSession(path).run(None, {"features": rows})
    np.testing.assert_allclose(compiled, by_onnxruntime, atol=1e-5)
    by_libraries = functools.reduce(lambda values, step: step(values), library_models, rows)
    np.testing.assert_allclose(compiled, by_libraries, atol=1e-5)


@pytest.mark.parametrize(
    ("vehicle", "clean", "masquerade"),
    [("road", None, "correlated_signal_3_masquerade.csv.gz"), ("crysys", "clean.log.gz", "plateau_one_id.csv.gz")],
)
def test_the_default_finds_a_real_masquerade_on_the_device_and_stays_quiet(
    shared, default_for, tmp_path, vehicle, clean, masquerade
):
    folder = shared / "vehicles" / vehicle
    host = canc_runtime.load(default_for(vehicle) / "out")
    device = canc.build(default_for(vehicle) / "a.canspec", "cortex-m7", tmp_path / "out")
    result = device.run(folder / "test" / masquerade)
    assert result.events == host.run(folder / "test" / masquerade).events
    assert f1_score(result.frames.is_attack, result.alerted) > 0.8
    assert clean is None or host.run(folder / "test" / clean).alarms == []
