"""RBM training in canc beside scikit-learn's BernoulliRBM, with the same rows, epochs and batch size.

Run it from the repository's root as `python -m benchmarks.rbm`. docs/generators.md gives the method.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import BernoulliRBM

from canc.generation.bits import BitReader
from canc.generation.epochs import MOST_HELD_OUT
from canc.generation.rbm import train_stack
from canc.operators.encoders import Bits
from canc.operators.generators import Rbm
from canc.progress import quiet
from canc.traffic.simulator import simulate

# Rows, visible units, hidden units, batch size, epochs.
CASES = [
    (10_000, 96, 32, 10, 10),
    (10_000, 96, 32, 32, 10),
    (10_000, 96, 32, 32, 100),
    (20_000, 96, 32, 32, 100),
    (20_000, 96, 32, 256, 100),
    (20_000, 96, 128, 32, 30),
    (20_000, 16, 8, 32, 100),
]


def train_canc(rows: NDArray[np.uint8], hidden: int, batch: int, epochs: int) -> None:
    """Never stops early. It holds some rows out, so it is given that many more."""
    settings = Rbm(hidden=[hidden], batch=batch, epochs=epochs, patience=epochs)
    train_stack(rows, settings, np.random.default_rng(0), quiet)


def train_sklearn(rows: NDArray[np.float32], hidden: int, batch: int, epochs: int) -> None:
    BernoulliRBM(hidden, batch_size=batch, n_iter=epochs, random_state=0).fit(rows)


def best_seconds(work: Callable[[], None], clock: Callable[[], float], repeats: int, compiling: bool = False) -> float:
    times = []
    for _ in range(repeats):
        if compiling:
            jax.clear_caches()
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time, for a busy machine")
    options = parser.parse_args()
    timed = partial(
        best_seconds, clock=time.process_time if options.cpu_time else time.perf_counter, repeats=options.repeats
    )
    frames = simulate(30, seed=0)
    reader = BitReader(Bits(names=["gap", "id", "payload"]), frames.buses)
    bits = np.random.default_rng(0).permutation(reader.read([(frames, ~frames.is_attack)]))
    jax.numpy.zeros(1).block_until_ready()  # starts JAX, which like the imports is not timed

    print("| Rows | Units | Batch | Epochs | scikit-learn | canc, compiling | Speed-up | canc, compiled | Speed-up |")
    print("|---|---|---|---|---|---|---|---|---|")
    for count, visible, hidden, batch, epochs in CASES:
        rows = np.ascontiguousarray(bits[: count + MOST_HELD_OUT, :visible])
        assert len(rows) == count + MOST_HELD_OUT
        peer = timed(partial(train_sklearn, rows[:count].astype(np.float32), hidden, batch, epochs))
        ours = [timed(partial(train_canc, rows, hidden, batch, epochs), compiling=cold) for cold in (True, False)]
        cells = " | ".join(f"{seconds:.2f} s | {peer / seconds:.1f}x" for seconds in ours)
        print(f"| {count:,} | {visible}x{hidden} | {batch} | {epochs} | {peer:.2f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
