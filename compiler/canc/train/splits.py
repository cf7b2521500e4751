"""Loading the spec's data and splitting it, before anything is fitted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from canc.language.blocks import Data
from canc.operators.sources import Source
from canc.progress import Progress
from canc.train.capture import Capture
from canc_runtime.buses import BusMap
from canc_runtime.errors import CancError, LogError

_MAX_BUSES = 32


@dataclass(frozen=True)
class Splits:
    buses: tuple[str, ...]
    train: list[Capture]
    validation: list[Capture]
    whole: list[Capture] | None  # the training captures with their tails, if those are the validation data
    digests: dict[str, str]  # of every capture that was read, by name


def load_splits(data: Data, progress: Progress) -> Splits:
    train, validation = load_captures(data.train, progress), load_captures(data.validate_, progress)
    digests = {capture.name: capture.digest for capture in (*train, *validation)}
    refuse_overlap({capture.name: capture.digest for capture in train}, validation, "validate")
    buses = _buses(train)
    train, validation = on_buses(train, buses), on_buses(validation, buses)
    if validation:
        return Splits(buses, train, validation, None, digests)
    heads = [capture.part(0, 1 - data.holdout) for capture in train]
    tails = [capture.part(1 - data.holdout, 1) for capture in train]
    return Splits(buses, non_empty(heads), non_empty(tails), train, digests)


def load_captures(sources: Iterable[Source], progress: Progress) -> list[Capture]:
    captures: dict[str, Capture] = {}
    for source in sources:
        for capture in source.captures():
            progress(f"read {capture.name}: {len(capture.frames):,} frames")
            captures.setdefault(capture.digest, capture)  # two patterns may match one file
    return list(captures.values())


def refuse_overlap(learned: dict[str, str], captures: list[Capture], split: str) -> None:
    names = {digest: name for name, digest in learned.items()}
    for capture in captures:
        if capture.digest in names:
            raise CancError(
                f"{capture.name} in `{split}` holds the same frames as {names[capture.digest]}, which the detector "
                "learns from; keep it in one split"
            )


def on_buses(captures: list[Capture], buses: Iterable[str]) -> list[Capture]:
    assigned = []
    for capture in captures:
        try:
            assigned.append(replace(capture, frames=BusMap(tuple(buses)).assign(capture.frames)).with_steady_clock())
        except LogError as error:
            raise LogError(f"{capture.name}: {error}") from None
    return assigned


def non_empty(captures: Iterable[Capture]) -> list[Capture]:
    return [capture for capture in captures if len(capture.frames)]


def _buses(train: list[Capture]) -> tuple[str, ...]:
    if all(len(capture.frames.buses) == 1 for capture in train):
        return train[0].frames.buses
    buses = tuple(sorted({name for capture in train for name in capture.frames.buses}))
    if len(buses) > _MAX_BUSES:
        raise CancError(f"the training logs have {len(buses)} channels, and a detector watches at most {_MAX_BUSES}")
    return buses
