"""Where captures come from."""

from __future__ import annotations

import glob
import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from canc.language.arguments import Microseconds, Mistake, OneOrMany, Seed, Word
from canc.language.operator import Operator, Scope, nested
from canc.operators.generators import AttackKind
from canspec.diagnostics import suggest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from canc.train.capture import Capture


class Source(Operator):
    @abstractmethod
    def identities(self) -> dict[object, str]:
        """A key for each capture, equal where two sources give the same traffic, and its name."""

    @abstractmethod
    def captures(self) -> Iterator[Capture]: ...


@dataclass(frozen=True)
class Files:
    """The files that a pattern matches, by the names that they have relative to the spec."""

    paths: dict[str, Path]


def _find_files(pattern: object, info: ValidationInfo) -> Files:
    assert isinstance(info.context, Scope)
    if not isinstance(pattern, str) or isinstance(pattern, Word) or "\0" in pattern:
        raise Mistake("this must be a path", 'write it in quotes, like "logs/*.log"')
    folder = info.context.folder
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


class LogFiles(Source):
    """The logs that a path or a glob pattern names. A bare string means this."""

    keyword: ClassVar = "frames"
    path: Annotated[Files, PlainValidator(_find_files)]
    attack: Annotated[str, Field(min_length=1)] | None = Field(None, description="the class of the attack frames")

    def identities(self) -> dict[object, str]:
        return {(path.stat().st_dev, path.stat().st_ino): name for name, path in self.path.paths.items()}

    def captures(self) -> Iterator[Capture]:
        from canc.train.capture import Capture
        from canc_runtime.errors import LogError
        from canc_runtime.frames import NORMAL
        from canc_runtime.logs import read_log

        for name, path in self.path.paths.items():
            frames = read_log(path)
            if self.attack:
                if not frames.is_attack.any():
                    raise LogError(f'{path} marks no frame as an attack, so `attack = "{self.attack}"` names nothing')
                frames = replace(frames, label=frames.is_attack.astype("uint8"), classes=(NORMAL, self.attack))
            yield Capture(name, frames)


class Simulate(Source):
    """A drive of a simulated vehicle."""

    keyword: ClassVar = "simulate"
    duration: Annotated[Microseconds, Field(le=4 * 3600 * 10**6)]
    seed: Seed = Field(0, description="picks the drive")
    vehicle: Seed = Field(0, description="picks the IDs, periods and layouts")
    ecus: Annotated[int, Field(ge=1, le=30)] = 6
    attacks: Annotated[list[AttackKind], OneOrMany] = []

    def identities(self) -> dict[object, str]:
        return {(self.seed, self.vehicle, self.ecus): f"the simulated drive with seed {self.seed}"}

    def captures(self) -> Iterator[Capture]:
        from canc.traffic.simulator import simulate
        from canc.train.capture import Capture

        frames = simulate(self.duration / 1e6, self.seed, vehicle=self.vehicle, ecus=self.ecus)
        capture = Capture(f"simulate(seed = {self.seed}, vehicle = {self.vehicle})", frames)
        yield capture.attacked(self.attacks, self.seed) if self.attacks else capture


def _path_means_frames(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and not isinstance(value, Word):
        return LogFiles.model_construct(path=_find_files(value, info))
    return value


SourceArgument = Annotated[Source, nested(Source, "a path in quotes or a source"), BeforeValidator(_path_means_frames)]
