"""Running one trial in a worker process."""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.papers.trials import SPECS, Figures, Trial
from canc_runtime.errors import Note


def run(trial: Trial, seed: int, keep: Path | None) -> Figures:
    identity = (trial.title, trial.data, trial.stage, seed, (SPECS / f"{trial.spec}.canspec").read_text())
    kept = keep and keep / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"
    if kept and kept.exists():
        return json.loads(kept.read_text())["figures"]
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore", category=Note):
        try:
            figures = trial.run(seed, Path(work))
        except Exception as error:
            print(f"FAILED {trial.spec} {trial.title} seed {seed}: {error!r}", file=sys.stderr)
            raise
    name = f"{trial.spec}, {', '.join(trial.title)} {trial.part}".strip()
    print(f"{time.monotonic() - start:4.0f} s  {name}, seed {seed}", file=sys.stderr)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps({"trial": name, "seed": seed, "figures": figures}))
    return figures
