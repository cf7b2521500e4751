"""`step` may interrupt `poll` and `set_mode` anywhere: the outcome is that of running it before or after the call."""

import warnings

import numpy as np
import pytest

import canc
from canc_runtime import Frames, write_log
from canc_runtime.errors import Note
from canc_runtime.events import EVENT
from canc_runtime.frames import ERROR, FD, SECOND
from canc_runtime.rules import RULES
from tests.interrupts import CARELESS_POLL, DRAIN, INIT, OVERRUN, POLL, SET_MODE, InterruptedDetector, Scenario
from tests.sanitized import RECORD, records_of

MS = 1000
PERIOD, IDS, SETTLED = 100 * MS, range(0x100, 0x106), 8 * SECOND
FIRST, OTHERS = IDS[:1], IDS[1:]
RULES_SPEC = """canspec 1
data { train = "train.csv" }
detector rules = profile()
cascade { rules: alert if broken }
mode workshop { waive = [length, missing], reason = "flashing", longest = 1 s }
"""
WINDOW_SPEC = """canspec 1
data { train = "train.csv" }
generator noise = inject(fuzz)
detector frame = fields([id, length]) |> classify([dense(2), tanh], epochs = 1, augment = noise)
detector recent = fields([id, gap]) |> window(3, stride = 2) |> classify([flatten], epochs = 1, augment = noise)
cascade {
  frame: alert if score > 0.99
  recent: alert if score > 0.01
}
"""


def sent(start, end, ids=IDS):
    times, ids = np.meshgrid(np.arange(start, end, PERIOD), ids, indexing="ij")
    return Frames.of((times + (ids - IDS[0] + 1) * MS).ravel(), ids.ravel(), [0])


def call(kind, time_us, count=1, mode=0):
    records = np.zeros(count, RECORD)
    records["call"], records["time_us"], records["id"] = kind, time_us, mode
    return records


def script(*parts):
    return np.concatenate([records_of(part) if isinstance(part, Frames) else part for part in parts])


def driving(start, end, ids=IDS):
    """Frames, with a round of polls after each period."""
    rounds = range(start, end, PERIOD)
    return script(*(part for at in rounds for part in (sent(at, at + PERIOD, ids), call(DRAIN, at + PERIOD))))


def too_short(time_us, ids, bus=0):
    return Frames.of(np.full(len(ids), time_us), ids, [0], length=1, bus=bus)


def started(*parts):
    return script(call(INIT, 0), driving(0, SETTLED), *parts)


def queued_alarms():
    later = script(call(DRAIN, SETTLED), driving(SETTLED, SETTLED + 1500 * MS))
    before = started(too_short(SETTLED, IDS[:2]))
    return Scenario(before, call(POLL, SETTLED, 3), script(too_short(SETTLED, IDS[1:3])), later)


def full_queue():
    """Repeats fill most of it, and the interrupt brings enough new kinds to want the place that poll is reading."""
    floods = [too_short(SETTLED + second * 1100 * MS, [0x7FF] * 6, range(6)) for second in range(4)]
    now = SETTLED + 4400 * MS
    before = started(Frames.concatenate([sent(SETTLED, now), *floods]).sorted_by_time())
    new_kinds = script(
        too_short(now, [0x7FF, IDS[0]]),
        Frames.of([now], IDS[1], [0], flags=FD),
        Frames.of([now] * 25, 0, [0], flags=ERROR),
        call(OVERRUN, now),
    )
    later = script(*(call(DRAIN, now + second * SECOND) for second in range(4)))
    return Scenario(before, call(POLL, now, 19), new_kinds, later)


def ending_episode():
    """The alerts that followed an alarm are still to be counted when one more comes."""
    now = SETTLED + 1100 * MS
    before = started(too_short(SETTLED, [0x100] * 3), driving(SETTLED, now - 200 * MS), sent(now - 200 * MS, now))
    return Scenario(before, call(POLL, now, 2), script(too_short(now, FIRST)), driving(now, now + 2500 * MS))


def missing_frame(late):
    """An ID sends one frame just as poll is looking at it, and then stops again."""
    now = SETTLED + late
    before = started(sent(SETTLED, now, OTHERS))
    return Scenario(
        before, call(POLL, now, 2), script(sent(now, now + 1, FIRST)), driving(now, now + 1500 * MS, OTHERS)
    )


def overrun():
    """The receiver owns up to lost frames just as poll finds one missing."""
    return missing_frame(SECOND)._replace(interrupt=call(OVERRUN, SETTLED + SECOND))


def shutting_down():
    now = SETTLED + SECOND
    before = started(sent(SETTLED, now, FIRST))
    return Scenario(before, call(POLL, now, 2), script(sent(now, now + 1, IDS[-1:])), driving(now, now + SECOND, FIRST))


def waking_bus():
    """Most IDs stopped before the bus did. That is a shut-down until it wakes, and never a missing ID."""
    now = SETTLED + 3 * SECOND
    before = started(sent(SETTLED, SETTLED + SECOND, FIRST))
    return Scenario(before, call(POLL, now, 3), script(sent(now, now + 1, FIRST)), driving(now, now + 300 * MS))


def silent_bus(rounds_before):
    """The bus wakes just as poll finds it silent, and then falls silent again."""
    now = SETTLED + 10 * SECOND
    before = started(call(DRAIN, now - SECOND, rounds_before))
    later = script(call(DRAIN, now), call(DRAIN, now + 10 * SECOND))
    return Scenario(before, call(POLL, now, 2), script(sent(now, now + 1, FIRST)), later)


def new_mode():
    later = script(too_short(SETTLED, IDS[1:2]), driving(SETTLED, SETTLED + 1200 * MS))
    return Scenario(started(), call(SET_MODE, SETTLED, mode=1), script(too_short(SETTLED, FIRST)), later)


def ending_mode():
    now = SETTLED + 1100 * MS
    before = started(call(SET_MODE, SETTLED, mode=1), sent(SETTLED, now))
    return Scenario(before, call(POLL, now), script(too_short(now, FIRST)), driving(now, now + 200 * MS))


def windows(waiting, coming):
    frames = Frames.of(np.cumsum(np.arange(waiting + coming + 4) % 7 * MS), np.arange(waiting + coming + 4) * 7, [0])
    later = script(call(DRAIN, SECOND), frames[-4:], call(DRAIN, SECOND))
    return Scenario(script(call(INIT, 0), frames[:waiting]), call(POLL, SECOND, 2), script(frames[waiting:-4]), later)


def detector_of(spec, target, folder):
    write_log(sent(0, 60 * SECOND), folder / "train.csv")
    (folder / "a.canspec").write_text(spec)
    with warnings.catch_warnings(action="ignore", category=Note):
        return InterruptedDetector(canc.build(folder / "a.canspec", target, folder / "out"), folder)


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return detector_of(RULES_SPEC, "cortex-m7", tmp_path_factory.mktemp("rules"))


@pytest.fixture(scope="module")
def window_model(tmp_path_factory):
    return detector_of(WINDOW_SPEC, "cortex-m7", tmp_path_factory.mktemp("window"))


def rules_in(outcomes):
    return {list(RULES)[event[EVENT.names.index("rule")]] for outcome in outcomes for event in outcome.events}


def differences(outcome, allowed):
    return [sorted(set(outcome.events) ^ set(other.events)) for other in dict.fromkeys(allowed)]


def check(detector, scenario, rule):
    allowed = detector.in_turn(scenario)
    assert rule in rules_in(allowed)
    count = 0
    for address, outcome in detector.at_every_instruction(scenario):
        assert outcome in allowed, f"interrupted at {address:#x}: {differences(outcome, allowed)}"
        count += 1
    print(f"{count} interruptions, {len(set(allowed))} allowed outcomes")


@pytest.mark.parametrize(
    ("scenario", "rule"),
    [
        pytest.param(queued_alarms(), "length", id="queued alarms"),
        pytest.param(full_queue(), "queue_full", id="full queue"),
        pytest.param(ending_episode(), "length", id="ending episode"),
        pytest.param(missing_frame(400 * MS), "missing", id="overdue frame"),
        pytest.param(missing_frame(SECOND), "missing", id="missing frame"),
        pytest.param(overrun(), "overrun", id="overrun"),
        pytest.param(shutting_down(), "shutting_down", id="shutting down"),
        pytest.param(waking_bus(), "shutting_down", id="waking bus"),
        pytest.param(silent_bus(0), "bus_silent", id="silent bus"),
        pytest.param(silent_bus(1), "bus_silent", id="silence already reported"),
        pytest.param(new_mode(), "length", id="new mode"),
        pytest.param(ending_mode(), "length", id="ending mode"),
    ],
)
def test_no_event_of_the_rules_is_lost_torn_or_invented(rules, scenario, rule):
    check(rules, scenario, rule)


def test_a_window_gets_its_own_score_while_step_runs_another_model(window_model):
    check(window_model, windows(waiting=4, coming=1), "window")


def test_a_window_that_step_overwrites_is_skipped_and_never_judged_torn(window_model):
    sizes = (2**power - 2 for power in range(3, 10))
    full = max(size for size in sizes if "windows_skipped" not in rules_in(window_model.in_turn(windows(size, 0))[:1]))
    check(window_model, windows(waiting=full, coming=5), "windows_skipped")


def test_the_check_catches_a_poll_that_loses_an_event(rules):
    scenario = queued_alarms()._replace(interrupted=call(CARELESS_POLL, SETTLED))
    with pytest.raises(AssertionError, match="interrupted at"):
        check(rules, scenario, "length")
