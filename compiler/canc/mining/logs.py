"""`canc signatures mine`: signatures from the labelled or the alerted frames of logs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canc.language.arguments import Mistake
from canc.loading import artifact_of
from canc.mining.causes import REASONS
from canc.mining.proposing import MARGIN, MIN_FRAMES, Caution
from canc.mining.results import Mined, Refusal
from canc.mining.selection import Miner, Witness
from canc.mining.traffic import Log, Logs, Vehicle
from canc.operators.sources import class_name
from canc.signatures.model import MAX_NAME, Signature
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError, Note
from canc_runtime.events import Event
from canc_runtime.files import StrPath
from canc_runtime.frames import NORMAL, SECOND, Frames, recode
from canc_runtime.logs import ReadOptions

_CALM_US = 2 * SECOND  # this far from every alert, a log is taken to be attack-free


def mine(
    logs: Logs,
    normal: Logs,
    artifact: StrPath | Artifact | None = None,
    *,
    alarms: bool = False,
    known: Sequence[Signature] = (),
    attack: str | None = None,
    margin: int = MARGIN,
    min_frames: int = MIN_FRAMES,
    trust: bool | None = None,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
) -> Mined[str]:
    """The fewest signatures that cover the attack frames in `logs` which `known` ones miss, and are quiet on `normal`.

    The attack frames are the labelled ones. In a log without labels, or with `alarms`, they are those that the
    artifact alerts on. `attack` names their class. `trust` takes them as surely forged, however
    genuinely they behave; by default labels are trusted, and alarms are not.
    """
    caution, vehicle = Caution(margin, min_frames), Vehicle(artifact, channels, options)
    attack = None if attack is None else _class(attack)
    attacked, clean = vehicle.logs(logs), vehicle.logs(normal)
    if not attacked or not clean:
        raise CancError("name at least one log with attacks, and one attack-free log")
    if alarms and artifact is None:
        raise CancError("mining alarms needs the artifact that raises them")
    witnesses: list[Witness[str]] = []
    refusals: list[Refusal[str]] = []
    labelled = True
    for log in attacked:
        parts = [] if alarms else [own for chunk in log.chunks() if len(own := chunk[chunk.is_attack])]
        if not parts and artifact is not None:
            artifact = artifact_of(artifact)
            parts, events = _alerted(log, artifact)
            labelled = False
            if missing := tuple(dict.fromkeys(event.id or "" for event in events if event.rule == "missing")):
                refusals.append(Refusal("suppression", "suppression", REASONS["suppression"], 0, missing, (log.name,)))
        if parts:
            frames = _named(Frames.concatenate(parts), attack)
            witnesses.append(Witness(frames, np.full(len(frames), log.name, object)))
            clean = [own for own in clean if not _same(own, log)] + [log]
        else:
            refusals.append(Refusal(log.name, "unlabelled", REASONS["unlabelled"], 0, (), (log.name,)))
    if not witnesses and artifact is None:
        warnings.warn("no log has attack labels; to mine a detector's alarms, name its artifact", Note, stacklevel=2)
    caution = replace(caution, trust=labelled if trust is None else trust)
    mined = Miner(vehicle, clean, caution, known).mine(witnesses)
    return replace(mined, refusals=mined.refusals + refusals)


def _alerted(log: Log, artifact: Artifact) -> tuple[list[Frames], list[Event]]:
    """Also marks the log's calm stretches as attack-free: they show the states that its genuine frames were in."""
    parts, events = [], []
    for result in artifact.stream(log.chunks(), exact_scores=False):
        events += [event for event in result.events if event.rule == "missing"]
        if result.alerted.any():
            parts.append(replace(result.frames, label=result.label, classes=result.classes)[result.alerted])
    alerts = np.sort(np.concatenate([np.zeros(0, np.int64), *(part.time_us for part in parts)]))

    def is_calm(frames: Frames) -> NDArray[np.bool_]:
        return np.searchsorted(alerts, frames.time_us - _CALM_US) == np.searchsorted(alerts, frames.time_us + _CALM_US)

    log.is_clean = is_calm
    return parts, events


def _same(normal: Log, attacked: Log) -> bool:
    first, second = normal.source, attacked.source
    return first is second if isinstance(first, Frames) or isinstance(second, Frames) else first.samefile(second)


def _named(frames: Frames, attack: str | None) -> Frames:
    if attack is not None:
        return replace(frames, label=np.ones_like(frames.label), classes=(NORMAL, attack))
    names = [NORMAL, *map(_class, frames.classes[1:])]
    distinct = list(dict.fromkeys(names))
    return replace(frames, label=recode(frames.label, names, distinct), classes=tuple(distinct))


def _class(name: str) -> str:
    try:
        return class_name(name)[:MAX_NAME].rstrip()
    except Mistake as mistake:
        raise CancError(f"{mistake.cause}; {mistake.suggestion}") from None
