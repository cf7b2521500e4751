"""A detector's header, its body, and the harness around them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, runtime_checkable

from canc.cache import Arrays, cached
from canc.detector import Detector
from canc.emit.c_text import constants, lines, render
from canc.emit.profile import ProfileCode
from canc.emit.sources import Sources, runtime_file, with_runtime_headers
from canc.emit.step import StepCode
from canc.emit.updates import UpdatesCode
from canc.emit.window import WindowCode
from canc.language.cascade import Line
from canc.language.messages import ModeBlock
from canc.lower.goals import Goals
from canc.lower.lowered import LoweredModel
from canc.signatures.code import SignatureCode
from canc_targets.target import Target


def detector_sources(detector: Detector, target: Target, screens: bool = True, compact_trees: bool = False) -> Sources:
    """Neither option changes a verdict. Without `screens`, no time goes on proving that usual frames need no score."""
    return _Emitter(detector, target, screens, compact_trees).sources()


@functools.lru_cache(maxsize=32)
def _lower(
    model: bytes, name: str, target: Target, goals: Goals, quiet_below: float | None, compact_trees: bool
) -> LoweredModel:
    """Cached, because calibration compiles one model several times."""
    import onnx

    from canc.lower.model import lower_model

    goals = replace(goals, decision="quiet" if quiet_below else None, threshold=quiet_below or 0, remember=_remember)
    return lower_model(onnx.load_from_string(model), name, target, replace(goals, compact_trees=compact_trees))


def _remember(inputs: tuple[object, ...], compute: Callable[[], Arrays]) -> Arrays:
    return cached(inputs, compute, reuse=True)[0]


def _quiet_below(detector: Detector, stage: str) -> float | None:
    """Every line treats all the scores below this alike. A window's score is reported whatever it is."""
    thresholds = [line.threshold or 0 for line in detector.cascade if line.stage == stage]
    return None if detector.models[stage].window else min(thresholds, default=None)


@runtime_checkable
class _MindsLosses(Protocol):
    def lose(self) -> list[str]:
        """Statements for each report of an overrun or bus-off. They can read `state`, `bus` and `loss`."""


class _Emitter:
    def __init__(self, detector: Detector, target: Target, screens: bool, compact_trees: bool) -> None:
        self._detector = detector
        self._prefix = prefix = detector.prefix
        self._rule_stages = {
            stage: rules.code(stage, prefix, detector.buses) for stage, rules in detector.rule_stages.items()
        }
        columns = [*detector.trace, *(column for encoding in detector.encodings for column in encoding.columns)]
        for stage, code in self._rule_stages.items():
            if isinstance(code, ProfileCode):
                passes = any((line.stage, line.action) == (stage, "pass") for line in detector.cascade)
                code.gives_evidence = passes or any(f"{stage}_evidence" in column.expression for column in columns)
        self._models = {
            stage: _lower(
                model.onnx,
                f"{prefix}_{stage}_predict",
                target,
                model.goals,
                _quiet_below(detector, stage) if screens else None,
                compact_trees,
            )
            for stage, model in detector.models.items()
        }
        self._screens = [name for model in self._models.values() if (name := model.decision("screen"))]
        self._windows = {
            stage: WindowCode(stage, model, prefix, len(detector.buses))
            for stage, model in detector.models.items()
            if model.window
        }
        self._window_lines = [line for line in detector.cascade if line.stage in self._windows]
        self._stages = dict(zip(detector.stages, constants(prefix, "stage", detector.stages), strict=True))
        self._classes = dict(zip(detector.classes, constants(prefix, "class", detector.classes), strict=True))
        self._signatures = {stage: code for stage, code in self._rule_stages.items() if isinstance(code, SignatureCode)}
        self._updates = UpdatesCode(detector, self._rule_stages, self._stages) if detector.updates else None

    def sources(self) -> Sources:
        prefix = self._prefix
        owners = {member: stage for stage, members in self._members().items() for member in members if stage}
        sizes = [f"sizes[{n}] = sizeof(((CANC_STATE *)0)->{member});" for n, member in enumerate(owners, 1)]
        calls = [
            '#include "canc_harness.h"\n',
            f"void canc_state_sizes(uint32_t *sizes) {{\n{lines(['sizes[0] = sizeof(CANC_STATE);', *sizes])}\n}}\n",
        ]
        reports = [f"(state)->{stage}_window.reports_all = true" for stage in self._windows]
        files = {
            f"src/{prefix}.h": self._header(),
            f"src/{prefix}.c": self._body(),
            **{f"src/{prefix}_{stage}.c": model.source for stage, model in self._models.items()},
            "harness/canc_harness.h": render(
                "canc_harness.h",
                prefix=prefix,
                events_per_second=self._detector.events_per_second,
                trace_columns=self._detector.trace_width,
                report_windows=", ".join(reports) or "(void)0",
                exact_scores="(state)->wants_exact_scores = true" if self._screens else "(void)0",
                loads_packs=int(bool(self._updates)),
                last_shadow=" ||\n    ".join(self._shadow_events(paced=False)) or "false",
            ),
            "src/canc_idsm.h": runtime_file("canc_idsm.h"),
            "harness/canc_replay.c": runtime_file("canc_replay.c"),
            "harness/canc_calls.c": "\n".join(calls),
        }
        if self._updates:
            files["src/canc_store.h"] = runtime_file("canc_store.h")
        entry_points = [f"{prefix}_step", f"{prefix}_poll"]
        return Sources(prefix, with_runtime_headers(files), self._models, entry_points, owners, bool(self._updates))

    def _shadow_events(self, paced: bool) -> list[str]:
        codes = self._signatures.items()
        return [event for stage, code in codes for event in code.shadow_events(self._stages[stage], paced)]

    def _members(self) -> dict[str, dict[str, str]]:
        """The declarations in the state by name, under the stage that pays for them, or under "" for a trace's."""
        detector = self._detector
        members = {stage: code.members() for stage, code in self._rule_stages.items()}
        members |= {stage: dict(model.encoding.members) for stage, model in detector.models.items()}
        for stage, code in self._windows.items():
            members[stage] |= code.members()
        if self._updates:
            members[self._updates.stage] |= self._updates.members()
        members[""] = dict(detector.traced.members) if detector.traced else {}
        if detector.trace:
            members[""]["features"] = f"float features[{detector.trace_width}]"
        # Models that run one after another share their buffers. Step can interrupt poll, so each has a set.
        for start, stages in (("", [s for s in self._models if s not in self._windows]), ("poll_", [*self._windows])):
            if stages:
                models = [self._models[stage] for stage in stages]
                sizes = {
                    f"{start}features": max(math.prod(model.input_shape) for model in models),
                    f"{start}probabilities": max(math.prod(model.output_shape) for model in models),
                    f"{start}scratch": max(1, *(model.scratch_floats for model in models)),
                }
                hungriest = max(stages, key=lambda stage: self._models[stage].scratch_floats)
                members[hungriest] |= {name: f"float {name}[{size}]" for name, size in sizes.items()}
        return members

    def _header(self) -> str:
        detector, prefix = self._detector, self._prefix
        groups = {
            "canc_frame.bus": constants(prefix, "bus", detector.buses),
            "canc_verdict.label": self._classes.values(),
            "canc_verdict.stage": self._stages.values(),
            f"{prefix}_set_mode": constants(prefix, "mode", detector.interface["modes"]),
        }
        headers = {"canc_limiter.h", "canc_losses.h", *(code.header for code in self._rule_stages.values())}
        headers |= {encoding.header for encoding in detector.encodings if encoding.members or encoding.observe}
        headers |= {"canc_window.h" for _ in self._windows}
        headers |= {"canc_shadow.h" for _ in self._shadow_events(paced=True)}
        types, updates = [code.types() for code in self._signatures.values()], self._updates
        if updates:
            headers.add("canc_pack.h")
            types.append(updates.bank_type())
        members = [
            "canc_alarms alarms",
            f"canc_clock clocks[{len(detector.buses) + 1}]",
            *([updates.pointer()] if updates else []),
            *(["bool wants_exact_scores"] if self._screens else []),
            *(member for own in self._members().values() for name, member in own.items() if name != "banks"),
            "canc_limiter limiter",
            f"canc_losses losses[{len(detector.buses) + 1}]",
            *([updates.members()["banks"]] if updates else []),  # last, or the rest would lie past a short offset
        ]
        return render(
            "detector.h",
            prefix=prefix,
            guard=f"{prefix.upper()}_H",
            includes="\n".join(f'#include "{header}"' for header in sorted(headers)),
            constants="\n".join(
                f"/* {use} */\nenum {{\n{lines(f'{name} = {n},' for n, name in enumerate(names))}\n}};\n"
                for use, names in groups.items()
                if names
            ),
            types="\n".join(types),
            updates=updates.declarations() if updates else "",
            members=lines(f"{member};" for member in members),
            models="\n".join(
                f"/* The model of one stage, which {prefix}_{'poll' if stage in self._windows else 'step'} calls. */\n"
                f"void {model.name}(const float *input, float *output, float *scratch);"
                for stage, model in self._models.items()
            ),
        )

    def _body(self) -> str:
        detector = self._detector
        windows = {line.stage: self._windows[line.stage] for line in self._window_lines}
        step = StepCode(detector, self._rule_stages, self._models, windows, self._stages, self._classes).statements()
        alerting = [
            line.stage for line in detector.cascade if line.action == "alert" and line.stage in self._rule_stages
        ]
        polls = [self._rule_stages[stage].poll(self._stages[stage]) for stage in alerting]
        polls += [self._windows[line.stage].poll() for line in self._window_lines]
        admit = f"canc_admit(&state->limiter, {self._detector.events_per_second}u, out)"
        definitions = [f"uint32_t {name}(const float *input, float *output, float *scratch);" for name in self._screens]
        definitions += [code.definitions() for code in self._rule_stages.values()]
        definitions += map(self._judge, self._window_lines)
        definitions += [self._updates.definitions()] if self._updates else []
        events = [*(f"(({poll}) && {admit})" for poll in polls if poll), *self._shadow_events(paced=True)]
        step_head, matchers = self._step_functions()
        return render(
            "detector.c",
            step_head=step_head,
            matchers=matchers,
            prefix=self._prefix,
            buses=len(detector.buses),
            definitions="\n".join(definitions),
            step=lines(step),
            events_per_second=detector.events_per_second,
            allow_for_loss=lines(self._allow_for_loss()),
            modes=", ".join(["{0u, 0u}", *map(_mode, detector.modes.values())]),
            poll=" ||\n    ".join(events) or "false",
            start=f"\n{lines(self._updates.start())}" if self._updates else "",
        )

    def _step_functions(self) -> tuple[str, str]:
        """How the function with the cascade starts, and the functions of the signature stages, which go before it."""
        names = [*(f"{self._prefix}_{stage}_onward" for stage in self._signatures), f"{self._prefix}_step"]
        heads = [*(f"CANC_APART static canc_verdict {name}" for name in names[:-1]), f"canc_verdict {names[-1]}"]
        wrappers = zip(self._signatures.values(), names, heads[1:], strict=False)
        return heads[0], "".join(f"\n{code.ahead_of(inner, head)}" for code, inner, head in wrappers)

    def _allow_for_loss(self) -> list[str]:
        codes = [*self._rule_stages.values(), *(self._windows[line.stage] for line in self._window_lines)]
        statements = [statement for code in codes if isinstance(code, _MindsLosses) for statement in code.lose()]
        return ["(void)state;", "(void)bus;", "(void)loss;", *statements]

    def _judge(self, line: Line) -> str:
        stage = line.stage
        labels = [self._classes[name] for name in self._detector.models[stage].classes]
        return self._windows[stage].definitions(line, self._stages[stage], labels, self._models[stage].name)


def _mode(mode: ModeBlock) -> str:
    waived = " | ".join(f"1u << CANC_RULE_{rule.upper()}" for rule in mode.waive) or "0u"
    return f"{{{waived}, {mode.longest or 0}u}}"
