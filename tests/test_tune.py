"""`canc tune`. The first tests build real detectors; the rest put a formula in the place of the build."""

import json
import math
import signal
import statistics
from types import SimpleNamespace
from unittest.mock import Mock

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import canc
import canc_runtime.tables
from canc_runtime.errors import ModelError

DRIVES = "train = simulate(15 s, seed = 1, ecus = 2), validate = simulate(12 s, seed = 2, ecus = 2)"
SIGNATURE = "cansig 1\nsignature known { id = ID, class = spoof }\n"
FUZZ = "generator attacks = inject(fuzz)\n"


@pytest.fixture
def tune(command):
    return lambda *arguments, status=0: json.loads(command("tune", *arguments, "--json", status=status).out)


def test_a_budget_excludes_the_best_scorer_and_the_winner_builds(tune, write_spec, tmp_path):
    (tmp_path / "unread.log").write_text("not a log, so reading the test data would fail")
    body = f"""data {{ {DRIVES}, test = "unread.log" }}
        {FUZZ}detector trees = fields([id, payload])  # the small one is weaker
          |> choice([xgboost(30, 6, augment = attacks), xgboost(4, 1, 1.0, augment = attacks)])
        target cortex-m7 {{ flash = 6 KiB }}"""
    result = tune(write_spec(body))
    large, small = result["trials"]
    assert (result["target"], result["stopped"]) == ("cortex-m7", "exhausted")
    assert large["score"] > small["score"] > 0
    assert large["excess"] == {"flash_bytes": large["figures"]["flash_bytes"] - 6144}
    assert result["winner"] == small

    winner = tmp_path / "test.tuned.canspec"
    assert "weaker\n          |> xgboost(4, 1, 1.0, augment = attacks)\n" in winner.read_text()
    manifest = canc.build(winner, "cortex-m7", tmp_path / "built").manifest
    assert manifest["validation"]["injected"]["f1"] == small["figures"]["f1"]
    assert manifest["cost"]["instructions"] == small["figures"]["instructions"]


def test_a_trial_that_would_overload_the_processor_cannot_win(command, write_spec):
    spec = write_spec(f"""data {{ {DRIVES} }}
        {FUZZ}detector trees = fields([id, payload]) |> xgboost(choice([4, 5]), 1, 1.0, augment = attacks)
        bus can0 {{ bit_rate = 500 kbit/s }}
        target cortex-m7 {{ clock = 1 MHz }}
        expect {{ load < 90% }}""")
    assert "of the processor's time (90% allowed)" in command("tune", spec, "--trials", 1, status=1).out


def test_a_killed_search_resumes_and_a_detector_that_is_always_on_loses(tune, command, start_command, write_spec):
    spec = write_spec(f"""data {{ {DRIVES} }}
        generator attacks = inject(fuzz, 1250 ms)
        detector trees = fields(id) |> xgboost(11, 3, 0.1, augment = attacks)
        cascade {{ trees: alert if score > choice([1e-12, auto]) }}""")
    with start_command("tune", spec) as process:
        try:
            first = next(line for line in process.stderr if line.startswith("trial 1 "))
            process.send_signal(signal.SIGSTOP)
            assert "another `canc tune` is using" in command("tune", spec, status=2).err
        finally:
            process.kill()
    assert "false alarms an hour (1 allowed)" in first
    with spec.with_suffix(".study").open("ab") as study:
        study.write(b'{"op_code":4,"worker_id":"cut sho')

    result = tune(spec)
    always, sensible = result["trials"]
    assert (result["resumed"], result["winner"]) == (1, sensible)
    assert always["figures"]["recall"] == 1
    assert always["score"] < sensible["score"]


def test_a_classifier_on_a_table_is_ranked_by_macro_f1_and_reads_it_once(tune, write_spec, tmp_path, monkeypatch):
    rows = (f"{row % 2},{row // 2 % 2},{'attack' if row % 4 == 3 else 'normal'}\n" for row in range(200))
    (tmp_path / "flows.csv").write_text("a,b,label\n" + "".join(rows))
    reads = Mock(wraps=canc_runtime.tables.read_table)
    monkeypatch.setattr("canc_runtime.tables.read_table", reads)
    body = 'data { train = table("flows.csv") }\ndetector trees = columns(choice(["a", ["a", "b"]])) |> xgboost(5)'
    result = tune(write_spec(body))
    assert (result["metric"], result["winner"]["number"], result["winner"]["score"]) == ("macro_f1", 2, 1)
    assert result["trials"][0]["score"] < 0.8
    assert reads.call_count == 1


def found(f1, events):
    measures = dict.fromkeys(("f1", "recall", "precision", "macro_f1", "accuracy"), f1)
    return {**measures, "events": events, "windows": {}, "quiet_seconds": 60, "false_alarms_per_hour": 0}


@pytest.fixture
def built(monkeypatch):
    """More rounds score better up to 60, and cost 100 bytes each. Depth costs RAM; 7 fails, 9 is always on."""
    specs = []

    def build(spec, *_, **__):
        trees = spec.declared["trees"].steps[-1]
        specs.append(spec)
        if trees.depth == 7:
            raise ModelError("the loss diverged")
        injected = found(min(trees.rounds, 60) / 60, {"fuzz": {"caught": 1, "of": 1}})
        cost = {"flash_bytes": 100 * trees.rounds, "ram_bytes": trees.depth, "step_instructions_bound": trees.depth}
        recorded = found(None, {}) | {"false_alarms_per_hour": 3600 * (trees.depth == 9)}
        validation = {"recorded": recorded, "injected": injected}
        return SimpleNamespace(manifest={"kind": "detector", "validation": validation, "cost": cost})

    monkeypatch.setattr("canc.tuning.bench.build", build)
    return specs


@pytest.fixture
def trees(write_spec, tmp_path):
    (tmp_path / "a.log").write_text("(1.0) can0 100#00\n")

    def write(arguments, rest=FUZZ):
        return write_spec(f'data {{ train = "a.log" }}\n{rest}\ndetector trees = fields(id) |> xgboost({arguments})')

    return write


def test_the_sampler_closes_in_on_the_edge_of_the_budget(tune, trees, built):
    result = tune(trees("range(1, 1000)", "target cortex-m7 { flash = 5 kB }"), "--trials", 30)
    rounds = [trial["figures"]["flash_bytes"] // 100 for trial in result["trials"]]
    assert len(set(rounds)) == len(built) == 30
    # The best score alone would draw it above 60, and chance would put the median near 500.
    assert statistics.median(rounds[10:]) < 250
    assert result["winner"]["values"] == {"trees.xgboost": str(max(count for count in rounds if count <= 50))}


def test_an_interrupted_search_ends_as_an_unbroken_one_does(tune, trees, built, tmp_path):
    spec = trees("range(1, 99), choice([7, range(1, 6)]), range(0.05, 0.95, step = 0.15)")

    def interrupt(line):
        if line.startswith(("trial 3 ", "trial 11 ")):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            canc.tune(spec, trials=14, on_trial=interrupt)
    assert not (tmp_path / "test.tuned.canspec").exists()
    resumed = tune(spec, "--trials", 14)
    assert (resumed["resumed"], len(built)) == (11, 14)
    assert resumed["trials"] == tune(spec, "--trials", 14, "--study", tmp_path / "b.study", "--force")["trials"]
    assert resumed["trials"] != tune(spec, "--trials", 14, "--seed", 1)["trials"]

    storage = JournalStorage(JournalFileBackend(str(tmp_path / "b.study")))
    assert optuna.load_study(study_name=None, storage=storage).best_value == resumed["winner"]["score"]


def test_every_combination_runs_once_and_cost_breaks_ties(command, trees, built):
    finished = command("tune", trees("range(50, 80, step = 10), depth = choice([7, 3, 2])"))
    tried = [(spec.declared["trees"].steps[-1].rounds, spec.declared["trees"].steps[-1].depth) for spec in built]
    assert sorted(tried) == [(rounds, depth) for rounds in (50, 60, 70, 80) for depth in (2, 3, 7)]
    assert "12 trials for x86-64, which is every combination: 8 within budget, 0 over, 4 failed" in finished.out
    assert finished.out.splitlines()[3].endswith("yes  trees.xgboost = 60, trees.depth = 2")
    assert finished.err.count("failed: the loss diverged") == 4


def test_values_that_clash_fail_their_trial_alone(tune, write_spec, built):
    body = f"""data {{ {DRIVES} }}
        detector trees = fields(id) |> choice([minmax(), window(4)]) |> choice([impute(), window(2)]) |> xgboost()"""
    failures = [trial["failure"] for trial in tune(write_spec(body))["trials"]]
    assert sorted(failures, key=bool) == [None, None, None, "these features are already a window"]


def test_when_nothing_fits_it_says_by_how_much(command, trees, built, tmp_path):
    spec = trees("choice([30, 20]), 5", "target cortex-m7 { flash = 1500 B, step_instructions = 4 }")
    printed = command("tune", spec, status=1).out
    assert "trial 2, over by 500 bytes of flash (1,500 allowed) and 1 instructions in a step (4 allowed)" in printed
    assert not (tmp_path / "test.tuned.canspec").exists()
    assert "do not bind a search for x86-64" in command("tune", spec, "--target", "x86-64").err


def test_no_alarm_budget_lets_a_detector_that_is_always_on_win(tune, trees, built):
    spec = trees("depth = choice([9, 10])", "alarm { false_alarms = 5/s }")
    assert tune(spec)["winner"]["values"] == {"trees.depth": "10"}


def test_an_expect_line_on_cost_is_a_budget(tune, trees, built):
    assert tune(trees("choice([30, 20])", "expect { flash < 3000 B }"))["winner"]["values"] == {"trees.xgboost": "20"}


def test_a_regression_is_ranked_by_its_lowest_finite_error(tune, command, write_spec, monkeypatch):
    def build(spec, *_, **__):
        error = {1: math.nan, 2: 0.5, 3: 0.2, 4: 0.3}[spec.declared["cell"].steps[-1].epochs]
        return SimpleNamespace(manifest={"kind": "model", "validation": {"count": 9, "mae": error}, "cost": {}})

    monkeypatch.setattr("canc.tuning.bench.build", build)
    spec = write_spec(
        "data { train = simulate_batteries() }\ndetector cell = columns() |> regress(dense(2), range(1, 4))"
    )
    result = tune(spec)
    assert (result["metric"], result["winner"]["score"]) == ("mae", 0.2)
    assert [trial["values"] for trial in result["trials"] if trial["failure"]] == [{"cell.regress": "1"}]
    assert "choose from mae, rmse" in command("tune", spec, "--metric", "f1", status=2).err


def test_data_without_attacks_stops_the_search_at_once(command, write_spec):
    spec = write_spec("data { train = simulate(3 s, ecus = 1) }\ndetector rules = profile(range(1.5, 3))")
    assert "holds no attack" in command("tune", spec, status=2).err


def test_validation_attacks_stay_at_the_generators_defaults(tune, trees, built):
    tune(trees("augment = attacks", "generator attacks = inject(choice([drift, flood]))"))
    assert [spec.declared["trees"].steps[-1].augment[0].steps[0].kinds for spec in built] == [["drift"], ["flood"]]
    assert [spec.pipelines("generator")[0].steps[0].kinds for spec in built] == [["drift"], ["drift"]]


def test_trials_are_reused_only_under_the_same_conditions(command, trees, built, tmp_path):
    def again(spec, *options):
        built.clear()
        return command("tune", spec, *options).err, len(built)

    spec = trees("range(1, 2)")
    assert again(spec)[1] == 2
    assert again(trees("range( 1,2 )", FUZZ + "# a remark\nexpect { f1 > 0.5 }"))[1] == 0
    (tmp_path / "a.log").write_text("(1.0) can0 100#01\n")
    for changed, arguments, options in (
        ("data", "range(1, 2)", ()),
        ("spec", "range(1, 2), 3", ()),
        ("target", "range(1, 2), 3", ("--target", "cortex-m7")),
    ):
        printed, count = again(trees(arguments), *options)
        assert (f"these have changed: {changed}\n" in printed, count) == (True, 2)


def test_a_target_file_is_searched_for_and_an_edit_to_it_is_noticed(tune, command, write_spec, tmp_path):
    spec = write_spec(f"data {{ {DRIVES} }}\n{FUZZ}detector t = fields(id) |> xgboost(range(2, 3), augment = attacks)")
    options = "--target", tmp_path / "gateway.toml", "--trials", 1
    options[1].write_text('format = 1\nextends = "cortex-m4"\n')
    result = tune(spec, *options)
    assert (result["target"], result["winner"]["figures"]["instructions"] > 0) == ("gateway", True)
    options[1].write_text('format = 1\nextends = "cortex-m7"\n')
    assert "these have changed: target" in command("tune", spec, *options).err


def test_edited_signatures_and_data_that_changes_midway_are_noticed(command, trees, built, tmp_path):
    spec = trees("range(1, 2)", 'detector known = signatures("a.cansig")')
    for message_id in (1, 2):
        (tmp_path / "a.cansig").write_text(SIGNATURE.replace("ID", str(message_id)))
        printed = command("tune", spec).err
    assert ("have changed: data" in printed, len(built)) == (True, 4)
    with pytest.raises(canc.CancError, match=r"a\.log changed during the search"):
        canc.tune(spec, study=tmp_path / "b.study", force=True, on_trial=(tmp_path / "a.log").write_text)


def test_a_timeout_stops_between_trials(tune, trees, built):
    result = tune(trees("range(1, 99)"), "--timeout", "1 us")
    assert (result["stopped"], result["winner"]["values"]) == ("timeout", {"trees.xgboost": "50"})


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r"), ("cp1252", "\n")])
def test_the_winner_keeps_the_encoding_and_line_endings(tune, trees, built, tmp_path, encoding, ending):
    spec = trees("choice([1, 2])", "# caf\u00e9")
    text = spec.read_text().replace("\n", ending)
    spec.write_bytes(text.encode(encoding))
    tune(spec)
    assert (tmp_path / "test.tuned.canspec").read_bytes() == text.replace("choice([1, 2])", "2").encode(encoding)
    tune(spec, "--set", "false_alarms=2/h")
    assert f"{ending}alarm {{ false_alarms = 2/h }}{ending}" in (tmp_path / "test.tuned.canspec").read_bytes().decode(
        encoding
    )


def test_the_winner_replaces_no_signature_file_or_target_file(command, write_spec, tmp_path):
    (signatures := tmp_path / "known.cansig").write_text("cansig 1")
    (board := tmp_path / "door.toml").write_text('format = 1\nextends = "cortex-m4"')
    spec = write_spec(f'data {{ {DRIVES} }}\ndetector known = signatures("known.cansig", capacity = range(8, 9))')
    for file in (signatures, board):
        assert "also an input" in command("tune", spec, "-t", board, "-o", file, "--force", status=2).err


def test_no_file_is_lost(command, trees, built, tmp_path):
    spec, notes = trees("range(1, 99)"), tmp_path / "notes.txt"
    notes.write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options, words in (
        (("-o", spec, "--force"), "is also an input"),
        (("-o", tmp_path / "a.log", "--force"), "is also an input"),
        (("-o", notes), "exists, so it is left alone"),
        (("--study", notes), "is not a study"),
        (("-o", tmp_path / "elsewhere/won.canspec"), "would not lead to the same files"),
        (("--trials", 0), "from 1 to"),
    ):
        assert words in command("tune", spec, *options, status=2).err
    assert built == []
    assert before == {path: path.read_bytes() for path in before}

    winner = tmp_path / "test.tuned.canspec"
    command("tune", spec, "--trials", 1)
    command("tune", spec, "--trials", 4)
    winner.write_text(winner.read_text() + "# edited")
    assert "left alone" in command("tune", spec, status=2).err
    assert "nothing to search" in command("tune", winner, status=2).err
    command("tune", spec, "--trials", 4, "--force")
    assert "edited" not in winner.read_text()
