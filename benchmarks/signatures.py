"""The instructions that 64 signatures add to each normal frame on Cortex-M7, counted in the emulator.

Run it from the repository's root as `python -m benchmarks.signatures LOG...`. docs/signatures.md gives the method.
"""

from __future__ import annotations

import sys
from pathlib import Path

from canc_runtime import read_log
from tests.signature_sets import SETS, added_instructions

FRAMES = 4000


def main(logs: list[str]) -> None:
    captures = [(frames := read_log(log))[~frames.is_attack][:FRAMES] for log in logs]
    print("| Signatures |", " | ".join(Path(log).name for log in logs), f"|\n{'|---' * (1 + len(logs))}|")
    for name, make in SETS.items():
        added = [added_instructions(make(frames), frames) for frames in captures]
        print(f"| {name} |", " | ".join(f"{counts.mean():.0f}, {counts.max()}" for counts in added), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
