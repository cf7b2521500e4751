"""`canc diff`, against the verdicts that each artifact gives by itself."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import onnx
import pytest

import canc
from canc.diffing.on_frames import compare_on_frames
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc_runtime import write_log
from tests.onnx_models import mlp
from tests.test_table_specs import CLASSES, FLOWS, flows, save

pytestmark = pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")


@pytest.fixture(scope="module")
def detectors(tmp_path_factory):
    """The old one has never seen the busiest ID."""
    folder, drive = tmp_path_factory.mktemp("diff"), simulate(20, seed=1, ecus=2)
    busiest = int(np.bincount(drive.id[drive.id < 0x800]).argmax())
    built = []
    for name, frames in (("old", drive[drive.id != busiest]), ("new", simulate(20, seed=2, ecus=2))):
        write_log(frames, folder / f"{name}.log")
        body = f'data {{ train = "{name}.log" }}\ndetector rules = profile()\ncascade {{ rules: alert if broken }}'
        built.append(canc.build(save(folder, body), output=folder / name))
    return *built, f"{busiest:03X}"


def test_detectors_differ_in_profile_cost_and_verdicts(detectors, tmp_path, command):
    old, new, id = detectors
    frames = Capture("", simulate(12, seed=3, ecus=2)).attacked(["spoof"], 3).frames
    write_log(frames, log := tmp_path / "attack.csv")
    assert "are the same" in command("diff", old.folder, old.folder, log).out
    text = command("diff", old.folder, new.folder, log, status=1).out
    assert f"Profile\n  + rules messages can0 {id}: every " in text
    for part in ('+ data { train = "new.log" }', "- old.log", "flash_bytes: ", "unknown_id alarm"):
        assert part in text

    assert re.search(r"messages can0 \w+ (tolerance|jitter|spread|credit): [\d.]+ .s -> [\d.]+ .s \(", text)

    (found,) = json.loads(command("diff", old.folder, new.folder, tmp_path / "*.csv", "--json", status=1).out)["logs"]
    before, after = (each.run(frames).alerted for each in (old, new))
    changed = before != after
    assert found["changed"] == changed.sum() > 0
    assert found["better"] == (changed & (after == frames.is_attack)).sum()
    assert found["worse"] == (changed & (before == frames.is_attack)).sum()
    by_id = Counter()
    for group in found["verdicts"]:
        by_id[int(group["id"], 16)] += group["count"]
    assert by_id == Counter(frames.id[changed].tolist())

    chunks = (frames[first : first + 700] for first in range(0, len(frames), 700))
    streamed = compare_on_frames(old, new, "", chunks, None)
    assert (streamed.verdicts, streamed.events) == (found["verdicts"], found["events"])


def test_an_artifact_is_not_mixed_with_a_later_build_in_its_folder(detectors, tmp_path):
    old, new, _ = detectors
    stale, log = canc.load(shutil.copytree(old.folder, tmp_path / "built")), old.folder.with_suffix(".log")
    shutil.copytree(new.folder, stale.folder, dirs_exist_ok=True)
    for function, other in ((canc.diff, new), (canc.eval, log), (canc.explain, log)):
        with pytest.raises(canc.CancError, match="no longer holds this artifact"):
            function(stale, other)


def test_table_models_differ_by_row_and_are_recorded(detectors, tmp_path, command):
    flows(0).write_csv(tmp_path / "flows.csv")
    (later := flows(1)).write_csv(table := tmp_path / "later.csv")
    built = []
    for depth, target in ((1, "x86-64"), (3, "cortex-m7")):
        data = f'data {{ train = {FLOWS}, test = table("later.csv") }}'
        spec = save(tmp_path, f"{data}\ndetector trees = columns() |> xgboost(rounds = 2, depth = {depth})")
        report = canc.test(spec, target, update=True, output=tmp_path)
        built.append(report.artifacts[target])
    before, after = (each.predict_table(table)["predicted"] for each in built)
    changed, truth = before != after, later["Label"].replace(CLASSES)
    assert "the same output bits on all 400 rows" in str(report)
    assert f"another verdict on {changed.sum()} of 400 rows" in str(report)
    assert f"row {changed.arg_max() + 1}: recorded {before[changed.arg_max()]}, now" in str(report)

    found = canc.diff(*built, table)
    assert "target: x86-64 -> cortex-m7" in str(found)
    assert found.logs[0].changed == changed.sum()
    assert changed.sum() > found.logs[0].better >= (changed & (after == truth)).sum() > 0
    assert "logs of frames" in command("diff", *(each.folder for each in built), table, "--skip-damage", status=2).err
    command("diff", built[0].folder, detectors[0].folder, status=1)
    assert "nothing runs through both" in command("diff", built[0].folder, detectors[0].folder, table, status=2).err


def test_bare_models_differ_by_their_outputs(tmp_path):
    built = []
    for width in (3, 4):
        onnx.save(mlp([2, width, 2]), tmp_path / "model.onnx")
        built.append(canc.compile(tmp_path / "model.onnx", output=tmp_path / str(width)))
    np.save(tmp_path / "rows.npy", rows := np.random.default_rng(0).normal(size=(9, 2)))
    found = canc.diff(*built, tmp_path / "rows.npy")
    assert "parameters: 17 -> 22" in str(found)
    assert found.logs[0].largest_change == pytest.approx(abs(built[0].predict(rows) - built[1].predict(rows)).max())
