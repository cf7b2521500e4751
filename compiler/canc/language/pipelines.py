"""Checking a declaration: each step must take what the one before it gives."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from canc.language.arguments import AlreadyReported, Word
from canc.language.binding import Binder
from canc.language.data_kinds import require_suited
from canc.language.operator import Learner, Pipeline, Step, operators
from canc.language.types import Attacks, Features, Findings, Scores, Traffic, Type, Values
from canspec import syntax
from canspec.diagnostics import suggest

MAX_DECLARATIONS = 200


class DeclarationKind(NamedTuple):
    meaning: str
    gives: tuple[type[Type], ...]
    hint: str


DECLARATIONS = {
    "detector": DeclarationKind(
        "A stage for the cascade: rules, or a pipeline that ends in a learner.",
        (Findings, Scores, Values),
        "end it with `profile()` or a learner such as `xgboost()`",
    ),
    "encoding": DeclarationKind(
        "Steps from frames to features, which other pipelines can start with.",
        (Features,),
        "start it with an encoder such as `fields([id, payload])`, and use no learner",
    ),
    "generator": DeclarationKind(
        "Labelled attack traffic, for a learner's `augment` and for validation.",
        (Attacks,),
        "use a generator such as `inject([flood, spoof])`",
    ),
}


def check_declaration(declaration: syntax.Declaration, binder: Binder) -> None:
    """Add the declaration to the binder's scope, or mark its name as broken."""
    name, scope = declaration.name, binder.scope
    try:
        if name.text not in scope.later:
            raise binder.report(name.span, f"`{name}` is declared twice", "rename one of them")
        scope.later.remove(name.text)
        pipeline = _check_pipeline(declaration, binder)
        if not re.fullmatch(r"[A-Za-z]\w{0,30}", name.text) or name.text in ("true", "false"):
            hint = "use a letter and then up to 30 letters, digits or underscores"
            raise binder.report(name.span, f"`{name}` cannot be a name in C", hint)
        if re.match(r"canc($|_)", name.text):
            raise binder.report(name.span, f"`{name}` would clash with the names in canc's own C", "rename it")
        if len(scope.declared) == MAX_DECLARATIONS:
            raise binder.report(name.span, f"a spec holds at most {MAX_DECLARATIONS} declarations", "remove some")
        scope.declared[name.text] = pipeline
    except AlreadyReported:
        scope.broken.add(name.text)


def _check_pipeline(declaration: syntax.Declaration, binder: Binder) -> Pipeline:
    kind, value = declaration.kind, declaration.value
    if kind.text not in DECLARATIONS:
        binder.report(kind.span, f"a spec cannot declare a `{kind}`", suggest(kind.text, DECLARATIONS))
    nodes = value.steps if isinstance(value, syntax.Pipeline) else (value,)
    placed: dict[syntax.Span, tuple[Step, ...]] = {}
    for node in nodes:
        with suppress(AlreadyReported):
            placed[node.span] = _steps(node, binder)
    if kind.text not in DECLARATIONS:
        raise AlreadyReported
    sound = takewhile(lambda node: node.span in placed, nodes)
    types = _follow_types([(node, placed[node.span]) for node in sound], kind.text, binder)
    if len(placed) < len(nodes):
        raise AlreadyReported
    _, wanted, hint = DECLARATIONS[kind.text]
    if not isinstance(types[-1], wanted):
        raise binder.report(nodes[-1].span, f"this {kind} ends in {types[-1].noun}", hint)
    all_steps = tuple(step for steps in placed.values() for step in steps)
    if isinstance(last := all_steps[-1], Learner) and last.learns != "classes":
        for step in (step for step in all_steps if step.needs_classifier):
            cause = f"`{step.keyword}` needs a classifier after it, and `{last.keyword}` learns no classes"
            raise binder.report(nodes[-1].span, cause, f"remove `{step.keyword}`")
    return Pipeline(kind.text, declaration.name.text, all_steps, tuple(types))


def _follow_types(placed: list[tuple[syntax.Value, tuple[Step, ...]]], kind: str, binder: Binder) -> list[Type]:
    """What each step gives."""
    types: list[Type] = [Traffic()]
    previous = None
    for node, steps in placed:
        for step in steps:
            if not isinstance(types[-1], step.takes):
                cause = f"`{step.keyword}` takes {step.takes.noun}, and here it gets {types[-1].noun}"
                raise binder.report(node.span, cause, _bridge(types[-1], step))
            if step.follows not in (None, previous):
                cause = f"`{step.keyword}` must come straight after `{step.follows}`"
                raise binder.report(node.span, cause, f"write `{step.follows}(...) |> {step.keyword}(...)`")
            previous = step.keyword
            with binder.at(node.span):
                types.append(step.result(types[-1]))
                if binder.scope.data and kind != "generator":
                    require_suited(step, types[-1], binder.scope.data)
        binder.scope.step_types[node.span] = types[-1]
        if layers := steps[-1].layer_types(types[-2]):
            binder.scope.step_types.update(zip(_layer_spans(node, steps[-1], binder), layers, strict=True))
    return types[1:]


def _layer_spans(node: syntax.Value, step: Step, binder: Binder) -> list[syntax.Span]:
    assert isinstance(node, syntax.Call)
    layers = binder.by_name(list(step.fields_by_name()), node.name, node.arguments)["layers"]
    return [layer.span for layer in (layers.items if isinstance(layers, syntax.List) else [layers])]


def _steps(node: syntax.Value, binder: Binder) -> tuple[Step, ...]:
    scope = binder.scope
    if isinstance(node, syntax.Name):
        if node.text in operators(Step) and node.text not in {*scope.declared, *scope.broken, *scope.later}:
            raise binder.report(node.span, f"`{node}` is an operator", f"write `{node}()`")
        with binder.at(node.span):
            return scope.find(Word(node.text), (Features,), "an encoding").steps
    step = binder.operator(node, Step) if isinstance(node, syntax.Call) else None
    if not isinstance(step, Step):
        raise binder.report(node.span, "this cannot be a step of a pipeline", suggest("", operators(Step)))
    return (step,)


def _bridge(given: Type, step: Step) -> str:
    if isinstance(given, Traffic):
        return "put an encoder in front, such as `fields([id, payload]) |>`"
    if step.takes is Traffic:
        return f"`{step.keyword}` must come first in its pipeline"
    return f"nothing can follow a step that gives {given.noun}"
