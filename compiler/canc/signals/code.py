"""The C that samples chosen signals, with limits from training. The logic is in canc_sampler.h."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from canc.emit.c_text import block
from canc.emit.fields import DECLARE_DATA, c_field
from canc.encoding import Column, Encoding
from canc.payload.fields import Field
from canc.payload.pages import Place
from canc.signals.recorded import Recorded
from canc_runtime.frames import split_stream

_EXACT_BITS = 20  # CANC_LARGEST_HELD
_PIECE_BITS = 24  # lie in four bytes wherever they start
_MARGIN = 1.5
_FEWEST_MISSED, _FEWEST_SURPLUS = 3, 3  # frames
_LONGEST = 1 << 30  # microseconds; the sum of two fits the device's words
_BETWEEN_POLLS = 20_000


def encoding(signals: list[Recorded], width: int, period: int, stage: str) -> Encoding:
    """Columns past the signals are zero."""
    sampler = f"state->{stage}_sampler"
    by_stream: dict[int, list[str]] = defaultdict(list)
    judge, columns = [], []
    for number, signal in enumerate(signals):
        held, scale, limits = f"&state->{stage}_held[{number}]", _Scale.of(signal), _Limits.of(signal, period)
        by_stream[signal.place.stream].append(
            _hold(signal.place, scale, f"{held}, {sampler}.now, {limits.cost}u, {limits.debt}u")
        )
        judge.append(f"canc_judge_held({held}, &{sampler}, {limits.silence}u);")
        columns.append(Column(signal.name, f"canc_held_feature({held}, {scale.usual}, {scale.span})"))
    branches = [block(f"if ({_is_stream(stream)})", [*DECLARE_DATA, *holds]) for stream, holds in by_stream.items()]
    return Encoding(
        columns=[*columns, *(Column(f"unused_{n + 1}", "0.0f") for n in range(width - len(columns)))],
        header="canc_sampler.h",
        members={
            f"{stage}_sampler": f"canc_sampler {stage}_sampler",
            f"{stage}_held": f"canc_held {stage}_held[{len(signals)}]",
        },
        observe=[
            f"canc_sampler_advance(&{sampler}, frame->time_us, {period}u);",
            " else ".join(branches),
            block(f"if ({sampler}.due)", judge),
        ],
        ready=f"{sampler}.due && !{sampler}.waiting",
        streams=sorted(by_stream),
        backlog=_BETWEEN_POLLS // period + 2,
        period_us=period,
    )


@dataclass(frozen=True)
class _Scale:
    """A field too wide for a float is held as its distance from `origin`, less its `dropped` lowest bits."""

    origin: int
    dropped: int
    usual: int
    span: int

    @staticmethod
    def of(signal: Recorded) -> _Scale:
        values, origin, dropped = signal.values, 0, 0
        if signal.place.field.bits > _EXACT_BITS and np.abs(values).max() >= 1 << _EXACT_BITS - 1:
            origin = int(values.min())
            dropped = max(int(np.ptp(values)).bit_length() - (_EXACT_BITS - 1), 0)
        held = (values - origin) // 2.0**dropped
        return _Scale(origin, dropped, int(np.median(held)), max(int(np.ptp(held)), 1))


@dataclass(frozen=True)
class _Limits:
    """In microseconds. Each frame adds `cost` to a debt that time pays off."""

    silence: int
    cost: int
    debt: int

    @staticmethod
    def of(signal: Recorded, period: int) -> _Limits:
        gaps = np.concatenate([drive.gaps(signal.place) for drive in signal.drives])
        if not len(gaps):
            return _Limits(_LONGEST, 0, _LONGEST)
        usual = gaps.mean()
        cost = usual / _MARGIN
        balance = np.cumsum(np.append(0, cost - gaps))
        deepest = (balance - np.minimum.accumulate(balance)).max() + cost
        longest = max(gaps.max(), *(drive.longest_absence(signal.place) for drive in signal.drives))
        # With a period to spare, a silence of the whole bus is not blamed on the sender.
        silence = max(_MARGIN * longest, _FEWEST_MISSED * usual) + period
        limits = silence, cost, _MARGIN * deepest + _FEWEST_SURPLUS * cost
        return _Limits(*(min(int(limit), _LONGEST) for limit in limits))


def _is_stream(stream: int) -> str:
    bus, extended, number = split_stream(stream)
    return f"canc_is_stream(frame, {bus}u, {'CANC_EXTENDED' if extended else '0u'}, {number:#x}u)"


def _hold(place: Place, scale: _Scale, arguments: str) -> str:
    field, page, length = place.field, place.page, place.bytes_needed
    starts = range(0, field.bits, _PIECE_BITS)
    pieces = [Field(field.positions[start], min(_PIECE_BITS, field.bits - start), field.order) for start in starts]
    tables = ", ".join(c_field(piece, length) for piece in [*pieces, *([page.field] if page else [])])
    bits = " | ".join(f"(uint64_t)canc_read_field(&fields[{n}], data) << {start}" for n, start in enumerate(starts))
    # Flipping the sign bit puts the readings in order from zero.
    sign = -field.lowest
    origin = min(scale.origin + sign, (1 << field.bits) - 1)  # as a float, a 64-bit value may have been rounded up
    value = f"canc_fit_held(({bits}) ^ {sign:#x}u, {origin:#x}u, {scale.dropped}u)"
    hold = f"canc_hold({arguments}, {value});"
    if page:
        on_page = f"canc_read_field(&fields[{len(pieces)}], data) - {page.first}u <= {page.last - page.first}u"
        hold = block(f"if ({on_page})", [hold])
    return block(f"if (frame->length >= {length}u)", [f"static const canc_field fields[] = {{{tables}}};", hold])
