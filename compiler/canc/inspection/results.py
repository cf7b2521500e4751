"""What an inspection finds. The JSON document has these fields under these names; None is "cannot be told"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from canc.inspection.clock import Finding

Kind = Literal["periodic", "event-driven", "diagnostic", "unknown"]


@dataclass(frozen=True)
class SignalReport:
    name: str
    unit: str
    count: int  # of frames in which it is present
    minimum: float | None
    maximum: float | None


@dataclass(frozen=True)
class IdReport:
    id: int
    extended: bool
    count: int
    kind: Kind
    period_us: float | None
    jitter_us: float | None
    lengths: tuple[int, ...]
    fd_frames: int
    remote_frames: int
    attack_frames: int
    changing_bits: str  # a mask in hex, laid out like the payload
    name: str | None
    cycle_us: int | None
    signals: tuple[SignalReport, ...]


@dataclass(frozen=True)
class BusReport:
    name: str
    frames: int
    error_frames: int
    fd_frames: int
    unlisted_frames: int  # of IDs past the limit
    duration_us: int
    frames_per_second: float | None
    bitrate: int | None
    bitrate_is_estimate: bool
    mean_load: float | None
    peak_load: float | None  # in the busiest second
    clock: tuple[Finding, ...]
    ids: tuple[IdReport, ...]


@dataclass(frozen=True)
class LogReport:
    path: str
    frames: int
    attack_frames: dict[str, int]  # by class
    clock: tuple[Finding, ...]  # between buses
    buses: tuple[BusReport, ...]
