"""canc's networks beside emx-onnx-cgen, emlearn and onnxruntime, on Cortex-M7 and x86-64.

Run it from the repository's root as `python -m benchmarks.networks`. docs/speed.md gives the method.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emlearn
import numpy as np
import onnx
from numpy.typing import NDArray

import canc
from benchmarks import report, timing
from benchmarks.c_builds import COMPILERS, device_image, flash_bytes, host_library
from benchmarks.network_models import models, reference_models
from benchmarks.network_peers import emlearn_source, emx_source
from canc_runtime.artifact import Artifact
from canc_runtime.emulator import Emulator
from tests.onnx_models import reference

PEER_FLAGS = (["-Os", "-ffast-math"], ["-O2", "-ffast-math"], ["-O3", "-funroll-loops", "-ffast-math"], ["-O3"])
# Measured beforehand in the same emulator: instructions, flash bytes and RAM bytes.
CMSIS_NN_INT8 = {"Reference MLP": (11_100, 6_500, 500), "Reference CNN": (1_754_000, 383_000, 15_000)}
COUNTED_ROWS = 2
TIMED_ROWS = 256
ONNXRUNTIME_BATCHES = (16, TIMED_ROWS)
CALIBRATION_ROWS = 512
TOLERANCE = 2e-4

Floats = NDArray[np.float32]
Result = tuple[list[str], dict[str, float]]  # a table's cells, and the best peer's costs over canc's


class Case:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.model, self._folder = model, folder
        shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
        drawn = np.random.default_rng(0).standard_normal((TIMED_ROWS + CALIBRATION_ROWS, *shape), np.float32)
        self.inputs, self.samples = np.split(drawn, [TIMED_ROWS])
        (self.expected,) = reference(model, self.inputs[None])

    def compiled(self, target: str, precision: str = "float") -> Artifact:
        settings = {} if precision == "float" else {"precision": precision, "samples": self.samples}
        return canc.compile(self.model, target, self._folder / f"{target}-{precision}", **settings)

    def agrees(self, outputs: Floats) -> bool:
        return np.allclose(outputs, self.expected[: len(outputs)], rtol=TOLERANCE, atol=TOLERANCE)

    def peers(self, build) -> Iterator[tuple[str, Path]]:
        """Each peer, built in each way."""
        sources = {"emx": emx_source(self.model), "emlearn": emlearn_source(self.model)}
        ways = list(itertools.product(filter(sources.get, sources), COMPILERS, PEER_FLAGS))
        with ThreadPoolExecutor(2) as pool:
            built = [
                pool.submit(build, sources[peer], cc, [*flags, f"-I{emlearn.includedir}"]) for peer, cc, flags in ways
            ]
        for (peer, compiler, flags), future in zip(ways, built, strict=True):
            try:
                yield f"{peer}, {compiler} {flags[0]}", future.result()
            except subprocess.CalledProcessError as error:
                print(f"{peer} does not build with {compiler}: {error.stderr[:300]}", file=sys.stderr)


def counted(machine: Emulator, function: str, case: Case, scratch_floats: int = 0) -> tuple[float, float, Floats]:
    """Mean instructions, mean estimated cycles, and the outputs."""
    outputs, costs = np.zeros_like(case.expected[:COUNTED_ROWS]), []
    for cycles in (False, True):
        with machine.counting(function, cycles=cycles) as counts:
            for row, output in zip(case.inputs, outputs, strict=False):
                machine.call(function, row, output, np.zeros(scratch_floats, np.float32))
        costs.append(float(np.mean(counts[function])))
    return *costs, outputs


def counted_artifact(artifact: Artifact, case: Case) -> tuple[float, float, Floats]:
    (entry,) = artifact.manifest["models"].values()
    return counted(artifact.machine, entry["function"], case, entry["scratch_floats"])


def on_device(case: Case) -> Result:
    artifact = case.compiled("cortex-m7")
    instructions, cycles, outputs = counted_artifact(artifact, case)
    assert case.agrees(outputs)
    peers = []
    for name, image in case.peers(lambda *how: device_image(*how, entry="net")):
        *costs, outputs = counted(Emulator(image, artifact.manifest["emulator"]), "net", case)
        if is_right(name, outputs, case):
            peers.append((*costs, flash_bytes(image), name))
    fewest, _, flash, name = min(peers)
    quickest = min(peer[1] for peer in peers)
    pairs = (instructions, fewest), (cycles, quickest), (artifact.manifest["cost"]["flash_bytes"], flash)
    ratios = {"Cortex-M7 instructions": fewest / instructions, "Cortex-M7 estimated cycles": quickest / cycles}
    return [*(compared(*pair) for pair in pairs), name], ratios


def on_host(case: Case) -> Result:
    ours = host_jobs(case.compiled("x86-64"), case)
    assert all(case.agrees(job.result()) for job in ours)
    blank = np.zeros_like(case.expected)
    singles = [
        (name, timing.single_calls(ctypes.CDLL(str(library)).net, case.inputs, blank))
        for name, library in case.peers(host_library)
    ]
    singles.append(("onnxruntime", timing.onnxruntime_calls(case.model, case.inputs, blank)))
    singles = [(name, job) for name, job in singles if is_right(name, job.result(), case)]
    batches = [
        ("onnxruntime", timing.onnxruntime_calls(case.model, case.inputs, blank, n)) for n in ONNXRUNTIME_BATCHES
    ]
    assert all(case.agrees(job.result()) for _, job in batches)

    names, jobs = zip(*singles, *batches, strict=True)
    single, batch, *others = timing.nanoseconds([*ours, *jobs])
    peers = list(zip(others, names, strict=True))
    (peer_single, by), (peer_batch, batch_by) = min(peers[: len(singles)]), min(peers)
    ratios = {"x86-64 single calls": peer_single / single, "x86-64 batches": peer_batch / batch}
    return [compared(single, peer_single), by, compared(batch, peer_batch), batch_by], ratios


def host_jobs(artifact: Artifact, case: Case) -> list[timing.Job]:
    """Single calls, and a batch."""
    (entry,) = artifact.manifest["models"].values()
    library, blank = ctypes.CDLL(str(artifact.folder / artifact.manifest["binary"])), np.zeros_like(case.expected)
    return [
        timing.single_calls(library[entry["function"]], case.inputs, blank, entry["scratch_floats"]),
        timing.batch_call(library[f"{entry['function']}_batch"], case.inputs, blank, entry["batch_scratch_floats"]),
    ]


def quantised(case: Case) -> Result:
    """Against canc's own float code."""
    costs = {}
    for precision in ("float", "int8", "int16"):
        device, host = (case.compiled(target, precision) for target in ("cortex-m7", "x86-64"))
        error = np.abs(host.predict(case.inputs) - case.expected).max() / np.abs(case.expected).max()
        memory = (device.manifest["cost"][key] for key in ("flash_bytes", "ram_bytes"))
        costs[precision] = [
            *counted_artifact(device, case)[:2],
            *memory,
            *timing.nanoseconds(host_jobs(host, case)),
            error,
        ]
    cells = [" / ".join(f"{cost:,.0f}" for cost in column) for column in list(zip(*costs.values(), strict=True))[:-1]]
    measures = {
        "Cortex-M7 instructions": 0,
        "Cortex-M7 estimated cycles": 1,
        "x86-64 single calls": 4,
        "x86-64 batches": 5,
    }
    ratios = {
        f"{measure}, canc's float / {precision}": costs["float"][place] / costs[precision][place]
        for precision in ("int8", "int16")
        for measure, place in measures.items()
    }
    return [*cells, f"{costs['int8'][-1]:.2%} / {costs['int16'][-1]:.3%}"], ratios


def beside_cmsis_nn() -> Iterator[str]:
    yield report.heading(["int8, canc / CMSIS-NN", "Instructions", "Flash bytes", "RAM bytes"])
    for name, model in reference_models().items():
        with tempfile.TemporaryDirectory() as folder:
            cost = Case(model, Path(folder)).compiled("cortex-m7", "int8").manifest["cost"]
        ours = (cost[key] for key in ("instructions", "flash_bytes", "ram_bytes"))
        yield report.row([name, *itertools.starmap(compared, zip(ours, CMSIS_NN_INT8[name], strict=True))])


def is_right(peer: str, outputs: Floats, case: Case) -> bool:
    if not case.agrees(outputs):
        print(f"{peer} is left out: it disagrees with onnxruntime", file=sys.stderr)
    return case.agrees(outputs)


def compared(ours: float, theirs: float) -> str:
    return f"{ours:,.0f} / {theirs:,.0f} ({theirs / ours:.1f}x)"


TABLES = {
    "cortex-m7": (on_device, ["canc / peer", "Instructions", "Estimated cycles", "Flash bytes", "Fewest instructions"]),
    "x86-64": (on_host, ["canc / peer", "Single, ns", "Best peer", "Batch, ns a row", "Best peer"]),
    "precision": (
        quantised,
        ["float / int8 / int16", "Instructions", "Cycles", "Flash", "RAM", "Single, ns", "Batch, ns", "Worst error"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="the models with this in their name")
    parser.add_argument("--target", choices=TABLES, action="append", help="default: every table")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    options = parser.parse_args()
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for table in options.target or TABLES:
        measure, columns = TABLES[table]
        print(report.heading(columns))
        for name, model in models(options.seed, options.only):
            with tempfile.TemporaryDirectory() as folder:
                cells, own = measure(Case(model, Path(folder)))
            print(report.row([name, *cells]), flush=True)
            for key, ratio in own.items():
                ratios[key][name] = ratio
        if measure is quantised:
            print("\n".join(beside_cmsis_nn()))
    print(report.summary(ratios))


if __name__ == "__main__":
    main()
