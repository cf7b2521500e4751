"""The instructions that 64 loaded signatures add to each normal frame on Cortex-M7, counted in the emulator.

Run it from the repository's root as `python -m benchmarks.signatures LOG...`. docs/signatures.md gives the method.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

from canc_runtime import read_log
from tests.signature_sets import SETS, Meter

FRAMES = 4000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each draws every set anew")
    parser.add_argument("--alone", action="store_true", help="with no profile after the signatures")
    options = parser.parse_args()
    captures = [(frames := read_log(log))[~frames.is_attack][:FRAMES] for log in options.logs]
    meters = [Meter(frames, ahead_of_profile=not options.alone) for frames in captures]
    print("| Signatures |", " | ".join(log.name for log in options.logs), f"|\n{'|---' * (1 + len(meters))}|")
    for name, make in SETS.items():
        added = [np.concatenate([meter.added(make, seed) for seed in options.seeds]) for meter in meters]
        print(f"| {name} |", " | ".join(f"{counts.mean():.0f}, {counts.max()}" for counts in added), "|", flush=True)


if __name__ == "__main__":
    main()
