"""Injected attacks, judged against the original capture and the simulator's design."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from canc.traffic.attacks import ATTACK_KINDS, Attack, Injection, inject
from canc.traffic.design import design_vehicle
from canc.traffic.simulator import simulate
from canc_runtime.errors import CancError
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND, Frames

CLEAN = simulate(120, 5)
MESSAGES = {message.id | message.extended << 31: message for message in design_vehicle().messages}


def during(frames: Frames, attack: Attack) -> np.ndarray:
    return (frames.time_us >= attack.start_us) & (frames.time_us < attack.end_us)


def forged(result: Injection, attack: Attack) -> Frames:
    return result.frames[during(result.frames, attack) & result.frames.is_attack]


def assert_same(left: Frames, right: Frames) -> None:
    for column in ("time_us", "stream", "flags", "length", "data"):
        np.testing.assert_array_equal(getattr(left, column), getattr(right, column))


def assert_well_formed(result: Injection) -> None:
    frames = result.frames
    assert (np.diff(frames.time_us) >= 0).all()
    assert not frames.data[np.arange(frames.data.shape[1]) >= frames.length[:, None]].any()
    assert (frames.id[frames.flags & EXTENDED == 0] <= 0x7FF).all()
    assert all(b.start_us - a.end_us > 3 * SECOND for a, b in itertools.pairwise(result.attacks))
    for attack in result.attacks:
        own = forged(result, attack)
        assert {frames.classes[label] for label in own.label} == {attack.kind} - {"suppress"}
        assert attack.stream is None or (own.stream == attack.stream).all()


@pytest.mark.parametrize("events", [None, 1, 3])
def test_every_kind_is_injected_apart_from_the_others(events: int | None) -> None:
    result = inject(CLEAN, ATTACK_KINDS, 0, events=events)
    assert_well_formed(result)
    counts = {sum(attack.kind == kind for attack in result.attacks) for kind in ATTACK_KINDS}
    assert counts == ({events} if events else {2, 3})
    assert result.attacks[0].start_us >= 3 * SECOND
    assert len({attack.end_us - attack.start_us for attack in result.attacks}) > 4
    outside = [
        ~np.any([during(table, attack) for attack in result.attacks], axis=0) for table in (result.frames, CLEAN)
    ]
    assert_same(result.frames[outside[0]], CLEAN[outside[1]])


def test_the_seed_decides_and_the_input_is_left_alone() -> None:
    first, again, other = (inject(CLEAN, ATTACK_KINDS, seed) for seed in (1, 1, 2))
    assert_same(first.frames, again.frames)
    assert first.attacks == again.attacks != other.attacks
    assert_same(CLEAN, simulate(120, 5))


@pytest.mark.parametrize("kind", ["flood", "fuzz", "spoof", "replay"])
def test_added_frames_fit_the_bus_and_avoid_midpoints(kind: str) -> None:
    frames = inject(CLEAN, [kind], 1).frames
    assert_same(frames[~frames.is_attack], CLEAN)
    assert (np.diff(frames.time_us) >= 2 * (47 + 8 * frames.length[1:].astype(int))).all()
    times = frames.time_us[frames.is_attack]
    after = np.searchsorted(CLEAN.time_us, times)
    place = (times - CLEAN.time_us[after - 1]) / (CLEAN.time_us[after] - CLEAN.time_us[after - 1])
    assert (np.abs(place - 0.5) < 0.01).mean() < 0.06


def test_floods_are_fast_and_win_arbitration() -> None:
    result = inject(CLEAN, ["flood"], 2)
    for attack in result.attacks:
        own = forged(result, attack)
        assert own.id[0] <= CLEAN.id.min()
        assert len(own) > 900 * (attack.end_us - attack.start_us) / SECOND


def test_fuzzing_covers_unknown_and_known_ids() -> None:
    result = inject(CLEAN, ["fuzz"], 2)
    known = [np.isin(forged(result, attack).id, CLEAN.id).mean() for attack in result.attacks]
    assert min(known) < 0.1
    assert max(known) == 1


def test_spoofs_forge_a_known_id_both_behind_it_and_out_of_phase() -> None:
    result = inject(CLEAN, ["spoof"], 2)
    delays = []
    for attack in result.attacks:
        own, real = forged(result, attack), CLEAN[CLEAN.stream == attack.stream]
        latest = real[np.searchsorted(real.time_us, own.time_us) - 1]
        assert (own.data != latest.data).any(axis=1).all()
        delays.append(np.median(own.time_us - latest.time_us))
    assert min(delays) < 1000 < 4000 < max(delays)


def test_replays_copy_earlier_frames() -> None:
    result = inject(CLEAN, ["replay"], 2, events=8)
    assert {attack.stream is None for attack in result.attacks} == {True, False}
    for attack in result.attacks:
        earlier, copies = (
            set(zip(frames.id.tolist(), frames.data.view(np.uint64).ravel().tolist(), strict=True))
            for frames in (CLEAN[CLEAN.time_us < attack.start_us], forged(result, attack))
        )
        assert copies <= earlier


@pytest.mark.parametrize("kind", ["plateau", "drift", "playback"])
def test_masquerades_change_one_real_signal_and_keep_the_guards(kind: str) -> None:
    result = inject(CLEAN, [kind], 3)
    frames = result.frames
    assert len(result.attacks) > 15
    assert_same(replace(frames, data=CLEAN.data), CLEAN)
    np.testing.assert_array_equal(frames.is_attack, (frames.data != CLEAN.data).any(axis=1))
    whole_signals = 0
    for attack in result.attacks:
        message, own = MESSAGES[attack.stream], CLEAN.stream == attack.stream
        false, true = (table.data[own & during(CLEAN, attack), : message.length] for table in (frames, CLEAN))
        if message.counter:
            np.testing.assert_array_equal(message.counter.field.read(false), message.counter.field.read(true))
        if message.checksum:
            np.testing.assert_array_equal(message.checksum.field.read(false), message.checksum.expected(false))
        touched = [
            signal.field for signal in message.signals if (signal.field.read(false) != signal.field.read(true)).any()
        ]
        values, truth = touched[0].read(false), touched[0].read(true)
        history = touched[0].read(CLEAN.data[own & (CLEAN.time_us < attack.start_us)])
        error = np.abs(values - truth)
        looks_right = {
            "plateau": (values == truth[0]).all() and np.ptp(truth) >= 4,
            "drift": error[0] == 0 and np.corrcoef(error, np.arange(len(error)))[0, 1] > 0.9,
            "playback": values.tobytes() in history.tobytes(),
        }
        whole_signals += len(touched) == 1 and looks_right[kind]
    # In slow messages the low bits are noise, and discovery may put a field's edge elsewhere.
    assert whole_signals >= 0.85 * len(result.attacks)


def test_suppress_removes_one_periodic_id_and_labels_nothing() -> None:
    result = inject(CLEAN, ["suppress"], 4)
    assert all(MESSAGES[attack.stream].period_us for attack in result.attacks)
    gone = [during(CLEAN, attack) & (CLEAN.stream == attack.stream) for attack in result.attacks]
    assert min(rows.sum() for rows in gone) >= 4
    assert_same(result.frames, CLEAN[~np.any(gone, axis=0)])
    assert not result.frames.is_attack.any()


def test_earlier_attacks_and_silences_are_avoided() -> None:
    second = CLEAN.time_us // SECOND
    labelled = replace(CLEAN, label=np.uint8((second // 10 == 3) & (CLEAN.id % 2 == 0)), classes=("normal", "old"))
    result = inject(labelled[second // 10 != 7], ATTACK_KINDS, 0)
    assert_well_formed(result)
    assert_same(result.frames[result.frames.label == 1], labelled[labelled.is_attack])
    for attack in result.attacks:
        assert attack.end_us < 27.1 * SECOND or attack.start_us > 42.9 * SECOND
        assert attack.end_us < 70 * SECOND or attack.start_us > 80 * SECOND


def test_several_buses_fd_frames_and_a_coarse_clock() -> None:
    other = simulate(120, 6, vehicle=1, ecus=2)
    wide = Frames.of(other.time_us, other.id, np.pad(other.data, ((0, 0), (16, 0))), length=24, buses=["body"])
    odd = Frames.of(np.arange(120) * SECOND, 0x55, [0], length=0, flags=np.resize([REMOTE, ERROR, 0], 120))
    frames = Frames.concatenate([CLEAN, replace(wide, flags=other.flags | FD), odd])
    frames = replace(frames, time_us=frames.time_us // 1000 * 1000 + 1_700_000_000_000_123)
    result = inject(frames, ATTACK_KINDS, 1, seconds=1)
    assert_well_formed(result)
    added = result.frames[result.frames.is_attack]
    assert set(added.time_us % 1000) == {123}
    assert set(zip(added.bus.tolist(), added.flags & FD, strict=True)) == {(0, 0), (1, FD)}
    assert not (added.flags & (REMOTE | ERROR)).any()


def test_a_short_capture_is_told_how_long_it_must_be() -> None:
    kinds = ["flood", "fuzz", "spoof", "replay"]
    with pytest.raises(CancError, match="needs at least") as refusal:
        inject(simulate(8, 0), kinds, 0)
    needed = float(re.findall(r"at least ([\d.]+) s", str(refusal.value))[0])
    assert len(inject(simulate(needed, 0), kinds, 0).attacks) == 4
    with pytest.raises(CancError, match="needs at least"):
        inject(simulate(needed - 0.2, 0), kinds, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kinds": ["dos"]}, "no attack kind 'dos'; choose from flood"),
        ({"kinds": []}, "no attack kind was given"),
        ({"events": 0}, "at least 1"),
        ({"seconds": 0}, "must last"),
        ({"frames": CLEAN[:0]}, "lasts 0.0 s"),
        ({"frames": replace(CLEAN, data=0 * CLEAN.data)}, "signal that is moving"),
    ],
)
def test_impossible_requests_are_refused(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(CancError, match=message):
        inject(**{"frames": CLEAN, "kinds": ["plateau"], "seed": 0, **arguments})
