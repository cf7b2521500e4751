"""Measures the specs in specs/papers on real data, and prints the tables of docs/papers.md.

    python -m benchmarks.papers [--only TEXT] [--seeds 3] [--data DIR] [--keep DIR]

It builds on every core at once. With --keep, each finished trial is stored there and a later run takes it up.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
from collections import defaultdict
from pathlib import Path

from benchmarks.papers.plan import tables
from benchmarks.papers.report import Results, combinations_text, mean_of, table_text
from benchmarks.papers.running import run
from benchmarks.papers.trials import SPECS, Figures, on_attack_combinations

_TRIALS_A_PROCESS = 12  # JAX keeps what it has compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the trials whose table, spec or titles hold this text")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=SPECS.parents[2] / "shared")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    planned = tables(options.data.resolve())
    chosen = [
        (name, trial)
        for name, table in planned.items()
        for trial in table.trials
        if options.only in " ".join((name, trial.spec, *trial.title))
    ]
    context, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with context.Pool(cores, maxtasksperchild=_TRIALS_A_PROCESS) as pool:
        runs = [
            (name, trial, seed, pool.apply_async(run, (trial, seed, options.keep)))
            for seed in range(options.seeds)
            for name, trial in chosen
        ]
        pool.close()
        pool.join()
    parts: defaultdict[tuple[str, tuple[str, ...], int], list[Figures]] = defaultdict(list)
    for name, trial, seed, pending in runs:
        parts[name, trial.title, seed].append(pending.get())
    results: defaultdict[str, Results] = defaultdict(lambda: defaultdict(list))
    for (name, title, _), own in parts.items():
        results[name][title].append({key: mean_of(figures[key] for figures in own) for key in own[0]})
    for name, rows in results.items():
        print(f"{name}\n\n{table_text(planned[name], rows)}\n")
    mosaics = {t.title: results[name][t.title] for name, t in chosen if t.judge is on_attack_combinations}
    if mosaics:
        print(f"combinations: accuracy / F1\n\n{combinations_text(mosaics)}")


if __name__ == "__main__":
    main()
