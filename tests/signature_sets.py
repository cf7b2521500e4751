"""Signatures shaped to a capture, none of which its frames match, and what they cost on Cortex-M7."""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np

from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.language.cascade import Line
from canc.package.binary import build_binary
from canc.signatures.model import Signatures
from canc.signatures.reader import read_signatures
from canc_runtime.frames import split_stream
from canc_runtime.machine import open_machine
from canc_runtime.replay import Replay
from canc_targets.target import find_target


def detector_of(settings, buses, capacity=64):
    """One signature for each text of settings, called by its number."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "known.cansig")
        path.write_text("\n".join(["cansig 1", *(f'signature "{n}" {{ {text} }}' for n, text in enumerate(settings))]))
        stage = Signatures(capacity=capacity, signatures=read_signatures(path))
    return Detector(buses, {"known": stage}, cascade=[Line("known", "alert")])


def machine_of(detector, target_name):
    target = find_target(target_name)
    with tempfile.TemporaryDirectory() as name:
        binary = build_binary(detector_sources(detector, target), target, Path(name), Path(name))
        return open_machine(binary.path, target.emulator)


def added_instructions(settings, frames):
    """For each frame, the instructions in `step` with the first 64 of these, beyond those with no stage at all."""
    detector = detector_of([f"class = spoof, {text}" for text in itertools.islice(settings, 64)], frames.buses)
    return _step_instructions(detector, frames) - _bare_instructions(frames)


@functools.cache
def _bare_instructions(frames):
    return _step_instructions(Detector(frames.buses), frames)


def _step_instructions(detector, frames):
    machine = machine_of(detector, "cortex-m7")
    with machine.counting("detector_step") as counts:
        assert not Replay(machine, detector.interface).run(frames).alerted.any()
    return np.array(counts["detector_step"])


def _busiest(frames, count=64):
    """The settings that name each ID, and its payloads."""
    streams = [(split_stream(stream), rows) for stream, rows in frames.rows_by_stream().items()]
    legal = [(extended, id, rows) for (_, extended, id), rows in streams if extended or id <= 0x7FF]  # ROAD has FFF
    for extended, id, rows in sorted(legal, key=lambda stream: -len(stream[2]))[:count]:
        yield f"id = {id:#x}, extended = {str(extended).lower()}", frames.data[rows, : frames.length[rows].min()]


def _spoofs(frames, ids, whole):
    """A value that the ID never has in one byte: alone, or in a real payload, which makes it a near miss."""
    random = np.random.default_rng(0)
    for id, payloads in itertools.cycle(_busiest(frames, ids)):
        places = [at for at, column in enumerate(payloads.T[:8]) if len(set(column)) < 256]
        at = random.choice(places)
        payload = random.choice(payloads)[:8].copy()
        payload[at] = random.choice(np.setdiff1d(np.arange(256), payloads[:, at]))
        shown, offset = (payload, 0) if whole else (payload[at : at + 1], at)
        yield f'{id}, payload = "{shown.tobytes().hex()}", offset = {offset}'


def _unused_ids(frames):
    return (f"id = {id}" for id in np.random.default_rng(0).permutation(np.setdiff1d(np.arange(0x800), frames.id)))


def _rates(frames):
    rates = (f"{id}, more_than = 50, within = 100 ms" for id, _ in _busiest(frames))
    return itertools.chain(rates, _unused_ids(frames))


def _mixed(frames):
    rates = itertools.islice(_rates(frames), 0, 24, 3)
    diagnostic = [f'id = 0x7E0, id_mask = 0x7F8, payload = "?? {service:02X}"' for service in (0x11, 0x27, 0x2E, 0x34)]
    return itertools.chain(rates, diagnostic, itertools.islice(_unused_ids(frames), 12), _spoofs(frames, 40, False))


# Some ID has a rate beside a payload, or more than four payloads, so that only the mean can stay within 60.
CROWDED = {
    "8 rates, 40 forged bytes, 12 unused IDs, 4 ranges of IDs": _mixed,
    "One forged byte, all on the busiest ID": lambda frames: _spoofs(frames, 1, whole=False),
}
SETS = {
    "IDs that the vehicle does not use": _unused_ids,
    "One forged byte, spread over the busiest IDs": lambda frames: _spoofs(frames, 64, whole=False),
    "A real payload with one byte forged, likewise": lambda frames: _spoofs(frames, 64, whole=True),
    "One forged byte, four on each of the 16 busiest IDs": lambda frames: _spoofs(frames, 16, whole=False),
    "A rate on each of the busiest IDs": _rates,
    **CROWDED,
}
