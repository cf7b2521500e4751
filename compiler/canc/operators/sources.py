"""Where captures come from."""

from __future__ import annotations

import glob
import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo

from canc.language.arguments import Form, Microseconds, Mistake, OneOrMany, Seed, Word
from canc.language.operator import Operator, Scope, nested
from canc.traffic.kinds import AttackKind
from canc_runtime.read_options import NumberBase, ReadOptions, TimeUnit
from canspec.diagnostics import suggest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from canc.traffic.capture import Recording
    from canc_runtime.frames import Frames


class Source(Operator):
    @abstractmethod
    def identities(self) -> dict[object, str]:
        """A key for each capture, equal where two sources give the same traffic, and its name."""

    @abstractmethod
    def recordings(self) -> Iterator[Recording]: ...


@dataclass(frozen=True)
class Files:
    """The files that a pattern matches, by the names that they have relative to the spec."""

    paths: dict[str, Path]

    def identities(self) -> dict[object, str]:
        return {(path.stat().st_dev, path.stat().st_ino): name for name, path in self.paths.items()}


def _find_files(pattern: object, info: ValidationInfo) -> Files:
    assert isinstance(info.context, Scope)
    if not isinstance(pattern, str) or isinstance(pattern, Word) or "\0" in pattern:
        raise Mistake("this must be a path", 'write it in quotes, like "logs/*.log"')
    files = _matches(pattern, info.context.folder)
    info.context.files.extend(files.paths.values())
    return files


def _matches(pattern: str, folder: Path) -> Files:
    exact = folder / os.path.expanduser(pattern)
    pattern = os.path.expanduser(pattern).replace("\\", "/")
    if os.path.isfile(exact):
        return Files({pattern: exact})
    if os.path.isdir(exact):
        raise Mistake(f"{pattern} is a folder", f'to read the files in it, write "{Path(pattern, "*")}"')
    names = sorted(name for name in glob.glob(pattern, root_dir=folder, recursive=True) if (folder / name).is_file())
    if not names:
        siblings = sorted(os.listdir(exact.parent)) if os.path.isdir(exact.parent) else []
        hint = suggest(exact.name, siblings)
        hint = hint if hint.endswith("?") else f"paths are relative to the spec's folder, {folder.resolve()}"
        raise Mistake(f"no file matches {pattern}", hint)
    return Files({name: folder / name for name in names})


def find_file(name: object, info: ValidationInfo) -> Path:
    first, *others = _find_files(name, info).paths.values()
    if others:
        raise Mistake(f"{name} matches {1 + len(others)} files", "name one")
    return first


def _column_name(value: object) -> str | int:
    if isinstance(value, bool) or not (isinstance(value, str) or (isinstance(value, int) and value > 0)):
        raise Mistake("this must name a column", 'write its header, like "Frame", or its position from 1')
    return value


def class_name(name: str) -> str:
    if not name.isprintable() or name.strip().lower() in ("", "normal"):
        raise Mistake(f"{name!r} cannot name a class of attack", 'write it like "flood"')
    return name.strip().lower()


PATH = Form("a path in quotes")
FilePattern = Annotated[Files, PlainValidator(_find_files), Form("a path or a glob pattern in quotes")]
ExistingFile = Annotated[Path, PlainValidator(find_file), PATH]
ColumnName = Annotated[str | int | None, PlainValidator(_column_name), Form("a header, or a position from 1")]


class LogFiles(Source):
    """The logs that a path or a glob pattern names. A bare string means this."""

    keyword: ClassVar = "frames"
    path: FilePattern = Field(description="the logs, relative to the spec")
    attack: Annotated[str, AfterValidator(class_name)] | None = Field(
        None, description="the class of the attack frames"
    )
    skip_damage: bool = Field(default=False, description="whether unreadable lines are reported and passed over")
    id_base: NumberBase | None = Field(default=None, description="how an unclear table writes IDs")
    data_base: NumberBase | None = Field(default=None, description="how an unclear table writes bytes")
    time_unit: TimeUnit | None = Field(default=None, description="the unit of an unclear table's times")
    time_format: str | None = Field(
        default=None, description="the codes of a table's dates, such as `%d/%m/%Y %H:%M:%S%.f`"
    )
    time_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the time")
    id_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the ID")
    data_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the payload")
    length_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the length")
    bus_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the channel")
    label_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the label")
    extended_column: ColumnName = Field(
        default=None, description="the column of a CSV or Parquet log with the 29-bit flag"
    )
    remote_column: ColumnName = Field(
        default=None, description="the column of a CSV or Parquet log with the remote flag"
    )
    error_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the error flag")
    fd_column: ColumnName = Field(default=None, description="the column of a CSV or Parquet log with the CAN FD flag")
    brs_column: ColumnName = Field(
        default=None, description="the column of a CSV or Parquet log with the bit rate switch"
    )
    esi_column: ColumnName = Field(
        default=None, description="the column of a CSV or Parquet log with the error state indicator"
    )
    direction_column: ColumnName = Field(
        default=None, description="the column of a CSV or Parquet log with the direction"
    )

    def identities(self) -> dict[object, str]:
        return self.path.identities()

    def recordings(self) -> Iterator[Recording]:
        from canc.traffic.capture import Recording

        return (Recording(name, self._chunks(path)) for name, path in self.path.paths.items())

    def _chunks(self, path: Path) -> Iterator[Frames]:
        from canc_runtime.errors import LogError
        from canc_runtime.frames import NORMAL
        from canc_runtime.logs import read_chunks

        columns = {name.removesuffix("_column"): value for name, value in self if name.endswith("_column") and value}
        settings = {name: getattr(self, name) for name in vars(ReadOptions()) if name != "columns"}
        attacked = False
        for frames in read_chunks(path, ReadOptions(columns, **settings)):
            attacked = attacked or bool(frames.is_attack.any())
            if self.attack:
                frames = replace(frames, label=frames.is_attack.astype("uint8"), classes=(NORMAL, self.attack))
            yield frames
        if self.attack and not attacked:
            raise LogError(f'{path} marks no frame as an attack, so `attack = "{self.attack}"` names nothing')


def _simulated_length(duration_us: int) -> int:
    if not 1e6 <= duration_us <= 3.6e9:
        raise Mistake("a simulated drive lasts from 1 s to 1 h", "for more traffic, list drives with different seeds")
    return duration_us


class Simulate(Source):
    """A drive of a simulated vehicle."""

    keyword: ClassVar = "simulate"
    duration: Annotated[Microseconds, AfterValidator(_simulated_length), Form("a duration", limits="1 s to 1 h")] = (
        Field(description="how long it lasts")
    )
    seed: Seed = Field(0, description="picks the drive")
    vehicle: Seed = Field(0, description="picks the IDs, periods and layouts")
    ecus: Annotated[int, Field(ge=1, le=30)] = Field(default=6, description="how many ECUs send")
    attacks: Annotated[list[AttackKind], OneOrMany] = Field(default=[], description="labelled attacks to put into it")

    def identities(self) -> dict[object, str]:
        return {(self.seed, self.vehicle, self.ecus): f"the simulated drive with seed {self.seed}"}

    def recordings(self) -> Iterator[Recording]:
        from canc.traffic.capture import Capture, Recording
        from canc.traffic.simulator import simulate

        frames = simulate(self.duration / 1e6, self.seed, vehicle=self.vehicle, ecus=self.ecus)
        capture = Capture(f"simulate(seed = {self.seed}, vehicle = {self.vehicle}, ecus = {self.ecus})", frames)
        capture = capture.attacked(self.attacks, self.seed) if self.attacks else capture
        yield Recording(capture.name, [capture.frames], capture.suppressions)


def _path_means_frames(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and not isinstance(value, Word):
        return LogFiles.model_construct(path=_find_files(value, info))
    return value


SourceArgument = Annotated[Source, nested(Source, "a path in quotes or a source"), BeforeValidator(_path_means_frames)]
