"""The example firmware, built by CMake with Arm's gcc and booted in QEMU, against the host on a real capture."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import canc
import canc_runtime
from canc_runtime import Frames
from canc_runtime.frames import ERROR, SECOND
from examples.uart_firmware import feed
from tests.updatable import key_folder

EXAMPLE = Path(feed.__file__).parent
QEMU = ["qemu-system-arm", "-display", "none", "-monitor", "none", "-serial", "stdio"]
SPEC = """canspec 1
data {{ train = "{capture}" }}
detector known = signatures()
detector rules = profile()
detector trees = fields([id, length, payload]) |> xgboost(rounds = 4, depth = 3)
cascade {{
  known: alert if broken
  trees: alert if score > 0.5
  rules: alert if broken
}}
"""
UPDATES = 'updates {{ variant = "road", keys = ["{key}"] }}\n'
OWN_VERIFIER = "bool canc_verify(const uint8_t k[32], const uint8_t *m, size_t n, const uint8_t s[64]) { return 0; }\n"
THE_READERS_OWN = """#include "canc.h"
enum { MCAN_FIFO_LOST_MESSAGE = 1 << 3, MCAN_BUS_OFF_CHANGED = 1 << 25 };
typedef uint32_t TickType_t;
uint64_t now_us(void);
uint32_t mcan_take_interrupts(void), xTaskGetTickCount(void), pdMS_TO_TICKS(uint32_t);
bool mcan_take_from_fifo(uint32_t *), mcan_is_bus_off(void), take_mode_change(uint32_t *);
void forward(const canc_frame *), report(const canc_event *), vTaskDelayUntil(TickType_t *, TickType_t);
void halt(void), enable_can_interrupts(void), wait_for_10_ms_tick(void);
bool flash_erase(const uint8_t *), flash_program(const uint8_t *, const uint8_t *);
"""

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["arm-none-eabi-gcc", "cmake", QEMU[0]])), reason="needs Arm's gcc, CMake and QEMU"
)


@pytest.fixture(scope="module")
def host(shared, tmp_path_factory):
    """The host's build, beside its spec and a log. QEMU's UART is slow, so the log is 1.5 s around an attack."""
    folder, road = tmp_path_factory.mktemp("firmware"), shared / "vehicles/road"
    spec = SPEC.format(capture=road / "train/fuzzing_1.csv.gz")
    (folder / "fixed.canspec").write_text(spec)
    (folder / "road.canspec").write_text(spec + UPDATES.format(key=key_folder() / "root.pub"))
    frames = canc_runtime.read_log(road / "test/fuzzing_2.csv.gz")
    end = frames.time_us[frames.is_attack][0] + SECOND // 2
    frames = frames[(end - 1.5 * SECOND < frames.time_us) & (frames.time_us < end)]
    overflow = [0, 1, 3, 0, 0, 0, 0, 0]
    losses = Frames.of(frames.time_us[[100, 200, 300]], [0x004, 0x040, 0x100], overflow, flags=ERROR)
    canc_runtime.write_log(Frames.concatenate([frames, losses]).sorted_by_time(), folder / "attack.csv")
    built = canc.build(folder / "road.canspec", "x86-64", folder / "host")
    (folder / "new.cansig").write_text(f'cansig 1\nsignature "first" {{ class = anomaly, id = {frames.id[0]:#x} }}')
    canc.pack(built.folder, [folder / "new.cansig"], folder / "new.canpack", key=key_folder() / "root.key")
    return built


def compile_firmware(artifact, board, folder, *options):
    options = f"-DARTIFACT={artifact}", f"-DBOARD={board}", *options
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "firmware.elf"


def run_feed(*arguments):
    return feed.main([str(argument) for argument in arguments])


@pytest.mark.parametrize(("board", "target"), [("mps2-an500", "cortex-m7"), ("mps2-an386", "cortex-m4")])
def test_the_board_gives_the_hosts_verdicts_and_alarms(host, board, target, tmp_path, command, capsys):
    """The M7 first stores a pack. The M4's detector takes none."""
    log = host.folder.with_name("attack.csv")
    pack = log.with_name("new.canpack") if target == "cortex-m7" else None
    given = [log, "--json", *(["--pack", pack] if pack else [])]
    artifact = canc.build(
        log.with_name("road.canspec" if pack else "fixed.canspec"), target, tmp_path / "artifact"
    ).folder
    image = compile_firmware(artifact, board, tmp_path / "build")
    printed = command("run", host.folder, *given, "--verdicts", tmp_path / "host.csv").out
    uart = ["--", *QEMU, "-M", board, "-kernel", image]
    assert run_feed(artifact, *given, "--verdicts", tmp_path / "board.csv", *uart) == 0

    expected = host.run(log, packs=pack, exact_scores=False)
    verdicts, scores = np.loadtxt(tmp_path / "board.csv", str, delimiter=",", skiprows=1, usecols=(3, 4)).T
    assert verdicts.tolist() == expected.verdicts.tolist()
    assert np.array_equal(scores.astype(np.float32), expected.score)
    assert expected.alerted.sum() > 50

    def events(text):
        """After the last frame, the host sums up what is held back without waiting."""
        end = expected.frames.time_us[-1] / SECOND
        return [event | {"time": min(event["time"], end)} for event in map(json.loads, text.splitlines())]

    assert events(capsys.readouterr().out) == events(printed)
    assert {"score", "overrun", "bus_off"} <= {event["rule"] for event in events(printed)}
    if pack:
        assert "signature" in {event["rule"] for event in events(printed)}
        (tmp_path / "cut.canpack").write_bytes(pack.read_bytes()[:-1])
        assert run_feed(artifact, log, "--pack", tmp_path / "cut.canpack", *uart) == 2
        assert "did not take the pack: CANC_STORE_REFUSED" in capsys.readouterr().err


def test_a_build_that_differs_fails_its_self_test_at_boot(host, tmp_path, capsys):
    log = host.folder.with_name("attack.csv")
    edited = shutil.copytree(host.folder, tmp_path / "edited")
    source = edited / "src/detector.c"
    changed = source.read_text().replace("return verdict;", "return (canc_verdict){1u, verdict.stage, 0u, 0.0f};")
    source.write_text(changed + OWN_VERIFIER)  # the host's default is for x86-64
    image = compile_firmware(edited, "mps2-an386", tmp_path / "build", "-DCANC_DEFAULT_VERIFY=OFF")
    assert run_feed(host.folder, log, "--", *QEMU, "-M", "mps2-an386", "-kernel", image) == 2
    assert "the self-test failed on the board" in capsys.readouterr().err


@pytest.mark.parametrize(("output", "message"), [("", "ended before the log"), ("login prompt", "does not run this")])
def test_a_command_that_is_not_the_board_is_an_error(host, capsys, output, message):
    stand_in = [sys.executable, "-c", f"print({output!r})"]
    assert run_feed(host.folder, host.folder.with_name("attack.csv"), "--", *stand_in) == 2
    assert message in capsys.readouterr().err


def test_the_porting_guides_code_compiles(host, tmp_path):
    blocks = re.findall(r"```c\n(.*?)```", (EXAMPLE.parents[1] / "docs/porting.md").read_text(), re.DOTALL)
    assert len(blocks) == 4
    (tmp_path / "guide.c").write_text(THE_READERS_OWN + "".join(blocks))
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fsyntax-only"]
    subprocess.run(["arm-none-eabi-gcc", *strict, "-I", host.folder / "src", tmp_path / "guide.c"], check=True)
