"""Frames in a form that is easy to write down and compare."""

import warnings

import numpy as np

import canc_runtime
from canc_runtime import Frames
from canc_runtime.errors import Note
from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, ERROR_PASSIVE, EXTENDED, FD, REMOTE, TRANSMITTED
from canc_runtime.logs.rows import DLC_BYTES


def rows(frames, *extra):
    """(time in us, ID, payload in hex) for each frame, then any of "flags", "length", "bus" and "label"."""
    named = {"bus": np.array(frames.buses)[frames.bus], "label": np.array(frames.classes)[frames.label]}
    columns = [named.get(name, getattr(frames, name)).tolist() for name in extra]
    payloads = [frames.payload(row).hex() for row in range(len(frames))]
    return list(zip(frames.time_us.tolist(), frames.id.tolist(), payloads, *columns, strict=True))


def read_with_notes(path, **options):
    with warnings.catch_warnings(record=True, action="always", category=Note) as notes:
        frames = canc_runtime.read_log(path, canc_runtime.ReadOptions(**options))
    return frames, [str(note.message) for note in notes]


def every_sort_of_frame(count, seed=0):
    random = np.random.default_rng(seed)
    sorts = [0, 0, REMOTE, ERROR, FD, FD | BIT_RATE_SWITCH, FD | ERROR_PASSIVE, TRANSMITTED]
    flags = random.choice(sorts, count)
    flags |= EXTENDED * (random.random(count) < 0.3) * (flags != ERROR)
    id = random.integers(1, np.where(flags & EXTENDED, 1 << random.integers(1, 30, count), 0x200))
    length = np.array(DLC_BYTES)[random.integers(0, np.where(flags & FD, 16, 9))]
    data = random.integers(0, 256, (count, 64)) * (np.arange(64) < np.where(flags & REMOTE, 0, length)[:, None])
    times = 1_700_000_000_000_000 + np.cumsum(random.integers(0, 2000, count))
    names = {"buses": ("can0", "can1"), "classes": ("normal", "fuzz")}
    two = {name: random.integers(0, 2, count) for name in ("bus", "label")}
    return Frames.of(times, id, data, length=length, flags=flags, **two, **names)
