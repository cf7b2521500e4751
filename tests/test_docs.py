"""The manual against the product: its commands run or parse, its specs check, and its names and links exist."""

import argparse
import ast
import importlib
import inspect
import itertools
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from canc.cli import command_parser
from canc.signatures.reader import read_signatures
from tests.manual import PAGES, ROOT, anchor, anchors, blocks, commands, links, spans

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
BLOCKS = [block for page in PAGES for block in blocks(page)]
PACKAGES = ("canc", "canc_runtime", "canc_fleet", "canc_targets", "canspec")
PARSER = command_parser()
SOURCES = [str(path) for folder in ROOT.glob("[!.]*/") for path in folder.rglob("*.py")]

# The frame round a fragment of a spec. It gains each of these lines whose name it uses and does not declare.
GIVEN = {
    "powertrain": 'bus powertrain { channel = "can0" }',
    "attacks": "generator attacks = inject([flood, spoof])",
    "rules": "detector rules = profile()",
    "lstm": "detector lstm = signals(4) |> window(8) |> reconstruct([lstm(4)])",
}
# It also gains data and a detector if it has none, of tables if it speaks of tables.
ON_FRAMES = 'data { train = "train.log", test = "test.log" }', "detector framed = profile()"
ON_TABLES = 'data { train = table("t.csv", label = "Label") }', "detector framed = columns() |> xgboost()"
FILES = {
    ".cansig": 'cansig 1\nsignature "one" { class = spoof, id = 0x100 }\n',
    ".dbc": "BO_ 256 Engine: 8 ECU\n",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def each_block(language):
    chosen = [block for block in BLOCKS if block.language == language]
    assert chosen
    return pytest.mark.parametrize("block", chosen, ids=lambda block: block.place)


def subcommands(parser):
    return next((action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)), {})


def every_parser(parser):
    return [parser, *(inner for child in subcommands(parser).values() for inner in every_parser(child))]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def options_of(parser):
    return {option for inner in every_parser(parser) for option in inner._option_string_actions}


def check_mention(words):
    """For a synopsis or a part of a command, which cannot be parsed."""
    parser = PARSER
    for word in itertools.takewhile(re.compile(r"[a-z]+").fullmatch, words[1:]):
        if known := subcommands(parser):
            assert word in known, words
            parser = known[word]
    assert options_in(" ".join(words)) <= options_of(parser), words


@each_page
def test_commands_are_those_of_the_command_line(page):
    for words in (command.words for block in blocks(page) for command in commands(block)):
        if words[0] == "canc":
            words = list(itertools.takewhile(lambda word: word not in ("&", "&&", "|", ">", ">>"), words))
            if any(word.startswith("[") or word in ("--version", "--help") for word in words):
                check_mention(words)
            else:
                PARSER.parse_args(words[1:])
    for span in spans(page):
        if span.startswith("canc "):
            check_mention(span.split())
    text = page.read_text()
    for module in re.findall(r"python -m (benchmarks[\w.]*\w)", text):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module
    for goal in re.findall(r"(?:^|`)make ([a-z-]+)(?=`|  | [A-Z]+=|$)", text, re.MULTILINE):
        assert f"\n{goal}:" in (ROOT / "Makefile").read_text(), goal


@pytest.mark.parametrize("name", subcommands(PARSER))
def test_the_command_reference_has_every_command_and_option(name):
    """Options may stand in the command's own section, or in a shared one that it links to."""
    _, *parts = re.split(r"^#+ (.*)$", (ROOT / "docs/commands.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(map(anchor, parts[::2]), parts[1::2], strict=True))
    own, parser = sections[f"canc-{name}"], subcommands(PARSER)[name]
    assert f"(#canc-{name})" in sections["commands"]
    text = own + "".join(sections[link] for link in re.findall(r"\(#([\w-]+)\)", own))
    assert not [inner.prog for inner in every_parser(parser) if f"`{inner.prog}" not in own]
    lacking = {option for option in options_of(parser) - options_in(text) - {"--help"} if option.startswith("--")}
    unknown = options_in(text) - options_of(parser)
    assert (lacking, unknown) == (set(), set())


def test_the_c_reference_has_every_function_field_and_constant():
    page = ROOT / "docs/c.md"
    templates = next((ROOT / "compiler").rglob("detector.h.in")).parent
    runtime = next((ROOT / "runtime").rglob("canc.h")).parent

    def code(path, **names):
        text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        return " ".join(re.sub(r"\$\{(\w+)\}", lambda match: names.get(match[1], ""), text).split())

    public = [
        code(templates / "detector.h.in", prefix="detector"),
        code(templates / "updates.h.in", prefix="detector"),
        code(templates / "model.h.in", prefix="model", function="model_predict"),
        code(templates / "classify.h.in", function="model_classify"),
    ]
    prototype = re.compile(r"\b\w+ \w+\([^()]+\)")
    declared = {found for header in public for found in prototype.findall(header)}
    documented = {span for span in spans(page) if prototype.fullmatch(span) and "_STAGE_" not in span}
    shared = " ".join(code(runtime / f"canc{name}.h") for name in ("_pack", "_store", "_idsm"))
    assert len(declared) >= 16
    assert declared <= documented
    assert not [own for own in documented - declared if own not in shared]

    types = code(runtime / "canc.h") + re.search(r"enum \{[^}]*\} canc_pack_status", shared)[0]
    fields = re.findall(r"(\w+)[,;]", " ".join(re.findall(r"struct \{(.*?)\}", types)))
    constants = set(re.findall(r"\bCANC_\w+", types)) - {"CANC_H", "CANC_RUNTIME_VERSION", "CANC_SECOND"}
    assert fields
    assert not {*fields, *constants} - set(spans(page))


def framed(fragment):
    if fragment.startswith("canspec"):
        return fragment
    code = re.sub(r'"[^"]*"|#.*', "", fragment)
    data, detector = ON_TABLES if re.search(r"\b(table|columns)\(", code) else ON_FRAMES
    given = [
        line
        for name, line in GIVEN.items()
        if re.search(rf"\b{name}\b(?!\(| *=)", code) and not re.search(rf"^\w+ +{name}\b", code, re.MULTILINE)
    ]
    text = "\n".join([*given, fragment])
    head = [line for line in (data, detector) if not re.search(rf"^{line.split()[0]} ", text, re.MULTILINE)]
    return "\n".join(["canspec 1", *head, text])


@each_block("canspec")
def test_specs_check(block, tmp_path, command):
    text = framed(block.text)
    for name in re.findall(r'"(\w[\w*/.-]*\.[a-z0-9]+)"', text):
        path = tmp_path / name.replace("*", "any")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".pub":
            command("keygen", path.with_suffix(""))
        else:
            path.write_text(FILES.get(path.suffix, name))
    (tmp_path / "shown.canspec").write_text(text)
    command("check", tmp_path / "shown.canspec")


@each_block("cansig")
def test_signatures_check(block, tmp_path):
    (tmp_path / "shown.cansig").write_text("cansig 1\n" * (not block.text.startswith("cansig")) + block.text)
    assert read_signatures(tmp_path / "shown.cansig")


def resolve(dotted):
    package, _, name = dotted.partition(".")
    if name.partition(".")[0] in dir(importlib.import_module(package)):
        try:
            return pkgutil.resolve_name(f"{package}:{name}")
        except AttributeError:
            pass  # a module that is not imported yet
    return pkgutil.resolve_name(dotted)


@each_block("python")
def test_python_names_what_exists_and_calls_it_as_declared(block):
    tree, names = ast.parse(block.text), {package: package for package in PACKAGES}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGES):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}

    def meant(node):
        first, dot, rest = ast.unparse(node).partition(".")
        return resolve(names[first] + dot + rest) if first in names and re.fullmatch(r"[\w.]*", rest) else None

    for dotted in names.values():
        resolve(dotted)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            meant(node)
        elif isinstance(node, ast.Call) and (function := meant(node.func)):
            inspect.signature(function).bind(*node.args, **{keyword.arg: keyword for keyword in node.keywords})


@each_page
def test_python_names_in_the_text_exist(page):
    """Without a call or a capital, `canc.name` may be a file or a key of ONNX metadata."""
    for span in spans(page):
        if match := re.match(r"canc_(runtime|fleet|targets)\.[\w.]*\w|canc\.([\w.]+(?=\()|[A-Z]\w+)", span):
            resolve(match[0])


@each_page
def test_source_files_in_the_text_exist(page):
    named = [span for span in spans(page) if re.fullmatch(r"[\w/]+\.py", span)]
    assert not [name for name in named if not any(path.endswith(f"/{name}") for path in SOURCES)]


@each_page
def test_links_resolve(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (page.parent / link.path).resolve() if link.path else page
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_leads_to_every_page():
    unlisted = {f"docs/{page.name}" for page in PAGES[1:]} - {urlsplit(link).path for link in links(README)}
    assert not unlisted


def edit(spec, diff):
    """Each run of `-` lines must stand in the spec, and gives way to the `+` lines after it."""
    text = spec.read_text()
    for old, new in re.findall(r"((?:^-.*\n)+)((?:^\+.*\n)*)", diff, re.MULTILINE):
        old, new = (re.sub(r"^.", "", lines, flags=re.MULTILINE) for lines in (old, new))
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    spec.write_text(text)


def wording(line):
    """Figures move with the compiler and the machine, and so do their units and the columns' widths."""
    return " ".join(re.sub(r"\d+([,.]\d+)*( (KiB|B|us|ms|s)\b)?", "#", line).split())


def follow(page, command, *, as_shown=True):
    """Runs a page's `console` blocks in order, with its `diff` blocks as edits, in the current folder."""
    for block in blocks(page):
        if block.language == "diff":
            edit(Path("car.canspec"), block.text)
        for step in commands(block) if block.language == "console" else []:
            program, *arguments = step.words
            if program == "canc":
                fails = any(line.startswith("error:") for line in step.shown)
                if (fails or arguments[0] == "explain") and not as_shown:
                    continue  # another log may well fit the budget, and raise no false alarm
                finished = command(*arguments, status=2 * fails)
                printed = finished.out + finished.err
            else:
                words = [sys.executable if program == "python" else program, *arguments]
                process = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
                printed = process.stdout
                assert process.returncode == 0, printed
            shown = {wording(line) for line in step.shown if line.strip() not in ("", "...")}
            not_printed = shown - set(map(wording, printed.splitlines())) if as_shown else set()
            assert not not_printed, printed


def test_the_readmes_first_screen_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    follow(README, command)
    assert (tmp_path / "build/car-x86-64/manifest.json").exists()


@pytest.mark.skipif(
    not all(map(shutil.which, ["arm-none-eabi-gcc", "cmake", "qemu-system-arm"])), reason="needs Arm's gcc and QEMU"
)
def test_the_tutorial_leads_from_a_log_to_a_board(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    rav4 = ROOT.parent / "shared/vehicles/rav4"
    if rav4.is_dir():
        for name in ("drive.log.gz", "toyota.dbc"):
            shutil.copy(rav4 / name, name)
    else:
        command("simulate", "-o", "drive.log.gz")
        (tmp_path / "toyota.dbc").write_text(FILES[".dbc"])
    follow(TUTORIAL, command, as_shown=rav4.is_dir())
    assert (",anomaly," if rav4.is_dir() else ",normal,") in (tmp_path / "board.csv").read_text()
