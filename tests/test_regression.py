"""`canc test`: confidence, host against target, the record and JUnit."""

import math
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import chi2

import canc
from canc.evaluate.detection import HOUR, Detection
from canc.regression.agreement import Agreement
from canc.regression.expecting import judge
from canc.regression.junit import write_junit
from canc.regression.pinning import Pins
from canc.regression.record import Origin, RecordedCost, read_record
from canc.regression.report import Outcome
from canc.regression.verdicts import Verdicts
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc_runtime import read_log, write_log

pytestmark = pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")
RULES = """
data { train = simulate(20 s, seed = 1, ecus = 2), test = "attack.csv" }
detector rules = profile()
cascade { rules: alert if broken }
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    write_log(Capture("", simulate(12, seed=2, ecus=2)).attacked(["fuzz"], 3).frames, folder / "attack.csv")
    (folder / "a.canspec").write_text(f"canspec 1{RULES}expect {{ recall > 0.5 }}")
    return folder, canc.test(folder / "a.canspec", "cortex-m7", update=True, output=folder / "out", emulate=2e6)


@pytest.fixture
def spec(recorded, tmp_path):
    shutil.copytree(recorded[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "a.canspec"


def test_a_record_holds_and_then_names_the_frame_that_changed(spec, command):
    record, log = spec.with_name("a.record.json"), spec.with_name("attack.csv")
    assert record.stat().st_size < 5000
    record.write_text(record.read_text(), "utf-16", newline="\r\n")
    out = command("test", spec).out
    assert "pass  recorded verdicts" in out
    assert "no cost on x86-64 is recorded" in out

    device = read_record(record).targets["cortex-m7"]
    frames = read_log(log)
    frames.id[-1] = 0x7A5
    write_log(frames, log)
    out = command("test", spec, "--junit", spec.with_name("junit.xml"), status=1).out
    assert f"attack.csv: another verdict on 1 of {len(frames):,} frames" in out
    assert f"{frames.time_us[-1] / 1e6:.6f} can0 7A5: recorded normal, now anomaly" in out
    assert re.search(r" changed: the test data\n +unchanged: the spec, the training data, the library", out)
    suite = ElementTree.parse(spec.with_name("junit.xml")).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]

    spec.write_text(spec.read_text().replace("recall > 0.5", "flash < 1 KiB"))
    assert "FAIL  flash" in command("test", spec, "--update", status=1).out
    assert list(read_record(record).targets) == ["cortex-m7", "x86-64"]
    assert read_record(record).targets["cortex-m7"] == device


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade canc"),
        ('"verdicts"', "<<<<<<< HEAD", "damaged"),
        ("anomaly: ", "anomaly: AAAA", "damaged"),
        ('"count": ', '"count": 1', "damaged"),
    ],
)
def test_a_bad_record_is_refused_and_never_overwritten(spec, command, old, new, message):
    record = spec.with_name("a.record.json")
    record.write_text(text := record.read_text().replace(old, new))
    assert message in command("test", spec, "--update", status=2).err
    assert record.read_text() == text


def test_emulation_keeps_to_its_cap_and_sees_any_difference(recorded):
    folder, report = recorded
    device, frames = report.artifacts["cortex-m7"], read_log(folder / "attack.csv")
    (outcome,) = report.of_kind("agreement")
    assert outcome.passed
    assert f"of {len(frames):,} frames, within the cap of 2 million" in outcome.finding
    assert 0 < outcome.measured * device.manifest["cost"]["instructions"] <= 2e6

    class Faulty:
        def __init__(self, column, change):
            self.run = lambda part: replace(run := device.run(part), **{column: change(getattr(run, column))})

    agreement = Agreement(device, 1e6)
    agreement.add("attack", frames)
    for host, message in (
        (Faulty("label", np.zeros_like), "another verdict"),
        (Faulty("score", lambda score: np.nextafter(score, np.float32(2))), "other score bits"),
        (Faulty("events", lambda events: events[:-1]), "other events"),
    ):
        assert re.match(f"(?s)FAIL.*attack: {message}", str(agreement.outcome(host)))


@pytest.mark.parametrize(
    ("changes", "flash", "exact", "statuses"),
    [
        ({}, 1001, False, "FAIL FAIL"),
        ({"machine": "b"}, 1001, False, "FAIL FAIL"),
        ({"models": {"m": "b"}}, 1001, False, "FAIL FAIL"),
        ({"models": {"m": "b"}, "machine": "b"}, 1001, False, "skip pass"),
        ({"models": {"m": "b"}, "machine": "b"}, 1100, False, "skip FAIL"),
        ({"models": {"m": "b"}, "machine": "b"}, 1001, True, "FAIL FAIL"),
        ({"models": {"m": "b"}, "machine": "b", "parameters": {"m": 200}}, 2000, False, "skip skip"),
        ({"models": {"m": "b"}, "machine": "b", "spec": "b"}, 1001, False, "FAIL FAIL"),
    ],
)
def test_only_weights_trained_on_another_machine_excuse_a_difference(changes, flash, exact, statuses):
    then = Origin(spec="a", training_data="a", models={"m": "a"}, parameters={"m": 100}, versions="a", machine="a")
    now, frames, classes = then.model_copy(update=changes), simulate(1, seed=1)[:3], ["normal", "flood"]
    first = Pins(None, then, classes, exact)
    second = Pins(first.found, now, classes, exact)
    for pins, labels in ((first, [0, 1, 0]), (second, [0, 1, 1])):
        pins.add("log", "digest", Verdicts(frames, np.array(labels), classes, np.zeros((3, 1), np.float32)))
    costs = (RecordedCost(origin=origin, cost={"flash_bytes": size}) for origin, size in ((then, 1000), (now, flash)))
    assert f"{second.verdicts().status} {second.cost('t', *costs).status}" == statuses


@pytest.mark.parametrize(("alarms", "hours"), [(0, 1), (0, 3.1), (2, 5), (9, 2)])
def test_a_confidence_demands_enough_hours(spec, alarms, hours):
    spec.write_text(f"canspec 1{RULES}expect {{ false_alarms(confidence = 95%) <= 1/h }}")
    (line,) = canc.check(spec).expectations
    outcome = judge(line, None, Detection(false_alarms=alarms, quiet_us=round(hours * HOUR)))
    needed = chi2.ppf(0.95, 2 * alarms + 2) / 2
    assert math.isclose(outcome.measured, needed / hours)
    assert outcome.passed == (hours > needed)
    assert (f"{needed - hours:.3g} more hours" in outcome.finding) != outcome.passed


@pytest.mark.parametrize("line", ["(confidence = 95) <= 1/h", "(confidence = 95%) <= 0/h", "(confidence = 0.9) > 1/h"])
def test_a_refused_spec_still_gives_junit(spec, command, line):
    spec.write_text(f"canspec 1{RULES}expect {{ false_alarms{line} }}")
    command("test", spec, "--junit", junit := spec.with_name("new") / "junit.xml", status=2)
    assert "confidence" in ElementTree.parse(junit).find(".//error").get("message")
    command("test", spec, "--junit", junit, "--set", "seed=x", status=2)
    assert "--set" in junit.read_text()
    for kept in (spec, spec.with_name("attack.csv")):
        before = kept.read_bytes()
        assert "left alone" in command("test", spec, "--junit", kept, status=2).err
        assert kept.read_bytes() == before


def test_an_input_is_not_taken_for_a_damaged_record(spec, command):
    assert "also an input" in command("test", spec, "--record", spec.with_name("attack.csv"), status=2).err


def test_junit_is_valid_for_any_text(tmp_path):
    text = "".join(map(chr, [*range(300), 0xD800, 0xDCFF, 0xFFFE, 0xFFFF, 0x1F697])) + "]]>&lt;"
    write_junit(tmp_path / "x", tmp_path / "\udcff\x01", [Outcome("expect", text, "FAIL", text, (text,))], 1)
    assert ElementTree.parse(tmp_path / "x").find(".//failure").text.endswith("\U0001f697]]>&lt;")


@pytest.mark.parametrize(
    ("cost", "passed"),
    [({"step_instructions_bound": 900, "load_share": 0.5}, True), ({"step_instructions_bound": 901}, False)],
)
def test_the_bound_and_the_load_come_from_the_cost(spec, cost, passed):
    spec.write_text(f"canspec 1{RULES}expect {{ step_bound <= 900, load <= 50% }}")
    manifest = {"cost": cost, "target": "cortex-m7"}
    assert [judge(line, manifest, None).passed for line in canc.check(spec).expectations] == [passed, passed]
