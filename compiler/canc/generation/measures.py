"""How close generated frames are to real ones, how varied, and how new. docs/generators.md defines each measure."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canc.generation.bits import BitReader
from canc.hashing import ODD, mixed
from canc_runtime.frames import Frames


@dataclass(frozen=True)
class Measures:
    """Of one set of frames. None is "nothing to measure"."""

    frames: int
    cosine: float | None
    pearson: float | None
    diversity: float | None  # bits
    copies: float | None  # a share


@dataclass(frozen=True, eq=False)
class Sample:
    bits: NDArray[np.uint8]
    copied: NDArray[np.bool_]

    def against(self, other: Sample) -> Measures:
        count = len(self.bits)
        ones = self.bits.sum(axis=0, dtype=np.float64)
        return Measures(
            count,
            cosine=_mean_similarity(self.bits, other.bits, centred=False),
            pearson=_mean_similarity(self.bits, other.bits, centred=True),
            diversity=float(2 * ones @ (count - ones) / (count * (count - 1))) if count > 1 else None,
            copies=float(self.copied.mean()) if count else None,
        )


class Sampler:
    def __init__(self, reader: BitReader, training: Iterable[Frames]) -> None:
        self._reader = reader
        self._known = np.unique(np.concatenate([_contents(frames) for frames in training]))

    def sample(self, picks: Iterable[tuple[Frames, NDArray[np.bool_]]]) -> Sample:
        picks = list(picks)
        contents = np.concatenate([np.empty(0, np.uint64), *(_contents(frames[wanted]) for frames, wanted in picks)])
        return Sample(self._reader.read(picks), np.isin(contents, self._known))


def _mean_similarity(first: NDArray[np.uint8], second: NDArray[np.uint8], centred: bool) -> float | None:
    """The mean over all pairs, which is the product of the two mean unit vectors."""
    means = []
    for bits in sorted((first, second), key=len):
        # A row's mean and length follow from its count of ones, so the bits never become floats.
        ones = bits.sum(axis=1, dtype=np.uint16)
        centres = centred * ones / bits.shape[1]
        norms = np.sqrt(ones * (1 - centres))
        if not (count := np.count_nonzero(norms)):
            return None
        weights = np.divide(1 / count, norms, out=np.zeros_like(norms), where=norms > 0)
        means.append(np.einsum("r,rb->b", weights, bits) - weights @ centres)
    return float(means[0] @ means[1])


def _contents(frames: Frames) -> NDArray[np.uint64]:
    """A hash of each frame's bus, ID, length and payload, whatever the width of the table."""
    words = np.ascontiguousarray(frames.data).view(np.uint64)
    terms = mixed(words) * ODD ** np.arange(1, 1 + words.shape[1], dtype=np.uint64)
    return (frames.stream << np.uint64(8) | frames.length) * ODD + terms.sum(axis=1, dtype=np.uint64)
