"""From syntax to validated arguments, with each of pydantic's complaints put where it belongs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from canc.language.arguments import DIMENSIONS, AlreadyReported, Arguments, Mistake, Quantity, Word, as_written
from canc.language.operator import Operator, Scope, operators
from canspec import syntax
from canspec.diagnostics import Diagnostic, suggest

Bound = TypeVar("Bound", bound=Arguments)

_KINDS = {
    "int_type": ("a whole number with no unit", "50"),
    "float_type": ("a number with no unit", "0.5"),
    "string_type": ("a string", '"text"'),
    "bool_type": ("true or false", "true"),
    "list_type": ("a list", "[a, b]"),
}


class Binder:
    """Collects diagnostics. Its methods raise AlreadyReported for a value that they could not build."""

    def __init__(self, scope: Scope, diagnostics: list[Diagnostic]) -> None:
        self.scope, self.diagnostics = scope, diagnostics

    def report(self, span: syntax.Span, cause: str, suggestion: str) -> AlreadyReported:
        self.diagnostics.append(Diagnostic(span, cause, suggestion))
        return AlreadyReported()

    @contextmanager
    def at(self, span: syntax.Span) -> Iterator[None]:
        """Report a Mistake from inside the block at `span`."""
        try:
            yield
        except Mistake as mistake:
            raise self.report(span, mistake.cause, mistake.suggestion) from None

    def value(self, node: syntax.Value) -> Any:
        match node:
            case syntax.Number():
                return Quantity(node.value, node.unit) if node.unit else node.value
            case syntax.Text():
                return node.text
            case syntax.Name():
                return {"true": True, "false": False}.get(node.text, Word(node.text))
            case syntax.List():
                return [self._value_or_failure(item) for item in node.items]
            case syntax.Call():
                return self.operator(node)
            case syntax.Pipeline():
                raise self.report(node.span, "a pipeline cannot stand here", "declare it above and use its name")

    def operator(self, call: syntax.Call, role: type[Operator] = Operator) -> Operator:
        name = call.name.text
        if name not in operators():
            hint = (
                f"write `{name}` without parentheses" if name in self.scope.declared else suggest(name, operators(role))
            )
            raise self.report(call.name.span, f"there is no operator `{name}`", hint)
        return self.bind(operators()[name], call.name, call.arguments)

    def bind(self, model: type[Bound], owner: syntax.Name, arguments: Sequence[syntax.Value | syntax.Setting]) -> Bound:
        before = len(self.diagnostics)
        nodes = self.by_name(list(model.fields_by_name()), owner, arguments)
        misnamed = len(self.diagnostics) > before
        values = {name: self._value_or_failure(node) for name, node in nodes.items()}
        try:
            bound = model.model_validate(values, context=self.scope)
        except ValidationError as errors:
            for error in errors.errors():
                # A misspelt or unparsed setting may be the one that seems to be missing.
                if not (error["type"] == "missing" and (misnamed or error["loc"][0] in self.scope.broken)):
                    self._explain(error, owner, nodes)
            raise AlreadyReported from None
        if len(self.diagnostics) > before:
            raise AlreadyReported
        return bound

    def _value_or_failure(self, node: syntax.Value) -> Any:
        try:
            return self.value(node)
        except AlreadyReported as failure:
            return failure

    def by_name(
        self, fields: list[str], owner: syntax.Name, arguments: Sequence[syntax.Value | syntax.Setting]
    ) -> dict[str, syntax.Value]:
        nodes: dict[str, syntax.Value] = {}
        named = False
        for position, argument in enumerate(arguments):
            if isinstance(argument, syntax.Setting):
                name, named = argument.name.text, True
                if name not in fields:
                    self.report(argument.name.span, f"`{owner}` has no `{name}`", suggest(name, fields))
                elif name in nodes:
                    self.report(argument.name.span, f"`{name}` is given twice", "remove one of them")
                else:
                    nodes[name] = argument.value
            elif named:
                self.report(argument.span, "an argument without a name follows a named one", "write `name = value`")
            elif position >= len(fields):
                hint = f"it takes {', '.join(fields)}" if fields else "it takes none"
                self.report(argument.span, f"`{owner}` has too many arguments", hint)
            else:
                nodes[fields[position]] = argument
        return nodes

    def _explain(self, error: ErrorDetails, owner: syntax.Name, nodes: dict[str, syntax.Value]) -> None:
        name, *inside = error["loc"] or ("",)
        node: syntax.Value = nodes.get(str(name), owner)
        for index in inside:
            if isinstance(node, syntax.List) and isinstance(index, int):
                node = node.items[index]
        context, kind = error.get("ctx", {}), error["type"]
        raised = context.get("error")
        if isinstance(raised, AlreadyReported) or isinstance(error["input"], AlreadyReported):
            return
        if isinstance(raised, Mistake):
            self.report(node.span, raised.cause, raised.suggestion)
        elif kind == "missing":
            self.report(owner.span, f"`{owner}` needs `{name}`", f"add `{name} = ...`")
        elif kind == "literal_error":
            choices = re.findall(r"\w+", context["expected"].replace(" or ", ", "))
            self.report(node.span, f"`{node}` is not a choice for `{name}`", suggest(str(node).strip('"'), choices))
        elif kind in _KINDS:
            self.report(node.span, f"`{name}` must be {_KINDS[kind][0]}", f"write it like `{_KINDS[kind][1]}`")
        elif kind == "too_short":
            self.report(node.span, f"`{name}` cannot be empty", "add an item")
        else:
            self.report(node.span, f"`{as_written(node)}` is out of range for `{name}`", _range_hint(error, node))


def _range_hint(error: ErrorDetails, node: syntax.Value) -> str:
    """pydantic's own sentence, with its bound in the unit that the user wrote."""
    hint, bounds = error["msg"].replace("Input", "it"), list(error.get("ctx", {}).values())
    if isinstance(node, syntax.Number) and node.unit and len(bounds) == 1 and isinstance(bounds[0], int | float):
        for dimension in DIMENSIONS:
            if factor := dimension.worth(node.unit):
                return f"{hint.rpartition(' ')[0]} {as_written(replace(node, value=float(f'{bounds[0] / factor:g}')))}"
    return hint
