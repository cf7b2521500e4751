"""Learning a profile from the normal frames of training captures and the spec's `message` blocks."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy.typing import NDArray

from canc.detector import Detector
from canc.encoding import Column
from canc.language.messages import MessageBlock
from canc.package.host import HostDetector
from canc.profile import timing
from canc.profile.content import learn_content, mark_certain_checksums
from canc.profile.model import Format, Message, Profile
from canc.profile.observation import Observed, bus_limits, observe
from canc.rule_stage import RuleContext
from canc.traffic.capture import Capture
from canc_runtime.errors import ModelError, Note
from canc_runtime.frames import FD_BYTES, Frames, format_id, split_stream
from canc_runtime.rules import RULE_NAMES

if TYPE_CHECKING:
    from canc.operators.rules import LearnProfile

MAX_MESSAGES = 4096

_MOST_ROUNDS = 4
_UNSTATED = MessageBlock()
_SETTLED = "rules_evidence.timed && rules_evidence.warm"
_TRACE = [
    *(Column(name, f"{_SETTLED} ? (float)rules_evidence.{name} : canc_missing()") for name in timing.TRACED),
    Column("rule", "(float)rules_finding.alert.rule"),
]


def learn_profile(captures: list[Capture], settings: LearnProfile, context: RuleContext) -> Profile:
    traffic, buses, margin = [capture.frames for capture in captures], captures[0].frames.buses, settings.margin
    limits = [bus_limits(traffic, bus, margin) for bus in range(len(buses))]
    observed = {stream: Observed() for stream in context.messages} | observe(traffic, limits)
    claimed = {stream for stream in observed if any(stage.claims(stream) for stage in context.earlier.values())}
    observed = {stream: observed[stream] for stream in sorted(observed.keys() - claimed)}
    if not observed:
        raise ModelError("the training data has no normal frames to learn a profile from")
    if len(observed) > MAX_MESSAGES:
        raise ModelError(
            f"the training data has {len(observed)} IDs, and a profile holds at most {MAX_MESSAGES}; "
            "label or remove any fuzzing in it"
        )
    messages = {stream: _draft(stream, seen, buses, margin, context) for stream, seen in observed.items()}
    mark_certain_checksums(list(messages.values()))
    profile = Profile(
        startup=settings.startup,
        shutdown=settings.shutdown,
        buses=dict(zip(buses, limits, strict=True)),
        messages=list(messages.values()),
    )

    def traces() -> Iterator[tuple[Message, Observed, MessageBlock, NDArray[np.float32]]]:
        traced = _trace(profile, traffic)
        for stream, seen in observed.items():
            rows = [traced[stretch.capture].take(stretch.rows, axis=0) for stretch in seen.stretches]
            trace = np.concatenate(rows or [np.empty((0, len(_TRACE)), np.float32)])
            yield messages[stream], seen, context.messages.get(stream, _UNSTATED), trace

    for message, seen, stated, trace in traces():
        timing.close_schedule(message, seen, trace[:, :-1], margin, stated=stated.period is not None)
        _apply_overrides(message, seen, stated, margin)
    for _ in range(_MOST_ROUNDS):
        changes = [_relax(message, seen, stated, trace[:, -1], margin) for message, seen, stated, trace in traces()]
        if not any(changes):
            break
    return profile


def _trace(profile: Profile, traffic: list[Frames]) -> list[NDArray[np.float32]]:
    """What the device's rules measure on each normal frame, at its row in its capture."""
    probe = HostDetector(Detector(traffic[0].buses, rule_stages={"rules": profile}, trace=_TRACE))
    traces = []
    for frames in traffic:
        normal = ~frames.is_attack
        if normal.all():
            traces.append(probe.trace(frames))
        else:
            traces.append(np.zeros((len(frames), len(_TRACE)), np.float32))
            traces[-1][normal] = probe.trace(frames[normal])
    return traces


def _draft(stream: int, seen: Observed, buses: tuple[str, ...], margin: float, context: RuleContext) -> Message:
    bus, extended, id = split_stream(stream)
    stated, described = context.messages.get(stream, _UNSTATED), context.described(stream, buses)
    lengths = seen.column("lengths")
    message = Message(
        bus=buses[bus],
        id=format_id(id, extended),
        name=described.name if described else None,
        frames_seen=len(lengths),
        formats=sorted(seen.formats) or ["classic", "fd"],
        shortest=int(lengths.min()) if len(lengths) else 0,
        longest=int(lengths.max()) if len(lengths) else FD_BYTES,
    )
    if message.shortest < message.longest:  # a length that varies may vary further
        message.shortest, message.longest = 0, FD_BYTES if "fd" in message.formats else 8
    kind, period = timing.find_period(seen.gaps)
    if stated.period:
        kind, period = "periodic", stated.period
    timing.open_schedule(message, seen, kind, 0 if stated.event_driven else period, margin)
    learn_content(message, seen, stated, described)
    return message


def _apply_overrides(message: Message, seen: Observed, stated: MessageBlock, margin: float) -> None:
    for rule in stated.waive:
        _disable(message, seen, rule, f"waived: {stated.reason}", margin)
    if stated.burst:
        message.burst = stated.burst
        message.extras = "any" if message.period else "none"


def _disable(message: Message, seen: Observed, rule: str, reason: str, margin: float) -> None:
    match rule:
        case "length":
            message.shortest, message.longest = 0, FD_BYTES
        case "format":
            message.formats = list(get_args(Format))
        case "early":
            timing.cap_rate(message, seen, margin)
        case "missing":
            message.deadline = 0
        case "multiplexer" if message.multiplexer:
            message.multiplexer.pages = None
        case "counter" | "checksum":
            setattr(message, rule, None)
    message.disabled[rule] = reason
    if "rate" in message.disabled and not message.period:
        message.refill = 0


def _relax(message: Message, seen: Observed, stated: MessageBlock, broken: NDArray[np.float32], margin: float) -> bool:
    """Loosen the learned rules that normal training frames break. Returns whether there were any."""
    changed = False
    for number, count in zip(*np.unique(broken[broken > 0], return_counts=True), strict=True):
        rule = RULE_NAMES[int(number)]
        setting = {"early": stated.period or stated.burst, "rate": stated.burst}.get(rule) or getattr(
            stated, rule, None
        )
        if setting:
            problem = f"{count:,} training frames of {message.bus} {message.id} break the `{rule}` rule"
            warnings.warn(f"{problem} as its `message` block sets it", Note, stacklevel=2)
        elif rule == "early" and message.extras in ("presumed", "on_change"):
            message.extras, changed = "any", True
        else:
            _disable(message, seen, rule, timing.UNSTEADY, margin)
            changed = True
    return changed
