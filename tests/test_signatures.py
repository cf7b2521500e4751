"""Signature files and their matcher, against a reference that shares no code with them."""

import contextlib
import itertools
import json
import random
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc.language.checker import SpecError
from canc.signatures.model import Signatures
from canc.signatures.reader import read_signatures
from canc_runtime import Frames, read_log, write_log
from canc_runtime.errors import CancError, Note
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND
from canc_runtime.replay import Replay
from canc_targets.target import find_target
from canc_targets.toolchain import compile_objects
from tests.signature_sets import CROWDED, SETS, Loadable, Meter, detector_of, machine_of

MS = 1000
BUSES = ("car", "truck")
CLASSES = ("flood", "spoof", "anomaly", "probe")
# Few values, so that patterns collide, overlap and match.
BYTES = (0x00, 0x01, 0x10, 0x7A, 0xFF)


@dataclass
class Frame:
    time: int
    id: int
    bus: int
    flags: int
    data: bytes


@dataclass
class Pattern:
    settings: dict

    def __str__(self):
        def spelled(value):
            return f'"{value.hex(" ")}"' if isinstance(value, bytes) else str(value).lower()

        return ", ".join(f"{name} = {spelled(value)}" for name, value in self.settings.items())

    def fits(self, frame):
        wanted = self.settings
        facts = {
            "bus": BUSES[frame.bus],
            "extended": bool(frame.flags & EXTENDED),
            "remote": bool(frame.flags & REMOTE),
            "length": len(frame.data),
            "id": frame.id & wanted.get("id_mask", -1),
        }
        if "payload" in wanted:
            part = b"" if facts["remote"] else frame.data[wanted["offset"] :]
            facts["payload"] = bytes(byte & mask for byte, mask in zip(part, wanted["payload_mask"], strict=False))
        return not frame.flags & ERROR and all(wanted.get(name, fact) == fact for name, fact in facts.items())


@dataclass
class Signature:
    attack: str
    patterns: list
    more_than: int = 0
    within: int = 0
    window: list = field(default_factory=list)

    def __str__(self):
        steps = ", ".join(f"pattern({pattern})" for pattern in self.patterns)
        parts = [f"class = {self.attack}", f"sequence = [{steps}]" if self.patterns[1:] else str(self.patterns[0])]
        parts += [
            f"{name} = {n}{unit}" for name, unit in (("more_than", ""), ("within", " us")) if (n := vars(self)[name])
        ]
        return ", ".join(parts)

    def completed_by(self, frames, row):
        frame = frames[row]
        if not self.patterns[-1].fits(frame):
            return False
        if self.more_than:
            self.window = [*self.window, frame] if self.window and self._near(self.window[0], frame) else [frame]
            return len(self.window) > self.more_than
        earlier = itertools.takewhile(lambda old: self._near(old, frame), reversed(frames[:row]))
        return all(any(map(pattern.fits, earlier)) for pattern in reversed(self.patterns[:-1]))

    def _near(self, old, new):
        return new.time - old.time <= self.within


def random_frames(rng, ids, count):
    frames, time = [], rng.choice([0, (1 << 32) - 200 * MS, 1_700_000_000 * SECOND])
    for _ in range(count):
        time += 1 << 32 if rng.random() < 0.002 else rng.choice([0, 100, 500, MS])
        (id, extended), length = rng.choice(ids), rng.choice([*range(9), 8, 8, 8, 8, 12, 64])
        flags = extended * EXTENDED | (FD if length > 8 else rng.choice([0] * 20 + [REMOTE, ERROR]))
        frames.append(Frame(time, id, rng.randrange(2), flags, bytes(rng.choices(BYTES, k=length))))
    return frames


def random_pattern(rng, frames, masked):
    frame = rng.choice(frames)
    extended, settings = bool(frame.flags & EXTENDED), {}
    if rng.random() < 0.95:
        settings = {"id": frame.id, "extended": extended}
        if rng.random() < masked:
            mask = (rng.getrandbits(29) | rng.getrandbits(29)) & (0x1FFFFFFF if extended else 0x7FF)
            settings |= {"id": frame.id & mask, "id_mask": mask}
    if frame.data and not frame.flags & REMOTE and (rng.random() < 0.85 or not settings):
        offset = rng.choice([0, rng.randrange(len(frame.data))])
        part = frame.data[offset : offset + rng.choice([1, 2, 3, 8])]
        mask = bytes([0xFF, *rng.choices([0xFF, 0xFF, 0xF0, 0x13, 0], k=len(part) - 1)])
        settings |= {"offset": offset, "payload": bytes(map(int.__and__, part, mask)), "payload_mask": mask}
    extras = {"bus": BUSES[frame.bus], "length": len(frame.data), "remote": bool(frame.flags & REMOTE)}
    return Pattern(settings | {name: value for name, value in extras.items() if rng.random() < 0.3 or not settings})


def random_signatures(rng, frames, capacity, masked):
    while capacity:
        steps = min(capacity, rng.choice([1, 1, 1, 1, 2, 3, 4]))
        patterns = [random_pattern(rng, frames, masked) for _ in range(steps)]
        patterns = patterns[:1] * steps if rng.random() < 0.3 else patterns
        more_than = rng.randint(1, 4) if steps == 1 and rng.random() < 0.5 else 0
        within = rng.choice([MS, 10 * MS, 100 * MS]) if more_than or steps > 1 else 0
        yield Signature(rng.choice(CLASSES), patterns, more_than, within)
        capacity -= steps


def table_of(frames):
    """Past each length, the buffer holds bytes that patterns ask for."""
    columns = {name: [getattr(frame, name) for frame in frames] for name in ("time", "id", "bus", "flags")}
    data = [list(frame.data.ljust(64, bytes([BYTES[frame.time % 3]]))) for frame in frames]
    lengths = [len(frame.data) for frame in frames]
    return Frames.of(columns.pop("time"), data=data, length=lengths, buses=BUSES, **columns)


def random_case(seed, capacity, id_count, masked):
    rng = random.Random(seed)
    ids = [(rng.getrandbits(rng.choice([11, 29]) if n % 3 else 11), n % 3 > 0) for n in range(id_count)]
    frames = random_frames(rng, ids, 1500)
    return list(random_signatures(rng, frames, capacity, masked)), frames


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
@pytest.mark.parametrize(
    ("capacity", "id_count", "masked"), [(6, 1, 0), (64, 3, 0), (64, 30, 0.1), (64, 12, 0.9), (200, 60, 0.3)]
)
def test_random_signatures_match_as_the_reference_does(target, capacity, id_count, masked):
    signatures, frames = random_case(target, capacity, id_count, masked)
    completed = [[signature.completed_by(frames, row) for signature in signatures] for row in range(len(frames))]
    winners = [row.index(True) if any(row) else None for row in completed]
    assert len(set(winners)) > len(signatures) / 4
    assert None in winners

    detector = detector_of(signatures, BUSES, capacity)
    result = Replay(machine_of(detector, target), detector.interface).run(table_of(frames))
    assert result.verdicts.tolist() == ["normal" if n is None else signatures[n].attack for n in winners]
    expected = {(frame.time, BUSES[frame.bus], f"matches {n}") for frame, n in zip(frames, winners, strict=True)}
    assert result.alarms
    assert {(alarm.time_us, alarm.bus, alarm.message) for alarm in result.alarms} <= expected


def test_rates_and_sequences_survive_odd_clocks():
    sequence = "class = probe, within = 1 s, sequence = [pattern(0x1), pattern(0x2)]"
    detector = detector_of(["class = flood, id = 0x3, more_than = 2, within = 10 ms", sequence], BUSES)
    machine = machine_of(detector, "x86-64")

    def alerted(*sent):
        frames = table_of([Frame(time, id, 0, 0, b"") for time, id in sent])
        return np.flatnonzero(Replay(machine, detector.interface).run(frames).alerted).tolist()

    assert alerted((0, 3), (5 * MS, 3), (10 * MS, 3)) == [2]
    assert alerted((0, 3), (5 * MS, 3), (10 * MS + 1, 3)) == []
    assert alerted((SECOND, 3), (SECOND - MS, 3), (SECOND + MS, 3)) == [2], "frames out of order count"
    assert alerted((60 * SECOND, 3), (60 * SECOND, 3), (SECOND, 3)) == [], "a reset ends the window"
    assert alerted((0, 1), (1 << 32, 2)) == [], "32 bits of microseconds would wrap"
    assert alerted((-MS, 2), (0, 2), (1, 1), (2, 2)) == [3], "no step is taken at the start"


@pytest.fixture(scope="module")
def meter(shared):
    frames = read_log(shared / "vehicles/road/train/correlated_signal_1.csv.gz")
    return Meter(frames[~frames.is_attack][:1000])


@pytest.mark.parametrize("name", SETS)
def test_64_loaded_signatures_add_at_most_60_instructions(meter, name):
    added = meter.added(SETS[name], seed=1)
    assert 0 < (added.mean() if name in CROWDED else added.max()) <= 60


NAME = 'a */ "b" {0} \\ \u00e9 ??/'
KNOWN = """cansig 1
signature "{name}" {{ class = "Spoof */", id = 0x100, payload = "?? {byte}" }}
signature waived {{ class = probe, id = 0x200, id_mask = 0x600 }}
"""
SPEC = """data { train = "train.log" }
detector known = signatures("known.cansig")
message 0x200 { waive = signature, reason = "the gateway's own" }
mode workshop { waive = signature, reason = "testers send these" }
"""


def log_of(path, *sent):
    ids, payloads = zip(*sent, strict=True)
    write_log(Frames.of(SECOND + 100 * MS * np.arange(len(sent)), ids, payloads, length=2), path)
    return path


def test_a_spec_builds_runs_and_explains(tmp_path, write_spec, command):
    def build(byte):
        (tmp_path / "known.cansig").write_text(KNOWN.format(name=NAME.replace('"', '""'), byte=byte), encoding="utf-8")
        with warnings.catch_warnings(record=True, action="always", category=Note) as notes:
            artifact = canc.build(write_spec(SPEC), output=tmp_path / "out")
        return artifact, [str(note.message) for note in notes]

    log_of(tmp_path / "train.log", *[(0x100, [0, 7])] * 3, *[(0x100, [0, 1]), (0x200, [0, 0])] * 50)
    for _ in ("trained", "from the cache"):
        (note,) = build("07")[1]
        assert note.startswith(f"signature `{NAME}` matches 3 of ")
    artifact, notes = build("FF")
    assert not notes

    log = log_of(tmp_path / "test.log", (0x100, [0, 7]), (0x100, [9, 0xFF]), (0x200, [0, 0]), (0x201, [0, 0]))
    assert artifact.run(log).verdicts.tolist() == ["normal", "spoof */", "normal", "probe"]
    assert not artifact.run(log, modes={0: "workshop"}).alerted.any()
    assert [(alarm.rule, alarm.message) for alarm in artifact.run(log).alarms] == [
        ("signature", f"matches {NAME}"),
        ("signature", "matches waived"),
    ]
    explanation = command("explain", artifact.folder, log).out
    assert f"spoof */ (known: signature): matches {NAME}" in explanation
    assert "narrow the signature" in explanation
    assert "waive = signature" in explanation
    assert json.loads((artifact.folder / "profiles/known.json").read_bytes())["signatures"][0]["name"] == NAME


def test_the_matcher_compiles_beside_every_other_part_of_the_runtime(tmp_path):
    apart = re.compile("probe|simd|vector|lanes|tiles|windows|lookup")  # for training alone, or for vectors
    headers = [path for path in sorted(Path(canc_runtime.__file__).parent.glob("c/*.h")) if not apart.search(path.name)]
    (tmp_path / "all.c").write_text("".join(f'#include "{header}"\n' for header in headers))
    (built,) = compile_objects([tmp_path / "all.c"], find_target("cortex-m7"), tmp_path, ["-Werror"])
    assert built.exists()


def test_an_unknown_bus_stops_the_build(tmp_path, write_spec):
    log_of(tmp_path / "train.log", *[(0x200, [0, 1])] * 100)
    (tmp_path / "known.cansig").write_text("cansig 1\nsignature a { class = x, bus = can1, id = 1 }")
    with pytest.raises(CancError, match="signature `a`: there is no bus `can1`; did you mean `can0`"):
        canc.build(write_spec(SPEC), output=tmp_path / "out")


def one(settings):
    return f"cansig 1\n@signature a {{ class = x, {settings} }}".replace("@", "", "@" in settings)


TWO_STEPS = "sequence = [pattern(1), pattern(2)]"


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("@", "not a signature file of version 1"),
        ("@cansig 2\n%%%", "upgrade canc"),
        ("@canspec 1", "start it with `cansig 1`"),
        ("cansig 1\n@data { }", "only `signature` blocks"),
        ("cansig 1\n@signature { class = x, id = 1 }", "needs a name"),
        ('cansig 1\nsignature @"\x1b[2J" { class = x, id = 1 }', "printable"),
        ("cansig 1\nsignature a { class = x, id = 1 }\nsignature @a { class = x, id = 2 }", "two signatures"),
        ("cansig 1\n@signature a { id = 1 }", "needs `class`"),
        ("cansig 1\nsignature a { id = 1, class = @normal }", "cannot name a class"),
        (one("@paylod = 1"), "did you mean `payload`"),
        (one("id = @0x20000000"), "out of range"),
        (one('payload = @"1F 0"'), "bytes in hex"),
        (one("payload = @0x1F"), "bytes in hex"),
        (one('payload = @"00 00 00 00 00 00 00 00 00"'), "at most 8 bytes"),
        (one('payload = "??"'), "every frame"),
        (one("id = 0, id_mask = 0"), "every frame"),
        (one("id = 0x7E1, id_mask = 0x7F8"), "write `id = 0x7e0`"),
        (one("id = 0x800, extended = false"), "at most 0x7FF"),
        (one('payload = "11", payload_mask = "F0"'), "bits outside"),
        (one('payload = "11 22", payload_mask = "FF"'), "for each digit"),
        (one('payload = "11 22", offset = 7, length = 8'), "needs 9 bytes"),
        (one('payload = "11", remote = true'), "no payload"),
        (one("id = 1, more_than = 5"), "needs a time"),
        (one("id = 1, more_than = 5, within = @5"), "needs a unit"),
        (one("id = 1, within = 1 s"), "add `more_than`"),
        (one(f"{TWO_STEPS}, within = 1 s, more_than = 2"), "both a rate and a sequence"),
        (one(f"{TWO_STEPS}, within = 1 s, id = 2"), "beside `sequence`"),
        (one("sequence = [pattern(1)], within = 1 s"), "2 to 8 patterns"),
        (one("sequence = [pattern(1), @0x2], within = 1 s"), "must be `pattern(...)`"),
        (one('sequence = [pattern(1), pattern(2, @"x")], within = 1 s'), "bytes in hex"),
    ],
)
def test_check_places_each_mistake_in_the_signature_file(tmp_path, write_spec, command, marked, cause):
    before = marked[: marked.index("@")].split("\n")
    (tmp_path / "known.cansig").write_text(marked.replace("@", ""))
    spec = write_spec('data { train = simulate(5 s) }\ndetector known = signatures("known.cansig")')
    report = command("check", spec, status=2).err
    assert re.findall(r"known\.cansig:(\d+):(\d+): error", report) == [(str(len(before)), str(len(before[-1]) + 1))]
    assert cause in report


def test_check_refuses_a_file_past_the_capacity(tmp_path, write_spec, command):
    (tmp_path / "known.cansig").write_text(f"cansig 1\nsignature a {{ class = x, {TWO_STEPS}, within = 1 s }}")
    spec = 'data {{ train = simulate(5 s) }}\ndetector known = signatures("known.cansig", capacity = {})'
    assert "write `capacity = 2`" in command("check", write_spec(spec.format(1)), status=2).err
    command("check", write_spec(spec.format(2)))


def random_file(seed):
    signatures, _ = random_case(seed, 8, 5, 0.5)
    return "cansig 1\n" + "".join(f"signature s{n} {{ {signature} }}\n" for n, signature in enumerate(signatures))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_layout_and_encoding_change_nothing(tmp_path, encoding):
    text, path = random_file(encoding), tmp_path / "known.cansig"
    path.write_text(text)
    clean = read_signatures(path)
    untidy = text.replace("{ ", "{  # why\n\t").replace(", within", "\n\n  WITHIN").replace("ff", "FF")
    path.write_text(f"# known attacks\n{untidy}", encoding=encoding, newline="\r\n")
    assert read_signatures(path) == clean != []


def test_a_damaged_file_gives_diagnostics_or_a_table(tmp_path):
    rng, path, accepted = random.Random(0), tmp_path / "known.cansig", 0
    words = re.findall(r'"[^"]*"|\w+|.|\n', random_file(0))
    spares = [*words, "-1", "1e999", "0.5", "99999999999", '""', "[]", "pattern", "profile()", "|>", "\0", "true"]
    for _ in range(300):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice(spares)
        path.write_text("".join(damaged))
        with contextlib.suppress(SpecError):
            stage = Signatures(capacity=8, signatures=read_signatures(path))
            accepted += 1
            with contextlib.suppress(CancError):
                assert "-" not in stage.code("known", "detector", BUSES).definitions()
    assert 0 < accepted < 150
