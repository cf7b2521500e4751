"""Building, loading and replacing artifacts, and what goes wrong on the way."""

import functools
import json
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import canc
import canc_runtime
from canc.cli import main
from tests.onnx_models import mlp, reference

DATA = "data { train = simulate(20 s) }\n"
RULES = DATA + "detector rules = profile()\n"
TREES = DATA + "generator noise = inject(fuzz)\ndetector trees = fields([id, payload]) |> forest(5, augment = noise)\n"
NETWORK = "detector net = fields(payload) |> classify(dense(3), epochs = 1, augment = noise)"
RULE_STAGES = """
detector protocol = protocols()
detector rules = profile()
detector physics = plausibility(rules)
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def saved(folder, body):
    (folder / "test.canspec").write_text(f"canspec 1\n{body}\n")
    return folder / "test.canspec"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Tests damage and replace these, so each takes a copy."""
    folder = tmp_path_factory.mktemp("originals")
    canc.build(saved(folder, RULES), output=folder / "out")
    assert main(["simulate", "--seconds", "10", "--seed", "1", "--attacks", "spoof", "-o", f"{folder}/attack.csv"]) == 0
    return folder


@pytest.fixture
def built(originals, tmp_path):
    return shutil.copytree(originals / "out", tmp_path / "out")


@pytest.fixture
def log(originals, tmp_path):
    return shutil.copy(originals / "attack.csv", tmp_path / "attack.csv")


@pytest.fixture(scope="module")
def built_afresh(tmp_path_factory):
    @functools.cache
    def build(target, name):
        folder, body = tmp_path_factory.mktemp("afresh"), TREES + NETWORK + RULE_STAGES * (target == "x86-64")
        return canc.build(saved(folder, body), target, folder / name, cache=False).folder

    return build


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_the_same_inputs_give_the_same_bytes(built_afresh, target):
    assert contents(built_afresh(target, "a")) == contents(built_afresh(target, "deeper/b"))


def test_a_second_target_trains_nothing_and_a_change_retrains(write_spec, tmp_path, command):
    command("build", write_spec(TREES), "-o", tmp_path / "out")
    again = command("build", write_spec(TREES), "--target", "cortex-m7", "-o", tmp_path / "out")
    assert "trees: unchanged" in again.err
    assert re.search(r"False alarms.*Flash.*RAM.*Instructions \d.*Files", again.out, re.DOTALL)
    for changed in (
        TREES.replace("inject(fuzz)", "inject(flood)"),
        TREES.replace("20 s", "21 s"),
        TREES + "build { seed = 1 }",
    ):
        assert "trees: training" in command("build", write_spec(changed), "--stop-at", "train").err


@pytest.mark.parametrize(
    ("phase", "text"),
    [
        ("parse", "generator noise = inject(fuzz)"),
        ("check", "features[10, may be missing]"),
        ("train", "classes normal, fuzz"),
        ("onnx", "TreeEnsembleClassifier"),
        ("lower", "detector_step"),
    ],
)
def test_a_build_stops_at_a_phase_and_prints_it(write_spec, tmp_path, command, phase, text):
    assert text in command("build", write_spec(TREES), "--stop-at", phase, "-o", tmp_path / "out").out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("setting", "key", "word"), [("flash", "flash_bytes", "flash"), ("ram", "ram_bytes", "RAM")])
def test_a_budget_holds_to_the_byte(write_spec, tmp_path, command, setting, key, word):
    needed = canc.build(write_spec(TREES), "cortex-m7", tmp_path / "out").manifest["cost"][key]
    canc.build(write_spec(f"{TREES}target cortex-m7 {{ {setting} = {needed} B }}"), "cortex-m7", tmp_path / "out")
    before = contents(tmp_path / "out")
    spec = write_spec(f"{TREES}target cortex-m7 {{ {setting} = {needed - 7} B }}")
    failed = command("build", spec, "--target", "cortex-m7", "-o", tmp_path / "out", status=2)
    assert re.search(rf"{word} on cortex-m7 is 7 bytes over.*`trees`", failed.err)
    assert contents(tmp_path / "out") == before


def test_a_step_over_its_instruction_budget_fails(write_spec, tmp_path, command):
    spec = write_spec(TREES + "target cortex-m7 { step_instructions = 50 }")
    failed = command("build", spec, "--target", "cortex-m7", "-o", tmp_path / "out", status=2)
    assert re.search(r"instructions over.*`trees`", failed.err)


def test_an_automatic_threshold_ignores_frames_that_an_earlier_line_passed(write_spec):
    stages = TREES + "detector other = fields(length) |> forest(1, augment = noise)\n"
    spec = write_spec(stages + "cascade { other: pass if score < 0.99, trees: alert if score > auto }")
    assert canc.build_until("train", spec).detector.cascade[1].threshold == 0.5


def test_one_class_cannot_train_a_classifier(write_spec, tmp_path, command):
    spec = write_spec(DATA + "detector trees = fields(id) |> xgboost()")
    assert re.search("`trees`.*only one class.*augment", command("build", spec, "-o", tmp_path / "o", status=2).err)


def test_a_copy_of_a_training_log_cannot_validate(write_spec, tmp_path, log, command):
    (tmp_path / "copy.csv").write_text("".join(log.read_text().replace("spoof", "dos").splitlines(True)[:-1]))
    spec = write_spec('data { train = "attack.csv", validate = "copy.csv" }\ndetector rules = profile()')
    assert "holds the same frames" in command("build", spec, "-o", tmp_path / "out", status=2).err


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_another_folder_is_never_overwritten(write_spec, tmp_path, command, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    for output in (tmp_path / "mine", tmp_path / "mine" / name):
        assert "is not an artifact" in command("build", write_spec(RULES), "-o", output, status=2).err
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["{}"]


def test_rebuilding_keeps_added_files_and_loads_the_new_code(write_spec, built, log):
    (built / "src/mine.c").write_text("mine")
    old = canc_runtime.load(built)
    new = canc.build(write_spec(RULES.replace("20 s", "20 s, vehicle = 1")), output=built)
    assert (built / "src/mine.c").read_text() == "mine"
    assert old.run(log).alerted.mean() < 0.5 < new.run(log).alerted.mean()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_leaves_the_earlier_artifact(write_spec, built, start_command, sent):
    before = contents(built)
    with start_command("build", write_spec(RULES), "--target", "cortex-m7", "-o", built) as process:
        next(line for line in process.stderr if "compiling for" in line)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert contents(built) == before


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "libdetector.so").write_bytes(b"\x7fELF"), "libdetector.so was changed"),
        (lambda folder: (folder / "libdetector.so").unlink(), "libdetector.so is missing"),
        (lambda folder: (folder / "manifest.json").write_text('{"format'), "not JSON"),
        (lambda folder: (folder / "manifest.json").unlink(), "has no manifest.json"),
        (lambda folder: edit_manifest(folder, classes=[]), "manifest.json was changed"),
        (lambda folder: edit_manifest(folder, format_version=99), "upgrade canc"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_damaged_or_newer_artifact_is_refused(built, log, command, damage, message):
    damage(built)
    assert message in command("run", built, log, status=2).err


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "no frames"), (b"\x1f\x8b\x08junk", "bad.log"), (bytes(range(256)), "bad.log")],
)
def test_a_bad_log_is_named_and_nothing_is_written(built, tmp_path, command, content, message):
    bad, output = tmp_path / "bad.log", tmp_path / "output"
    if content is not None:
        bad.write_bytes(content)
    assert message in command("run", built, bad, "--verdicts", output, status=2).err
    assert message in command("init", bad, "-o", output, status=2).err
    assert not output.exists()


def test_outputs_never_destroy_inputs(built, log, write_spec, command):
    before = log.read_bytes()
    command("run", built, log, "--verdicts", log, status=2)
    command("init", log, "-o", log, "--force", status=2)
    assert "--force" in command("init", log, "-o", write_spec(RULES), status=2).err
    assert log.read_bytes() == before


def test_the_runtime_imports_no_compiler(built, log):
    script = (
        "import sys, canc_runtime; assert canc_runtime.load(sys.argv[1]).run(sys.argv[2]).alarms; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, built, log], capture_output=True, text=True, check=True)
    assert not {"canc", "jax", "tvm", "onnx", "sklearn", "xgboost", "flax"} & set(loaded.stdout.split())


def test_the_command_loads_no_library_before_it_knows_what_to_do():
    script = "import sys, canc.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pydantic", "lark", "numpy", "polars"} & set(loaded.stdout.split())


def test_test_exits_by_its_expectations(write_spec, command):
    data = "data { train = simulate(30 s), test = simulate(15 s, seed = 1, attacks = flood) }\ndetector r = profile()\n"
    assert "2 of 2" in command("test", write_spec(data + 'expect { recall("flood") > 0.9, flash < 1 MiB }')).out
    assert "FAIL  flash" in command("test", write_spec(data + "expect { recall > 0.9, flash < 1 KiB }"), status=1).out
    assert "nothing to measure" in command("test", write_spec(data + 'expect { recall("fuzz") >= 0 }'), status=1).out
    assert "no `expect`" in command("test", write_spec(data), status=1).out


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_compile_exports_predict(tmp_path, command, log, target):
    model = mlp([16, 64, 32, 5])
    onnx.save(model, tmp_path / "mlp.onnx")
    command("compile", tmp_path / "mlp.onnx", "--target", target, "-o", tmp_path / "out")
    artifact = canc_runtime.load(tmp_path / "out")
    rows = np.random.default_rng(0).normal(size=(20, 16)).astype(np.float32)
    np.testing.assert_allclose(artifact.predict(rows), reference(model, rows[:, None]).reshape(20, 5), atol=1e-5)
    assert artifact.predict(rows[0]).shape == (5,)
    cost = artifact.manifest["cost"]
    assert cost["flash_bytes"] > 4 * (16 * 64 + 64 * 32 + 32 * 5)
    assert target == "x86-64" or 3232 < cost["instructions"] <= 5000
    assert "bare model" in command("run", tmp_path / "out", log, status=2).err


def test_compile_refuses_what_it_cannot_do(tmp_path, command):
    path, output = tmp_path / "model.onnx", ("-o", tmp_path / "out")
    assert "No such file" in command("compile", path, *output, status=2).err
    path.write_text("not a model")
    assert "not a readable ONNX model" in command("compile", path, *output, status=2).err
    onnx.save(mlp([4, 4, 4], "Sinh"), path)
    assert "Sinh" in command("compile", path, *output, status=2).err
    onnx.save(mlp([16, 64, 5]), path)
    assert "bytes over" in command("compile", path, *output, "--flash", "1KiB", status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("g++"), reason="needs gcc")
def test_the_sources_build_with_gcc_and_the_header_with_a_cpp_compiler(built_afresh, tmp_path):
    sources = built_afresh("x86-64", "a") / "src"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-mavx2", "-mfma", "-c"]
    subprocess.run(["gcc", *flags, *sources.glob("*.c")], cwd=tmp_path, check=True)
    subprocess.run(["g++", "-fsyntax-only", "-x", "c++", sources / "detector.h"], check=True)
