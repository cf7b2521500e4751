import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canc
from canspec.parser import parse

ROOT = Path(__file__).parent.parent
QUICKSTART = ROOT / "specs/quickstart.canspec"
DATA = "data { train = simulate(10 s) }\n"
RULES = "detector rules = profile()\n"
TREES = "detector trees = fields(id) |> xgboost()\n"


def mistakes(path):
    with pytest.raises(canc.SpecError) as error:
        canc.check(path)
    return error.value.diagnostics


# @ marks where the diagnostic must point.
@pytest.mark.parametrize(
    ("body", "cause", "suggestion"),
    [
        ("detector a = @profil()", "no operator `profil`", "did you mean `profile`"),
        ("detector a = @profile", "is an operator", "write `profile()`"),
        ("@detecter a = profile()", "cannot declare", "did you mean `detector`"),
        ("detector a = fields([id, @paylod]) |> forest()", "not a choice", "did you mean `payload`"),
        ("detector a = fields(id) |> xgboost(@round = 5)", "has no `round`", "did you mean `rounds`"),
        ("detector a = fields(id) |> xgboost(rounds = @0)", "out of range", "greater than or equal to 1"),
        ("detector a = fields(id) |> xgboost(rounds = @5 ms)", "whole number", "50"),
        ('detector a = fields(id) |> xgboost(rounds = @"5")', "whole number", "50"),
        ("detector a = fields(id) |> xgboost(5, @rounds = 5)", "given twice", "remove"),
        ("detector a = fields(id) |> minmax(@1) |> forest()", "too many arguments", "takes none"),
        ("detector a = @xgboost()", "takes features, and here it gets frames", "put an encoder in front"),
        ("detector a = fields(id) |> @profile()", "takes frames", "must come first"),
        ("detector a = fields(id) |> @minmax()", "ends in features", "a learner"),
        ("detector a = fields(id) |> classify([@dense])", "needs `units`", "dense(units = ...)"),
        ("detector a = fields(id) |> classify([@rellu])", "must be a layer", "did you mean `relu`"),
        ("detector a = fields(id) |> classify([dense(@0)])", "out of range", "1"),
        ("detector a = residuals(@rules) |> forest()\n" + RULES, "before it is declared", "move"),
        (RULES + "detector a = fields(id) |> forest(augment = [@rules])", "a generator is needed", "declare"),
        (RULES + "detector @rules = profile()", "declared twice", "rename"),
        ("detector @my-rules = profile()", "cannot be a name in C", "underscores"),
        (RULES + "cascade { @rule: alert if broken }", "nothing is called", "did you mean `rules`"),
        (RULES + "cascade { rules: alert if @score > 0.5 }", "set of rules", "rules: alert if broken"),
        (RULES + "@cascade { rules: pass if clean }", "never alert", "add a line"),
        (TREES + "cascade { trees: alert if @broken }", "is a model", "score > auto"),
        (TREES + "cascade { trees: alert if score > @90 }", "between 0 and 1", "auto"),
        (RULES + "target @cortex-m8 { }", "no target", "did you mean `cortex-m7`"),
        (RULES + "target cortex-m7 { flash = @128 }", "needs a unit", "64 KiB"),
        (RULES + "target cortex-m7 { flash = @128 ms }", "not a unit of a size", "KiB"),
        (RULES + "target cortex-m7 { flash = @128 kibs }", "not a unit of a size", "did you mean `KiB`"),
        (RULES + "alarm { false_alarms = @1 }", "needs a unit", "1/h"),
        (RULES + "expect { @recal >= 0.9 }", "does not measure", "did you mean `recall`"),
        (RULES + "expect { recall >= @95 }", "between 0 and 1", "%"),
        (RULES + 'build { prefix = @"a; system()" }', "cannot start the names", "letters"),
        (RULES + "@expects { }", "no `expects` block", "did you mean `expect`"),
        ("detector a = fields(@[id) |> forest()", "never closed", "`]`"),
        (RULES + "alarm @{ false_alarms = 1/h", "never closed", "`}`"),
        (RULES + "build { prefix = @'a' }", "cannot start with", "double quotes"),
    ],
)
def test_a_mistake_is_placed_and_explained(write_spec, body, cause, suggestion):
    before = f"canspec 1\n{DATA}{body}".partition("@")[0].split("\n")
    (mistake,) = mistakes(write_spec(DATA + body.replace("@", "")))
    assert (mistake.span.line, mistake.span.column) == (len(before), len(before[-1]) + 1)
    assert cause in mistake.cause
    assert suggestion in mistake.suggestion


def test_all_mistakes_come_at_once_without_echoes(write_spec, command):
    spec = write_spec(
        'data { train = "absent/*.log" }\n'
        "detector a = fields([id] |> forest()\n"
        "detector b = fields(id) |> xgbost(rounds = 5)\n"
        "detector c = fields(id) |> forest(trees = -1, depth = 2.5)\n"
        "cascade { a: alert if score > auto, b: alert if score > auto }"
    )
    printed = command("check", spec, status=2).err
    assert re.findall(r"test\.canspec:(\d+):\d+: error", printed) == ["2", "3", "4", "5", "5"]
    assert " 4 | detector b = fields(id) |> xgbost(rounds = 5)\n   |                            ^^^^^^\n" in printed


def test_one_file_cannot_be_in_two_splits(write_spec, tmp_path):
    (tmp_path / "a.log").touch()
    (tmp_path / "b.log").symlink_to("a.log")
    (mistake,) = mistakes(write_spec('data { train = "a.log", test = "b.log" }\n' + RULES))
    assert "both `train` and `test`" in mistake.cause


def test_a_newer_language_is_refused_without_other_complaints(tmp_path):
    (tmp_path / "a.canspec").write_text("canspec 2\nnovelty { }")
    (mistake,) = mistakes(tmp_path / "a.canspec")
    assert mistake.suggestion == "upgrade canc"


def test_units_and_number_spellings(write_spec):
    body = (
        "target cortex-m7 { flash = 1.5 MiB, ram = 0x10 kB, step_instructions = 5_000 }\nalarm { false_alarms = 2/min }"
    )
    spec = canc.check(write_spec(DATA + RULES + body))
    budget = spec.budgets["cortex-m7"]
    assert (budget.flash, budget.ram, budget.step_instructions) == (1572864, 16000, 5000)
    assert spec.alarm.false_alarms == 120


names = st.from_regex(r"[a-z][a-z0-9_]{0,5}", fullmatch=True).filter(lambda name: name != "if")
atoms = st.one_of(
    names,
    st.text(st.characters(exclude_characters="\n"), max_size=8).map(lambda text: '"' + text.replace('"', '""') + '"'),
    st.builds("{}{}".format, st.integers(-(10**9), 10**9), st.sampled_from(["", " ms", "%", "/h"])),
)
terms = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]"),
        st.builds(
            lambda name, items: f"{name}({', '.join(items)})",
            names,
            st.lists(inner | st.builds("{} = {}".format, names, inner), max_size=3),
        ),
    ),
    max_leaves=8,
)
pipelines = st.lists(terms, min_size=1, max_size=3).map(" |> ".join)
entries = st.one_of(
    st.builds("  {} = {}\n".format, names, pipelines),
    st.builds("  {} >= {}\n".format, terms, terms),
    st.builds("  {}: {} if {}\n".format, names, names, names),
)
items = st.builds("{} {} = {}".format, names, names, pipelines) | st.builds(
    lambda name, body: f"{name} {{\n{''.join(body)}}}", names, st.lists(entries, max_size=3)
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(items, max_size=4).map("\n".join))
def test_generated_programs_print_back_unchanged(source):
    document, diagnostics = parse(source)
    assert (str(document), diagnostics) == (source, [])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_mangled_spec_checks_or_gets_diagnostics(tmp_path_factory, data):
    tokens = re.findall(r"\w+|\W", re.sub(r"#.*", "", QUICKSTART.read_text()))
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(tokens) - 1))
        replacement = st.sampled_from([*sorted(set(tokens)), '"', "1e999", "-1", "\0", "[" * 99])
        tokens[start : start + data.draw(st.integers(0, 3))] = data.draw(st.lists(replacement, max_size=2))
    path = tmp_path_factory.getbasetemp() / "mangled.canspec"
    path.write_text("".join(tokens))
    try:
        assert canc.check(path).stages
    except canc.SpecError as error:
        assert re.match(rf"{re.escape(str(path))}:\d+:\d+: error: ", str(error))  # noqa: PT017
