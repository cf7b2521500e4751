"""Arbitrary frames through a detector with every kind of stage, under sanitizers. docs/robustness.md gives the method.

Run it from the repository's root as `PYTHONPATH=tests python -m benchmarks.robustness [FRAMES [SEED]]`.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from tests import every_stage
from tests.sanitized import SanitizedDetector


def main(count: int = 100_000_000, seed: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        detector = SanitizedDetector(every_stage.built("x86-64"), Path(folder))
        events = detector.run(every_stage.eventful_traffic(), count, seed)
    print(f"{count:,} frames and no fault, with {len(detector.counters):,} counters started near overflow. Events:")
    for rule, number in events.items():
        print(f"  {rule:16}{number:12,}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
