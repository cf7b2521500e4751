"""Building every contender for one model, checking it against the training library, and counting or timing it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import canc
from benchmarks import timing
from benchmarks.c_builds import device_image, flash_bytes, host_library, kept
from benchmarks.trees.models import Model, Recipe, trained
from benchmarks.trees.peers import Peer, peers_for
from canc_runtime import cycles
from canc_runtime.emulator import Emulator

DEVICE, HOST = "cortex-m7", "x86-64"
FUNCTIONS = {"scores": "model_predict", "decisions": "model_classify"}
SMALL = "canc, size"

_SPEED, _SIZE = ("-O3", "-ffast-math"), ("-Os", "-ffast-math")
_COUNTED_ROWS, _SLOW_TIMED_ROWS = 128, 8
_FINALISTS = 3
# Peers round thresholds and leaves, so they may be a little wrong. canc may not.
_PEER_ERROR, _PEER_WRONG_SHARE, _OWN_ERROR = 0.01, 0.01, 1e-4


@dataclass(frozen=True)
class Build:
    name: str
    path: Path
    is_slow: bool = False
    scratch_floats: int = 0

    @property
    def is_own(self) -> bool:
        return self.name.startswith("canc")


@dataclass(frozen=True)
class Count:
    mean: float
    worst: int
    cycles: float
    flash: int


@dataclass
class Result:
    """The figures are by task, and then by contender. Only those that passed the check are there."""

    recipe: Recipe
    counts: dict[str, dict[str, Count]] = field(default_factory=dict)
    times: dict[str, dict[str, float]] = field(default_factory=dict)
    libraries: list[Build] = field(default_factory=list)
    notes: dict[str, set[str]] = field(default_factory=dict)  # the contenders to which each applies

    def note(self, name: str, text: str) -> None:
        self.notes.setdefault(text, set()).add(name.partition(" [")[0])

    @contextlib.contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            # tl2cgen prints its log, and emlearn leaves numpy raising on every underflow.
            with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log), np.errstate():
                yield
        except Exception as error:  # noqa: BLE001, as a peer may raise anything, and the report lists it
            detail = getattr(error, "stderr", b"") or getattr(error, "stdout", b"") or str(error).encode()
            lines = detail.decode(errors="replace").strip().splitlines() or [type(error).__name__]
            lines = [re.sub(r"/\S+/", "", line) for line in lines]
            self.note(name, f"failed: {next((line for line in lines if 'error' in line), lines[-1])[:100]}")

    def passes(self, build: Build, task: str, wrong_share: float) -> bool:
        is_right = wrong_share <= (0 if build.is_own else _PEER_WRONG_SHARE)
        if wrong_share:
            self.note(build.name, f"a few {task} wrong" if is_right else f"{task} wrong, so left out")
        return is_right


def build_and_count(recipe: Recipe, targets: list[str], folder: Path) -> Result:
    """All that does not need an idle machine."""
    model, result = trained(recipe), Result(recipe)
    images: dict[Build, int] = {}

    def own(name: str, target: str, optimize: Any) -> tuple[Build, int]:
        output = folder / f"{target}-{optimize}"
        given = model.estimator if model.decisions is None else model.onnx  # converters round a regressor's thresholds
        manifest = canc.compile(given, target, output, optimize=optimize, samples=model.train).manifest
        scratch = max(value for key, value in manifest["models"]["model"].items() if key.endswith("scratch_floats"))
        return Build(name, output / manifest["binary"], False, scratch), manifest["cost"]["flash_bytes"]

    if HOST in targets:
        result.libraries.append(own("canc", HOST, "speed")[0])
    if DEVICE in targets:
        images.update([own("canc", DEVICE, "speed"), *([] if model.is_boosted else [own(SMALL, DEVICE, "size")])])
    for peer in peers_for(model):
        name = f"{peer.package} {peer.option}".strip()
        with result.noting_failure(name):
            source = peer.source(model)
            for compiler in peer.compilers:
                if HOST in targets:
                    library = host_library(source, compiler, _SPEED)
                    result.libraries.append(Build(f"{name} [{compiler}]", library, peer.is_slow))
                for flags in _device_flags(peer) if DEVICE in targets else ():
                    image = device_image(source, compiler, flags, "calls")
                    images[Build(f"{name} [{compiler} {flags[0]}]", image)] = flash_bytes(image)
    for build, flash in images.items():
        for task in _tasks(model):
            with result.noting_failure(build.name):
                wrong_share, *figures = _counted(build, model, task)
                if result.passes(build, task, wrong_share):
                    result.counts.setdefault(task, {})[build.name] = Count(*figures, flash)
    return result


def add_times(result: Result) -> None:
    model = trained(result.recipe)
    for task in _tasks(model):
        for form in ("single", "batch"):
            first_runs: dict[Build, tuple[float, timing.Job]] = {}
            for build in [*result.libraries, Build("onnxruntime", Path())]:
                with result.noting_failure(build.name):
                    job, start = _job(build, model, task, form), time.thread_time()
                    outputs = job.result()
                    seconds = (time.thread_time() - start) / len(outputs)
                    if result.passes(build, task, _wrong_share(build, model, task, outputs, np.arange(len(outputs)))):
                        first_runs[build] = (0 if build.is_own else seconds, job)
            finalists = sorted(first_runs, key=lambda build: first_runs[build][0])[: 1 + _FINALISTS]
            times = timing.nanoseconds([first_runs[build][1] for build in finalists])
            result.times[f"{task}, {form}"] = {build.name: ns for build, ns in zip(finalists, times, strict=True)}


def _tasks(model: Model) -> list[str]:
    return list(FUNCTIONS)[: 1 if model.decisions is None else None]


def _device_flags(peer: Peer) -> list[tuple[str, ...]]:
    return [_SPEED, _SIZE] if peer.package == "emlearn" else [_SPEED] if peer.runs_on_device else []


def _job(build: Build, model: Model, task: str, form: str) -> timing.Job:
    rows = model.test[: _SLOW_TIMED_ROWS if build.is_slow else None]
    outputs = np.zeros_like(model.scores[: len(rows)]) if task == "scores" else np.zeros(len(rows), np.int32)
    if build.name == "onnxruntime":
        outputs, place = (outputs, -1) if task == "scores" else (outputs.astype(np.int64), 0)
        return timing.onnxruntime_calls(model.onnx, rows, outputs, 1 if form == "single" else len(rows), place)
    function = getattr(ctypes.CDLL(str(build.path)), FUNCTIONS[task] + ("_batch" if form == "batch" else ""))
    single: Callable[..., timing.Job] = timing.single_calls if task == "scores" else timing.single_decisions
    return (single if form == "single" else timing.batch_call)(function, rows, outputs, build.scratch_floats)


def _wrong_share(build: Build, model: Model, task: str, outputs: NDArray[Any], picked: NDArray[Any]) -> float:
    if task == "scores":
        close = np.abs(outputs[picked] - model.scores[picked]) <= (_OWN_ERROR if build.is_own else _PEER_ERROR)
        return float(1 - close.all(axis=1).mean())
    assert model.decisions is not None
    return float((outputs[picked] != model.decisions[picked]).mean())


def _counted(build: Build, model: Model, task: str) -> list[Any]:
    """The share of wrong rows, the mean and the worst count of instructions, and the mean of estimated cycles."""
    picked = np.arange(0, len(model.test), len(model.test) // _COUNTED_ROWS)
    rows, function = model.test[picked], FUNCTIONS[task]

    def make(path: Path) -> None:
        emulator, scratch = Emulator(build.path, "CORTEX_M7"), np.zeros(build.scratch_floats + 1, np.float32)
        outputs, counts = np.zeros_like(model.scores if task == "scores" else model.decisions), []
        for estimate in (False, True):
            with emulator.counting(function, cycles=estimate) as counted:
                for index in picked:
                    if task == "scores":
                        emulator.call(function, model.test[index], outputs[index], scratch)
                    else:
                        outputs[index] = emulator.call(function, model.test[index], scratch)
            counts.append(counted[function])
        figures = [
            _wrong_share(build, model, task, outputs, picked),
            np.mean(counts[0]),
            max(counts[0]),
            np.mean(counts[1]),
        ]
        path.write_text(json.dumps(figures), encoding="utf-8")

    inputs = (function, rows.tobytes(), *(Path(file).read_bytes() for file in (build.path, cycles.__file__, __file__)))
    return json.loads(kept(".json", inputs, make).read_text(encoding="utf-8"))
