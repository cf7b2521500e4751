"""What an installation holds: the wheel's files, the examples and the extras."""

import os
import shlex
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import canc
from canc_runtime.extras import EXTRAS, require

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = PYPROJECT["project"]["optional-dependencies"]


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    held = set(zipfile.ZipFile(wheel).namelist())
    wanted = {
        str(Path(folder, name).relative_to((ROOT / package).parent))
        for package in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        for folder, _, names in os.walk(ROOT / package, followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }
    assert {"canc/py.typed", "canc/example-files/specs/quickstart.canspec", "canc_runtime/c/canc.h"} <= wanted
    assert wanted - held == set()
    assert f"canc-{version('canc')}.dist-info/licenses/LICENSE" in held


def test_every_shipped_spec_is_an_example_that_checks(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    listed = [line.split()[0] for line in command("init", "--list-examples").out.splitlines()]
    for source in (ROOT / "specs").rglob("*.canspec"):
        assert source.stem in listed
        command("init", "--example", source.stem, "-o", f"{source.stem}/mine.canspec")
        assert Path(source.stem, "mine.canspec").read_bytes() == source.read_bytes()
        command("check", f"{source.stem}/mine.canspec")
    command("init", "--example", "uart_firmware")
    assert Path("uart_firmware/main.c").read_bytes() == (ROOT / "examples/uart_firmware/main.c").read_bytes()
    assert sorted(listed) == sorted(os.listdir())


def test_an_example_replaces_no_edits(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("mosaic_cnn.cansig").write_text("mine")
    assert "may hold your edits" in command("init", "--example", "mosaic_cnn", status=2).err
    assert os.listdir() == ["mosaic_cnn.cansig"]
    assert Path("mosaic_cnn.cansig").read_text() == "mine"
    command("init", "--example", "mosaic_cnn", "--force")
    assert Path("mosaic_cnn.cansig").read_text().startswith("cansig")
    assert "its own data" in command("init", "drive.log", "--example", "quickstart", status=2).err
    with pytest.raises(canc.CancError, match="did you mean `quickstart`"):
        canc.init_example("quikstart")


def libraries(extra):
    found = set()
    for requirement in map(Requirement, DECLARED[extra]):
        found |= set().union(*map(libraries, requirement.extras)) if requirement.name == "canc" else {requirement.name}
    return found


def test_the_extras_are_those_that_the_package_declares():
    assert set(DECLARED) - {"all", "benchmarks", "dev"} == set(EXTRAS)
    assert {extra: set(modules) for extra, (_, modules) in EXTRAS.items()} == {name: libraries(name) for name in EXTRAS}
    assert set().union(*map(libraries, EXTRAS)) == libraries("all") < libraries("dev")


def hide(monkeypatch, *modules):
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)


def test_a_missing_extra_gives_a_command_for_this_environment(monkeypatch):
    require("fleet")
    hide(monkeypatch, "uvicorn", "pip")
    with pytest.raises(canc.MissingExtra, match="the fleet server needs canc's extra `fleet`") as raised:
        require("fleet")
    words = shlex.split(str(raised.value).partition("install it with: ")[2])
    assert words[:5] == ["uv", "pip", "install", "--python", sys.executable]
    assert set(map(Requirement, words[5:])) == set(map(Requirement, DECLARED["fleet"]))


@pytest.mark.parametrize(
    ("extra", "line"),
    [
        ("cluster", "inspect drive.log --scheduler tcp://127.0.0.1:1"),
        ("fleet", "fleet serve --reset-operator x"),
        ("lsp", "lsp"),
        ("reports", "inspect drive.log --report bus.html"),
    ],
)
def test_a_command_names_its_extra_before_it_reads_anything(extra, line, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    hide(monkeypatch, *EXTRAS[extra][1])
    assert f"extra `{extra}`" in command(*line.split(), status=2).err
    assert not os.listdir()


def test_the_command_starts_without_any_heavy_library():
    code = "import sys, canc.cli; canc.cli.command_parser(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "canc.cli.build" in loaded
    assert not loaded & {"jax", "numpy", "polars", "tvm", *libraries("all")}
