"""Users' own target files, and `canc targets`."""

import json

import numpy as np
import onnx
import pytest

import canc
import canc_runtime
from canc_runtime.errors import BudgetError
from tests.onnx_models import mlp

HEAD = 'format = 1\nextends = "cortex-m4"\n'
RULES = """data { train = simulate(20 s, seed = 1), validate = simulate(4 s, seed = 2) }
detector rules = profile()
cascade { rules: alert if broken }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CANC_TARGETS", raising=False)
    return tmp_path


def listed(command, *targets):
    return {target["name"]: target for target in json.loads(command("targets", *targets, "--json").out)["targets"]}


def test_the_shipped_targets_are_listed(command):
    names = [line.split()[0] for line in command("targets").out.splitlines()[1:]]
    assert names == list(listed(command))
    assert {"cortex-m0plus", "cortex-m4", "cortex-m33", "cortex-m7", "cortex-m7-sp", "x86-64"} <= set(names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_another_beside_it(command, folder, encoding):
    (folder / "boards").mkdir()
    (folder / "boards/family.toml").write_text(HEAD + 'description = "Tür"\nram_bytes = 4096', encoding, newline="\r\n")
    (folder / "boards/door.toml").write_text('format = 1\nextends = "family.toml"\nflash_bytes = 65_536')
    found = listed(command, "boards/door.toml", "cortex-m4")
    changes = {"name": "door", "description": "Tür", "ram_bytes": 4096, "flash_bytes": 65536}
    assert found["door"] == found["cortex-m4"] | changes


def test_a_spec_names_a_target_in_the_users_folder(command, folder, write_spec, monkeypatch):
    (folder / "door.toml").write_text(HEAD)
    spec = write_spec(RULES + "target door { flash = 1 KiB }")
    assert "there is no target `door`" in command("check", spec, status=2).err
    monkeypatch.setenv("CANC_TARGETS", str(folder))
    assert "flash on door is" in command("build", spec, "--target", "door", status=2).err
    monkeypatch.setenv("CANC_TARGETS", str(folder / "gone"))
    assert "CANC_TARGETS names" in command("check", spec, status=2).err


def test_the_case_of_a_files_name_does_not_matter(command, folder, write_spec, monkeypatch):
    (folder / "STM32F4.toml").write_text(HEAD)
    spec, budget = write_spec(RULES), {"target.STM32F4.flash": "1 KiB"}
    with pytest.raises(canc.SpecError, match="the folder that CANC_TARGETS names"):
        canc.check(spec, budget)
    monkeypatch.setenv("CANC_TARGETS", str(folder))
    assert list(listed(command, "STM32F4", "STM32F4.toml")) == list(canc.check(spec, budget).budgets) == ["stm32f4"]


def test_two_targets_of_one_name_are_not_tested_as_one(command, folder, write_spec):
    for name in ("a", "b"):
        (folder / name).mkdir()
        (folder / name / "door.toml").write_text(f'{HEAD}description = "{name}"')
    refused = command("test", write_spec(RULES), "-t", "a/door.toml", "-t", "b/door.toml", status=2)
    assert "two different targets are called door" in refused.err


def test_a_file_adds_a_core_and_sets_its_budget(command, folder):
    board, model = folder / "m3.toml", mlp([4, 5, 2])
    board.write_text('format = 1\nextends = "cortex-m0plus"\ncpu = "cortex_m3"\nemulator = "CORTEX_M3"\n')
    onnx.save(model, "net.onnx")
    np.save("rows.npy", rows := np.random.default_rng(0).normal(size=(64, 1, 4)))
    command("compile", "net.onnx", "--target", board, "--precision", "int8", "--samples", "rows.npy")
    host = canc.compile(model, precision="int8", samples=rows)
    assert canc_runtime.load("build/net-m3").predict(rows).tobytes() == host.predict(rows).tobytes()
    board.write_text(board.read_text() + "flash_bytes = 100")
    with pytest.raises(BudgetError, match="flash on m3"):
        canc.compile(model, board)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "`format` is missing"),
        ("format = 1", "`extends` is missing"),
        ("format = 2\nnovel = 1", "has format 2, and this canc reads format 1"),
        ('format = "1"', "`format` should be a valid integer"),
        ("format = = 1", "is not TOML"),
        ("a = " + "[" * 5000, "is not TOML"),
        (HEAD + "flash = 4", "`flash` is not a setting; there are format"),
        (HEAD + 'flash_bytes = "64 KiB"', "`flash_bytes` should be a valid integer"),
        (HEAD + "ram_bytes = 0", "`ram_bytes` should be greater than 0"),
        (HEAD + 'description = "\\u001b[2J"', "`description` holds a character"),
        (HEAD + 'cpu = "-o x"', "`cpu` holds a character"),
        (HEAD + 'cpu = "cortex_m9"', "no Cortex-M that zig knows"),
        (HEAD + 'cpu = "cortex_m3"', "has no FPU"),
        (HEAD + 'emulator = "CORTEX_M0"', "cannot run"),
        (HEAD + 'cpu = "cortex_m7+fp_armv8d16"', 'emulator = "CORTEX_M7"'),
        (HEAD.replace("m4", "m0plus") + 'kernels = "vldm"', 'needs kernels = "plain"'),
        (HEAD.replace("cortex-m4", "x86-64") + 'kernels = "plain"', "only a target that extends a Cortex-M"),
        (HEAD.replace("m4", "m5"), "`extends`: there is no target 'cortex-m5'"),
        (HEAD.replace("cortex-m4", "board.toml"), "extends itself"),
        (HEAD.replace("cortex-m4", "gone.toml"), "cannot read gone.toml"),
        (HEAD.replace("cortex-m4", "\\u0000.toml"), "`extends` holds a character"),
    ],
    ids=range(21),
)
def test_a_wrong_file_is_refused_with_its_cause(command, folder, text, cause):
    (folder / "board.toml").write_text(text)
    assert cause in command("targets", "board.toml", status=2).err


@pytest.mark.parametrize(("name", "cause"), [("cortex-m4", "name of a shipped target"), ("a b", "letters, digits")])
def test_a_file_needs_a_plain_name_of_its_own(command, folder, name, cause):
    (folder / f"{name}.toml").write_text(HEAD)
    assert cause in command("targets", f"{name}.toml", status=2).err
