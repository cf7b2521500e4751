"""The result of a search, as text and as JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from canc.tuning.trial import Trial, ranked
from canc.wording import counted

_ROWS_SHOWN = 10
_HEADINGS = {
    "inputs": "Inputs",
    "false_alarms_per_hour": "False alarms/h",
    "flash_bytes": "Flash B",
    "ram_bytes": "RAM B",
    "instructions": "Instructions",
}
_NOUNS = {
    "flash_bytes": "bytes of flash",
    "ram_bytes": "bytes of RAM",
    "instructions": "instructions on average",
    "step_instructions_bound": "instructions in a step",
    "load_share": "of the processor's time",
    "false_alarms_per_hour": "false alarms an hour",
}
_STOPS = {"trials": "", "timeout": ", until the time ran out", "exhausted": ", which is every combination"}


@dataclass(frozen=True)
class Tuning:
    target: str
    metric: str
    trials: list[Trial]  # in the order in which they ran
    resumed: int  # how many of them came from the study file
    stopped: str  # "trials", "timeout" or "exhausted"
    study: Path
    output: Path | None  # None if no trial fits

    @property
    def winner(self) -> Trial | None:
        return next((trial for trial in ranked(self.trials, self.metric) if trial.fits), None)

    def to_json(self) -> dict[str, Any]:
        def entry(trial: Trial) -> dict[str, Any]:
            own = {name: value for name, value in asdict(trial).items() if name != "point"}
            return own | {"fits": trial.fits, "excess": trial.excess}

        return {
            "format_version": 1,
            **{name: getattr(self, name) for name in ("target", "metric", "resumed", "stopped")},
            "study": str(self.study),
            "output": self.output and str(self.output),
            "winner": self.winner and entry(self.winner),
            "trials": [entry(trial) for trial in self.trials],
        }

    def __str__(self) -> str:
        order = ranked(self.trials, self.metric)
        fit, failed = sum(trial.fits for trial in order), sum(trial.failure is not None for trial in order)
        resumed = f" ({self.resumed} from {self.study})" if self.resumed else ""
        head = (
            f"{counted(len(order), 'trial')} for {self.target}{resumed}{_STOPS[self.stopped]}: "
            f"{fit} within budget, {len(order) - fit - failed} over, {failed} failed"
        )
        return "\n\n".join([head, _table(order, self.metric), self._verdict(order[0])])

    def _verdict(self, best: Trial) -> str:
        if best.failure:
            return f"No trial could be built, so nothing was written. Trial {best.number}: {best.failure}"
        if not best.fits:
            return f"No trial fits, so nothing was written. The nearest is trial {best.number}, {_excess(best)}."
        caution = "It was picked on validation data, which flatters its score: `canc test` measures it afresh."
        if len({trial.figures.get("inputs") for trial in self.trials if trial.fits}) > 1:
            caution += "\nThe trials cut different inputs from that data, so their scores compare only roughly."
        return f"Trial {best.number} wins, and is written to {self.output}.\n{caution}"


def progress_line(trial: Trial, metric: str, trials: int) -> str:
    if trial.failure:
        outcome = f"failed: {trial.failure.splitlines()[0]}"
    else:
        outcome = f"{metric} {trial.score:.4g}" + ("" if trial.fits else f", but {_excess(trial)}")
    return f"trial {trial.number} of {trials} ({_values(trial)}): {outcome}"


def _table(order: list[Trial], metric: str) -> str:
    columns = [name for name in _HEADINGS if any(name in trial.figures for trial in order)]
    rows = [["Trial", metric, *(_HEADINGS[name] for name in columns), "Fits", "Values"]]
    for trial in order[:_ROWS_SHOWN]:
        figures = [_amount(trial.figures[name]) if name in trial.figures else "-" for name in columns]
        score, fits = ("-", "failed") if trial.failure else (f"{trial.score:.4g}", "yes" if trial.fits else "no")
        rows.append([str(trial.number), score, *figures, fits, _values(trial)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, figures, widths), values]) for *figures, values in rows]
    return "\n".join(lines + [f"and {len(order) - _ROWS_SHOWN} more; --json lists all"] * (len(order) > _ROWS_SHOWN))


def _excess(trial: Trial) -> str:
    return "over by " + " and ".join(
        f"{_figure(name, amount)} {_NOUNS[name]} ({_figure(name, trial.limits[name])} allowed)"
        for name, amount in trial.excess.items()
    )


def _values(trial: Trial) -> str:
    return ", ".join(f"{name} = {value}" for name, value in trial.values.items())


def _figure(name: str, number: float) -> str:
    return f"{_amount(100 * number)}%" if name == "load_share" else _amount(number)


def _amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
