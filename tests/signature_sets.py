"""Signatures shaped to a capture, none of which its frames match, and what they cost on Cortex-M7."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from canc.detector import Detector
from canc.emit.detector import detector_sources
from canc.language.cascade import Line
from canc.language.updates import Updates
from canc.operators.rules import LearnProfile
from canc.package.binary import build_binary
from canc.rule_stage import RuleContext
from canc.signatures.model import Signatures
from canc.signatures.reader import parse_signatures
from canc.signatures.table import encode_table
from canc.traffic.capture import Capture
from canc_runtime import packs
from canc_runtime.frames import split_stream
from canc_runtime.machine import open_machine
from canc_runtime.replay import Replay
from canc_targets.target import find_target


def signatures_of(settings):
    """One signature for each text of settings, called by its number."""
    blocks = (f'signature "{n}" {{ {text} }}' for n, text in enumerate(settings))
    return parse_signatures("\n".join(["cansig 1", *blocks]), Path("known.cansig"))


def detector_of(settings, buses, capacity=64):
    return _alerting(buses, {"known": Signatures(capacity=capacity, signatures=signatures_of(settings))})


def _alerting(buses, stages, **more):
    return Detector(buses, stages, cascade=[Line(stage, "alert") for stage in stages], **more)


def machine_of(detector, target_name):
    return _machine_and_binary(detector, target_name)[0]


def _machine_and_binary(detector, target_name):
    target = find_target(target_name)
    with tempfile.TemporaryDirectory() as name:
        binary = build_binary(detector_sources(detector, target), target, Path(name), Path(name))
        return open_machine(binary.path, target.emulator), binary.path.read_bytes()


class Loadable:
    """A detector with room for 64 patterns and none built in, ahead of `later` stages."""

    def __init__(self, buses, target_name, classes=("spoof",), **later):
        self._key, self._stage = packs.PrivateKey(), Signatures(capacity=64, signatures=[], reserved_classes=classes)
        updates = Updates.model_construct(variant="test", keys=[self._key.public], limits=False)
        self._detector = _alerting(buses, {"known": self._stage, **later}, updates=updates)
        self.machine, self.binary = _machine_and_binary(self._detector, target_name)

    def loaded(self, settings):
        """A fresh replay that has taken these signatures in a signed pack."""
        signatures, interface = signatures_of(settings), self._detector.interface
        sections = [
            packs.Section(packs.SectionType.SIGNATURES, 0, encode_table(self._stage, signatures, interface["buses"])),
            packs.notes_section(packs.Named(each.name, each.attack, each.shadow) for each in signatures),
        ]
        draft = packs.bytes_to_sign(packs.Endorsement(), 1, "test", interface["updates"]["layout"], sections)
        replay = Replay(self.machine, interface)
        replay.load(draft + self._key.sign(draft))
        return replay


class Meter:
    """Counts the instructions that a loaded table adds to `step`, over the same detector with no such stage."""

    def __init__(self, frames, ahead_of_profile=True):
        self.frames = frames
        later = {"rules": LearnProfile().fit([Capture("", frames)], RuleContext())} if ahead_of_profile else {}
        bare = _alerting(frames.buses, later)
        machine = machine_of(bare, "cortex-m7")
        self._bare, self._verdicts = self._count(machine, Replay(machine, bare.interface))
        self.loadable = Loadable(frames.buses, "cortex-m7", **later)

    def added(self, make, seed=0):
        """For each frame, with the first 64 signatures that one of the SETS draws."""
        settings = itertools.islice(make(self.frames, np.random.default_rng(seed)), 64)
        replay = self.loadable.loaded(f"class = spoof, {text}" for text in settings)
        counts, verdicts = self._count(self.loadable.machine, replay)
        assert verdicts == self._verdicts, "no signature may match"
        return counts - self._bare

    def _count(self, machine, replay):
        with machine.counting("detector_step") as counts:
            verdicts = replay.run(self.frames).verdicts.tolist()
        return np.array(counts["detector_step"]), verdicts


def _busiest(frames, count=64):
    """The settings that name each ID, and its payloads."""
    streams = [(split_stream(stream), rows) for stream, rows in frames.rows_by_stream().items()]
    legal = [(extended, id, rows) for (_, extended, id), rows in streams if extended or id <= 0x7FF]  # ROAD has FFF
    for extended, id, rows in sorted(legal, key=lambda stream: -len(stream[2]))[:count]:
        yield f"id = {id:#x}, extended = {str(extended).lower()}", frames.data[rows, : frames.length[rows].min()]


def _spoofs(frames, random, ids, whole=False):
    """A value that the ID never has in one byte: alone, or in a real payload, which makes it a near miss."""
    for id, payloads in itertools.cycle(_busiest(frames, ids)):
        places = [at for at, column in enumerate(payloads.T[:8]) if len(set(column)) < 256]
        at = random.choice(places)
        payload = random.choice(payloads)[:8].copy()
        payload[at] = random.choice(np.setdiff1d(np.arange(256), payloads[:, at]))
        shown, offset = (payload, 0) if whole else (payload[at : at + 1], at)
        yield f'{id}, payload = "{shown.tobytes().hex()}", offset = {offset}'


def _masked(ids, random):
    """Two or three masked bytes, as where no one byte tells: each is from a frame, and no frame has them all."""
    for id, payloads in ids:
        payloads = payloads[:, :8]
        width = payloads.shape[1]
        for attempt in itertools.count():
            mask = np.zeros(width, np.uint8)
            mask[random.permutation(width)[: random.integers(2, 4)]] = 0xFF
            mask &= random.choice(np.array([0xFF, 0xFF, 0xF0, 0x0F, 0x3F], np.uint8), width)
            # An ID whose bytes hardly vary has no such combination, so there they are forged.
            seen = payloads[random.integers(len(payloads), size=width), np.arange(width)]
            value = (seen if attempt < 50 else random.integers(256, size=width, dtype=np.uint8)) & mask
            if not (payloads & mask == value).all(axis=1).any():
                break
        yield f'{id}, payload = "{value.tobytes().hex()}", payload_mask = "{mask.tobytes().hex()}"'


def _at_random(ids, random):
    ids = list(ids)
    return (ids[random.integers(len(ids))] for _ in itertools.count())


def _unused_ids(frames, random):
    return (f"id = {id}" for id in random.permutation(np.setdiff1d(np.arange(0x800), frames.id)))


def _rates(frames, random):
    rates = (f"{id}, more_than = 50, within = 100 ms" for id, _ in _busiest(frames))
    return itertools.chain(rates, _unused_ids(frames, random))


def _mixed(frames, random):
    rates = itertools.islice(_rates(frames, random), 0, 24, 3)
    diagnostic = [f'id = 0x7E0, id_mask = 0x7F8, payload = "?? {service:02X}"' for service in (0x11, 0x27, 0x2E, 0x34)]
    unused = itertools.islice(_unused_ids(frames, random), 12)
    return itertools.chain(rates, diagnostic, unused, _spoofs(frames, random, 40))


# Some ID can have more than four payloads of several bytes, so that only the mean stays within 60.
CROWDED = {
    "Two or three masked bytes, on IDs drawn from the 32 busiest": lambda frames, random: _masked(
        _at_random(_busiest(frames, 32), random), random
    ),
}
SETS = {
    "IDs that the vehicle does not use": _unused_ids,
    "One forged byte, spread over the busiest IDs": partial(_spoofs, ids=64),
    "A real payload with one byte forged, likewise": partial(_spoofs, ids=64, whole=True),
    "One forged byte, four on each of the 16 busiest IDs": partial(_spoofs, ids=16),
    "A rate on each of the busiest IDs": _rates,
    "8 rates, 40 forged bytes, 12 unused IDs, 4 ranges of IDs": _mixed,
    "One forged byte, all on the busiest ID": partial(_spoofs, ids=1),
    "Two or three masked bytes, spread over the busiest IDs": lambda frames, random: _masked(
        itertools.cycle(_busiest(frames)), random
    ),
    **CROWDED,
}
