"""Scores for a build, from the validation figures in its manifest. Nothing here sees test data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc_runtime.manifest import Manifest

_COSTS = ("flash_bytes", "ram_bytes", "instructions", "worst_step_instructions")


@dataclass(frozen=True)
class Metric:
    kinds: tuple[str, ...]  # of the specs that have it
    minimise: bool = False


# The first of each kind is its default.
METRICS = {
    "detection": Metric(("detector",)),
    "events_caught": Metric(("detector",)),
    "f1": Metric(("detector",)),
    "recall": Metric(("detector",)),
    "precision": Metric(("detector",)),
}


def choose_metric(kind: str, name: str | None) -> str:
    choices = [each for each, metric in METRICS.items() if kind in metric.kinds]
    if name and name not in choices:
        raise CancError(f"this spec has no metric {name!r}; choose from {', '.join(choices)}")
    return name or choices[0]


def figures(manifest: Manifest, metric: str) -> dict[str, float]:
    """Every metric and cost that the build measured."""
    measured = _detection(manifest["validation"], metric) | {name: manifest["cost"].get(name) for name in _COSTS}
    return {name: value for name, value in measured.items() if value is not None and math.isfinite(value)}


def _detection(validation: dict[str, Any], metric: str) -> dict[str, float | None]:
    recorded = validation["recorded"]
    attacked = [found for found in (recorded, validation["injected"]) if found["events"]]
    if not attacked:
        raise CancError(
            "the validation data holds no attack, so every trial would score the same; "
            "add labelled attacks to it, or declare `generator attacks = inject([flood, spoof])`"
        )
    # Recorded and injected attacks count alike, and so does each class within them.
    shares = [_mean([count["caught"] / count["of"] for count in found["events"].values()]) for found in attacked]
    with_frames = [found for found in attacked if found["f1"] is not None]
    if not with_frames and metric in ("f1", "recall", "precision"):
        raise CancError(f"the validation attacks only remove frames, so there is no {metric}; use another metric")
    by_frame = {name: _mean([found[name] or 0 for found in with_frames]) for name in ("f1", "recall", "precision")}
    caught = _mean(shares)
    # Only quiet time shows up a detector that is always on, so without any, events caught mean nothing.
    parts = [by_frame["f1"], caught] if recorded["quiet_seconds"] or not with_frames else [by_frame["f1"]]
    return {
        "detection": _mean(parts),
        "events_caught": caught,
        **by_frame,
        "false_alarms_per_hour": recorded["false_alarms_per_hour"],
    }


def _mean(values: list[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
