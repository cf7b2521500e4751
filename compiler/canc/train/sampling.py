"""Reading recordings into bounded memory. Timing needs unbroken traffic, so whole stretches are kept or left."""

from __future__ import annotations

import heapq
import itertools
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from canc.progress import Progress
from canc.traffic.capture import Capture, Recording
from canc_runtime.errors import Note
from canc_runtime.frames import Frames

STRETCH_FRAMES = 100_000
_BYTES_BESIDE_DATA = 16
_MOST_KINDS = 1 << 16


@dataclass(order=True)
class _Stretch:
    priority: float  # the lowest is dropped first
    place: tuple[int, int]  # the numbers of its recording and of itself in that
    frames: Frames = field(compare=False)

    @property
    def size(self) -> int:
        return len(self.frames) * (_BYTES_BESIDE_DATA + self.frames.data.shape[1])


def sample(recordings: Iterable[Recording], most_bytes: int, seed: int, progress: Progress) -> list[Capture]:
    """Everything, if it fits. Otherwise seeded stretches, and first those where an ID, length or label is new."""
    random = np.random.default_rng(seed)
    kept: list[_Stretch] = []
    read: list[tuple[Recording, int]] = []
    kinds: set[tuple[object, ...]] = set()
    size = novel_size = total = 0
    for number, recording in enumerate(recordings):
        count = 0
        for index, frames in enumerate(_stretches(recording.chunks)):
            stretch = _Stretch(random.random(), (number, index), frames)
            if novel_size < most_bytes // 2 and len(kinds) < _MOST_KINDS and (new := _kinds(frames) - kinds):
                kinds |= new
                stretch.priority += 1
                novel_size += stretch.size
            heapq.heappush(kept, stretch)
            size, count = size + stretch.size, count + len(frames)
            while size > most_bytes:
                size -= heapq.heappop(kept).size
            if index % 100 == 99:
                progress(f"reading {recording.name}: {count:,} frames")
        progress(f"read {recording.name}: {count:,} frames")
        read.append((recording, count))
        total += count

    captures = []
    ordered = enumerate(sorted(kept, key=lambda stretch: stretch.place))
    for (number, _), group in itertools.groupby(ordered, lambda item: (item[1].place[0], item[1].place[1] - item[0])):
        run = [stretch for _, stretch in group]
        frames, (recording, count) = Frames.concatenate([stretch.frames for stretch in run]), read[number]
        start = run[0].place[1] * STRETCH_FRAMES
        name = recording.name if len(frames) == count else f"{recording.name} from frame {start:,}"
        captures.append(Capture(name, frames, recording.suppressions))
    if (taken := sum(len(capture.frames) for capture in captures)) < total:
        message = f"to bound memory, the build sampled {taken:,} of {total:,} frames, in {len(captures)} stretches"
        warnings.warn(f"{message} picked by seed {seed}", Note, stacklevel=2)
    return captures


def _stretches(chunks: Iterable[Frames]) -> Iterator[Frames]:
    """The same frames in equal parts, so that the sample does not depend on the file's format."""
    waiting: list[Frames] = []
    for chunk in filter(len, chunks):
        waiting.append(chunk)
        if sum(map(len, waiting)) >= STRETCH_FRAMES:
            frames = Frames.concatenate(waiting)
            whole = len(frames) - len(frames) % STRETCH_FRAMES
            # Indexing by number copies, which lets the rest of the chunk go.
            yield from (frames[np.arange(start, start + STRETCH_FRAMES)] for start in range(0, whole, STRETCH_FRAMES))
            waiting = [frames[whole:]] if whole < len(frames) else []
    if waiting:
        yield Frames.concatenate(waiting)


def _kinds(frames: Frames) -> set[tuple[object, ...]]:
    normal = ~frames.is_attack
    shapes = np.unique((frames.stream << np.uint64(8) | frames.length)[normal]).tolist()
    labels = {(frames.classes[label],) for label in np.unique(frames.label[~normal]).tolist()}
    return {(frames.buses[shape >> 40], shape & (1 << 40) - 1) for shape in shapes} | labels
