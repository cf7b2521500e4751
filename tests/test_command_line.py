"""What all commands share: help, typing mistakes, the order of arguments, and completion."""

import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest

from canc.cli import command_parser

PARSER = command_parser()


@pytest.fixture
def stopped(capsys):
    def parse(line, status):
        with pytest.raises(SystemExit) as raised:
            PARSER.parse_args(line.split())
        assert raised.value.code == status
        return "".join(capsys.readouterr())

    return parse


def test_the_version_is_the_projects(stopped):
    root = Path(__file__).parent.parent
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert stopped("--version", 0) == f"canc {version}\n"
    assert f"## {version}" in (root / "CHANGELOG.md").read_text()


def test_help_lists_every_command_and_each_has_its_own(stopped):
    assert stopped("", 2) == stopped("--help", 0)
    assert "\nBuilding:\n  build " in stopped("--help", 0)
    waiting = [("", PARSER)]
    for path, parser in waiting:
        text = stopped(f"{path} --help", 0)
        assert text.startswith(f"usage: canc{path} ")
        for name, command in parser.commands().items():
            assert f"  {name} " in text
            waiting.append((f"{path} {name}", command))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("biuld a.canspec", "there is no command `biuld`; did you mean `build`?"),
        ("fleet enroll", "did you mean `enrol`?"),
        ("xyzzy", "`canc --help` lists them"),
        (
            "build a.canspec --traget=x",
            "canc build: error: unrecognized arguments: --traget=x; did you mean `--target`",
        ),
        ("explain", "required: DIR, LOG"),
    ],
)
def test_typing_mistakes(stopped, line, message):
    assert message in stopped(line, 2)


@pytest.mark.parametrize(
    ("command", "positionals", "option"),
    [
        ("pack", "DIR a.cansig b.cansig", "--key K"),
        ("run", "DIR a.log", "--verdicts v.csv"),
        ("diff", "OLD NEW a.log b.log", "--json"),
        ("eval", "DIR a.log b.log", "--json"),
        ("init", "a.log b.log", "-o SPEC"),
        ("keygen", "NAME", "--encrypt"),
        ("fleet approve", "1 2", "--reason why"),
    ],
)
def test_an_option_may_stand_anywhere(command, positionals, option):
    words = positionals.split()
    lines = [[*command.split(), *words[:at], *option.split(), *words[at:]] for at in range(len(words) + 1)]
    first, *others = map(PARSER.parse_args, lines)
    assert others == [first] * len(words)
    assert all(word in str(first) for word in words)


def test_a_file_may_start_with_a_dash():
    assert PARSER.parse_args(["init", "--", "-a.log"]).logs == [Path("-a.log")]


def test_bash_completes_commands_options_targets_and_files(tmp_path, command):
    (tmp_path / "script").write_text(command("completion", "bash").out)
    (tmp_path / "car.canspec").touch()

    def complete(*words):
        state = f"COMP_WORDS=(canc {shlex.join(words)}); COMP_CWORD={len(words)}"
        script = f'. ./script; {state}; $(complete -p canc | grep -o "_shtab[a-z_]*"); echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).split()

    assert complete("bui") == ["build"]
    assert complete("fleet", "enr") == ["enrol"]
    assert complete("build", "--tar") == ["--target"]
    assert complete("build", "--target", "cortex-m0") == ["cortex-m0plus"]
    assert complete("build", "ca") == ["car.canspec"]
    assert complete("init", "--example", "qu") == ["quickstart"]
