"""canc's tree ensembles beside emlearn's, m2cgen's, tl2cgen's, lleaves', onnxruntime's and emx-onnx-cgen's.

Run it from the repository's root as `python -m benchmarks.trees`. docs/vector-trees.md gives the method.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from operator import attrgetter
from pathlib import Path

from benchmarks import report
from benchmarks.trees.measuring import DEVICE, FUNCTIONS, HOST, SMALL, Result, add_times, build_and_count
from benchmarks.trees.models import recipes

Pair = tuple[float, float, str] | None  # canc's figure, the best peer's, and that peer
Column = Callable[[Result], Pair]


def against_best(figures: Mapping[str, float]) -> Pair:
    peers = [name for name in figures if not name.startswith("canc")]
    if "canc" not in figures or not peers:
        return None
    best = min(peers, key=figures.__getitem__)
    return figures["canc"], figures[best], best


def counted(task: str, figure: str) -> Column:
    of = attrgetter(figure)
    return lambda result: against_best({name: of(count) for name, count in result.counts.get(task, {}).items()})


def timed(task: str) -> Column:
    return lambda result: against_best(result.times.get(task, {}))


def against_smallest_emlearn(task: str, figure: str) -> Column:
    def column(result: Result) -> Pair:
        counts = result.counts.get(task, {})
        builds = [name for name in counts if name.startswith("emlearn")]
        if SMALL not in counts or not builds:
            return None
        smallest = min(builds, key=lambda name: counts[name].flash)
        return getattr(counts[SMALL], figure), getattr(counts[smallest], figure), smallest

    return column


def tables(targets: list[str]) -> dict[str, dict[str, Column]]:
    found = {}
    if DEVICE in targets:
        headings = {"Mean instructions": "mean", "Worst seen": "worst", "Estimated cycles": "cycles"}
        for task in FUNCTIONS:
            found[f"Cortex-M7, {task}"] = {heading: counted(task, figure) for heading, figure in headings.items()}
        found["Cortex-M7, `optimize = size`, against emlearn's smallest build"] = {
            f"{task.capitalize()}: {heading}": against_smallest_emlearn(task, figure)
            for task in FUNCTIONS
            for heading, figure in (("flash bytes", "flash"), ("instructions", "mean"))
        }
    if HOST in targets:
        tasks = (f"{task}, {form}" for task in FUNCTIONS for form in ("single", "batch"))
        found["x86-64, ns a row"] = {task.capitalize(): timed(task) for task in tasks}
    return found


def print_table(title: str, columns: dict[str, Column], results: list[Result]) -> None:
    print(f"\n## {title}\n{report.heading(['canc / best peer', *columns, 'Peers'])}")
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        pairs = {heading: pair for heading, column in columns.items() if (pair := column(result))}
        cells = dict.fromkeys(columns, "")
        for heading, (own, peer, _) in pairs.items():
            cells[heading] = " / ".join(f"{value:,.{int(value < 100)}f}" for value in (own, peer))
            cells[heading] += f" ({peer / own:.1f}x)"
            for group in (result.recipe.group, "All"):
                ratios[group][heading].append(peer / own)
        if pairs:
            peers = ", ".join(dict.fromkeys(peer for *_, peer in pairs.values()))
            print(report.row([result.recipe.name, *cells.values(), peers]))
    for group in sorted(ratios, key="All".__eq__):
        lists = (ratios[group][heading] for heading in columns)
        summaries = (f"{statistics.median(own):.2f}x, {min(own):.2f}x" if own else "" for own in lists)
        print(report.row([f"**{group}: median, worst**", *summaries, ""]))


def print_notes(results: list[Result]) -> None:
    models: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in results:
        for text, names in result.notes.items():
            for name in names:
                models[name, text].append(result.recipe.name.partition(":")[0])
    print("\n## Failures and differences from the training library\n")
    print("\n".join(f"- {name}: {text} ({'; '.join(own)})" for (name, text), own in sorted(models.items())) or "None.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", metavar="TEXT", help="models with this in their name; may repeat")
    parser.add_argument("--target", choices=(DEVICE, HOST))
    parser.add_argument("--jobs", type=int, help="processes that build; by default one for each core")
    parser.add_argument("--seed", type=int, default=0, help="of the first random shape")
    arguments = parser.parse_args()
    targets = [arguments.target] if arguments.target else [DEVICE, HOST]
    chosen = [
        one
        for one in recipes(arguments.seed)
        if any(text.lower() in one.name.lower() for text in arguments.only or [""])
    ]
    if not chosen:
        parser.error(
            f"no model has that in its name; they are {'; '.join(one.name for one in recipes(arguments.seed))}"
        )
    with tempfile.TemporaryDirectory() as folder:
        folders = (Path(folder, str(number)) for number in range(len(chosen)))
        with ProcessPoolExecutor(min(len(chosen), arguments.jobs or os.cpu_count() or 1)) as pool:
            results = list(pool.map(build_and_count, chosen, repeat(targets), folders))
        for result in results if HOST in targets else ():
            add_times(result)
    for title, columns in tables(targets).items():
        print_table(title, columns, results)
    print_notes(results)


if __name__ == "__main__":
    main()
