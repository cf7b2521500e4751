"""What canc knows about each processor. The facts are data, in profiles/."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from canc_runtime.errors import CancError

_PROFILES = Path(__file__).parent / "profiles"

HOST = "x86-64"


@dataclass(frozen=True)
class Level:
    """A generation of a target's processors that gets code of its own."""

    name: str
    cpu: str
    flags: list[str] = field(default_factory=list)
    needs: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    triple: str
    cpu: str  # the oldest that its code runs on
    kernels: Literal["vldm", "vector"]
    vector_lanes: int = 1
    emulator: str | None = None  # unicorn's name for the processor; None runs natively
    levels: tuple[Level, ...] = ()  # best first
    flash_bytes: int | None = None
    ram_bytes: int | None = None


def target_names() -> list[str]:
    return sorted(path.stem for path in _PROFILES.glob("*.toml"))


def find_target(name: str) -> Target:
    if name not in target_names():
        raise CancError(f"there is no target {name!r}; choose from {', '.join(target_names())}")
    profile = tomllib.loads((_PROFILES / f"{name}.toml").read_text(encoding="utf-8"))
    return Target(name=name, levels=tuple(Level(**level) for level in profile.pop("levels", ())), **profile)
