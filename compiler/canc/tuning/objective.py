"""Scores for a build, from the validation figures in its manifest. Nothing here sees test data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from canc_runtime.errors import CancError

if TYPE_CHECKING:
    from canc.language.spec import Spec
    from canc_runtime.manifest import Manifest

Figures = dict[str, float | None]

_OF_ATTACKS = ("f1", "recall", "precision")
_OF_CLASSES = ("macro_f1", "accuracy")
_OF_WINDOWS = tuple(f"window_{name}" for name in (*_OF_ATTACKS, "accuracy"))
ERRORS = ("mae", "rmse", "max_error")  # the metrics that are minimised
METRICS = ("detection", "events_caught", *_OF_CLASSES, *_OF_ATTACKS, *_OF_WINDOWS, *ERRORS)
_COSTS = (
    "flash_bytes",
    "ram_bytes",
    "instructions",
    "worst_step_instructions",
    "step_instructions_bound",
    "load_share",
)


def choose_metric(specs: list[Spec], name: str | None) -> str:
    """One that means the same for all the specs. Without a name, the first such."""
    if not specs[0].data.tables:
        choices = [each for each in METRICS if each not in ERRORS]
    else:
        learned = {getattr(spec.stages[0].steps[-1], "learns", None) for spec in specs}
        if "values" in learned and len(learned) > 1:
            raise CancError("some choices predict a value and others a class, so no score compares them")
        # A model of normal rows has two classes, and is not compared on a classifier's many.
        choices = list(ERRORS if "values" in learned else _OF_CLASSES * (len(learned) == 1) + _OF_ATTACKS)
    if name and name not in choices:
        raise CancError(f"`{name}` cannot rank the trials of this spec; choose from {', '.join(choices)}")
    return name or choices[0]


def figures(manifest: Manifest, metric: str) -> dict[str, float]:
    """Every metric and cost that the build measured. Raises if `metric` has nothing to measure."""
    validation = manifest["validation"]
    measured = _of_frames(validation) if manifest["kind"] == "detector" else _of_table(validation)
    if measured.get(metric) is None:
        others = ", ".join(name for name in METRICS if measured.get(name) is not None)
        raise CancError(f"the validation data gives `{metric}` nothing to measure; choose from {others}")
    measured |= {name: manifest["cost"].get(name) for name in _COSTS}
    return {name: value for name, value in measured.items() if value is not None and math.isfinite(value)}


def _of_table(validation: dict[str, Any]) -> Figures:
    overall = {name: validation.get(name) for name in (*_OF_CLASSES, *ERRORS)}
    return overall | _of_attacks([validation.get("any_attack")]) | {"inputs": validation["count"]}


def _of_frames(validation: dict[str, Any]) -> Figures:
    """Recorded and injected attacks count alike, and so does each class within them."""
    recorded = validation["recorded"]
    attacked = [found for found in (recorded, validation["injected"]) if found["events"]]
    if not attacked:
        raise CancError(
            "the validation data holds no attack, so every trial would score the same; "
            "add labelled attacks to it, or declare `generator attacks = inject([flood, spoof])`"
        )
    shares = [_mean([count["caught"] / count["of"] for count in found["events"].values()]) for found in attacked]
    measured = {name: _mean([found[name] for found in attacked]) for name in _OF_CLASSES} | _of_attacks(attacked)
    measured |= {"events_caught": _mean(shares), "false_alarms_per_hour": recorded["false_alarms_per_hour"]}
    # Only quiet time shows up a detector that is always on. Without any, the normal class must count in its place.
    parts = ("events_caught", "f1") if recorded["quiet_seconds"] else ("macro_f1",)
    windows = [[*found["windows"].values()][-1] for found in attacked if found["windows"]]
    of_windows = _of_attacks([own["any_attack"] for own in windows])
    of_windows["accuracy"] = _mean([own["accuracy"] for own in windows])
    return {
        "detection": _mean([measured[name] for name in parts]),
        **measured,
        **{f"window_{name}": value for name, value in of_windows.items()},
    }


def _of_attacks(sets: list[Any]) -> Figures:
    """A detector that never alerts has no precision, which counts as 0."""
    with_attacks = [found for found in sets if found and found["f1"] is not None]
    return {name: _mean([found[name] or 0 for found in with_attacks]) for name in _OF_ATTACKS}


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
