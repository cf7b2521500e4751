"""Learning where the protocols are. What they may do comes from the spec and the standards, never from the data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from canc.detector import Detector
from canc.encoding import Column
from canc.package.host import HostDetector
from canc.protocols.addressing import is_reserved_for_diagnostics, spell_named_id
from canc.protocols.causes import summary
from canc.protocols.j1939 import learn_j1939
from canc.protocols.model import BusProtocols, Protocols
from canc.protocols.recognition import recognise
from canc.rule_stage import RuleContext
from canc.traffic.capture import Capture
from canc_runtime.frames import Frames, format_id, split_stream
from canc_runtime.rules import RULE_NAMES

_OTHER_FRAMES_A_REQUEST = 5  # at the default rate, room for the longest classic transfer in one second
_STAGE = "protocol"
_IDS_NAMED = 4


def learn_protocols(
    captures: list[Capture],
    context: RuleContext,
    allow: Mapping[str, list[int] | None],
    ids: Sequence[int],
    requests_a_second: int,
    sessions: int,
) -> Protocols:
    normal = [capture.frames[~capture.frames.is_attack] for capture in captures]
    streams = _streams(normal)
    protocols = Protocols(
        allow=dict(allow),
        requests_a_second=requests_a_second,
        other_frames_a_second=_OTHER_FRAMES_A_REQUEST * requests_a_second,
        buses=[_bus(number, name, streams, context, ids, sessions) for number, name in enumerate(normal[0].buses)],
    )
    if any(map(protocols.claims, streams)):
        _review(protocols, normal)
    return protocols


def _streams(captures: list[Frames]) -> dict[int, Frames]:
    parts: defaultdict[int, list[Frames]] = defaultdict(list)
    for frames in captures:
        for stream, rows in frames.rows_by_stream().items():
            parts[stream].append(frames[rows])
    return {stream: Frames.concatenate(own).sorted_by_time() for stream, own in sorted(parts.items())}


def _bus(
    number: int, name: str, streams: Mapping[int, Frames], context: RuleContext, ids: Sequence[int], sessions: int
) -> BusProtocols:
    own = {stream: frames for stream, frames in streams.items() if split_stream(stream)[0] == number}
    blocks = {stream: block for stream, block in context.messages.items() if split_stream(stream)[0] == number}
    diagnostic, ordinary = recognise(own)
    # To give a message timing in the spec is to say that it is an ordinary one.
    timed = {stream for stream, block in blocks.items() if block.period or block.event_driven}
    ordinary |= {stream for stream in timed if is_reserved_for_diagnostics(*split_stream(stream)[1:])}
    named = set(map(spell_named_id, ids))
    bus = BusProtocols(
        name=name,
        diagnostic_ids=sorted(named | set(map(_spell, diagnostic - timed))),
        ordinary_ids=sorted(set(map(_spell, ordinary)) - named),
        j1939=learn_j1939(own, sessions),
    )
    for stream in sorted(blocks):
        _, extended, id = split_stream(stream)
        if (rule := bus.rule_for(id, extended)) and (waived := {rule, "rate"}.intersection(context.waived(stream))):
            bus.waived[_spell(stream)] = sorted(waived)
    return bus


def _review(protocols: Protocols, captures: list[Frames]) -> None:
    """Note what the rules would alarm on in normal traffic, and switch off `transport` where an ECU breaks it."""
    senders: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for stream, rule, cause in _alerts(protocols, captures):
        senders[rule, cause].add(stream)
    for (rule, cause), streams in sorted(senders.items()):
        names = [f"{protocols.buses[split_stream(stream)[0]].name} {_spell(stream)}" for stream in sorted(streams)]
        where = ", ".join(names[:_IDS_NAMED]) + (" and others" if len(names) > _IDS_NAMED else "")
        if rule == "transport":
            for stream in streams:
                protocols.buses[split_stream(stream)[0]].waived[_spell(stream)] = [rule]
            outcome = "so that rule is off there"
        else:
            outcome = "which is not learned as normal and will alarm; change `protocols(...)`, or waive the rule"
        protocols.notes.append(f"the training data breaks `{rule}` on {where} ({cause}), {outcome}")


def _alerts(protocols: Protocols, captures: list[Frames]) -> Iterator[tuple[int, str, str]]:
    """Each distinct stream, rule and cause. Events give only one cause a second, so this reads the findings."""
    columns = [Column(part, f"(float){_STAGE}_finding.alert.{part}") for part in ("rule", "detail")]
    host, details = HostDetector(Detector(captures[0].buses, {_STAGE: protocols}, trace=columns)), protocols.details()
    for frames in filter(len, captures):
        found = host.trace(frames).astype(np.uint64)
        broken = found[:, 0] != 0
        for stream, rule, detail in np.unique(np.column_stack([frames.stream, found])[broken], axis=0).tolist():
            yield stream, RULE_NAMES[rule], summary(details[detail - 1])


def _spell(stream: int) -> str:
    _, extended, id = split_stream(stream)
    return format_id(id, extended)
