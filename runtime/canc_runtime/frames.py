"""The columnar frame table that every reader, generator and detector shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from canc_runtime.constants import MAX_EXTENDED_ID as MAX_EXTENDED_ID
from canc_runtime.constants import MAX_STANDARD_ID as MAX_STANDARD_ID
from canc_runtime.errors import LogError

if TYPE_CHECKING:
    import polars as pl

    from canc_runtime.read_options import ReadOptions

# The bits of `Frames.flags`. canc.h gives the first four the same values.
EXTENDED, REMOTE, FD, ERROR, BIT_RATE_SWITCH, ERROR_PASSIVE, TRANSMITTED = 1, 2, 4, 8, 16, 32, 64

NORMAL = "normal"
DEFAULT_CHANNEL = "can0"
CLASSIC_BYTES, FD_BYTES = 8, 64
MAX_NAMES = 255
SECOND = 1_000_000

_COLUMNS = ("time_us", "id", "bus", "flags", "length", "data", "label")


@dataclass(frozen=True, eq=False)
class Frames:
    """CAN frames in file order, one array a column.

    `bus` indexes `buses` and `label` indexes `classes`, whose first entry is always "normal".
    `data` is 8 bytes wide, or 64 when some frame needs it, and zero past each frame's length.
    """

    time_us: NDArray[np.int64]
    id: NDArray[np.uint32]
    bus: NDArray[np.uint8]
    flags: NDArray[np.uint8]
    length: NDArray[np.uint8]
    data: NDArray[np.uint8]
    label: NDArray[np.uint8]
    buses: tuple[str, ...] = (DEFAULT_CHANNEL,)
    classes: tuple[str, ...] = (NORMAL,)

    @classmethod
    def of(
        cls,
        time_us: ArrayLike,
        id: ArrayLike,
        data: ArrayLike,
        *,
        length: ArrayLike = CLASSIC_BYTES,
        flags: ArrayLike = 0,
        bus: ArrayLike = 0,
        label: ArrayLike = 0,
        buses: Sequence[str] = (DEFAULT_CHANNEL,),
        classes: Sequence[str] = (NORMAL,),
    ) -> Frames:
        """Build a table from anything array-like. A single value stands for a whole column."""
        times = np.require(time_us, np.int64, ["C", "W"])

        def column(values: ArrayLike, dtype: type) -> NDArray[Any]:
            return _filled(np.asarray(values).astype(dtype, copy=False), times.shape)

        payload = np.atleast_2d(np.asarray(data, np.uint8))
        payload = _widen(payload, CLASSIC_BYTES if payload.shape[1] <= CLASSIC_BYTES else FD_BYTES)
        return cls(
            time_us=times,
            id=column(id, np.uint32),
            bus=column(bus, np.uint8),
            flags=column(flags, np.uint8),
            length=column(length, np.uint8),
            data=_filled(payload, (len(times), payload.shape[1])),
            label=column(label, np.uint8),
            buses=tuple(buses),
            classes=tuple(classes),
        )

    @staticmethod
    def from_polars(table: pl.DataFrame, options: ReadOptions | None = None) -> Frames:
        """Columns are found by name as in a Parquet log: a time, an ID and a payload, at least."""
        from canc_runtime.dataframes import table_frames

        return table_frames(table, options)

    def to_polars(self) -> pl.DataFrame:
        """A row for each frame: time_us, bus, id, flags, length, data and label."""
        from canc_runtime.logs.spelling import frame_table

        return frame_table(self)

    @classmethod
    def concatenate(cls, parts: Sequence[Frames]) -> Frames:
        """Join tables end to end, matching their buses and classes by name."""
        if len(parts) == 1:
            return parts[0]
        buses = tuple(dict.fromkeys(name for part in parts for name in part.buses))
        classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
        if max(len(buses), len(classes)) > MAX_NAMES:
            raise LogError(f"the frames have more than {MAX_NAMES} channels or labels, which is canc's limit")
        width = max(part.data.shape[1] for part in parts)
        parts = [
            replace(
                part,
                bus=recode(part.bus, part.buses, buses),
                label=recode(part.label, part.classes, classes),
                data=_widen(part.data, width),
            )
            for part in parts
        ]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
        return cls(**columns, buses=buses, classes=classes)

    def __len__(self) -> int:
        return len(self.time_us)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Frames:
        if isinstance(rows, slice):
            columns = {name: np.ascontiguousarray(getattr(self, name)[rows]) for name in _COLUMNS}
        else:  # `take` is several times as quick as indexing, above all for the payloads
            numbers = np.arange(len(self))[rows] if np.asarray(rows).dtype.kind != "i" else rows
            columns = {name: getattr(self, name).take(numbers, axis=0) for name in _COLUMNS}
        return Frames(**columns, buses=self.buses, classes=self.classes)

    @property
    def is_attack(self) -> NDArray[np.bool_]:
        return self.label != 0

    @property
    def stream(self) -> NDArray[np.uint64]:
        """One key for each (bus, extended, ID): the frames that one sender repeats."""
        extended = (self.flags & EXTENDED).astype(np.uint64)
        return self.bus.astype(np.uint64) << np.uint64(32) | extended << np.uint64(31) | self.id

    @property
    def duration_us(self) -> int:
        return int(self.time_us.max() - self.time_us.min()) if len(self) else 0

    def payload(self, row: int) -> bytes:
        return b"" if self.flags[row] & REMOTE else self.data[row, : self.length[row]].tobytes()

    def sorted_by_time(self) -> Frames:
        return self[np.argsort(self.time_us, kind="stable")]

    def pieces(self, size: int = 1 << 16) -> Iterator[Frames]:
        """Views, in order, for work whose memory should not grow with the log."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def rows_by_stream(self) -> dict[int, NDArray[np.intp]]:
        """The row numbers of each stream's data frames, in file order."""
        import polars as pl

        rows = np.flatnonzero((self.flags & (ERROR | REMOTE)) == 0)
        grouped = pl.DataFrame({"stream": self.stream[rows], "row": rows}).group_by("stream").agg("row").sort("stream")
        ordered = grouped["row"].explode(empty_as_null=False).to_numpy(writable=True)
        ends = grouped["row"].list.len().cum_sum().to_list()
        return dict(zip(grouped["stream"].to_list(), np.split(ordered, ends[:-1]), strict=False))


def normal_first(classes: Iterable[str]) -> list[str]:
    return sorted(set(classes), key=lambda name: (name != NORMAL, name))


def join_stream(bus: int, extended: bool, id: int) -> int:
    return bus << 32 | extended << 31 | id


def split_stream(stream: int) -> tuple[int, bool, int]:
    """The bus, extended flag and ID in a key from `Frames.stream`."""
    return stream >> 32, bool(stream >> 31 & 1), stream & MAX_EXTENDED_ID


def format_id(id: int, extended: bool) -> str:
    """An ID as candump spells it: the number of digits tells 29-bit from 11-bit."""
    return f"{id:08X}" if extended else f"{id:03X}"


def spells_extended(id: str) -> bool:
    """Whether `format_id` spelt this for a 29-bit ID."""
    return id == format_id(int(id, 16), extended=True)


def recode(codes: NDArray[np.uint8], old: Sequence[str], new: Sequence[str]) -> NDArray[np.uint8]:
    """Turn indices into `old` to indices of the same names in `new`."""
    if tuple(new[: len(old)]) == tuple(old):
        return codes
    return np.array([new.index(name) for name in old], np.uint8)[codes]


def _filled(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.require(values if values.shape == shape else np.broadcast_to(values, shape), requirements=["C", "W"])


def _widen(data: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    return data if data.shape[1] == width else np.pad(data, ((0, 0), (0, width - data.shape[1])))
