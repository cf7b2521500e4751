"""A detector as a terminal of a fleet: it reports its alarms, and takes signed updates."""

from typing import TYPE_CHECKING

from canc_runtime.exports import lazy_exports

__all__ = ["Shelf", "Terminal"]

if TYPE_CHECKING:
    from canc_fleet.terminal.shelf import Shelf
    from canc_fleet.terminal.terminal import Terminal
else:
    __getattr__, __dir__ = lazy_exports(__name__)
