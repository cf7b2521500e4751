"""`canc init`: a first spec for a user's logs."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from canc.inspection.watch import watch_clock
from canc.spreading.finding import local_logs
from canc.starter_examples import refuse_losing_edits
from canc_runtime.buses import without_channels
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, path_list, refuse_overwriting_input, replacing
from canc_runtime.frames import Frames
from canc_runtime.logs import ReadOptions, read_chunks
from canspec.syntax import quote

_TEMPLATE = Path(__file__).with_name("starter.canspec.in")


@dataclass
class _Survey:
    frames: int = 0
    attacks: int = 0
    channels: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        labels = f"{self.attacks:,} labelled as attacks" if self.attacks else "all taken as normal"
        return f"{self.frames:,} frames, {labels}"


def init(
    logs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    dbc: StrPath | Mapping[str, StrPath | Sequence[StrPath]] | None = None,
    drop_channels: str | Sequence[str] = (),
    options: ReadOptions | None = None,
    force: bool = False,
) -> Path:
    """Write a spec that learns from `logs`: files, folders or patterns. They are read now, to find a bad one.

    `dbc` is one file for every bus, or a file for each channel name; the name "" stands for all the others.
    """
    paths, output, options = local_logs(logs), Path(output), options or ReadOptions()
    drop_channels = [drop_channels] if isinstance(drop_channels, str) else drop_channels
    databases = _one_a_channel(dbc if isinstance(dbc, Mapping) else {"": dbc} if dbc else {})
    if not paths:
        raise CancError("name at least one log to learn from")
    refuse_overwriting_input(output, *paths, *databases.values())
    if not force:
        refuse_losing_edits(output)
    surveys = {path: _survey(path, options, drop_channels) for path in paths}
    if absent := set(drop_channels).difference(*(survey.dropped for survey in surveys.values())):
        present = sorted({name for survey in surveys.values() for name in survey.channels | survey.dropped})
        warnings.warn(
            f"the logs have no channel {min(absent)} to drop; they have {', '.join(present)}", Note, stacklevel=2
        )
    train = [f"    {_source(path, output.parent, options)},  # {survey}\n" for path, survey in surveys.items()]
    dropping = f"  drop_channels = [{', '.join(map(quote, drop_channels))}]\n" if drop_channels else ""
    text = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        train="".join(train), dropping=dropping, buses=_bus_blocks(list(surveys.values()), databases, output.parent)
    )
    with replacing(output) as file:
        file.write(text.encode())
    return output


def _one_a_channel(dbc: Mapping[str, StrPath | Sequence[StrPath]]) -> dict[str, Path]:
    listed = {channel: path_list(files) for channel, files in dbc.items()}
    if any(len(files) != 1 for files in listed.values()):
        raise CancError("a bus takes one DBC file; give each file its channel, as in --dbc can0=powertrain.dbc")
    return {channel: file for channel, (file,) in listed.items()}


def _survey(log: Path, options: ReadOptions, dropped: Sequence[str]) -> _Survey:
    survey = _Survey()

    def kept() -> Iterator[Frames]:
        for chunk in read_chunks(log, options):
            survey.dropped.update(name for name in chunk.buses if name in dropped)
            yield without_channels(chunk, dropped)

    for frames in watch_clock(kept(), str(log)):
        survey.frames += len(frames)
        survey.attacks += int(frames.is_attack.sum())
        survey.channels.update(frames.buses)
    if not survey.frames:
        raise CancError(f"every frame of {log} is on a dropped channel")
    return survey


def _source(log: Path, folder: Path, options: ReadOptions) -> str:
    settings = {f"{role}_column": name for role, name in options.columns.items()} | vars(options)
    del settings["columns"]
    given = [f"{name} = {quote(v) if isinstance(v, str) else str(v).lower()}" for name, v in settings.items() if v]
    return f"frames({', '.join([_spell_path(log, folder), *given])})" if given else _spell_path(log, folder)


def _bus_blocks(surveys: list[_Survey], databases: Mapping[str, Path], folder: Path) -> str:
    channels = sorted({channel for survey in surveys for channel in survey.channels})
    if unknown := [name for name in databases if name and name not in channels]:
        raise CancError(f"the logs have no channel {unknown[0]} for a DBC; they have {', '.join(channels)}")
    # Logs of one channel each are taken for one bus, whatever their loggers called it.
    groups = [channels] if all(len(survey.channels) == 1 for survey in surveys) else [[name] for name in channels]
    blocks = []
    for number, group in enumerate(groups):
        name = group[0] if re.fullmatch(r"[a-z][a-z0-9_]*", group[0]) else f"bus_{number}"
        settings = [f"channel = {quote(group[0]) if len(group) == 1 else '[' + ', '.join(map(quote, group)) + ']'}"]
        if path := next((databases[channel] for channel in (*group, "") if channel in databases), None):
            from canc.payload.dbc import read_dbc

            read_dbc(path)
            settings.append(f"dbc = {_spell_path(path, folder)}")
        blocks.append(f"bus {name} {{ {', '.join(settings)} }}\n")
    return "".join(blocks)


def _spell_path(path: Path, folder: Path) -> str:
    """Relative where the two would be moved together, and absolute where they share only the root."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    if not str(path).isprintable() or not path.is_file():
        raise CancError(f"{str(path)!r} cannot be named in a spec; use a plain file with a printable name")
    if os.path.commonpath([path, folder]) == path.anchor:
        return quote(str(path))
    relative = os.path.relpath(path, folder)
    return quote(f"./{relative}" if relative.startswith("~") else relative)
