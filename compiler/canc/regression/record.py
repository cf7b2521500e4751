"""The file of recorded verdicts and cost. docs/regression.md describes it."""

from __future__ import annotations

import base64
import fcntl
import os
import platform
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, model_validator

from canc.language.spec import Spec
from canc.regression.verdicts import Verdicts
from canc_runtime.errors import CancError
from canc_runtime.files import make_parent, read_within, replacing
from canc_runtime.manifest import Manifest, sha256
from canc_runtime.text import decode

FORMAT_VERSION = 1
_BLOCK = 16_384  # verdicts a line
_MOST_BYTES = 256 << 20


class Origin(BaseModel):
    """What went into a build, so that a mismatch can name its likely cause."""

    spec: str
    training_data: str
    models: dict[str, str]
    parameters: dict[str, int]
    versions: str
    machine: str

    @classmethod
    def of(cls, spec: Spec, manifest: Manifest) -> Origin:
        stages = manifest["cost"]["stages"]
        return cls(
            spec=short_hash(str(spec.document)),  # without comments or layout
            training_data=short_hash(" ".join(manifest["sources"]["data"].values())),
            models={stage: manifest["files"][model["onnx"]][:16] for stage, model in manifest["models"].items()},
            parameters={
                name: sum(each["parameters"] for each in stages[name]["layers"]) for name in manifest["models"]
            },
            versions=", ".join(f"{name} {version}" for name, version in manifest["versions"].items()),
            machine=_machine(),
        )


class Recorded(BaseModel):
    """One capture or table."""

    data: str
    count: int = Field(ge=0)
    scores: str
    events: int
    events_hash: str
    blocks: dict[int, str]  # by first row: a summary, then the values, deflated, in base 64. Left out if all are 0.

    @classmethod
    def of(cls, verdicts: Verdicts, digest: str) -> Recorded:
        values = verdicts.values.astype(_dtype(verdicts.classes))
        parts = {first: values[first : first + _BLOCK] for first in range(0, len(values), _BLOCK)}
        return cls(
            data=digest[:16],
            count=len(values),
            scores=short_hash(verdicts.scores.tobytes() + verdicts.window_scores),
            events=len(verdicts.events),
            events_hash=short_hash("\n".join(verdicts.events)),
            blocks={first: _pack(part, verdicts.classes) for first, part in parts.items() if part.view(np.uint8).any()},
        )

    def block(self, first: int, classes: Sequence[str]) -> NDArray[Any]:
        packed = base64.b64decode(self.blocks[first].rpartition(" ")[2], validate=True)
        try:
            values = np.frombuffer(zlib.decompressobj().decompress(packed, 4 * _BLOCK + 4), _dtype(classes))
        except zlib.error as error:
            raise ValueError(error) from None
        whole = first >= 0 and len(values) == min(_BLOCK, self.count - first)
        if not whole or (classes and values.max() >= len(classes)):
            raise ValueError(f"block {first} does not fit its capture")
        return values

    def values(self, classes: Sequence[str]) -> NDArray[Any]:
        values = np.zeros(self.count, _dtype(classes))
        for first in self.blocks:
            values[first : first + _BLOCK] = self.block(first, classes)
        return values


class RecordedVerdicts(BaseModel):
    """Every target gives these."""

    origin: Origin
    classes: list[str]
    captures: dict[str, Recorded]

    @model_validator(mode="after")
    def _blocks_are_whole(self) -> RecordedVerdicts:
        for capture in self.captures.values():
            for first in capture.blocks:
                capture.block(first, self.classes)
        return self


class RecordedCost(BaseModel):
    origin: Origin
    cost: dict[str, int | float]


class Record(BaseModel):
    format: Literal["canc-record"]
    format_version: Literal[1]
    verdicts: RecordedVerdicts | None = None
    targets: dict[str, RecordedCost] = {}


class _Version(BaseModel):
    format_version: int


def cost_figures(manifest: Manifest) -> dict[str, int | float]:
    """Every number in the cost but the layers', by a name such as `flash_bytes` or `stages.rules.ram_bytes`."""

    def numbers(group: dict[str, Any], prefix: str) -> Iterator[tuple[str, int | float]]:
        for key, value in group.items():
            if isinstance(value, dict):
                yield from numbers(value, f"{prefix}{key}.")
            elif isinstance(value, int | float) and not isinstance(value, bool):
                yield prefix + key, value

    return dict(sorted(numbers(manifest["cost"], ""), key=lambda figure: "." in figure[0]))


def record_path(spec: Path) -> Path:
    return spec.with_name(f"{spec.stem}.record.json")


def read_record(path: Path) -> Record:
    """An empty record if there is no file."""
    if not path.exists():
        return Record(format="canc-record", format_version=1)
    text = decode(read_within(path, _MOST_BYTES, "the limit for a record"))
    try:
        if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
            raise CancError(f"{path} has format version {version}, newer than this canc reads; upgrade canc")
        return Record.model_validate_json(text)
    except ValidationError as errors:
        error = errors.errors()[0]
        reason = ": ".join(filter(None, [".".join(map(str, error["loc"])), error["msg"]]))
        remedy = "restore it, or delete it and run `canc test --update` for each target"
        raise CancError(f"{path} is damaged or is not a record ({reason}); {remedy}") from None


def update_record(path: Path, verdicts: RecordedVerdicts, costs: dict[str, RecordedCost]) -> None:
    """Reads the file again under a lock, as another target's run may have written it meanwhile."""
    make_parent(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)
        record = read_record(path)
        record.verdicts, record.targets = verdicts, dict(sorted((record.targets | costs).items()))
        with replacing(path) as file:
            file.write(record.model_dump_json(indent=2).encode() + b"\n")
    finally:
        os.close(folder)


def short_hash(content: str | bytes) -> str:
    return sha256(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))[:16]


def _dtype(classes: Sequence[str]) -> str:
    return "<f4" if not classes else "u1" if len(classes) <= 256 else "<u4"


def _pack(values: NDArray[Any], classes: Sequence[str]) -> str:
    if classes:
        summary = ", ".join(f"{count} {classes[n]}" for n, count in enumerate(np.bincount(values)) if n and count)
    else:
        summary = f"{values.min():.6g} to {values.max():.6g}"
    return f"{summary}: {base64.b64encode(zlib.compress(values.tobytes(), 9)).decode()}"


def _machine() -> str:
    """Stands for what makes training give other bits: the processor, the threads and the C library's mathematics."""
    described = []
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
        described = sorted({line for line in lines if line.startswith(("model", "flags", "cache size", "Features"))})
    settings = sorted(item for item in os.environ.items() if item[0].endswith(("_NUM_THREADS", "XLA_FLAGS")))
    system = (platform.machine(), platform.libc_ver(), os.cpu_count(), len(os.sched_getaffinity(0)))
    return short_hash(repr((described, settings, system)))
