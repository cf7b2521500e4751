"""Signature files and their matcher, against a reference that shares no code with them."""

import contextlib
import functools
import itertools
import json
import random
import re
import subprocess
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc.language.checker import SpecError
from canc.signatures.model import Signatures
from canc.signatures.reader import read_signatures
from canc.signatures.table import encode_table
from canc_runtime import Frames, read_log, write_log
from canc_runtime.errors import CancError, Note
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND
from canc_runtime.replay import Replay
from canc_targets.bounds.analysis import Analysis
from canc_targets.bounds.image import Image
from canc_targets.target import find_target
from canc_targets.toolchain import compile_objects
from tests.signature_sets import CROWDED, SETS, Loadable, Meter, detector_of, machine_of, signatures_of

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
    shadow: bool = False
    window: list = field(default_factory=list)

    def __str__(self):
        steps = ", ".join(f"pattern({pattern})" for pattern in self.patterns)
        parts = [f"class = {self.attack}", f"sequence = [{steps}]" if self.patterns[1:] else str(self.patterns[0])]
        parts += [
            f"{name} = {n}{unit}" for name, unit in (("more_than", ""), ("within", " us")) if (n := vars(self)[name])
        ]
        return ", ".join(parts + ["shadow = true"] * self.shadow)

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


def random_frames(rng, ids, count, values=BYTES):
    frames, time = [], rng.choice([0, (1 << 32) - 200 * MS, 1_700_000_000 * SECOND])
    for _ in range(count):
        time += 1 << 32 if rng.random() < 0.002 else rng.choice([0, 100, 500, MS])
        (id, extended), length = rng.choice(ids), rng.choice([*range(9), 8, 8, 8, 8, 12, 64])
        flags = extended * EXTENDED | (FD if length > 8 else rng.choice([0] * 20 + [REMOTE, ERROR]))
        frames.append(Frame(time, id, rng.randrange(2), flags, bytes(rng.choices(values, k=length))))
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
        yield Signature(rng.choice(CLASSES), patterns, more_than, within, shadow=rng.random() < 0.1)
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


def sparse_case(seed, id_count, narrow):
    """Few frames fit any payload, so that a gate which wrongly lets one by is not saved by another pattern."""
    rng = random.Random(seed)
    ids = [(rng.getrandbits(29 if n % 2 else 11), n % 2 > 0) for n in range(id_count)]
    frames = random_frames(rng, ids, 800, range(256))
    rated = [Pattern({"id": id, "extended": extended, "bus": BUSES[0]}) for id, extended in ids[::2]]
    signatures = [Signature("flood", [pattern], rng.randint(2, 4), 2 * id_count * MS) for pattern in rated]
    for frame in rng.sample([frame for frame in frames if frame.data and not frame.flags & REMOTE], 64 - len(rated)):
        offset = rng.randrange(min(8, len(frame.data)))
        part = frame.data[offset : offset + (1 if rng.random() < narrow else rng.randint(2, 8))]
        settings = {"id": frame.id, "extended": bool(frame.flags & EXTENDED), "offset": offset, "payload": part}
        signatures.insert(0, Signature("spoof", [Pattern(settings | {"payload_mask": b"\xff" * len(part)})]))
    return signatures, frames


@functools.cache
def completions(make, *arguments):
    signatures, frames = make(*arguments)
    rows = range(len(frames))
    return (
        signatures,
        frames,
        [[n for n, each in enumerate(signatures) if each.completed_by(frames, row)] for row in rows],
    )


def assert_as_the_reference(replay, signatures, frames, completed):
    winners, on_trial = (
        [next((n for n in row if signatures[n].shadow == shadow), None) for row in completed]
        for shadow in (False, True)
    )
    assert len(set(winners)) > len(signatures) / 4
    assert None in winners
    result = replay.run(table_of(frames))
    assert result.verdicts.tolist() == ["normal" if n is None else signatures[n].attack for n in winners]
    expected = {(frame.time, BUSES[frame.bus], f"matches {n}") for frame, n in zip(frames, winners, strict=True)}
    assert result.alarms
    assert {(alarm.time_us, alarm.bus, alarm.message.split(" of")[0]) for alarm in result.alarms} <= expected
    told = Counter()
    for event in result.events:
        if event.rule == "shadow":
            told[int(re.findall(r"matched (\d+)", event.message)[0])] += event.frames
    assert told == Counter(n for n in on_trial if n is not None)


TARGETS = pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])


@TARGETS
@pytest.mark.parametrize("case", [(random_case, 0, 6, 1, 0), (random_case, 1, 200, 60, 0.3), (sparse_case, 0, 8, 0.6)])
def test_built_in_signatures_match_as_the_reference_does(target, case):
    signatures, frames, completed = completions(*case)
    detector = detector_of(signatures, BUSES, sum(len(signature.patterns) for signature in signatures))
    assert_as_the_reference(Replay(machine_of(detector, target), detector.interface), signatures, frames, completed)


@functools.cache
def loadable(target):
    return Loadable(BUSES, target, CLASSES)


@TARGETS
@pytest.mark.parametrize(
    "case",
    [
        *((random_case, 1, 64, id_count, masked) for id_count, masked in [(3, 0), (30, 0.1), (12, 0.9)]),
        *((sparse_case, 1, id_count, narrow) for id_count, narrow in [(1, 1), (2, 0), (4, 0), (5, 0.6), (24, 0.3)]),
    ],
)
def test_loaded_signatures_match_as_the_reference_does(target, case):
    signatures, frames, completed = completions(*case)
    assert_as_the_reference(loadable(target).loaded(signatures), signatures, frames, completed)


def test_the_bound_on_step_holds_for_the_slowest_table_that_loads():
    """Each frame is compared in full with all 64 patterns, and fits them all."""
    built, step = loadable("cortex-m7"), 'pattern(1, offset = 12, payload = "00")'
    bound = Analysis(Image(built.binary)).bound("detector_step", 3, {}).instructions
    replay = built.loaded([f"class = spoof, within = 1 s, sequence = [{', '.join([step] * 8)}]"] * 8)
    with built.machine.counting("detector_step") as counts:
        replay.run(table_of([Frame(n, 1, 0, FD, bytes(64)) for n in range(10)]))
    assert bound / 2 < max(counts["detector_step"]) <= bound


def section_of(settings, capacity):
    stage = Signatures(capacity=capacity, signatures=[], reserved_classes=["a", "b"])
    return encode_table(stage, signatures_of(f"class = b, {text}" for text in settings), BUSES)


def test_a_section_grows_with_its_signatures_and_not_with_the_capacity():
    settings = [f'id = {id}, payload = "FF"' for id in range(10)]
    assert section_of(settings, 10) == section_of(settings, 1024)
    assert len(section_of([], 64)) == 8
    assert len(section_of(settings, 64)) == 8 + 10 * 44
    with pytest.raises(CancError, match="have 10 patterns, and the detector has room for 9"):
        section_of(settings, 9)


def test_no_damaged_section_leads_the_matcher_out_of_range(tmp_path):
    settings = [
        'within = 1 s, sequence = [pattern(3), pattern(3, length = 8), pattern(2, offset = 20, payload = "00")]',
        "id = 1, more_than = 2, within = 1 s",
        *(f'id = 1, offset = {at}, payload = "0{at}"' for at in range(5)),
        'id = 1, payload = "00 00 00 00 00 00", shadow = true',
        'id = 0, id_mask = 0x7F0, payload = "00 01"',
    ]
    headers, program = Path(canc_runtime.__file__).parent / "c", tmp_path / "damage"
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{headers}"]
    subprocess.run(["gcc", *flags, Path(__file__).with_name("signature_section.c"), "-o", program], check=True)
    finished = subprocess.run(program, input=section_of(settings, 16), capture_output=True, check=False)
    assert finished.returncode == 0, finished.stderr.decode()
    loaded, malformed, over_capacity, matches = map(int, finished.stdout.split())
    assert min(loaded, malformed, matches) > 1000
    assert over_capacity > 0


def test_a_stage_needs_no_file_and_can_reserve_classes(tmp_path, write_spec, command):
    spec = "data {{ train = simulate(5 s) }}\ndetector known = signatures({})"
    command("check", write_spec(spec.format("")))
    command("check", write_spec(spec.format('classes = ["Spoof", flood]')))
    assert "cannot name a class" in command("check", write_spec(spec.format('classes = ["normal"]')), status=2).err


@TARGETS
def test_rates_and_sequences_survive_odd_clocks(target):
    sequence = "class = probe, within = 1 s, sequence = [pattern(0x1), pattern(0x2)]"
    settings = ["class = flood, id = 0x3, more_than = 2, within = 10 ms", sequence]

    def alerted(*sent):
        frames = table_of([Frame(time, id, 0, 0, b"") for time, id in sent])
        return np.flatnonzero(loadable(target).loaded(settings).run(frames).alerted).tolist()

    assert alerted((0, 3), (5 * MS, 3), (10 * MS, 3)) == [2]
    assert alerted((0, 3), (5 * MS, 3), (10 * MS + 1, 3)) == []
    assert alerted((SECOND, 3), (SECOND - MS, 3), (SECOND + MS, 3)) == [2], "frames out of order count"
    assert alerted((60 * SECOND, 3), (60 * SECOND, 3), (SECOND, 3)) == [], "a reset ends the window"
    assert alerted((0, 1), (1 << 32, 2)) == [], "32 bits of microseconds would wrap"
    assert alerted((-MS, 2), (0, 2), (1, 1), (2, 2)) == [3], "no step is taken at the start"
    assert alerted((0, 1), (SECOND, 1), (2 * SECOND, 2)) == [2], "the latest first step counts"
    assert alerted((SECOND, 1), (SECOND - 0x20000, 1), (2 * SECOND, 2)) == [], "even one that is out of order"


@pytest.fixture(scope="module")
def meter(shared):
    frames = read_log(shared / "vehicles/road/train/correlated_signal_1.csv.gz")
    return Meter(frames[~frames.is_attack][:1000])


@pytest.mark.parametrize("name", SETS)
def test_64_loaded_signatures_add_at_most_60_instructions(meter, name):
    added = meter.added(SETS[name], seed=1)
    assert 0 < (added.mean() if name in CROWDED else added.max()) <= 60


def test_a_signature_goes_before_the_profile_that_follows_it(meter):
    times = meter.frames.time_us[0] + np.arange(3)
    unknown = Frames.of(times, [0x7F1, 0x7F2, 0x7F1], [0], buses=meter.frames.buses)
    result = meter.loadable.loaded(["class = spoof, id = 0x7F1"]).run(unknown)
    assert result.verdicts.tolist() == ["spoof", "anomaly", "spoof"]
    assert {(alarm.id, alarm.rule) for alarm in result.alarms} == {("7F1", "signature"), ("7F2", "unknown_id")}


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
