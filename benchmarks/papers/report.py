"""Results as Markdown tables: the mean over seeds, with the lowest and highest."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.papers.plan import Table
from benchmarks.papers.trials import Figures, combinations

_SPELLINGS = {
    "false_alarms": ",.0f",
    "caught": ".0%",
    "copies": ".0%",
    "flagged": ".1%",
    "attacked": ".0%",
    "watched": ".0f",
    "physical": ".0f",
    "mae": ".4f",
    "cosine": ".4f",
    "pearson": ".4f",
}

Results = dict[tuple[str, ...], list[Figures]]  # by a row's titles, one for each seed


def table_text(table: Table, results: Results) -> str:
    def cell(title: tuple[str, ...], key: str) -> str:
        values = [value for figures in results[title] if (value := figures.get(key)) is not None]
        if not values:
            return ""
        spelling = _SPELLINGS.get(key.split()[-1], ".3f")
        low, mean, high = (format(value, spelling) for value in (min(values), statistics.fmean(values), max(values)))
        return mean if low == high else f"{mean} ({low}-{high})"

    rows = ([*title, *(cell(title, key) for key in table.columns.values())] for title in results)
    return _markdown([*table.titles, *table.columns], rows)


def combinations_text(results: Results) -> str:
    def cell(seeds: list[Figures], name: str) -> str:
        means = (mean_of(figures[f"{name} {key}"] for figures in seeds) for key in ("accuracy", "f1"))
        return " / ".join("-" if mean is None else f"{mean:.3f}" for mean in means)

    names = [" + ".join(kinds) for kinds in combinations()]
    header = ["Attacks", *(f"{data}, {detector.split()[-1]}" for data, detector, _ in results)]
    return _markdown(header, ([name, *(cell(seeds, name) for seeds in results.values())] for name in names))


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
