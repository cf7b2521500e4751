"""The Python API of `canc inspect`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from canc.inspection.log import LogTally, Messages
from canc.inspection.results import Report
from canc.payload.database import Message, MessageKey
from canc.payload.dbc import read_dbc
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, path_list
from canc_runtime.logs import ReadOptions, read_chunks

DbcChoice = StrPath | tuple[str, StrPath]  # a file for every channel, or a channel and its file
ReadingProgress = Callable[[Path], AbstractContextManager[Callable[[float], None]]]


def inspect(
    logs: StrPath | Iterable[StrPath],
    *,
    dbc: StrPath | dict[str, StrPath] | list[DbcChoice] | None = None,
    bitrate: int | None = None,
    options: ReadOptions | None = None,
    progress: ReadingProgress = lambda _: nullcontext(lambda _: None),
) -> Report:
    """What is on each bus of each log. Where DBC files share an ID, the channel's own wins, and then the last."""
    if bitrate is not None and bitrate <= 0:
        raise CancError(f"a bit rate must be above zero, such as 500000, and {bitrate} is not")
    choices = list(dbc.items()) if isinstance(dbc, dict) else dbc if isinstance(dbc, list) else [dbc] if dbc else []
    messages = _read_messages(choices)
    reports = []
    for path in path_list(logs):
        tally = LogTally(str(path), messages)
        with progress(path) as advance:
            for frames in read_chunks(path, options, progress=advance):
                tally.add(frames)
        reports.append(tally.report(bitrate))
    channels = sorted({bus.name for log in reports for bus in log.buses})
    if absent := [channel for channel in messages if channel is not None and channel not in channels]:
        warnings.warn(f"no frames for the DBC of {', '.join(absent)}; there are {', '.join(channels)}", Note, 2)
    return Report(tuple(reports))


def _read_messages(choices: Iterable[DbcChoice]) -> Messages:
    messages: dict[str | None, dict[MessageKey, Message]] = {}
    for choice in choices:
        channel, path = choice if isinstance(choice, tuple) else (None, choice)
        messages.setdefault(channel, {}).update(read_dbc(path).messages)
    return messages
