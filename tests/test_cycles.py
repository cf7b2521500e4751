"""The cycle estimate, against llvm-mca's for the same instructions."""

import re
import shutil
import subprocess

import pytest

from canc_runtime.emulator import Emulator
from canc_targets import toolchain
from canc_targets.target import find_target

ROUNDS = 50
BODIES = {
    "independent": "add r0, r0, #1; add r1, r1, #1; eor r2, r2, #1; eor r3, r3, #1",
    "dependent": "add r0, r0, r1; eor r0, r0, r2; add r0, r0, r3",
    "multiplies": "smlad r0, r2, r3, r0; smlad r1, r2, r3, r1; smlad r0, r2, r3, r0",
    "load and use": "ldr r0, [sp, #-8]; add r1, r1, r0; ldrb r0, [sp, #-4]; add r1, r1, r0",
    "float chain": "vmul.f32 s0, s0, s1; vadd.f32 s0, s0, s2",
    "four sums": "; ".join(f"vfma.f32 s{n}, s8, s9" for n in range(4)),
    "one sum": "vfma.f32 s0, s8, s9",
    "division": "vdiv.f32 s0, s1, s0",
}
BURSTS = {f"burst {words}": f"vldmia r0, {{s0-s{words - 1}}}" for words in (2, 16)}


@pytest.fixture(scope="module")
def cycles(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("cycles"), find_target("cortex-m7")
    functions = (
        f'__attribute__((naked)) void f{n}(void) {{ __asm__(".rept {ROUNDS}; {body}; .endr; bx lr"); }}'
        for n, body in enumerate((BODIES | BURSTS).values())
    )
    (folder / "bodies.c").write_text("\n".join(functions))
    image = toolchain.link(toolchain.compile_objects([folder / "bodies.c"], target, folder), target, folder / "bodies")
    machine, found = Emulator(image, target.emulator), {}
    for n, name in enumerate(BODIES | BURSTS):
        with machine.counting(f"f{n}", cycles=True) as counts:
            machine.call(f"f{n}", 0)
        found[name] = counts[f"f{n}"][0] / ROUNDS
    return found


@pytest.mark.skipif(not shutil.which("llvm-mca"), reason="needs LLVM")
@pytest.mark.parametrize("name", BODIES)
def test_the_estimate_agrees_with_llvm_mca(cycles, name):
    command = ["llvm-mca", "-mtriple=thumbv7em", "-mcpu=cortex-m7", f"-iterations={ROUNDS}"]
    report = subprocess.run(command, input=BODIES[name], capture_output=True, text=True, check=True).stdout
    assert cycles[name] == pytest.approx(int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ROUNDS, rel=0.1)


def test_a_burst_takes_a_cycle_for_two_words(cycles):
    assert [cycles[name] for name in BURSTS] == pytest.approx([1, 8], rel=0.05)
