"""The packs in a terminal's folder. A file's name gives its state, so one rename decides and no lock is needed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal, cast

from canc_fleet.terminal.folder import read_marker, sync_names, write_durably
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath
from canc_runtime.packs import Named, Rank, read_pack_file

State = Literal["loaded", "held", "accepted", "rejected"]
_NAME = re.compile(r"(loaded|held|accepted|rejected)-([0-9]{1,3})\.([0-9]{1,10})\.([0-9]{1,10})\.pack")


class Shelf:
    """Any process may open it, also while the terminal runs."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        if (marker := read_marker(self.folder)) is None:
            raise CancError(f"{folder} is not a terminal's folder; `canc run --fleet URL --state DIR` makes one")
        self._marker = marker

    def built_in(self) -> tuple[Named, ...]:
        """The signatures that the detector runs without a pack."""
        return tuple(Named(*each) for each in self._marker.get("built_in", ()))

    def listing(self) -> list[tuple[State, Rank]]:
        """The oldest version first."""
        found = filter(None, (_NAME.fullmatch(path.name) for path in self.folder.iterdir()))
        packs = [(cast(State, name[1]), Rank(*map(int, name.groups()[1:]))) for name in found]
        return sorted(packs, key=lambda pack: pack[1])

    def newest(self) -> dict[State, Rank]:
        return dict(self.listing())

    def read(self, state: State, rank: Rank) -> bytes:
        return read_pack_file(self._path(state, rank))

    def accept(self, version: Rank | str) -> None:
        """Let the terminal load the held update, or one that was rejected."""
        self._decide(version, ("held", "rejected"), "accepted")

    def reject(self, version: Rank | str) -> None:
        self._decide(version, ("held",), "rejected")

    def put(self, state: State, rank: Rank, data: bytes) -> None:
        """Store a pack, and only then remove those that it supersedes."""
        write_durably(self._path(state, rank), data)
        for other in self.listing():
            if other != (state, rank) and other[1] <= rank and (state == "loaded" or other[0] in ("held", "rejected")):
                self.remove(*other)

    def remove(self, state: State, rank: Rank) -> None:
        self._path(state, rank).unlink(missing_ok=True)

    def _decide(self, version: Rank | str, before: tuple[State, ...], after: State) -> None:
        """It takes a version, so that an update which arrives meanwhile is never decided unseen."""
        for state, rank in self.listing():
            if str(rank) == str(version) and state in (*before, after):
                self._path(state, rank).rename(self._path(after, rank))
                sync_names(self.folder)
                return
        raise CancError(f"{self.folder} holds {self.newest().get('held') or 'no update'}, so {version} is not {after}")

    def _path(self, state: State, rank: Rank) -> Path:
        return self.folder / f"{state}-{rank}.pack"
