"""The default canc_verify on every shipped target: whether it is right, and what it costs. See docs/storage.md.

Run it from the repository's root as `python -m benchmarks.verifier`.
"""

from __future__ import annotations

import statistics
import tempfile
from pathlib import Path

import numpy as np

from canc_runtime.emulator import Emulator
from canc_targets.footprint import section_sizes, stack_bytes
from canc_targets.target import find_target, target_names
from canc_targets.toolchain import routines_for
from tests.test_verifier import DefaultVerify, flipped, signed

MESSAGE_BYTES, SIGNATURES = 2048, 3


def measure(name: str, folder: Path) -> str:
    verify, random = DefaultVerify(name, folder), np.random.default_rng(0)
    cases = [signed(MESSAGE_BYTES, random) for _ in range(SIGNATURES)]
    if not all(verify(*case) and not verify(*flipped(case, which % 3, 77)) for which, case in enumerate(cases)):
        raise SystemExit(f"{name}: a wrong answer")
    instructions = ""
    if isinstance(verify.machine, Emulator):
        with verify.machine.counting("canc_verify") as counts:
            for case in cases:
                verify(*case)
        instructions = f"{statistics.fmean(counts['canc_verify']):,.0f}"
    objects = [verify.object, *routines_for([verify.object], find_target(name), folder / "routines.o")]
    flash = sum(size for path in objects for size in section_sizes(path).values())
    return f"| {name} | {flash:,} | {stack_bytes(objects, 'canc_verify'):,} | {instructions} |"


def main() -> None:
    print("| Target | Flash bytes | Stack bytes | Instructions |\n|---|---:|---:|---:|")
    for name in target_names():
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
