"""Splitting the spec's captures, before anything is fitted."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from canc.language.messages import MessageBlock
from canc.language.spec import Spec
from canc.operators.generators import Inject
from canc.progress import Progress
from canc.rule_stage import RuleContext
from canc.traffic.capture import Capture, Share, fingerprints
from canc.train.recordings import channels_of, on_buses, recordings
from canc.train.sampling import sample
from canc_runtime.errors import CancError, LogError, Note
from canc_runtime.frames import Frames, join_stream

if TYPE_CHECKING:
    from canc.payload.dbc import Database

MOST_TRAINING_BYTES = 96_000_000  # four million classic frames
_MOST_VALIDATION_BYTES = 48_000_000


@dataclass(frozen=True)
class Splits:
    buses: tuple[str, ...]
    databases: dict[str, Database]
    train: list[Capture]
    validation: list[Capture]
    whole: list[Capture] | None  # the training captures with their tails, if those are the validation data

    @property
    def read(self) -> list[Capture]:
        return self.whole or (self.train if self.train[0].share else self.train + self.validation)


def load_splits(spec: Spec, progress: Progress) -> Splits:
    splits = _split(spec, progress)
    steps = (pipeline.steps[-1] for pipeline in spec.pipelines("generator"))
    encoders = [step.aim for step in steps if isinstance(step, Inject) and step.aim]
    if not encoders:
        return splits
    context = RuleContext(splits.databases, messages_by_stream(spec, splits))
    aims = {repr(each): [signal.place for signal in each.watched(splits.train, context)] for each in encoders}
    train, validation = ([replace(each, aims=aims) for each in side] for side in (splits.train, splits.validation))
    return replace(splits, train=train, validation=validation)


def messages_by_stream(spec: Spec, splits: Splits) -> dict[int, MessageBlock]:
    messages = {}
    seen = {s for capture in splits.read for s in np.unique(capture.frames.stream).tolist()} if spec.messages else set()
    for block in spec.messages:
        name, bus = f"message {block.id:#x}", block.bus or splits.buses[0]
        if bus not in splits.buses or (block.bus is None and len(splits.buses) > 1):
            raise CancError(f"`{name}` needs `bus = ...` with one of {', '.join(splits.buses)}")
        stream = join_stream(splits.buses.index(bus), block.is_extended, block.id)
        if stream in messages:
            raise CancError(f"there are two `{name}` blocks for {bus}; merge them")
        if stream not in seen:
            warnings.warn(f"`{name}` is not in the training data of {bus}; it is now a known ID", Note, stacklevel=2)
        messages[stream] = block
    return messages


def _split(spec: Spec, progress: Progress) -> Splits:
    data, seed = spec.data, spec.build.seed
    databases = _read_databases(spec)
    train = sample(recordings(data.train, spec), MOST_TRAINING_BYTES, seed, progress)
    if not train:
        raise LogError("every training frame is on a channel that `drop_channels` names")
    buses = tuple(spec.buses) or channels_of(train)
    train = [on_buses(capture, buses, spec, strict=True) for capture in train]
    train = list({capture.digest: capture for capture in train}.values())  # two patterns may match one file
    if data.split:
        learned, held_out, _ = _shares(spec)
        sides = ([replace(capture, share=share) for capture in train] for share in (learned, held_out))
        return Splits(buses, databases, next(sides), next(sides), None)
    validation = sample(recordings(data.validate_, spec), _MOST_VALIDATION_BYTES, seed, progress)
    validation = [_unseen(on_buses(capture, buses, spec, strict=True), "validate", train) for capture in validation]
    if validation:
        return Splits(buses, databases, train, validation, None)
    heads = [capture.part(0, 1 - data.holdout) for capture in train]
    tails = [capture.part(1 - data.holdout, 1) for capture in train]
    return Splits(buses, databases, non_empty(heads), non_empty(tails), train)


def test_captures(spec: Spec, splits: Splits, progress: Progress) -> Iterator[Capture]:
    """Each test capture, whole, one at a time."""
    for recording in recordings(spec.data.train if spec.data.split else spec.data.test, spec):
        progress(f"testing on {recording.name}")
        if len(frames := Frames.concatenate(list(recording.chunks))):
            capture = on_buses(
                Capture(recording.name, frames, recording.suppressions, aims=splits.train[0].aims),
                splits.buses,
                spec,
                strict=False,
            )
            yield (
                replace(capture, share=_shares(spec)[-1]) if spec.data.split else _unseen(capture, "test", splits.read)
            )


def _shares(spec: Spec) -> list[Share]:
    """Those of training, validation and test under a random split."""
    assert spec.data.split
    rest = 1 - spec.data.split.test
    return [Share(*ends, spec.build.seed) for ends in pairwise((0, rest * (1 - spec.data.holdout), rest, 1))]


def non_empty(captures: Iterable[Capture]) -> list[Capture]:
    return [capture for capture in captures if len(capture.frames)]


def _read_databases(spec: Spec) -> dict[str, Database]:
    paths = {name: bus.dbc for name, bus in spec.buses.items() if bus.dbc}
    if not paths:
        return {}
    from canc.payload.dbc import read_dbc

    return {name: read_dbc(path) for name, path in paths.items()}


def _unseen(capture: Capture, split: str, learned: list[Capture]) -> Capture:
    """The capture, unless the detector learns from its very frames under another name, format or labelling."""
    times = capture.frames.time_us
    for other in learned:
        if other.frames.time_us.max() < times.min() or times.max() < other.frames.time_us.min():
            continue
        shared = np.isin(fingerprints(capture.frames), fingerprints(other.frames)).mean()
        if shared == 1:
            raise CancError(
                f"{capture.name} in `{split}` holds the same frames as {other.name}, which the detector learns from; "
                "keep it in one split"
            )
        if shared > 0.5:
            message = f"{shared:.0%} of {capture.name} in `{split}` is also in {other.name}, so its figures flatter"
            warnings.warn(message, Note, stacklevel=2)
    return capture
