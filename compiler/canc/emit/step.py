"""The body of a detector's step function: what every frame goes through, and then the cascade."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from canc.detector import Detector
from canc.emit.c_text import block
from canc.emit.profile import ProfileCode
from canc.emit.window import WindowCode, write_features
from canc.language.cascade import Line
from canc.lower.code.values import c_float
from canc.lower.lowered import LoweredModel
from canc.rule_stage import StageCode
from canc.signatures.code import SignatureCode

_IF_ERROR_FRAME = "if ((frame->flags & CANC_ERROR) != 0u) {\n  return verdict; /* it has no ID to score */\n}"


@dataclass(frozen=True)
class StepCode:
    detector: Detector
    rule_stages: dict[str, StageCode]
    models: dict[str, LoweredModel]
    windows: dict[str, WindowCode]  # of the window models in the cascade
    stages: dict[str, str]  # each one's C constant
    classes: dict[str, str]

    def statements(self) -> list[str]:
        return [*self._observe(), *self._cascade()]

    def _observe(self) -> list[str]:
        detector, step = self.detector, []
        # Signatures are matched already. Read last, their result holds no register while the other stages work.
        for stage, code in sorted(self.rule_stages.items(), key=lambda entry: self._is_matcher(entry[0])):
            start = [f"canc_finding {stage}_finding;", f"canc_finding_start(&{stage}_finding, {self.stages[stage]});"]
            step += [*start, *code.observe(self.stages[stage])]
            step += [f"canc_apply_mode(&state->alarms, &{stage}_finding);"] if detector.modes else []
        if observe := [statement for encoding in detector.encodings for statement in encoding.observe]:
            step.append(_if("(frame->flags & CANC_ERROR) == 0u", observe))
        return step + write_features(detector.trace, "state->features")

    def _cascade(self) -> list[str]:
        """A frame joins a window unless an earlier line alerts on it. Rows that come by the clock always do."""
        step, owed = [], {}
        for stage, code in self.windows.items():
            step += ["", *code.fill()]
            if self.detector.models[stage].encoding.ready:
                step.append(code.keep())
            else:
                owed[stage] = code.keep()
        scored: set[str] = set()
        for line, unless in self._lines():
            if line.stage in self.windows:
                step += ["", f"/* {line} */", owed.pop(line.stage)] if line.stage in owed else []
                continue
            if line.stage in self.models and not scored:
                step += ["", _IF_ERROR_FRAME]
            step += ["", f"/* {line} */"]
            if line.stage in self.models and line.stage not in scored:
                step += self._score(line.stage)
                scored.add(line.stage)
            leave = [*(owed.values() if line.action == "pass" else ()), "return verdict;"]
            is_model = line.stage in self.models
            step.append(self._model_line(line, leave) if is_model else self._rule_line(line, leave, unless))
        return step

    def _is_matcher(self, stage: str) -> bool:
        return isinstance(self.rule_stages.get(stage), SignatureCode)

    def _lines(self) -> list[tuple[Line, str]]:
        """The cascade's lines in the order of their code, each with a further condition, if it has one.

        Rules that follow signatures go first and yield to them. The compiler then skips their test for a sound frame.
        """
        lines = [(line, "") for line in self.detector.cascade]
        for place, (first, second) in enumerate(itertools.pairwise(self.detector.cascade)):
            are_rules = second.stage in self.rule_stages and not self._is_matcher(second.stage)
            if self._is_matcher(first.stage) and are_rules and first.action == second.action == "alert":
                unless = f" && {first.stage}_finding.alert.rule == CANC_RULE_NONE"
                lines[place : place + 2] = (second, unless), (first, "")
        return lines

    def _score(self, stage: str) -> list[str]:
        model = self.detector.models[stage]
        labels = ", ".join(self.classes[name] for name in model.classes)
        arguments = "state->features, state->probabilities, state->scratch"
        score = "canc_attack_score(state->probabilities)"
        run = [f"{self.models[stage].name}({arguments});"]
        likeliest = f"canc_likeliest_attack(state->probabilities, {len(model.classes)}u)"
        if screen := self.models[stage].decision("screen"):
            exact = _if("state->wants_exact_scores", run)
            run = [exact, f"const bool {stage}_is_scored = state->wants_exact_scores || {screen}({arguments}) != 0u;"]
            score = f"{stage}_is_scored ? {score} : 0.0f"
            likeliest = f"{stage}_is_scored ? {likeliest} : 0u"
        return [
            *write_features(model.encoding.columns, "state->features"),
            *run,
            f"const float {stage}_score = {score};",
            f"verdict.score = {stage}_score;",
            f"static const uint8_t {stage}_labels[] = {{{labels}}};",
            f"const uint8_t {stage}_label = {stage}_labels[{likeliest}];",
        ]

    def _model_line(self, line: Line, leave: list[str]) -> str:
        assert line.threshold is not None
        stage, threshold = line.stage, c_float(line.threshold)
        decide = [f"verdict.stage = {self.stages[stage]};", f"verdict.score = {stage}_score;"]
        if line.action == "alert":
            decide += [
                f"verdict.label = {stage}_label;",
                f"const canc_alert alert = {{(int32_t)({stage}_score * 1e6f), {round(line.threshold * 1e6)}, "
                "CANC_RULE_SCORE, verdict.stage, verdict.label, 0u};",
                "canc_alarms_raise(&state->alarms, frame, &alert);",
            ]
        unless = " && !canc_is_waived(&state->alarms, CANC_RULE_SCORE)" if line.action == "alert" else ""
        return _if(f"{stage}_score {line.comparison} {threshold}{unless}", [*decide, *leave])

    def _rule_line(self, line: Line, leave: list[str], unless: str) -> str:
        finding, decided = f"{line.stage}_finding", f"verdict.stage = {self.stages[line.stage]};"
        if line.action == "pass":
            return _if(f"canc_is_clean(&{finding})", [decided, *leave])
        labels = ", ".join(self.classes[name] for name in self.detector.rule_stages[line.stage].classes())
        relabel = [f"static const uint8_t labels[] = {{{labels}}};", "alert.label = labels[alert.label];"]
        label = "alert.label" if labels else "CANC_ANOMALY"
        blame_this = [f"verdict.label = {label};", "verdict.score = 1.0f;", *leave]
        code = self.rule_stages[line.stage]
        body = [
            f"canc_alert alert = {finding}.alert;",  # a copy, so that the finding can stay in registers
            *(relabel if labels else []),
            *(code.raising() if isinstance(code, SignatureCode) else []),
            "canc_alarms_raise(&state->alarms, frame, &alert);",
            *([code.alerted()] if isinstance(code, ProfileCode) else []),
            decided,
            _if(f"{finding}.blames_back == 0u", blame_this),
            f"verdict.blames_back = {finding}.blames_back;",
        ]
        return _if(f"CANC_RARELY({finding}.alert.rule != CANC_RULE_NONE){unless}", body)


def _if(condition: str, body: list[str]) -> str:
    return block(f"if ({condition})", body)
