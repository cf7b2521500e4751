"""Trying signatures on attack-free logs, with the matcher that the device runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from canc.mining.matcher import Matcher
from canc.mining.traffic import NO_NORMAL_FRAMES, Log, Logs, Vehicle, steady_times
from canc.signatures.model import Signature
from canc.signatures.reader import read_signatures
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath
from canc_runtime.frames import DEFAULT_CHANNEL, SECOND
from canc_runtime.logs import ReadOptions


@dataclass(frozen=True)
class FalseMatch:
    signature: Signature
    frames: int  # at least: of the frames that several signatures match, the first in the list has them
    log: str  # where the first one is
    time: float

    def __str__(self) -> str:
        where = f"the first at {self.time:.6f} in {self.log}"
        return f"signature `{self.signature.name}` matches {self.frames:,} attack-free frames, {where}"


@dataclass(frozen=True)
class Trial:
    frames: int
    seconds: float
    matches: dict[int, FalseMatch]  # by the signature's place in the list, for every one that matches

    def __str__(self) -> str:
        quiet = f"No signature matches any of {self.frames:,} attack-free frames ({self.seconds:,.0f} s)."
        return "\n".join(map(str, self.matches.values())) or quiet

    def require_quiet(self) -> None:
        if self.matches:
            raise CancError(f"{self}\nNarrow or drop each of these, or it will raise false alarms")


def try_signatures(
    signatures: StrPath | Sequence[Signature],
    normal: Logs,
    artifact: StrPath | Artifact | None = None,
    *,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
) -> Trial:
    """Find which signatures, shadow ones too, match attack-free frames. The artifact gives the buses."""
    tried = read_signatures(Path(signatures)) if isinstance(signatures, str | PathLike) else signatures
    if artifact is None and (
        named := [own.bus for each in tried for own in each.patterns if own.bus not in (None, DEFAULT_CHANNEL)]
    ):
        raise CancError(f"a signature is for bus {named[0]}, and only a detector has buses; name it with --artifact")
    vehicle = Vehicle(artifact, channels, options)
    return run_trial(tried, vehicle.logs(normal), vehicle.buses)[0]


def run_trial(signatures: Sequence[Signature], logs: Sequence[Log], buses: Sequence[str]) -> tuple[Trial, Matcher]:
    """Also gives the matcher of the signatures that stayed quiet."""
    matches: dict[int, FalseMatch] = {}
    # A signature hides the later ones on the frames that it wins, so go on until those that are left win none.
    while True:
        left = [place for place in range(len(signatures)) if place not in matches]
        matcher = Matcher([signatures[place] for place in left], buses)
        counts, frames, micros = np.zeros(1 + len(left), np.int64), 0, 0
        firsts: dict[int, tuple[str, float]] = {}
        for log in logs:
            for chunk, winners in matcher.winners(log.clean_chunks()):
                frames, micros = frames + len(chunk), micros + int(steady_times(chunk.time_us)[-1])
                counts += np.bincount(winners, minlength=len(counts))
                rows = np.flatnonzero(winners)
                for winner, first in zip(*np.unique(winners[rows], return_index=True), strict=True):
                    firsts.setdefault(int(winner), (log.name, int(chunk.time_us[rows[first]]) / SECOND))
        if not frames:
            raise CancError(NO_NORMAL_FRAMES)
        if not firsts:
            return Trial(frames, micros / SECOND, dict(sorted(matches.items()))), matcher
        for winner, where in firsts.items():
            matches[left[winner - 1]] = FalseMatch(signatures[left[winner - 1]], int(counts[winner]), *where)
