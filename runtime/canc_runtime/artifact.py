"""Loading an artifact and running its compiled code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, DTypeLike, NDArray

from canc_runtime.anchored import Anchored
from canc_runtime.buses import BusMap, Channels
from canc_runtime.dataframes import Log, frames_of
from canc_runtime.errors import ArtifactError, CancError
from canc_runtime.files import StrPath
from canc_runtime.frames import Frames
from canc_runtime.loading import Packs
from canc_runtime.logs import ReadOptions, read_chunks
from canc_runtime.logs.given import given_frames
from canc_runtime.machine import Machine, open_machine
from canc_runtime.manifest import ModelEntry, read_manifest
from canc_runtime.replay import Modes, Replay, Result
from canc_runtime.self_test import GOLDEN_FILE, run_self_test
from canc_runtime.table_inputs import Keep, TableInputs, numeric_columns, picked_rows, predictions, table_inputs
from canc_runtime.tables import read_table, tidy_table

if TYPE_CHECKING:
    from canc_runtime.live.listener import Listener

_FLOATS_A_CALL = 1 << 24


def load(folder: StrPath) -> Artifact:
    """Check that the artifact is whole and load its code. This runs the code in it, so load only what you trust."""
    return Artifact(Path(folder))


class Footprint(NamedTuple):
    """The main figures of the manifest's `cost`."""

    flash_bytes: int
    ram_bytes: int
    instructions: int | None  # the mean for a frame or an inference, on a target that has an emulator


class Artifact:
    """A detector from `canc build` or a model from `canc compile`. Cortex-M code runs in an emulator."""

    def __init__(self, folder: Path) -> None:
        self._folder = Anchored(folder)
        self.manifest = read_manifest(folder)
        self.machine = open_machine(folder / self.manifest["binary"], self.manifest["emulator"])

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def cost(self) -> Footprint:
        cost = self.manifest["cost"]
        return Footprint(cost["flash_bytes"], cost["ram_bytes"], cost.get("instructions"))

    def run(
        self,
        log: Log,
        channels: Channels | None = None,
        modes: Modes | None = None,
        *,
        options: ReadOptions | None = None,
        exact_scores: bool = True,
        packs: Packs | None = None,
    ) -> Result:
        """Judge a whole capture from a fresh state. `channels` gives a log channel's bus, or None to drop it.

        `packs` are bytes or paths: one or several to load first, or a mapping from seconds on the log's clock.
        """
        (result,) = self.stream(frames_of(log, options), channels, modes, exact_scores=exact_scores, packs=packs)
        return result

    def stream(
        self,
        log: Log | Iterable[Frames | pl.DataFrame],
        channels: Channels | None = None,
        modes: Modes | None = None,
        *,
        options: ReadOptions | None = None,
        exact_scores: bool = True,
        packs: Packs | None = None,
        between: Callable[[Replay], None] | None = None,
    ) -> Iterator[Result]:
        """Judge a capture of any length, giving the results a chunk at a time.

        Without `exact_scores`, trees give 0 for the frames that they prove quiet, as they do in firmware.
        `between` is called before each chunk, and may load a pack.
        """
        replay = self.replay(modes, exact_scores, packs)
        if isinstance(log, Frames | pl.DataFrame):
            log = [log]
        if isinstance(log, str | PathLike):
            chunks = read_chunks(log, options)
        else:
            chunks = (given_frames(chunk, options) for chunk in log)
        buses = BusMap(self.manifest["buses"], {**self.manifest["channels"], **(channels or {})})
        return replay.stream(map(buses.assign, chunks), buses.kept, between)

    def listen(
        self,
        buses: str | Sequence[str],
        *,
        bit_rate: int | None = None,
        data_bit_rate: int | None = None,
        fd: bool = False,
        settings: Mapping[str, Any] | None = None,
        modes: Modes | None = None,
        duration: float | None = None,
        queue_frames: int = 1 << 16,
        exact_scores: bool = True,
        packs: Packs | None = None,
    ) -> Listener:
        """Judge live buses, each written `[NAME=]INTERFACE:CHANNEL`. `settings` go to python-can's `Bus`."""
        from canc_runtime.live.interfaces import Adapter, bus_settings  # python-can is slow to import
        from canc_runtime.live.listener import Listener, place_adapters

        replay, names = self.replay(modes, exact_scores, packs), self.manifest["buses"]
        settings = {**(settings or {}), **bus_settings(bit_rate, data_bit_rate, fd)}
        adapters = [Adapter.parse(text, settings) for text in ([buses] if isinstance(buses, str) else buses)]
        placed = place_adapters(adapters, names, self.manifest["channels"])
        return Listener(replay, names, placed, queue_frames, duration)

    def replay(self, modes: Modes | None = None, exact_scores: bool = True, packs: Packs | None = None) -> Replay:
        """A fresh state of the detector, to give frames and packs by hand."""
        if self.manifest["kind"] != "detector":
            raise ArtifactError(
                f"{self.folder} holds a bare model, which takes numbers and not frames; "
                "call its predict(rows) or predict_table(path), or build a detector from a spec on frames"
            )
        return Replay(self.machine, self.manifest, modes=modes, exact_scores=exact_scores, packs=packs)

    def self_test(self) -> None:
        """Run the built code's own self-test, and raise an ArtifactError if it fails."""
        if GOLDEN_FILE not in self.manifest["files"]:
            raise ArtifactError(f"{self.folder} has no self-test; build it again")
        prefix, is_detector = self.manifest["prefix"], self.manifest["kind"] == "detector"
        run_self_test(self.machine, prefix, None if is_detector else self.manifest["models"][prefix])

    def predict(self, rows: ArrayLike | pl.DataFrame, stage: str | None = None) -> NDArray[np.float32]:
        """Run the compiled model, or the named stage's, on one input or on a batch of them."""
        models = self.manifest["models"]
        if stage is None and len(models) == 1:
            (stage,) = models
        if stage not in models:
            raise CancError(f"name one of this artifact's models: {', '.join(models) or 'it has none'}")
        return predict(self.machine, models[stage], rows)

    def classify(self, rows: ArrayLike | pl.DataFrame) -> NDArray[np.uint32]:
        """The index of a tree classifier's class for each input, found without its exact scores."""
        models = [model for model in self.manifest["models"].values() if "classify" in model]
        if not models:
            raise ArtifactError(f"{self.folder} is not a bare model that ends in a tree classifier; call predict(rows)")
        return classify(self.machine, models[0], rows)

    def predict_table(self, table: StrPath | pl.DataFrame, keep: Keep | None = None) -> pl.DataFrame:
        """A prediction for each row or window. `keep` gives the values that a row must have, by column."""
        if "table" not in self.manifest:
            if keep:
                raise CancError(f"`keep` picks rows for a model trained on tables, and {self.folder} is not one")
            return self._predict_numbers(table)
        layout, (model,) = self.manifest["table"], self.manifest["models"].values()
        name = "the table" if isinstance(table, pl.DataFrame) else str(table)
        numbers = numeric_columns(layout)
        whole = tidy_table(table, name) if isinstance(table, pl.DataFrame) else read_table(table, numbers=numbers)
        kept = picked_rows(whole, keep or {}, name)
        inputs = table_inputs(whole.filter(kept), layout, name)
        if not len(inputs):
            raise CancError(f"{name} gives no whole window to predict from")
        rows = np.flatnonzero(kept)[inputs.rows[inputs.ends]]
        return predictions(whole, rows, predict_inputs(self.machine, model, inputs), layout, self.manifest["classes"])

    def _predict_numbers(self, table: StrPath | pl.DataFrame) -> pl.DataFrame:
        """A model from `canc compile` knows no column names, so it takes the numeric columns in order."""
        if self.manifest["kind"] != "model":
            raise ArtifactError(f"{self.folder} was not trained on tables, so it knows no columns")
        (model,) = self.manifest["models"].values()
        name, rows = ("the table", table) if isinstance(table, pl.DataFrame) else (table, read_table(table))
        inputs, numbers = math.prod(model["input_shape"]), rows.select(pl.selectors.numeric())
        if numbers.width != inputs:
            raise CancError(
                f"{self.folder} holds a bare model, which takes a table with {inputs} columns of numbers and no "
                f"frames; {name} has {numbers.width}"
            )
        outputs = self.predict(numbers.to_numpy().reshape(-1, *model["input_shape"]))
        outputs = outputs.reshape(len(rows), math.prod(model["output_shape"]))
        return pl.DataFrame(outputs, [f"output_{n}" for n in range(outputs.shape[1])], orient="row")


def predict_inputs(machine: Machine, model: ModelEntry, inputs: TableInputs) -> NDArray[np.float32]:
    step = max(1, _FLOATS_A_CALL // math.prod(model["input_shape"]))
    parts = (inputs.take(slice(start, start + step)) for start in range(0, len(inputs), step))
    return np.concatenate([predict(machine, model, part) for part in parts])


def predict(machine: Machine, model: ModelEntry, rows: ArrayLike) -> NDArray[np.float32]:
    return _run_batch(machine, model, model["function"], rows, _without_batch(model["output_shape"]), np.float32)


def classify(machine: Machine, model: ModelEntry, rows: ArrayLike) -> NDArray[np.uint32]:
    return _run_batch(machine, model, model["classify"], rows, (), np.uint32)


def _run_batch(
    machine: Machine, model: ModelEntry, function: str, rows: ArrayLike, one_output: tuple[int, ...], dtype: DTypeLike
) -> NDArray[Any]:
    inputs = np.ascontiguousarray(rows, np.float32)
    one_input = _without_batch(model["input_shape"])
    batch = inputs.shape[: inputs.ndim - len(one_input)]
    if inputs.shape[len(batch) :] != one_input:
        raise CancError(f"the model takes inputs of shape {one_input}, or a batch of them, not {inputs.shape}")
    outputs, count = np.empty(batch + one_output, dtype), math.prod(batch)
    scratch = np.empty(model["batch_scratch_floats"], np.float32)
    if max(inputs.size, outputs.size) <= _FLOATS_A_CALL:
        machine.call(f"{function}_batch", count, inputs, outputs, scratch)
        return outputs
    inputs, flat = inputs.reshape(count, -1), outputs.reshape(count, -1)
    step = max(1, _FLOATS_A_CALL // max(inputs.shape[1], flat.shape[1]))
    for start in range(0, count, step):
        part = inputs[start : start + step]
        machine.call(f"{function}_batch", len(part), part, flat[start : start + step], scratch)
    return outputs


def _without_batch(shape: list[int]) -> tuple[int, ...]:
    return tuple(shape[1:] if len(shape) > 1 and shape[0] == 1 else shape)
