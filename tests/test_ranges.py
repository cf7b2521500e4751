"""Ranges and choices in a spec: checking them, their defaults, and putting values in their place."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canc
from canc.language.binding import Binder
from canc.language.operator import Scope
from canc.language.space import find_space
from canc_runtime.errors import Note
from canspec.parser import parse

DATA = "data { train = simulate(10 s) }\n"
RULES = "detector rules = profile()\n"


def trees(arguments):
    return f"{DATA}detector a = fields(id) |> xgboost({arguments})"


# @ marks where each diagnostic must point.
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (trees("depth = range(@0, 8)"), "`0` is out of range for `depth`"),
        (trees("depth = range(1, @100)"), "`100` is out of range"),
        (trees("depth = range(@1.5, @4.5)"), "whole number"),
        (trees("depth = range(8, @8)"), "must end above its start"),
        (trees("depth = @range(8)"), "both of its ends"),
        (trees("depth = range(1, 8, @stpe = 2)"), "did you mean `step`"),
        (trees("depth = range(1, 8, step = @0)"), "steps of 0"),
        (trees("depth = range(1, 8, step = @2, log = true)"), "both `step` and `log`"),
        (trees("depth = range(1, 8, @log)"), "write `log = true`"),
        (trees("depth = range(1, @1e999)"), "too large"),
        (trees("depth = range(1, @range(4, 8))"), "holds numbers"),
        (trees("depth = range(2, 8, step = 2, default = @5)"), "not a value of this range"),
        (trees("learning_rate = range(@0, 1.0, log = true)"), "start above 0"),
        (trees("depth = choice([2, 4, @deep])"), "whole number"),
        (trees("depth = choice([2, @2])"), "twice"),
        (trees("depth = @choice(2, 4)"), "one list"),
        (trees("depth = choice([2, range(4, @99)]), @round = 3"), "`99` is out of range"),
        (DATA + "detector a = profile(startup = range(1 ms, @2 kB))", "do not measure the same thing"),
        (DATA + "detector a = profile(startup = range(1 ms, @1 h))", "`1 h` is out of range"),
        (DATA + "detector a = profile(startup = range(@1 sec, 2 s))", "`sec` is not a unit"),
        (DATA + "detector a = fields(id) |> choice([forest(), @xgbost()])", "did you mean `xgboost`"),
        (DATA + "detector a = fields(id) |> choice([forest(), @minmax()])", "ends in"),
        (DATA + "detector a = choice([fields(id), profile()]) |> @forest()", "the choice on line 3 is `profile()`"),
        (trees("") + "\ncascade { a: alert if score > range(0.5, @1.0) }", "between 0 and 1"),
        (RULES + "data { train = simulate(@range(5 s, 9 s)) }", "cannot stand in `data`"),
        (DATA + RULES + "target cortex-m7 { ram = @range(1 kB, 2 kB) }", "cannot stand in `target`"),
        (DATA + RULES + "alarm { false_alarms = @choice([1/h, 9/h]) }", "cannot stand in `alarm`"),
        (DATA + RULES + "expect { recall >= @range(0.1, 0.9) }", "cannot stand in `expect`"),
        (DATA + RULES + "build { seed = @range(1, 9) }", "cannot stand in `build`"),
        (DATA + RULES + "generator g = inject(@choice([flood, drift]))", "easy to catch"),
    ],
)
def test_each_mistake_is_reported_once_at_its_place(write_spec, body, words):
    lines = enumerate(body.split("\n"), 2)
    places = [(n, len(line[:at].replace("@", "")) + 1) for n, line in lines for at, c in enumerate(line) if c == "@"]
    with pytest.raises(canc.SpecError) as error:
        canc.check(write_spec(body.replace("@", "")))
    assert [(mistake.span.line, mistake.span.column) for mistake in error.value.diagnostics] == places
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("written", "microseconds"),
    [
        ("range(100 ms, 2 s)", 1_050_000),
        ("range(10 ms, 1 s, log = true)", 100_000),
        ("range(1 s, 2 s, default = 1200 ms)", 1_200_000),
        ("range(0.1 s, 0.55 s, step = 0.2 s)", 300_000),
        ("choice([range(1 s, 3 s), 5 s])", 2_000_000),
    ],
)
def test_an_untuned_spec_takes_its_defaults_and_says_so(write_spec, written, microseconds):
    with pytest.warns(Note, match="until `canc tune` .* builds with a.startup = "):
        spec = canc.check(write_spec(f"{DATA}detector a = profile(startup = {written})"))
    assert spec.declared["a"].rules.startup == microseconds


def test_too_many_options_are_refused(write_spec):
    with pytest.raises(canc.SpecError, match="at most 256 options"):
        canc.check(write_spec(trees(f"rounds = choice({list(range(1, 300))})")))


# A value is its text with ranges, its text with the values put in by hand, and the settings that pick those.
def plain(text):
    return text, text, []


def joined(start, parts, between, end):
    return *(start + between.join(part[side] for part in parts) + end for side in (0, 1)), [
        setting for part in parts for setting in part[2]
    ]


@st.composite
def choices(draw, inner):
    options = draw(st.lists(inner, min_size=2, max_size=3))
    options = [joined(f"o{number}(", [option], "", ")") for number, option in enumerate(options)]  # so all differ
    position = draw(st.integers(0, len(options) - 1))
    written, *_ = joined("Choice([", options, draw(commas), "])")
    return written, options[position][1], [position, *options[position][2]]


commas = st.sampled_from([",", ", ", ",\t# range(1, 2) \u00e9\U0001f697\n  ", " ,\n\n"])
leaves = st.one_of(
    st.sampled_from(["ReLU", "0x1_0", "5 KiB", '"choice([a, b]) \u2028\x0c#"', "[]"]).map(plain),
    st.integers(-3, 9).map(lambda n: ("range(-3,\n 9)", str(n), [n])),
    st.integers(101, 1999).map(lambda n: ("RANGE(100 ms, 2 s)", f"{n} ms", [n])),
    st.sampled_from(["1E-5", "2e-05", "0.25", "1"]).map(lambda n: ("range(1E-5, 1, log = true)", n, [float(n)])),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        choices(inner),
        st.builds(joined, st.just("f(x = ["), st.lists(inner, max_size=3), commas, st.just("] )")),
        st.builds(joined, st.just("["), st.lists(inner, min_size=2, max_size=3), st.just("\n |> "), st.just("]")),
    ),
    max_leaves=8,
)


def space_of(source):
    document, mistakes = parse(source)
    space = find_space(document, Binder(Scope(None), mistakes))
    assert mistakes == []
    return space


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(values, min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]))
def test_substitution_changes_the_ranges_and_nothing_else(parts, ending):
    source, expected, picks = joined("# top\ndetector a =  ", parts, "  # end\n\ndetector b=", "")
    space = space_of(source)
    point = space.point(lambda _: picks.pop(0))
    assert picks == []
    assert space.text_at(point, source.replace("\n", ending)) == expected.replace("\n", ending)
    assert str(space.document_at(point)) == str(parse(expected)[0])


@pytest.mark.parametrize(
    ("option", "expected"), [("b() # why\n  |> c()", "b() # why\n  |> c()"), ("b\n(range(1, 3))", "b(2)")]
)
def test_an_option_on_several_lines_still_parses_outside_its_brackets(option, expected):
    source = f"detector x = a() |> choice([{option}, z()]) |> d()"
    space = space_of(source)
    text = space.text_at(space.point(), source)
    assert text == f"detector x = a() |> {expected} |> d()"
    assert str(parse(text)[0]) == str(space.document_at(space.point()))
