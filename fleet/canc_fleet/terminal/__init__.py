"""A detector as a terminal of a fleet: it reports its alarms, and takes signed updates."""

from canc_fleet.terminal.shelf import Shelf
from canc_fleet.terminal.terminal import Terminal

__all__ = ["Shelf", "Terminal"]
