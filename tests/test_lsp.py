"""`canc lsp`, as an editor meets it: a real process, spoken to over its pipes."""

import random
import re
from pathlib import Path

import pytest

import canc
from canc.language.checker import SpecError
from canspec.formatting import format_source
from tests.editor import CURSOR, Editor

SPECS = Path(__file__).parents[1] / "specs"
HEAD = """canspec 1
data { train = "logs/*.log" }
bus body { channel = 1 }
generator attacks = inject([flood])
encoding raw = fields([id, length])
detector rules = profile()
detector trees = raw |> xgboost(augment = [attacks])
"""
ODD = 'canspec 1\r\n# \f\u2028 é\r\nmessage 1 { reason = "😀é\u2028", perod = 1 s }\rdetector a = profile()\r\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a földer")
    (folder / "logs").mkdir()
    for name in ("a", "b"):
        (folder / f"logs/{name}.log").touch()
    return folder


@pytest.fixture(scope="module")
def editor(folder):
    editor = Editor(folder)
    yield editor
    editor.leave()


def proposed(editor, marked, name="a.canspec"):
    return {item["label"]: item for item in editor.at("completion", marked, name)}


def explained(editor, marked, name="a.canspec"):
    return (editor.at("hover", marked, name) or {"contents": {"value": ""}})["contents"]["value"]


def test_diagnostics_are_those_of_check_on_the_unsaved_text(editor, folder):
    text = HEAD + 'detector b = raw |> xgbost()\nalarm { false_alarms = 1 }\ndetector c = (\nbus x { dbc = "no.dbc" }\n'
    (folder / "a.canspec").write_text(HEAD)
    (folder / "saved.canspec").write_text(text)
    with pytest.raises(SpecError) as refused:
        canc.check(folder / "saved.canspec")
    editor.write(text)
    assert [(d["range"]["start"]["line"] + 1, d["message"]) for d in editor.diagnostics()] == [
        (d.span.line, f"{d.cause}\n{d.suggestion}") for d in refused.value.diagnostics
    ]
    assert [editor.text_in(d["range"]) for d in editor.diagnostics()] == ["xgbost", "1", "(", '"no.dbc"']
    editor.write(HEAD + "detector b = raw |> xgboost(rounds = range(0, 10))")
    assert [editor.text_in(d["range"]) for d in editor.diagnostics()] == ["0"]
    editor.write(HEAD)
    assert editor.diagnostics() == []


def test_saving_a_signature_file_checks_the_spec_again(editor, folder):
    wrong, path = 'cansig 1\nsignature "a" { class = spoof, id = "x" }\n', folder / "known.cansig"
    editor.write(wrong, path.name)
    assert [editor.text_in(d["range"]) for d in editor.diagnostics()] == ['"x"']
    path.write_text(wrong)
    editor.write(HEAD + 'detector known = signatures("known.cansig")\n')
    assert "cannot be used" in editor.diagnostics()[0]["message"]
    path.write_text(wrong.replace('"x"', "1"))
    editor.notify("textDocument/didSave", {"textDocument": {"uri": path.as_uri()}})
    assert editor.diagnostics(again=True) == []


def test_a_mistake_without_a_place_is_shown_at_the_top(editor):
    editor.write("#" * (1 << 20) + "\n")
    assert "larger than 1 MiB" in editor.diagnostics()[0]["message"]
    assert editor.ask("completion", position={"line": 1, "character": 0}) is None


def check_positions(editor):
    for text in (ODD, "\ufeff" + ODD, ODD.replace("é", "\ud800")):
        editor.write(text)
        assert "perod" in [editor.text_in(d["range"]) for d in editor.diagnostics()]
        item = proposed(editor, text.replace("perod", f"per{CURSOR}"))["period"]
        assert editor.edited(item["textEdit"]) == text.replace("perod", "period")
    editor.write("\ufeffcanspec 2")
    assert [editor.text_in(d["range"]) for d in editor.diagnostics()] == ["canspec 2"]


def test_positions_in_utf_16(editor):
    check_positions(editor)


def test_an_editor_with_utf_8_positions_and_no_snippets(folder):
    editor = Editor(folder, "utf-8")
    check_positions(editor)
    assert proposed(editor, HEAD + "detector a = ‸")["profile"]["textEdit"]["newText"] == "profile()"
    editor.leave()


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        ("‸", "cascade,detector,target", "signature,canspec 1,xgboost"),
        ("target ‸", "x86-64,cortex-m7", "data"),
        ("target x86-64 {\n  ram = 1 KiB\n  ‸\n  clock = 1 MHz\n}", "flash", "ram,clock,train"),
        ("build { precision = ‸", "float,int8,int16", "speed,seed"),
        ("alarm {\ndetector a = ‸", "profile,fields,raw", "xgboost,inject,rules,false_alarms"),
        ("generator a = ‸", "inject", "profile"),
        ("encoding a = raw |> ‸", "minmax,window", "xgboost,fields"),
        ("detector a = raw |> xg‸", "xgboost,minmax", "fields,profile,raw,dense"),
        ("detector a = raw\n  # why\n  |> minmax() |>\n  ‸\ndetector b = profile()", "classify", "fields"),
        ("detector a = choice([raw, fields([id])]) |> choice([‸", "xgboost", "fields"),
        ("detector a = raw |> xgboost() |> ‸", "", "xgboost,minmax"),
        ("detector a = mistaken() |> ‸", "xgboost,fields", "dense"),
        ("detector a = raw |> xgboost(rounds = 5,\n  ‸", "depth,augment", "rounds,xgboost"),
        ("detector a = raw |> xgboost(augment = [‸])\ngenerator b = inject([flood])", "attacks", "raw,rules,b"),
        ("detector a = raw |> classify([dense(8), residual([‸", "dense,relu", "xgboost,epochs"),
        ("detector a = residuals(‸", "rules,profile", "trees"),
        ("encoding a = fields([id, ‸", "payload,gap", "flood"),
        ("encoding a = fields([id], ‸", "payload_bytes", "names,gap"),
        ("detector a = profile(startup = 5 ‸", "ms,s", "KiB,margin"),
        ("detector a = profile(startup = range(1 ms, 5 ‸", "ms,s", "KiB"),
        ("detector a = profile(margin = range(1, 5, ‸", "step,log", "low,startup"),
        ("message 0x1A0 { bus = ‸", "body", "raw"),
        ("message 0x1A0 { event_driven = ‸", "true,false", "period"),
        ("message 0x1A0 { waive = [‸", "early,checksum", "period"),
        ("cascade { ‸", "rules: pass if clean,trees: alert if score > auto", "trees: alert if broken"),
        ("cascade {\n  rules: ‸", "alert if broken,pass if clean", "alert if score > auto"),
        ("cascade { rules: alert if broken, trees: alert if score > ‸", "auto", "broken"),
        ("expect { ‸", "events_caught,flash", "train"),
        ("expect { flash <= 64 ‸", "KiB", "%,ms"),
        ("expect { false_alarms(‸", "confidence", "flash"),
        ("# ‸", "", "data"),
        ('data { train = "a, ‸', "", "test,simulate"),
    ],
)
def test_completion_knows_its_place(editor, text, wanted, unwanted):
    labels = proposed(editor, HEAD + text).keys()
    assert set(wanted.split(",")) <= labels if wanted else not labels
    assert not labels & set(unwanted.split(","))


@pytest.mark.parametrize(
    ("text", "label", "result"),
    [
        ("detector a = pro‸", "profile", "detector a = profile($0)"),
        ("detector a = pro‸()", "profile", "detector a = profile()"),
        ("build { se‸", "seed", "build { seed = "),
        ("target x86-‸", "x86-64", "target x86-64"),
        ("expect { ram < 64‸", "KiB", "expect { ram < 64 KiB"),
        ("bus b { bit_rate = 5 kbit/‸", "Mbit/s", "bus b { bit_rate = 5 Mbit/s"),
        ("alarm { false_alarms = 1/d‸", "/day", "alarm { false_alarms = 1/day"),
    ],
)
def test_a_completion_replaces_what_was_typed(editor, text, label, result):
    assert editor.edited(proposed(editor, HEAD + text)[label]["textEdit"]) == HEAD + result


def test_a_signature_file_has_its_own_words(editor):
    assert list(proposed(editor, "‸", "b.cansig")) == ["cansig 1", "signature"]
    assert {"class", "payload"} <= proposed(editor, 'cansig 1\nsignature "a" { ‸', "b.cansig").keys()
    assert list(proposed(editor, "cansig 1\nsignature a { sequence = [‸", "b.cansig")) == ["pattern"]
    assert "id_mask" in explained(editor, "cansig 1\nsignature a { sequence = [pattern(id_m‸ask = 1)] }", "b.cansig")


def test_hover_gives_the_docs_and_the_shape_after_each_step(editor):
    line = HEAD + "detector a = raw |> window(4) |> classify([dense(8)], epochs = 3)\n"

    def on(word):
        at = line.rindex(word) + 1
        return explained(editor, line[:at] + CURSOR + line[at:])

    assert "`features[3]`" in on("raw")
    assert "`features[4, 3]`" in on("window")
    assert re.search("(?s)`scores`.*softmax", on("classify"))
    assert re.search(r"(?s)`features\[8\]`.*fully connected", on("dense"))
    assert re.search("(?s)epochs.*20", on("epochs"))
    assert "| `window` | `features[4, 3]` |" in explained(editor, line.replace("detector a", "detector ‸a"))
    assert "softmax" in explained(editor, HEAD + "detector a = profile() |> cla‸ssify(")
    assert explained(editor, HEAD + "# cla‸ssify") == ""


def test_definitions_of_names_and_files(editor, folder):
    def defined(marked):
        return [(d["range"]["start"]["line"], editor.text_in(d["range"])) for d in editor.at("definition", marked)]

    assert defined(HEAD.replace("[attacks]", "[ATT‸acks]")) == [(3, "attacks")]
    assert defined(HEAD + "detector a = ‸raw |> (") == [(4, "raw")]
    assert defined(HEAD + "cascade { trees‸: alert if score > auto }") == [(6, "trees")]
    assert defined(HEAD + "message 1 { bus = bo‸dy }") == [(2, "body")]
    assert defined(HEAD + "detector b = plausibility(ru‸les)") == [(5, "rules")]
    assert defined(HEAD + "encoding gap = fields([g‸ap])") == []
    files = editor.at("definition", HEAD.replace("logs/", "logs‸/"))
    assert [file["uri"] for file in files] == [(folder / f"logs/{name}.log").as_uri() for name in "ab"]


def test_formatting_keeps_line_endings_and_leaves_broken_text_alone(editor):
    options, untidy = {"tabSize": 8, "insertSpaces": False}, HEAD + "build{seed=1} # 😀"
    editor.write(untidy.replace("\n", "\r\n"))
    [edit] = editor.ask("formatting", options=options)
    assert editor.edited(edit) == format_source(untidy).replace("\n", "\r\n")
    for text in (editor.edited(edit), untidy + "\n("):
        editor.write(text)
        assert not editor.ask("formatting", options=options)


def test_the_outline_outlives_mistakes(editor):
    editor.write(HEAD + "detector (\nmessage 0x1A0 {\n  period = 1 s\n")
    symbols = editor.ask("documentSymbol")
    assert [s["name"] for s in symbols] == ["data", "bus body", "attacks", "raw", "rules", "trees", "message 0x1A0"]
    assert [child["name"] for child in symbols[-1]["children"]] == ["period"]


def ranges_in(reply):
    if isinstance(reply, dict) and "start" in reply:
        yield reply
    elif isinstance(reply, dict | list):
        for part in reply.values() if isinstance(reply, dict) else reply:
            yield from ranges_in(part)


def try_damaged_texts(editor, seeds):
    files = sorted(SPECS.rglob("*.cans*"))
    junk = [
        *'(){}[]=,:"#/%<\n\r\0\f\ufeff😀\ud800',
        "|>",
        " 1",
        " if ",
        "range(",
        "choice([",
        "\ncascade {",
        "\nexpect {",
    ]
    for chance in map(random.Random, seeds):
        file = chance.choice(files)
        pieces = re.findall(r"\w+|\s+|.", re.sub("#.*\n", "", file.read_text()))
        for _ in range(chance.choice([1, 3, 30])):
            at = chance.randrange(len(pieces))
            pieces[at : at + chance.randrange(3)] = [chance.choice(chance.choice([junk, pieces]))]
        editor.write(text := "".join(pieces), f"damaged{file.suffix}")
        replies = [editor.ask("documentSymbol"), editor.ask("formatting", options={"tabSize": 2, "insertSpaces": True})]
        anywhere = {"line": chance.randrange(60), "character": chance.randrange(200)}
        for position in [anywhere, *(editor.position(chance.randrange(len(text) + 1)) for _ in range(4))]:
            replies += [editor.ask("completion", position=position)[:1], editor.ask("hover", position=position)]
            replies += [each for each in editor.ask("definition", position=position) if each["uri"] == editor.uri]
        for each in ranges_in([replies, editor.diagnostics()]):
            editor.offsets(each)


def test_a_last_line_that_ends_too_soon_is_marked_at_its_end(editor):
    editor.write(text := "canspec 1\ndetector rules =")
    assert [editor.offsets(each["range"]) for each in editor.diagnostics()] == [[len(text), len(text)]]


def test_any_text_and_position_is_answered_with_ranges_inside_the_text(editor):
    try_damaged_texts(editor, range(20))
