"""`canc eval`: its measures against scikit-learn's, and on traffic with known right answers."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.stats import chi2
from sklearn import metrics

import canc
from canc.evaluate.baseline import Baseline
from canc.evaluate.classes import Classification
from canc.evaluate.detection import measure
from canc.traffic.attacks import Attack
from canc.traffic.capture import Capture
from canc_runtime import Event, Frames, Result, write_log
from canc_runtime.errors import Note
from canc_runtime.frames import SECOND

MS = 1000
FAST, SLOW, STRANGER = 0x100, 0x200, 0x333


def frames_at(times, id, attack=None, **fields):
    labelled = {"label": 1, "classes": ("normal", attack)} if attack else {}
    return Frames.of(times, id, [0] * 8, **labelled, **fields)


def drive(*extra, start=0, seconds=20):
    times = np.arange(start, start + seconds * SECOND, 10 * MS)
    times += np.random.default_rng(start).integers(0, 100, len(times))
    return Frames.concatenate([frames_at(times, FAST), frames_at(times[::10] + 3 * MS, SLOW), *extra]).sorted_by_time()


def alerting(frames, alerted, events=()):
    label = np.asarray(alerted).astype(np.uint8)
    return Result(frames, label, label * 0, label.astype(np.float32), list(events), ("normal", "anomaly"))


def reference(truth, predicted, scores, compared):
    return {
        "frames": truth.sum(),
        "precision": metrics.precision_score(truth, predicted),
        "recall": metrics.recall_score(truth, predicted),
        "f1": metrics.f1_score(truth, predicted),
        "specificity": metrics.recall_score(~truth, ~predicted),
        "mcc": metrics.matthews_corrcoef(truth, predicted),
        "auc": metrics.roc_auc_score(truth[compared], scores[compared]),
    }


def test_class_measures_agree_with_scikit_learn_across_logs():
    random, verdict_names = np.random.default_rng(1), ("normal", "anomaly", "flood", "spoof")
    classification, parts = Classification(), []
    for names in (("normal", "flood", "spoof"), ("normal", "spoof", "replay")):
        label = random.choice(3, 3000, p=[0.7, 0.2, 0.1])
        score = np.round(random.random(3000) * 0.8 + 0.2 * (label > 0), 2).astype(np.float32)  # rounded, for ties
        verdict = np.where(score > 0.6, random.integers(1, 4, 3000), 0).astype(np.uint8)
        frames = frames_at(np.arange(3000), FAST, label=label, classes=names)
        classification.add(Result(frames, verdict, verdict * 0, score, [], verdict_names))
        parts.append((np.array(names)[label], np.array(verdict_names)[verdict], score))
    truth, verdict, score = map(np.concatenate, zip(*parts, strict=True))

    expected = reference(truth != "normal", verdict != "normal", score, slice(None))
    assert asdict(classification.any_attack) == pytest.approx(expected)
    assert list(classification.by_class) == ["flood", "replay", "spoof"]
    for name, measures in classification.by_class.items():
        resolved = np.where(verdict != "anomaly", verdict, np.where(truth == "normal", name, truth))
        expected = reference(truth == name, resolved == name, score, np.isin(truth, [name, "normal"]))
        assert asdict(measures) == pytest.approx(expected)
    names = [*verdict_names, "replay"]
    matrix = metrics.confusion_matrix(truth, verdict, labels=names)
    assert classification.confusion == {
        row: {column: matrix[names.index(row), names.index(column)] for column in verdict_names} for row in set(truth)
    }


SPOOFED = drive(frames_at(np.arange(8 * SECOND, 12 * SECOND, 100 * MS) + 5 * MS, SLOW, "spoof"))


def detect(alerted):
    return measure(lambda frames: alerting(frames, alerted), [Capture("spoofed", SPOOFED)])


def test_delay_and_time_in_alarm():
    found = detect(SPOOFED.is_attack & (SPOOFED.time_us > 11 * SECOND))
    assert (found.share_caught(), found.delays_us["spoof"], found.share_in_alarm()) == (1, [3 * SECOND], 0.25)
    assert (found.false_alarms, found.seconds_in_alarm, found.seconds) == (0, 1, 20)
    assert found.quiet_us == pytest.approx((19.99 - 5.9) * SECOND, abs=MS)


@pytest.mark.parametrize(("ids", "seconds"), [([FAST, SLOW], 16), ([SLOW], 15)])
def test_a_detector_stuck_on_catches_nothing(ids, seconds):
    found = detect(np.isin(SPOOFED.id, ids))
    assert (found.share_caught(), found.share_in_alarm(), found.false_alarms) == (0, 0, seconds)
    hours = found.quiet_us / 3.6e9
    assert found.false_alarms_per_hour == pytest.approx(seconds / hours)
    assert found.false_alarms_per_hour_bound == pytest.approx(chi2.ppf(0.95, 2 * seconds + 2) / 2 / hours)


def test_a_detector_stuck_on_does_not_catch_a_new_id_either():
    frames = drive(frames_at([9 * SECOND], STRANGER, "fuzz"))
    assert measure(lambda _: alerting(frames, frames.id > 0), [Capture("", frames)]).share_caught() == 0


def test_an_alert_on_another_id_catches_nothing():
    assert detect((SPOOFED.id == FAST) & (abs(SPOOFED.time_us - 10 * SECOND) < SECOND)).share_caught() == 0


@pytest.mark.parametrize(("id", "caught"), [("200", 1), ("100", 0), ("00000200", 0), (None, 0)])
def test_a_suppression_is_caught_by_an_alarm_on_its_id(id, caught):
    capture = Capture("", drive(), (Attack("suppress", 5 * SECOND, 7 * SECOND, SLOW),))
    alarm = Event(6 * SECOND, "alarm", "missing", "can0", id, None, "rules", "anomaly", 0, 0, "ms", 1, "")
    assert measure(lambda frames: alerting(frames, frames.id == 0, [alarm]), [capture]).share_caught() == caught


def test_the_baseline_knows_normal_ids_and_half_their_gaps():
    baseline = Baseline.learn([drive(frames_at([SECOND], STRANGER, "fuzz"))])
    frames = frames_at(np.array([0, 51, 100, 101, 102]) * MS, [SLOW, SLOW, SLOW, STRANGER, FAST])
    assert baseline.run(frames).alerted.tolist() == [False, False, True, True, False]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")
    write_log(drive(), folder / "train.log")
    write_log(drive(start=100 * SECOND), folder / "clean.log")
    fuzz = frames_at(np.arange(205 * SECOND, 207 * SECOND, 20 * MS) + 5 * MS, STRANGER, "fuzz")
    # In its usual place, so that only its length gives it away.
    attacked = drive(fuzz, start=200 * SECOND)
    short = (attacked.id == SLOW) & (attacked.time_us // SECOND == 212)
    attacked.length[short], attacked.label[short] = 2, 2
    write_log(replace(attacked, classes=("normal", "fuzz", "short")), folder / "attacked.csv")
    (folder / "a.canspec").write_text('canspec 1\ndata { train = "train.log" }\ndetector rules = profile()\n')
    for target in ("x86-64", "cortex-m7"):
        canc.build(folder / "a.canspec", target, folder / target)
    return folder


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_eval_measures_the_compiled_code_beside_the_baseline(folder, command, target):
    finished = command("eval", folder / target, folder / "attacked.csv", folder / "clean.log", "--json")
    report = json.loads(finished.out)
    detector, baseline = report["detector"], report["baseline"]
    assert (detector["events"]["caught"], baseline["events"]["caught"], detector["events"]["count"]) == (2, 1, 2)
    assert detector["confusion"] == {
        "normal": {"normal": 4390, "anomaly": 0},
        "fuzz": {"normal": 0, "anomaly": 100},
        "short": {"normal": 0, "anomaly": 10},
    }
    assert baseline["classes"]["short"]["recall"] == 0
    assert baseline["events_by_class"]["short"]["median_delay"] is None
    assert (
        detector["stages"]["rules"]["alerted"] == pytest.approx(110 / 4500) == pytest.approx(1 - detector["undecided"])
    )
    assert detector["false_alarms"]["hours"] * 3600 == pytest.approx(2 * 19.99 - 3.98 - 2.9, abs=0.01)
    assert "trained on" not in finished.err
    assert finished.err.count("has no attack labels") == 1


def test_the_text_sets_the_two_side_by_side(folder, command):
    text = command("eval", folder / "x86-64", folder / "attacked.csv").out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "Events caught 2 of 2 1 of 2" in lines
    assert "baseline 10 - 0.0000 0.0000 1.0000 - 0.5000" in lines


def test_a_log_without_labels_gives_no_made_up_figure(folder):
    with pytest.warns(Note, match="clean.log has no attack labels"):
        evaluation = canc.eval(folder / "x86-64", folder / "clean.log")
    report = evaluation.to_json()["detector"]
    assert {key for key, value in report["any_attack"].items() if value is not None} == {"frames", "specificity"}
    assert {key for key, value in report["events"].items() if value is not None} == {"count", "caught"}
    assert "no attack labels" in str(evaluation)


def test_a_log_that_is_all_attack_has_no_false_alarm_rate(folder, tmp_path):
    write_log(frames_at(np.arange(50) * 10 * MS + 50 * SECOND, STRANGER, "fuzz"), tmp_path / "all.csv")
    report = canc.eval(folder / "x86-64", tmp_path / "all.csv").to_json()["detector"]
    assert report["false_alarms"]["per_hour"] is report["false_alarms"]["per_hour_bound"] is None
    assert report["any_attack"]["auc"] is report["any_attack"]["specificity"] is None


def test_part_of_a_training_log_is_recognised_in_another_format(folder, command, tmp_path):
    write_log(drive()[500:900], tmp_path / "renamed.csv")
    finished = command("eval", folder / "x86-64", tmp_path / "renamed.csv")
    assert "holds frames of train.log, which the detector was trained on" in finished.err
    assert "TRAINED ON" in finished.out


def test_channels_can_be_mapped_or_dropped(folder, command, tmp_path):
    other = frames_at(np.arange(100, 110) * SECOND, STRANGER, buses=("echo",))
    frames = replace(drive(start=100 * SECOND), buses=("vcan3",))
    write_log(Frames.concatenate([frames, other]).sorted_by_time(), tmp_path / "two.log")
    arguments = ("eval", folder / "x86-64", tmp_path / "two.log", "--json")
    mapped = json.loads(command(*arguments, "--channel", "vcan3=can0").out)
    assert (mapped["detector"]["false_alarms"]["count"], mapped["baseline"]["false_alarms"]["count"]) == (10, 10)
    dropped = json.loads(command(*arguments, "--drop-channel", "echo").out)
    assert (dropped["logs"][0]["frames"], dropped["detector"]["false_alarms"]["count"]) == (len(frames), 0)
    nothing = command(*arguments, "--drop-channel", "echo", "--drop-channel", "vcan3", status=2)
    assert "is on a dropped channel" in nothing.err


def test_a_clock_that_is_set_forward_adds_no_hours_without_alarms(folder, tmp_path):
    later = 1_700_000_000 * SECOND
    strays = frames_at([105 * SECOND], STRANGER), frames_at([later], STRANGER, "fuzz")
    write_log(
        Frames.concatenate([drive(strays[0], start=100 * SECOND), drive(strays[1], start=later)]), tmp_path / "a.csv"
    )
    with pytest.warns(Note, match="has 1 silence of over 60 s"):
        baseline = canc.eval(folder / "x86-64", tmp_path / "a.csv").to_json()["baseline"]
    assert baseline["false_alarms"]["per_hour"] == pytest.approx(3600 / (20 + 60 + 19), rel=0.01)
    assert baseline["time_in_alarm"] == {"seconds": 2, "share": 2 / 100}


def test_buses_that_a_logger_wrote_in_turn_are_merged_by_time(tmp_path):
    two = Frames.concatenate([drive(), replace(drive(start=50), buses=("can1",))]).sorted_by_time()
    write_log(two, tmp_path / "sorted.log")
    write_log(two[np.lexsort((two.bus, two.time_us // SECOND))], tmp_path / "turns.log")
    (tmp_path / "a.canspec").write_text('canspec 1\ndata { train = "turns.log" }\ndetector rules = profile()\n')
    with pytest.warns(Note, match="turns.log: Time steps back 20 times from one bus"):
        detector = canc.build(tmp_path / "a.canspec", "x86-64", tmp_path / "built")
    with pytest.warns(Note):
        merged, expected = (canc.eval(detector, tmp_path / name).to_json() for name in ("turns.log", "sorted.log"))
    assert merged["logs"][0] == expected["logs"][0] | {"name": str(tmp_path / "turns.log"), "trained_on": True}
    assert merged["detector"] == expected["detector"]
    assert not detector.run(two).alerted.any()
    assert [finding.is_serious for finding in canc.inspect(tmp_path / "turns.log").logs[0].clock] == [True]


def test_a_low_rate_over_many_hours_is_not_printed_as_zero(folder):
    evaluation = canc.eval(folder / "x86-64", folder / "attacked.csv")
    evaluation.detector.detection.quiet_us, evaluation.detector.detection.false_alarms = 1200 * 3600 * SECOND, 3
    text = " ".join(str(evaluation).split())
    assert "False alarms 3 in 1,200 h" in text
    assert "per hour 0.0025" in text
    assert "at 95% 0.0065" in text


def test_a_copy_of_a_log_is_pointed_out(folder, command, tmp_path):
    command("convert", folder / "clean.log", tmp_path / "copy.csv")
    notes = command("eval", folder / "x86-64", folder / "clean.log", folder / "attacked.csv", tmp_path / "copy.csv").err
    assert notes.count("the same frames") == 1
    assert f"copy.csv has the same frames as {folder / 'clean.log'}" in notes


def test_frames_in_place_of_a_path_get_advice(folder):
    for frames in (drive(), drive().to_polars()):
        with pytest.raises(canc.CancError, match="write_log"):
            canc.eval(folder / "x86-64", frames)
