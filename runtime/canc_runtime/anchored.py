"""A path that outlives a change of the working folder."""

from __future__ import annotations

from pathlib import Path


class Anchored:
    def __init__(self, path: Path) -> None:
        self._given, self._absolute = path, path.absolute()

    @property
    def path(self) -> Path:
        """As it was given, which reads best in a message, while that leads to the same place."""
        return self._given if self._given.absolute() == self._absolute else self._absolute
