"""One `expect` line, held against what was measured."""

from __future__ import annotations

from scipy.special import gammaincinv

from canc.evaluate.detection import HOUR, Detection
from canc.evaluate.table_measures import Figures
from canc.language.arguments import RATE, SHARE, SIZE
from canc.language.expectations import AMOUNT, METRICS, Expectation
from canc.regression.record import cost_figures
from canc.regression.report import EXPECT, Outcome
from canc.wording import counted
from canc_runtime.manifest import Manifest

_FORMATS = {SHARE.name: "{:.2%}", RATE.name: "{:,.4g}/h", SIZE.name: "{:,} B", AMOUNT.name: "{:.4g}"}


def judge(expectation: Expectation, manifest: Manifest, found: Detection | Figures | None) -> Outcome:
    """`found` is None without test data."""
    metric = METRICS[expectation.metric]
    if metric.cost_key:
        measured = cost_figures(manifest).get(metric.cost_key)
        note = f": {metric.absent.format(target=manifest['target'])}" if measured is None else ""
        return _outcome(expectation, measured, note)
    if found is None:
        return _outcome(expectation, None, ": the `data` block has no `test`")
    return _on_frames(expectation, found) if isinstance(found, Detection) else _on_tables(expectation, found)


def _outcome(expectation: Expectation, measured: float | None, note: str = "") -> Outcome:
    spelling = _FORMATS.get(METRICS[expectation.metric].dimension.name, "{:,}")
    verb = "at most" if expectation.confidence else "measured"
    finding = "nothing to measure" if measured is None else f"{verb} {spelling.format(measured)}"
    holds = expectation.holds_for(measured)
    return Outcome(EXPECT, expectation.text, "pass" if holds else "FAIL", finding + note, measured=measured)


def _on_frames(expectation: Expectation, found: Detection) -> Outcome:
    metric = METRICS[expectation.metric]
    if metric.measure is None:
        return _outcome(expectation, None, ": it is measured only on tables")
    if metric.dimension is RATE:
        return _false_alarms(expectation, found)
    measured = metric.measure(found, expectation.attack)
    attacks = f": the test data's attacks are {', '.join(found.events) or 'none'}"
    return _outcome(expectation, measured, attacks if measured is None else "")


def _false_alarms(expectation: Expectation, found: Detection) -> Outcome:
    hours, rate = found.quiet_us / HOUR, found.false_alarms_per_hour
    if rate is None:
        return _outcome(expectation, None, ": the test data has no time free of attacks")
    if not expectation.confidence:
        supported = f"which supports {found.false_alarms_per_hour_bound:,.4g}/h at 95% confidence"
        return _outcome(expectation, rate, f" in {hours:.3g} h, {supported}")
    most = float(gammaincinv(found.false_alarms + 1, expectation.confidence))  # the Poisson mean's upper limit
    note = f" from {counted(found.false_alarms, 'false alarm')} in {hours:.3g} h"
    if not expectation.holds_for(most / hours):
        note += f"; that takes {_hours(most / expectation.bound - hours)} more hours of normal traffic without another"
        if not expectation.holds_for(rate):
            note += f", which is unlikely at the {rate:,.4g}/h measured"
    return _outcome(expectation, most / hours, note)


def _on_tables(expectation: Expectation, figures: Figures) -> Outcome:
    read = METRICS[expectation.metric].on_tables
    if read is None:
        return Outcome(EXPECT, expectation.text, "skip", "nothing to measure: it is measured only on frames")
    measured = read(figures, expectation.attack)
    if measured is None and "classes" in figures:
        return _outcome(expectation, None, f": the test data's classes are {', '.join(figures['confusion'])}")
    if measured is None:
        return _outcome(expectation, None, ": the model predicts a value, which `mae` measures")
    baseline = f"; the training mean gives {figures['baseline']['mae']:.4g}" if "mae" in figures else ""
    return _outcome(expectation, measured, baseline)


def _hours(hours: float) -> str:
    return f"{hours:.3g}" if hours < 100 else f"{hours:,.0f}"
