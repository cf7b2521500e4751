"""A trained detector: everything that the emitter needs, and nothing about a target."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from canc.encoding import Column, Encoding
from canc.language.cascade import Line
from canc.language.messages import NORMAL_MODE, ModeBlock
from canc.language.updates import Updates
from canc.lower.goals import Goals
from canc.operators.windows import Window
from canc.profile.model import Profile
from canc.rule_stage import Learned
from canc.signatures.model import Signatures
from canc.signatures.table import TABLE_FORMAT
from canc_runtime.frames import NORMAL
from canc_runtime.manifest import Interface, UpdatesEntry, WindowEntry
from canc_runtime.packs import LAYOUT_BYTES
from canc_runtime.replay import ANOMALY


@dataclass(frozen=True, eq=False)
class Model:
    onnx: bytes
    encoding: Encoding
    classes: list[str]
    # Some training rows and the training library's probabilities for them. Every build checks its code against these.
    sample_rows: NDArray[np.float32]
    sample_probabilities: NDArray[np.float32]
    window: Window | None = None  # a model with one runs in poll, and not in step
    goals: Goals = field(default_factory=Goals)
    curves: bytes = b"[]"  # see train/curves.py


@dataclass(frozen=True)
class Detector:
    buses: tuple[str, ...]
    rule_stages: dict[str, Learned] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    cascade: list[Line] = field(default_factory=list)
    prefix: str = "detector"
    message_names: dict[str, dict[str, str]] = field(default_factory=dict)
    modes: dict[str, ModeBlock] = field(default_factory=dict)
    events_per_second: int = 50
    # Features to compute for every frame and hand back. Training reads device code's values this way.
    trace: list[Column] = field(default_factory=list)
    traced: Encoding | None = None  # the encoding whose state those features read
    updates: Updates | None = None

    @property
    def encodings(self) -> list[Encoding]:
        return [*filter(None, [self.traced]), *(model.encoding for model in self.models.values())]

    @property
    def trace_width(self) -> int:
        return sum(len(column.features) for column in self.trace)

    @property
    def stages(self) -> list[str]:
        return [*self.rule_stages, *self.models]

    @property
    def classes(self) -> list[str]:
        learned = {name for model in self.models.values() for name in model.classes}
        learned |= {name for rules in self.rule_stages.values() for name in rules.classes()}
        return [NORMAL, ANOMALY, *sorted(learned - {NORMAL, ANOMALY})]

    @property
    def interface(self) -> Interface:
        interface: Interface = {
            "classes": self.classes,
            "buses": list(self.buses),
            "stages": self.stages,
            "modes": [NORMAL_MODE, *self.modes],
            "message_names": self.message_names,
            "details": {stage: learned.details() for stage, learned in self.rule_stages.items()},
            "windows": self._window_entries(),
        }
        if self.updates:
            interface["updates"] = self._updates_entry(self.updates)
        return interface

    def _updates_entry(self, updates: Updates) -> UpdatesEntry:
        ((stage, table),) = ((name, own) for name, own in self.rule_stages.items() if isinstance(own, Signatures))
        profiles = {name: own for name, own in self.rule_stages.items() if updates.limits and isinstance(own, Profile)}
        meaning = {
            "buses": self.buses,
            "signatures": [self.stages.index(stage), TABLE_FORMAT, table.capacity, table.classes()],
            "limits": [[self.stages.index(name), profile.limits_layout()] for name, profile in profiles.items()],
        }
        return {
            "variant": updates.variant,
            "layout": hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).digest()[:LAYOUT_BYTES].hex(),
            "keys": [key.hex() for key in updates.keys],
            "capacity": table.capacity,
            "stage": stage,
            "limits": list(profiles),
        }

    def _window_entries(self) -> dict[str, WindowEntry]:
        entries: dict[str, WindowEntry] = {}
        alerting: list[str] = []
        for line in self.cascade:
            if (model := self.models.get(line.stage)) and model.window:
                entries[line.stage] = {
                    "size": model.window.size,
                    "stride": model.window.step,
                    "streams": model.encoding.streams,
                    "after": [] if model.encoding.ready else list(alerting),
                }
            elif line.action == "alert":
                alerting.append(line.stage)
        return entries
