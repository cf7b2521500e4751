"""Specs whose data is tables, from `canc check` to the compiled code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from sklearn import metrics

import canc
import canc_runtime
from canc.progress import quiet
from canc.tables.batteries import simulate_batteries
from canc.tables.splits import load_table_splits
from canc_runtime.errors import Note
from tests.pins import pinned
from tests.test_language import mistakes

BATTERY = Path(__file__).parent.parent / "specs/papers/battery_capacity.canspec"
TREES = "detector trees = columns() |> xgboost(rounds = 4, depth = 3)\n"
CENTRES = {"BENIGN": (0, 0), "Hulk": (3, 0), "Slowloris": (3, 1), "=Scan": (0, 3)}
CLASSES = {"BENIGN": "normal", "Hulk": "dos", "Slowloris": "dos", "=Scan": "=scan"}
FLOWS = 'table("flows.csv", classes = merge("dos", ["Hulk", "Slowloris"]))'


def flows(seed, each=100):
    """Overlapping clouds, one label after another, as attacks come in a capture."""
    random = np.random.default_rng(seed)
    points = np.repeat(list(CENTRES.values()), each, axis=0) + random.normal(size=(len(CENTRES) * each, 2))
    table = pl.DataFrame(points.round(4), ["Flow Bytes/s", "Packets"])
    return table.with_columns(Label=np.repeat(list(CENTRES), each))


def save(folder, body):
    (folder / "test.canspec").write_text(f"canspec 1\n{body}\n")
    return folder / "test.canspec"


def splits_of(folder, table, data, detector=TREES):
    table.write_csv(folder / "t.csv")
    return load_table_splits(canc.check(save(folder, f"data {{ {data} }}\n{detector}")), quiet, with_test=True)


def inputs(parts):
    return np.concatenate([part.inputs.take() for part in parts])


def labels(parts):
    return [label for part in parts for label in part.labels]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flows")
    flows(0).write_csv(folder / "flows.csv")
    flows(1).write_csv(folder / "later.csv")
    return folder


@pytest.fixture(scope="module")
def classifier(folder):
    return canc.build(save(folder, f"data {{ train = {FLOWS} }}\n{TREES}"), output=folder / "host")


@pytest.fixture(scope="module")
def battery(tmp_path_factory):
    return pinned(BATTERY, tmp_path_factory.mktemp("battery"))["x86-64"]


def test_eval_agrees_with_scikit_learn_on_what_onnxruntime_predicts(classifier, folder, command):
    later, classes = flows(1), classifier.manifest["classes"]
    assert classes == ["normal", "=scan", "dos"]
    session = onnxruntime.InferenceSession(classifier.folder / "models/detector.onnx")
    (scores,) = session.run(None, {"features": later.drop("Label").to_numpy().astype(np.float32)})
    truth, verdicts = np.array([classes.index(CLASSES[label]) for label in later["Label"]]), scores.argmax(axis=1)
    found = json.loads(command("eval", classifier.folder, folder / "later.csv", "--json").out)
    assert 0.8 < found["accuracy"] < 1
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, verdicts))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, verdicts, average="macro"))
    confusion = [list(row.values()) for row in found["confusion"].values()]
    assert confusion == metrics.confusion_matrix(truth, verdicts).tolist()
    for number, name in enumerate(classes):
        actual, called = truth == number, verdicts == number
        expected = {
            "count": actual.sum(),
            "precision": metrics.precision_score(actual, called),
            "recall": metrics.recall_score(actual, called),
            "f1": metrics.f1_score(actual, called),
            "specificity": metrics.recall_score(~actual, ~called),
            "auc": metrics.roc_auc_score(actual, scores[:, number]),
        }
        assert found["classes"][name] == pytest.approx(expected, abs=1e-3)
    assert found["any_attack"]["f1"] == pytest.approx(metrics.f1_score(truth > 0, verdicts > 0))
    assert not found["tables"][0]["trained_on"]


def test_past_the_limit_only_the_largest_class_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("canc.train.tables.MOST_EXAMPLES", 1000)
    pl.concat([flows(0), flows(1, 2000).filter(Label="BENIGN")]).write_csv(tmp_path / "flows.csv")
    lines = []
    canc.build_until("train", save(tmp_path, f"data {{ train = {FLOWS} }}\n{TREES}"), progress=lines.append)
    found = re.search(r"about 1,000 of ([\d,]+) examples, at most (\d+) of a class.* from ([\d,]+) rows", str(lines))
    offered, cap, learned = (int(number.replace(",", "")) for number in found.groups())
    assert cap == 1000 - offered * 300 // 2400
    assert learned == pytest.approx(1000, abs=60)


def test_eval_says_when_a_table_was_trained_on_or_has_a_new_class(classifier, tmp_path, command):
    flows(0).with_columns(pl.col("Label").replace("Hulk", "worm")).write_parquet(tmp_path / "copy")
    finished = command("eval", classifier.folder, tmp_path / "copy")
    assert "TRAINED ON" in finished.out
    assert "has not learned worm" in finished.err
    assert re.search(r"worm +100 +- +0\.0000", finished.out)


def test_eval_knows_a_few_rows_that_are_picked_from_a_training_table(classifier, tmp_path, command):
    parts = [table.with_columns(day=np.arange(400) // 40 + first) for table, first in ((flows(0), 0), (flows(1), 10))]
    pl.concat(parts).write_parquet(table := tmp_path / "both.parquet")
    assert "TRAINED ON" in command("eval", classifier.folder, table, "--keep", "day=0").out
    assert "TRAINED ON" not in command("eval", classifier.folder, table, "--keep", "day=10").out


@pytest.mark.parametrize(("name", "option"), [("run", ["--mode", "workshop"]), ("eval", ["--column", "label=kind"])])
def test_an_option_for_frames_is_not_ignored(classifier, folder, command, name, option):
    refusal = command(name, classifier.folder, folder / "flows.csv", *option, status=2).err
    assert f"{option[0]} is for logs of frames" in refusal


def test_run_finds_columns_by_name_in_any_format(classifier, tmp_path, command):
    later = flows(1)
    shuffled = later.select("Packets", pl.Series("note", ["x", *["1"] * 399]), "Flow Bytes/s")
    shuffled.write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    shuffled.write_parquet(tmp_path / "a.parquet")
    printed = command("run", classifier.folder, tmp_path / "a.csv").out
    assert printed == command("run", classifier.folder, tmp_path / "a.parquet").out
    written = pl.read_csv(printed.encode())
    assert set(written["predicted"]) == {"normal", "dos", "'=scan"}  # a spreadsheet must not run it
    expected = classifier.predict(later.drop("Label").to_numpy())
    np.testing.assert_array_equal(written.select(r"^p\(.*$").to_numpy().astype(np.float32), expected)
    assert classifier.predict_table(later)["p(dos)"].to_list() == expected[:, 2].tolist()
    later.rename({"Packets": "packet"}).write_csv(tmp_path / "b.csv")
    refusal = command("run", classifier.folder, tmp_path / "b.csv", status=2).err
    assert "no column 'packets'; did you mean 'packet'" in refusal


def test_cortex_m7_gives_the_hosts_bits_and_keeps_its_budget(classifier, folder, command):
    body = f"data {{ train = {FLOWS} }}\n{TREES}"
    summary = command("build", save(folder, body), "-t", "cortex-m7", "-o", folder / "m7").out
    assert re.search(r"Validation +accuracy 0\.\d+, macro F1 0\.\d+, on 80 ", summary)
    assert canc_runtime.load(folder / "m7").predict_table(flows(1)).equals(classifier.predict_table(flows(1)))
    tight = save(folder, body + "target cortex-m7 { step_instructions = 10 }")
    assert "instructions over" in command("build", tight, "-t", "cortex-m7", "-o", folder / "m7", status=2).err


def test_the_header_names_columns_and_classes(classifier, tmp_path):
    checks = "DETECTOR_COLUMN_PACKETS == 1 && DETECTOR_CLASS_DOS == 2 && DETECTOR_COLUMNS == DETECTOR_INPUT_FLOATS"
    (tmp_path / "use.c").write_text(f'#include "detector_table.h"\n_Static_assert({checks}, "");\n')
    compiler = [sys.executable, "-m", "ziglang", "cc", "-c", f"-I{classifier.folder / 'src'}", "use.c"]
    subprocess.run(compiler, cwd=tmp_path, check=True)


def test_a_spec_for_frames_runs_on_tables_with_another_data_block(folder, command):
    rest = """
        generator attacks = inject(flood)
        detector trees = columns() |> xgboost(rounds = 4, depth = 3, augment = attacks)
        cascade { trees: alert if score > auto }
        alarm { false_alarms = 1/h }
        expect { accuracy > 80%, recall("dos") > 80%, false_alarms <= 1/h, macro_f1 > 99% }
    """
    (encoder, _) = canc.check(save(folder, "data { train = simulate(10 s) }" + rest)).stages[0].steps
    assert [column.name for column in encoder.columns()][:5] == ["gap", "id", "id_extension", "length", "byte_0"]
    spec = save(folder, f'data {{ train = {FLOWS}, test = table("later.csv") }}' + rest)
    finished = command("test", spec, status=1)
    assert [line.split()[0] for line in finished.out.splitlines()] == ["pass", "pass", "skip", "FAIL", "2"]
    assert "not used: generator `attacks`" in finished.err


def test_a_model_of_what_is_normal_learns_only_normal_rows(folder):
    body = f"data {{ train = {FLOWS}, split = random() }}\ndetector odd = columns() |> reconstruct(dense(1))"
    figures = canc.measure(save(folder, body)).figures
    assert {name: own["count"] for name, own in figures["classes"].items()} == {"normal": 25, "anomaly": 75}
    assert figures["any_attack"]["auc"] > 0.7


@pytest.mark.parametrize("split", ["random", "tail"])
def test_a_split_takes_its_share_of_every_label(tmp_path, split):
    table = flows(0).with_columns(Packets=np.arange(400) * 2)
    data = f"train = {FLOWS.replace('flows', 't')}, split = {split}(test = 40%), holdout = 25%"
    splits = splits_of(tmp_path, table, data)
    rows = [inputs(parts)[:, 1].astype(int) // 2 for parts in (splits.train, splits.validation, splits.test)]
    assert sorted(np.concatenate(rows)) == list(range(400))
    assert [np.bincount(own // 100).tolist() for own in rows] == [[45] * 4, [15] * 4, [40] * 4]
    assert ((rows[2] % 100).min() == 60) == ((rows[0] % 100).max() == 44) == (split == "tail")


def test_windows_stay_inside_groups_that_stay_inside_splits(tmp_path):
    number = np.arange(70)
    table = pl.DataFrame({"car": number % 10, "x": number % 10 * 100 + number // 10, "y": number * 0.5})
    data = 'train = table("t.csv", label = y, group = car), split = tail(test = 30%)'
    splits = splits_of(tmp_path, table, data, "detector d = columns() |> window(3, 2) |> regress(dense(2))")
    expected = [[100 * car + start + n for n in range(3)] for car in (7, 8, 9) for start in (0, 2, 4)]
    assert inputs(splits.test)[:, :, 0].tolist() == expected
    assert labels(splits.test) == [(last % 100 * 10 + last // 100) / 2 for *_, last in expected]
    train, validation = (set((inputs(parts) // 100).ravel()) for parts in (splits.train, splits.validation))
    assert (train | validation, train & validation) == (set(range(7)), set())


def test_overlapping_windows_share_no_row_across_splits(tmp_path):
    names = ["ok"] * 30 + ["dos", "ok", "ok", "ok", "scan", "scan"] * 5 + ["ok"] * 30
    table = pl.DataFrame({"x": np.arange(90) * 2, "label": names})
    data = 'train = table("t.csv", normal = "OK"), split = tail(test = 10%), holdout = 10%'
    splits = splits_of(tmp_path, table, data, "detector d = columns() |> window(2, 1) |> classify(dense(2))")
    train, validation, test = (set(inputs(parts).ravel()) for parts in (splits.train, splits.validation, splits.test))
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    for window, label in zip(inputs(splits.train), labels(splits.train), strict=True):
        assert label in ({names[int(x) // 2] for x in window.ravel()} - {"ok"} or {"normal"})


@pytest.mark.parametrize(
    ("sampling", "times"),
    [("every = 2", [50, 57, 69]), ("every = 5, of = time", [50, 54, 57]), ("without = []", [50, 54, 57])],
)
def test_sampling_takes_the_newest_row_at_each_tick(tmp_path, sampling, times):
    time = np.tile([50, 54, 57, 61, 69, 70], 5)
    table = pl.DataFrame({"run": np.arange(30) // 6, "time": time, "x": time * 10, "label": 1.5})
    detector = f"detector d = columns([all, step(time)], {sampling}, first = 3) |> window(3) |> regress(dense(2))"
    splits = splits_of(tmp_path, table, 'train = table("t.csv", group = run)', detector)
    expected = np.column_stack([np.multiply(times, 10), np.diff(times, prepend=np.nan)])
    np.testing.assert_array_equal(inputs(splits.train), [expected] * 4)


def test_all_leaves_out_what_is_no_feature(tmp_path):
    extra = {"Timestamp": np.arange(400) * 0.5, "n": np.arange(400), "host": pl.lit("a"), "port": 1, "big": 1e300}
    with pytest.warns(Note) as notes:
        splits = splits_of(
            tmp_path, flows(0).with_columns(**extra), 'train = table("t.csv")', TREES.replace("()", "(without = port)")
        )
    assert [each["column"] for each in splits.layout["inputs"]] == ["flow bytes/s", "packets", "big"]
    assert np.isnan(inputs(splits.train)[:, 2]).all()
    assert [re.search("out (.*?):", str(note.message))[1] for note in notes] == ["host", "timestamp, n"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('train = table("t.csv"), test = table("t.csv", keep = rows(day, 2))', "200 rows of t.csv are in both"),
        ('train = table("t.csv"), test = table("t.parquet")', "learns from every row of t.parquet"),
        ('train = table("t.csv", drop = rows(day, 3))', "no row of t.csv has '3' in column 'day'; it has 1, 2"),
        ('train = table("t.csv", drop = rows(day, [1, 2]))', "leave no row in `train`"),
        ('train = table("t.csv", label = "labels")', "no column 'labels'; did you mean 'label'"),
        ('train = table("t.csv", keep = rows(label, "Hulk"))', "only one class, `hulk`"),
        ('train = table("t.csv", label = packets)', "use `regress`"),
    ],
)
def test_unusable_data_is_explained(tmp_path, data, message):
    table = flows(0).with_columns(day=np.arange(400) % 2 + 1)
    table.write_csv(tmp_path / "t.csv")
    table.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(canc.CancError, match=message):
        canc.measure(save(tmp_path, f"data {{ {data} }}\n{TREES}"))


TABLE = 'data { train = table("t.csv", group = car) }\n'
FRAMES = "data { train = simulate(10 s) }\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (TABLE + "detector a = profile()", "`profile` needs frames"),
        ("detector a = fields(id) |> forest()\n" + TABLE, "`fields` needs frames"),
        (TABLE + "detector a = columns([x, label]) |> forest()", "'label' is the label"),
        (TABLE + "detector a = columns(step(car)) |> forest()", "part of `group`"),
        (TABLE + "detector a = columns(x, every = 0.5) |> forest()", "counts rows"),
        (FRAMES + "detector a = columns([x]) |> forest()", "only on tables"),
        (FRAMES + "detector a = columns() |> regress(dense(2))", "predicts a column"),
        (FRAMES + TREES + "expect { mae < 1 }", "predicted from a table"),
        (TABLE + TREES + "expect { mae < 1 }", "predicts a class"),
        ("data { train = simulate(10 s), split = tail() }\n" + TREES, "`tail` splits tables"),
        ('data { train = table("t.csv"), test = "t.csv" }\n' + TREES, "do not mix"),
        ('data { train = [table("t.csv", a), table("t.csv", b)] }\n' + TREES, "differ in `label`"),
        ('data { train = table("t.csv", normal = x, classes = merge(y, x)) }\n' + TREES, "is both"),
        (
            'data { train = table("t.csv", keep = rows(c, [1, 2])), test = table("t.csv", keep = rows(c, 2)) }\n'
            + TREES,
            "c 2 of t.csv is in both",
        ),
    ],
)
def test_check_finds_what_does_not_suit_the_data(tmp_path, body, cause):
    (tmp_path / "t.csv").touch()
    (mistake,) = mistakes(save(tmp_path, body))
    assert cause in mistake.cause


def test_a_spec_on_tables_builds_one_model(tmp_path):
    (tmp_path / "t.csv").touch()
    two = TABLE + TREES + TREES.replace("trees", "others")
    with pytest.raises(canc.CancError, match="builds one model"):
        canc.check(save(tmp_path, two))
    assert len(canc.check(save(tmp_path, two + "cascade { others: alert if score > auto }")).stages) == 1


def test_the_battery_spec_has_the_papers_size_and_holds_as_recorded(battery):
    assert sum(layer["parameters"] for layer in battery.manifest["cost"]["stages"]["detector"]["layers"]) == 8961
    assert battery.manifest["models"]["detector"]["input_shape"][-2:] == [20, 4]


def test_the_battery_model_sees_nothing_of_a_cycles_end(battery, tmp_path, command):
    cycles = simulate_batteries(2, 10, seed=9)
    cycles.write_csv(tmp_path / "whole.csv")
    cycles.filter(pl.col("time") < 2100).drop("capacity").write_csv(tmp_path / "cut.csv")
    whole, cut = (
        pl.read_csv(command("run", battery.folder, tmp_path / name, "--keep", "cell=sim2").out.encode())
        for name in ("whole.csv", "cut.csv")
    )
    assert whole["cycle"].to_list() == list(range(1, 11))
    assert whole.drop("row").equals(cut.drop("row"))

    truth = cycles["capacity"].gather(whole["row"] - 1)
    found = canc.eval_tables(battery, tmp_path / "whole.csv", keep={"cell": ["sim2"]}).to_json()
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, whole["predicted"]), abs=1e-6)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, whole["predicted"]), abs=1e-6)
    assert found["baseline"]["mae"] == pytest.approx((truth - battery.manifest["label_mean"]).abs().mean(), abs=1e-6)


def test_noise_acts_only_in_training_and_hides_a_shortcut(tmp_path):
    random = np.random.default_rng(0)
    value = random.normal(size=400)
    pl.DataFrame({"rough": value + random.normal(0, 0.3, 400), "exact": value, "label": value}).write_csv(
        tmp_path / "t"
    )
    network = "regress(noise(offset = [0, 10]), epochs = 60, patience = 60, batch = 32, learning_rate = 0.05)"
    body = f'data {{ train = table("t"), holdout = 1% }}\ndetector d = columns() |> {network}'
    model = canc.build(save(tmp_path, body), output=tmp_path / "out")
    origin, rough, exact = model.predict([[0, 0], [1, 0], [0, 1]])[:, 0]
    assert rough - origin > 0.7 > 0.3 > abs(exact - origin)
    (mistake,) = mistakes(save(tmp_path, body.replace("columns()", "columns([a, b, c])")))
    assert "2 spreads for 3 channels" in mistake.cause
