"""What canc knows about each processor. The facts are data: in profiles/, and in the user's own files."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from canc_runtime.errors import CancError
from canc_runtime.files import StrPath

_PROFILES = Path(__file__).parent / "profiles"

HOST = "x86-64"
FOLDER_VARIABLE = "CANC_TARGETS"


@dataclass(frozen=True)
class Level:
    """A generation of a target's processors that gets code of its own."""

    name: str
    cpu: str
    flags: list[str] = field(default_factory=list, hash=False)
    needs: dict[str, list[int]] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    triple: str
    cpu: str  # the oldest that its code runs on
    kernels: Literal["vldm", "vector", "plain"]  # Thumb-2 assembly for an FPU and DSP, C with vectors, or C without
    fpv5: bool = False  # whether that assembly may use VSEL, VMAXNM and VMINNM
    vector_lanes: int = 1
    emulator: str | None = None  # unicorn's name for the processor; None runs natively
    estimates_cycles: bool = False  # whether canc_runtime.cycles describes its pipeline
    levels: tuple[Level, ...] = ()  # best first
    flash_bytes: int | None = None
    ram_bytes: int | None = None

    @property
    def is_cortex_m(self) -> bool:
        return self.triple.startswith("thumb")


def target_files() -> dict[str, Path]:
    """The shipped targets, and then those in the user's folder."""
    files = _files_in(_PROFILES)
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not Path(folder).is_dir():
            raise CancError(f"{FOLDER_VARIABLE} names {folder}, which is not a folder")
        for name, path in _files_in(Path(folder)).items():
            files[name] = _own_name(path)
    return files


def name_of(path: Path) -> str:
    """In lower case, as are all names in a spec."""
    return path.stem.lower()


def target_names() -> list[str]:
    return list(target_files())


def find_target(target: StrPath | Target) -> Target:
    """By its name, or by the path of its file."""
    if isinstance(target, Target):
        return target
    path = _locate(os.fspath(target), Path())
    if path.parent == _PROFILES:
        return _shipped(path)
    from canc_targets.user_targets import amended, read_settings  # pydantic is slow to import

    chain: dict[Path, dict[str, Any]] = {}
    while path.parent != _PROFILES:
        if path.exists() and any(map(path.samefile, chain)):
            raise CancError(f"{path} extends itself")
        chain[path] = read_settings(_own_name(path))
        try:
            path = _locate(chain[path].pop("extends"), path.parent)
        except CancError as error:
            raise CancError(f"{path}: `extends`: {error}") from None
    found = _shipped(path)
    for path, settings in reversed(chain.items()):
        found = amended(found, settings, path)
    return found


def _locate(target: str, folder: Path) -> Path:
    if target.lower().endswith(".toml"):
        return folder / target
    files = target_files()
    if target.lower() not in files:
        raise CancError(f"there is no target {target!r}; choose from {', '.join(files)}, or give a .toml file")
    return files[target.lower()]


def _files_in(folder: Path) -> dict[str, Path]:
    paths = (path for path in folder.iterdir() if path.suffix.lower() == ".toml" and not path.name.startswith("."))
    return dict(sorted((name_of(path), path) for path in paths))


def _own_name(path: Path) -> Path:
    """Or an artifact would claim to be for a target that it is not for."""
    if name_of(path) in _files_in(_PROFILES):
        raise CancError(f"{path} has the name of a shipped target; rename it, and let it extend {name_of(path)}")
    return path


def _shipped(path: Path) -> Target:
    profile = tomllib.loads(path.read_text(encoding="utf-8"))
    if base := profile.pop("extends", None):
        profile = tomllib.loads((_PROFILES / f"{base}.toml").read_text(encoding="utf-8")) | profile
    return Target(name=path.stem, levels=tuple(Level(**level) for level in profile.pop("levels", ())), **profile)
