"""The same work on each of many logs, where one that fails costs the others nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from canc.spreading.finding import Sizes
from canc.spreading.outcome import Value
from canc.spreading.workers import Effort, Workers
from canc.wording import counted
from canc_runtime.errors import CancError
from canc_runtime.logs.places import Place, fetched

Advance = Callable[[float], None]  # takes the share that is done
ReadingProgress = Callable[[Path], AbstractContextManager[Advance]]
Result = TypeVar("Result")

_WORTHWHILE_SECONDS = 3
_LOG = Effort(0.005, 250e6)  # whatever its size
_TEXT_BYTES_A_FRAME, _PACKED_BYTES_A_FRAME = 40, 10
_PACKED = (".gz", ".blf", ".parquet", ".mf4")
_UNKNOWN_FRAMES = 1_000_000
_FAILURES_NAMED = 10


def no_progress(_: Path) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)


@dataclass(frozen=True)
class Failure:
    name: str
    error: str

    def __str__(self) -> str:
        return self.error if self.name in self.error else f"{self.name}: {self.error}"


class PartialError(CancError):
    """Some logs failed. `result` covers the others, and its `failed` lists these."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def whole(result: Result, done: int, failed: Sequence[Failure]) -> Result:
    """The result if no log failed. Otherwise it is in a PartialError, where nobody takes it for whole."""
    if failed:
        head = f"{len(failed):,} of {done + len(failed):,} logs failed, and the results cover only the other {done:,}"
        raise PartialError(_listing(head, failed), result)
    return result


def failure_lines(done: int, failed: Sequence[Failure]) -> list[str]:
    head = f"INCOMPLETE: this covers {done:,} of {done + len(failed):,} logs. {counted(len(failed), 'log')} failed:"
    return [head, *(f"  {failure}" for failure in failed)] if failed else []


def each_log(
    work: Callable[[Place, int, Advance], Value],
    logs: Sizes,
    a_frame: Effort,
    jobs: int | None,
    scheduler: str | None,
    progress: ReadingProgress,
) -> tuple[list[Value], list[Failure], list[str]]:
    """The values, the failures and the notes. `work` takes a fetched log and its index. Raises if every log fails."""
    places = list(logs)
    if pipes := [place for place in places if isinstance(place, Path) and logs[place] is None and place.exists()]:
        if scheduler:
            raise CancError(f"a cluster cannot read the pipe {pipes[0]}; save it to a file first")
        jobs = 1
    efforts = [_effort(place, size, a_frame) for place, size in logs.items()]
    values: list[Value] = []
    failed: list[Failure] = []
    notes: list[str] = []
    with (
        Workers(partial(_on_fetched, work), jobs, scheduler, _WORTHWHILE_SECONDS) as workers,
        progress(Path(places[0].name if len(places) == 1 else f"{len(places):,} logs")) as advance,
    ):

        def advance_by(share: float) -> None:
            advance((len(values) + len(failed) + share) / len(places))

        for place, outcome in zip(places, workers.map(list(enumerate(places)), efforts, advance_by), strict=True):
            notes += outcome.notes
            if outcome.error is None or len(places) == 1 or isinstance(outcome.error, ImportError):
                values.append(outcome.result())
            else:
                failed.append(Failure(str(place), _reason(outcome.error)))
            advance_by(0)
    if not values:
        reasons = {failure.error for failure in failed}
        raise CancError(reasons.pop() if len(reasons) == 1 else _listing(f"all {len(failed):,} logs failed", failed))
    return values, failed, notes


def _on_fetched(work: Callable[[Place, int, Advance], Value], item: tuple[int, Place], advance: Advance) -> Value:
    with fetched(item[1]) as place:
        return work(place, item[0], advance)


def _effort(place: Place, size: int | None, a_frame: Effort) -> Effort:
    frames = (size or 0) / (_PACKED_BYTES_A_FRAME if place.name.lower().endswith(_PACKED) else _TEXT_BYTES_A_FRAME)
    return Effort(_LOG.seconds + frames * a_frame.seconds, _LOG.memory + (frames or _UNKNOWN_FRAMES) * a_frame.memory)


def _reason(error: BaseException) -> str:
    if isinstance(error, CancError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "memory ran out; split the log, or use fewer jobs"
    return f"a bug in canc ({type(error).__name__}: {error}); run this log alone for the traceback, and report it"


def _listing(head: str, failed: Sequence[Failure]) -> str:
    more = [f"and {len(failed) - _FAILURES_NAMED:,} more"] * (len(failed) > _FAILURES_NAMED)
    return "\n  ".join([f"{head}:", *map(str, failed[:_FAILURES_NAMED]), *more])
