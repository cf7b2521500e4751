"""A report as JUnit XML, which CI servers display."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from canc.regression.report import Outcome
from canc_runtime.errors import CancError
from canc_runtime.files import replacing
from canc_runtime.text import decode

BUILD = "build"
_HEAD_BYTES = 4096
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def require_junit_or_absent(path: Path) -> None:
    """It is written even for a refused spec, whose inputs are unknown, so only its content shows that it can go."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and "<testsuite" not in decode(head):
            raise CancError(f"{path} exists and is not JUnit XML, so it is left alone; choose another name")


def write_junit(path: Path, spec: Path, outcomes: Sequence[Outcome], seconds: float) -> None:
    """An outcome of the kind BUILD is an error: the checks could not be made."""
    tags = [_tag(outcome) for outcome in outcomes]
    counts = {"failures": tags.count("failure"), "errors": tags.count("error"), "skipped": tags.count("skipped")}
    totals = {"tests": str(len(tags)), **{name: str(count) for name, count in counts.items()}}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", totals, name=_legal(str(spec)), time=f"{seconds:.3f}")
    for outcome, tag in zip(outcomes, tags, strict=True):
        group = ".".join(filter(None, (spec.stem, outcome.target, outcome.kind)))
        case = SubElement(suite, "testcase", classname=_legal(group), name=_legal(outcome.name))
        message = {} if outcome.passed else {"message": _legal(outcome.finding)}
        SubElement(case, tag, message).text = _legal("\n".join([outcome.finding, *outcome.details]))
    indent(root)
    with replacing(path) as file:
        file.write(tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _tag(outcome: Outcome) -> str:
    if outcome.kind == BUILD:
        return "error"
    return {"pass": "system-out", "FAIL": "failure", "skip": "skipped"}[outcome.status]


def _legal(text: str) -> str:
    """XML 1.0 cannot hold these characters, even as references."""
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)
