"""Opening a python-can interface so that it only listens, and reading its messages."""

from __future__ import annotations

import re
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import can
import numpy as np

from canc_runtime import frames
from canc_runtime.errors import CancError
from canc_runtime.frames import Frames

Row = tuple[int, int, int, int, int, bytes | bytearray]  # time, ID, bus, flags, length, data

# python-can has no common setting for this, and a driver ignores those that it does not know.
_LISTEN_ONLY: dict[str, dict[str, Any]] = {
    "cantact": {"monitor": True},
    "kvaser": {"driver_mode": False},
    "seeedstudio": {"operation_mode": "silent"},
    **{driver: {"state": can.BusState.PASSIVE} for driver in ("pcan", "systec")},
    **{driver: {"listen_only": True} for driver in ("nixnet", "slcan", "vector")},
}
_WITHOUT_CONTROLLER = ("udp_multicast", "virtual")
_WITH_SOCKETCAN_ERRORS = ("socketcan", *_WITHOUT_CONTROLLER)
_CONTROLLER_PROBLEM, _RECEIVE_OVERFLOW = 0x04, 0x01  # linux/can/error.h
_SO_MEMINFO, _MEMINFO = 55, struct.Struct("9I")  # the ninth is SK_MEMINFO_DROPS, in linux/sock_diag.h
_SLOWEST_BUS = 5000
_SOCKET_BUFFER = 1 << 24  # the kernel lowers it to net.core.rmem_max


@dataclass(frozen=True)
class Adapter:
    """A channel of a python-can interface, with the arguments for `can.Bus`."""

    name: str | None  # of the detector's bus, where the user gave it
    driver: str
    channel: str
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str, settings: Mapping[str, Any]) -> Adapter:
        match = re.fullmatch(r"(?:([^=:]+)=)?(\w+):(.+)", text)
        if not match:
            raise CancError(f"cannot read the bus {text!r}; write [NAME=]INTERFACE:CHANNEL, such as socketcan:can0")
        if match[2] not in can.VALID_INTERFACES:
            raise CancError(f"python-can has no interface {match[2]}; it has {', '.join(sorted(can.VALID_INTERFACES))}")
        return cls(match[1], match[2], match[3], settings)

    def __str__(self) -> str:
        return f"{self.driver}:{self.channel}"

    def caveat(self) -> str | None:
        """What the user has to do, where python-can cannot silence the controller."""
        if self.driver in _LISTEN_ONLY or self.driver in _WITHOUT_CONTROLLER:
            return None
        risk = f"canc sends nothing, but cannot stop the controller of {self} from acknowledging frames"
        if self.driver != "socketcan":
            return f"{risk}; make it listen-only with its maker's tools"
        return f"{risk}, nor set its bit rate; use `ip link set {self.channel} type can bitrate N listen-only on`"

    def open(self) -> can.BusABC:
        fixed = {"interface": self.driver, "channel": self.channel, **_LISTEN_ONLY.get(self.driver, {})}
        if self.driver != "socketcan":
            return can.Bus(**{**self.settings, **fixed})
        bus: Any = can.Bus(**{**self.settings, **fixed, "fd": True})  # or the socket hides FD frames
        bus.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
        return bus

    def dropped_by_kernel(self, bus: Any) -> int:
        """Frames that found the socket's buffer full since it was opened. Other drivers do not tell."""
        if self.driver != "socketcan":
            return 0
        return _MEMINFO.unpack(bus.socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))[-1]

    def row(self, message: can.Message, time_us: int, bus: int) -> Row:
        data = message.data[: frames.FD_BYTES]
        if message.is_error_frame:
            # The detector reads the ID as SocketCAN's error class, which another driver's is not.
            id = message.arbitration_id if self.driver in _WITH_SOCKETCAN_ERRORS else 0
            return time_us, id & frames.MAX_EXTENDED_ID, bus, frames.ERROR, len(data), data
        flags = frames.EXTENDED * bool(message.is_extended_id) | frames.FD * bool(message.is_fd)
        id = message.arbitration_id & frames.MAX_EXTENDED_ID
        if message.is_remote_frame:
            return time_us, id, bus, flags | frames.REMOTE, min(message.dlc, frames.CLASSIC_BYTES), b""
        return time_us, id, bus, flags, len(data), data


def bus_settings(bit_rate: int | None, data_bit_rate: int | None, fd: bool) -> dict[str, Any]:
    rates = {name: rate for name, rate in (("bitrate", bit_rate), ("data_bitrate", data_bit_rate)) if rate is not None}
    if any(rate < _SLOWEST_BUS for rate in rates.values()):
        raise CancError(f"no bus runs at {min(rates.values())} bit/s; give bits a second, such as 500000")
    return rates | ({"fd": True} if fd or data_bit_rate else {})


def overflow_row(time_us: int, bus: int, lost: int) -> Row:
    """The error frame by which SocketCAN says that frames were lost, with their number, or 0, where canc reads it."""
    data = struct.pack("<xBH4x", _RECEIVE_OVERFLOW, min(lost, 0xFFFF))
    return time_us, _CONTROLLER_PROBLEM, bus, frames.ERROR, len(data), data


def to_frames(rows: Sequence[Row], buses: Sequence[str]) -> Frames:
    time_us, id, bus, flags, length, payloads = zip(*rows, strict=True) if rows else [()] * 6
    width = frames.FD_BYTES if max(length, default=0) > frames.CLASSIC_BYTES else frames.CLASSIC_BYTES
    data = np.frombuffer(b"".join(payload.ljust(width, b"\0") for payload in payloads), np.uint8).reshape(-1, width)
    return Frames.of(time_us, id, data, length=length, flags=flags, bus=bus, buses=buses)
