"""The Python API of `canc inspect`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from canc.inspection.log import LogTally, Messages
from canc.inspection.results import LogReport
from canc.inspection.sketch import LogSketch
from canc.inspection.text import render
from canc.payload.dbc import read_dbc
from canc.reports.destination import destination
from canc.spreading.finding import find_logs
from canc.spreading.logs import Advance, Failure, ReadingProgress, each_log, no_progress, whole
from canc.spreading.workers import Effort
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, path_list
from canc_runtime.logs import ReadOptions, read_chunks
from canc_runtime.logs.places import Place, file_digest

FORMAT_VERSION = 1

_A_FRAME = Effort(0.2e-6, 0)
_ID_COLUMNS = {
    "id": pl.UInt32,
    "extended": pl.Boolean,
    "name": pl.String,
    "kind": pl.String,
    "count": pl.Int64,
    "period_us": pl.Float64,
    "jitter_us": pl.Float64,
    "attack_frames": pl.Int64,
    "changing_bits": pl.String,
}


@dataclass(frozen=True)
class Report:
    logs: tuple[LogReport, ...]
    failed: tuple[Failure, ...] = ()  # empty but in a PartialError

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def to_polars(self) -> pl.DataFrame:
        """A row for each ID of each bus of each log."""
        rows = [
            (log.path, bus.name, *(getattr(entry, column) for column in _ID_COLUMNS))
            for log in self.logs
            for bus in log.buses
            for entry in bus.ids
        ]
        return pl.DataFrame(rows, {"log": pl.String, "bus": pl.String, **_ID_COLUMNS}, orient="row")

    def __str__(self) -> str:
        return render(self.logs, self.failed)


def inspect(
    logs: StrPath | Iterable[StrPath],
    *,
    dbc: StrPath | Iterable[StrPath] | Mapping[str, StrPath | Iterable[StrPath]] | None = None,
    bit_rate: int | None = None,
    options: ReadOptions | None = None,
    report: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ReadingProgress = no_progress,
) -> Report:
    """What is on each bus of each log. `dbc` may be by channel, with "" for every channel.

    Where DBC files share an ID, the channel's own wins, and then the last. `logs` are files, folders, patterns or URLs.
    If only some fail, a PartialError holds the result of the others. `report` names an HTML page to write too.
    """
    if bit_rate is not None and bit_rate <= 0:
        raise CancError(f"a bit rate must be above zero, such as 500000, and {bit_rate} is not")
    messages = {
        channel: {key: message for path in path_list(files) for key, message in read_dbc(path).messages.items()}
        for channel, files in (dbc if isinstance(dbc, Mapping) else {"": dbc or []}).items()
    }
    if not (found := find_logs(logs)):
        raise CancError("name at least one log to inspect")
    page = destination(report, found)
    inspector = _Inspector(messages, bit_rate, options, len(found) if page else 0)
    results, failed, notes = each_log(inspector, found, _A_FRAME, jobs, scheduler, progress)
    reports = [log for log, _ in results]
    channels = sorted({bus.name for log in reports for bus in log.buses})
    if absent := [channel for channel in messages if channel and channel not in channels]:
        notes.append(f"no frames for the DBC of {', '.join(absent)}; there are {', '.join(channels)}")
        warnings.warn(notes[-1], Note, 2)
    if page:
        from canc.reports.inspection import write_report

        write_report(page, [(log, sketch) for log, sketch in results if sketch], failed, notes)
    return whole(Report(tuple(reports), tuple(failed)), len(reports), failed)


@dataclass(frozen=True)
class _Inspector:
    messages: Messages
    bit_rate: int | None
    options: ReadOptions | None
    sketched: int  # how many logs share a report, or 0 without one

    def __call__(self, log: Place, index: int, advance: Advance) -> tuple[LogReport, LogSketch | None]:
        tally = LogTally(str(log), self.messages, (index, self.sketched) if self.sketched else None)
        for frames in read_chunks(log, self.options, progress=advance):
            tally.add(frames)
        return tally.report(self.bit_rate), tally.sketcher.finish(file_digest(log)) if tally.sketcher else None
