"""The operator reference and the TextMate grammar, against the language that they describe."""

import json
import re
from pathlib import Path

import pytest
from operator_page import ENTRIES, PAGE, page

from canc.language.arguments import UNITS, AlreadyReported
from canc.language.binding import Binder
from canc.language.block_kinds import BLOCKS
from canc.language.cascade import RULE_TESTS
from canc.language.checker import analyse
from canc.language.operator import Scope, operators
from canc.language.pipelines import DECLARATIONS
from canc.language.reference import operator_entries
from canspec.parser import parse_value

EXTENSION = Path(__file__).parent.parent / "editors/vscode"


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python tests/operator_page.py`"


def test_everything_has_a_description():
    assert [entry.name for entry in ENTRIES if not entry.doc] == []
    assert [(entry.name, each.name) for entry in ENTRIES for each in entry.arguments if not each.meaning] == []


def bind(text):
    return Binder(Scope(Path()), []).operator(parse_value(text))


def test_writing_out_the_stated_defaults_changes_nothing():
    needed = {"layers": "relu", "names": "id", "kinds": "flood", "members": "forest", "duration": "1 s"}
    for name in operators().keys() - {"frames", "table", "plausibility", "residuals", "service", "lightgbm"}:
        arguments = operator_entries()[name].arguments
        given = [
            f"{each.name} = {needed.get(each.name, '1' if name != 'window' else '2')}"
            for each in arguments
            if each.required
        ]
        defaults = [str(each) for each in arguments if each.default]
        if defaults:
            assert bind(f"{name}({', '.join(given + defaults)})") == bind(f"{name}({', '.join(given)})")


def test_the_stated_limits_are_the_checkers():
    (period,) = (each for each in operator_entries()["signals"].arguments if each.name == "period")
    assert period.accepts == "a duration; 1 ms to 1 min"
    assert [bind(f"signals(1, {within})").period for within in ("1 ms", "1 min")] == [1000, 60_000_000]
    for beyond in ("999 us", "61 s"):
        with pytest.raises(AlreadyReported):
            bind(f"signals(1, {beyond})")


def test_an_unsound_spec_still_has_the_types_of_its_sound_parts():
    found = analyse(Path("unsaved"), "canspec 1\nencoding a = fields(id)\ndetector b = a |> window(4) |> forst()\n(")
    assert (len(found.diagnostics), list(found.declared)) == (2, ["a"])
    assert [str(each) for each in found.step_types.values()] == ["features[2]", "features[2]", "features[4, 2]"]


def test_each_layer_has_its_shape():
    line = "detector a = fields(id) |> window(4) |> classify(epochs = 1, layers = [dense(3), lstm(5), relu])"
    types = analyse(Path("unsaved"), f"canspec 1\n{line}").step_types
    shapes = {line[span.column - 1 : span.end_column - 1]: getattr(each, "shape", None) for span, each in types.items()}
    assert [shapes[layer] for layer in ("dense(3)", "lstm(5)", "relu")] == [(4, 3), (5,), (5,)]


def test_the_textmate_grammar_has_the_languages_keywords_and_units():
    (grammar,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    rules = json.loads((EXTENSION / grammar["path"]).read_text())["repository"]

    def words(rule):
        groups = re.findall(r"\(((?:[A-Za-z/%]+\|)+[A-Za-z/%]+)\)", rules[rule]["match"].replace(r"\s*", ""))
        return {word for group in groups for word in group.split("|")}

    assert words("declaration") == set(DECLARATIONS)
    assert words("block") == {*BLOCKS, "signature"}
    assert words("rule") == {*RULE_TESTS, *RULE_TESTS.values(), "score"}
    assert words("number") == set(UNITS)
    assert [re.match(rules["number"]["match"], f"1.5 {unit},")[2] for unit in UNITS] == list(UNITS)
