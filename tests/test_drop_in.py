"""Artifacts in a user's project: CMake, linker sections, the header, and the self-test."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

import canc
import canc_runtime
from canc.package.header import describe_in_header
from canc_runtime.errors import ArtifactError
from canc_runtime.machine import open_machine
from canc_targets.footprint import section_sizes
from canc_targets.target import find_target
from canc_targets.toolchain import compile_objects, link
from tests import every_stage
from tests.onnx_models import Builder

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("gcc", "arm-none-eabi-gcc", "cmake"))), reason="needs gcc, Arm's gcc and cmake"
)

SPEC = """canspec 1
data { train = simulate(20 s) }
detector rules = profile()
build { prefix = "guard" }
"""
ARM = ["arm-none-eabi-gcc", "-mcpu=cortex-m7", "-mfloat-abi=hard"]
CLANG = [sys.executable, "-m", "ziglang", "cc", "-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m7+fp_armv8d16"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
ARITHMETIC, CONSTANTS = -1, -2
MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "guard.h"
#include "net.h"
static guard_state state;
static float input[NET_INPUT_FLOATS], output[NET_OUTPUT_FLOATS], scratch[NET_SCRATCH_FLOATS];
int main(int count, char **arguments) {
  if (count > 1) __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | (unsigned)atoi(arguments[1]));
  printf("%d %d", guard_self_test(&state), net_self_test(input, output, scratch));
}
"""


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def network():
    """Its product and sum are two operators, which a compiler must not fuse."""
    builder = Builder([1, 8])
    x = builder.node("Tanh", builder.dense("x", 8, 8))
    return builder.model(builder.node("Add", builder.node("Mul", x, x), "x"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "guard.canspec").write_text(SPEC)
    canc.build(folder / "guard.canspec", "cortex-m7", folder / "guard")  # rules have no assembly, so they build here
    canc.compile(network(), "x86-64", folder / "net", prefix="net")
    canc.compile(network(), "cortex-m7", folder / "arm", prefix="net")
    (folder / "main.c").write_text(MAIN)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory(guard)\nadd_subdirectory(net)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app canc::guard canc::net)\n"
    )
    run("cmake", "-B", "out", "-DCMAKE_C_FLAGS=-O1 -ffp-contract=fast", cwd=folder)
    run("cmake", "--build", "out", cwd=folder)
    return folder


def on_arm(source, tmp_path, edit=("", "", ""), fused=None):
    """What the self-test returns in the emulator, when gcc builds it with one replacement in one file."""
    copy = shutil.copytree(source / "src", tmp_path / "src")
    name, pattern, replacement = edit
    if name:
        text, count = re.subn(pattern, replacement, (copy / name).read_text(), count=1)
        assert count
        (copy / name).write_text(text)
    for path in copy.glob("*.c"):
        contract = "fast" if fused and re.fullmatch(fused, path.name) else "off"
        run(*ARM, "-std=c99", "-O2", f"-ffp-contract={contract}", "-c", path, cwd=tmp_path)
    target = find_target("cortex-m7")
    machine = open_machine(link(sorted(tmp_path.glob("*.o")), target, tmp_path / "image"), target.emulator)
    function = next(copy.glob("*_self_test.c")).stem
    return int(np.uint32(machine.call(function, *np.zeros((3, 1 << 16), np.uint64))).view(np.int32))


def test_two_artifacts_go_into_one_cmake_project_and_pass(project):
    assert run(project / "out/app") == "0 0"
    assert "-ffp-contract=off" in (project / "out/net/CMakeFiles/canc_net.dir/flags.make").read_text()


@pytest.mark.parametrize("mxcsr", [0x8000, 0x40, 0x2000, 0x4000], ids=["flush", "subnormals are zero", "down", "up"])
def test_another_floating_point_mode_fails(project, mxcsr):
    assert run(project / "out/app", mxcsr) == f"{ARITHMETIC} {ARITHMETIC}"


def test_the_self_test_is_linked_only_if_it_is_called(project, tmp_path):
    (tmp_path / "main.c").write_text('#include "guard.h"\nguard_state s;\nint main(void) { guard_init(&s, 0); }\n')
    library = project / "out/guard/libcanc_guard.a"
    run("gcc", f"-I{project}/guard/src", "main.c", library, "-Wl,--gc-sections", cwd=tmp_path)
    symbols = run("nm", tmp_path / "a.out")
    assert "guard_init" in symbols
    assert not re.search("self_test|golden", symbols)


def test_the_self_test_adds_nothing_to_the_flash_that_is_reported(project, tmp_path):
    (bare,) = compile_objects(
        [project / "guard/src/guard.c"], find_target("cortex-m7"), tmp_path, ["-DCANC_NO_TABLE_LIST"]
    )
    assert canc_runtime.load(project / "guard").manifest["cost"]["flash_bytes"] == sum(section_sizes(bare).values())


def test_fusing_fails_whether_or_not_the_self_tests_own_file_is_fused(project, tmp_path):
    assert on_arm(project / "arm", tmp_path / "sound") == 0
    assert on_arm(project / "arm", tmp_path / "all", fused=".*") == ARITHMETIC
    assert on_arm(project / "arm", tmp_path / "model", fused="net.c") > 0


def test_a_damaged_weight_or_table_fails(project, tmp_path):
    weight = ("net.c", r"(_constant0\[\d+\][^=;]*= \{.*\n\s*)", r"\1- ")
    assert on_arm(project / "arm", tmp_path / "weight", weight) == CONSTANTS
    period = ("guard.c", r"(_messages\[\] = \{[^}]*?period = )", r"\g<1>1 + ")
    assert on_arm(project / "guard", tmp_path / "table", period) == CONSTANTS


def test_miscompiled_code_fails_at_the_first_vector_that_shows_it(project, tmp_path):
    vectors = json.loads((project / "guard/golden.json").read_text())["vectors"]
    first_alert = next(vector["number"] for vector in vectors if vector.get("label") == "anomaly")
    assert on_arm(project / "guard", tmp_path / "a", ("guard.c", r"score = 1\.0f", "score = 0.5f")) == first_alert
    first_event = next(vector["number"] for vector in vectors if vector.get("event"))
    deaf = ("guard.c", r"(bool guard_poll\([^)]*\) \{)", r"\1 if (state) return false;")
    assert on_arm(project / "guard", tmp_path / "b", deaf) == first_event


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["-ffast-math"], "-fno-fast-math"),
        (["-ffinite-math-only"], "-fno-fast-math"),
        (["-mbig-endian"], "little-endian"),
        (["-mfloat-abi=soft"], "needs an FPU"),
        (["-mcpu=cortex-m0plus", "-mfloat-abi=soft"], "Thumb-2 assembly"),
    ],
)
def test_a_build_that_would_differ_is_refused(project, flags, remedy):
    refused = subprocess.run([*ARM, *flags, "-E", project / "arm/src/net.c"], capture_output=True, text=True)
    assert refused.returncode
    assert remedy in refused.stderr
    run(*ARM, *flags, "-fsyntax-only", "-xc", project / "arm/src/net.h")  # the caller may have any flags


@pytest.mark.parametrize("compiler", [[*ARM, "-O0"], [*ARM, "-O2"], [*CLANG, "-O2"]], ids=["-O0", "gcc", "clang"])
def test_everything_lands_in_the_users_sections(compiler, tmp_path):
    source = every_stage.built("cortex-m7").folder / "src"
    (tmp_path / "mine.h").write_text("#define CANC_STATE_SECTION .bss.ids\n#define CANC_STEP_SECTION .ids_step\n")
    (tmp_path / "app.c").write_text('#include "detector.h"\nCANC_IN_STATE detector_state state;\n')
    flags = [f"-DCANC_{kind.upper()}_SECTION=.ids_{kind}" for kind in ("code", "const", "weights")]
    flags += ['-DCANC_CONFIG="mine.h"', "-DCANC_NO_TABLE_LIST", "-I.", f"-I{source}", "-ffreestanding", "-c"]
    for path in [tmp_path / "app.c", *(path for path in source.glob("*.c") if "self_test" not in path.name)]:
        run(*compiler, *flags, path, "-o", f"{path.stem}.o", cwd=tmp_path)
    run(
        "arm-none-eabi-ld",
        "--unresolved-symbols=ignore-all",
        "-e",
        "detector_step",
        *tmp_path.glob("*.o"),
        cwd=tmp_path,
    )
    with (tmp_path / "a.out").open("rb") as file:
        image = ELFFile(file)
        sections = list(image.iter_sections())
        symbols = image.get_section_by_name(".symtab").iter_symbols()
        homes = {s.name: sections[s["st_shndx"]].name for s in symbols if s["st_size"]}
        sizes = {s.name: s["sh_size"] for s in sections if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]}
    assert homes.pop("state") == ".bss"
    assert homes["detector_step"] == homes["detector_network_predict"] == ".ids_step"
    assert homes["detector_poll"] == homes["detector_images_predict"] == homes["canc_check_jump"] == ".ids_code"
    assert homes["detector_rules_messages"] == ".ids_const"
    assert {home for name, home in homes.items() if "_predict_constant" in name} == {".ids_weights"}
    assert set(homes.values()) == {".ids_step", ".ids_code", ".ids_const", ".ids_weights"}
    assert ".text" not in sizes
    assert sizes.get(".rodata", 0) < 512  # what the compiler makes of initialisers


def test_the_vectors_reach_the_stages_and_are_the_hosts_verdicts():
    built, host = every_stage.built("cortex-m7"), every_stage.built("x86-64")
    built.self_test()
    run(*ARM, *STRICT, "-fsyntax-only", built.folder / "src/detector_self_test.c")
    golden = json.loads((built.folder / "golden.json").read_text())
    assert set(built.manifest["stages"]) - set(golden["stages_reached"]) <= {"physics"}  # it needs valid counters
    assert {"window", "bus_silent", "overrun", "bus_off"} <= {
        (v.get("event") or {}).get("rule") for v in golden["vectors"]
    }
    assert golden["vectors"] == json.loads((host.folder / "golden.json").read_text())["vectors"]


def test_a_models_vectors_are_its_results(project):
    session = onnxruntime.InferenceSession(network().SerializeToString())
    vectors = json.loads((project / "arm/golden.json").read_text())["vectors"]
    assert len(vectors) == 16
    for vector in vectors:
        given, expected = (np.array([vector[key].split()], np.float32) for key in ("input", "output"))
        np.testing.assert_allclose(session.run(None, {"x": given})[0], expected, atol=1e-5)


def test_an_artifact_notices_a_weight_that_changed_in_its_image(project, tmp_path):
    artifact = canc_runtime.load(project / "arm")
    artifact.self_test()
    image = bytearray((project / "arm/net.elf").read_bytes())
    with (project / "arm/net.elf").open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name("net_predict_constant0")
        image[next(elf.address_offsets(symbol["st_value"]))] ^= 1
    (tmp_path / "net.elf").write_bytes(image)
    artifact.machine = open_machine(tmp_path / "net.elf", artifact.manifest["emulator"])
    with pytest.raises(ArtifactError, match="a constant table is not what canc wrote"):
        artifact.self_test()


def test_the_header_has_the_cost_and_keeps_names_as_text(project, tmp_path):
    manifest = canc_runtime.load(project / "guard").manifest
    header = (project / "guard/src/guard.h").read_text()
    assert re.search(rf"flash_bytes +{manifest['cost']['flash_bytes']:,}\n", header)
    assert "rules: alert if broken" in header
    shutil.copytree(project / "guard/src", tmp_path / "src")
    describe_in_header(tmp_path, {**manifest, "classes": ["*/ stray /*", "??/", "a\n#error\\", "é\u202e"]})
    assert "stray" in (tmp_path / "src/guard.h").read_text()
    run("gcc", *STRICT, "-fsyntax-only", "-xc", tmp_path / "src/guard.h")


def test_no_vector_holds_a_payload_from_the_logs():
    text = (every_stage.built("x86-64").folder / "golden.json").read_text()
    payloads = {bytes.fromhex(data) for data in re.findall(r'"data": ?"(\w*)"', text)}
    assert len(payloads) > 3
    assert {data for data in payloads if set(data) - {0, 0xFF}} <= {bytes(range(12)), b"\x02\x11\x01" + bytes(5)}
