"""Signatures from a fleet's reports. Any terminal may lie, so each is held to a quota and mined alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from canc.mining.causes import REASONS
from canc.mining.proposing import MARGIN, MIN_FRAMES, Caution
from canc.mining.results import Mined, Refusal
from canc.mining.selection import Miner, Witness
from canc.mining.traffic import Logs, Vehicle, steady_times
from canc.signatures.model import Signature
from canc_fleet.messages import ReportedFrame, StoredReport
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.files import StrPath
from canc_runtime.frames import CLASSIC_BYTES, ERROR, EXTENDED, FD, MAX_STANDARD_ID, NORMAL, REMOTE, SECOND, Frames
from canc_runtime.logs import ReadOptions
from canc_runtime.replay import ANOMALY

REPORTS_A_TERMINAL = 64
PROPOSALS_A_TERMINAL = 8
_MOST_NAMED = 1000  # reports, behind a refusal that has no frames to mine


def mine_reports(
    reports: Iterable[StoredReport],
    normal: Logs,
    artifact: StrPath | Artifact,
    *,
    known: Sequence[Signature] = (),
    rejected: Sequence[Signature] = (),
    margin: int = MARGIN,
    min_frames: int = MIN_FRAMES,
    trust: bool = False,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
) -> Mined[int]:
    """Candidates for what `known` signatures miss in one variant's reports, which may come in any order.

    Their `evidence` is the reports' numbers, and their `witnesses` the number of distinct terminals.
    `rejected` signatures are not proposed again, but hide no frames: a liar's must not bury an honest report.
    """
    vehicle = Vehicle(artifact, channels, options)
    miner = Miner(vehicle, vehicle.logs(normal), Caution(margin, min_frames, trust), known, rejected)
    terminals: dict[str, _Quota] = defaultdict(_Quota)
    refused: dict[str, list[int]] = defaultdict(list)
    malformed = 0
    for report in reports:
        event = report.event
        if event.rule == "missing":
            refused["suppression"].append(report.number)
        elif event.kind == "alarm" and event.rule != "signature":
            frames = [frame for frame in report.frames if _is_possible(frame, vehicle.buses)]
            if len(frames) < len(report.frames):
                malformed += len(report.frames) - len(frames)
                refused["malformed"].append(report.number)
            if frames:
                attack = event.verdict if event.verdict in vehicle.classes else None
                terminals[report.terminal].add(report, _table(frames, attack or ANOMALY, vehicle))
    mined = miner.mine([terminals[name].witness() for name in sorted(terminals)], PROPOSALS_A_TERMINAL)
    refusals = [
        Refusal(subject, cause, REASONS[cause], frames, (), tuple(refused[cause][-_MOST_NAMED:]))
        for subject, cause, frames in (("suppression", "suppression", 0), ("some evidence", "malformed", malformed))
        if refused[cause]
    ]
    if dropped := sum(quota.dropped for quota in terminals.values()):
        reason = f"only {REPORTS_A_TERMINAL} reports of each terminal are mined, the newest of each ID"
        refusals.append(Refusal("older reports", "too_many", reason, dropped, (), ()))
    return replace(mined, refusals=mined.refusals + refusals)


class _Quota:
    """One terminal's reports. The ID with the most gives way, so that a long alarm does not push out a short one."""

    def __init__(self) -> None:
        self._by_id: dict[str | None, dict[int, tuple[str | None, Frames]]] = defaultdict(dict)
        self.dropped = 0

    def add(self, report: StoredReport, frames: Frames) -> None:
        self._by_id[report.event.id][report.number] = report.run, frames
        if sum(map(len, self._by_id.values())) > REPORTS_A_TERMINAL:
            id, reports = max(self._by_id.items(), key=lambda item: (len(item[1]), -min(item[1])))
            self.dropped += len(reports.pop(min(reports))[1])
            if not reports:
                del self._by_id[id]

    def witness(self) -> Witness[int]:
        """Runs go one after another, each frame once. Laid over each other, genuine frames would look injected."""
        reports = {number: held for own in self._by_id.values() for number, held in own.items()}
        numbers = sorted(reports)
        runs, parts = zip(*(reports[number] for number in numbers), strict=True)
        frames, sizes = Frames.concatenate(parts), list(map(len, parts))
        run = np.repeat(list(map(runs.index, runs)), sizes)
        keys = np.column_stack([frames.time_us, frames.stream.astype(np.int64), frames.data])
        rows = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        rows = rows[np.lexsort((frames.time_us[rows], run[rows]))]
        starts = np.flatnonzero(np.diff(run[rows])) + 1
        spans = np.concatenate([steady_times(times) for times in np.split(frames.time_us[rows], starts)])
        steps = np.diff(spans, prepend=0)
        steps[starts] = SECOND
        origins = np.repeat(np.array(numbers, object), sizes)
        return Witness(replace(frames[rows], time_us=np.cumsum(steps)), origins[rows])


def _is_possible(frame: ReportedFrame, buses: Sequence[str]) -> bool:
    return (
        frame.bus in buses
        and bool(frame.flags & (EXTENDED | ERROR) or frame.id <= MAX_STANDARD_ID)
        and bool(frame.flags & FD or frame.length <= CLASSIC_BYTES)
        and len(frame.data) == (0 if frame.flags & REMOTE else 2 * frame.length)
    )


def _table(frames: list[ReportedFrame], attack: str, vehicle: Vehicle) -> Frames:
    width = max(CLASSIC_BYTES, *(frame.length for frame in frames))
    data = bytes.fromhex("".join(frame.data.ljust(2 * width, "0") for frame in frames))
    return Frames.of(
        [frame.time_us for frame in frames],
        [frame.id for frame in frames],
        np.frombuffer(data, np.uint8).reshape(-1, width),
        length=[frame.length for frame in frames],
        flags=[frame.flags for frame in frames],
        bus=[vehicle.buses.index(frame.bus) for frame in frames],
        label=1,
        buses=vehicle.buses,
        classes=(NORMAL, attack),
    )
