"""The search itself: trials until there are enough, and then the winner."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path

from canc.language.checker import Overrides, check_space, read_spec
from canc.language.spec import Spec
from canc.progress import Progress, quiet
from canc.spreading.outcome import WorkerDiedError
from canc.spreading.workers import Effort, Workers
from canc.tuning.bench import Bench
from canc.tuning.conditions import files_among, inputs
from canc.tuning.objective import choose_metric
from canc.tuning.report import Tuning, progress_line
from canc.tuning.sampling import next_points
from canc.tuning.study import open_study
from canc.tuning.trial import Trial
from canc.tuning.winner import require_replaceable, require_same_files, saved_like, winning_text
from canc.tuning.work import TrialWork
from canc_runtime.errors import CancError, Note
from canc_runtime.files import StrPath, refuse_overwriting_input, replacing
from canc_runtime.text import decode
from canc_targets.target import HOST, Target, find_target

MAX_TRIALS = 2000

_A_TRIAL = Effort(0.001, 1.5e9)  # how long one takes is known only by timing it
_WORTHWHILE_SECONDS = 15  # a worker imports the compiler and reads the data again


def tune(
    spec: StrPath | Spec,
    target: StrPath | None = None,
    output: StrPath | None = None,
    *,
    set: Overrides | None = None,
    trials: int = 20,
    timeout: float | None = None,
    metric: str | None = None,
    seed: int = 0,
    study: StrPath | None = None,
    force: bool = False,
    batch: int = 4,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = quiet,
    on_trial: Progress = quiet,
) -> Tuning:
    """Search the spec's ranges until `study` holds `trials` trials, and write the best that fits to `output`.

    No trial but the first starts after `timeout` seconds. `on_trial` gets a line for each, and `progress` its phases.
    Guided trials are picked `batch` at a time, which is how many of them can run at once.
    """
    started, path = time.monotonic(), spec.anchor.path if isinstance(spec, Spec) else Path(spec)
    if not 1 <= trials <= MAX_TRIALS:
        raise CancError(f"a search has from 1 to {MAX_TRIALS:,} trials, not {trials:,}")
    if seed < 0:
        raise CancError("a seed cannot be negative")
    if batch < 1:
        raise CancError(f"a batch has at least one trial, not {batch}")
    saved = spec.source.encode() if isinstance(spec, Spec) else read_spec(path)
    space, specs = check_space(path, decode(saved), set)
    if set:  # the winner was measured with the overrides, so it holds them
        saved = saved_like(specs[0].source, saved)
    if not space.knobs:
        raise CancError(f"{path} has nothing to search; write a value as `range(2, 8)` or `choice([relu, tanh])`")
    bench = Bench(space, specs[0], _target(specs[0], target), choose_metric(specs, metric))
    output = Path(output or path.with_name(f"{path.stem}.tuned.canspec"))
    study = Path(study or path.with_name(f"{path.stem}.study"))
    if output.resolve() == study.resolve():
        raise CancError(f"{output} cannot be both the winner and the study")
    files = files_among(inputs(specs))
    board = [Path(target)] if isinstance(target, str | PathLike) else []
    for written in (output, study):
        refuse_overwriting_input(written, *board, *(file for each in specs for file in each.files))
    require_same_files(specs, output)

    stamps = _stamps(files)
    work = TrialWork(bench, specs, seed)
    workers = Workers(work, jobs, scheduler, _WORTHWHILE_SECONDS, keeps_threads=True)
    with open_study(study, work.conditions) as stored, _notes_once(), workers:
        require_replaceable(output, stored, force)
        done = stored.trials()
        resumed, stopped = len(done), "trials"
        if done:
            on_trial(f"resuming after trial {resumed}, from {study}")
        elif changes := stored.changes():
            _note(f"the trials in {study} are not reused, as these have changed: {', '.join(changes)}")
        while len(done) < trials and stopped == "trials":
            points = islice(next_points(space, done, bench.metric, seed, batch), trials - len(done))
            items = list(enumerate(points, len(done) + 1))
            outcomes = workers.map(
                items,
                [_A_TRIAL] * len(items),
                progress,
                rounds=(trials - len(done)) / max(len(items), 1),
                deadline=started + timeout if done and timeout is not None else math.inf,
            )
            for (number, point), outcome in zip(items, outcomes, strict=False):
                if changed := _stamps(files).items() - stamps.items():
                    raise CancError(f"{min(changed)[0]} changed during the search; run it again once it has settled")
                if isinstance(outcome.error, WorkerDiedError):
                    done.append(Trial(number, point, space.describe(point), failure=str(outcome.error)))
                else:
                    done.append(outcome.result())
                stored.add(done[-1], space)
                on_trial(progress_line(done[-1], bench.metric, trials))
            stopped = "exhausted" if not items else "timeout" if len(done) < items[-1][0] else "trials"

        result = Tuning(bench.target.name, bench.metric, done, resumed, stopped, study, None)
        if result.winner is None:
            return result
        content = winning_text(space, result.winner.point, saved)
        require_replaceable(output, stored, force)  # it may have been edited while the search ran
        stored.remember_winner(content)
        with replacing(output) as file:
            file.write(content)
        return replace(result, output=output)


def _target(spec: Spec, name: StrPath | None) -> Target:
    named = [find_target(each) for each in spec.budgets]
    likeliest = [target for target in named if target.emulator] or named or [find_target(HOST)]
    if name is None and len(likeliest) > 1:
        raise CancError(f"the spec has budgets for {' and '.join(spec.budgets)}; pick one with --target")
    target = find_target(name) if name else likeliest[0]
    budget = spec.budgets.get(target.name)
    if named and budget is None:
        _note(f"the spec's budgets are for {', '.join(spec.budgets)}, and do not bind a search for {target.name}")
    elif budget and budget.step_instructions and not target.emulator:
        _note(f"instructions are not counted on {target.name}, so `step_instructions` does not bind this search")
    return target


def _stamps(files: list[Path]) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def _note(message: str) -> None:
    warnings.warn(message, Note, stacklevel=3)


@contextmanager
def _notes_once() -> Iterator[None]:
    """Every trial's build would repeat what the first said about the data."""
    show, seen = warnings.showwarning, set()

    def show_if_new(message: Warning | str, *others: object, **named: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            show(message, *others, **named)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        warnings.showwarning = show_if_new
        yield
