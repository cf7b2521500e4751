"""A checked spec."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from canc.language.blocks import Alarm, Budget, Build, Bus, Data
from canc.language.cascade import Line
from canc.language.expectations import Expectation
from canc.language.messages import MessageBlock, ModeBlock
from canc.language.operator import Pipeline
from canc.language.updates import Updates
from canc_runtime.anchored import Anchored
from canspec.syntax import Document


@dataclass(frozen=True)
class Spec:
    path: Path
    anchor: Anchored = field(compare=False, repr=False)  # of `path`
    source: str
    document: Document
    data: Data
    buses: dict[str, Bus]  # empty where the training logs' channels are the buses
    messages: list[MessageBlock]
    modes: dict[str, ModeBlock]
    declared: dict[str, Pipeline]
    cascade: list[Line]
    alarm: Alarm
    build: Build
    budgets: dict[str, Budget]
    expectations: list[Expectation]
    updates: Updates | None = None
    overrides: dict[str, str] = field(default_factory=dict)  # `source` and all else already have them
    files: tuple[Path, ...] = ()  # itself and all that it names, which no output may replace

    def origin(self) -> dict[str, object]:
        """For a manifest's `sources`. The hash is of the text that was built, which the artifact holds."""
        overrides = {"overrides": self.overrides} if self.overrides else {}
        return {"spec": hashlib.sha256(self.source.encode()).hexdigest(), **overrides, "seed": self.build.seed}

    def pipelines(self, kind: str) -> list[Pipeline]:
        return [pipeline for pipeline in self.declared.values() if pipeline.kind == kind]

    @property
    def channels(self) -> dict[str, str | None]:
        """The bus of each channel that the spec names, or None for a dropped one."""
        named = {channel: name for name, bus in self.buses.items() for channel in bus.channel}
        return {**named, **dict.fromkeys(self.data.drop_channels)}

    @property
    def stages(self) -> list[Pipeline]:
        """The detectors that the cascade needs, in the order of their declarations."""
        needed = {line.stage for line in self.cascade}
        for pipeline in reversed(self.declared.values()):
            if pipeline.name in needed:
                needed |= {profile.name for step in pipeline.steps for profile in step.profiles()}
        return [pipeline for pipeline in self.pipelines("detector") if pipeline.name in needed]

    def __str__(self) -> str:
        return "\n".join([*map(str, self.declared.values()), "cascade", *(f"  {line}" for line in self.cascade)])
