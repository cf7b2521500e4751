"""A bench as it is sent to a worker, which must find the same data and libraries there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from canc.language.space import Point
from canc.language.spec import Spec
from canc.progress import Progress
from canc.tuning.bench import Bench
from canc.tuning.conditions import conditions
from canc.tuning.trial import Trial
from canc_runtime.errors import CancError

_SHARE = "every worker needs the spec's files at the same paths, and the same libraries"


@dataclass
class TrialWork:
    bench: Bench
    specs: list[Spec]
    seed: int

    @cached_property
    def conditions(self) -> dict[str, str]:
        return conditions(self.bench, self.specs, self.seed)

    def __call__(self, item: tuple[int, Point], progress: Progress) -> Trial:
        return self.bench.run(*item, progress)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"bench": replace(self.bench), "conditions": self.conditions}  # without the data read

    def __setstate__(self, state: dict[str, Any]) -> None:
        expected = state.pop("conditions")
        vars(self).update(state)
        try:
            differing = [name for name, value in self.conditions.items() if value != expected[name]]
        except OSError as error:
            raise CancError(f"a worker cannot read {error.filename}; {_SHARE}") from None
        if differing:
            raise CancError(f"a worker has other {' and '.join(differing)} than this machine; {_SHARE}")
