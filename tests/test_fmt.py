import io
import random
import sys
from pathlib import Path

import pytest

import canc
from canc.cli import main
from canspec.formatting import format_source
from canspec.parser import lexemes, parse

ROOT = Path(__file__).parent.parent
MESSY = """

canspec   1#version
data{train=[ "a # b" ,
# why
"c"
,simulate( 10S )],holdout=10 % ,,

    # own line


test = [

    1,#one
  ]
}
detector  a=fields( id )|> # then
   # ahead of a step
        xgboost(depth=0x1F)
cascade {, a :alert if score>1 / h, }
# end"""
TIDY = """canspec 1  #version
data {
  train   = ["a # b",
             # why
             "c",
             simulate(10 S)]
  holdout = 10%

  # own line

  test = [
    1,  #one
  ]
}

detector a = fields(id)  # then
  # ahead of a step
  |> xgboost(depth = 0x1F)
cascade { a: alert if score > 1/h }
# end
"""


def test_the_layout():
    assert format_source(MESSY) == TIDY


def test_a_long_line_breaks_where_it_is_least_nested():
    layers = ", ".join(["dense(100)"] * 12)
    assert format_source(f"detector a = fields(id) |> classify([{layers}], epochs = 1)").splitlines() == [
        "detector a = fields(id)",
        "  |> classify([" + "dense(100), " * 7 + "dense(100),",
        "               " + "dense(100), " * 3 + "dense(100)], epochs = 1)",
    ]


def test_the_shipped_files_and_a_new_spec_are_formatted(tmp_path):
    (tmp_path / "a.log").write_text("".join(f"({n}.0) can{n % 3} 123#00\n" for n in range(1, 9)))
    canc.init(tmp_path / "a.log", tmp_path / "a.canspec", drop_channels="can2")
    assert canc.check(tmp_path / "a.canspec").data.drop_channels == ["can2"]
    assert main(["fmt", "--diff", str(ROOT / "specs"), str(ROOT / "examples"), str(tmp_path)]) == 0


class Programs:
    """Text from each rule of the grammar, with a space, a line break or a comment wherever one may stand."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def some(self, make, most):
        return [word for _ in range(self.random.randint(0, most)) for word in make()]

    def name(self):
        return [self.pick("a", "KiB", "cortex-m7", "e5", "a_rather_long_name_for_anything")]

    def number(self):
        return [self.pick("1", "-0x1F", "1_000.5e-3"), *self.pick([], ["%"], ["ms"], ["/", "h"], ["kbit", "/", "s"])]

    def term(self, depth):
        def listed(opener, make, closer):
            return [opener, *self.some(lambda: [*make(), ","], 4), *self.some(make, 1), closer]

        def argument():
            return [*self.some(lambda: [*self.name(), "="], 1), *self.value(depth - 1)]

        brackets = (lambda: listed("[", lambda: self.value(depth - 1), "]"), lambda: ["f", *listed("(", argument, ")")])
        return self.pick(self.name, self.number, ['"a, #{ ""b"" |>"'], *brackets * (depth > 0))

    def value(self, depth=2):
        return [*self.term(depth), *self.pick([], [], lambda: self.some(lambda: ["|>", *self.term(depth)], 2))]

    def entry(self):
        def condition():
            return [*self.term(1), self.pick("<", ">=", "=="), *self.term(0)]

        rule = ["a", ":", "alert", "IF"]
        return self.pick(
            lambda: [*self.name(), "=", *self.value()], condition, [*rule, "b"], lambda: rule + condition()
        )

    def block(self):
        entries = self.some(lambda: [*self.pick([], self.entry, self.entry), self.pick(",", "\n")], 4)
        return ["b", *self.pick([], self.name, ['"x"'], ["0x10"]), "{", *entries, *self.some(self.entry, 1), "}"]

    def text(self):
        def item():
            return [*self.pick(["canspec", "1"], lambda: ["a", "b", "=", *self.value()], self.block, self.block), "\n"]

        words, depth, pieces, breaks = [*item(), *self.some(item, 2)], 0, [], self.pick(0, 0.1, 0.5)
        for word, after in zip(words, [*words[1:], ""], strict=True):
            depth += (word in "([") - (word in ")]")
            pieces += [self.line_end() if word == "\n" else word, self.pick(" ", "\t  ")]
            while (depth or "|>" in (word, after) or word == "\n") and self.random.random() < breaks:
                pieces.append(self.line_end())
        return "".join(pieces)

    def line_end(self):
        return self.pick("\n", f'#{self.random.randint(0, 999)} "[{{, |>\n')


def test_generated_programs_keep_their_meaning_and_comments_and_settle_at_once():
    for seed in range(60):
        source = Programs(seed).text()
        formatted = format_source(source)
        assert str(parse(formatted)[0]) == str(parse(source)[0]), seed
        before, after = ([word for word in lexemes(text) if word[0] == "#"] for text in (source, formatted))
        assert before == after, seed
        assert format_source(formatted) == formatted, seed


@pytest.mark.parametrize(
    ("mark", "encoding", "ending"),
    [
        ("", "utf-8", "\r\n"),
        ("\ufeff", "utf-8", "\r"),
        ("", "cp1252", "\r\n"),
        ("\ufeff", "utf-16-le", "\r\n"),
        ("\ufeff", "utf-16-be", "\n"),
        ("", "utf-16-be", "\n"),
        ("\ufeff", "utf-32-le", "\n"),
    ],
)
def test_a_file_keeps_its_encoding_line_ends_and_mode(tmp_path, mark, encoding, ending):
    messy, tidy = ((mark + text.replace("why", "wé").replace("\n", ending)).encode(encoding) for text in (MESSY, TIDY))
    path = tmp_path / "a.cansig"
    path.write_bytes(messy)
    path.chmod(0o640)
    assert canc.fmt(path).changed
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (tidy, 0o640)


def test_a_folder_is_formatted_but_for_what_is_broken_hidden_or_an_artifact(tmp_path, capsys):
    left = {
        "a.canspec": "a b = (\n",
        ".git/b.canspec": MESSY,
        "c/spec.canspec": MESSY,
        "c/manifest.json": "",
        "d": MESSY,
    }
    for name, text in {**left, "e/f.CANSPEC": MESSY}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["fmt", "--check", str(tmp_path / "e")]) == 1
    assert main(["fmt", "--diff", str(tmp_path / "e")]) == 1
    assert "-canspec   1#version\n" in capsys.readouterr().out
    assert main(["fmt", str(tmp_path / "absent"), str(tmp_path)]) == 2
    assert f"{tmp_path}/a.canspec:1:7: error: this `(` is never closed" in capsys.readouterr().err
    assert {name: (tmp_path / name).read_text() for name in left} == left
    assert (tmp_path / "e/f.CANSPEC").read_text() == TIDY


def test_standard_input_goes_to_standard_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MESSY.encode())))
    assert main(["fmt", "-"]) == 0
    assert capsys.readouterr().out == TIDY
