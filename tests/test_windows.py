"""Window models, from the spec to the device's ring buffer, against numpy and onnxruntime."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from test_losses import overruns, said

import canc
from canc.evaluate.detection import Detection
from canc.export.graph import Graph
from canc.operators.windows import Grid, Mosaic
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc.train.examples import Examples
from canc.train.splits import load_splits
from canc.train.splits import test_captures as captures_to_test
from canc_runtime.errors import Note
from canc_runtime.frames import ERROR, EXTENDED, SECOND, Frames
from canc_runtime.logs import write_log
from canc_runtime.replay import Result
from canc_runtime.windows import WINDOW

SIZE, STRIDE, THRESHOLD = 9, 5, 0.5
SPEC = f"""canspec 1
data {{ train = simulate(40 s, seed = 1, attacks = [flood, fuzz]), validate = simulate(30 s, seed = 2) }}
detector images = bits([gap, id, payload], id_bits = 29, gap_unit = 4 us) |> window({SIZE}, stride = {STRIDE})
  |> classify([flatten, dense(8), relu], epochs = 2)
cascade {{ images: alert if score > {THRESHOLD} }}
alarm {{ events_per_second = 10_000 }}  # so that no report of skipped windows is held back
"""


def build(folder, source, target="x86-64"):
    (folder / "windows.canspec").write_text(source)
    return canc.build(folder / "windows.canspec", target, folder / target)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    return build(tmp_path_factory.mktemp("windows"), SPEC)


@pytest.fixture(scope="module")
def attacked():
    frames = Capture("", simulate(30, 3)).attacked(["flood", "fuzz"], 3).frames
    flags = frames.flags.copy()
    flags[::97] |= ERROR
    bus_errors = np.where(flags & ERROR, np.uint32(0x80), frames.id)  # other classes report a loss
    return replace(frames, id=bus_errors, flags=flags)


def bit_rows(frames):
    gaps = np.minimum((np.diff(frames.time_us, prepend=frames.time_us[0]) + 2) // 4, 0xFFFF)
    ids = np.where(frames.flags & EXTENDED, frames.id, frames.id << 18)
    fields = [(gaps[:, None] >> np.arange(16)[::-1]) & 1, (ids[:, None] >> np.arange(29)[::-1]) & 1]
    return np.hstack([*fields, np.unpackbits(frames.data[:, :8], axis=1)]).astype(np.float32)


def test_each_window_gets_the_score_of_the_onnx_model(artifact, attacked):
    kept = np.flatnonzero((attacked.flags & ERROR) == 0)
    members = np.lib.stride_tricks.sliding_window_view(kept, SIZE)[::STRIDE]
    session = onnxruntime.InferenceSession(artifact.folder / "models/images.onnx")
    (probabilities,) = session.run(None, {"features": bit_rows(attacked)[members]})

    result = artifact.run(attacked)

    assert result.windows["stop"].tolist() == (members[:, -1] + 1).tolist()
    np.testing.assert_allclose(result.windows["score"], 1 - probabilities[:, 0], atol=1e-5)
    alerting = result.windows["score"] > THRESHOLD
    assert 0 < alerting.sum() < len(alerting)
    assert np.flatnonzero(result.alerted).tolist() == np.unique(members[alerting]).tolist()
    delays = result.windows["time_us"] - attacked.time_us[members[:, -1]]
    assert 0 <= delays[:-10].min() <= delays.max() <= 10_000
    assert {(alarm.rule, alarm.id) for alarm in result.alarms} == {("window", None)}
    assert len(result.alarms) <= 2 * 31 < alerting.sum()  # one a second for each class


def test_chunks_do_not_change_the_verdicts(artifact, attacked):
    whole = artifact.run(attacked)
    parts = list(artifact.stream(attacked[start : start + 1009] for start in range(0, len(attacked), 1009)))
    assert np.concatenate([part.label for part in parts]).tolist() == whole.label.tolist()
    assert np.concatenate([part.windows["score"] for part in parts]).tolist() == whole.windows["score"].tolist()


def test_cortex_m7_gives_the_same_windows_and_charges_them_to_poll(artifact, attacked):
    device = build(artifact.folder.parent, SPEC, "cortex-m7")
    start = int(np.argmax(attacked.is_attack))
    frames = attacked[start - 300 : start + 300]
    assert device.run(frames).windows.tolist() == artifact.run(frames).windows.tolist()
    cost = device.manifest["cost"]
    inference = cost["stages"]["images"]["worst_instructions"]
    assert cost["worst_step_instructions"] < 300 < inference / STRIDE < cost["instructions"]


def test_a_burst_that_outruns_poll_is_reported_and_no_window_is_torn(artifact):
    frames = simulate(5, 4)[:3000]
    times = frames.time_us.copy()
    times[1000:2000] = times[1000]
    burst = replace(frames, time_us=times)

    result = artifact.run(burst)

    (skipped,) = [event for event in result.events if event.rule == "windows_skipped"]
    assert not skipped.is_alarm
    assert len(result.windows) + skipped.observed == (len(burst) - SIZE) // STRIDE + 1
    members = result.windows["stop"][:, None] - np.arange(SIZE, 0, -1)
    np.testing.assert_array_equal(result.windows["score"], 1 - artifact.predict(bit_rows(burst)[members])[:, 0])


def test_a_coarse_clock_loses_only_the_oldest_windows_and_eval_says_so(artifact, tmp_path):
    frames = simulate(5, 4)
    coarse = replace(frames, time_us=frames.time_us // SECOND * SECOND)
    write_log(coarse, tmp_path / "coarse.csv")

    windows = artifact.run(coarse).windows

    ticks, judged = np.unique(coarse.time_us[windows["first"]], return_counts=True)
    assert len(ticks) >= 5
    assert judged[:5].min() >= 100 // STRIDE
    with pytest.warns(Note) as notes:
        canc.eval(artifact, tmp_path / "coarse.csv")
    skipped = (len(frames) - SIZE) // STRIDE + 1 - len(windows)
    assert any(f"`images` skipped {skipped:,} of" in str(note.message) for note in notes)


def test_a_log_shorter_than_the_window_is_noted(artifact, tmp_path, command):
    write_log(simulate(5, 4)[: SIZE - 1], tmp_path / "short.csv")
    assert "no whole window" in command("eval", artifact.folder, tmp_path / "short.csv").err


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("case", ["slow_model", "counters_wrap", "clock_wraps"])
def test_firmware_whose_step_interrupts_poll(firmware, case):
    subprocess.run([firmware, case], check=True, timeout=60)


@pytest.fixture(scope="module")
def firmware(artifact):
    program, sources = artifact.folder.parent / "firmware", artifact.folder / "src"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    files = [Path(__file__).with_name("window_firmware.c"), sources / "detector.c"]
    subprocess.run(["gcc", *flags, f"-I{sources}", *files, "-o", program], check=True)
    return program


def test_explain_shows_the_frames_of_the_window(artifact, attacked, tmp_path, command):
    write_log(attacked, tmp_path / "attack.csv")
    windows = artifact.run(attacked).windows
    first, stop = windows[windows["label"] != 0][["first", "stop"]][0].tolist()
    members = attacked[first:stop][(attacked.flags[first:stop] & ERROR) == 0]

    text = command("explain", artifact.folder, tmp_path / "attack.csv").out

    shown = [line.split() for line in text.split("payload\n")[1].split("\n\n")[0].splitlines()]
    assert [round(float(row[0]) * SECOND) for row in shown] == members.time_us.tolist()
    assert [int(row[2], 16) for row in shown] == members.id.tolist()


def test_eval_counts_windows(artifact, attacked, tmp_path, command):
    write_log(attacked, tmp_path / "attack.csv")
    report = json.loads(command("eval", artifact.folder, tmp_path / "attack.csv", "--json").out)["detector"]
    windows = artifact.run(attacked).windows
    attack_frames = attacked.is_attack & ((attacked.flags & ERROR) == 0)
    truth = np.array([attack_frames[first:stop].any() for first, stop in windows[["first", "stop"]].tolist()])
    alerting = windows["label"] != 0

    measured = report["windows"]["images"]["any_attack"]
    assert measured["frames"] == truth.sum()
    assert measured["precision"] == pytest.approx((truth & alerting).sum() / alerting.sum())
    assert measured["recall"] == pytest.approx((truth & alerting).sum() / truth.sum())
    assert "Windows of images" in command("eval", artifact.folder, tmp_path / "attack.csv").out


@pytest.mark.parametrize(
    ("start", "end", "caught", "false_alarms"),
    [(4.0, 5.5, 1, 0), (5.9, 8.5, 1, 0), (6.2, 6.9, 0, 0), (7.5, 8.5, 0, 1), (1.0, 3.5, 0, 1)],
)
def test_a_window_catches_what_it_overlaps_when_it_is_judged(start, end, caught, false_alarms):
    times = np.arange(0, 10 * SECOND, 10_000)
    attack = (times >= 5 * SECOND) & (times <= 6 * SECOND)
    frames = Frames.of(times, 1, [0], label=attack, classes=("normal", "spoof"))
    first, stop = np.searchsorted(times, [start * SECOND, end * SECOND])
    windows = np.array([(first, stop, end * SECOND, 0.9, 1, 0)], WINDOW)
    marked = np.zeros(len(times), np.uint8)
    marked[first:stop] = 1
    found = Detection()

    found.add(Capture("", frames), Result(frames, marked, marked * 0, marked * 0.9, [], ("normal", "anomaly"), windows))

    assert (found.caught.total(), found.false_alarms) == (caught, false_alarms)
    assert found.delays_us["spoof"] == [(end - 5) * SECOND] * caught


def test_alerted_frames_stay_out_of_a_later_window_and_passed_ones_join_it(tmp_path):
    source = """canspec 1
    data { train = simulate(40 s, seed = 1, attacks = fuzz), validate = simulate(20 s, seed = 2) }
    detector rules = profile()
    detector later = fields(length) |> window(4) |> classify([flatten], epochs = 1)
    cascade { rules: alert if broken, rules: pass if clean, later: alert if score > auto }
    """
    frames = simulate(5, 5)
    ids = frames.id.copy()
    ids[50::50] = 0x7FE
    result = build(tmp_path, source).run(replace(frames, id=ids))
    entered = np.flatnonzero(~(result.alerted & (result.stage == 0)))
    assert len(entered) <= len(frames) - len(ids[50::50])
    assert result.windows["stop"].tolist() == (entered[3::4] + 1).tolist()


def laid_out(step, rows):
    graph = Graph(rows.shape[1:])
    step.fit(Examples(rows, np.zeros(len(rows), np.int32), []), None, graph, None)
    return graph.evaluate(rows)[0].astype(int)


def test_grids_hold_ids_as_the_mosaic_paper_draws_them():
    def grid(count):
        return laid_out(Grid(), np.arange(1, count + 1, dtype=np.float32)[None])

    assert grid(9).tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert grid(11).tolist() == [[1, 2, 3, 4], [0, 0, 0, 5], [11, 0, 0, 6], [10, 9, 8, 7]]
    assert set(range(1, 12)) <= set(grid(29)[1:5, 1:5].ravel())
    assert sorted(grid(29).ravel()) == [0] * 7 + list(range(1, 30))


def test_a_mosaic_tiles_grids_row_by_row():
    grids = np.arange(36, dtype=np.float32).reshape(1, 4, 3, 3)
    first, second, third, fourth = grids[0]
    assert laid_out(Mosaic(), grids).tolist() == np.block([[first, second], [third, fourth]]).tolist()


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("window(4) |> window(2)", "already a window"),
        ("window(4) |> grid()", "takes one row"),
        ("window(4) |> mosaic()", "window of grids"),
        ("grid() |> window(5) |> mosaic()", "do not fill a square"),
    ],
)
def test_a_layout_that_cannot_work_is_a_mistake(write_spec, steps, cause):
    with pytest.raises(canc.SpecError, match=cause):
        canc.check(write_spec(f"data {{ train = simulate(5 s) }}\ndetector d = bits(id) |> {steps} |> classify([])"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("detector d = bits(id) |> window(4) |> forest()\ncascade { d: pass if score < 0.1 }", "cannot `pass`"),
        ("detector d = signals(2) |> forest()\ncascade { d: pass if score < 0.1 }", "cannot `pass`"),
        ("detector canc = profile()", "clash with the names"),
    ],
)
def test_a_stage_that_cannot_work_on_the_device_is_a_mistake(write_spec, body, cause):
    with pytest.raises(canc.SpecError, match=cause):
        canc.check(write_spec(f"data {{ train = simulate(5 s) }}\n{body}"))


def test_a_kind_that_inject_found_no_room_for_is_noted_even_from_the_cache(write_spec, tmp_path):
    spec = write_spec(
        "data { train = simulate(30 s, ecus = 3, attacks = flood) }\n"
        "generator more = inject(fuzz)\ndetector d = fields(id) |> xgboost(2, augment = more)"
    )
    for _ in range(2):
        with pytest.warns(Note, match="has not learned fuzz"):
            assert "fuzz" not in canc.build(spec, output=tmp_path / "out").manifest["classes"]


def test_attacks_that_a_model_does_not_read_teach_it_nothing(write_spec, tmp_path):
    forged = Frames.of(np.arange(5 * SECOND, 6 * SECOND, 1000), 0x7FE, [0], label=1, classes=("normal", "flood"))
    write_log(Frames.concatenate([simulate(20, 2), forged]).sorted_by_time(), tmp_path / "drive.csv")
    data = 'data { train = "drive.csv" }\n'
    with pytest.raises(canc.CancError, match="only attacks on the IDs that it reads"):
        canc.build(write_spec(f"{data}detector d = signals(2) |> window(2) |> xgboost(2)"), output=tmp_path / "out")


def test_a_random_split_says_which_figures_of_a_window_model_are_held_out(write_spec):
    data = "data { train = simulate(20 s, ecus = 2, attacks = flood), split = random() }\n"
    with pytest.warns(Note, match="only the `window_` figures"):
        canc.measure(write_spec(f"{data}detector d = fields(id) |> window(4) |> xgboost(2)"))


def test_a_random_split_gives_each_frame_to_one_side_even_among_attacks(write_spec):
    data = "data { train = simulate(40 s), split = random(test = 40%) }"
    spec = canc.check(write_spec(f"{data}\ndetector d = fields(id) |> xgboost()"))
    splits = load_splits(spec, print)
    sides = [*splits.train, *splits.validation, *captures_to_test(spec, splits, print)]

    assert (sum(side.counted.astype(int) for side in sides) == 1).all()
    assert [side.counted.mean() for side in sides] == pytest.approx([0.48, 0.12, 0.4], abs=0.015)
    attacked = sides[0].attacked(["fuzz"], 0)
    held_out = sides[2].frames[sides[2].counted]
    assert not identities(attacked.frames[attacked.counted]) & identities(held_out)


def identities(frames: Frames):
    return set(zip(frames.time_us.tolist(), frames.id.tolist(), map(bytes, frames.data), strict=True))


def test_a_random_split_is_tested_on_its_own_side_and_refuses_a_profile(write_spec, tmp_path):
    data = "data { train = simulate(30 s, attacks = flood), split = random() }\n"
    trees = "detector d = fields([id, payload]) |> xgboost(rounds = 20)\nexpect { recall >= 99%, precision >= 99% }"
    assert canc.test(write_spec(data + trees)).passed
    with pytest.raises(canc.CancError, match="would see the test frames"):
        canc.build(write_spec(f"{data}detector rules = profile()"), output=tmp_path / "out")


def test_only_windows_around_an_overrun_are_excused_and_every_alert_is_counted(artifact, attacked):
    def run(times):
        result = artifact.run(Frames.concatenate([attacked, overruns(times)]).sorted_by_time())
        held = [event.observed for event in result.events if event.rule == "held_back" and event.verdict]
        assert "overrun" in said(result)
        assert len(result.alarms) + sum(held) == np.count_nonzero(result.windows["label"])
        return result.windows["label"] != 0

    plain = artifact.run(attacked).windows
    alerting = plain["label"] != 0
    start = int(np.argmax(np.convolve(alerting, np.ones(30), "valid")))
    attack = slice(start, start + 30)
    excused = np.flatnonzero(alerting & ~run([attacked.time_us[plain["stop"][start + 10] - 3]]))
    assert start + 10 in excused
    assert len(excused) <= 3
    constant = run(attacked.time_us[plain["first"][start] : plain["stop"][start + 30]])
    assert 0.4 < constant[attack].sum() / alerting[attack].sum() < 0.9
