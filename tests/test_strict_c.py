"""All emitted C under other compilers and settings: no warning, no library, and the bits of canc's own build.

Each file takes one optimisation level under each compiler. With CANC_EVERY_BUILD=1 it takes all, on more processors.
"""

import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import canc_runtime
from canc.traffic.capture import Capture
from canc_runtime import Frames
from canc_runtime.frames import EXTENDED, SECOND
from canc_runtime.machine import open_machine
from canc_targets import toolchain
from canc_targets.target import find_target
from tests import emitted

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("gcc", "g++", "nm", "arm-none-eabi-gcc"))), reason="needs gcc, g++ and arm-none-eabi-gcc"
)

WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Werror"]
FLAGS = ["-std=c99", "-ffp-contract=off", "-ffreestanding", *WARNINGS]
LEVELS = ["-O0", "-O2", "-Os"]
EVERY_BUILD = os.environ.get("CANC_EVERY_BUILD") == "1"
DRIVER = Path(__file__).with_name("two_detectors.c")
MEMORY = r"mem(cpy|set)|__aeabi_mem(cpy|set|clr)[48]?"
HELPERS = r"__aeabi_(?!mem)\w+|__gnu_thumb1_case_\w+|__(clz|ctz|popcount)[sd]i2"  # for what a core cannot do itself
FRONT, REAR = 1, 2
STORED_FRAME = np.dtype([("time_us", "<u8"), ("id", "<u4"), ("head", "u1", 4), ("data", "u1", 8)])


@dataclass(frozen=True)
class Compiler:
    target: str
    command: tuple[str, ...]
    allowed: str = MEMORY
    is_usual: bool = False


def arm_gcc(*flags):
    return "arm-none-eabi-gcc", "-mthumb", *flags


def clang(triple, cpu):
    """Without what zig adds to clang's defaults."""
    plain = "-g0", "-fno-sanitize=undefined", "-fno-stack-protector", "-fno-unwind-tables"
    return sys.executable, "-m", "ziglang", "cc", "-target", triple, f"-mcpu={cpu}", *plain


def clang_for(name):
    return clang(find_target(name).triple, find_target(name).cpu)


HARD, SMALL = "-mfloat-abi=hard", f"{MEMORY}|{HELPERS}"
COMPILERS = {
    "gcc-m7": Compiler("cortex-m7", arm_gcc("-mcpu=cortex-m7", HARD), is_usual=True),
    "gcc-m7-sp": Compiler("cortex-m7-sp", arm_gcc("-mcpu=cortex-m7+nofp.dp", HARD), SMALL),
    "gcc-m33": Compiler("cortex-m33", arm_gcc("-mcpu=cortex-m33", HARD), SMALL),
    "gcc-m4": Compiler("cortex-m4", arm_gcc("-mcpu=cortex-m4", HARD), SMALL),
    "gcc-m0plus": Compiler("cortex-m0plus", arm_gcc("-mcpu=cortex-m0plus"), SMALL),
    "gcc-native": Compiler("x86-64", ("gcc", "-march=native", "-fPIC"), is_usual=True),
    "gcc-avx2": Compiler("x86-64", ("gcc", "-march=x86-64-v3", "-fPIC")),
    "gcc-baseline": Compiler("x86-64", ("gcc", "-march=x86-64", "-fPIC")),
    "clang-m7": Compiler("cortex-m7", clang_for("cortex-m7")),
    "clang-m0plus": Compiler("cortex-m0plus", clang_for("cortex-m0plus"), SMALL),
    "clang-native": Compiler("x86-64", (*clang("x86_64-linux-none", "native"), "-fPIC")),
    "clang-aarch64": Compiler("aarch64", (*clang_for("aarch64"), "-fPIC")),
}
BUILDS = [
    pytest.param(name, turn, id=f"{name}-{turn}")
    for name, compiler in COMPILERS.items()
    for turn in range(len(LEVELS) if EVERY_BUILD else compiler.is_usual)
]


def run(*command, folder=None):
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
    return finished.stdout


def files_for(target, folder):
    shutil.copy(DRIVER, folder)
    return emitted.write_sources(target, folder)


@pytest.fixture(scope="module")
def traffic():
    """Attacks, and frames for the signatures and both protocols."""
    attacked = Capture("", emitted.drive(12, seed=5)).attacked(["spoof", "plateau", "fuzz"], 1, SECOND // 2).frames
    sent = [(0x7E0, "021002"), (0x7E0, "022701"), (0x720, "021101"), (0x18EEFF00, "01"), (0x1CEBFF00, "01")]
    ids = np.array([id for id, _ in sent])
    payloads = [list(bytes.fromhex(payload).ljust(8, b"\0")) for _, payload in sent]
    others = Frames.of(9 * SECOND + 20_000 * np.arange(len(ids)), ids, payloads, flags=(ids > 0x7FF) * EXTENDED)
    frames = Frames.concatenate([attacked, others]).sorted_by_time()
    stored = np.zeros(len(frames), STORED_FRAME)
    stored["time_us"], stored["id"], stored["data"] = frames.time_us, frames.id, frames.data[:, :8]
    stored["head"][:, 0], stored["head"][:, 1] = frames.flags, frames.length
    return stored


def judged(machine, traffic, which=FRONT | REAR):
    records = np.zeros((len(traffic), 2, 4), np.uint32)
    state = np.full(machine.call("state_bytes") // 8 + 1, which, np.uint64)
    pack = np.frombuffer(emitted.front_pack(), np.uint8)
    assert machine.call("run_detectors", len(traffic), traffic.view(np.uint8), state, records, pack, len(pack)) == 0
    return records


def answers(machine, target, traffic):
    found = {"detectors": judged(machine, traffic)}
    for sources in emitted.sources(target)[len(emitted.DETECTORS) :]:
        (model,), rows = sources.models.values(), emitted.models()[sources.prefix][1]
        outputs = np.zeros((len(rows), math.prod(model.output_shape)), np.float32)
        scratch = np.zeros(max(1, model.batch_scratch_floats), np.float32)
        machine.call(f"{model.name}_batch", len(rows), np.ascontiguousarray(rows), outputs, scratch)
        found[sources.prefix] = outputs.view(np.uint32)
    return found


@pytest.fixture(scope="module")
def own_build(tmp_path_factory):
    """With canc's own compiler and settings, which must not warn either."""
    folder, target = tmp_path_factory.mktemp("own"), find_target("cortex-m7")
    objects = toolchain.compile_objects(files_for(target.name, folder), target, folder, WARNINGS)
    return open_machine(toolchain.link(objects, target, folder / "image"), target.emulator)


@pytest.fixture(scope="module")
def expected(own_build, traffic):
    return answers(own_build, "cortex-m7", traffic)


def test_the_samples_use_every_header(tmp_path):
    for target in ("cortex-m7", "cortex-m0plus", "x86-64"):
        emitted.write_sources(target, tmp_path)
    used = {path.name for path in tmp_path.iterdir()}
    headers = {path.name for path in (Path(canc_runtime.__file__).parent / "c").glob("*.h")}
    assert {name for name in headers - used if not name.endswith("_probe.h")} == set()


def test_two_detectors_in_one_image_keep_to_themselves(own_build, traffic, expected):
    together = expected["detectors"]
    for place, which in enumerate((FRONT, REAR)):
        np.testing.assert_array_equal(judged(own_build, traffic, which)[:, place], together[:, place])
    alerts = together[:, 0, 0][(together[:, 0, 0] & 0xFF) != 0]
    assert len(set(alerts >> 8 & 0xFF)) >= 3, "too few of the front detector's stages alerted"
    assert all(len(set(scores)) > 2 for scores in together[:, :, 1].T), "a detector's model never ran"


@pytest.mark.parametrize(("name", "turn"), BUILDS)
def test_another_build_is_silent_freestanding_and_the_same(name, turn, traffic, expected, tmp_path):
    compiler = COMPILERS[name]
    target, files = find_target(compiler.target), files_for(compiler.target, tmp_path)
    objects, first = [file.with_suffix(".o") for file in files], turn + list(COMPILERS).index(name)
    for number, file in enumerate(files, first):
        run(*compiler.command, *FLAGS, LEVELS[number % len(LEVELS)], "-c", file, "-o", file.with_suffix(".o"))

    defined, needed = (
        set(run("nm", "-j", "-g", kind, *objects).split()) for kind in ("--defined-only", "--undefined-only")
    )
    assert [s for s in needed - defined - {"_GLOBAL_OFFSET_TABLE_"} if not re.fullmatch(compiler.allowed, s)] == []

    if compiler.command[0] == "arm-none-eabi-gcc":
        run(*compiler.command, "-r", "-nostdlib", *objects, "-lgcc", "-o", tmp_path / "all.o")
        objects = [tmp_path / "all.o"]
        run("arm-none-eabi-objcopy", "--wildcard", "--localize-symbol=__*", *objects)  # canc links helpers of its own
    machine = open_machine(toolchain.link(objects, target, tmp_path / "image"), target.emulator)
    for key, found in answers(machine, target.name, traffic).items():
        np.testing.assert_array_equal(found, expected[key], err_msg=key)


def test_all_headers_go_into_one_file_of_c_or_cpp(tmp_path):
    files_for("cortex-m7", tmp_path)
    headers = [f"--include={sources.prefix}.h" for sources in emitted.sources("cortex-m7")]
    for language in (["-std=c99", "-pedantic"], ["-xc++", "-std=c++11"], ["-xc++", "-std=c++20"]):
        run("gcc", *language, *WARNINGS, "-fsyntax-only", *headers, DRIVER.name, folder=tmp_path)


def test_the_square_root_without_a_unit_is_exactly_rounded(tmp_path):
    (tmp_path / "roots.c").write_text(
        '#include "canc_float.h"\n'
        "void roots(uint32_t n, float *x) { for (uint32_t i = 0; i < n; i++) x[i] = canc_soft_sqrtf(x[i]); }"
    )
    include = f"-I{Path(canc_runtime.__file__).parent / 'c'}"
    run("gcc", *FLAGS, "-O2", include, "-shared", "-fPIC", "roots.c", "-o", "roots.so", folder=tmp_path)
    edges = [0, 1, 2, 3, 0x7FFFFF, 0x800000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000, 0x80000000, 0x80000001, 0xFF800000]
    values = np.concatenate([edges, np.arange(0, 1 << 32, 4099)]).astype(np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        wanted = np.sqrt(values)
    open_machine(tmp_path / "roots.so", None).call("roots", len(values), values)
    np.testing.assert_array_equal(values, wanted)
    np.testing.assert_array_equal(np.signbit(values[values == 0]), np.signbit(wanted[wanted == 0]))
