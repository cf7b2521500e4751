"""The plausibility stage's tables and call in C. The rules themselves are in canc_plausibility.h."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from canc.emit.c_text import block, c_struct, lines
from canc.emit.fields import DECLARE_DATA, c_field
from canc.plausibility.model import Freeze, Plausibility, Relation, Signal, Source

RESTS = 3  # the length of canc_signal.rests
_NO_LIMIT = 2**31 - 1
_COUNT, _WEIGHT = 1 << 8, 1 << 16
_LONGEST_HOLD_TURNS = 60_000
_WAIT = 50_000
_PAUSE, _SHORTEST_PAUSE = 120_000, 2
_PATIENCE, _MOST_FRAMES = 900_000, 10_000
_NO_READING = "UINT32_MAX"


class PlausibilityCode:
    header = "canc_plausibility.h"

    def __init__(self, model: Plausibility, stage: str, prefix: str) -> None:
        self._model, self._stage, self._symbol = model, stage, f"{prefix}_{stage}"
        self._signals = model.signals
        self._places = {signal.name: place for place, signal in enumerate(self._signals)}
        self._sources = {signal.name: place for place, source in enumerate(model.sources) for signal in source.signals}

    def members(self) -> dict[str, str]:
        return self._arrays()

    def _arrays(self) -> dict[str, str]:
        arrays = {
            "arrivals": ("canc_arrival", len(self._model.sources)),
            "tracks": ("canc_track", len(self._signals)),
            "stillnesses": ("canc_stillness", sum(len(signal.freezes) for signal in self._signals)),
            "agreements": ("canc_agreement", sum(len(signal.relations) for signal in self._signals)),
        }
        arrays["stirs"] = ("canc_stirs", 1)
        stage = self._stage
        return {f"{stage}_{name}": f"{kind} {stage}_{name}[{max(size, 1)}]" for name, (kind, size) in arrays.items()}

    def definitions(self) -> str:
        model, symbol = self._model, self._symbol
        if not model.sources:
            return ""
        sources: list[str] = []
        signals: list[str] = []
        freezes: list[str] = []
        relations: list[str] = []
        first_freeze_detail = len(self._signals) + 1
        first_relation_detail = first_freeze_detail + sum(len(signal.freezes) for signal in self._signals)
        beat_details = itertools.count(first_relation_detail + sum(len(signal.relations) for signal in self._signals))
        for source in model.sources:
            sources.append(_source(source, len(signals), len(relations)))
            for signal in source.signals:
                signals.append(_signal(signal, source, len(freezes), next(beat_details) if signal.beat else 0))
                for freeze in signal.freezes:
                    freezes.append(self._freeze(freeze, first_freeze_detail + len(freezes)))
                for relation in signal.relations:
                    relations.append(self._relation(relation, signal, source, first_relation_detail + len(relations)))
        slots = {source.slot for source in model.sources}
        follows = ", ".join(str(int(slot in slots)) for slot in range(model.slots))
        tables = {"source": sources, "signal": signals, "freeze": freezes, "relation": relations}
        return "\n".join(
            [
                f"static const bool {symbol}_follows[] = {{{follows}}};\n",
                *(
                    f"static const canc_{kind} {symbol}_{kind}s[{max(len(rows), 1)}]"
                    + (f" = {{\n{lines(f'{row},' for row in rows)}\n}};\n" if rows else ";\n")
                    for kind, rows in tables.items()
                ),
                f"static const canc_plausibility {symbol}_model = {{"
                f"{', '.join(f'{symbol}_{kind}s' for kind in tables)}, {model.hold}u}};\n",
                self._check_function(),
            ]
        )

    def observe(self, stage_constant: str) -> list[str]:
        stage, symbol, profile = self._stage, self._symbol, f"{self._model.profile}_finding"
        if not self._model.sources:
            return []
        arrays = ", ".join(f"state->{member}" for member in self._arrays())
        check = [
            "canc_finding judged;",  # apart, so that for all other frames the finding can stay in registers
            f"canc_finding_start(&judged, {stage_constant});",
            f"const canc_scene scene = {{&{symbol}_model, {arrays},\n    &judged, (uint32_t)frame->time_us}};",
            f"{symbol}_check(&scene, frame, {profile}.slot, !{profile}.settling && {profile}.blames_back == 0u);",
            block("if (CANC_RARELY(judged.alert.rule != CANC_RULE_NONE))", [f"{stage}_finding.alert = judged.alert;"]),
        ]
        return [block(f"if ({profile}.accepted && {symbol}_follows[{profile}.slot])", check)]

    def poll(self, stage_constant: str) -> None:
        return None

    def _check_function(self) -> str:
        cases = []
        for slot, sources in itertools.groupby(enumerate(self._model.sources), lambda item: item[1].slot):
            calls = [self._source_calls(place, source) for place, source in sources]
            cases.append(f"case {slot}u:\n{lines([*calls, 'break;'])}")
        body = [
            *DECLARE_DATA,
            "canc_track *const tracks = scene->tracks;",
            block("switch (slot)", [*cases, "default: break;"]),
        ]
        parameters = "const canc_scene *scene, const canc_frame *frame, uint32_t slot, bool trusted"
        return block(f"static void {self._symbol}_check({parameters})", body) + "\n"

    def _source_calls(self, place: int, source: Source) -> str:
        row, arrival = f"&{self._symbol}_sources[{place}]", f"&scene->arrivals[{place}]"
        places = (self._places[signal.name] for signal in source.signals)
        follows = [f"canc_follow(scene, {row}, &{self._symbol}_signals[{n}], &tracks[{n}], data);" for n in places]
        return block(
            f"if (canc_holds({row}, frame, data) &&\n    canc_arrive(scene, {row}, {arrival}, data, trusted))",
            [*follows, f"canc_conclude(scene, {row}, {arrival});"],
        )

    def _freeze(self, freeze: Freeze, detail: int) -> str:
        return c_struct(
            limit=_limit(freeze.limit),
            witness=self._places[freeze.witness],
            detail=detail,
            measure=f"CANC_{freeze.measure.upper()}",
        )

    def _relation(self, relation: Relation, signal: Signal, source: Source, detail: int) -> str:
        integral = relation.integral_from is not None
        scale = _WEIGHT * (2**20 / 1e6 if integral else 1)
        terms = (
            f"{{{round(weight * scale)}, {self._places[name]}, {self._sources[name]}}}"
            for name, weight in relation.weights.items()
        )
        turns = math.ceil(self._model.hold / (source.period * source.frames_a_turn))
        return c_struct(
            terms=f"{{{', '.join(terms)}}}",
            floor=math.ceil(relation.floor * _COUNT),
            limit=_limit(relation.limit * _COUNT),
            zero=relation.integral_from or 0,
            signal=self._places[signal.name],
            detail=detail,
            hold=min(turns + relation.patience, _LONGEST_HOLD_TURNS),
            held=int(relation.held),
            term_count=len(relation.weights),
            memory=relation.memory,
            calming=relation.calming,
            patience=relation.patience,
            integral=int(integral),
        )


def _source(source: Source, first_signal: int, first_relation: int) -> str:
    page = source.page
    return c_struct(
        page=c_field(page.field, source.length) if page else "{0u, 0, 0, 0}",
        first_page=page.first if page else 0,
        more_pages=page.last - page.first if page else 0,
        longest_gap=source.longest_gap,
        wait=source.period * 3 // 2 + _WAIT,
        first_signal=first_signal,
        signals=len(source.signals),
        first_relation=first_relation,
        relations=sum(len(signal.relations) for signal in source.signals),
        length=source.length,
        frames_a_turn=source.frames_a_turn,
    )


def _signal(signal: Signal, source: Source, first_freeze: int, beat_detail: int) -> str:
    field = signal.field
    jump, lone_jump = (_limit(check.limit if check else 0) for check in (signal.jump, signal.lone_jump))
    uncalibrated = any(check and not check.limit for check in (signal.jump, signal.lone_jump))
    rests = [*map(str, signal.rests), *[_NO_READING] * RESTS][:RESTS]
    return c_struct(
        field=c_field(replace(field, bits=field.bits + signal.spare_bits), source.length),
        sign=-field.lowest,
        low=signal.low,
        high=signal.high,
        rests=f"{{{', '.join(rests)}}}",
        notable=0 if uncalibrated else min(signal.stir, jump, lone_jump),
        stir=signal.stir,
        jump=jump,
        lone_jump=lone_jump,
        slew=signal.slew,
        pause=min(max(_PAUSE // source.period, _SHORTEST_PAUSE), _MOST_FRAMES),
        patience=min(_PATIENCE // source.period, _MOST_FRAMES),
        beat=signal.beat.frames if signal.beat else 0,
        beat_slack=min(_limit(signal.beat.limit), signal.beat.frames) if signal.beat else 0,
        beat_detail=beat_detail,
        first_freeze=first_freeze,
        freezes=len(signal.freezes),
        unused_bits=32 - field.bits,
        wraps=int(signal.wraps),
        circles=int(signal.circles),
        snaps=int(signal.snaps),
    )


def _limit(value: float) -> int:
    """A check that has not been calibrated has a limit of 0, and never fires."""
    return min(math.ceil(value), _NO_LIMIT) or _NO_LIMIT
