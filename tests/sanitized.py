"""Running a detector's C on arbitrary frames under gcc's address and undefined-behaviour sanitizers."""

from __future__ import annotations

import contextlib
import math
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

from canc_runtime.artifact import Artifact
from canc_runtime.frames import Frames
from canc_runtime.rules import RULES
from tests.arbitrary_frames import arbitrary_frames

_FIRMWARE = Path(__file__).with_name("sanitized_firmware.c")
_FLAGS = ("-std=c99", "-O1", "-g", "-w", "-flto", "-march=native", "-ffp-contract=off", "-fno-sanitize-recover=all")
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow,bounds-strict"
_FRAMES_A_PART = 500_000
_FRAMES_A_LIFE = 30_000  # on average, between one call of init and the next
RECORD = np.dtype(
    [
        ("time_us", "i8"),
        ("id", "u4"),
        *((name, "u1") for name in ("bus", "flags", "length", "call")),
        ("data", "u1", 64),
    ]
)
# Every unsigned member of 16 bits or more is taken for a counter or a time, so that no new one is missed. These are
# not: they hold settings, codes, the caller's time, or sums that the code keeps small.
_NOT_COUNTERS = {"waived", "mode_longest", "newest_us", "newest_low", "stall", "stalled", "recent", "given", "cause"}
_NOT_COUNTERS |= {"known_word"}


class Fault(Exception):
    """A sanitizer's report, or a failed assertion."""


def records_of(frames: Frames) -> np.ndarray:
    records = np.zeros(len(frames), RECORD)
    for name in ("time_us", "id", "bus", "flags", "length"):
        records[name] = getattr(frames, name)
    records["data"][:, : frames.data.shape[1]] = frames.data
    return records


def detector_files(artifact: Artifact) -> list[Path]:
    return [artifact.folder / f"src/detector{end}.c" for end in ("", *(f"_{s}" for s in artifact.manifest["models"]))]


class SanitizedDetector:
    def __init__(self, artifact: Artifact, folder: Path) -> None:
        self._program, self._counters, manifest = folder / "sanitized", folder / "counters", artifact.manifest
        limits = [f"-DCLASSES={len(manifest['classes'])}", f"-DSTAGES={len(manifest['stages'])}"]
        options = [*_FLAGS, SANITIZERS, *limits, f"-I{artifact.folder}/harness"]
        subprocess.run(["gcc", *options, _FIRMWARE, *detector_files(artifact), "-o", self._program], check=True)
        with self._program.open("rb") as file:
            entries = (
                e for unit in ELFFile(file).get_dwarf_info().iter_CUs() for e in unit.get_top_DIE().iter_children()
            )
            state = next(entry for entry in entries if _name(entry) == "detector_state")
            self.counters = list(_counters_in(state, 0))
        np.uint32(self.counters).tofile(self._counters)

    def run(self, real: Frames, count: int, seed: int, bytes_withheld: int = 0) -> dict[str, int]:
        """The number of events that each rule gave. Withholding bytes from each payload's buffer must give a fault."""
        command, random = [self._program, str(seed), self._counters, str(bytes_withheld)], np.random.default_rng(seed)
        with tempfile.TemporaryFile("w+") as printed:
            settings = {"ASAN_OPTIONS": "detect_leaks=0", "UBSAN_OPTIONS": "print_stacktrace=1"}
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=printed, stderr=printed, env=settings)
            with contextlib.suppress(BrokenPipeError), process:
                for done in range(0, count, _FRAMES_A_PART):
                    frames = arbitrary_frames(real, min(_FRAMES_A_PART, count - done), random.integers(2**63))
                    records = records_of(frames)
                    records["call"][[0, *random.integers(len(frames), size=len(frames) // _FRAMES_A_LIFE)]] = 1
                    process.stdin.write(records.data)
            status = process.wait()
            printed.seek(0)
            if status:
                raise Fault(printed.read())
            judged, *events = map(int, printed.read().split())
        assert judged == count
        return dict(zip(RULES, events, strict=False))


def _name(entry: DIE) -> str:
    return entry.attributes["DW_AT_name"].value.decode() if "DW_AT_name" in entry.attributes else ""


def _counters_in(entry: DIE, offset: int) -> Iterator[tuple[int, int]]:
    """The offset and size of each, from the debugging information of a type."""
    if _name(entry) in ("uint16_t", "uint32_t", "uint64_t"):
        yield offset, _size(entry)
    elif entry.tag == "DW_TAG_structure_type":
        for member in entry.iter_children():
            if _name(member) not in _NOT_COUNTERS:
                yield from _counters_in(member, offset + member.attributes["DW_AT_data_member_location"].value)
    elif entry.tag == "DW_TAG_array_type":
        element = entry.get_DIE_from_attribute("DW_AT_type")
        own = list(_counters_in(element, offset))
        yield from ((start + at, size) for start in range(0, _size(entry), _size(element)) for at, size in own)
    elif entry.tag in ("DW_TAG_typedef", "DW_TAG_volatile_type", "DW_TAG_member"):
        yield from _counters_in(entry.get_DIE_from_attribute("DW_AT_type"), offset)


def _size(entry: DIE) -> int:
    if "DW_AT_byte_size" in entry.attributes:
        return entry.attributes["DW_AT_byte_size"].value
    lengths = [axis.attributes["DW_AT_upper_bound"].value + 1 for axis in entry.iter_children()]
    return math.prod(lengths) * _size(entry.get_DIE_from_attribute("DW_AT_type"))
